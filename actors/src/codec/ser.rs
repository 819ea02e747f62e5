//! Writes the default codec's [format](super::format).

use serde::Serialize;
use serde::ser;

use super::format::*;

pub struct Serializer<'a> {
    out: &'a mut Vec<u8>,
    /// Writes plain MessagePack, which loses what the escapes keep.
    plain: bool,
    depth: u32,
    /// Whether it wrote something that only some types can read back.
    pub needs_check: bool,
    /// How many escapes it wrote that a type could read as something else without an error.
    pub ambiguous: usize,
}

impl<'a> Serializer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self {
            out,
            plain: false,
            depth: 0,
            needs_check: false,
            ambiguous: 0,
        }
    }

    pub fn plain(out: &'a mut Vec<u8>) -> Self {
        Self {
            plain: true,
            ..Self::new(out)
        }
    }

    #[inline]
    fn marked<const N: usize>(&mut self, marker: u8, bytes: [u8; N]) {
        self.out.push(marker);
        self.out.extend_from_slice(&bytes);
    }

    /// A length of more than 32 bits is cut short here, and the value is then refused for its size.
    fn long_length(&mut self, marker16: u8, length: usize) {
        match u16::try_from(length) {
            Ok(length) => self.marked(marker16, length.to_be_bytes()),
            Err(_) => self.marked(marker16 + 1, (length as u32).to_be_bytes()),
        }
    }

    #[inline]
    fn header(&mut self, kind: u8, length: usize) {
        match kind {
            _ if length < 16 => self.out.push(kind | length as u8),
            FIXMAP => self.long_length(MAP16, length),
            _ => self.long_length(ARRAY16, length),
        }
    }

    /// Always inlined, so that a field's name becomes a few stores and not a call.
    #[inline(always)]
    fn string(&mut self, text: &str) {
        match text.len() {
            length @ 0..32 => self.out.push(FIXSTR | length as u8),
            length @ 32..256 => self.marked(STR8, [length as u8]),
            length => self.long_length(STR16, length),
        }
        self.out.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn variant(&mut self, name: &str) {
        self.out.push(FIXMAP | 1);
        self.string(name);
    }

    fn escape(&mut self, at: usize, kind: u8) {
        if !self.plain {
            self.out.splice(at..at, [ESCAPE, kind]);
            self.needs_check = true;
            self.ambiguous += usize::from(matches!(kind, ESCAPED_SOME | ESCAPED_RAW_JSON));
        }
    }

    fn wide(&mut self, kind: u8, bytes: [u8; 16]) -> Result<(), Error> {
        let marker = if self.plain {
            [BIN8, 16]
        } else {
            [ESCAPE, kind]
        };
        self.out.extend_from_slice(&marker);
        self.out.extend_from_slice(&bytes);
        self.needs_check = true;
        Ok(())
    }

    #[inline]
    fn open(&mut self, kind: u8, declared: usize) -> Result<Compound<'_, 'a>, Error> {
        self.depth += 1;
        // A reader may count a variant as a level too, so the check starts well below its limit.
        self.needs_check |= self.depth > MAX_DEPTH / 8;
        let start = self.out.len();
        self.header(kind, declared);
        Ok(Compound {
            to: self,
            kind,
            start,
            declared,
            written: 0,
        })
    }

    /// Replaces the header at `start`, for a length that was unknown or wrong when it was written.
    fn correct_header(&mut self, start: usize, kind: u8, length: usize) {
        let old = match self.out[start] {
            ARRAY16 | MAP16 => 3,
            ARRAY32 | MAP32 => 5,
            _ => 1,
        };
        let end = self.out.len();
        self.header(kind, length);
        let new = self.out.len() - end;
        let mut header = [0; 5];
        header[..new].copy_from_slice(&self.out[end..]);
        self.out.truncate(end);
        self.out
            .splice(start..start + old, header[..new].iter().copied());
    }
}

/// An array or a map that is being written.
pub struct Compound<'s, 'a> {
    to: &'s mut Serializer<'a>,
    kind: u8,
    start: usize,
    declared: usize,
    written: usize,
}

impl Compound<'_, '_> {
    #[inline(always)]
    fn element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.written += 1;
        value.serialize(&mut *self.to)
    }

    #[inline]
    fn close(self) -> Result<(), Error> {
        self.to.depth -= 1;
        if self.written != self.declared {
            self.to.correct_header(self.start, self.kind, self.written);
        }
        Ok(())
    }
}

macro_rules! widen {
    ($($method:ident($narrow:ty) => $wider:ident;)*) => {$(
        #[inline]
        fn $method(self, value: $narrow) -> Result<(), Error> {
            self.$wider(value.into())
        }
    )*};
}

impl<'s, 'a> ser::Serializer for &'s mut Serializer<'a> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Compound<'s, 'a>;
    type SerializeTuple = Compound<'s, 'a>;
    type SerializeTupleStruct = Compound<'s, 'a>;
    type SerializeTupleVariant = Compound<'s, 'a>;
    type SerializeMap = Compound<'s, 'a>;
    type SerializeStruct = Compound<'s, 'a>;
    type SerializeStructVariant = Compound<'s, 'a>;

    /// Serde buffers flattened and tagged values, and reads those as human-readable.
    #[inline]
    fn is_human_readable(&self) -> bool {
        true
    }

    widen! {
        serialize_i8(i8) => serialize_i64;
        serialize_i16(i16) => serialize_i64;
        serialize_i32(i32) => serialize_i64;
        serialize_u8(u8) => serialize_u64;
        serialize_u16(u16) => serialize_u64;
        serialize_u32(u32) => serialize_u64;
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<(), Error> {
        self.out.push(if value { TRUE } else { FALSE });
        Ok(())
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Result<(), Error> {
        match value {
            0.. => return self.serialize_u64(value as u64),
            -32.. => self.out.push(value as u8),
            -0x80.. => self.marked(I8, [value as u8]),
            -0x8000.. => self.marked(I16, (value as i16).to_be_bytes()),
            -0x8000_0000.. => self.marked(I32, (value as i32).to_be_bytes()),
            _ => self.marked(I64, value.to_be_bytes()),
        }
        Ok(())
    }

    #[inline]
    fn serialize_u64(self, value: u64) -> Result<(), Error> {
        match value {
            ..0x80 => self.out.push(value as u8),
            0x80..=0xff => self.marked(U8, [value as u8]),
            0x100..=0xffff => self.marked(U16, (value as u16).to_be_bytes()),
            0x1_0000..=0xffff_ffff => self.marked(U32, (value as u32).to_be_bytes()),
            _ => self.marked(U64, value.to_be_bytes()),
        }
        Ok(())
    }

    fn serialize_i128(self, value: i128) -> Result<(), Error> {
        self.wide(ESCAPED_I128, value.to_be_bytes())
    }

    fn serialize_u128(self, value: u128) -> Result<(), Error> {
        self.wide(ESCAPED_U128, value.to_be_bytes())
    }

    #[inline]
    fn serialize_f32(self, value: f32) -> Result<(), Error> {
        self.marked(F32, value.to_be_bytes());
        Ok(())
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Result<(), Error> {
        self.marked(F64, value.to_be_bytes());
        Ok(())
    }

    fn serialize_char(self, value: char) -> Result<(), Error> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline(always)]
    fn serialize_str(self, value: &str) -> Result<(), Error> {
        self.string(value);
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), Error> {
        match u8::try_from(value.len()) {
            Ok(length) => self.marked(BIN8, [length]),
            Err(_) => self.long_length(BIN16, value.len()),
        }
        self.out.extend_from_slice(value);
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Result<(), Error> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        let start = self.out.len();
        value.serialize(&mut *self)?;
        if let [NIL] | [ESCAPE, ESCAPED_SOME, ..] = self.out[start..] {
            self.escape(start, ESCAPED_SOME);
        }
        Ok(())
    }

    #[inline]
    fn serialize_unit(self) -> Result<(), Error> {
        self.out.push(NIL);
        Ok(())
    }

    /// As nil, since inside an untagged enum serde does not read an empty array as a unit struct.
    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Result<(), Error> {
        self.out.push(if self.plain { FIXARRAY } else { NIL });
        Ok(())
    }

    #[inline]
    fn serialize_unit_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
    ) -> Result<(), Error> {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        if name == EXTENSION_NAME {
            self.escape(self.out.len(), ESCAPED_EXTENSION);
        }
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        let mut map = self.open(FIXMAP, 1)?;
        ser::SerializeStruct::serialize_field(&mut map, variant, value)?;
        map.close()
    }

    #[inline]
    fn serialize_seq(self, length: Option<usize>) -> Result<Compound<'s, 'a>, Error> {
        self.open(FIXARRAY, length.unwrap_or(0))
    }

    #[inline]
    fn serialize_tuple(self, length: usize) -> Result<Compound<'s, 'a>, Error> {
        self.open(FIXARRAY, length)
    }

    #[inline]
    fn serialize_tuple_struct(
        self,
        _: &'static str,
        length: usize,
    ) -> Result<Compound<'s, 'a>, Error> {
        self.open(FIXARRAY, length)
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Compound<'s, 'a>, Error> {
        self.variant(variant);
        self.open(FIXARRAY, length)
    }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Result<Compound<'s, 'a>, Error> {
        self.open(FIXMAP, length.unwrap_or(0))
    }

    #[inline]
    fn serialize_struct(
        self,
        name: &'static str,
        length: usize,
    ) -> Result<Compound<'s, 'a>, Error> {
        if name == RAW_JSON_NAME {
            self.escape(self.out.len(), ESCAPED_RAW_JSON);
        }
        self.open(FIXMAP, length)
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Compound<'s, 'a>, Error> {
        self.variant(variant);
        self.open(FIXMAP, length)
    }
}

macro_rules! compounds {
    ($($kind:ident::$method:ident($($name:ident)?);)*) => {$(
        impl ser::$kind for Compound<'_, '_> {
            type Ok = ();
            type Error = Error;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($name: &'static str,)?
                value: &T,
            ) -> Result<(), Error> {
                $(self.to.string($name);)?
                self.element(value)
            }

            #[inline]
            fn end(self) -> Result<(), Error> {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element();
    SerializeTuple::serialize_element();
    SerializeTupleStruct::serialize_field();
    SerializeTupleVariant::serialize_field();
    SerializeStruct::serialize_field(name);
    SerializeStructVariant::serialize_field(name);
}

impl ser::SerializeMap for Compound<'_, '_> {
    type Ok = ();
    type Error = Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        key.serialize(&mut *self.to)
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.element(value)
    }

    #[inline]
    fn end(self) -> Result<(), Error> {
        self.close()
    }
}

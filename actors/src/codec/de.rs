//! Reads the default codec's [format](super::format), and any plain MessagePack.

use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer, U64Deserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, Unexpected, Visitor};
use serde::forward_to_deserialize_any;

use super::format::*;

/// The value, and how many of its escapes a type could have read as something else.
pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, usize), Error> {
    let mut from = Deserializer::new(bytes);
    match T::deserialize(&mut from) {
        Ok(value) => Ok((value, from.ambiguous)),
        // A type that is written for JSON may supply the outer `Some` of `Some(None)` itself,
        // with `deserialize_with`, and then expects a bare nil.
        Err(cause) if from.ambiguous > 0 => {
            let mut from = Deserializer::new(bytes);
            from.skips_some = true;
            let value = T::deserialize(&mut from).map_err(|_| cause)?;
            Ok((value, from.ambiguous))
        }
        Err(cause) => Err(cause),
    }
}

struct Deserializer<'de> {
    rest: &'de [u8],
    depth: u32,
    /// Reads an escaped `Some` as what it holds.
    skips_some: bool,
    ambiguous: usize,
}

/// The start of a value. It is read by code that is not generic, which keeps users' builds short.
enum Token<'de> {
    Nil,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    U128([u8; 16]),
    I128([u8; 16]),
    F32(f32),
    F64(f64),
    Str(&'de str),
    Bytes(&'de [u8]),
    Array(usize),
    Map(usize),
    Some,
    Newtype,
    Extension(i8, &'de [u8]),
}

impl Token<'_> {
    #[cold]
    fn is_not(&self, expected: &dyn de::Expected) -> Error {
        let found = match *self {
            Self::Nil => Unexpected::Unit,
            Self::Bool(value) => Unexpected::Bool(value),
            Self::Unsigned(value) => Unexpected::Unsigned(value),
            Self::Signed(value) => Unexpected::Signed(value),
            Self::U128(_) | Self::I128(_) => Unexpected::Other("a 128-bit integer"),
            Self::F32(value) => Unexpected::Float(value.into()),
            Self::F64(value) => Unexpected::Float(value),
            Self::Str(text) => Unexpected::Str(text),
            Self::Bytes(bytes) => Unexpected::Bytes(bytes),
            Self::Array(_) => Unexpected::Seq,
            Self::Map(_) => Unexpected::Map,
            Self::Some => Unexpected::Option,
            Self::Newtype | Self::Extension(..) => Unexpected::NewtypeStruct,
        };
        Error::invalid_type(found, expected)
    }
}

fn cut_short() -> Error {
    Error::custom("the value is cut short")
}

impl<'de> Deserializer<'de> {
    fn new(rest: &'de [u8]) -> Self {
        Self {
            rest,
            depth: 0,
            skips_some: false,
            ambiguous: 0,
        }
    }

    #[inline]
    fn take(&mut self, length: usize) -> Result<&'de [u8], Error> {
        self.rest.split_off(..length).ok_or_else(cut_short)
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    fn text(&mut self, length: usize) -> Result<&'de str, Error> {
        str::from_utf8(self.take(length)?).map_err(Error::custom)
    }

    /// Takes `prefix` if it is next.
    #[inline]
    fn skip(&mut self, prefix: &[u8]) -> bool {
        let rest = self.rest.strip_prefix(prefix);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    /// The length that follows a marker of a string, bytes, an extension, an array or a map.
    #[inline]
    fn length(&mut self, marker: u8) -> Result<usize, Error> {
        Ok(match marker {
            FIXMAP..FIXSTR => usize::from(marker & 0x0f),
            FIXSTR..NIL => usize::from(marker & 0x1f),
            FIXEXT1..=FIXEXT16 => 1 << (marker - FIXEXT1),
            STR8 | BIN8 | EXT8 => u8::from_be_bytes(self.fixed()?).into(),
            STR16 | BIN16 | EXT16 | ARRAY16 | MAP16 => u16::from_be_bytes(self.fixed()?).into(),
            _ => u32::from_be_bytes(self.fixed()?) as usize,
        })
    }

    fn token(&mut self) -> Result<Token<'de>, Error> {
        let [marker] = self.fixed()?;
        Ok(match marker {
            ..FIXMAP => Token::Unsigned(marker.into()),
            0xe0.. => Token::Signed((marker as i8).into()),
            NIL => Token::Nil,
            FALSE | TRUE => Token::Bool(marker == TRUE),
            U8 => Token::Unsigned(u8::from_be_bytes(self.fixed()?).into()),
            U16 => Token::Unsigned(u16::from_be_bytes(self.fixed()?).into()),
            U32 => Token::Unsigned(u32::from_be_bytes(self.fixed()?).into()),
            U64 => Token::Unsigned(u64::from_be_bytes(self.fixed()?)),
            I8 => Token::Signed(i8::from_be_bytes(self.fixed()?).into()),
            I16 => Token::Signed(i16::from_be_bytes(self.fixed()?).into()),
            I32 => Token::Signed(i32::from_be_bytes(self.fixed()?).into()),
            I64 => Token::Signed(i64::from_be_bytes(self.fixed()?)),
            F32 => Token::F32(f32::from_be_bytes(self.fixed()?)),
            F64 => Token::F64(f64::from_be_bytes(self.fixed()?)),
            FIXSTR..NIL | STR8 | STR16 | STR32 => {
                let length = self.length(marker)?;
                Token::Str(self.text(length)?)
            }
            BIN8 | BIN16 | BIN32 => {
                let length = self.length(marker)?;
                Token::Bytes(self.take(length)?)
            }
            FIXARRAY..FIXSTR | ARRAY16 | ARRAY32 => Token::Array(self.length(marker)?),
            FIXMAP..FIXARRAY | MAP16 | MAP32 => Token::Map(self.length(marker)?),
            FIXEXT1..=FIXEXT16 | EXT8 | EXT16 | EXT32 => {
                let length = self.length(marker)?;
                Token::Extension(i8::from_be_bytes(self.fixed()?), self.take(length)?)
            }
            ESCAPE => self.escaped()?,
        })
    }

    #[cold]
    fn escaped(&mut self) -> Result<Token<'de>, Error> {
        let [kind] = self.fixed()?;
        self.ambiguous += usize::from(matches!(kind, ESCAPED_SOME | ESCAPED_RAW_JSON));
        match kind {
            ESCAPED_SOME if self.skips_some && self.skip(&[NIL]) => Ok(Token::Nil),
            ESCAPED_SOME => Ok(Token::Some),
            ESCAPED_U128 => Ok(Token::U128(self.fixed()?)),
            ESCAPED_I128 => Ok(Token::I128(self.fixed()?)),
            ESCAPED_RAW_JSON if self.skip(&[FIXMAP | 1]) => Ok(Token::Map(1)),
            ESCAPED_EXTENSION => Ok(Token::Newtype),
            _ => Err(Error::custom("the value has an unknown escape")),
        }
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        self.depth += 1;
        if self.depth >= MAX_DEPTH {
            return Err(Error::custom("the value is nested too deeply"));
        }
        let value = read(self)?;
        self.depth -= 1;
        Ok(value)
    }

    /// `read` must take all the entries of the array or the map that has begun.
    fn entries<T>(
        &mut self,
        left: usize,
        read: impl FnOnce(&mut Entries<'_, 'de>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.nested(|from| {
            let mut entries = Entries { from, left };
            let value = read(&mut entries)?;
            match entries.left {
                0 => Ok(value),
                _ => Err(Error::custom("the stored value has more fields")),
            }
        })
    }

    /// The name of a field. If it is the one expected, it need not be checked as UTF-8.
    fn field(&mut self, expected: Option<&'static str>) -> Result<Token<'de>, Error> {
        if let (Some(name), [marker @ FIXSTR..NIL, rest @ ..]) = (expected, self.rest)
            && usize::from(marker - FIXSTR) == name.len()
            && let Some(rest) = rest.strip_prefix(name.as_bytes())
        {
            self.rest = rest;
            return Ok(Token::Str(name));
        }
        self.token()
    }

    fn visit<V: Visitor<'de>>(&mut self, token: Token<'de>, visitor: V) -> Result<V::Value, Error> {
        match token {
            Token::Nil => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Signed(value) => visitor.visit_i64(value),
            Token::U128(bytes) => visitor.visit_u128(u128::from_be_bytes(bytes)),
            Token::I128(bytes) => visitor.visit_i128(i128::from_be_bytes(bytes)),
            Token::F32(value) => visitor.visit_f32(value),
            Token::F64(value) => visitor.visit_f64(value),
            Token::Str(text) => visitor.visit_borrowed_str(text),
            Token::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Token::Array(length) => self.entries(length, |entries| visitor.visit_seq(entries)),
            Token::Map(length) => self.entries(length, |entries| visitor.visit_map(entries)),
            Token::Some => self.nested(|from| visitor.visit_some(from)),
            Token::Newtype => self.nested(|from| visitor.visit_newtype_struct(from)),
            Token::Extension(kind, data) => {
                let parts = [ExtensionPart::Kind(kind), ExtensionPart::Data(data)];
                visitor.visit_newtype_struct(SeqDeserializer::new(parts.into_iter()))
            }
        }
    }

    /// Plain MessagePack holds a 128-bit integer as 16 bytes.
    fn wide<V: Visitor<'de>>(
        &mut self,
        as_token: fn([u8; 16]) -> Token<'de>,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let token = match self.skip(&[BIN8, 16]) {
            true => as_token(self.fixed()?),
            false => self.token()?,
        };
        self.visit(token, visitor)
    }
}

impl<'de> de::Deserializer<'de> for &mut Deserializer<'de> {
    type Error = Error;

    fn is_human_readable(&self) -> bool {
        true
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        // Short strings and small numbers are most of what is stored.
        match *self.rest {
            [marker @ ..FIXMAP, ref rest @ ..] => {
                self.rest = rest;
                visitor.visit_u64(marker.into())
            }
            [marker @ FIXSTR..NIL, ref rest @ ..] => {
                self.rest = rest;
                visitor.visit_borrowed_str(self.text(usize::from(marker - FIXSTR))?)
            }
            _ => {
                let token = self.token()?;
                self.visit(token, visitor)
            }
        }
    }

    forward_to_deserialize_any! {
        bool u8 u16 u32 u64 i8 i16 i32 i64 f32 f64 char str string bytes byte_buf unit map identifier
        ignored_any
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.token()? {
            Token::Map(length) => self.entries(length, |entries| {
                let names = names.iter();
                visitor.visit_map(Fields { entries, names })
            }),
            Token::Array(length) => self.entries(length, |entries| visitor.visit_seq(entries)),
            other => Err(other.is_not(&visitor)),
        }
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.wide(Token::U128, visitor)
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.wide(Token::I128, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !matches!(self.rest, [NIL, ..] | [ESCAPE, ESCAPED_SOME, ..]) {
            return visitor.visit_some(self);
        }
        match self.token()? {
            Token::Nil => visitor.visit_none(),
            _ => self.nested(|from| visitor.visit_some(from)),
        }
    }

    /// Plain MessagePack holds a unit struct as an empty array.
    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.skip(&[FIXARRAY]) {
            true => visitor.visit_unit(),
            false => self.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match name {
            RAW_JSON_NAME | EXTENSION_NAME => self.deserialize_any(visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    /// Bytes are also a sequence, so a field can change from one to the other.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.token()? {
            Token::Bytes(bytes) => visitor.visit_seq(SeqDeserializer::new(bytes.iter().copied())),
            Token::Array(length) => self.entries(length, |entries| visitor.visit_seq(entries)),
            other => Err(other.is_not(&visitor)),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let has_content = self.skip(&[FIXMAP | 1]);
        visitor.visit_enum(Variant {
            from: self,
            has_content,
        })
    }
}

/// What is left of an array or a map.
struct Entries<'a, 'de> {
    from: &'a mut Deserializer<'de>,
    left: usize,
}

impl<'de> de::SeqAccess<'de> for Entries<'_, 'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        seed.deserialize(&mut *self.from).map(Some)
    }

    /// An entry takes at least a byte, so a damaged length cannot cause a large allocation.
    fn size_hint(&self) -> Option<usize> {
        Some(self.left.min(self.from.rest.len()))
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.from)
    }

    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

/// What is left of a struct, and the names that its type would write next.
struct Fields<'a, 'b, 'de> {
    entries: &'a mut Entries<'b, 'de>,
    names: std::slice::Iter<'static, &'static str>,
}

impl<'de> de::MapAccess<'de> for Fields<'_, '_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        if self.entries.left == 0 {
            return Ok(None);
        }
        self.entries.left -= 1;
        match self.entries.from.field(self.names.next().copied())? {
            Token::Str(name) => seed.deserialize(BorrowedStrDeserializer::new(name)),
            Token::Unsigned(index) => seed.deserialize(U64Deserializer::new(index)),
            other => Err(other.is_not(&"the name of a field")),
        }
        .map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.entries.from)
    }
}

/// A variant: its name alone, or a map from its name to its content.
struct Variant<'a, 'de> {
    from: &'a mut Deserializer<'de>,
    has_content: bool,
}

impl<'a, 'de> Variant<'a, 'de> {
    fn content(self) -> Result<&'a mut Deserializer<'de>, Error> {
        let missing = || Error::invalid_type(Unexpected::UnitVariant, &"a variant with content");
        self.has_content.then_some(self.from).ok_or_else(missing)
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Error> {
        Ok((seed.deserialize(&mut *self.from)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        match self.has_content {
            true => de::Deserialize::deserialize(self.from),
            false => Ok(()),
        }
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        seed.deserialize(self.content()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_seq(self.content()?, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        de::Deserializer::deserialize_struct(self.content()?, "", names, visitor)
    }
}

/// One of the two parts of a MessagePack extension, as `rmpv` asks for them.
enum ExtensionPart<'de> {
    Kind(i8),
    Data(&'de [u8]),
}

impl<'de> de::IntoDeserializer<'de, Error> for ExtensionPart<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> de::Deserializer<'de> for ExtensionPart<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Kind(kind) => visitor.visit_i8(kind),
            Self::Data(data) => visitor.visit_borrowed_bytes(data),
        }
    }

    forward_to_deserialize_any! {
        bool u8 u16 u32 u64 i8 i16 i32 i64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

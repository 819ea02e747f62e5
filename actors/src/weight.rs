//! About how much memory a user's value takes. All that the engine can do with one is serialize it,
//! so this is a serializer that only adds up lengths.

use std::fmt;

use serde::ser::{self, Serialize, Serializer};

use crate::refusal::guarded;

/// A text's or a list's pointer and lengths, and what the allocator adds.
const ALLOCATION: usize = 32;

/// A value whose `Serialize` fails or panics weighs what was counted until then.
#[inline]
pub(crate) fn weigh<T: Serialize>(value: &T) -> usize {
    let mut total = Total(0);
    let _ = guarded(|| Ok(value.serialize(&mut total)));
    total.0.max(size_of::<T>())
}

struct Total(usize);

#[derive(Debug, thiserror::Error)]
#[error("the value cannot be serialized")]
struct Failed;

impl ser::Error for Failed {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

type Done = Result<(), Failed>;

/// Each method adds `$bytes`, and then serializes `$inner` if there is one.
macro_rules! values {
    ($($method:ident $(<$T:ident>)? ($($name:tt: $type:ty),*) => $bytes:expr $(, $inner:ident)?;)*) => {$(
        #[inline]
        fn $method $(<$T: Serialize + ?Sized>)? (self, $($name: $type),*) -> Done {
            self.0 += $bytes;
            $($inner.serialize(self)?;)?
            Ok(())
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($type:ty),*) => $bytes:expr;)*) => {$(
        #[inline]
        fn $method(self, $(_: $type),*) -> Result<Self, Failed> {
            self.0 += $bytes;
            Ok(self)
        }
    )*};
}

impl Serializer for &mut Total {
    type Ok = ();
    type Error = Failed;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    values! {
        serialize_bool(_: bool) => 1;
        serialize_i8(_: i8) => 1;
        serialize_u8(_: u8) => 1;
        serialize_i16(_: i16) => 2;
        serialize_u16(_: u16) => 2;
        serialize_i32(_: i32) => 4;
        serialize_u32(_: u32) => 4;
        serialize_f32(_: f32) => 4;
        serialize_char(_: char) => 4;
        serialize_i64(_: i64) => 8;
        serialize_u64(_: u64) => 8;
        serialize_f64(_: f64) => 8;
        serialize_i128(_: i128) => 16;
        serialize_u128(_: u128) => 16;
        serialize_str(text: &str) => ALLOCATION + text.len();
        serialize_bytes(bytes: &[u8]) => ALLOCATION + bytes.len();
        serialize_none() => 8;
        serialize_unit() => 1;
        serialize_unit_struct(_: &'static str) => 0;
        serialize_unit_variant(_: &'static str, _: u32, _: &'static str) => 1;
        serialize_some<T>(value: &T) => 0, value;
        serialize_newtype_struct<T>(_: &'static str, value: &T) => 0, value;
        serialize_newtype_variant<T>(_: &'static str, _: u32, _: &'static str, value: &T) => 8, value;
    }

    compounds! {
        serialize_seq(Option<usize>) => ALLOCATION;
        serialize_map(Option<usize>) => ALLOCATION;
        serialize_tuple(usize) => 0;
        serialize_tuple_struct(&'static str, usize) => 0;
        serialize_struct(&'static str, usize) => 0;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) => 8;
        serialize_struct_variant(&'static str, u32, &'static str, usize) => 8;
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! members {
    ($($compound:ident: $($method:ident($($name:ty)?)),+;)*) => {$(
        impl ser::$compound for &mut Total {
            type Ok = ();
            type Error = Failed;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Done {
                value.serialize(&mut **self)
            })+

            fn end(self) -> Done {
                Ok(())
            }
        }
    )*};
}

members! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(&'static str);
    SerializeStructVariant: serialize_field(&'static str);
}

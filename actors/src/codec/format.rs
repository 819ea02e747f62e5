//! The default codec's format: MessagePack, with structs as maps and variants by name.
//!
//! MessagePack cannot tell `Some(None)` from `None`, and has no 128-bit integers. Such a value
//! starts with [`ESCAPE`], the one marker that MessagePack never uses, and a byte for its kind.

pub const FIXMAP: u8 = 0x80;
pub const FIXARRAY: u8 = 0x90;
pub const FIXSTR: u8 = 0xa0;
pub const NIL: u8 = 0xc0;
pub const ESCAPE: u8 = 0xc1;
pub const FALSE: u8 = 0xc2;
pub const TRUE: u8 = 0xc3;
pub const BIN8: u8 = 0xc4;
pub const BIN16: u8 = 0xc5;
pub const BIN32: u8 = 0xc6;
pub const EXT8: u8 = 0xc7;
pub const EXT16: u8 = 0xc8;
pub const EXT32: u8 = 0xc9;
pub const F32: u8 = 0xca;
pub const F64: u8 = 0xcb;
pub const U8: u8 = 0xcc;
pub const U16: u8 = 0xcd;
pub const U32: u8 = 0xce;
pub const U64: u8 = 0xcf;
pub const I8: u8 = 0xd0;
pub const I16: u8 = 0xd1;
pub const I32: u8 = 0xd2;
pub const I64: u8 = 0xd3;
pub const FIXEXT1: u8 = 0xd4;
pub const FIXEXT16: u8 = 0xd8;
pub const STR8: u8 = 0xd9;
pub const STR16: u8 = 0xda;
pub const STR32: u8 = 0xdb;
pub const ARRAY16: u8 = 0xdc;
pub const ARRAY32: u8 = 0xdd;
pub const MAP16: u8 = 0xde;
pub const MAP32: u8 = 0xdf;

/// `Some` of the value that follows, which is nil or another such `Some`.
pub const ESCAPED_SOME: u8 = 0;
/// Sixteen bytes follow, the most significant first.
pub const ESCAPED_U128: u8 = 1;
pub const ESCAPED_I128: u8 = 2;
/// A `serde_json::value::RawValue` follows, as the map that it serializes to.
pub const ESCAPED_RAW_JSON: u8 = 3;
/// A MessagePack extension follows, as an array of its type and its data.
pub const ESCAPED_EXTENSION: u8 = 4;

/// The names under which `serde_json` and `rmpv` pass those two through serde.
pub const RAW_JSON_NAME: &str = "$serde_json::private::RawValue";
pub const EXTENSION_NAME: &str = "_ExtStruct";

/// Reading recurses, so it stops at this many nested arrays and maps.
pub const MAX_DEPTH: u32 = 1024;

/// Why a value cannot be written or read. It is boxed so that a `Result` fits in a register.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(Box<Box<str>>);

impl serde::ser::Error for Error {
    #[cold]
    fn custom<T: std::fmt::Display>(cause: T) -> Self {
        Self(Box::new(cause.to_string().into()))
    }
}

impl serde::de::Error for Error {
    #[cold]
    fn custom<T: std::fmt::Display>(cause: T) -> Self {
        serde::ser::Error::custom(cause)
    }
}

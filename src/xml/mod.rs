//! XML bodies: reading, XPath 1.0, splitting and merging.
//!
//! Parts and merges are cut from the source text, so references, CDATA sections and quoting stay
//! as they were written.
//!
//! ```
//! use gatherer::xml::{Document, Namespaces, Piece, Value, XPath};
//!
//! let quote = XPath::new("//quote", &Namespaces::new())?;
//! let first = Document::parse("<all><quote>7</quote></all>")?;
//! let second = Document::parse("<all><quote>9</quote></all>")?;
//! assert_eq!(quote.first(&first)?, Some(Value::String("7".into())));
//!
//! let pieces = [Piece::read(&first, &quote)?, Piece::read(&second, &quote)?];
//! assert_eq!(
//!     Piece::merge(&pieces).as_deref(),
//!     Some("<all><quote>7</quote><quote>9</quote></all>")
//! );
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod document;
mod error;
mod fragment;
mod merge;
mod parse;
mod split;
#[cfg(test)]
mod tests;
mod xpath;

pub use document::Document;
pub(crate) use document::{Kind, NodeId, Scope};
pub use error::{XPathError, XmlError};
pub use merge::{Base, Matches, Piece};
pub use split::{SplitOptions, split};
pub use xpath::{Namespaces, Value, XPath};

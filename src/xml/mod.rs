//! XML bodies: reading, XPath 1.0, splitting and merging.
//!
//! Parts and merges are cut from the source text, so references, CDATA sections and quoting stay
//! as they were written.

mod document;
mod edit;
mod error;
mod fragment;
mod limits;
mod merge;
mod parse;
mod payload;
mod place;
mod rejoin;
mod round_trip;
mod split;
#[cfg(test)]
mod tests;
mod xpath;

pub use document::Document;
pub(crate) use document::{Kind, NodeId, Scope};
pub(crate) use edit::{Action, edit};
pub use error::{XPathError, XmlError};
pub use fragment::Fragment;
pub use merge::{Base, Matches};
pub(crate) use payload::{SOAP_NAMESPACES, markup, texts, with_payload};
pub use place::Place;
pub use rejoin::{cut, rejoin};
pub(crate) use round_trip::{RoundTrip, round_trip, takes_alike};
pub use split::{SplitOptions, split};
pub(crate) use xpath::Value;
pub use xpath::{Namespaces, XPath};

//! Cuts a document into one part for each match.

use std::ops::Range;

use super::document::{Document, Kind, NodeId, ROOT, Scope};
use super::fragment::{Fragment, push_markup};
use super::{XPath, XmlError};

/// How to [`split`]. The default is bare parts, without limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SplitOptions {
    /// Keep the document around each part, less the other matches.
    pub preserve: bool,
    /// The most parts that one document may give.
    pub max_parts: usize,
    /// The most bytes in all of its parts together, which `preserve` multiplies.
    pub max_bytes: usize,
}

impl Default for SplitOptions {
    fn default() -> Self {
        Self {
            preserve: false,
            max_parts: usize::MAX,
            max_bytes: usize::MAX,
        }
    }
}

/// One part for each match, in document order.
///
/// A bare element declares the namespaces that were in scope; a bare attribute or text node is
/// its plain value. A part is always whole, even when other matches lie inside it. With `preserve`
/// those give no parts of their own, since a merge would then hold them twice.
pub fn split(
    document: &Document,
    path: &XPath,
    options: SplitOptions,
) -> Result<Vec<String>, XmlError> {
    let mut nodes = path.select(document)?;
    if options.preserve {
        document.keep_outermost(&mut nodes);
    }
    if nodes.len() > options.max_parts {
        return Err(XmlError::TooManyParts {
            parts: nodes.len(),
            limit: options.max_parts,
        });
    }
    let frame = options.preserve.then(|| Frame::new(document, &nodes));
    let mut room = options.max_bytes;
    let mut parts = Vec::with_capacity(nodes.len());
    for (index, &id) in nodes.iter().enumerate() {
        let part = match &frame {
            Some(frame) => frame.around(index).0,
            None => bare(document, id),
        };
        room = room
            .checked_sub(part.len())
            .ok_or(XmlError::TooLarge(options.max_bytes))?;
        parts.push(part);
    }
    Ok(parts)
}

fn bare(document: &Document, id: NodeId) -> String {
    if matches!(document.nodes[id].kind, Kind::Attribute | Kind::Text) {
        return document.text(id).into_owned();
    }
    let mut part = String::new();
    Fragment::of(document, id).write(&Scope::new(), &mut part);
    part
}

/// The document with the matches cut out. They are cut once, so a part costs its own length and
/// not a pass over all the other matches.
pub(super) struct Frame<'a> {
    text: String,
    /// Each match's offset in `text`, and its markup. The white space before a match goes with it,
    /// or else every part would have a blank line for each of the others.
    holes: Vec<(usize, &'a str)>,
}

impl<'a> Frame<'a> {
    pub fn new(document: &'a Document, nodes: &[NodeId]) -> Self {
        let (source, mut text) = (&document.source, document.declaration.clone());
        let (mut holes, mut copied) = (Vec::new(), document.nodes[ROOT].span.start);
        for &id in nodes {
            let span = &document.nodes[id].span;
            let start = document.trimmed_end(copied..span.start);
            push_markup(&mut text, &source[copied..start]);
            holes.push((text.len(), &source[start..span.end]));
            copied = span.end;
        }
        text.push_str(&source[copied..]);
        Self { text, holes }
    }

    /// The part for one match, and where that is in it, with the white space before it.
    pub fn around(&self, index: usize) -> (String, Range<usize>) {
        let (at, markup) = self.holes[index];
        let mut part = self.text[..at].to_owned();
        push_markup(&mut part, markup);
        let span = at..part.len();
        (part + &self.text[at..], span)
    }
}

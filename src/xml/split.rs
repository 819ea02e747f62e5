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
    /// Take each element that matches out of any match around it.
    pub detach: bool,
    /// The most parts that one document may give.
    pub max_parts: usize,
    /// The most bytes in all of its parts together, which `preserve` multiplies.
    pub max_bytes: usize,
}

impl Default for SplitOptions {
    fn default() -> Self {
        Self {
            preserve: false,
            detach: false,
            max_parts: usize::MAX,
            max_bytes: usize::MAX,
        }
    }
}

/// One part for each match, in document order.
///
/// A bare element declares the namespaces that were in scope; a bare attribute or text node is
/// its plain value. Unless they are detached, matches inside another stay there. With `preserve`
/// those give no parts of their own, since a merge would then hold them twice.
pub fn split(
    document: &Document,
    path: &XPath,
    options: SplitOptions,
) -> Result<Vec<String>, XmlError> {
    let mut nodes = path.select(document)?;
    let is_detached = |&id: &NodeId| {
        let node = &document.nodes[id];
        options.detach && node.kind == Kind::Element && node.parent != Some(ROOT)
    };
    let mut outermost = Vec::new();
    if options.preserve {
        outermost.clone_from(&nodes);
        document.keep_outermost(&mut outermost);
        nodes.retain(|id| is_detached(id) || outermost.binary_search(id).is_ok());
    }
    if nodes.len() > options.max_parts {
        return Err(XmlError::TooManyParts {
            parts: nodes.len(),
            limit: options.max_parts,
        });
    }
    let frame = options.preserve.then(|| Frame::new(document, &outermost));
    let mut room = options.max_bytes;
    let mut parts = Vec::with_capacity(nodes.len());
    for (index, &id) in nodes.iter().enumerate() {
        let later = nodes[index + 1..].iter().copied();
        let within = later.take_while(|&it| options.detach && it < document.nodes[id].after);
        let mut inner = Vec::from_iter(within.filter(is_detached));
        document.keep_outermost(&mut inner);
        let part = match &frame {
            None => bare(document, id, &inner),
            Some(frame) => preserved(document, id, &inner, frame, &outermost),
        };
        room = room
            .checked_sub(part.len())
            .ok_or(XmlError::TooLarge(options.max_bytes))?;
        parts.push(part);
    }
    Ok(parts)
}

fn bare(document: &Document, id: NodeId, inner: &[NodeId]) -> String {
    if matches!(document.nodes[id].kind, Kind::Attribute | Kind::Text) {
        return document.text(id).into_owned();
    }
    let mut part = String::new();
    Fragment::without(document, id, inner).write(&Scope::new(), &mut part);
    part
}

/// The match, less `inner`, in the place of the outermost match that it is or lies in.
fn preserved(
    document: &Document,
    id: NodeId,
    inner: &[NodeId],
    frame: &Frame<'_>,
    outermost: &[NodeId],
) -> String {
    let hole = outermost.partition_point(|&it| it <= id) - 1;
    if outermost[hole] == id && inner.is_empty() {
        return frame.around(hole).0;
    }
    let scope = document.scope(document.nodes[outermost[hole]].parent.unwrap_or(ROOT));
    frame.filled(hole, &Fragment::without(document, id, inner), &scope)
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

    /// The document with `fragment` in the place of one match, where `scope` is in force.
    fn filled(&self, index: usize, fragment: &Fragment, scope: &Scope) -> String {
        let (at, markup) = self.holes[index];
        let indent = &markup[..markup.len() - markup.trim_ascii_start().len()];
        let mut part = [&self.text[..at], indent].concat();
        fragment.write(scope, &mut part);
        part + &self.text[at..]
    }
}

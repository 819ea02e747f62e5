//! Cuts a document into one part for each match.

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
/// its plain value. A part is always whole, even when other matches lie inside it.
pub fn split(
    document: &Document,
    path: &XPath,
    options: SplitOptions,
) -> Result<Vec<String>, XmlError> {
    let nodes = path.select(document)?;
    if nodes.len() > options.max_parts {
        return Err(XmlError::TooManyParts {
            parts: nodes.len(),
            limit: options.max_parts,
        });
    }
    let frames = options.preserve.then(|| Frames::new(document, &nodes));
    let mut room = options.max_bytes;
    let mut parts = Vec::with_capacity(nodes.len());
    for (index, &id) in nodes.iter().enumerate() {
        let part = match &frames {
            Some(frames) => frames.surround(index, document.markup(id)),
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

/// The document, then each match, with the matches inside it cut out. They are cut once, so a
/// part costs its own length and not a pass over all the other matches.
struct Frames(Vec<Frame>);

struct Frame {
    node: NodeId,
    text: String,
    /// How far the source has been copied or skipped.
    read: usize,
    /// The frame that this one was cut from, and the offset in its text.
    hole: Option<(usize, usize)>,
}

impl Frames {
    fn new(document: &Document, nodes: &[NodeId]) -> Self {
        let frame = |node: NodeId, text, hole| Frame {
            node,
            text,
            read: document.nodes[node].span.start,
            hole,
        };
        let mut frames = vec![frame(ROOT, document.declaration.clone(), None)];
        let mut outer = 0;
        for &id in nodes {
            while let Some((next, _)) = frames[outer].hole
                && id >= document.nodes[frames[outer].node].after
            {
                outer = next;
            }
            let span = &document.nodes[id].span;
            let host = &mut frames[outer];
            let gap = &document.source[host.read..span.start];
            // Indentation between matches would put a blank line for each of them in every part.
            if host.text.is_empty() || !gap.trim_ascii().is_empty() {
                push_markup(&mut host.text, gap);
            }
            host.read = span.end;
            let hole = (outer, host.text.len());
            outer = frames.len();
            frames.push(frame(id, String::new(), Some(hole)));
        }
        for frame in frames
            .iter_mut()
            .filter(|frame| frame.node == ROOT || !frame.text.is_empty())
        {
            let end = document.nodes[frame.node].span.end;
            frame.text.push_str(&document.source[frame.read..end]);
        }
        Self(frames)
    }

    fn surround(&self, index: usize, markup: &str) -> String {
        let holes = std::iter::successors(self.0[index + 1].hole, |&(outer, _)| self.0[outer].hole);
        let halves: Vec<_> = holes
            .map(|(outer, at)| self.0[outer].text.split_at(at))
            .collect();
        let mut part: String = halves.iter().rev().map(|(before, _)| *before).collect();
        push_markup(&mut part, markup);
        part.extend(halves.iter().map(|(_, after)| *after));
        part
    }
}

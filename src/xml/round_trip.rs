//! What a merge would make of the parts of a split that preserves the document.
//!
//! It gives the document back if it takes from each part that part's own match, and nothing else. A
//! path such as `//l[1]` matches other nodes in a part than in the whole, so the parts are searched.

use std::ops::Range;

use super::XPath;
use super::document::{Document, Kind, NodeId};
use super::split::Frame;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RoundTrip {
    Restores,
    /// The merge finds nothing in any part.
    Unrelated,
    /// It takes one element around all the matches from every part.
    Wraps,
    /// It would repeat, lose or move something.
    Alters,
}

pub(crate) fn round_trip(document: &Document, split: &XPath, merge: &XPath) -> RoundTrip {
    let own = outermost(document, split);
    let [first, .., last] = own[..] else {
        return RoundTrip::Restores;
    };
    let (nodes, taken) = (&document.nodes, outermost(document, merge));
    if merge.goes_by_names() && taken.is_empty() {
        return RoundTrip::Unrelated;
    }
    // Only elements are sure to be restored: two text nodes merge when what lay between is cut out.
    if merge.goes_by_names()
        && taken == own
        && own.iter().all(|&id| nodes[id].kind == Kind::Element)
    {
        return RoundTrip::Restores;
    }
    if let [around] = taken[..]
        && around < first
        && last < nodes[around].after
    {
        return RoundTrip::Wraps;
    }
    let frame = Frame::new(document, &own);
    let mut parts = (0..own.len()).map(|index| {
        let (part, own) = frame.around(index);
        of_part(&part, own, merge)
    });
    let agreed =
        (parts.next()).filter(|one| *one != RoundTrip::Alters && parts.all(|it| it == *one));
    agreed.unwrap_or(RoundTrip::Alters)
}

/// Whether the merge takes alike from all these parts, some of which were detached from others.
pub(crate) fn takes_alike(
    document: &Document,
    split: &XPath,
    merge: &XPath,
    parts: &[String],
) -> bool {
    let taken = |part: &String| Some(outermost(&Document::parse(part).ok()?, merge).len());
    let mut counts = parts.iter().map(taken);
    parts.len() == outermost(document, split).len()
        || (counts.next().flatten()).is_some_and(|one| one <= 1 && counts.all(|it| it == Some(one)))
}

fn of_part(part: &str, own: Range<usize>, merge: &XPath) -> RoundTrip {
    let Ok(document) = Document::parse(part) else {
        return RoundTrip::Alters;
    };
    let is_own = |span: &Range<usize>| {
        let before = part.get(own.start..span.start);
        span.end == own.end && before.is_some_and(|text| text.trim_ascii().is_empty())
    };
    match outermost(&document, merge)[..] {
        [] => RoundTrip::Unrelated,
        [only] if is_own(&document.nodes[only].span) => RoundTrip::Restores,
        _ => RoundTrip::Alters,
    }
}

/// A path that fails is left for its own step to refuse.
fn outermost(document: &Document, path: &XPath) -> Vec<NodeId> {
    let mut nodes = path.select(document).unwrap_or_default();
    document.keep_outermost(&mut nodes);
    nodes
}

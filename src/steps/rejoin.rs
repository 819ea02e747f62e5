//! What a split must know of the merge that rejoins its parts.
//!
//! A `json` or `xml` merge takes what its path matches from every part, and cannot tell a part's own
//! match from the document that `preserve` kept around it. Only the split has both in view.

use std::ops::Range;

use crate::message::JsonPath;
use crate::xml::XPath;

/// The path of a split or of a merge.
#[derive(Clone)]
pub(crate) enum Path {
    Json(JsonPath),
    Xml(XPath),
}

/// What a step does to the parts of a split that reach it.
pub(crate) enum Passage {
    /// They go on, one by one.
    Passes,
    /// Those that leave by `done` are one split deeper.
    Splits,
    /// It rejoins them, with this path if its merge applies one to their bodies.
    Rejoins(Option<Path>),
    /// It gathers them by something other than their parent.
    Gathers,
}

/// A group that rejoins the parts of a split.
#[derive(Clone)]
pub(crate) struct Rejoin {
    pub step: String,
    pub path: Path,
}

/// Whether every part would give the merge a copy of one of `taken`. That is meant only of an
/// envelope around all the matches. Both are spans of one document, and `matches` do not overlap.
pub(super) fn repeats(
    mut matches: Vec<Range<usize>>,
    taken: impl IntoIterator<Item = Range<usize>>,
) -> bool {
    matches.sort_by_key(|span| span.start);
    let [first, .., last] = &matches[..] else {
        return false;
    };
    taken.into_iter().any(|span| {
        let before = &matches[..matches.partition_point(|it| it.start <= span.start)];
        let is_in_a_match = before.last().is_some_and(|it| span.end <= it.end);
        let is_envelope = span.start <= first.start && last.end <= span.end;
        !is_in_a_match && !is_envelope
    })
}

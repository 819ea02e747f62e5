//! Where a match stands in its document, in terms that another document can share.
//!
//! A place is described by what is left once the matches are taken out, each with the white space
//! before it. That is the same in every part of a split that preserves the document.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use super::document::{Document, Kind, NodeId, ROOT};

/// Where a match was. Its hashes are stored, so how they are made must not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The [`Outline`] key of its parent.
    parent: u64,
    /// The [`Gap`]'s key, and the hash of its text.
    gap: u64,
    text: u64,
    /// How much of that text came before the match.
    offset: usize,
    /// The white space before it.
    pub(super) indent: String,
}

/// A document without its matches.
pub(super) struct Outline<'a> {
    document: &'a Document,
    /// In document order, and none inside another.
    matches: &'a [NodeId],
    /// For each node, a hash of the way to it, as in `/order[1]/lines[2]`. Text, attributes and
    /// matches have none, and do not count.
    keys: Vec<Option<u64>>,
}

/// What lies between two neighbouring children that have keys: text and matches.
struct Gap {
    /// From the keys of those neighbours.
    key: u64,
    text: u64,
    /// The text before, between and after the matches: how much came before each run, and its
    /// range in the source.
    runs: Vec<(usize, Range<usize>)>,
    matches: Vec<NodeId>,
}

impl<'a> Outline<'a> {
    pub fn new(document: &'a Document, matches: &'a [NodeId]) -> Self {
        let mut keys = vec![None; document.nodes.len()];
        keys[ROOT] = Some(0);
        let mut namesakes = HashMap::<u64, u64>::new();
        for (id, node) in document.nodes.iter().enumerate() {
            if let Some(parent) = node.parent.and_then(|parent| keys[parent])
                && !matches!(node.kind, Kind::Text | Kind::Attribute)
                && matches.binary_search(&id).is_err()
            {
                let namespace = node.namespace.as_deref().unwrap_or_default();
                let name = hash(
                    node.local_name().as_bytes(),
                    hash(namespace.as_bytes(), parent),
                );
                let name = hash(&[u8::from(node.kind == Kind::Element)], name);
                let count = namesakes.entry(name).or_default();
                *count += 1;
                keys[id] = Some(hash(&count.to_le_bytes(), name));
            }
        }
        Self {
            document,
            matches,
            keys,
        }
    }

    /// The place of each match, in their order. None for a match that is in no element.
    pub fn places(&self) -> Vec<Option<Place>> {
        let nodes = &self.document.nodes;
        let parents = self.matches.iter().filter_map(|&id| nodes[id].parent);
        let mut parents: Vec<_> = parents.filter(|parent| *parent != ROOT).collect();
        parents.sort_unstable();
        parents.dedup();
        let mut places = HashMap::new();
        for parent in parents {
            for gap in self.gaps(parent) {
                for (&id, (before, run)) in gap.matches.iter().zip(&gap.runs) {
                    let place = Place {
                        parent: self.keys[parent].unwrap_or_default(),
                        gap: gap.key,
                        text: gap.text,
                        offset: before + run.len(),
                        indent: self.document.source[run.end..nodes[id].span.start].to_owned(),
                    };
                    places.insert(id, place);
                }
            }
        }
        self.matches.iter().map(|id| places.remove(id)).collect()
    }

    /// An element has at least one.
    fn gaps(&self, parent: NodeId) -> Vec<Gap> {
        let (document, nodes) = (self.document, &self.document.nodes);
        let slash = nodes[parent].span.end - "/>".len();
        let content = document.content(parent).unwrap_or(slash..slash);
        let (mut gaps, mut matches) = (Vec::new(), Vec::new());
        let (mut start, mut before) = (content.start, 0);
        for child in document.children(parent) {
            if let Some(key) = self.keys[child] {
                let (range, matches) =
                    (start..nodes[child].span.start, std::mem::take(&mut matches));
                gaps.push(Gap::new(document, (before, key), range, matches));
                (start, before) = (nodes[child].span.end, key);
            } else if self.matches.binary_search(&child).is_ok() {
                matches.push(child);
            }
        }
        gaps.push(Gap::new(document, (before, 0), start..content.end, matches));
        gaps
    }
}

impl Gap {
    fn new(
        document: &Document,
        (before, after): (u64, u64),
        range: Range<usize>,
        matches: Vec<NodeId>,
    ) -> Self {
        let (mut text, mut runs, mut start) = (String::new(), Vec::new(), range.start);
        let mut add = |run: Range<usize>| {
            runs.push((text.len(), run.clone()));
            text.push_str(&document.source[run]);
        };
        for &id in &matches {
            let span = &document.nodes[id].span;
            add(start..document.trimmed_end(start..span.start));
            start = span.end;
        }
        add(start..range.end);
        Self {
            key: hash(&after.to_le_bytes(), before),
            text: hash(text.as_bytes(), 0),
            runs,
            matches,
        }
    }

    /// The source offset after this much of its text, and after any matches that stand there.
    fn at(&self, offset: usize) -> usize {
        let count = self.runs.partition_point(|(before, _)| *before <= offset);
        let (before, run) = &self.runs[count - 1];
        run.end.min(run.start + (offset - before))
    }

    /// The source offset of its end, before any white space there.
    fn end(&self, document: &Document) -> usize {
        let (_, last) = &self.runs[self.runs.len() - 1];
        document.trimmed_end(last.clone())
    }
}

/// Finds places in the document that comes first in a merge.
pub(super) struct Finder<'a> {
    outline: Outline<'a>,
    elements: HashMap<u64, NodeId>,
    /// The parent of the first match.
    default_parent: NodeId,
    /// For each parent that has been asked for, its gaps with their ends by key, and its own end.
    gaps: HashMap<NodeId, (GapsByKey, usize)>,
}

type GapsByKey = HashMap<u64, (Gap, usize)>;

impl<'a> Finder<'a> {
    /// None unless the first match is in an element.
    pub fn new(document: &'a Document, matches: &'a [NodeId]) -> Option<Self> {
        let parent = document.nodes[*matches.first()?].parent;
        let outline = Outline::new(document, matches);
        let elements = (outline.keys.iter().enumerate())
            .filter(|(id, _)| document.nodes[*id].kind == Kind::Element)
            .filter_map(|(id, key)| Some(((*key)?, id)))
            .collect();
        Some(Self {
            default_parent: parent.filter(|parent| *parent != ROOT)?,
            outline,
            elements,
            gaps: HashMap::new(),
        })
    }

    /// The source offset and the parent for a match from `place`. That is the same place if this
    /// document has it. Failing that it is the end of the same gap, of the same parent, or of the
    /// first match's parent.
    pub fn find(&mut self, place: Option<&Place>) -> (usize, NodeId) {
        let own = place.and_then(|place| Some((place, *self.elements.get(&place.parent)?)));
        let parent = own.map_or(self.default_parent, |(_, parent)| parent);
        let (gaps, end) = self.gaps.entry(parent).or_insert_with(|| {
            let (mut by_key, mut end) = (HashMap::new(), 0);
            for gap in self.outline.gaps(parent) {
                end = gap.end(self.outline.document);
                by_key.insert(gap.key, (gap, end));
            }
            (by_key, end)
        });
        let at = match own.and_then(|(place, _)| Some((place, gaps.get(&place.gap)?))) {
            Some((place, (gap, _))) if gap.text == place.text => gap.at(place.offset),
            Some((_, (_, end))) => *end,
            None => *end,
        };
        (at, parent)
    }
}

//! Runs a query over one document.
//!
//! Every value that is visited and every byte that is scanned is paid for out of an allowance in
//! proportion to the document. A value is known by its offset in the document.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::syntax::{Query, Selector, Step};
use super::{Found, Segment, TooCostly};
use crate::message::{Json, Kind};

/// What any search may spend, and what it may spend besides for each byte of the document. One
/// descent scans a byte once for each level above it.
const VALUES: (usize, usize) = (200_000, 4);
const BYTES: (usize, usize) = (16 << 20, 4 * Json::MAX_DEPTH);

/// What becomes of a value that a query reaches a second time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repeats {
    Keep,
    Drop,
}

pub(super) struct Search<'a> {
    root: &'a Json,
    values_left: Cell<usize>,
    bytes_left: Cell<usize>,
    /// The matches of each `$` query in a filter, which are the same for every candidate.
    absolute: RefCell<HashMap<*const Query, Rc<[Json]>>>,
}

#[derive(Clone)]
struct Node {
    value: Json,
    /// The way here, if it is wanted.
    trail: Option<Rc<Trail>>,
}

enum Trail {
    Root,
    Child(Rc<Trail>, Segment),
}

enum Key<'a> {
    Name(Cow<'a, str>),
    Index(usize),
}

impl Node {
    fn child(&self, key: &Key<'_>, value: &Json) -> Self {
        let extended = |trail: &Rc<Trail>| {
            let segment = match key {
                Key::Name(name) => Segment::Name(name.to_string()),
                Key::Index(index) => Segment::Index(*index),
            };
            Rc::new(Trail::Child(Rc::clone(trail), segment))
        };
        Self {
            value: value.clone(),
            trail: self.trail.as_ref().map(extended),
        }
    }
}

impl<'a> Search<'a> {
    pub fn new(root: &'a Json) -> Self {
        let allowance = |(least, per_byte): (usize, usize)| {
            Cell::new(least.saturating_add(root.as_str().len().saturating_mul(per_byte)))
        };
        Self {
            root,
            values_left: allowance(VALUES),
            bytes_left: allowance(BYTES),
            absolute: RefCell::default(),
        }
    }

    pub fn spend(&self, values: usize, bytes: usize) -> Result<(), TooCostly> {
        for (left, cost) in [(&self.values_left, values), (&self.bytes_left, bytes)] {
            left.set(left.get().checked_sub(cost).ok_or(TooCostly)?);
        }
        Ok(())
    }

    pub fn locate(&self, query: &Query) -> Result<Vec<Found>, TooCostly> {
        let root = Node {
            value: self.root.clone(),
            trail: Some(Rc::new(Trail::Root)),
        };
        let found = |Node { value, trail }| {
            let (mut location, mut trail) = (Vec::new(), trail.as_deref());
            while let Some(Trail::Child(parent, segment)) = trail {
                let name = if let Segment::Name(name) = segment {
                    name.len()
                } else {
                    0
                };
                self.spend(0, size_of::<Segment>() + name)?;
                location.push(segment.clone());
                trail = Some(parent);
            }
            location.reverse();
            Ok(Found { location, value })
        };
        self.run(query, root, Repeats::Keep)?
            .into_iter()
            .map(found)
            .collect()
    }

    pub fn values(
        &self,
        query: &Query,
        from: &Json,
        repeats: Repeats,
    ) -> Result<Vec<Json>, TooCostly> {
        let from = Node {
            value: from.clone(),
            trail: None,
        };
        let nodes = self.run(query, from, repeats)?;
        Ok(nodes.into_iter().map(|node| node.value).collect())
    }

    /// The matches of a query inside a filter that is looking at `current`.
    pub fn matches(
        &self,
        query: &Query,
        current: &Json,
        repeats: Repeats,
    ) -> Result<Rc<[Json]>, TooCostly> {
        if !query.is_absolute {
            return self.values(query, current, repeats).map(Rc::from);
        }
        let key = std::ptr::from_ref(query);
        if let Some(known) = self.absolute.borrow().get(&key) {
            return Ok(Rc::clone(known));
        }
        let matches = Rc::from(self.values(query, self.root, repeats)?);
        self.absolute.borrow_mut().insert(key, Rc::clone(&matches));
        Ok(matches)
    }

    fn run(&self, query: &Query, from: Node, repeats: Repeats) -> Result<Vec<Node>, TooCostly> {
        let mut nodes = vec![from];
        for step in &query.steps {
            // Going into a value again could only add matches that are there already.
            let may_repeat = step.descends || nodes.len() > 1;
            let mut entered = (repeats == Repeats::Drop && may_repeat).then(HashSet::new);
            let mut selected = Vec::new();
            for node in &nodes {
                self.enter(step, node, &mut entered, &mut selected)?;
            }
            nodes = selected;
            if nodes.is_empty() {
                break;
            }
        }
        Ok(nodes)
    }

    fn enter(
        &self,
        step: &Step,
        node: &Node,
        entered: &mut Option<HashSet<usize>>,
        selected: &mut Vec<Node>,
    ) -> Result<(), TooCostly> {
        let is_container = matches!(node.value.kind(), Kind::Array | Kind::Object);
        if !is_container
            || entered
                .as_mut()
                .is_some_and(|it| !it.insert(node.value.offset()))
        {
            return Ok(());
        }
        self.spend(0, node.value.as_str().len())?;
        if let ([Selector::Name(name)], false) = (&step.selectors[..], step.descends) {
            let key = Key::Name(name.into());
            selected.extend(node.value.get(name).map(|value| node.child(&key, &value)));
            return Ok(());
        }
        let children = children(&node.value);
        for selector in &step.selectors {
            self.spend(0, children.len() + 1)?;
            for (key, value) in self.select(selector, &children)? {
                self.spend(1, 0)?;
                selected.push(node.child(key, value));
            }
        }
        for (key, value) in children.iter().filter(|_| step.descends) {
            self.spend(1, 0)?;
            self.enter(step, &node.child(key, value), entered, selected)?;
        }
        Ok(())
    }

    fn select<'c, 'k>(
        &self,
        selector: &Selector,
        children: &'c [(Key<'k>, Json)],
    ) -> Result<Vec<&'c (Key<'k>, Json)>, TooCostly> {
        let elements = match children {
            [(Key::Index(_), _), ..] => children,
            _ => &[],
        };
        let length = i64::try_from(elements.len()).unwrap_or(i64::MAX);
        let element = |index: i64| elements.get(usize::try_from(index).ok()?);
        let from_start = |index: i64| if index < 0 { index + length } else { index };
        Ok(match selector {
            Selector::Wildcard => children.iter().collect(),
            Selector::Name(name) => (children.iter())
                .filter(|(key, _)| matches!(key, Key::Name(known) if known == name))
                .collect(),
            Selector::Index(index) => element(from_start(*index)).into_iter().collect(),
            Selector::Slice(start, end, step) => {
                let [start, end] = [start, end].map(|bound| bound.map(from_start));
                slice(length, start, end, *step)
                    .filter_map(element)
                    .collect()
            }
            Selector::Filter(condition) => {
                let mut passed = Vec::new();
                for child in children {
                    passed.extend(self.holds(condition, &child.1)?.then_some(child));
                }
                passed
            }
        })
    }
}

/// In the order of the document. Of two members with one name, the later counts.
fn children(value: &Json) -> Vec<(Key<'_>, Json)> {
    if value.kind() == Kind::Array {
        return (0..).map(Key::Index).zip(value.elements()).collect();
    }
    let members: Vec<_> = value.members().collect();
    let last: HashMap<_, _> = (members.iter())
        .map(|(name, value)| (name, value.offset()))
        .collect();
    let standing = members
        .iter()
        .filter(|(name, value)| last[name] == value.offset());
    standing
        .map(|(name, value)| (Key::Name(name.clone()), value.clone()))
        .collect()
}

/// The indexes of a slice whose bounds count from the start.
fn slice(
    length: i64,
    start: Option<i64>,
    end: Option<i64>,
    step: i64,
) -> impl Iterator<Item = i64> {
    let (least, most) = if step < 0 {
        (-1, length - 1)
    } else {
        (0, length)
    };
    let (first, last) = if step < 0 {
        (most, least)
    } else {
        (least, most)
    };
    let [start, end] =
        [start.unwrap_or(first), end.unwrap_or(last)].map(|it| it.clamp(least, most));
    let indexes = std::iter::successors(Some(start), move |index| index.checked_add(step));
    indexes.take_while(move |index| (end - index).signum() == step.signum() && step != 0)
}

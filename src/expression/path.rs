//! Plain paths such as `body.lines[0].price`, and whether any message has had them.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use super::scope::{Name, Scope};
use super::value::Value;
use crate::message::Json;

/// A path that keeps missing looks for a near member in this many messages, and then in one of so many.
const SAMPLE: u64 = 1000;
/// It looks at this many members of an object, and at no name that is longer than this.
const MOST_MEMBERS: usize = 200;
const LONGEST_NAME: usize = 100;

pub(super) struct Path {
    root: Name,
    hops: Vec<Hop>,
    pub usage: Arc<PathUsage>,
}

pub(super) enum Hop {
    Member(String),
    Element(i64),
}

impl Path {
    pub fn new(root: Name, hops: Vec<Hop>) -> Self {
        let member = match (root, hops.first()) {
            (Name::Body, Some(Hop::Member(name))) => Some(name.clone()),
            _ => None,
        };
        let usage = Arc::new(PathUsage {
            member,
            ..PathUsage::new(spell(root, &hops))
        });
        Self { root, hops, usage }
    }

    pub fn value(&self, scope: Scope<'_>) -> Value {
        if self.hops.is_empty() {
            return scope.get(self.root);
        }
        self.find(scope).into()
    }

    pub fn find(&self, scope: Scope<'_>) -> Option<Json> {
        let mut found = match scope.json(self.root) {
            Some(root) => Cow::Borrowed(root),
            None => Cow::Owned(scope.get(self.root).into_json()),
        };
        for (depth, hop) in self.hops.iter().enumerate() {
            let parent = &*found;
            let inner = match hop {
                Hop::Member(name) => parent.get(name),
                Hop::Element(index) => match Value::Json(parent.clone()).element(*index) {
                    Value::Missing => None,
                    element => Some(element.into_json()),
                },
            };
            let Some(inner) = inner else {
                self.missed(depth, parent);
                return None;
            };
            found = Cow::Owned(inner);
        }
        self.usage.note(true);
        Some(found.into_owned())
    }

    fn missed(&self, depth: usize, parent: &Json) {
        if let (true, Hop::Member(wanted)) = (self.usage.note_miss(), &self.hops[depth]) {
            let path = spell(self.root, &self.hops[..depth]);
            (self.usage).offer_nearest(wanted, parent, path, self.hops.len() - depth);
        }
    }
}

/// The path that a filter such as `map(attribute='price.net')` reads from each item of a list.
pub(super) struct Attribute {
    pub name: String,
    /// The path of the items, as in `body.lines[*]`.
    items: String,
    pub usage: Arc<PathUsage>,
}

impl Attribute {
    pub fn new(list: &str, name: &str) -> Self {
        let items = format!("{list}[*]");
        let mut path = items.clone();
        name.split('.').for_each(|key| spell_member(&mut path, key));
        let (name, usage) = (name.to_owned(), Arc::new(PathUsage::new(path)));
        Self { name, items, usage }
    }

    /// Notes whether `item` has it.
    pub fn note(&self, item: &Value) {
        let (mut parent, keys) = (item.clone(), self.name.split('.'));
        for (depth, key) in keys.clone().enumerate() {
            let inner = parent.attribute(key);
            if matches!(inner, Value::Missing) {
                if self.usage.note_miss() {
                    let mut path = self.items.clone();
                    keys.clone()
                        .take(depth)
                        .for_each(|key| spell_member(&mut path, key));
                    (self.usage).offer_nearest(
                        key,
                        &parent.into_json(),
                        path,
                        keys.count() - depth,
                    );
                }
                return;
            }
            parent = inner;
        }
        self.usage.note(true);
    }
}

fn spell(root: Name, hops: &[Hop]) -> String {
    let mut path = root.as_str().to_owned();
    for hop in hops {
        match hop {
            Hop::Member(name) => spell_member(&mut path, name),
            Hop::Element(index) => _ = write!(path, "[{index}]"),
        }
    }
    path
}

fn spell_member(path: &mut String, name: &str) {
    let is_word = name
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || it == '_');
    _ = match name.chars().next() {
        Some(first) if is_word && !first.is_ascii_digit() => write!(path, ".{name}"),
        _ => write!(path, "[{}]", Json::string(name)),
    };
}

/// The hops that are still to go, the edit distance, and the path of a member. Less is nearer.
type Candidate = (usize, usize, String);

/// What has become of the reads of one path. Once a message has had the path, nothing is written.
#[derive(Debug, Default)]
pub struct PathUsage {
    path: String,
    member: Option<String>,
    is_found: AtomicBool,
    misses: AtomicU64,
    nearest: Mutex<Option<Candidate>>,
}

impl PathUsage {
    pub(super) fn new(path: String) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }

    /// Notes one read. If the path has yet to be found, gives the number of misses before this one.
    pub(super) fn note(&self, is_found: bool) -> Option<u64> {
        if self.is_found() {
            return None;
        }
        self.is_found.fetch_or(is_found, Relaxed);
        (!is_found).then(|| self.misses.fetch_add(1, Relaxed))
    }

    /// Notes a miss, and tells whether to look for a near member this time.
    fn note_miss(&self) -> bool {
        (self.note(false)).is_some_and(|misses| misses < SAMPLE || misses % SAMPLE == 0)
    }

    /// Looks among the members of `parent`, which is at `path`, with so many hops still to go.
    fn offer_nearest(&self, wanted: &str, parent: &Json, mut path: String, hops: usize) {
        let wanted = wanted.to_lowercase();
        let names = parent.members().take(MOST_MEMBERS).map(|(name, _)| name);
        let nearest = (names.filter(|name| name.len() <= LONGEST_NAME))
            .map(|name| (strsim::osa_distance(&wanted, &name.to_lowercase()), name))
            .min();
        let Some((distance, name)) = nearest else {
            return;
        };
        spell_member(&mut path, &name);
        let candidate = (hops, distance, path);
        let mut nearest = self.nearest.lock().unwrap_or_else(PoisonError::into_inner);
        *nearest = nearest.take().into_iter().chain([candidate]).min();
    }

    /// The path, as an expression.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The member of the body that it starts with, if it does.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    /// Whether any message has had it, even as `null`.
    pub fn is_found(&self) -> bool {
        self.is_found.load(Relaxed)
    }

    /// Whether it has been looked for, and never found.
    pub fn is_absent(&self) -> bool {
        !self.is_found() && self.misses.load(Relaxed) > 0
    }

    /// The path of the most similar member that messages had where this one broke off.
    pub fn nearest(&self) -> Option<String> {
        let nearest = self.nearest.lock().unwrap_or_else(PoisonError::into_inner);
        nearest.as_ref().map(|(.., path)| path.clone())
    }
}

//! The shapes that the result of a batch or a group can take.
//!
//! A new merge is a file with a [`Merge`] and a `read`, and a line in [`MERGES`].

mod by;
mod fields;
mod join;
mod json;
mod list;
mod members;
mod object;
mod splice;
mod xml;

use gatherer_actors::{Data, Position, Refusal};

use super::collect::Options;
use super::options::Setting;
use super::rejoin::Path;
use super::{Arrival, Step};
use crate::expression::{Expression, Folds};
use crate::message::Json;

/// Reads the value of one kind of `merge`, and makes the step that uses it.
type Reader = fn(Setting<'_>, Options<'_>) -> Box<dyn Step>;

const MERGES: &[(&str, Reader)] = &[
    ("join", join::read),
    ("by", by::read),
    ("object", object::read),
    ("json", json::read),
    ("xml", xml::read),
    ("fields", fields::read),
];

/// The step with these options, and the merge that `setting` names.
pub(super) fn step(setting: Option<Setting<'_>>, options: Options<'_>) -> Box<dyn Step> {
    let Some(setting) = setting else {
        return options.step(list::LIST);
    };
    match setting
        .table()
        .and_then(|table| table.one_of("merge", MERGES))
    {
        Some((setting, read)) => read(setting, options),
        None => options.without_folds().step(list::LIST),
    }
}

/// Builds the body of a release. Its state and parts are stored with bincode.
///
/// Only `read` and `check` may fail. The others must not panic.
pub(super) trait Merge: Send + Sync + 'static {
    /// What an open collection holds.
    type State: Data + Default;
    /// What one message adds. The default is stored for a skipped message, and never applied.
    type Part: Data + Default;

    /// Whether the state is as large as all its parts, so that storing it instead saves nothing.
    const KEEPS_PARTS: bool = false;

    fn read(&self, item: Item<'_>) -> Result<Self::Part, Refusal>;

    /// Refuses a part that is sound by itself, but does not fit the others.
    fn check(&self, _state: &Self::State, _part: &Self::Part) -> Result<(), Refusal> {
        Ok(())
    }

    fn apply(&self, state: &mut Self::State, part: Self::Part, position: Position);

    fn finish(&self, state: Self::State) -> Json;

    /// The path by which it takes a share of each content, if it does.
    fn path(&self) -> Option<Path> {
        None
    }

    /// The folds that `complete_when` may name.
    fn field_names(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Those folds so far.
    fn folds<'a>(&'a self, _state: &'a Self::State) -> impl Folds {}

    /// The `skipped` member of a release's `aggregation`, if it has one.
    fn skipped(&self, _state: &Self::State) -> Option<Json> {
        None
    }
}

/// A message that is being merged.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub arrival: &'a Arrival,
    pub content: Option<&'a Expression>,
}

impl Item<'_> {
    /// The value of the step's `content`, fit to be kept.
    pub fn content(self) -> Result<Json, Refusal> {
        let content = match self.content {
            Some(content) => content.value(self.arrival.scope())?,
            None => self.arrival.message.body.clone(),
        };
        Ok(content.detached())
    }
}

//! The shapes that the result of a batch, a group or a window can take.
//!
//! A new merge is a file with a [`Merge`] and a `read`, and a line in each list of [`any`].

mod any;
mod by;
mod fields;
mod json;
mod list;
mod members;
mod object;
mod splice;
mod xml;

use gatherer_actors::{Data, Position, Refusal};

pub(super) use self::any::{AnyMerge, AnyPart, AnyState};
pub(super) use self::list::Contents;
pub(super) use self::splice::Splice;
use super::Arrival;
use super::rejoin::Path;
use crate::expression::{Expression, Folds};
use crate::message::Json;
use crate::options::Setting;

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

    /// Adds the items of `other`, whose positions all have a rank.
    fn combine(&self, state: &mut Self::State, other: Self::State);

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

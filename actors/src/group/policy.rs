//! What tells one kind of aggregator from another, and what the engine hands it to work on.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::config::GroupConfig;
use super::shard_state::{Cause, GroupEvent, ShardState};
use super::state::Group;
use crate::fingerprint::Fingerprint;
use crate::{Aggregation, Data, Key, Missing, Reason, Refusal, Time};

pub(super) type StateOf<P> =
    ShardState<<P as Policy>::Item, <P as Policy>::Key, <P as Policy>::Output>;
pub(crate) type EventOf<P> =
    GroupEvent<<P as Policy>::Item, <P as Policy>::Key, <P as Policy>::Output>;

/// The rules of an aggregator of your own, for when the options of
/// [`Aggregator::groups`](crate::Aggregator::groups) and
/// [`Aggregator::batches`](crate::Aggregator::batches), which are one such policy, do not fit.
///
/// The engine supplies the actors, timers, storage and delivery. A policy does all that can fail
/// in [`receive`](Self::receive), and describes the result as a `Change`. After a restart the
/// engine applies the stored changes again, and decides nothing again. Different keys are
/// handled on different threads at once.
///
/// ```
/// use gatherer_actors::{Aggregator, Policy, Reason, Refusal, Slot};
///
/// /// Collects a rising run of numbers. A fall closes it and starts the next.
/// struct Rising;
///
/// impl Policy for Rising {
///     type Item = i32;
///     type Key = ();
///     type State = Vec<i32>;
///     type Change = i32;
///     type Output = Vec<i32>;
///
///     fn key(&self, _: &i32) -> Result<(), Refusal> {
///         Ok(())
///     }
///
///     fn receive(&self, group: &mut Slot<Self>, number: &mut i32) -> Result<(), Refusal> {
///         if group.state().is_some_and(|run| run.last() > Some(number)) {
///             group.close(Reason::Start);
///         }
///         if group.state().is_none() {
///             group.open(Vec::new())?;
///         }
///         group.add(*number)
///     }
///
///     fn apply(&self, run: &mut Vec<i32>, number: i32) {
///         run.push(number);
///     }
///
///     fn finish(&self, run: Vec<i32>) -> Vec<i32> {
///         run
///     }
/// }
///
/// let runs = Aggregator::new("runs", Rising);
/// ```
pub trait Policy: Sized + Send + Sync + 'static {
    /// What is sent to it.
    type Item: Data;
    /// What items are correlated by. Each key has at most one open group.
    type Key: Key;
    /// What an open group holds.
    type State: Clone + Serialize + DeserializeOwned + Send + 'static;
    /// One stored step from a state to the next.
    type Change: Serialize + DeserializeOwned;
    /// What a closed group becomes.
    type Output: Data;

    /// Whether a state is as large as all its changes. If so, it is never stored in their place.
    const KEEPS_CHANGES: bool = false;

    /// Whether [`finish`](Self::finish) cannot panic, and its output always serializes. If not,
    /// the state is encoded first, to be kept as a dead letter should either fail.
    const FINISHES_SAFELY: bool = false;

    /// Whether [`apply`](Self::apply) cannot panic. If not, each group keeps an earlier copy of its
    /// state and the changes since, so that a panic can be undone.
    const APPLIES_SAFELY: bool = false;

    /// Whether an idle group may leave memory, to be rebuilt from the store when it is needed.
    const MAY_SLEEP: bool = true;

    /// The item's key.
    fn key(&self, item: &Self::Item) -> Result<Self::Key, Refusal>;

    /// Sees the items that have come for one key, before it receives the first. It may read the
    /// memory that they point to, so that the waits for it overlap. It must not panic.
    #[inline]
    fn prefetch(&self, _item: &Self::Item) {}

    /// Handles an item whose key is not remembered as closed. What it does to `group` stands even
    /// if it then refuses the item or panics. A change to `item` shows where the item passes through.
    fn receive(&self, group: &mut Slot<'_, Self>, item: &mut Self::Item) -> Result<(), Refusal>;

    /// Called in place of [`receive`](Self::receive) when nobody needs the item afterwards, so that
    /// a policy can keep it without a copy.
    fn receive_owned(
        &self,
        group: &mut Slot<'_, Self>,
        mut item: Self::Item,
    ) -> Result<(), Refusal> {
        self.receive(group, &mut item)
    }

    /// The open group's deadline has come. A policy that keeps the group open, perhaps after an
    /// [`emit`](Slot::emit), must set a later deadline or none. Otherwise the group is closed.
    fn on_deadline(&self, group: &mut Slot<'_, Self>, reason: Reason) {
        group.close(reason);
    }

    /// A flush or an operator wants all that the open group holds. Afterwards the group is closed,
    /// unless it [rests](Slot::rest).
    fn on_flush(&self, _group: &mut Slot<'_, Self>) {}

    /// For a step whose deadlines go by a time of its own: that time as the item arrives.
    #[doc(hidden)]
    #[inline]
    fn own_time(&self, _item: &Self::Item) -> Option<Time> {
        None
    }

    /// Applies a change. It must give the same result every time. A panic refuses the item.
    fn apply(&self, state: &mut Self::State, change: Self::Change);

    /// Sees each open group once it has been loaded, to rebuild what is not stored.
    fn restored(&self, _state: &mut Self::State) {}

    /// What it means that a group with this state and size closes for `reason`.
    fn closing(&self, _state: &Self::State, _size: Option<u64>, reason: Reason) -> Closing {
        Closing::usual(reason)
    }

    /// Turns the state into the body of a release.
    fn finish(&self, state: Self::State) -> Self::Output;

    /// What is impossible about its settings. The aggregator starts only if nothing is.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The place of one key's group, which may or may not be open, at one moment.
pub struct Slot<'a, P: Policy> {
    pub(super) config: &'a GroupConfig<P>,
    pub(super) shard: &'a mut StateOf<P>,
    pub(super) key: &'a P::Key,
    pub(super) print: Fingerprint,
    pub(super) group: &'a mut Option<Group<P::State>>,
    pub(super) now: Time,
    /// Deadlines up to this time have come.
    pub(super) due: Time,
    pub(super) cause: Cause,
    /// Whether this item was added to the group that is open now.
    pub(super) added: bool,
    /// The attributes of the last group that closed, if senders want receipts.
    pub(super) closed: Option<Box<Aggregation>>,
    /// Whether this item has opened a group. Its place numbers that one, so it cannot open another.
    pub(super) opened: bool,
    /// Whether this item has closed a group, whose state the next one may carry on.
    pub(super) made_way: bool,
}

/// How a group ends.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Closing {
    /// Whether it has all that it needed.
    pub complete: bool,
    /// Whether it leaves by the partial route.
    pub partial: bool,
    /// What it lacks.
    pub missing: Vec<Missing>,
    /// How long items with its key are turned away as late. `Duration::MAX` is for ever.
    pub remember: Duration,
}

impl Closing {
    /// Complete, and not remembered.
    pub fn complete() -> Self {
        Self {
            complete: true,
            partial: false,
            missing: Vec::new(),
            remember: Duration::ZERO,
        }
    }

    /// Incomplete, partial, and not remembered.
    pub fn partial() -> Self {
        Self {
            complete: false,
            partial: true,
            ..Self::complete()
        }
    }

    /// Partial after a timeout or a flush, and otherwise complete.
    pub fn usual(reason: Reason) -> Self {
        if matches!(reason, Reason::Timeout | Reason::Flush) {
            Self::partial()
        } else {
            Self::complete()
        }
    }
}

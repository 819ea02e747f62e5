//! What comes out of an aggregator.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Refused, Time};

/// What closed a group. It prints as in records: `size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
// Stored by position: new reasons go at the end.
pub enum Reason {
    /// It reached its size, or has every expected part.
    Size,
    /// Its `complete_when` held.
    Condition,
    /// Its timeout passed.
    Timeout,
    /// Its last item came.
    End,
    /// Its period passed.
    Period,
    /// Its schedule named this time.
    Schedule,
    /// No item came for its idle time.
    Idle,
    /// An item started the next batch.
    Start,
    /// It would have passed, or one item alone passes, its limit in bytes.
    Bytes,
    /// It would have passed, or one item alone passes, the limit of its running total.
    Sum,
    /// It reached its quorum.
    Quorum,
    /// It was flushed.
    Flush,
    /// A merged event reached its threshold.
    Threshold,
    /// No further event waited to be merged.
    Drained,
    /// The next event could not be merged.
    Unmergeable,
    /// The event was read alone.
    Single,
    /// The watermark reached the end of its window.
    Window,
    /// An item came for a window that had ended.
    Update,
    /// Its items were next in their sequence.
    Sequence,
}

impl Reason {
    /// The name that records use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Size => "size",
            Self::Condition => "condition",
            Self::Timeout => "timeout",
            Self::End => "end",
            Self::Period => "period",
            Self::Schedule => "schedule",
            Self::Idle => "idle",
            Self::Start => "start",
            Self::Bytes => "bytes",
            Self::Sum => "sum",
            Self::Quorum => "quorum",
            Self::Flush => "flush",
            Self::Threshold => "threshold",
            Self::Drained => "drained",
            Self::Unmergeable => "unmergeable",
            Self::Single => "single",
            Self::Window => "window",
            Self::Update => "update",
            Self::Sequence => "sequence",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Something that an incomplete group lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Missing {
    /// The part with this sequence index.
    Index(u64),
    /// The part with this expected value.
    Value(String),
}

/// The attributes of one group or batch, open or closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Aggregation {
    /// Generated when it opens, so a key that reopens has a new one.
    pub id: Uuid,
    /// How many items it holds.
    pub count: u64,
    /// How many would complete it, if that is known.
    pub size: Option<u64>,
    /// Whether it closed with all that it needed.
    pub complete: bool,
    /// What closed it; none while it is open.
    pub reason: Option<Reason>,
    /// The first 1,000 parts that it lacks, if it closed incomplete.
    pub missing: Vec<Missing>,
    /// When its first item came.
    pub first_arrival: Time,
    /// When its latest item came.
    pub last_arrival: Time,
    /// When it closed. For a timer, that is exactly the deadline.
    pub closed_at: Option<Time>,
}

impl Aggregation {
    /// The attributes of something complete that never was an open group.
    pub(crate) fn closed(
        reason: Reason,
        count: u64,
        first_arrival: Time,
        last_arrival: Time,
        now: Time,
    ) -> Self {
        let (id, reason, closed_at) = (Uuid::new_v4(), Some(reason), Some(now));
        Self {
            id,
            count,
            size: None,
            complete: true,
            reason,
            missing: Vec::new(),
            first_arrival,
            last_arrival,
            closed_at,
        }
    }
}

/// A closed group; or, on the incremental route, an open one so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Release<K, B> {
    /// The same each time this release is delivered, and different for every other.
    pub id: Uuid,
    /// The group's key.
    pub key: K,
    /// What the items were merged into: by default, the list of them.
    pub body: B,
    /// Whether it timed out or was cut short, and so leaves by the partial route.
    pub partial: bool,
    /// Its attributes.
    pub aggregation: Aggregation,
}

impl<K, B> Release<K, B> {
    /// A release of `count` items that reached its size at [`Time::EPOCH`], to test your own code
    /// with. Its fields can be changed afterwards.
    ///
    /// ```
    /// # use gatherer_actors::{Delivery, Missing, Release};
    /// let whole = Delivery::new(Release::complete(7, vec!["kettle", "mug"], 2));
    /// let short = Delivery::new(Release::timed_out(8, vec!["tea"], 1, [Missing::Index(1)])).repeated(2);
    /// assert!(!whole.partial && short.partial && short.is_repeat());
    /// ```
    pub fn complete(key: K, body: B, count: u64) -> Self {
        let at = Time::EPOCH;
        Self {
            id: Uuid::new_v4(),
            key,
            body,
            partial: false,
            aggregation: Aggregation {
                size: Some(count),
                ..Aggregation::closed(Reason::Size, count, at, at, at)
            },
        }
    }

    /// Like [`complete`](Self::complete), for a partial release that timed out.
    pub fn timed_out(
        key: K,
        body: B,
        count: u64,
        missing: impl IntoIterator<Item = Missing>,
    ) -> Self {
        let mut release = Self::complete(key, body, count);
        release.partial = true;
        release.aggregation = Aggregation {
            size: None,
            complete: false,
            reason: Some(Reason::Timeout),
            missing: missing.into_iter().collect(),
            ..release.aggregation
        };
        release
    }

    pub(crate) fn with_body<Other>(self, body: Other) -> (Release<K, Other>, B) {
        let Self {
            id,
            key,
            body: old,
            partial,
            aggregation,
        } = self;
        (
            Release {
                id,
                key,
                body,
                partial,
                aggregation,
            },
            old,
        )
    }
}

/// Everything that an aggregator does, as data; see [`Chain::outcomes`](crate::Chain::outcomes).
///
/// The releases that an item causes come before its own `Accepted` or `Refused`. Any kind that is
/// added later will come only when it is asked for, as `Accepted` and `Incremental` do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
// Stored by position: new kinds go at the end.
pub enum Outcome<T, K, B> {
    /// The item was taken, and passes through. Only with
    /// [`pass_through`](crate::Aggregator::pass_through).
    Accepted(T),
    /// The item was turned away.
    Refused(Refused<T>),
    /// A group that is still open, after an item. Only with
    /// [`incremental`](crate::Aggregator::incremental).
    Incremental(Arc<Release<K, B>>),
    /// A group closed.
    Released(Arc<Release<K, B>>),
}

//! What units of work and listeners ask of a queue's stage, and what it answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;
use uuid::Uuid;

use super::event::{CorrelationId, Merged};
use super::merge::Candidates;
use super::store::StoredEvent;
use crate::{Listener, Reason, Refusal, Time};

/// A number that no other unit of work has.
pub(super) fn new_unit() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// What a unit of work asks for. Each names the unit.
pub(super) enum QueueRequest<E> {
    /// Answered with an `Option<Received<E>>`.
    Get(u64, Option<CorrelationId>),
    /// Answered with an [`Offer`].
    GetCandidates(Reader),
    /// The engine stops during deliveries, which is not to count as a crash.
    WithdrawSuspicion,
    /// Puts back the unit's events after this many, which its listener could not merge.
    Keep(u64, usize),
    /// Answered with a `Result<(), Refusal>`.
    Commit(u64, Changes<E>),
    BackOut(u64, BackOut),
    /// Answered with a `Result<(), Error>`.
    Listen(Listener<Merged<E>>),
    /// Answered with a `u64`.
    Depth,
}

/// A listener that asks for events.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    pub unit: u64,
    pub concurrency: usize,
    /// Whether it has waited for the suspects' turn.
    pub has_turn: bool,
}

pub(super) enum Offer {
    Nothing,
    /// The next event is given only to a reader that has the suspects' turn.
    Suspect,
    Events(Candidates),
}

pub(super) struct Changes<E> {
    /// The places of the events that its owner saw. A read that was cancelled may have taken others.
    pub seen: Vec<u128>,
    /// What ended the merge, if they were read as one.
    pub merged: Option<Reason>,
    pub written: Vec<(E, Option<CorrelationId>)>,
}

pub(super) enum BackOut {
    /// Counts against each event, which is a dead letter at the limit, or else at the queue's.
    Failed { cause: Refusal, limit: Option<u32> },
    /// The events failed as one, so which is at fault is not known. Each is tried alone.
    Unmerge,
    /// Nobody looked at them.
    Untouched,
}

/// Moves on after each commit that makes events readable.
pub(super) type Arrivals = Arc<watch::Sender<()>>;

/// An event that a unit of work has read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Received<E> {
    /// The event.
    pub event: E,
    /// Generated when it was written.
    pub id: Uuid,
    /// Its tag, the id that it was put with, or [`CorrelationId::NONE`].
    pub correlation_id: CorrelationId,
    /// How many units of work that read it were backed out.
    pub backouts: u32,
    /// When it was written.
    pub arrival: Time,
    pub(super) place: u128,
}

impl<E> Received<E> {
    pub(super) fn new(event: E, StoredEvent { place, meta, .. }: &StoredEvent) -> Self {
        Self {
            event,
            id: meta.id,
            correlation_id: meta.correlation,
            backouts: meta.backouts,
            arrival: meta.arrival,
            place: *place,
        }
    }
}

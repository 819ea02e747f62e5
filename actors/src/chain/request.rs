//! What senders and operators ask of a chain, and how senders are answered.

use std::collections::VecDeque;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::stage::Action;
use super::{Bell, Receipt, Stats};
use crate::group::Survey;
use crate::intervention::Deed;
use crate::listener::RouteAnswer;
use crate::persistence::Lane;
use crate::{Aggregation, Error, OpenGroup, Refusal, Refused, Time, lock};

/// The items that were refused, by their place; or why none was taken.
pub(super) type BatchAnswer = Result<Vec<(usize, Refusal)>, Refusal>;

/// What a receipt holds besides the item.
pub(super) struct Acceptance {
    pub aggregation: Option<Aggregation>,
    pub route: RouteAnswer,
}

/// Items that enter one epoch together.
pub(super) struct Submission<T> {
    pub items: Vec<T>,
    pub at: Time,
    /// An entry of the chain's positions, to be stored with the items.
    pub position: Option<(u128, Vec<u8>)>,
    pub ticket: Ticket<T>,
}

/// What stays of a submission until it is answered.
pub(super) struct Ticket<T> {
    pub reply: Reply<T>,
    /// Its place in the bound on work in flight.
    pub permit: Option<OwnedSemaphorePermit>,
}

pub(super) enum Reply<T> {
    Batch {
        to: oneshot::Sender<BatchAnswer>,
        feed: Lane,
    },
    One(oneshot::Sender<Result<Acceptance, Refusal>>),
    /// An actix `send`.
    Mail {
        item: T,
        to: oneshot::Sender<Result<Receipt<T>, Refused<T>>>,
    },
    /// An actix `do_send`: nobody can be told, so the item must not be dropped.
    Nobody(T),
}

impl<T> Reply<T> {
    pub fn wants_receipt(&self) -> bool {
        matches!(self, Self::One(_) | Self::Mail { .. })
    }

    /// Says that the epoch was committed, with these of the submission's items refused.
    pub fn answer(self, mut refusals: Vec<(usize, Refusal)>, acceptance: Option<Acceptance>) {
        match (self, acceptance) {
            (Self::Batch { to, .. }, _) => drop(to.send(Ok(refusals))),
            (reply, _) if !refusals.is_empty() => drop(reply.fail(refusals.remove(0).1)),
            (Self::One(to), Some(acceptance)) => drop(to.send(Ok(acceptance))),
            (Self::Mail { item, to }, Some(acceptance)) => {
                drop(to.send(Ok(Receipt::new(item, acceptance))))
            }
            _ => {}
        }
    }

    /// Says that nothing was taken. Returns the item if there is nobody to hand it to.
    pub fn fail(self, refusal: Refusal) -> Option<T> {
        match self {
            Self::Batch { to, feed } => {
                feed.mark_broken();
                let _ = to.send(Err(refusal));
            }
            Self::One(to) => drop(to.send(Err(refusal))),
            Self::Mail { item, to } => drop(to.send(Err(Refused { item, refusal }))),
            Self::Nobody(item) => return Some(item),
        }
        None
    }
}

impl<T: Clone> Submission<T> {
    /// One item that came as an actix message.
    pub fn mail(
        item: T,
        to: Option<oneshot::Sender<Result<Receipt<T>, Refused<T>>>>,
        at: Time,
    ) -> Self {
        let items = vec![item.clone()];
        let reply = match to {
            Some(to) => Reply::Mail { item, to },
            None => Reply::Nobody(item),
        };
        Self {
            items,
            at,
            position: None,
            ticket: Ticket {
                reply,
                permit: None,
            },
        }
    }
}

/// An epoch with no input.
pub(super) enum Control {
    Tick,
    Flush,
    AdvanceTo(Time),
    /// Moves a replay clock from each deadline to the next.
    RunOut,
    Act(Action),
    Stats,
    Survey(Survey),
    Intervene(Deed),
    /// The epoch after the last submission. Controls still work, for listeners that are finishing.
    Close,
}

/// What a [`Control`] found. Each fills in the part that concerns it.
#[derive(Default)]
pub(super) struct Finding {
    pub next_deadline: Option<Time>,
    pub stats: Option<Stats>,
    pub answer: Option<Box<dyn std::any::Any + Send>>,
    pub groups: Vec<OpenGroup>,
    /// How many things an intervention changed, and what is left of it.
    pub affected: u64,
    pub unfinished: Option<Deed>,
    /// A flush or a move of the clock has to be asked for again.
    pub again: bool,
    pub outboxes: Vec<crate::listener::OutboxControl>,
}

pub(super) type ControlReply = oneshot::Sender<Result<Finding, Error>>;

pub(super) enum Request<T> {
    Submit(Submission<T>),
    Control(Control, ControlReply),
}

/// What waits for the next epoch, in order of arrival.
pub(super) struct Inbox<T> {
    pub requests: Mutex<VecDeque<Request<T>>>,
    pub bell: Arc<Bell>,
    /// A shutdown does not wait for a slow listener: what was sent before it is still taken.
    pub closing: AtomicBool,
}

impl<T> Inbox<T> {
    /// When the first submission that waits was sent.
    pub fn oldest_sending(&self) -> Time {
        let sent = |request: &Request<T>| match request {
            Request::Submit(submission) => Some(submission.at),
            Request::Control(..) => None,
        };
        lock(&self.requests)
            .iter()
            .find_map(sent)
            .unwrap_or(Time::NEVER)
    }

    pub fn push(&self, request: Request<T>) {
        if matches!(request, Request::Control(Control::Close, _)) {
            self.closing.store(true, Ordering::Relaxed);
        }
        lock(&self.requests).push_back(request);
        self.bell.ring();
    }
}

//! How senders are answered.

use std::fmt;

use tokio::sync::oneshot;

use crate::listener::RouteAnswer;
use crate::persistence::Lane;
use crate::{Aggregation, Refusal, Refused, RouteError};

/// Says that an item was accepted: with a store on disk, that it is synced there.
#[non_exhaustive]
pub struct Receipt<T> {
    /// The item, which passes through for the sender to go on with.
    pub item: T,
    /// The aggregation as the item left it, if the first step is an aggregator.
    pub aggregation: Option<Aggregation>,
    route: RouteAnswer,
}

impl<T> Receipt<T> {
    pub(super) fn new(item: T, Acceptance { aggregation, route }: Acceptance) -> Self {
        Self {
            item,
            aggregation,
            route,
        }
    }

    /// Waits for what the route that this item set off returned the first time it ran. `R` is the
    /// route's `Ok` type. The item stays accepted, and a route that failed is still retried.
    pub async fn route<R: 'static>(self) -> Result<R, RouteError> {
        let returned = self
            .route
            .await
            .map_err(|_| RouteError::NotRun)?
            .map_err(RouteError::Failed)?;
        returned
            .downcast()
            .map(|value| *value)
            .map_err(|_| RouteError::OtherType)
    }
}

impl<T> fmt::Debug for Receipt<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt")
            .field("aggregation", &self.aggregation)
            .finish_non_exhaustive()
    }
}

/// The items that were refused, by their place; or why none was taken.
pub(super) type BatchAnswer = Result<Vec<(usize, Refusal)>, Refusal>;

/// What a receipt holds besides the item.
pub(super) struct Acceptance {
    pub aggregation: Option<Aggregation>,
    pub route: RouteAnswer,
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

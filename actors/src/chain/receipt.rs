//! How senders are answered.

use std::fmt;
use std::sync::Arc;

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
    /// Why a later step refused the item, or something made of it, in the same commit; the first
    /// reason, if there were several. What the earlier steps did stands, so do not send it again.
    pub refused_later: Option<Refusal>,
    route: RouteAnswer,
}

impl<T> Receipt<T> {
    pub(super) fn new(item: T, acceptance: Acceptance) -> Self {
        Self {
            item,
            aggregation: acceptance.aggregation,
            refused_later: acceptance.refused_later,
            route: acceptance.route,
        }
    }

    pub(crate) fn with_item<Other>(self, item: Other) -> Receipt<Other> {
        Receipt {
            item,
            aggregation: self.aggregation,
            refused_later: self.refused_later,
            route: self.route,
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
            .field("refused_later", &self.refused_later)
            .finish_non_exhaustive()
    }
}

/// Refusals by the place of their item. In an answer each list is in order, and has an item once.
#[derive(Default)]
pub(crate) struct Refusals {
    /// The item goes back to its sender.
    pub returned: Vec<(usize, Refusal)>,
    /// The item was accepted, and then it or something made of it was refused.
    pub later: Vec<(usize, Refusal)>,
}

/// `Err` says why no item was taken.
pub(super) type BatchAnswer = Result<Refusals, Refusal>;

/// What a receipt holds besides the item.
pub(super) struct Acceptance {
    pub aggregation: Option<Aggregation>,
    pub refused_later: Option<Refusal>,
    pub route: RouteAnswer,
}

pub(super) enum Reply<T> {
    Batch {
        to: oneshot::Sender<BatchAnswer>,
        feed: Lane,
        /// The items, if those that are refused are to become dead letters.
        kept: Option<Arc<Vec<T>>>,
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
    pub fn answer(self, mut refusals: Refusals, mut acceptance: Option<Acceptance>) {
        if let Some(acceptance) = &mut acceptance {
            acceptance.refused_later = refusals.later.pop().map(|(_, refusal)| refusal);
        }
        match (self, acceptance) {
            (Self::Batch { to, kept, .. }, _) => {
                drop(kept);
                let _ = to.send(Ok(refusals));
            }
            (reply, _) if !refusals.returned.is_empty() => {
                drop(reply.fail(refusals.returned.remove(0).1))
            }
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
            Self::Batch { to, feed, .. } => {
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

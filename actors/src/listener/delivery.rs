//! One attempt to hand a result to the user's code, and its answer.

use std::any::Any;
use std::fmt::Display;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use futures_util::FutureExt;
use futures_util::future::{Either, LocalBoxFuture, select};
use tokio::sync::oneshot;

use super::segment::Place;
use crate::clock::Clock;
use crate::refusal::guarded;
use crate::{Code, Data, Refusal};

/// A result on its way to a listener or a route. It dereferences to the result.
#[derive(Clone, Debug)]
pub struct Delivery<T> {
    pub(crate) item: Arc<T>,
    pub(crate) attempt: u32,
    /// Where its subscription keeps it.
    pub(crate) place: Option<Place>,
}

impl<T> Delivery<T> {
    /// A first delivery of `item`, to test a listener of yours with.
    pub fn new(item: T) -> Self {
        Self {
            item: Arc::new(item),
            attempt: 1,
            place: None,
        }
    }

    /// 1, plus the number of earlier attempts that are known to have failed.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The result as an owned value. That is a copy, since the engine keeps it for a retry.
    pub fn into_owned(self) -> T
    where
        T: Clone,
    {
        Arc::unwrap_or_clone(self.item)
    }
}

impl<T> Deref for Delivery<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.item
    }
}

impl<T: Data> actix::Message for Delivery<T> {
    type Result = Result<(), Nack>;
}

/// A listener's "no".
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Nack {
    cause: String,
    retry: bool,
}

impl Nack {
    /// The delivery failed, and should be tried again.
    pub fn retry(cause: impl Display) -> Self {
        Self {
            cause: cause.to_string(),
            retry: true,
        }
    }

    /// The delivery can never work, and becomes a dead letter at once.
    pub fn reject(cause: impl Display) -> Self {
        Self {
            cause: cause.to_string(),
            retry: false,
        }
    }
}

/// What a route or a listener function may return: `()`, or any `Result` whose error can be
/// displayed. An error is retried, unless it is a [`Nack::reject`].
#[diagnostic::on_unimplemented(
    message = "a route or a listener cannot return a `{Self}`",
    note = "return `()`, or a `Result` such as `Ok::<_, Nack>(value)`"
)]
pub trait Handled {
    /// What the sender can have from [`Receipt::route`](crate::Receipt::route).
    type Value: Send + 'static;

    /// Whether the delivery is acknowledged.
    fn into_result(self) -> Result<Self::Value, Nack>;
}

impl Handled for () {
    type Value = ();

    fn into_result(self) -> Result<(), Nack> {
        Ok(())
    }
}

impl<V: Send + 'static, E: Display + 'static> Handled for Result<V, E> {
    type Value = V;

    fn into_result(self) -> Result<V, Nack> {
        self.map_err(|error| {
            (&error as &dyn Any)
                .downcast_ref()
                .cloned()
                .unwrap_or_else(|| Nack::retry(&error))
        })
    }
}

/// Why a [`Receipt`](crate::Receipt) has no value from a route.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RouteError {
    /// The item set no route off, or the engine stopped before it ran.
    #[error("no route ran for this item")]
    NotRun,
    /// The route's first attempt failed.
    #[error(transparent)]
    Failed(Refusal),
    /// The route returned another type than the one asked for.
    #[error("the route returned a value of another type")]
    OtherType,
}

pub(crate) type Returned = Box<dyn Any + Send>;
pub(crate) type RouteReply = oneshot::Sender<Result<Returned, Refusal>>;
pub(crate) type RouteAnswer = oneshot::Receiver<Result<Returned, Refusal>>;
pub(crate) type Attempt = LocalBoxFuture<'static, Result<Returned, Failure>>;
pub(crate) type Handler<T> = Box<dyn Fn(Delivery<T>) -> Attempt + Send>;

pub(crate) enum Failure {
    Retry(Refusal),
    Reject(Refusal),
    /// The listener's actor had stopped before the attempt.
    Away,
}

impl From<Nack> for Failure {
    fn from(Nack { cause, retry }: Nack) -> Self {
        let refusal = Refusal::new(Code::DeliveryFailed, cause);
        if retry {
            Self::Retry(refusal)
        } else {
            Self::Reject(refusal)
        }
    }
}

/// Runs the handler once. Its panic, or its passing the time limit, is a failure to be retried.
pub(crate) fn attempt<T>(
    handler: &Handler<T>,
    delivery: Delivery<T>,
    limit: Option<Duration>,
    clock: &Clock,
) -> impl Future<Output = Result<Returned, Failure>> + Unpin + use<T> {
    let attempt = match (guarded(|| Ok(handler(delivery))), limit) {
        (Ok(attempt), Some(limit)) => within(limit, clock, attempt),
        (Ok(attempt), None) => attempt,
        (Err(panic), _) => Box::pin(async { Err(Failure::Retry(panic)) }),
    };
    AssertUnwindSafe(attempt)
        .catch_unwind()
        .map(|answer| answer.unwrap_or_else(|panic| Err(Failure::Retry(Refusal::panic(&*panic)))))
}

/// Runs work of the user's that is not retried, with its error or panic as a refusal.
pub(crate) async fn run_guarded<H: Handled>(
    work: impl Future<Output = H>,
) -> Result<H::Value, Refusal> {
    let answer = AssertUnwindSafe(async { work.await.into_result() })
        .catch_unwind()
        .await;
    answer
        .map_err(|panic| Refusal::panic(&*panic))?
        .map_err(|nack| Refusal::new(Code::DeliveryFailed, nack.cause))
}

fn within(limit: Duration, clock: &Clock, attempt: Attempt) -> Attempt {
    let timeout = clock.clone().sleep_until(clock.now() + limit);
    Box::pin(async move {
        match select(attempt, pin!(timeout)).await {
            Either::Left((answer, _)) => answer,
            Either::Right(_) => Err(Nack::retry(format!("no answer within {limit:?}")).into()),
        }
    })
}

pub(crate) fn handler_of<T, Handling>(
    handle: impl Fn(Delivery<T>) -> Handling + Send + 'static,
) -> Handler<T>
where
    Handling: Future<Output: Handled> + 'static,
{
    Box::new(move |delivery| {
        let handling = handle(delivery);
        Box::pin(async { Ok(Box::new(handling.await.into_result()?) as Returned) })
    })
}

pub(super) fn handler_of_actor<T: Data>(actor: Recipient<Delivery<T>>) -> Handler<T> {
    Box::new(move |delivery| {
        let answer = actor.connected().then(|| actor.send(delivery));
        Box::pin(async {
            let answer = answer.ok_or(Failure::Away)?.await;
            answer.unwrap_or_else(|_| {
                Err(Nack::retry(
                    "the listener's actor stopped without answering",
                ))
            })?;
            Ok(Box::new(()) as Returned)
        })
    })
}

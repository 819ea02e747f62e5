//! One attempt to hand a result to the user's code, and its answer.

use std::any::{Any, type_name};
use std::cell::Cell;
use std::fmt::{self, Display};
use std::hash::BuildHasher;
use std::mem::discriminant;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;

use super::segment::Place;
use super::witness::Witness;
use crate::{Code, Data, Refusal};

/// A result on its way to a listener or a route. It dereferences to the result.
#[derive(Clone, Debug)]
pub struct Delivery<T> {
    pub(crate) item: Arc<T>,
    pub(crate) attempt: u32,
    pub(crate) is_repeat: bool,
    /// Where its subscription keeps it.
    pub(crate) place: Option<Place>,
    pub(crate) witness: Option<Witness>,
}

impl<T> Delivery<T> {
    /// A first delivery of `item`, to test a listener of yours with.
    pub fn new(item: T) -> Self {
        Self {
            item: Arc::new(item),
            attempt: 1,
            is_repeat: false,
            place: None,
            witness: None,
        }
    }

    /// The same as a repeat, with this [`attempt`](Self::attempt), to test what a retry does.
    #[must_use]
    pub fn repeated(mut self, attempt: u32) -> Self {
        (self.attempt, self.is_repeat) = (attempt, true);
        self
    }

    /// 1, plus the number of earlier attempts that are known to have failed.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether an earlier attempt may have been made, in this run or before a restart.
    pub fn is_repeat(&self) -> bool {
        self.is_repeat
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
#[derive(Clone, Debug)]
pub struct Nack {
    cause: String,
    terms: Terms,
}

/// What is to follow a failed attempt.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Terms {
    Retry {
        /// Whether it uses up one of the attempts.
        counts: bool,
        least_pause: Duration,
        /// See [`Nack::probing`].
        probes: bool,
    },
    Reject,
    /// These become dead letters in place of the result.
    RejectOnly(Arc<[RejectedItem]>),
}

impl Terms {
    pub const RETRY: Self = Self::Retry {
        counts: true,
        least_pause: Duration::ZERO,
        probes: false,
    };
}

thread_local! {
    /// The terms of the first `Nack` that was displayed since this was cleared.
    static DISPLAYED: Cell<Option<Terms>> = const { Cell::new(None) };
}

impl Display for Nack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        DISPLAYED.set(DISPLAYED.take().or_else(|| Some(self.terms.clone())));
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Nack {}

impl Nack {
    /// The delivery failed, and should be tried again.
    pub fn retry(cause: impl Display) -> Self {
        Self {
            cause: cause.to_string(),
            terms: Terms::RETRY,
        }
    }

    /// The destination is away, through no fault of this result. The delivery is tried again after the
    /// usual pauses for as long as that lasts, and uses up none of its attempts.
    pub fn unavailable(cause: impl Display) -> Self {
        let (counts, least_pause) = (false, Duration::ZERO);
        Self {
            cause: cause.to_string(),
            terms: Terms::Retry {
                counts,
                least_pause,
                probes: false,
            },
        }
    }

    /// Makes the pause before the next attempt at least this long, as for a `Retry-After` header.
    #[must_use]
    pub fn after(mut self, pause: Duration) -> Self {
        if let Terms::Retry { least_pause, .. } = &mut self.terms {
            *least_pause = pause;
        }
        self
    }

    /// Has one of the results that wait behind this one attempted now, out of turn. If that is
    /// acknowledged, the destination works and this result is at fault; if not, it keeps its place.
    /// Each probe takes another result.
    ///
    /// It has no effect on a queue's listener.
    #[must_use]
    pub fn probing(mut self) -> Self {
        if let Terms::Retry { probes, .. } = &mut self.terms {
            *probes = true;
        }
        self
    }

    /// The delivery can never work, and becomes a dead letter at once.
    pub fn reject(cause: impl Display) -> Self {
        Self {
            cause: cause.to_string(),
            terms: Terms::Reject,
        }
    }

    pub(super) fn reject_only(cause: String, items: Arc<[RejectedItem]>) -> Self {
        let terms = Terms::RejectOnly(items);
        Self { cause, terms }
    }

    /// For a handler whose failure leaves nothing to go on with for the other items.
    pub(crate) fn of_whole_result(self) -> Self {
        match self.terms {
            Terms::RejectOnly(_) => Self::reject(self.cause),
            _ => self,
        }
    }

    /// A handler's error, which rejects if it is a rejection or wraps one.
    ///
    /// All that we can do with the error is display it. So a `Nack` notes when it is displayed,
    /// which finds one inside a `Box`, an `anyhow::Error` or the user's own enum alike.
    fn from_error(error: &dyn Display) -> Self {
        DISPLAYED.set(None);
        let cause = error.to_string();
        let terms = DISPLAYED.take().or_else(|| {
            // By convention the alternate form also shows an error's sources.
            let _ = format!("{error:#}");
            DISPLAYED.take()
        });
        let terms = terms.unwrap_or(Terms::RETRY);
        Self { cause, terms }
    }
}

/// What a route or a listener function may return: `()`, or any `Result` whose error can be
/// displayed. An error is retried, unless it is a [`Nack::reject`] or wraps and displays one.
///
/// `Ok(Err(_))`, which `Addr::send` and `spawn_blocking` give, is retried too. Results nested
/// three deep cannot be looked into, so making a route or a listener that returns them panics.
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
        self.map_err(|error| Nack::from_error(&error))
    }
}

/// What follows `Result<`, if this is the name of a `Result` type. Stable Rust has no bound for
/// "not a `Result`" and no specialization, so a generic function can only tell by the name.
fn result_arguments(name: &str) -> Option<&str> {
    name.strip_prefix(type_name::<Result<(), ()>>().split_inclusive('<').next()?)
}

/// Fails if `value`, whose type is some `Result`, is an `Err`.
fn check_inner_result<V: 'static>(value: &V) -> Result<(), Nack> {
    let hasher = foldhash::quality::FixedState::default();
    let ok = hasher.hash_one(discriminant(&Ok::<(), ()>(())));
    if hasher.hash_one(discriminant(value)) == ok {
        return Ok(());
    }
    fn known<E: Display + 'static>(value: &dyn Any) -> Option<Nack> {
        let error = value.downcast_ref::<Result<(), E>>()?.as_ref().err()?;
        Some(Nack::from_error(error))
    }
    let nack = known::<Nack>(value)
        .or_else(|| known::<String>(value))
        .or_else(|| known::<&str>(value))
        .or_else(|| known::<std::io::Error>(value))
        .or_else(|| known::<Box<dyn std::error::Error + Send + Sync>>(value));
    Err(nack.unwrap_or_else(|| {
        Nack::retry(format_args!(
            "the handler gave `Ok(Err(_))`; to see the cause, have it return the inner `{}`",
            type_name::<V>()
        ))
    }))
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

/// The cause and the payload of a dead letter.
pub(crate) type RejectedItem = (Refusal, Vec<u8>);

pub(crate) type Returned = Box<dyn Any + Send>;
pub(crate) type RouteReply = oneshot::Sender<Result<Returned, Refusal>>;
pub(crate) type RouteAnswer = oneshot::Receiver<Result<Returned, Refusal>>;
pub(crate) type Attempt = LocalBoxFuture<'static, Result<Returned, Failure>>;
pub(crate) type Handler<T> = Box<dyn Fn(Delivery<T>) -> Attempt + Send>;

pub(crate) enum Failure {
    Nack(Refusal, Terms),
    /// The listener's actor had ended before the attempt: in order, or during an earlier delivery.
    Away {
        died: bool,
    },
}

impl From<Nack> for Failure {
    fn from(Nack { cause, terms }: Nack) -> Self {
        Self::Nack(Refusal::new(Code::DeliveryFailed, cause), terms)
    }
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

pub(crate) fn handler_of<T, Handling>(
    handle: impl Fn(Delivery<T>) -> Handling + Send + 'static,
) -> Handler<T>
where
    Handling: Future<Output: Handled> + 'static,
{
    let inner = result_arguments(type_name::<<Handling::Output as Handled>::Value>());
    assert!(
        inner.and_then(result_arguments).is_none(),
        "a route or a listener cannot return a `{}`, whose innermost error would go unseen; \
         unwrap the outer results with `?`",
        type_name::<Handling::Output>()
    );
    let nested = inner.is_some();
    Box::new(move |delivery| {
        let handling = handle(delivery);
        Box::pin(async move {
            let value = handling.await.into_result()?;
            if nested {
                check_inner_result(&value)?;
            }
            Ok(Box::new(value) as Returned)
        })
    })
}

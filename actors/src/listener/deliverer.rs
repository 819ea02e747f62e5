//! Delivery with retries, for a subscription's listener and a queue's alike: it runs one attempt,
//! and says what is to follow.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{Either, select};

use super::builder::Options;
use super::delivery::{Attempt, Delivery, Failure, Handler, Nack, Returned, Terms};
use super::gauge::Gauge;
use crate::clock::Clock;
use crate::refusal::guarded;
use crate::{Refusal, Time};

pub(crate) struct Deliverer<T> {
    pub handler: Handler<T>,
    pub options: Options,
    pub clock: Clock,
    pub gauge: Arc<Gauge>,
    pub span: tracing::Span,
}

pub(crate) enum Verdict {
    Acknowledged(Returned),
    Retry {
        cause: Refusal,
        /// Whether the attempt counts as one of those that `Retry` allows.
        counts: bool,
        at: Time,
    },
    DeadLetter(Refusal),
    /// The listener's actor has stopped, and nothing was tried.
    Away {
        died: bool,
    },
}

impl<T> Deliverer<T> {
    /// Runs the handler once. Its panic, or its passing the time limit, is a failure to be retried.
    pub fn attempt(
        &self,
        delivery: Delivery<T>,
    ) -> impl Future<Output = Result<Returned, Failure>> + Unpin + use<T> {
        let attempt: Attempt = match (
            guarded(|| Ok((self.handler)(delivery))),
            self.options.time_limit,
        ) {
            (Ok(attempt), None) => attempt,
            (Ok(attempt), Some(limit)) => {
                let timeout = self.clock.clone().sleep_until(self.clock.now() + limit);
                Box::pin(async move {
                    match select(attempt, pin!(timeout)).await {
                        Either::Left((answer, _)) => answer,
                        Either::Right(_) => {
                            Err(Nack::retry(format!("no answer within {limit:?}")).into())
                        }
                    }
                })
            }
            (Err(panic), _) => Box::pin(async { Err(Failure::Nack(panic, Terms::RETRY)) }),
        };
        AssertUnwindSafe(attempt).catch_unwind().map(|answer| {
            answer.unwrap_or_else(|panic| Err(Failure::Nack(Refusal::panic(&*panic), Terms::RETRY)))
        })
    }

    /// `failures` is how many earlier attempts counted, and `outages` how many did not.
    #[inline]
    pub fn judge(&self, answer: Result<Returned, Failure>, failures: u32, outages: u32) -> Verdict {
        let (cause, terms) = match answer {
            Ok(returned) => {
                self.gauge.note_success();
                return Verdict::Acknowledged(returned);
            }
            Err(Failure::Away { died }) => return Verdict::Away { died },
            Err(Failure::Nack(cause, terms)) => (cause, terms),
        };
        let (attempt, retry) = (failures.saturating_add(1), self.options.retry);
        match terms {
            Terms::Retry {
                counts,
                least_pause,
                ..
            } if !counts || attempt < retry.attempts => {
                tracing::warn!(parent: &self.span, attempt, %cause, "delivery failed");
                self.gauge.note_failure(cause.message());
                let pause = retry.pause_after(attempt.saturating_add(outages));
                let at = self.clock.now() + pause.max(least_pause);
                Verdict::Retry { cause, counts, at }
            }
            Terms::Retry { .. } => {
                self.gauge.note_failure(cause.message());
                Verdict::DeadLetter(cause)
            }
            // The destination has answered, so the listener is not what is failing.
            Terms::Reject | Terms::RejectOnly(_) => {
                self.gauge.note_success();
                Verdict::DeadLetter(cause)
            }
        }
    }
}

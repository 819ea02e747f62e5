//! The route for late answers. A scatter-gather has no way to replay or discard dead letters, so an
//! answer that the route will not take is logged instead.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use super::LateReply;
use crate::listener::{Failure, Target, Terms};
use crate::refusal::guarded;
use crate::{Data, Delivery, Listener, Refusal};

pub(super) fn listener<R: Data>(route: Option<Listener<LateReply<R>>>) -> Listener<LateReply<R>> {
    let Some(mut listener) = route else {
        return Listener::from_fn("late", |late: Delivery<LateReply<R>>| async move {
            tracing::info!(gather = %late.gather, late.index, "a reply came late")
        });
    };
    let attempts = listener.options.retry.attempts;
    if let Target::Handler(route) = listener.target {
        listener.target = Target::Handler(Box::new(move |late| {
            let (gather, index, is_last) = (late.gather, late.index, late.attempt() >= attempts);
            let attempt = guarded(|| Ok(route(late)));
            Box::pin(async move {
                let retry = |panic| Failure::Nack(panic, Terms::RETRY);
                let attempt = AssertUnwindSafe(async { attempt.map_err(retry)?.await });
                let answer = (attempt.catch_unwind().await)
                    .unwrap_or_else(|panic| Err(retry(Refusal::panic(&*panic))));
                match answer {
                    Err(Failure::Nack(cause, terms)) if gives_up(&terms, is_last) => {
                        tracing::warn!(%gather, index, %cause, "the route did not take a late reply");
                        Ok(Box::new(()) as _)
                    }
                    answer => answer,
                }
            })
        }));
    }
    listener
}

fn gives_up(terms: &Terms, is_last_attempt: bool) -> bool {
    match terms {
        Terms::Retry { counts, .. } => *counts && is_last_attempt,
        Terms::Reject | Terms::RejectOnly(_) => true,
    }
}

//! Attempts to deliver to a handler, and what follows from their answers.

use std::rc::Rc;
use std::time::{Duration, Instant};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures_util::FutureExt;
use tracing::Instrument;

use super::{Consumer, ListenerActor};
use crate::listener::deliverer::{Deliverer, Verdict};
use crate::listener::delivery::{Delivery, Failure, Returned};
use crate::listener::segment::Undelivered;
use crate::refusal::guarded;
use crate::{Data, DeadLetter, Refusal};

/// A handler that never waits keeps its thread for this long, and one delivery more.
const TURN: Duration = Duration::from_millis(1);

impl<T: Data> ListenerActor<T> {
    pub(super) fn start_attempts(&mut self, context: &mut Context<Self>) {
        let (Some(began), Consumer::Handler(deliverer, _)) = (self.turn_began, &self.consumer)
        else {
            return;
        };
        let deliverer = deliverer.clone();
        while let Some(result) = self.next_to_attempt() {
            self.attempt(&deliverer, result, context);
            if began.elapsed() > TURN {
                return self.rest(context);
            }
        }
        if let Some(next) = self
            .pausing
            .iter()
            .filter_map(|result| result.not_before)
            .min()
        {
            self.proceed_at(next, context);
        }
    }

    fn next_to_attempt(&mut self) -> Option<Undelivered<T>> {
        while let Consumer::Handler(deliverer, order_key) = &self.consumer {
            if !self.pausing.is_empty() {
                let now = Some(deliverer.clock.now());
                if let Some(place) = self.pausing.iter().position(|it| it.not_before <= now) {
                    return Some(self.pausing.remove(place));
                }
            }
            if self.under_way + self.pausing.len() >= deliverer.options.concurrency {
                break;
            }
            let next = self.backlog.next()?;
            // A key that panics orders nothing, and the result is still delivered.
            let key_of = order_key.as_ref().filter(|_| next.turn.is_none());
            let next = match key_of.and_then(|key| guarded(|| Ok(key(&next.item))).ok()?) {
                Some(key) => self.backlog.take_turn(key, next),
                None => Some(next),
            };
            match next {
                Some(result) if result.not_before.is_none() => return Some(result),
                later => self.pausing.extend(later),
            }
        }
        None
    }

    /// Lets the thread run its timers. The yield is a task of its own, since actix polls an
    /// actor's futures again without returning to the runtime.
    fn rest(&mut self, context: &mut Context<Self>) {
        self.turn_began = None;
        let yielded = tokio::task::spawn_local(tokio::task::yield_now());
        context.spawn(yielded.into_actor(self).map(|_, actor, context| {
            actor.turn_began = Some(Instant::now());
            actor.proceed(context);
        }));
    }

    fn attempt(
        &mut self,
        deliverer: &Rc<Deliverer<T>>,
        result: Undelivered<T>,
        context: &mut Context<Self>,
    ) {
        let is_recovered = result.place.segment < self.backlog.first_new;
        let mut answer = deliverer.attempt(Delivery {
            item: result.item.clone(),
            attempt: result.failures.saturating_add(1),
            is_repeat: is_recovered || result.failures > 0 || result.outages > 0,
            place: Some(result.place),
        });
        let generation = self.generation;
        // Many handlers never wait, and theirs need not become a future of the actor.
        if let Some(answer) = deliverer.span.in_scope(|| (&mut answer).now_or_never()) {
            return self.conclude(deliverer, result, answer, generation);
        }
        let answer = answer.instrument(deliverer.span.clone()).into_actor(self);
        let deliverer = deliverer.clone();
        self.under_way += 1;
        context.spawn(answer.map(move |answer, actor, context| {
            actor.under_way -= 1;
            actor.conclude(&deliverer, result, answer, generation);
            actor.proceed(context);
        }));
    }

    #[inline]
    fn conclude(
        &mut self,
        deliverer: &Deliverer<T>,
        mut result: Undelivered<T>,
        answer: Result<Returned, Failure>,
        generation: u64,
    ) {
        match deliverer.judge(answer, result.failures, result.outages) {
            Verdict::Acknowledged(returned) => {
                self.tell_sender(&result, Ok(returned));
                self.finish(&result);
            }
            Verdict::Away => {
                if generation == self.generation {
                    tracing::warn!(parent: &deliverer.span, "the listener's actor has stopped; its releases wait");
                    self.replace_consumer(Consumer::Away);
                }
                self.backlog.ready.push_front(result);
            }
            Verdict::Retry { cause, counts, at } => {
                self.tell_sender(&result, Err(cause));
                match counts {
                    true => result.failures += 1,
                    false => result.outages = result.outages.saturating_add(1),
                }
                if counts {
                    self.backlog.note_failure(result.place, result.failures, at);
                }
                result.not_before = Some(at);
                self.backlog.ready.push_front(result);
            }
            Verdict::DeadLetter(cause) => {
                self.tell_sender(&result, Err(cause.clone()));
                let subscription = &self.subscription;
                let payload = DeadLetter::payload_of(&result.item, subscription.codec);
                let letter = DeadLetter {
                    attempts: result.failures.saturating_add(1),
                    ..DeadLetter::new(
                        subscription.origin.clone(),
                        cause,
                        deliverer.clock.now(),
                        payload,
                    )
                };
                (subscription.dead_letters).add(letter, &mut self.backlog.record);
                self.finish(&result);
            }
        }
    }

    #[inline]
    fn tell_sender(&mut self, result: &Undelivered<T>, answer: Result<Returned, Refusal>) {
        if !self.routes.is_empty()
            && let Some(sender) = self.routes.remove(&result.place)
        {
            let _ = sender.send(answer);
        }
    }
}

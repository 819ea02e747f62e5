//! Attempts to deliver to a handler, and what follows from their answers.

use std::rc::Rc;
use std::time::{Duration, Instant};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures_util::FutureExt;
use tracing::Instrument;

use super::{Consumer, ListenerActor};
use crate::listener::deliverer::{Deliverer, Verdict};
use crate::listener::delivery::{Delivery, Failure, Returned, Terms};
use crate::listener::segment::{Place, Undelivered};
use crate::refusal::guarded;
use crate::turns::Turn;
use crate::{Data, DeadLetter, Refusal};

/// A handler that never waits keeps its thread for this long, and one delivery more.
const TURN: Duration = Duration::from_millis(1);

impl<T: Data> ListenerActor<T> {
    pub(super) fn start_attempts(&mut self, context: &mut Context<Self>) {
        let Some(began) = self.turn_began else {
            return;
        };
        let prepared = self.advance_isolation();
        let Consumer::Handler(deliverer, _) = &self.consumer else {
            if let Some((mut result, _)) = prepared {
                self.acquit(&mut result);
                self.backlog.put_back(result);
            }
            return;
        };
        let deliverer = deliverer.clone();
        if let Some((result, turn)) = prepared {
            self.attempt(&deliverer, result, turn, context);
        }
        while !self.isolation.holds_back()
            && let Some(result) = self.next_to_attempt()
        {
            // A stream's reader may never have taken it, so no crash is counted against it.
            if result.place.segment >= self.backlog.first_new || self.stream.is_some() {
                self.attempt(&deliverer, result, Turn::default(), context);
            } else if !self.attempt_with_care(&deliverer, result, context) {
                return;
            }
            if began.elapsed() > TURN {
                return self.rest(context);
            }
        }
        if let Some(next) = self
            .pausing
            .iter()
            .filter_map(|result| result.not_before)
            .min()
            .filter(|_| !self.isolation.holds_back() && !self.backlog.is_probing())
        {
            self.proceed_at(next, context);
        }
    }

    fn next_to_attempt(&mut self) -> Option<Undelivered<T>> {
        if self.backlog.is_probing() {
            return None;
        }
        (self.next_in_turn()).or_else(|| self.backlog.take_probe(&self.pausing))
    }

    fn next_in_turn(&mut self) -> Option<Undelivered<T>> {
        while let Consumer::Handler(deliverer, order_key) = &self.consumer {
            if !self.pausing.is_empty() && !self.backlog.wants_probe() {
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

    pub(super) fn attempt(
        &mut self,
        deliverer: &Rc<Deliverer<T>>,
        result: Undelivered<T>,
        turn: Turn,
        context: &mut Context<Self>,
    ) {
        let is_recovered = result.place.segment < self.backlog.first_new;
        let mut answer = deliverer.attempt(Delivery {
            item: result.item.clone(),
            attempt: (result.failures).saturating_add(result.crashes.unwrap_or(0) + 1),
            is_repeat: is_recovered || result.failures > 0 || result.outages > 0,
            place: Some(result.place),
            witness: None,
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
            drop(turn);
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
        self.acquit(&mut result);
        if let Err(Failure::Nack(cause, Terms::RejectOnly(items))) = &answer {
            deliverer.gauge.note_success();
            self.tell_sender(result.place, Err(cause.clone()));
            let attempts = result.failures.saturating_add(1);
            for (cause, payload) in items.iter().cloned() {
                self.add_dead_letter(result.place, cause, attempts, payload);
            }
            return self.finish(&result);
        }
        if let Err(Failure::Nack(_, Terms::Retry { probes: true, .. })) = &answer {
            self.backlog.want_probe(result.place);
        }
        match deliverer.judge(answer, result.failures, result.outages) {
            Verdict::Acknowledged(returned) => {
                self.tell_sender(result.place, Ok(returned));
                self.finish(&result);
            }
            Verdict::Away { died } => {
                if generation == self.generation {
                    deliverer.gauge.note_end(died, &deliverer.span);
                    self.replace_consumer(Consumer::Away);
                }
                self.backlog.put_back(result);
            }
            Verdict::Retry { cause, counts, at } => {
                self.tell_sender(result.place, Err(cause));
                match counts {
                    true => result.failures += 1,
                    false => result.outages = result.outages.saturating_add(1),
                }
                if counts {
                    self.backlog.note_failure(result.place, result.failures, at);
                }
                result.not_before = Some(at);
                self.backlog.put_back(result);
            }
            Verdict::DeadLetter(cause) => {
                self.give_up(&result, cause, result.failures.saturating_add(1))
            }
        }
    }

    pub(super) fn give_up(&mut self, result: &Undelivered<T>, cause: Refusal, attempts: u32) {
        let payload = DeadLetter::payload_of(&result.item, self.subscription.codec);
        self.add_dead_letter(result.place, cause, attempts, payload);
        self.finish(result);
    }

    pub(super) fn add_dead_letter(
        &mut self,
        place: Place,
        cause: Refusal,
        attempts: u32,
        payload: Vec<u8>,
    ) {
        self.tell_sender(place, Err(cause.clone()));
        let subscription = &self.subscription;
        subscription.gauge.note_dead_letter(place.segment);
        subscription.runtime.note_activity();
        let (origin, now) = (
            subscription.origin.clone(),
            subscription.runtime.clock.now(),
        );
        let letter = DeadLetter {
            attempts,
            ..DeadLetter::new(origin, cause, now, payload)
        };
        (subscription.dead_letters).add(letter, &mut self.backlog.record);
    }

    #[inline]
    fn tell_sender(&mut self, place: Place, answer: Result<Returned, Refusal>) {
        if !self.routes.is_empty()
            && let Some(sender) = self.routes.remove(&place)
        {
            let _ = sender.send(answer);
        }
    }
}

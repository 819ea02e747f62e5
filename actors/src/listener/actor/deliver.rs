//! Attempts, and what follows from their answers.

use std::io;
use std::time::{Duration, Instant};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures_util::FutureExt;
use tracing::Instrument;

use super::{ListenerActor, Post, Taker};
use crate::listener::delivery::{Returned, attempt};
use crate::listener::segment::Undelivered;
use crate::listener::{Delivery, Failure, Sink, Written};
use crate::refusal::guarded;
use crate::{Data, DeadLetter, Refusal};

/// The most results that a sink is offered at once.
const SINK_BATCH: usize = 16_384;

/// A handler that never waits keeps its thread for this long, and one delivery more.
const TURN: Duration = Duration::from_millis(1);

impl<T: Data> ListenerActor<T> {
    pub(super) fn start_deliveries(&mut self, context: &mut Context<Self>) {
        match self.taker {
            Taker::Away => {}
            Taker::Handler(_) => self.start_attempts(context),
            Taker::Sink { .. } => self.start_sink(context),
        }
    }

    fn start_attempts(&mut self, context: &mut Context<Self>) {
        let Some(began) = self.turn_began else {
            return;
        };
        while let Some(result) = self.next_to_attempt() {
            self.attempt(result, context);
            if began.elapsed() > TURN {
                return self.rest(context);
            }
        }
        let pauses = self.pausing.iter().filter_map(|result| result.not_before);
        if let Some(next) = pauses.min() {
            self.wake_at(next, context);
        }
    }

    fn next_to_attempt(&mut self) -> Option<Undelivered<T>> {
        while matches!(self.taker, Taker::Handler(_)) {
            if !self.pausing.is_empty() {
                let now = Some(self.post.core.clock.now());
                let is_due = |result: &Undelivered<T>| result.not_before <= now;
                if let Some(place) = self.pausing.iter().position(is_due) {
                    return Some(self.pausing.remove(place));
                }
            }
            if self.under_way + self.pausing.len() >= self.options.concurrency {
                break;
            }
            let result = self.backlog.ready.pop_front()?;
            match result.not_before {
                Some(_) => self.pausing.push(result),
                None => return Some(result),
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

    fn attempt(&mut self, result: Undelivered<T>, context: &mut Context<Self>) {
        let Taker::Handler(handler) = &self.taker else {
            return self.backlog.ready.push_front(result);
        };
        let delivery = Delivery {
            item: result.item.clone(),
            attempt: result.failures.saturating_add(1),
            place: Some(result.place),
        };
        let (Post { span, core, .. }, generation) = (&self.post, self.generation);
        let mut answer = attempt(handler, delivery, self.options.time_limit, &core.clock);
        // Many handlers never wait, and theirs need not become a future of the actor.
        if let Some(answer) = span.in_scope(|| (&mut answer).now_or_never()) {
            return self.conclude(result, answer, generation);
        }
        let answer = answer.instrument(span.clone()).into_actor(self);
        self.under_way += 1;
        context.spawn(answer.map(move |answer, actor, context| {
            actor.under_way -= 1;
            actor.conclude(result, answer, generation);
            actor.proceed(context);
        }));
    }

    fn conclude(
        &mut self,
        mut result: Undelivered<T>,
        answer: Result<Returned, Failure>,
        generation: u64,
    ) {
        let (refusal, retry) = match answer {
            Ok(returned) => {
                self.tell_sender(&result, Ok(returned));
                return self.finish(&result);
            }
            Err(Failure::Away) => {
                if generation == self.generation {
                    tracing::warn!(parent: &self.post.span, "the listener's actor has stopped; its releases wait");
                    self.replace_taker(Taker::Away);
                }
                return self.backlog.ready.push_front(result);
            }
            Err(Failure::Retry(refusal)) => (refusal, true),
            Err(Failure::Reject(refusal)) => (refusal, false),
        };
        self.tell_sender(&result, Err(refusal.clone()));
        result.failures = result.failures.saturating_add(1);
        let now = self.post.core.clock.now();
        if retry && result.failures < self.options.retry.attempts {
            tracing::warn!(parent: &self.post.span, attempt = result.failures, cause = %refusal, "delivery failed");
            let next = now + self.options.retry.pause_after(result.failures);
            self.backlog
                .note_failure(result.place, result.failures, next);
            self.backlog.ready.push_front(Undelivered {
                not_before: Some(next),
                ..result
            });
        } else {
            let payload = DeadLetter::payload_of(&result.item, self.post.codec);
            let letter = DeadLetter::new(self.post.origin.clone(), refusal, now, payload);
            self.post.dead_letters.add(
                DeadLetter {
                    attempts: result.failures,
                    ..letter
                },
                &mut self.backlog.record,
            );
            self.finish(&result);
        }
    }

    fn tell_sender(&mut self, result: &Undelivered<T>, answer: Result<Returned, Refusal>) {
        if !self.routes.is_empty()
            && let Some(sender) = self.routes.remove(&result.place)
        {
            let _ = sender.send(answer);
        }
    }

    fn finish(&mut self, result: &Undelivered<T>) {
        self.backlog.finish(result.place);
        self.post.gauge.lower(1);
        // A coalescing step may have waited for this.
        if self.post.gauge.backlog() == 0 {
            self.post.core.stir();
        }
    }

    fn start_sink(&mut self, context: &mut Context<Self>) {
        let Taker::Sink {
            sink,
            open,
            not_before,
            ..
        } = &mut self.taker
        else {
            return;
        };
        // The last cursor must be in the store before the sink moves on from it.
        let busy = self.under_way > 0 || self.saving || self.backlog.has_changes();
        if busy || (*open && self.backlog.ready.is_empty()) {
            return;
        }
        if let Some(time) = not_before.filter(|time| *time > self.post.core.clock.now()) {
            return self.wake_at(time, context);
        }
        let Some(mut sink) = sink.take() else {
            return;
        };
        let offered = if *open {
            self.backlog.ready.len().min(SINK_BATCH)
        } else {
            0
        };
        let items: Vec<_> = self
            .backlog
            .ready
            .range(..offered)
            .map(|result| result.item.clone())
            .collect();
        let (cursor, generation) = (self.cursor.clone(), self.generation);
        let work = tokio::task::spawn_blocking(move || {
            let written = guarded(|| match offered {
                0 => Ok(sink
                    .open(cursor.as_deref())
                    .map(|cursor| Written::new(0, cursor))),
                _ => Ok(sink.write(&items).and_then(|written| {
                    match written.count == 0 && cursor.as_ref() == Some(&written.cursor) {
                        true => Err(io::ErrorKind::WriteZero.into()),
                        false => Ok(written),
                    }
                })),
            });
            (
                sink,
                written.unwrap_or_else(|panic| Err(io::Error::other(panic))),
            )
        });
        let batch: Vec<_> = self.backlog.ready.drain(..offered).collect();
        self.under_way += 1;
        context.spawn(work.into_actor(self).map(move |worked, actor, context| {
            // The work is cancelled only when the engine stops.
            if let Ok((sink, written)) = worked {
                actor.under_way -= 1;
                actor.conclude_sink(batch, written.as_ref().ok());
                if generation == actor.generation {
                    actor.restore_sink(sink, written.err());
                }
                actor.proceed(context);
            }
        }));
    }

    fn conclude_sink(&mut self, batch: Vec<Undelivered<T>>, written: Option<&Written>) {
        let mut batch = batch.into_iter();
        if let Some(Written { count, cursor }) = written {
            batch
                .by_ref()
                .take(*count)
                .for_each(|result| self.finish(&result));
            if self.cursor.as_ref() != Some(cursor) {
                self.backlog.note_cursor(cursor);
                self.cursor = Some(cursor.clone());
            }
        }
        batch
            .rev()
            .for_each(|result| self.backlog.ready.push_front(result));
    }

    fn restore_sink(&mut self, returned: Box<dyn Sink<T>>, failure: Option<io::Error>) {
        let Taker::Sink {
            sink,
            open,
            failures,
            not_before,
        } = &mut self.taker
        else {
            return;
        };
        *sink = Some(returned);
        if let Some(cause) = &failure {
            self.post
                .span
                .in_scope(|| tracing::warn!(%cause, "the sink failed"));
            *failures = failures.saturating_add(1);
            *not_before =
                Some(self.post.core.clock.now() + self.options.retry.pause_after(*failures));
        } else if *open {
            *failures = 0;
        }
        *open = failure.is_none();
    }
}

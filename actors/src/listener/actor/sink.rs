//! Offering results to a sink. Its cursor is committed with the acknowledgements, and before the
//! sink is called again, which is what lets a sink hold each result exactly once.

use std::io;
use std::sync::Arc;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};

use super::{Consumer, ListenerActor};
use crate::listener::segment::Undelivered;
use crate::listener::sink::{Sink, Written};
use crate::refusal::guarded;
use crate::{Code, Data, Refusal};

/// A sink is offered no further result once it has this many, or this many bytes of them.
const BATCH_RESULTS: usize = 16_384;
const BATCH_BYTES: usize = 16 << 20;

/// Opens the sink if there are no results.
fn write<T: 'static>(
    sink: &mut dyn Sink<T>,
    results: &[Arc<T>],
    cursor: Option<Vec<u8>>,
) -> io::Result<Written> {
    if results.is_empty() {
        return Ok(Written::new(0, sink.open(cursor.as_deref())?));
    }
    let written = sink.write(results)?;
    match written.count == 0 && cursor.as_ref() == Some(&written.cursor) {
        true => Err(io::ErrorKind::WriteZero.into()),
        false => Ok(written),
    }
}

impl<T: Data> ListenerActor<T> {
    pub(super) fn start_sink(&mut self, context: &mut Context<Self>) {
        let Consumer::Sink(state) = &mut self.consumer else {
            return;
        };
        if self.under_way > 0 || self.saving || self.backlog.has_changes() {
            return;
        }
        let clock = &self.subscription.runtime.clock;
        if let Some(time) = state.not_before.filter(|time| *time > clock.now()) {
            return self.proceed_at(time, context);
        }
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while state.open
            && batch.len() < BATCH_RESULTS
            && bytes < BATCH_BYTES
            && let Some(result) = self.backlog.next()
        {
            bytes += result.weight;
            batch.push(result);
        }
        let Some(mut sink) = state.sink.take_if(|_| !state.open || !batch.is_empty()) else {
            return self.conclude_sink(batch, None);
        };
        let results: Vec<_> = batch.iter().map(|result| result.item.clone()).collect();
        let (cursor, generation) = (self.cursor.clone(), self.generation);
        let work = tokio::task::spawn_blocking(move || {
            let written = guarded(|| Ok(write(&mut *sink, &results, cursor)));
            (
                sink,
                written.unwrap_or_else(|panic| Err(io::Error::other(panic))),
            )
        });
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
        if let Some(Written {
            count,
            cursor,
            rejected,
        }) = written
        {
            for (at, result) in batch.by_ref().take(*count).enumerate() {
                match rejected.get(&at) {
                    Some(cause) => self.give_up(
                        &result,
                        Refusal::new(Code::DeliveryFailed, cause.clone()),
                        1,
                    ),
                    None => self.finish(&result),
                }
            }
            if self.cursor.as_ref() != Some(cursor) {
                self.backlog.note_cursor(cursor);
                self.cursor = Some(cursor.clone());
            }
        }
        (batch.rev()).for_each(|result| self.backlog.ready.push_front(result));
    }

    fn restore_sink(&mut self, returned: Box<dyn Sink<T>>, failure: Option<io::Error>) {
        let (Consumer::Sink(state), subscription) = (&mut self.consumer, &self.subscription) else {
            return;
        };
        state.sink = Some(returned);
        if let Some(cause) = &failure {
            tracing::warn!(parent: &subscription.span, %cause, "the sink failed");
            subscription.gauge.note_sink_failure(cause);
            state.failures = state.failures.saturating_add(1);
            state.not_before =
                Some(subscription.runtime.clock.now() + state.retry.pause_after(state.failures));
        } else if state.open || subscription.gauge.backlog() == 0 {
            subscription.gauge.note_success();
            state.failures = 0;
        }
        state.open = failure.is_none();
    }
}

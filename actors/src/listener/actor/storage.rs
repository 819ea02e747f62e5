//! The listener actor's own reads and commits.

use std::ops::Range;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};

use super::{Consumer, ListenerActor};
use crate::listener::backlog::READ_BYTES;
use crate::listener::control::STORE_PAUSE;
use crate::listener::segment::{self, Unreadable};
use crate::persistence::{Lane, Space};
use crate::{Code, Data, Error, Refusal};

impl<T: Data> ListenerActor<T> {
    /// Has one commit under way at a time, so that acknowledgements pile up and share the next.
    pub(super) fn save(&mut self, context: &mut Context<Self>) {
        if self.saving || self.store_failure.is_some() || !self.backlog.has_changes() {
            return;
        }
        self.saving = true;
        let changes = self.backlog.take_changes();
        // A sink goes on only after this commit, and a handler does not wait for it.
        let urgent = matches!(self.consumer, Consumer::Sink(_)) || self.isolation.holds_back();
        let commit =
            (self.subscription.persistence).request(vec![changes.clone()], Lane::default(), urgent);
        context.spawn(commit.into_actor(self).map(|committed, actor, context| {
            actor.saving = false;
            if let Err(cause) = committed {
                actor.backlog.return_changes(changes);
                actor.pause_for_store(cause.into(), context);
            }
            actor.proceed(context);
        }));
    }

    pub(super) fn read_more(&mut self, context: &mut Context<Self>) {
        let busy =
            self.reading || self.store_failure.is_some() || matches!(self.consumer, Consumer::Away);
        let Some((space, unread)) = self.backlog.wanted().filter(|_| !busy) else {
            return;
        };
        if let Err(cause) = self.read(space, unread) {
            return self.pause_for_store(cause, context);
        }
        // The actor counts as working until it has looked at what it read.
        self.reading = true;
        context.spawn(async {}.into_actor(self).map(|(), actor, context| {
            actor.reading = false;
            actor.proceed(context);
        }));
    }

    fn read(&mut self, space: Space, unread: Range<u64>) -> Result<(), Error> {
        let (gauge, mut segments) = (&self.subscription.gauge, Vec::new());
        let (mut end, mut bytes) = (unread.end, 0);
        let (mut unreadable, mut unreadable_bytes) = (Vec::new(), 0);
        (self.subscription.persistence).scan(space, unread.start.into(), |id, entry| {
            let id = id as u64;
            if id < unread.end {
                let results = segment::read(id, entry, |result| {
                    unreadable_bytes += result.bytes.len();
                    unreadable.push(result);
                })?;
                bytes += results.iter().map(|result| result.weight).sum::<usize>();
                segments.push((id, results));
                end = if bytes + unreadable_bytes < READ_BYTES {
                    end
                } else {
                    id + 1
                };
            }
            Ok(id < end - 1)
        })?;
        gauge.raise(0, bytes);
        (unreadable.into_iter()).for_each(|result| self.set_aside(result));
        self.backlog.add_read(segments, end);
        Ok(())
    }

    fn set_aside(
        &mut self,
        Unreadable {
            place,
            bytes,
            cause,
        }: Unreadable,
    ) {
        let message = format!("the stored release cannot be read: {cause}");
        self.add_dead_letter(place, Refusal::new(Code::Encoding, message), 0, bytes);
        self.backlog.note_done(place);
        self.subscription.gauge.lower(1, 0);
        self.subscription.runtime.note_activity();
    }

    fn pause_for_store(&mut self, cause: Error, context: &mut Context<Self>) {
        tracing::debug!(parent: &self.subscription.span, %cause, "the listener waits for the store");
        self.subscription.gauge.note_failure(&cause.to_string());
        self.store_failure = Some(cause);
        context.run_later(STORE_PAUSE, |actor, context| {
            actor.store_failure = None;
            actor.proceed(context);
        });
    }
}

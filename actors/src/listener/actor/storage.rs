//! The listener actor's own reads and commits.

use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};

use super::{ListenerActor, Taker};
use crate::listener::backlog::RESIDENT;
use crate::listener::segment;
use crate::{Data, Error};

const STORE_PAUSE: Duration = Duration::from_millis(200);
/// Reading back stops at this many bytes, however few results they are.
const READ_BYTES: usize = 16 << 20;

impl<T: Data> ListenerActor<T> {
    /// Has one commit under way at a time, so that acknowledgements pile up and share the next.
    pub(super) fn save(&mut self, context: &mut Context<Self>) {
        if self.saving || self.store_failure.is_some() || !self.backlog.has_changes() {
            return;
        }
        self.saving = true;
        let changes = self.backlog.take_changes();
        let commit = self.post.persistence.commit_soon(changes.clone());
        context.spawn(
            commit
                .done()
                .into_actor(self)
                .map(|committed, actor, context| {
                    actor.saving = false;
                    if let Err(cause) = committed {
                        actor.backlog.return_changes(changes);
                        actor.pause_for_store(cause.into(), context);
                    }
                    actor.proceed(context);
                }),
        );
    }

    pub(super) fn read_more(&mut self, context: &mut Context<Self>) {
        let busy =
            self.reading || self.store_failure.is_some() || matches!(self.taker, Taker::Away);
        let Some((space, unread)) = self.backlog.wanted().filter(|_| !busy) else {
            return;
        };
        self.reading = true;
        let (persistence, name) = (self.post.persistence.clone(), self.post.name.clone());
        let read = async move {
            persistence.catch_up().await?;
            let (mut segments, mut end) = (Vec::new(), unread.end);
            let (mut results, mut bytes) = (0, 0);
            persistence.scan(space, unread.start.into(), |id, entry| {
                let id = id as u64;
                if id >= unread.end || results >= RESIDENT || bytes >= READ_BYTES {
                    end = end.min(id);
                    return Ok(false);
                }
                let segment = segment::read(&name, id, entry)?;
                (results, bytes) = (results + segment.len(), bytes + entry.len());
                segments.push((id, segment));
                Ok(true)
            })?;
            Ok((segments, end))
        };
        context.spawn(
            read.into_actor(self)
                .map(|read: Result<_, Error>, actor, context| {
                    actor.reading = false;
                    match read {
                        Ok((segments, end)) => actor.backlog.add_read(segments, end),
                        Err(cause) => actor.pause_for_store(cause, context),
                    }
                    actor.proceed(context);
                }),
        );
    }

    fn pause_for_store(&mut self, cause: Error, context: &mut Context<Self>) {
        tracing::debug!(parent: &self.post.span, %cause, "the listener waits for the store");
        self.store_failure = Some(cause);
        context.run_later(STORE_PAUSE, |actor, context| {
            actor.store_failure = None;
            actor.proceed(context);
        });
    }
}

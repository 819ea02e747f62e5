//! Units of work: reads and writes that take effect together, or not at all.

use std::fmt;
use std::ops::Deref;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;

use super::event::{CorrelationId, Mergeable, Merged};
use super::merge::MergeRules;
use super::request::{Arrivals, BackOut, Changes, QueueRequest, Received, new_unit};
use crate::chain::Controller;
use crate::refusal::guarded;
use crate::{Code, Data, Error, Handle, Listener, Refusal};

/// What a unit of work needs of its queue.
pub(super) struct QueueAccess<E> {
    pub controller: Controller,
    pub step: String,
    pub rules: MergeRules<E>,
    pub arrivals: Arrivals,
}

impl<E: Mergeable> QueueAccess<E> {
    fn request<A: 'static>(
        &self,
        request: QueueRequest<E>,
    ) -> impl Future<Output = Result<A, Error>> + use<A, E> {
        self.controller.request(&self.step, request)
    }
}

/// A running [`Queue`](crate::Queue) of `E`. It dereferences to the [`Handle`] of the chain that
/// feeds it `In`; what is sent there is written as it is, without merging.
pub struct QueueHandle<E, In: Data = E> {
    pub(super) handle: Handle<In, ()>,
    pub(super) queue: Arc<QueueAccess<E>>,
}

impl<E: Mergeable, In: Data> QueueHandle<E, In> {
    /// Begins a unit of work. Any number can be open, and no two ever hold the same event.
    pub fn begin(&self) -> UnitOfWork<E> {
        UnitOfWork {
            queue: self.queue.clone(),
            unit: new_unit(),
            reading: false,
            seen: Vec::new(),
            written: Vec::new(),
        }
    }

    /// How many events are on the queue, with those that units of work hold.
    pub async fn depth(&self) -> Result<u64, Error> {
        self.queue.request(QueueRequest::Depth).await
    }

    /// Adds a merging reader, as [`Queue::listener`](crate::Queue::listener) does. One of the same
    /// name is replaced, and [`unsubscribe`](Handle::unsubscribe) takes it away.
    pub async fn listen(&self, listener: Listener<Merged<E>>) -> Result<(), Error> {
        self.queue.request(QueueRequest::Listen(listener)).await?
    }
}

impl<E, In: Data> Deref for QueueHandle<E, In> {
    type Target = Handle<In, ()>;

    fn deref(&self) -> &Handle<In, ()> {
        &self.handle
    }
}

impl<E, In: Data> Clone for QueueHandle<E, In> {
    fn clone(&self) -> Self {
        Self {
            handle: self.handle.clone(),
            queue: self.queue.clone(),
        }
    }
}

impl<E, In: Data> fmt::Debug for QueueHandle<E, In> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueHandle")
            .field("name", &self.queue.step)
            .finish_non_exhaustive()
    }
}

enum Write<E> {
    Raised(E),
    Put(E, CorrelationId),
}

/// Reads from a queue and writes to it, which take effect together at the commit.
///
/// Dropping it backs it out. After a crash its events are back in their places, uncounted.
#[must_use = "a unit of work is backed out when it is dropped"]
pub struct UnitOfWork<E: Mergeable> {
    queue: Arc<QueueAccess<E>>,
    unit: u64,
    /// Whether the queue may hold events for it.
    reading: bool,
    seen: Vec<u128>,
    written: Vec<Write<E>>,
}

impl<E: Mergeable> UnitOfWork<E> {
    /// Reads the oldest event of the highest priority, without waiting for one.
    pub async fn get(&mut self) -> Result<Option<Received<E>>, Error> {
        self.read(None).await
    }

    /// Like [`get`](Self::get), and waits for an event for up to `patience` on the engine's clock.
    pub async fn get_within(&mut self, patience: Duration) -> Result<Option<Received<E>>, Error> {
        let controller = self.queue.controller.clone();
        let runtime = &controller.runtime;
        let deadline = runtime.clock.now() + patience;
        let mut arrivals = self.queue.arrivals.subscribe();
        loop {
            // By the clock, since arrivals that other readers win may never let a timer be first.
            let last_try = runtime.clock.now() >= deadline;
            let received = self.get().await?;
            if received.is_some() || last_try {
                return Ok(received);
            }
            let timeout = runtime.clock.clone().sleep_until(deadline);
            let (arrival, stop) = (pin!(arrivals.changed()), pin!(controller.ended()));
            select(select(arrival, stop), pin!(timeout)).await;
        }
    }

    /// Reads the first event with this correlation id, through an index and without waiting.
    pub async fn get_by(
        &mut self,
        correlation_id: CorrelationId,
    ) -> Result<Option<Received<E>>, Error> {
        self.read(Some(correlation_id)).await
    }

    /// Raises an event. At the commit, those raised are merged up to their threshold, and the ones
    /// that still have room are tagged.
    pub fn raise(&mut self, event: E) {
        self.written.push(Write::Raised(event));
    }

    /// Writes an event as it is, under a correlation id of your own.
    pub fn put(&mut self, event: E, correlation_id: CorrelationId) {
        self.written.push(Write::Put(event, correlation_id));
    }

    /// Removes what was read and adds what was written, in one commit. After an error, neither
    /// has happened.
    pub async fn commit(mut self) -> Result<(), Error> {
        let written = guarded(|| {
            Ok(merge_writes(
                &self.queue.rules,
                std::mem::take(&mut self.written),
            ))
        })?;
        self.reading = false;
        let changes = Changes {
            seen: std::mem::take(&mut self.seen),
            merged: None,
            written,
        };
        Ok(self
            .queue
            .request::<Result<(), Refusal>>(QueueRequest::Commit(self.unit, changes))
            .await??)
    }

    /// Returns what was read to its place, with its backout count raised, and drops what was
    /// written. An event at the queue's backout limit becomes a dead letter with this cause.
    pub async fn back_out(mut self, cause: impl fmt::Display) -> Result<(), Error> {
        self.fail(cause.to_string()).await
    }

    fn fail(&mut self, cause: String) -> impl Future<Output = Result<(), Error>> + use<E> {
        self.reading = false;
        let failed = BackOut::Failed {
            cause: Refusal::new(Code::DeliveryFailed, cause),
            limit: None,
        };
        self.queue.request(QueueRequest::BackOut(
            self.unit,
            if self.seen.is_empty() {
                BackOut::Untouched
            } else {
                failed
            },
        ))
    }

    async fn read(
        &mut self,
        correlation: Option<CorrelationId>,
    ) -> Result<Option<Received<E>>, Error> {
        self.reading = true;
        let received: Option<Received<E>> = self
            .queue
            .request(QueueRequest::Get(self.unit, correlation))
            .await?;
        self.seen
            .extend(received.as_ref().map(|received| received.place));
        Ok(received)
    }
}

/// Raised events do not merge across a put, so that the order of writing holds.
fn merge_writes<E: Mergeable>(
    rules: &MergeRules<E>,
    writes: Vec<Write<E>>,
) -> Vec<(E, Option<CorrelationId>)> {
    let merged = |raised| {
        rules
            .merge_raised(raised)
            .into_iter()
            .map(|event| (event, None))
    };
    let (mut written, mut raised) = (Vec::new(), Vec::new());
    for write in writes {
        match write {
            Write::Raised(event) => raised.push(event),
            Write::Put(event, id) => {
                written.extend(merged(std::mem::take(&mut raised)).chain([(event, Some(id))]))
            }
        }
    }
    written.extend(merged(raised));
    written
}

impl<E: Mergeable> Drop for UnitOfWork<E> {
    fn drop(&mut self) {
        if self.reading {
            drop(self.fail("the unit of work was dropped".into()));
        }
    }
}

impl<E: Mergeable> fmt::Debug for UnitOfWork<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnitOfWork")
            .field("read", &self.seen.len())
            .field("written", &self.written.len())
            .finish()
    }
}

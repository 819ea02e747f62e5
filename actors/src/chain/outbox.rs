//! The chain's side of one subscription: it stores results with the epoch that made them, and hands
//! them to the listener's actor after the commit.
//!
//! An epoch whose results are too many to hold writes them ahead, in commits of their own. The first
//! of those stores a marker, which the epoch's own commit deletes. So they count only if the epoch
//! does: while the marker is there, a load deletes them.

use std::sync::Arc;

use actix::{Actor, Addr};
use futures_util::future::BoxFuture;

use super::context::ChainContext;
use super::epoch::Epoch;
use crate::listener::segment::{self, Place, RESULT_OVERHEAD, Unreadable};
use crate::listener::{
    Attach, Backlog, Committed, Gauge, Kinds, Listener, ListenerActor, ListenerControl, RouteReply,
    Signal, Subscription,
};
use crate::persistence::{Persistence, Role, Space};
use crate::store::Record;
use crate::{Codec, Data, Error, Nack, Origin, StoreError, codec};

/// A segment is closed at this many bytes or results, so that reading one back is cheap.
const SEGMENT_BYTES: usize = 256 << 10;
const SEGMENT_RESULTS: usize = 1024;
/// An epoch's record takes no segment past this size. Later ones are written ahead, this much at a time.
const EPOCH_BYTES: usize = 24 << 20;
const AHEAD_BYTES: usize = 8 << 20;
const FIRST_SEGMENT: u8 = 1;

/// Results that count against the backlog from the moment they are made, unless their commit fails.
struct Reserved {
    gauge: Arc<Gauge>,
    results: usize,
    bytes: usize,
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.gauge.lower(self.results, self.bytes);
    }
}

/// The segment that is being filled.
struct Filling<T> {
    committed: Committed<T>,
    results: usize,
    /// The weight of those that stay in memory, which is all of them or none.
    resident_bytes: usize,
}

impl<T> Filling<T> {
    fn new(segment: u64) -> Self {
        let (results, routes) = (Vec::new(), Vec::new());
        Self {
            committed: Committed {
                segment,
                results,
                routes,
            },
            results: 0,
            resident_bytes: 0,
        }
    }
}

pub(crate) struct Outbox<T: Data> {
    /// What it is subscribed to.
    pub kinds: Kinds,
    /// Whether the subscription outlives this run.
    pub stored: bool,
    actor: Addr<ListenerActor<T>>,
    pub gauge: Arc<Gauge>,
    space: Option<Space>,
    filling: Filling<T>,
    /// How many results it has put into epochs.
    pub sealed: u64,
    /// Its results, as they are stored.
    pub(super) frames: Vec<u8>,
    /// Closed segments that are to be written ahead, and their bytes.
    overflow: Vec<(u64, Vec<u8>)>,
    overflow_bytes: usize,
    /// The epoch that last wrote ahead, and its latest write.
    wrote_ahead: u64,
    writing: Option<BoxFuture<'static, Result<(), StoreError>>>,
}

impl<T: Data> Outbox<T> {
    /// Starts the actor of a subscription, which is away until a listener is attached.
    pub async fn open(
        context: &ChainContext,
        step: &str,
        listener: &str,
        codec: Codec,
    ) -> Result<Self, Error> {
        let role = Role::Outbox {
            listener: listener.into(),
        };
        let space = context.claim(step, role).await?;
        let gauge = Gauge::new(step, listener, space.is_some(), &context.wakeup);
        let (mut next, mut cursor, mut is_marked) = (segment::CURSOR + 1, None, false);
        if let Some(space) = space {
            discard_uncommitted(&context.persistence, space).await?;
            let (mut reads_any, mut cause) = (false, None);
            context.persistence.scan(space, 0, |id, entry| {
                if segment::is_segment(id) {
                    gauge.raise(segment::count_undelivered(id, entry)?, 0);
                    let note = |unreadable: Unreadable| cause = Some(unreadable.cause);
                    reads_any =
                        reads_any || !segment::read::<T>(id as u64, entry, note)?.is_empty();
                    next = id as u64 + 1;
                } else if id == segment::MARK.into() {
                    is_marked = true;
                } else {
                    cursor = Some(entry.to_vec());
                }
                Ok(true)
            })?;
            if let Some(cause) = cause.filter(|_| !reads_any) {
                return Err(Error::undecodable(listener, "undelivered releases", cause));
            }
        }
        let subscription = Subscription {
            origin: Origin::Listener {
                step: step.into(),
                listener: listener.into(),
            },
            gauge: gauge.clone(),
            runtime: context.runtime.clone(),
            persistence: context.persistence.clone(),
            dead_letters: context.dead_letters.outside_epochs(),
            codec,
            span: tracing::info_span!("listener", name = listener),
        };
        let backlog = Backlog::new(space, segment::CURSOR + 1..next, is_marked);
        let start = || ListenerActor::new(subscription, backlog, cursor).start();
        let (actor, thread) = context.runtime.listener_threads.run(start).await?;
        context.listeners.borrow_mut().push(ListenerControl {
            actor: actor.clone().recipient(),
            _thread: thread,
            gauge: gauge.clone(),
        });
        Ok(Self {
            kinds: Kinds::NONE,
            stored: false,
            actor,
            gauge,
            space,
            filling: Filling::new(next),
            sealed: 0,
            frames: Vec::new(),
            overflow: Vec::new(),
            overflow_bytes: 0,
            wrote_ahead: 0,
            writing: None,
        })
    }

    /// Forgets the results of the epochs that failed.
    pub async fn reload(&mut self, persistence: &Persistence) -> Result<(), Error> {
        self.filling = Filling::new(self.filling.committed.segment + 1);
        (self.frames, self.overflow, self.overflow_bytes) = Default::default();
        self.writing = None;
        match self.space {
            Some(space) => discard_uncommitted(persistence, space).await,
            None => Ok(()),
        }
    }

    /// The segment that the next result goes into.
    pub fn next_segment(&self) -> u64 {
        self.filling.committed.segment
    }

    pub fn name(&self) -> &str {
        &self.gauge.listener
    }

    /// Whether it has this name, and anything left to unsubscribe.
    pub fn is_named(&self, listener: &str) -> bool {
        self.name() == listener && (self.kinds != Kinds::NONE || self.gauge.backlog() > 0)
    }

    pub fn subscribe(&mut self, kinds: Kinds, limit: usize, stored: bool) {
        (self.kinds, self.stored) = (kinds, stored);
        self.gauge.subscribe(kinds != Kinds::NONE, limit);
    }

    pub fn attach(&mut self, listener: Listener<T>) {
        self.subscribe(listener.kinds, listener.options.backlog, listener.stored);
        self.gauge.set_away(false);
        self.actor.do_send(Attach(listener));
    }

    pub fn begin(&self) {
        self.actor.do_send(Signal::Begin);
    }

    /// Takes nothing more, and turns what waits into dead letters.
    pub fn retire(&mut self) {
        let reject = |_| async { Err::<(), _>(Nack::reject("the listener was unsubscribed")) };
        self.attach(Listener {
            kinds: Kinds::NONE,
            stored: false,
            ..Listener::from_fn(self.name(), reject)
        });
    }

    /// Adds a result of this weight. If it is stored, its frame has been added to `frames`.
    #[inline]
    pub fn push(
        &mut self,
        item: &Arc<T>,
        weight: usize,
        route: Option<RouteReply>,
        epoch: &mut Epoch,
    ) {
        let (filling, gauge) = (&mut self.filling, &self.gauge);
        let is_resident = match filling.results {
            0 => !gauge.stored || !(gauge.is_away() || gauge.is_memory_full()),
            _ => filling.resident_bytes > 0,
        };
        if is_resident {
            let weight = weight + RESULT_OVERHEAD;
            filling.committed.results.push((item.clone(), weight));
            filling.resident_bytes += weight;
        }
        (filling.committed.routes).extend(route.map(|route| (filling.results as u32, route)));
        filling.results += 1;
        if self.frames.len() >= SEGMENT_BYTES || filling.results >= SEGMENT_RESULTS {
            self.seal(epoch);
        }
    }

    /// Puts what was pushed into the epoch.
    pub fn seal(&mut self, epoch: &mut Epoch) {
        if self.filling.results == 0 {
            return;
        }
        let segment = self.filling.committed.segment;
        let filled = std::mem::replace(&mut self.filling, Filling::new(segment + 1));
        match self.space {
            Some(space) if epoch.writes.bytes() + self.frames.len() <= EPOCH_BYTES => {
                // A record of its own, since the allocator reuses small blocks and returns large ones.
                let mut record = Record::default();
                record.put(space.key(segment), &self.frames);
                epoch.writes.add(record);
                self.frames.clear();
                self.frames.shrink_to(2 * SEGMENT_BYTES);
            }
            Some(_) => {
                self.overflow_bytes += self.frames.len();
                (self.overflow).push((segment, std::mem::take(&mut self.frames)));
            }
            None => {}
        }
        self.sealed += filled.results as u64;
        self.gauge.raise(filled.results, filled.resident_bytes);
        let mut reserved = Reserved {
            gauge: self.gauge.clone(),
            results: filled.results,
            bytes: filled.resident_bytes,
        };
        let actor = self.actor.clone();
        epoch.writes.after_commit(move || {
            (reserved.results, reserved.bytes) = (0, 0);
            drop(reserved);
            actor.do_send(filled.committed);
        });
    }

    #[inline]
    pub fn must_write_ahead(&self) -> bool {
        self.overflow_bytes >= AHEAD_BYTES
    }

    /// Hands the overflow to the store. Each write waits for the one before, so at most two are in
    /// memory. The epoch's own commit is behind them in its lane, and fails if one does.
    pub async fn write_ahead(&mut self, epoch: &mut Epoch) -> Result<(), Error> {
        let (Some(space), Some(&(first, _))) = (self.space, self.overflow.first()) else {
            return Ok(());
        };
        let (mut record, marker) = (Record::default(), space.key(segment::UNCOMMITTED));
        if std::mem::replace(&mut self.wrote_ahead, epoch.serial) != epoch.serial {
            record.put(marker, &codec::own_entry(FIRST_SEGMENT, &first));
            epoch.writes.record.delete(marker);
        }
        self.overflow_bytes = 0;
        for (segment, frames) in std::mem::take(&mut self.overflow) {
            for (place, piece) in frames.chunks(AHEAD_BYTES).enumerate() {
                match place {
                    0 => record.put(space.key(segment), piece),
                    _ => record.append(space.key(segment), piece),
                }
                if record.len() >= AHEAD_BYTES {
                    self.write(std::mem::take(&mut record), epoch).await?;
                }
            }
        }
        self.write(record, epoch).await
    }

    async fn write(&mut self, record: Record, epoch: &Epoch) -> Result<(), Error> {
        if record.is_empty() {
            return Ok(());
        }
        let writing = (epoch.context.persistence).request(vec![record], epoch.lane.clone(), true);
        match self.writing.replace(Box::pin(writing)) {
            Some(earlier) => Ok(earlier.await?),
            None => Ok(()),
        }
    }

    /// Stores an acknowledgement ahead of the listener's actor, in the record of an epoch.
    pub fn acknowledge(&self, Place { segment, index }: Place, record: &mut Record) {
        if let Some(space) = self.space {
            record.append(space.key(segment), &segment::done_frame(index, index + 1));
        }
    }
}

/// The first segment that was written ahead by an epoch that has not been committed.
pub(crate) fn first_uncommitted(marker: &[u8]) -> Result<u64, Error> {
    Ok(codec::read_own(marker, FIRST_SEGMENT)?)
}

async fn discard_uncommitted(persistence: &Persistence, space: Space) -> Result<(), Error> {
    let Some(first) = persistence.read(space, segment::UNCOMMITTED.into(), first_uncommitted)?
    else {
        return Ok(());
    };
    let mut record = Record::default();
    persistence.scan(space, first.into(), |id, _| {
        if id != segment::MARK.into() {
            record.delete(space.key(id));
        }
        Ok(true)
    })?;
    Ok(persistence.write(record).await?)
}

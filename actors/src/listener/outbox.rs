//! The chain's side of one subscription: it stores results with the epoch that made them, and hands
//! them to the listener's actor after the commit.

use std::sync::Arc;

use actix::{Actor, Addr};

use super::actor::{Attach, Committed, ListenerActor, Post, Signal};
use super::backlog::Backlog;
use super::segment::Place;
use super::{Gauge, Kinds, Listener, OutboxControl, RouteReply, segment};
use crate::chain::{Epoch, Site};
use crate::persistence::{Role, Space};
use crate::store::Record;
use crate::{Codec, Data, Error, Origin, codec};

/// A segment is closed at this many bytes or results, so that reading one back is cheap.
const SEGMENT_BYTES: usize = 256 << 10;
const SEGMENT_RESULTS: usize = 1024;

/// Results that count against the backlog from the moment they are made, unless their commit fails.
struct Reserved {
    gauge: Arc<Gauge>,
    results: usize,
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.gauge.lower(self.results);
    }
}

pub(super) struct Outbox<T: Data> {
    /// What it is subscribed to.
    pub kinds: Kinds,
    /// Whether the subscription outlives this run.
    pub stored: bool,
    actor: Addr<ListenerActor<T>>,
    pub gauge: Arc<Gauge>,
    space: Option<Space>,
    filling: Committed<T>,
    bytes: Vec<u8>,
}

impl<T: Data> Outbox<T> {
    /// Starts the actor of a subscription, which is away until a listener is attached.
    pub async fn open(
        site: &Site,
        step: &str,
        listener: &str,
        codec: Codec,
    ) -> Result<Self, Error> {
        let space = site
            .claim(
                step,
                Role::Outbox {
                    listener: listener.into(),
                },
            )
            .await?;
        let (mut waiting, mut next, mut cursor) = (0, segment::CURSOR + 1, None);
        if let Some(space) = space {
            site.persistence.scan(space, 0, |id, entry| {
                match id as u64 {
                    segment::CURSOR => cursor = Some(entry.to_vec()),
                    id => {
                        (waiting, next) = (
                            waiting + segment::read::<T>(listener, id, entry)?.len(),
                            id + 1,
                        )
                    }
                }
                Ok(true)
            })?;
        }
        let gauge = Gauge::new(site, step, listener, waiting);
        let post = Post {
            origin: Origin::Listener {
                step: step.into(),
                listener: listener.into(),
            },
            name: listener.into(),
            gauge: gauge.clone(),
            core: site.core.clone(),
            persistence: site.persistence.clone(),
            dead_letters: site.dead_letters.outside_epochs(),
            codec,
            durable: space.is_some(),
            span: tracing::info_span!("listener", name = listener),
        };
        let backlog = Backlog::new(space, segment::CURSOR + 1..next);
        let actor = site
            .core
            .listener_threads
            .run(|| ListenerActor::new(post, backlog, cursor).start())
            .await?;
        site.outboxes
            .borrow_mut()
            .push(OutboxControl::new(actor.clone().recipient(), gauge.clone()));
        let filling = Committed::new(next);
        Ok(Self {
            kinds: Kinds::NONE,
            stored: false,
            actor,
            gauge,
            space,
            filling,
            bytes: Vec::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.gauge.listener
    }

    /// Whether it has this name, and anything left to unsubscribe.
    pub fn is_named(&self, listener: &str) -> bool {
        self.name() == listener && (self.kinds != Kinds::NONE || self.backlog() > 0)
    }

    pub fn limit(&self) -> usize {
        self.gauge.limit()
    }

    pub fn backlog(&self) -> usize {
        self.gauge.backlog()
    }

    pub fn subscribe(&mut self, kinds: Kinds, limit: usize, stored: bool) {
        (self.kinds, self.stored) = (kinds, stored);
        self.gauge.subscribe(kinds != Kinds::NONE, limit);
    }

    pub fn attach(&mut self, listener: Listener<T>) {
        self.subscribe(listener.kinds, listener.options.backlog, listener.stored);
        self.gauge.set_away(false);
        self.actor
            .do_send(Attach(listener.target, listener.options));
    }

    pub fn begin(&self) {
        self.actor.do_send(Signal::Begin);
    }

    /// Takes nothing more, and turns what waits into dead letters.
    pub fn retire(&mut self) {
        let reject =
            |_| async { Err::<(), _>(crate::Nack::reject("the listener was unsubscribed")) };
        self.attach(Listener {
            kinds: Kinds::NONE,
            stored: false,
            ..Listener::from_fn(self.name(), reject)
        });
    }

    /// `frame` is the item as it is stored, or empty in memory.
    pub fn push(
        &mut self,
        item: Arc<T>,
        frame: &[u8],
        route: Option<RouteReply>,
        epoch: &mut Epoch,
    ) {
        self.bytes.extend_from_slice(frame);
        self.filling
            .routes
            .extend(route.map(|route| (self.filling.items.len() as u32, route)));
        self.filling.items.push(item);
        if self.bytes.len() >= SEGMENT_BYTES || self.filling.items.len() >= SEGMENT_RESULTS {
            self.seal(epoch);
        }
    }

    /// Puts what was pushed into the epoch.
    pub fn seal(&mut self, epoch: &mut Epoch) {
        if self.filling.items.is_empty() {
            return;
        }
        if let Some(space) = self.space {
            epoch
                .record
                .put(space.key(self.filling.segment), &self.bytes);
        }
        let segment = self.take();
        self.gauge.raise(segment.items.len());
        let mut reserved = Reserved {
            gauge: self.gauge.clone(),
            results: segment.items.len(),
        };
        let actor = self.actor.clone();
        epoch.after_commit.push(Box::new(move || {
            reserved.results = 0;
            drop(reserved);
            actor.do_send(segment);
        }));
    }

    /// Stores an acknowledgement ahead of the listener's actor, in the record of an epoch.
    pub fn acknowledge(&self, Place { segment, index }: Place, record: &mut Record) {
        if let Some(space) = self.space {
            let mut frame = Vec::new();
            codec::own_frame(segment::DONE, &(index, index + 1), &mut frame);
            record.append(space.key(segment), &frame);
        }
    }

    /// Empties the segment being filled.
    pub fn take(&mut self) -> Committed<T> {
        self.bytes.clear();
        let next = Committed::new(self.filling.segment + 1);
        std::mem::replace(&mut self.filling, next)
    }
}

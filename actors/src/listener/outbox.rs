//! The chain's side of one subscription: it stores results with the epoch that made them, and hands
//! them to the listener's actor after the commit.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use actix::{Actor, Addr, Recipient};
use tokio::sync::oneshot;

use super::actor::{Attach, Committed, ListenerActor, Post, Signal};
use super::backlog::Backlog;
use super::{Kinds, Listener, Options, RouteReply, segment};
use crate::chain::{Bell, Epoch, Site};
use crate::persistence::{Role, Space};
use crate::{Code, Codec, Data, Error, ListenerStats, Origin, Refusal};

/// A segment is closed at this many bytes or results, so that reading one back is cheap.
const SEGMENT_BYTES: usize = 256 << 10;
const SEGMENT_RESULTS: usize = 1024;

/// How full a subscription is. The chain fills it and the listener's actor empties it.
pub(super) struct Gauge {
    step: String,
    listener: String,
    backlog: AtomicUsize,
    limit: AtomicUsize,
    away: AtomicBool,
    /// If not, nothing more is added, so it holds nobody back.
    subscribed: AtomicBool,
    bell: Arc<Bell>,
}

impl Gauge {
    pub fn backlog(&self) -> usize {
        self.backlog.load(SeqCst)
    }

    pub fn lower(&self, by: usize) {
        let (before, limit) = (self.backlog.fetch_sub(by, SeqCst), self.limit.load(SeqCst));
        if before >= limit && before - by < limit {
            self.bell.ring();
        }
    }

    pub fn set_away(&self, away: bool) {
        self.away.store(away, SeqCst);
        self.bell.ring();
    }
}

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

/// What the listeners' backlogs mean for senders.
pub(crate) enum Room {
    /// This many more results fit. At 0, senders wait.
    For(usize),
    Refuse(Refusal),
}

impl Room {
    pub fn of(outboxes: &[OutboxControl]) -> Self {
        let mut least = usize::MAX;
        for gauge in outboxes
            .iter()
            .map(|outbox| &outbox.gauge)
            .filter(|gauge| gauge.subscribed.load(SeqCst))
        {
            let room = gauge.limit.load(SeqCst).saturating_sub(gauge.backlog());
            if room == 0 && gauge.away.load(SeqCst) {
                let (listener, backlog) = (&gauge.listener, gauge.backlog());
                let message = format!(
                    "listener `{listener}` is away and {backlog} releases wait for it; start it, or unsubscribe it"
                );
                return Self::Refuse(Refusal::new(Code::BacklogFull, message));
            }
            least = least.min(room);
        }
        Self::For(least)
    }
}

/// A subscription, whatever the type of its results.
#[derive(Clone)]
pub(crate) struct OutboxControl {
    actor: Recipient<Signal>,
    gauge: Arc<Gauge>,
}

impl OutboxControl {
    pub fn begin(&self) {
        self.actor.do_send(Signal::Begin);
    }

    pub async fn idle(&self) -> Result<(), Error> {
        self.ask(Signal::WhenIdle).await
    }

    pub async fn stop(&self, grace: Duration) -> Result<(), Error> {
        self.ask(|reply| Signal::Stop(grace, reply)).await
    }

    /// None once it is unsubscribed and empty.
    pub fn stats(&self) -> Option<ListenerStats> {
        let Gauge {
            step,
            listener,
            away,
            subscribed,
            ..
        } = &*self.gauge;
        let stats = ListenerStats {
            step: step.clone(),
            name: listener.clone(),
            backlog: self.gauge.backlog(),
            away: away.load(SeqCst),
        };
        (subscribed.load(SeqCst) || stats.backlog > 0).then_some(stats)
    }

    async fn ask(
        &self,
        signal: impl FnOnce(oneshot::Sender<Result<(), Error>>) -> Signal,
    ) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        self.actor.do_send(signal(reply));
        answer.await.unwrap_or(Err(Error::Stopped))
    }
}

pub(super) struct Outbox<T: Data> {
    /// What it is subscribed to.
    pub kinds: Kinds,
    /// Whether the subscription outlives this run.
    pub stored: bool,
    actor: Addr<ListenerActor<T>>,
    gauge: Arc<Gauge>,
    space: Option<Space>,
    codec: Codec,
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
        let gauge = Arc::new(Gauge {
            step: step.into(),
            listener: listener.into(),
            backlog: waiting.into(),
            limit: Options::default().backlog.into(),
            away: true.into(),
            subscribed: false.into(),
            bell: site.bell.clone(),
        });
        let post = Post {
            origin: Origin::Listener {
                step: step.into(),
                listener: listener.into(),
            },
            name: listener.into(),
            gauge: gauge.clone(),
            core: site.core.clone(),
            persistence: site.persistence.clone(),
            dead_letters: site.dead_letters.clone(),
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
        site.outboxes.borrow_mut().push(OutboxControl {
            actor: actor.clone().recipient(),
            gauge: gauge.clone(),
        });
        let filling = Committed::new(next);
        Ok(Self {
            kinds: Kinds::NONE,
            stored: false,
            actor,
            gauge,
            space,
            codec,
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
        self.gauge.limit.load(SeqCst)
    }

    pub fn backlog(&self) -> usize {
        self.gauge.backlog()
    }

    pub fn subscribe(&mut self, kinds: Kinds, limit: usize, stored: bool) {
        (self.kinds, self.stored) = (kinds, stored);
        self.gauge.limit.store(limit, SeqCst);
        self.gauge.subscribed.store(kinds != Kinds::NONE, SeqCst);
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

    pub fn push(
        &mut self,
        item: Arc<T>,
        route: Option<RouteReply>,
        epoch: &mut Epoch,
    ) -> Result<(), Refusal> {
        if self.space.is_some() {
            self.codec.frame(segment::RESULT, &item, &mut self.bytes)?;
        }
        self.filling
            .routes
            .extend(route.map(|route| (self.filling.items.len() as u32, route)));
        self.filling.items.push(item);
        if self.bytes.len() >= SEGMENT_BYTES || self.filling.items.len() >= SEGMENT_RESULTS {
            self.seal(epoch);
        }
        Ok(())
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
        self.gauge.backlog.fetch_add(segment.items.len(), SeqCst);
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

    /// Empties the segment being filled.
    pub fn take(&mut self) -> Committed<T> {
        self.bytes.clear();
        let next = Committed::new(self.filling.segment + 1);
        std::mem::replace(&mut self.filling, next)
    }
}

//! How far behind the listeners are, and what that means for the chain.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use actix::Recipient;
use tokio::sync::oneshot;

use super::{Options, Signal};
use crate::chain::{Bell, Site};
use crate::{Code, Error, ListenerStats, Refusal};

/// How full a subscription is. The chain fills it and the listener's actor empties it.
pub(crate) struct Gauge {
    step: String,
    pub listener: String,
    backlog: AtomicUsize,
    limit: AtomicUsize,
    away: AtomicBool,
    /// If not, nothing more is added, so it holds nobody back.
    subscribed: AtomicBool,
    /// Its answers go on down the chain, so the later steps wait for them before they flush.
    call: AtomicBool,
    bell: Arc<Bell>,
}

impl Gauge {
    /// A gauge of a listener that is away and not subscribed.
    pub fn new(site: &Site, step: &str, listener: &str, backlog: usize) -> Arc<Self> {
        Arc::new(Self {
            step: step.into(),
            listener: listener.into(),
            backlog: backlog.into(),
            limit: Options::default().backlog.into(),
            away: true.into(),
            subscribed: false.into(),
            call: false.into(),
            bell: site.bell.clone(),
        })
    }

    pub fn subscribe(&self, subscribed: bool, limit: usize) {
        self.limit.store(limit, SeqCst);
        self.subscribed.store(subscribed, SeqCst);
    }

    pub fn set_call(&self, call: bool) {
        self.call.store(call, SeqCst);
    }

    pub fn is_call(&self) -> bool {
        self.call.load(SeqCst)
    }

    pub fn limit(&self) -> usize {
        self.limit.load(SeqCst)
    }

    pub fn raise(&self, by: usize) {
        self.backlog.fetch_add(by, SeqCst);
    }

    pub fn backlog(&self) -> usize {
        self.backlog.load(SeqCst)
    }

    pub fn lower(&self, by: usize) {
        let (before, limit) = (self.backlog.fetch_sub(by, SeqCst), self.limit.load(SeqCst));
        if before >= limit && before - by < limit {
            self.bell.ring();
        }
        if before == by && by > 0 {
            self.bell.drained();
        }
    }

    pub fn set_away(&self, away: bool) {
        self.away.store(away, SeqCst);
        self.bell.ring();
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
    pub fn new(actor: Recipient<Signal>, gauge: Arc<Gauge>) -> Self {
        Self { actor, gauge }
    }

    /// The most results that any subscribed listener has yet to take.
    pub fn longest_backlog(outboxes: &[Self]) -> usize {
        let subscribed = outboxes
            .iter()
            .filter(|outbox| outbox.gauge.subscribed.load(SeqCst));
        subscribed
            .map(|outbox| outbox.gauge.backlog())
            .max()
            .unwrap_or(0)
    }

    pub fn begin(&self) {
        self.actor.do_send(Signal::Begin);
    }

    pub async fn idle(&self) -> Result<(), Error> {
        self.ask(Signal::WhenIdle).await
    }

    pub fn is_call(&self) -> bool {
        self.gauge.is_call()
    }

    pub async fn emptied(&self) -> Result<(), Error> {
        self.ask(Signal::WhenEmpty).await
    }

    pub async fn stop(&self, grace: Duration) -> Result<(), Error> {
        let stopped = self.ask(|reply| Signal::Stop(grace, reply)).await;
        self.gauge.set_call(false);
        stopped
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

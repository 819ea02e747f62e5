//! Steering a listener's actor, whatever its types, and what the backlogs mean for senders.

use std::sync::Arc;
use std::time::Duration;

use actix::{Message, Recipient};
use tokio::sync::oneshot;

use super::gauge::Gauge;
use crate::listener_threads::Lease;
use crate::{Code, Error, Refusal};

/// How long a listener's actor waits before it tries a store again that has failed.
pub(crate) const STORE_PAUSE: Duration = Duration::from_millis(200);

type Waiter = oneshot::Sender<Result<(), Error>>;

pub(crate) enum Signal {
    /// The whole chain has loaded, so deliveries may start.
    Begin,
    WhenIdle(Waiter),
    /// Unlike an idle one, an empty subscription has nothing to retry.
    WhenEmpty(Waiter),
    /// Finishes what it can within the grace, then stores the acknowledgements.
    Stop(Duration, Waiter),
    /// Ends the actor, whatever is still under way.
    End(Waiter),
}

impl Message for Signal {
    type Result = ();
}

/// Those who wait for one kind of [`Signal`] to be answered.
#[derive(Default)]
pub(crate) struct Waiters(Vec<Waiter>);

impl Waiters {
    pub fn add(&mut self, waiter: Waiter) {
        self.0.push(waiter);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Says whether anybody was waiting.
    #[inline]
    pub fn answer(&mut self, failure: Option<&Error>) -> bool {
        let any = !self.0.is_empty();
        for waiter in self.0.drain(..) {
            let _ = waiter.send(failure.cloned().map_or(Ok(()), Err));
        }
        any
    }
}

#[derive(Clone)]
pub(crate) struct ListenerControl {
    pub actor: Recipient<Signal>,
    pub gauge: Arc<Gauge>,
    pub _thread: Lease,
}

impl ListenerControl {
    pub fn begin(&self) {
        self.actor.do_send(Signal::Begin);
    }

    pub async fn idle(&self) -> Result<(), Error> {
        self.ask(Signal::WhenIdle).await
    }

    pub async fn emptied(&self) -> Result<(), Error> {
        self.ask(Signal::WhenEmpty).await
    }

    pub async fn stop(&self, grace: Duration) -> Result<(), Error> {
        let stopped = self.ask(|reply| Signal::Stop(grace, reply)).await;
        self.gauge.set_call(false);
        stopped
    }

    pub async fn end(&self) {
        // One that cannot answer has ended already.
        let _ = self.ask(Signal::End).await;
    }

    async fn ask(&self, signal: impl FnOnce(Waiter) -> Signal) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        self.actor.do_send(signal(reply));
        answer.await.unwrap_or(Err(Error::Stopped))
    }

    /// The gauges of those that are subscribed.
    pub fn gauges(listeners: &[Self]) -> impl Iterator<Item = &Gauge> {
        (listeners.iter().map(|listener| &*listener.gauge)).filter(|gauge| gauge.is_subscribed())
    }
}

/// What the listeners' backlogs mean for senders.
pub(crate) enum Room {
    /// This many more results fit. At 0, senders wait.
    For(usize),
    Refuse(Refusal),
}

impl Room {
    pub fn of(listeners: &[ListenerControl]) -> Self {
        let mut least = usize::MAX;
        for gauge in ListenerControl::gauges(listeners) {
            if gauge.is_dead_and_awaited() {
                let message = format!(
                    "the actor of listener `{}` died during a delivery, and releases wait for it; \
                     listen again, or make it with `Listener::supervised`",
                    gauge.listener
                );
                return Self::Refuse(Refusal::new(Code::BacklogFull, message));
            }
            let room = match !gauge.stored && gauge.is_memory_full() {
                true => 0,
                false => gauge.limit().saturating_sub(gauge.backlog()),
            };
            if room == 0 && gauge.is_away() {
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

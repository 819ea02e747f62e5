//! Addresses that stand for a part of a chain, such as one side of a join or one group.
//!
//! A relay passes each message on to the chain's entrance. A settle, a flush and a stop first drain
//! every relay, so that they come after whatever was sent to one before them.

use std::fmt;

use actix::dev::channel::channel;
use actix::dev::{MessageResponse, OneshotSender};
use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, Running};
use futures_util::future::{Either, LocalBoxFuture, select};
use tokio::sync::watch;
use uuid::Uuid;

use super::control::Controller;
use super::relays::{Drain, Relays};
use crate::sync::lock;

/// The actor behind the address of a part of a chain. It stops when its last address is dropped,
/// and does not keep the engine running.
pub struct Relay<Target> {
    pub(crate) target: Target,
    id: Uuid,
    relays: Relays,
    has_drained: bool,
    _running: watch::Sender<()>,
}

impl<Target: Send + 'static> Relay<Target> {
    /// After the engine has stopped, the address is a closed one.
    pub(crate) fn start(target: Target, controller: &Controller) -> Addr<Self> {
        // Unbounded, since a full mailbox would let one `send` overtake another.
        let (sender, mailbox) = channel(0);
        let (address, (running, has_stopped)) = (Addr::new(sender), watch::channel(()));
        let relay = Self {
            target,
            id: Uuid::new_v4(),
            relays: controller.relays.clone(),
            has_drained: false,
            _running: running,
        };
        let registration = (address.downgrade().recipient(), has_stopped);
        lock(&relay.relays.0).insert(relay.id, registration);
        let start = move || drop(Context::with_receiver(mailbox).run(relay));
        let _ = controller.runtime.chain_threads.spawn(start);
        address
    }
}

impl<Target> Unpin for Relay<Target> {}

impl<Target: 'static> Actor for Relay<Target> {
    type Context = Context<Self>;

    /// actix reads the mailbox and then counts the addresses, so it would lose a message that
    /// another thread sends between the two, just before dropping the last address.
    fn stopping(&mut self, context: &mut Context<Self>) -> Running {
        if std::mem::replace(&mut self.has_drained, true) {
            return Running::Stop;
        }
        context.address().do_send(Drain);
        Running::Continue
    }
}

impl<Target: 'static> Handler<Drain> for Relay<Target> {
    type Result = ();

    fn handle(&mut self, _: Drain, _: &mut Context<Self>) {}
}

impl<Target> Drop for Relay<Target> {
    fn drop(&mut self) {
        lock(&self.relays.0).remove(&self.id);
    }
}

impl<Target> fmt::Debug for Relay<Target> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").finish_non_exhaustive()
    }
}

type PassOn<R> = Box<dyn FnOnce(bool) -> Option<LocalBoxFuture<'static, R>>>;

/// A relay's answer. It passes the message on once actix tells whether anybody awaits the result.
pub struct Relayed<R>(pub(crate) PassOn<R>);

impl<R> Relayed<R> {
    /// For a request that is on its way already.
    pub(crate) fn answer(answer: impl Future<Output = R> + 'static) -> Self {
        Self(Box::new(|_| Some(Box::pin(answer))))
    }
}

impl<A: Actor, M: Message> MessageResponse<A, M> for Relayed<M::Result> {
    fn handle(self, _: &mut A::Context, to: Option<OneshotSender<M::Result>>) {
        if let (Some(answer), Some(mut to)) = ((self.0)(to.is_some()), to) {
            tokio::task::spawn_local(async move {
                let gone = Box::pin(to.closed());
                let answer = match select(answer, gone).await {
                    Either::Left((answer, _)) => answer,
                    Either::Right(_) => return,
                };
                drop(to.send(answer));
            });
        }
    }
}

//! Sending to one side of a join.

use std::fmt;
use std::sync::Arc;

use actix::{Addr, Context, Handler, Recipient};
use futures_util::future::BoxFuture;

use crate::chain::{Relay, Relayed};
use crate::{Add, Data, Entrance, Handle, Receipt, Refusal, Refused};

type Answer<T> = Result<Receipt<T>, Refused<T>>;
type Sender<T> = dyn Fn(T) -> BoxFuture<'static, Answer<T>> + Send + Sync;

/// The way in to one side of a running [`Join`](super::Join). It is cheap to clone.
#[derive(Clone)]
pub struct JoinInput<T: Data> {
    send: Arc<Sender<T>>,
    address: Recipient<Add<T>>,
}

impl<T: Data> JoinInput<T> {
    pub(super) fn new<Any: Data, Out: Data>(handle: &Handle<Any, Out>, wrap: fn(T) -> Any) -> Self {
        let (entrance, handle) = (handle.address(), handle.clone());
        let relay = Relay::start(ToSide { entrance, wrap }, handle.controller());
        let send = move |item: T| {
            let handle = handle.clone();
            Box::pin(async move { with_item(handle.send(wrap(item.clone())).await, item) }) as _
        };
        Self {
            send: Arc::new(send),
            address: relay.recipient(),
        }
    }

    /// Sends one item, and waits until it is committed, as [`Handle::send`] does.
    pub async fn send(&self, item: T) -> Result<Receipt<T>, Refused<T>> {
        (self.send)(item).await
    }

    /// The actix address of this side, which works as [`Handle::address`] does.
    pub fn address(&self) -> Recipient<Add<T>> {
        self.address.clone()
    }
}

impl<T: Data> fmt::Debug for JoinInput<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinInput").finish_non_exhaustive()
    }
}

fn with_item<Any, T>(answer: Answer<Any>, item: T) -> Answer<T> {
    match answer {
        Ok(receipt) => Ok(receipt.with_item(item)),
        Err(Refused { refusal, .. }) => Err(Refused { item, refusal }),
    }
}

struct ToSide<T, Any: Data> {
    entrance: Addr<Entrance<Any>>,
    wrap: fn(T) -> Any,
}

impl<T: Data, Any: Data> Handler<Add<T>> for Relay<ToSide<T, Any>> {
    type Result = Relayed<Answer<T>>;

    fn handle(&mut self, Add(item): Add<T>, _: &mut Context<Self>) -> Self::Result {
        let (entrance, wrap) = (self.target.entrance.clone(), self.target.wrap);
        Relayed(Box::new(move |is_awaited| {
            if !is_awaited {
                entrance.do_send(Add(wrap(item)));
                return None;
            }
            let answer = entrance.send(Add(wrap(item.clone())));
            Some(Box::pin(async move {
                let refusal = Refusal::stopped();
                match answer.await {
                    Ok(answer) => with_item(answer, item),
                    Err(_) => Err(Refused { item, refusal }),
                }
            }))
        }))
    }
}

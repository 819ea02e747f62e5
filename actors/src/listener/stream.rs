//! A listener whose deliveries the user pulls from a stream, and acknowledges one by one.
//!
//! A delivery is under way from the moment it is offered until it is answered, so the store keeps
//! whatever the stream or its reader holds.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use tokio::sync::{mpsc, oneshot};

use super::delivery::{Delivery, Failure, Handler, Nack, Returned};
use crate::Data;

type Reply = oneshot::Sender<Result<(), Nack>>;

/// How far a stream has been read. A listener that is no stream has nothing unread.
#[derive(Default)]
pub(crate) struct Reading {
    unread: AtomicUsize,
    taken: AtomicUsize,
}

impl Reading {
    /// The deliveries under way that the reader has not asked for yet.
    pub fn unread(&self) -> usize {
        self.unread.load(SeqCst)
    }

    pub fn taken(&self) -> usize {
        self.taken.load(SeqCst)
    }
}

/// Counts as unread until it is taken from the stream, or dropped with it.
struct Unread(Arc<Reading>);

impl Drop for Unread {
    fn drop(&mut self) {
        self.0.taken.fetch_add(1, SeqCst);
        self.0.unread.fetch_sub(1, SeqCst);
    }
}

/// The results of a [`Listener::stream`](crate::Listener::stream). It ends when its chain stops or
/// another listener takes its name. Once it is dropped, the listener is away and its results wait.
#[must_use]
pub struct Releases<T>(mpsc::UnboundedReceiver<(Delivery<T>, Reply, Unread)>);

/// A result that was taken from [`Releases`]. It dereferences to the result.
///
/// Dropping it without an answer is a failed attempt, so the result comes again.
#[must_use = "it comes again unless it is acknowledged"]
pub struct Unacked<T> {
    delivery: Delivery<T>,
    reply: Option<Reply>,
}

pub(super) fn open<T: Data>(reading: Arc<Reading>) -> (Handler<T>, Releases<T>) {
    // The listener's concurrency bounds it.
    let (offers, offered) = mpsc::unbounded_channel();
    let handler: Handler<T> = Box::new(move |delivery| {
        let (reply, answer) = oneshot::channel();
        reading.unread.fetch_add(1, SeqCst);
        drop(offers.send((delivery, reply, Unread(reading.clone()))));
        Box::pin(async {
            answer.await.map_err(|_| Failure::Away { died: false })??;
            Ok(Box::new(()) as Returned)
        })
    });
    (handler, Releases(offered))
}

impl<T> Releases<T> {
    /// The next result, for code that does not use it as a `Stream`. It is safe to cancel.
    pub async fn recv(&mut self) -> Option<Unacked<T>> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }
}

impl<T> Stream for Releases<T> {
    type Item = Unacked<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Unacked<T>>> {
        while let Some((delivery, reply, _unread)) = ready!(self.0.poll_recv(context)) {
            // An attempt that has passed its time limit, or outlived its chain, cannot be answered.
            if !reply.is_closed() {
                let reply = Some(reply);
                return Poll::Ready(Some(Unacked { delivery, reply }));
            }
        }
        Poll::Ready(None)
    }
}

impl<T> fmt::Debug for Releases<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Releases").finish_non_exhaustive()
    }
}

impl<T> Unacked<T> {
    /// Says that the result is dealt with. A crash before that is stored brings it again.
    pub fn ack(self) {
        self.answer(Ok(()));
    }

    /// Answers as a listener's function does by returning.
    pub fn answer(mut self, answer: Result<(), Nack>) {
        drop(self.reply.take().map(|reply| reply.send(answer)));
    }
}

impl<T> Deref for Unacked<T> {
    type Target = Delivery<T>;

    fn deref(&self) -> &Delivery<T> {
        &self.delivery
    }
}

impl<T> Drop for Unacked<T> {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            let cause = "it was taken from the stream, and dropped without `ack`";
            drop(reply.send(Err(Nack::retry(cause))));
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Unacked<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Unacked").field(&self.delivery).finish()
    }
}

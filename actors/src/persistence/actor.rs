//! The actor that owns a store's writer thread.

use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler};
use crossbeam_channel::Sender;
use tokio::sync::oneshot;

use super::SharedStore;
use super::writer::{self, Request, Work};
use crate::Error;
use crate::threads::no_thread;

/// A store that has been quiet for this long is compacted, which keeps the next start short.
const QUIET: Duration = Duration::from_secs(5);

pub(super) struct PersistenceActor {
    writer: Sender<Request>,
    busy: bool,
}

impl PersistenceActor {
    pub fn new(store: SharedStore) -> Result<Self, Error> {
        // Unbounded, since the entrances bound the work in flight and an actor must never block.
        let (writer, requests) = crossbeam_channel::unbounded();
        let thread = std::thread::Builder::new().name("gatherer-writer".into());
        thread
            .spawn(move || writer::run(&store, &requests))
            .map_err(no_thread)?;
        Ok(Self {
            writer,
            busy: false,
        })
    }

    fn forward(&self, request: Request) {
        // Without a writer the reply is dropped, which tells the requester that the store is closed.
        let _ = self.writer.send(request);
    }
}

impl Actor for PersistenceActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(QUIET, |actor, _| {
            if !std::mem::take(&mut actor.busy) {
                actor.forward(Request {
                    work: Work::Compact,
                    reply: oneshot::channel().0,
                });
            }
        });
    }
}

impl actix::Message for Request {
    type Result = ();
}

impl Handler<Request> for PersistenceActor {
    type Result = ();

    fn handle(&mut self, request: Request, _: &mut Context<Self>) {
        self.busy = true;
        self.forward(request);
    }
}

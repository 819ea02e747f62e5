//! The actor that everything sent to a chain goes through.

use std::sync::Arc;

use actix::dev::{MessageResponse, OneshotSender};
use actix::{Actor, Context, Handler, Message};

use super::inbox::{Control, ControlReply, Inbox, Request, Submission};
use super::receipt::Receipt;
use crate::refusal::guarded;
use crate::runtime::Runtime;
use crate::sync::lock;
use crate::{Data, Refusal, Refused};

/// The actor behind [`Handle::address`](crate::Handle::address). It takes [`Add`] messages, stamps
/// them with the time, and lines them up for the next commit.
pub struct Entrance<T> {
    inbox: Arc<Inbox<T>>,
    runtime: Arc<Runtime>,
    closed: bool,
    /// The driver has gone, so nothing in the inbox would be answered.
    ended: bool,
}

/// Sends one item to an [`Entrance`].
///
/// With `send` the answer is that of [`Handle::send`](crate::Handle::send). `do_send` has no
/// backpressure and nobody to refuse to, so its refusals become dead letters.
#[derive(Debug)]
pub struct Add<T>(pub T);

impl<T: Data> Message for Add<T> {
    type Result = Result<Receipt<T>, Refused<T>>;
}

pub(super) struct ControlRequest(pub Control, pub ControlReply);

impl Message for ControlRequest {
    type Result = ();
}

/// Says that the chain's driver has gone.
pub(super) struct End;

impl Message for End {
    type Result = ();
}

impl<T: Data> Message for Submission<T> {
    type Result = ();
}

impl<T: Data> Entrance<T> {
    pub(super) fn new(inbox: Arc<Inbox<T>>, runtime: Arc<Runtime>) -> Self {
        Self {
            inbox,
            runtime,
            closed: false,
            ended: false,
        }
    }

    fn admit(&self, submission: Submission<T>) {
        if !self.closed {
            self.runtime.note_activity();
            self.inbox.push(Request::Submit(submission));
        } else if submission.reply.fail(Refusal::stopped()).is_some() {
            tracing::error!("an item sent with do_send came after the shutdown, and is dropped");
        }
    }
}

impl<T: Data> Actor for Entrance<T> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        // A full mailbox would let one `send` overtake another, and it bounds nothing.
        context.set_mailbox_capacity(0);
    }
}

impl<T> std::fmt::Debug for Entrance<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Entrance")
            .field("closed", &self.closed)
            .finish_non_exhaustive()
    }
}

impl<T: Data> Handler<Submission<T>> for Entrance<T> {
    type Result = ();

    fn handle(&mut self, submission: Submission<T>, _: &mut Context<Self>) {
        self.admit(submission);
    }
}

impl<T: Data> Handler<ControlRequest> for Entrance<T> {
    type Result = ();

    fn handle(&mut self, ControlRequest(control, reply): ControlRequest, _: &mut Context<Self>) {
        self.closed |= matches!(control, Control::Close);
        if !self.ended {
            self.inbox.push(Request::Control(control, reply));
        }
    }
}

impl<T: Data> Handler<End> for Entrance<T> {
    type Result = ();

    fn handle(&mut self, _: End, _: &mut Context<Self>) {
        (self.closed, self.ended) = (true, true);
        let unanswered = std::mem::take(&mut *lock(&self.inbox.requests));
        drop(unanswered);
    }
}

/// The answer to an [`Add`]. Only here does actix tell whether anybody awaits it.
pub struct Answer<T> {
    entrance: Entrance<T>,
    item: T,
}

impl<T: Data> MessageResponse<Entrance<T>, Add<T>> for Answer<T> {
    fn handle(
        self,
        _: &mut Context<Entrance<T>>,
        to: Option<OneshotSender<Result<Receipt<T>, Refused<T>>>>,
    ) {
        let Self { entrance, item } = self;
        // A `Clone` that panics must not take the entrance with it.
        let unread = entrance.inbox.unread.add(entrance.runtime.clock.now());
        match guarded(|| Ok(Submission::mail(item, to, unread))) {
            Ok(submission) => entrance.admit(submission),
            Err(cause) => tracing::error!(%cause, "an item cannot be cloned, and is dropped"),
        }
    }
}

impl<T: Data> Handler<Add<T>> for Entrance<T> {
    type Result = Answer<T>;

    fn handle(&mut self, Add(item): Add<T>, _: &mut Context<Self>) -> Answer<T> {
        let entrance = Self {
            inbox: self.inbox.clone(),
            runtime: self.runtime.clone(),
            ..*self
        };
        Answer { entrance, item }
    }
}

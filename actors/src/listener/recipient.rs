//! Delivering to an actor of the user's, which may stop or die.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use actix::{MailboxError, Recipient};
use tokio::sync::RwLock;

use super::delivery::{Delivery, Failure, Handler, Nack, Returned};
use super::witness::{Fate, Witness};
use crate::Data;
use crate::sync::lock;

const NO_ANSWER: &str = "the listener's actor panicked or stopped without answering";

impl Fate {
    fn absence(&self) -> Failure {
        Failure::Away {
            died: self.left_unanswered.load(SeqCst),
        }
    }

    fn explain_silence(&self) -> Failure {
        let is_first =
            !self.stopped_in_order.load(SeqCst) && !self.left_unanswered.swap(true, SeqCst);
        match is_first || (self.is_connected)() {
            true => Nack::retry(NO_ANSWER).into(),
            false => self.absence(),
        }
    }
}

pub(super) fn handler_of_actor<T: Data>(actor: Recipient<Delivery<T>>) -> Handler<T> {
    // Weak, so that an actor that keeps a delivery does not keep itself alive.
    let weak = actor.downgrade();
    let fate = Arc::new(Fate {
        is_connected: Box::new(move || weak.upgrade().is_some_and(|actor| actor.connected())),
        stopped_in_order: false.into(),
        left_unanswered: false.into(),
    });
    Box::new(move |mut delivery| {
        let fate = fate.clone();
        let answer = actor.connected().then(|| {
            delivery.witness = Some(Witness(fate.clone()));
            actor.send(delivery)
        });
        Box::pin(async move {
            let answer = answer.ok_or_else(|| fate.absence())?.await;
            let answer = answer.map_err(|_| fate.explain_silence())?;
            if fate.left_unanswered.load(SeqCst) {
                fate.left_unanswered.store(false, SeqCst);
            }
            answer?;
            Ok(Box::new(()) as Returned)
        })
    })
}

type Start<T> = Box<dyn Fn() -> Recipient<Delivery<T>> + Send>;

/// An actor that is replaced whenever it has ended.
struct Supervised<T: Data> {
    start: Mutex<Start<T>>,
    actor: Mutex<Option<Recipient<Delivery<T>>>>,
    /// Shared by the deliveries under way.
    turn: RwLock<()>,
    begun: AtomicU64,
}

impl<T: Data> Supervised<T> {
    async fn send(&self, delivery: Delivery<T>) -> Result<Result<(), Nack>, MailboxError> {
        let answer = {
            let mut actor = lock(&self.actor);
            actor.take_if(|actor| !actor.connected());
            (actor.get_or_insert_with(|| lock(&self.start)())).send(delivery)
        };
        answer.await
    }

    async fn deliver(&self, delivery: Delivery<T>) -> Result<(), Nack> {
        let again = Delivery {
            is_repeat: true,
            ..delivery.clone()
        };
        let was_alone = self.turn.try_write().is_ok();
        let shared = self.turn.read().await;
        let begun = self.begun.fetch_add(1, SeqCst) + 1;
        let mut answer = self.send(delivery).await;
        drop(shared);
        // An actor takes its whole mailbox with it, so only a delivery that is alone can be blamed.
        if answer.is_err() && !(was_alone && self.begun.load(SeqCst) == begun) {
            let _alone = self.turn.write().await;
            answer = self.send(again).await;
        }
        answer.unwrap_or_else(|_| Err(Nack::retry(NO_ANSWER)))
    }
}

pub(super) fn handler_of_factory<T: Data>(start: Start<T>) -> Handler<T> {
    let supervised = Arc::new(Supervised {
        start: Mutex::new(start),
        actor: Mutex::default(),
        turn: RwLock::default(),
        begun: 0.into(),
    });
    Box::new(move |delivery| {
        let supervised = supervised.clone();
        Box::pin(async move {
            supervised.deliver(delivery).await?;
            Ok(Box::new(()) as Returned)
        })
    })
}

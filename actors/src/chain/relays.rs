//! The relays of one chain, and waiting until they have passed on what they hold.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use actix::{Message, WeakRecipient};
use tokio::sync::watch;
use uuid::Uuid;

use crate::sync::lock;

/// A relay's address, and a channel that closes when it has stopped.
type Registration = (WeakRecipient<Drain>, watch::Receiver<()>);

#[derive(Clone, Default)]
pub(crate) struct Relays(pub(super) Arc<Mutex<HashMap<Uuid, Registration>>>);

pub(super) struct Drain;

impl Message for Drain {
    type Result = ();
}

impl Relays {
    pub(super) async fn drain(&self) {
        let relays: Vec<_> = lock(&self.0).values().cloned().collect();
        for (relay, mut running) in relays {
            let drained = relay.upgrade().map(|relay| relay.send(Drain));
            match drained {
                Some(drained) => drop(drained.await),
                None => drop(running.changed().await),
            }
        }
    }
}

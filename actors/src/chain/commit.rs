//! Handing epochs to the store, and answering their senders once they are committed.
//!
//! Epochs finish in order. One with nothing to store still waits its turn, since what it decided
//! may rest on an earlier one that is not committed yet. After one failure every later epoch fails
//! too, until the chain has been reloaded.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tokio::sync::OwnedSemaphorePermit;

use super::inbox::{ControlReply, ControlResult};
use super::receipt::{Acceptance, Refusals, Reply};
use crate::persistence::{Commit, Lane, Persistence};
use crate::store::Record;
use crate::sync::lock;
use crate::wakeup::Wakeup;
use crate::{Data, Error, Time};

/// No epoch starts while this much waits for the disk.
const MOST_BYTES: usize = 32 << 20;

/// A submission whose items have entered an epoch.
pub(super) struct Sender<T> {
    pub reply: Reply<T>,
    pub permits: [Option<OwnedSemaphorePermit>; 2],
    /// The place of its first item among the epoch's inputs.
    pub first_input: usize,
    pub refusals: Refusals,
    pub acceptance: Option<Acceptance>,
}

/// An epoch that has run, and what follows from its commit.
pub(super) struct PendingCommit<T> {
    /// `Err` if the epoch itself failed.
    pub records: Result<Vec<Record>, Error>,
    pub after_commit: Vec<Box<dyn FnOnce() + Send>>,
    pub senders: Vec<Sender<T>>,
    pub control: Option<(ControlReply, Result<ControlResult, Error>)>,
    pub now: Time,
}

/// The commits of one chain since it was last loaded.
pub(super) struct Committer<T> {
    pub lane: Lane,
    wakeup: Arc<Wakeup>,
    /// How many are with the persistence actor, and their bytes.
    epochs: AtomicUsize,
    bytes: AtomicUsize,
    /// Items of failed epochs that nobody can be asked to send again, each with its time.
    pub unanswerable: Mutex<Vec<(T, Time)>>,
}

impl<T: Data> Committer<T> {
    pub fn new(wakeup: Arc<Wakeup>) -> Arc<Self> {
        Arc::new(Self {
            lane: Lane::default(),
            wakeup,
            epochs: 0.into(),
            bytes: 0.into(),
            unanswerable: Mutex::default(),
        })
    }

    pub fn is_behind(&self) -> bool {
        self.bytes.load(SeqCst) >= MOST_BYTES
    }

    pub fn commit(self: &Arc<Self>, mut pending: PendingCommit<T>, persistence: &Persistence) {
        let records = pending
            .records
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        if records.is_empty() && self.epochs.load(SeqCst) == 0 && !self.lane.is_broken() {
            return self.finish(pending, Ok(()));
        }
        let (committer, bytes) = (self.clone(), records.iter().map(Record::len).sum());
        self.epochs.fetch_add(1, SeqCst);
        self.bytes.fetch_add(bytes, SeqCst);
        persistence.commit(Commit {
            records,
            lane: self.lane.clone(),
            urgent: true,
            done: Box::new(move |result| {
                committer.finish(pending, result.map_err(Error::from));
                committer.epochs.fetch_sub(1, SeqCst);
                if committer.bytes.fetch_sub(bytes, SeqCst) >= MOST_BYTES {
                    committer.wakeup.wake();
                }
            }),
        });
    }

    fn finish(&self, pending: PendingCommit<T>, committed: Result<(), Error>) {
        let result = pending.records.and(committed);
        if let Err(error) = &result {
            self.lane.mark_broken();
            // Before the answers, so that no retry can meet what the failed epoch left behind.
            drop(pending.after_commit);
            for sender in pending.senders {
                let item = sender.reply.fail(error.clone().into());
                lock(&self.unanswerable).extend(item.map(|item| (item, pending.now)));
            }
            self.wakeup.wake();
        } else {
            pending.after_commit.into_iter().for_each(|effect| effect());
            for sender in pending.senders {
                sender.reply.answer(sender.refusals, sender.acceptance);
                drop(sender.permits);
            }
        }
        if let Some((reply, found)) = pending.control {
            let _ = reply.send(result.and(found));
        }
    }
}

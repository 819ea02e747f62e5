//! The one actor that writes to a store. It has a thread to itself, and blocks that for each sync.
//!
//! Whatever reaches its mailbox during one sync shares the next. Commits finish in the order in
//! which they were sent, and each one's callback runs before the next one's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, fut};

use super::shared::SharedStore;
use crate::StoreError;
use crate::store::Record;

/// How long a commit that is not urgent waits for one that is.
const PATIENCE: Duration = Duration::from_millis(2);
/// A store that has been idle for this long has its log emptied, which keeps the next start short.
const IDLE: Duration = Duration::from_secs(5);

/// A sequence in which each step builds on the one before: once one fails, so do all later ones.
#[derive(Clone, Default)]
pub(crate) struct Lane(Arc<AtomicBool>);

impl Lane {
    pub fn is_broken(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    pub fn mark_broken(&self) {
        self.0.store(true, Ordering::Release);
    }
}

/// Records that are stored together or not at all. With none, it only waits its turn.
pub(crate) struct Commit {
    pub records: Vec<Record>,
    pub lane: Lane,
    pub urgent: bool,
    /// Runs on the actor's thread, so it must be quick. It is dropped if the engine stops first.
    pub done: Box<dyn FnOnce(Result<(), StoreError>) + Send>,
}

impl Message for Commit {
    type Result = ();
}

pub(super) struct PersistenceActor {
    store: SharedStore,
    waiting: Vec<Commit>,
    /// Whether a write is to follow as soon as the mailbox is empty.
    scheduled: bool,
    /// Whether a commit has come since the last look for idleness.
    busy: bool,
}

impl PersistenceActor {
    pub fn new(store: SharedStore) -> Self {
        Self {
            store,
            waiting: Vec::new(),
            scheduled: false,
            busy: false,
        }
    }

    fn write(&mut self) {
        self.scheduled = false;
        let (mut records, mut callbacks) = (Vec::new(), Vec::new());
        for mut commit in self.waiting.drain(..) {
            commit.records.retain(|record| !record.is_empty());
            let is_written = !commit.records.is_empty() && !commit.lane.is_broken();
            records.extend(commit.records.into_iter().filter(|_| is_written));
            callbacks.push((commit.lane, is_written, commit.done));
        }
        let mut result = Ok(());
        if !records.is_empty() {
            result = self.store.append(&records);
            // Before the answers, so that senders learn of a full store before they send more.
            self.store.measure();
        }
        for (lane, is_written, done) in callbacks {
            match &result {
                Err(error) if is_written => {
                    lane.mark_broken();
                    done(Err(error.clone()));
                }
                _ if !is_written && lane.is_broken() => {
                    let earlier = || StoreError::Access("an earlier commit failed".into());
                    done(Err(result.clone().err().unwrap_or_else(earlier)));
                }
                _ => done(Ok(())),
            }
        }
    }

    /// Each step is followed by a pause, in which a commit can come and end the checkpoint.
    fn checkpoint_while_idle(&mut self, context: &mut Context<Self>) {
        if !self.busy && self.store.checkpoint() {
            context.run_later(Duration::from_millis(1), Self::checkpoint_while_idle);
        }
    }
}

impl Actor for PersistenceActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(IDLE, |actor, context| {
            actor.checkpoint_while_idle(context);
            actor.busy = false;
        });
    }
}

impl Handler<Commit> for PersistenceActor {
    type Result = ();

    fn handle(&mut self, commit: Commit, context: &mut Context<Self>) {
        self.busy |= !commit.records.is_empty();
        if commit.urgent && !std::mem::replace(&mut self.scheduled, true) {
            // actix polls an actor's futures once its mailbox is empty.
            context.spawn(fut::ready(()).map(|(), actor: &mut Self, _| actor.write()));
        } else if self.waiting.is_empty() {
            context.run_later(PATIENCE, |actor, _| actor.write());
        }
        self.waiting.push(commit);
    }
}

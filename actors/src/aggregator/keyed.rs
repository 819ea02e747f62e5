//! An aggregator's side of requests for the group of one key, and those who wait for one to close.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::chain::Epoch;
use crate::group::{CommandResults, GroupCommand, GroupCommands, KeyAction};
use crate::{Code, Data, Key, OpenGroup, Release, codec};

/// How the group of a key ended; see [`GroupRef::closed`](crate::by_key::GroupRef::closed).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Closed<K, B> {
    /// It was released, whole or partial. Its routes and listeners get the release as usual.
    Released(Arc<Release<K, B>>),
    /// It was cancelled or discarded, or became a dead letter because it could not be merged.
    Dropped,
    /// It had closed before the call, and its key still turns items away with this code.
    Earlier(Code),
}

type Waiter<K, B> = oneshot::Sender<Closed<K, B>>;

/// Answered with a [`KeyAnswer`].
pub(crate) enum KeyRequest<K, B> {
    Act(K, KeyAction),
    /// A failed commit drops the waiter, who then asks again.
    Await(K, Waiter<K, B>),
}

pub(crate) struct KeyAnswer {
    /// The group, if it is still open.
    pub open: Option<OpenGroup>,
    pub has_closed_it: bool,
}

pub(super) struct KeyRequests<K, B> {
    /// The request of this pass has yet to be answered.
    is_asked: bool,
    /// Its waiter, until it is known that the key has not closed already.
    arriving: Option<(K, Waiter<K, B>)>,
    waiting: HashMap<K, Vec<Waiter<K, B>>>,
    /// How many more may arrive before those who have gone away are swept out.
    until_sweep: usize,
}

impl<K, B> Default for KeyRequests<K, B> {
    fn default() -> Self {
        Self {
            is_asked: false,
            arriving: None,
            waiting: HashMap::new(),
            until_sweep: 0,
        }
    }
}

impl<K: Key, B: Data> KeyRequests<K, B> {
    /// Turns the epoch's request, if it is for this step, into a command for the groups.
    pub fn begin(&mut self, step: &str, commands: &mut GroupCommands<K>, epoch: &mut Epoch) {
        let request = epoch.admin.take_request(step);
        (self.is_asked, self.arriving) = (request.is_some(), None);
        match request {
            Some(KeyRequest::Act(key, action)) => {
                commands.by_key.push((key, Some(GroupCommand::ByKey)));
                commands.key_action = Some(action);
            }
            Some(KeyRequest::Await(key, waiter)) => {
                commands.lateness_of = Some(key.clone());
                self.arriving = Some((key, waiter));
            }
            None => {}
        }
    }

    /// Comes before the pass's releases are passed to [`released`](Self::released).
    pub fn conclude(&mut self, results: &mut CommandResults, epoch: &mut Epoch) {
        if self.is_asked {
            epoch.admin.answer(KeyAnswer {
                open: results.listed.pop(),
                has_closed_it: !results.closed.is_empty(),
            });
        }
        match (self.arriving.take(), results.lateness) {
            (Some((_, waiter)), Some(code)) => tell(vec![waiter], Closed::Earlier(code), epoch),
            (Some((key, waiter)), None) => self.add(key, waiter),
            (None, _) => {}
        }
        if self.is_awaited() {
            let keys = results
                .discarded_keys
                .iter()
                .flat_map(|key| codec::decode(key));
            keys.for_each(|key| self.dropped(&key, epoch));
        }
    }

    fn add(&mut self, key: K, waiter: Waiter<K, B>) {
        if self.until_sweep == 0 {
            self.waiting.retain(|_, waiters| {
                waiters.retain(|waiter| !waiter.is_closed());
                !waiters.is_empty()
            });
            self.until_sweep = self.waiting.values().map(Vec::len).sum::<usize>() + 64;
            self.waiting.shrink_to(2 * self.until_sweep);
        }
        self.until_sweep -= 1;
        self.waiting.entry(key).or_default().push(waiter);
    }

    #[inline]
    pub fn is_awaited(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn released(&mut self, release: &Arc<Release<K, B>>, epoch: &mut Epoch) {
        if release.aggregation.reason.is_some()
            && let Some(waiters) = self.waiting.remove(&release.key)
        {
            tell(waiters, Closed::Released(release.clone()), epoch);
        }
    }

    pub fn dropped(&mut self, key: &K, epoch: &mut Epoch) {
        if let Some(waiters) = self.waiting.remove(key) {
            tell(waiters, Closed::Dropped, epoch);
        }
    }
}

fn tell<K: Key, B: Data>(waiters: Vec<Waiter<K, B>>, closed: Closed<K, B>, epoch: &mut Epoch) {
    epoch.writes.after_commit(move || {
        for waiter in waiters {
            drop(waiter.send(closed.clone()));
        }
    });
}

//! The ids that have been seen or claimed, in one validator's store or a shared one.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::budget::{Account, Generations};
use crate::fingerprint::Fingerprint;
use crate::marks::Marks;
use crate::{Code, Error, Refusal, Time, lock};

/// Half of the SHA-256 of a prefix and an id, so that an id of any length costs 16 bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Id([u8; 16]);

pub(super) type Identify<T> = Arc<dyn Fn(&T) -> Result<Id, Refusal> + Send + Sync>;

impl Id {
    pub fn of(prefix: &str, id: Option<String>) -> Result<Self, Refusal> {
        let Some(id) = id.filter(|id| !id.trim().is_empty()) else {
            return Err(Refusal::new(
                Code::NoMessageId,
                "the item has no id, or a blank one",
            ));
        };
        let hash = Sha256::new()
            .chain_update((prefix.len() as u64).to_be_bytes())
            .chain_update(prefix)
            .chain_update(id)
            .finalize();
        Ok(Self(std::array::from_fn(|place| hash[place])))
    }
}

#[derive(Default)]
pub(super) struct Ids {
    /// None until they are loaded, and again after a commit that changed them has failed.
    pub seen: Option<Marks<Id>>,
    /// Never stored: the work that a claim stands for ends with the process.
    pub claimed: HashSet<Id>,
    pub generations: Generations,
    /// None if they are in memory, and so cannot sleep.
    pub account: Option<Account>,
}

impl Ids {
    pub fn keep_to_budget(&mut self) {
        if let (Some(seen), Some(account)) = (&mut self.seen, &mut self.account) {
            account.set(seen.usage());
            if seen.shed(account.excess()) > 0 {
                self.generations.fall_behind();
            }
            account.set(seen.usage());
        }
    }

    /// Why an item with this id cannot pass, if it cannot. The outer error is the store's.
    pub fn check(&self, id: &Id, now: Time) -> Result<Result<(), Refusal>, Error> {
        let mark = |seen: &Marks<Id>| seen.get(id, Fingerprint::of(id), now);
        let seen = self.seen.as_ref().map(mark).transpose()?.flatten();
        Ok(if seen.is_some() {
            Err(Refusal::new(
                Code::DuplicateMessage,
                "an item with this id has been seen before",
            ))
        } else if self.claimed.contains(id) {
            Err(Refusal::new(
                Code::Claimed,
                "an item with this id is being worked on; try again later",
            ))
        } else {
            Ok(())
        })
    }
}

pub(super) type IdStore = Arc<Mutex<Ids>>;

/// A claim on an id, which ends when this is dropped.
pub(super) struct Hold {
    pub store: IdStore,
    pub id: Id,
}

impl Drop for Hold {
    fn drop(&mut self) {
        lock(&self.store).claimed.remove(&self.id);
    }
}

/// An engine's named stores.
#[derive(Default)]
pub(crate) struct SharedIdStores {
    /// Each with whether it is on disk.
    pub(super) by_name: Mutex<HashMap<String, (IdStore, bool)>>,
    /// One lock for all of them, so that chains which use several cannot deadlock.
    pub(super) turn: Arc<tokio::sync::Mutex<()>>,
}

impl SharedIdStores {
    pub fn is_used(&self, name: &str) -> bool {
        crate::lock(&self.by_name).contains_key(name)
    }
}

//! The ids that have been seen or claimed, in one validator's store or a shared one.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::set::ExpiringSet;
use crate::budget::{Account, Generations};
use crate::fingerprint::Fingerprint;
use crate::sync::lock;
use crate::{Code, Error, Refusal, Time};

/// An id, and when its item happened if the validator measures between the items' own times.
///
/// Two sightings are equal if they have one digest and lie within the `ttl` of the remembered one.
/// So a set can hold several of an id, and a lookup finds only one that makes a duplicate.
#[derive(Clone, Copy)]
pub(crate) struct Id {
    /// Half of the SHA-256 of a prefix and an id, so that an id of any length costs 16 bytes.
    digest: [u8; 16],
    time: Time,
    /// The `ttl` in milliseconds, with the bit [`FAR`]. It is 0 if `time` is not used.
    span: u64,
}

/// Marks a sighting that is a `ttl` or more from the clock. There can be any number of those for
/// one id, so each has the number of its `ttl`-long period mixed into its digest. A lookup then
/// tries three periods, and does not search them all.
const FAR: u64 = 1 << 63;
/// The span of a sighting that is only looked up, so that the remembered one's `ttl` decides.
const SHORTEST: u64 = 1;

pub(crate) type Identify<T> = Arc<dyn Fn(&T) -> Result<Id, Refusal> + Send + Sync>;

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
        Ok(Self {
            digest: std::array::from_fn(|place| hash[place]),
            time: Time::EPOCH,
            span: 0,
        })
    }

    /// This id, for an item that happened at `time` and arrives at `now`.
    pub fn at(self, time: Time, now: Time, ttl: Duration) -> Self {
        let span = (Time::EPOCH + ttl).as_millis().unsigned_abs();
        let near = Self { time, span, ..self };
        if time.as_millis().abs_diff(now.as_millis()) < span {
            return near;
        }
        Self {
            span: span | FAR,
            ..near.mixed_with_period(0)
        }
    }

    /// Mixes in its own period, or a neighbouring one. Doing so twice undoes it.
    fn mixed_with_period(self, shift: i64) -> Self {
        let ttl = (self.span & !FAR).max(SHORTEST).cast_signed();
        let period = self.time.as_millis().div_euclid(ttl).wrapping_add(shift);
        // The top bit keeps period 0 apart from the digest as it was.
        let mix = 1 << 127 | u128::from(period.cast_unsigned());
        let digest = (u128::from_be_bytes(self.digest) ^ mix).to_be_bytes();
        Self { digest, ..self }
    }

    /// What to look up, to find every remembered sighting that makes this one a duplicate.
    fn lookups(self) -> impl Iterator<Item = Self> {
        let near = match self.span & FAR {
            0 => self,
            _ => self.mixed_with_period(0),
        };
        let shifts = if self.span == 0 { 0..0 } else { -1..2 };
        let far = shifts.map(move |shift| near.mixed_with_period(shift));
        std::iter::once(near).chain(far).map(|id| Self {
            span: id.span.min(SHORTEST),
            ..id
        })
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        let ttl = (self.span & !FAR).max(other.span & !FAR);
        let apart = self.time.as_millis().abs_diff(other.time.as_millis());
        self.digest == other.digest && (self.span == 0 || other.span == 0 || apart < ttl)
    }
}

impl Eq for Id {}

impl Hash for Id {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

/// An id is stored by itself, in bincode: its digest, and then its time and span if it has them.
impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.span {
            0 => self.digest.serialize(serializer),
            span => (self.digest, (self.time, span)).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(2, IdVisitor)
    }
}

struct IdVisitor;

impl<'de> Visitor<'de> for IdVisitor {
    type Value = Id;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an id")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut members: A) -> Result<Id, A::Error> {
        let digest = members.next_element()?;
        let digest = digest.ok_or_else(|| de::Error::invalid_length(0, &self))?;
        // Bincode reports the end of the bytes as an error.
        let (time, span) = (members.next_element().ok().flatten()).unwrap_or((Time::EPOCH, 0));
        Ok(Id { digest, time, span })
    }
}

#[derive(Default)]
pub(crate) struct Ids {
    /// None until they are loaded, and again after a commit that changed them has failed.
    pub seen: Option<ExpiringSet<Id>>,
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
            seen.shed(account.excess());
            account.set(seen.usage());
        }
    }

    /// Why an item with this id cannot pass, if it cannot. The outer error is the store's.
    pub fn check(&self, id: &Id, now: Time) -> Result<Result<(), Refusal>, Error> {
        let mut is_seen = false;
        if let Some(seen) = &self.seen {
            for id in id.lookups() {
                is_seen |= seen.get(&id, Fingerprint::of(&id), now)?.is_some();
            }
        }
        Ok(if is_seen {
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

pub(crate) type IdStore = Arc<Mutex<Ids>>;

/// A claim on an id, which ends when this is dropped.
pub(crate) struct Hold {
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
    pub(crate) by_name: Mutex<HashMap<String, (IdStore, bool)>>,
    /// One lock for all of them, so that chains which use several cannot deadlock.
    pub(crate) turn: Arc<tokio::sync::Mutex<()>>,
}

impl SharedIdStores {
    pub fn is_used(&self, name: &str) -> bool {
        lock(&self.by_name).contains_key(name)
    }
}

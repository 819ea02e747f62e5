//! A set's pages in the store.

use super::page::{self, Member, StoredMember};
use crate::budget::Generations;
use crate::fingerprint::Fingerprint;
use crate::persistence::{Persistence, Space};
use crate::refusal::guarded;
use crate::{Codec, Error, Key, codec};

/// Where a step keeps its set.
#[derive(Clone)]
pub(crate) struct PageStore {
    owner: String,
    pub(super) persistence: Persistence,
    pub(super) space: Space,
    pub(super) codec: Codec,
    pub(super) generations: Generations,
}

impl PageStore {
    pub fn new(
        owner: &str,
        persistence: &Persistence,
        space: Space,
        codec: Codec,
        generations: &Generations,
    ) -> Self {
        Self {
            owner: owner.into(),
            persistence: persistence.clone(),
            space,
            codec,
            generations: generations.clone(),
        }
    }

    pub(super) fn read_page<K: Key>(&self, id: u64) -> Result<Vec<Member<K>>, Error> {
        let entry = self.entry(id)?;
        let decode = |stored| Ok(self.decode(stored, 1)?.0);
        page::read(&entry)?.iter().map(decode).collect()
    }

    pub(super) fn read_member<K: Key>(&self, id: u64, place: usize) -> Result<Member<K>, Error> {
        let entry = self.entry(id)?;
        let members = page::read(&entry)?;
        let stored = members.get(place).ok_or_else(page::damaged)?;
        Ok(self.decode(stored, 1)?.0)
    }

    fn entry(&self, id: u64) -> Result<Vec<u8>, Error> {
        let entry = self.persistence.get(self.space, id.into())?;
        Ok(entry.ok_or_else(page::damaged)?)
    }

    pub(super) fn decode<K: Key>(
        &self,
        stored: &StoredMember,
        shards: usize,
    ) -> Result<(Member<K>, usize), Error> {
        let key: K = codec::decode(stored.key)
            .map_err(|cause| Error::undecodable(&self.owner, "remembered ids", cause))?;
        let (print, shard) = guarded(|| Ok(Fingerprint::with_shard(&key, shards)))?;
        let (until, flag) = stored.terms()?;
        let member = Member {
            key,
            until,
            print,
            flag,
        };
        Ok((member, shard))
    }
}

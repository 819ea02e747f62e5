//! A set's pages in the store.

use super::page::{self, Member, StoredMember};
use crate::budget::Generations;
use crate::fingerprint::Fingerprint;
use crate::persistence::{Persistence, Space};
use crate::refusal::guarded;
use crate::{Codec, DecodeError, Error, Key, Time, codec};

/// Where a step keeps its set.
#[derive(Clone)]
pub(crate) struct PageStore {
    pub(super) owner: String,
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

    /// A key that cannot be read keeps its place with a copy of another, which has expired.
    pub(super) fn read_page<K: Key>(&self, id: u64) -> Result<Vec<Member<K>>, Error> {
        let entry = self.entry(id)?;
        let decode = |stored| Ok(decode::<K>(stored, 1)?.ok().map(|(member, _)| member));
        let members = page::read(&entry)?;
        let members: Vec<_> = members.iter().map(decode).collect::<Result<_, Error>>()?;
        let Some(any) = members.iter().flatten().next() else {
            return Ok(Vec::new());
        };
        let (key, print) = (any.key.clone(), any.print);
        let filler = || Member {
            key: key.clone(),
            until: Time::MIN,
            print,
            flag: false,
        };
        Ok((members.into_iter().map(|it| it.unwrap_or_else(filler))).collect())
    }

    /// None if its key cannot be read.
    pub(super) fn read_member<K: Key>(
        &self,
        id: u64,
        place: usize,
    ) -> Result<Option<Member<K>>, Error> {
        let entry = self.entry(id)?;
        let members = page::read(&entry)?;
        let stored = members.get(place).ok_or_else(page::damaged)?;
        Ok(decode(stored, 1)?.ok().map(|(member, _)| member))
    }

    fn entry(&self, id: u64) -> Result<Vec<u8>, Error> {
        let entry = self.persistence.get(self.space, id.into())?;
        Ok(entry.ok_or_else(page::damaged)?)
    }
}

/// The member and its shard. The inner error is that of a key which its type cannot read.
pub(super) fn decode<K: Key>(
    stored: &StoredMember,
    shards: usize,
) -> Result<Result<(Member<K>, usize), DecodeError>, Error> {
    let key: K = match codec::decode(stored.key) {
        Ok(key) => key,
        Err(cause) => return Ok(Err(cause)),
    };
    let (print, shard) = guarded(|| Ok(Fingerprint::with_shard(&key, shards)))?;
    let (until, flag) = stored.terms()?;
    let member = Member {
        key,
        until,
        print,
        flag,
    };
    Ok(Ok((member, shard)))
}

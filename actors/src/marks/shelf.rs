//! Marks in the store: loading them at the start, and reading those that sleep.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::page::{self, StoredMark};
use super::{Mark, Marks, Page, number};
use crate::budget::Generations;
use crate::chain::Site;
use crate::fingerprint::Fingerprint;
use crate::persistence::{Persistence, Space};
use crate::refusal::guarded;
use crate::{Codec, Error, Key, Time, codec};

/// Where a step keeps its marks.
#[derive(Clone)]
pub(crate) struct Shelf {
    owner: String,
    persistence: Persistence,
    pub(super) space: Space,
    pub(super) codec: Codec,
    pub(super) generations: Generations,
}

impl Shelf {
    pub fn new(
        owner: &str,
        site: &Site,
        space: Space,
        codec: Codec,
        generations: &Generations,
    ) -> Self {
        Self {
            owner: owner.into(),
            persistence: site.persistence.clone(),
            space,
            codec,
            generations: generations.clone(),
        }
    }

    /// One set of marks for each shard. They all start asleep, since a page that was written with
    /// other shards has keys of several.
    pub fn load<K: Key>(self, shards: usize) -> Result<Vec<Marks<K>>, Error> {
        let next_page = Arc::default();
        let new = |_| Marks {
            shelf: Some(self.clone()),
            next_page: Arc::clone(&next_page),
            ..Marks::in_memory()
        };
        let mut sets: Vec<_> = (0..shards).map(new).collect();
        self.persistence.scan(self.space, 0, |id, entry| {
            let (id, mut latest) = (id as u64, Time::from_millis(i64::MIN));
            for (place, stored) in page::read(entry)?.iter().enumerate() {
                let (mark, shard) = self.decode::<K>(stored, shards)?;
                latest = latest.max(mark.until);
                if !stored.forgotten {
                    sets[shard].index.insert(mark.print, number(id, place));
                }
            }
            // Every shard drops it in the same epoch, so none looks for a page that is gone.
            for set in &mut sets {
                set.expiry.insert((latest, id));
                set.pages.insert(id, Page::new(latest));
            }
            next_page.store(id + 1, Ordering::Relaxed);
            Ok(true)
        })?;
        Ok(sets)
    }

    pub(super) fn read_page<K: Key>(&self, id: u64) -> Result<Vec<Mark<K>>, Error> {
        let entry = self.entry(id)?;
        let decode = |stored| Ok(self.decode(stored, 1)?.0);
        page::read(&entry)?.iter().map(decode).collect()
    }

    pub(super) fn read_mark<K: Key>(&self, id: u64, place: usize) -> Result<Mark<K>, Error> {
        let entry = self.entry(id)?;
        let marks = page::read(&entry)?;
        let stored = marks.get(place).ok_or_else(page::damaged)?;
        Ok(self.decode(stored, 1)?.0)
    }

    fn entry(&self, id: u64) -> Result<Vec<u8>, Error> {
        let entry = self.persistence.get(self.space, id.into())?;
        Ok(entry.ok_or_else(page::damaged)?)
    }

    fn decode<K: Key>(
        &self,
        stored: &StoredMark,
        shards: usize,
    ) -> Result<(Mark<K>, usize), Error> {
        let key: K = codec::decode(stored.key)
            .map_err(|cause| Error::undecodable(&self.owner, "remembered ids", cause))?;
        let (print, shard) = guarded(|| Ok(Fingerprint::with_shard(&key, shards)))?;
        let (until, flag) = stored.terms()?;
        let mark = Mark {
            key,
            until,
            print,
            flag,
        };
        Ok((mark, shard))
    }
}

//! Keys that are remembered for a while: closed groups, and the ids that a validator has seen.
//!
//! The keys are kept in pages of neighbours with the same lifetime, and a page is deleted whole when
//! its last member has expired. So remembering costs one short append, and forgetting nearly nothing.
//! A page that sleeps leaves only its keys' fingerprints in memory.
//!
//! A rare key that its type cannot read back is forgotten. To tell that from a changed type, a
//! page's keys are read back as they are stored until one can be, and those before it are stored as
//! forgotten. So while the type is unchanged, every page that remembers a key has a readable one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::page::{self, Member, PAGE};
use super::store::{PageStore, decode};
use crate::budget::Usage;
use crate::fingerprint::{Fingerprint, Index};
use crate::store::Record;
use crate::{Error, Key, Time};

fn number(page: u64, place: usize) -> u64 {
    page * PAGE as u64 + place as u64
}

fn page_and_place(number: u64) -> (u64, usize) {
    (number / PAGE as u64, number as usize % PAGE)
}

struct Page<K> {
    /// Empty while it sleeps. One that is not in the index has been forgotten.
    members: Vec<Member<K>>,
    /// The memory that they take.
    bytes: usize,
    /// Those before this place have made way for newer ones.
    front: usize,
    until: Time,
    /// Its place in the expiry index, which lags behind `until` while it is filled.
    indexed: Time,
    /// Of its latest member.
    generation: u64,
    has_readable_key: bool,
}

impl<K> Page<K> {
    fn new(until: Time) -> Self {
        Self {
            members: Vec::new(),
            bytes: 0,
            front: 0,
            until,
            indexed: until,
            generation: 0,
            has_readable_key: false,
        }
    }
}

/// A set of keys, each with an expiry and one bit of its owner's.
pub(crate) struct ExpiringSet<K> {
    index: Index,
    pages: BTreeMap<u64, Page<K>>,
    expiry: BTreeSet<(Time, u64)>,
    /// The page being filled, and the lifetime of its members.
    filling: Option<(u64, Duration)>,
    /// Shared by the shards, whose pages are in one space.
    next_page: Arc<AtomicU64>,
    store: Option<PageStore>,
    /// Frames of the page being filled that are not in a record yet.
    unsaved: Vec<u8>,
    /// The stored pages that are awake, oldest first, and the memory of all that are.
    awake: VecDeque<u64>,
    awake_bytes: usize,
}

impl<K: Key> ExpiringSet<K> {
    /// A set that is not stored.
    pub fn in_memory() -> Self {
        Self {
            index: Index::default(),
            pages: BTreeMap::new(),
            expiry: BTreeSet::new(),
            filling: None,
            next_page: Arc::default(),
            store: None,
            unsaved: Vec::new(),
            awake: VecDeque::new(),
            awake_bytes: 0,
        }
    }

    /// One set for each shard. They all start asleep, since a page that was written with
    /// other shards has keys of several.
    pub fn load(store: &PageStore, shards: usize) -> Result<Vec<Self>, Error> {
        let next_page = Arc::default();
        let new = |_| ExpiringSet {
            store: Some(store.clone()),
            next_page: Arc::clone(&next_page),
            ..ExpiringSet::in_memory()
        };
        let mut sets: Vec<_> = (0..shards).map(new).collect();
        let (mut reads_any, mut unreadable) = (false, None);
        store.persistence.scan(store.space, 0, |id, entry| {
            let (id, mut latest) = (id as u64, Time::from_millis(i64::MIN));
            for (place, stored) in page::read(entry)?.iter().enumerate() {
                latest = latest.max(stored.terms()?.0);
                let decoded = decode::<K>(stored, shards)?;
                reads_any |= decoded.is_ok();
                match decoded {
                    _ if stored.forgotten => {}
                    Ok((member, shard)) => {
                        sets[shard].index.insert(member.print, number(id, place))
                    }
                    Err(cause) => unreadable = Some(cause),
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
        if let Some(cause) = unreadable {
            if !reads_any {
                return Err(Error::undecodable(&store.owner, "remembered ids", cause));
            }
            tracing::warn!(step = store.owner, %cause, "ids that cannot be read are forgotten");
        }
        Ok(sets)
    }

    /// How many are held, with up to a page of expired ones.
    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn usage(&self) -> Usage {
        Usage {
            awake: self.awake_bytes,
            indexes: self.index.bytes() + self.pages.len() * 2 * size_of::<Page<K>>(),
        }
    }

    /// Draws into the cache what [`get`](Self::get) will read. In one loop the misses overlap.
    pub fn warm(&self, prints: impl Iterator<Item = Fingerprint>) {
        let matches = prints.map(|print| self.index.numbers(print).count());
        std::hint::black_box(matches.sum::<usize>());
    }

    /// The flag of the key's member, if it has one that lasts beyond `now`.
    #[inline]
    pub fn get(&self, key: &K, print: Fingerprint, now: Time) -> Result<Option<bool>, Error> {
        Ok(self.find(key, print, now)?.map(|(_, flag)| flag))
    }

    #[inline]
    fn find(&self, key: &K, print: Fingerprint, now: Time) -> Result<Option<(u64, bool)>, Error> {
        let flag_of =
            |member: &Member<K>| (now < member.until && member.key == *key).then_some(member.flag);
        for number in self.index.numbers(print) {
            let (id, place) = page_and_place(number);
            let Some(page) = self.pages.get(&id).filter(|page| now < page.until) else {
                continue;
            };
            let flag = match (page.members.get(place), &self.store) {
                (Some(member), _) => flag_of(member),
                (None, Some(store)) => store.read_member(id, place)?.as_ref().and_then(flag_of),
                (None, None) => None,
            };
            if let Some(flag) = flag {
                return Ok(Some((number, flag)));
            }
        }
        Ok(None)
    }

    /// Remembers from `now` a key that is not remembered then. Call [`save`](Self::save) before the
    /// record is committed.
    pub fn insert(
        &mut self,
        (key, print): (&K, Fingerprint),
        flag: bool,
        now: Time,
        lifetime: Duration,
        record: &mut Record,
    ) -> Result<(), Error> {
        let until = now + lifetime;
        let id = match self.filling {
            Some((id, same)) if same == lifetime => id,
            _ => self.begin_page(lifetime, until, record),
        };
        let page = self.pages.get_mut(&id).ok_or_else(page::damaged)?;
        if let Some(store) = &self.store {
            let before = self.unsaved.len();
            page::write_member((key, until, flag), store.codec, &mut self.unsaved)?;
            if !page.has_readable_key {
                page.has_readable_key = page::is_readable::<K>(&self.unsaved[before..]);
                if !page.has_readable_key {
                    self.unsaved.extend(page::forgetting(page.members.len()));
                }
            }
            // The encoded size stands in for whatever the key has on the heap.
            let bytes = size_of::<Member<K>>() + self.unsaved.len() - before;
            (page.bytes, self.awake_bytes) = (page.bytes + bytes, self.awake_bytes + bytes);
            page.generation = store.generations.current();
        }
        self.index.insert(print, number(id, page.members.len()));
        page.until = page.until.max(until);
        page.members.push(Member {
            key: key.clone(),
            until,
            print,
            flag,
        });
        if page.members.len() == PAGE {
            self.save(record);
            self.filling = None;
        }
        Ok(())
    }

    fn begin_page(&mut self, lifetime: Duration, until: Time, record: &mut Record) -> u64 {
        self.save(record);
        let id = self.next_page.fetch_add(1, Ordering::Relaxed);
        self.filling = Some((id, lifetime));
        self.expiry.insert((until, id));
        self.pages.insert(id, Page::new(until));
        self.awake.extend(self.store.is_some().then_some(id));
        id
    }

    /// Forgets the key, and says whether it was remembered at `now`.
    pub fn forget(&mut self, key: &K, now: Time, record: &mut Record) -> Result<bool, Error> {
        let print = Fingerprint::of(key);
        let found = self.find(key, print, now)?;
        Ok(found.is_some_and(|(number, _)| self.remove(print, number, record)))
    }

    fn remove(&mut self, print: Fingerprint, number: u64, record: &mut Record) -> bool {
        let held = self.index.remove(print, number);
        if let Some(store) = self.store.as_ref().filter(|_| held) {
            let (id, place) = page_and_place(number);
            record.append(store.space.key(id), &page::forgetting(place));
        }
        held
    }

    /// Forgets the oldest keys until no more than `most` are held.
    pub fn keep_newest(&mut self, most: usize, record: &mut Record) -> Result<(), Error> {
        while self.index.len() > most
            && let Some((&id, _)) = self.pages.first_key_value()
        {
            let page = self.woken(id)?;
            let place = page.front;
            page.front += 1;
            match page.members.get(place).map(|member| member.print) {
                Some(print) => drop(self.remove(print, number(id, place), record)),
                None => self.drop_page(id, record)?,
            }
        }
        Ok(())
    }

    /// Drops the pages whose members have all expired by `now`.
    pub fn expire(&mut self, now: Time, record: &mut Record) -> Result<(), Error> {
        while let Some(&(indexed, id)) = self.expiry.first()
            && indexed <= now
        {
            self.expiry.pop_first();
            match self.pages.get_mut(&id) {
                Some(page) if page.until > now => {
                    page.indexed = page.until;
                    self.expiry.insert((page.until, id));
                }
                _ => self.drop_page(id, record)?,
            }
        }
        self.index.trim();
        Ok(())
    }

    /// When [`expire`](Self::expire) may next have something to do.
    pub fn next_expiry(&self) -> Time {
        self.expiry.first().map_or(Time::NEVER, |(until, _)| *until)
    }

    pub fn save(&mut self, record: &mut Record) {
        if let (Some(store), Some((id, _)), false) =
            (&self.store, self.filling, self.unsaved.is_empty())
        {
            record.append(store.space.key(id), &self.unsaved);
            self.unsaved.clear();
        }
    }

    /// Puts the oldest pages to sleep, and returns how many of the bytes it could not free.
    pub fn shed(&mut self, mut bytes: usize) -> usize {
        while bytes > 0
            && let (Some(store), Some(&id)) = (&self.store, self.awake.front())
        {
            if let Some(page) = self.pages.get_mut(&id) {
                if !store.generations.is_committed(page.generation) {
                    break;
                }
                page.members = Vec::new();
                self.awake_bytes -= page.bytes;
                bytes = bytes.saturating_sub(std::mem::take(&mut page.bytes));
                self.filling.take_if(|(filling, _)| *filling == id);
            }
            self.awake.pop_front();
        }
        bytes
    }

    /// A page that is read back is about to be dropped, so it is not counted.
    fn woken(&mut self, id: u64) -> Result<&mut Page<K>, Error> {
        let page = self.pages.get_mut(&id).ok_or_else(page::damaged)?;
        if let Some(store) = self.store.as_ref().filter(|_| page.members.is_empty()) {
            page.members = store.read_page(id)?;
        }
        Ok(page)
    }

    fn drop_page(&mut self, id: u64, record: &mut Record) -> Result<(), Error> {
        self.woken(id)?;
        let page = self.pages.remove(&id).ok_or_else(page::damaged)?;
        self.expiry.remove(&(page.indexed, id));
        self.awake_bytes -= page.bytes;
        while (self.awake)
            .pop_front_if(|oldest| !self.pages.contains_key(oldest))
            .is_some()
        {}
        for (place, member) in page.members.iter().enumerate() {
            self.index.remove(member.print, number(id, place));
        }
        if self
            .filling
            .take_if(|(filling, _)| *filling == id)
            .is_some()
        {
            self.unsaved.clear();
        }
        if let Some(store) = &self.store {
            record.delete(store.space.key(id));
        }
        Ok(())
    }
}

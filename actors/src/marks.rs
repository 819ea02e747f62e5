//! Keys that are remembered for a while: closed groups, and the ids that a validator has seen.
//!
//! Marks are stored in pages of neighbours with the same lifetime, and a page is deleted whole when
//! its last mark has expired. So remembering costs one short append, and forgetting nearly nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use foldhash::fast::RandomState;

use crate::persistence::{Persistence, Space};
use crate::store::Record;
use crate::{Codec, Error, Key, Refusal, StoreError, Time, codec};

const PAGE: u64 = 1024;

/// Frames of a page: a key, its [`Mark`], and the number of a mark that was forgotten.
const KEY: u8 = 1;
const MARK: u8 = 2;
const FORGOTTEN: u8 = 3;

#[derive(Clone, Copy)]
struct Mark {
    /// Marks are numbered as they are made. A page's id is the number of its first one.
    number: u64,
    until: Time,
    flag: bool,
}

struct Page<K> {
    /// The keys of marks `front..`. One may have been forgotten or marked again since.
    keys: VecDeque<K>,
    front: u64,
    until: Time,
    /// Its place in the expiry index, which lags behind `until` while it is filled.
    indexed: Time,
}

/// A set of keys, each with an expiry and one bit of its owner's.
pub(crate) struct Marks<K> {
    marks: HashMap<K, Mark, RandomState>,
    pages: BTreeMap<u64, Page<K>>,
    expiry: BTreeSet<(Time, u64)>,
    /// The page being filled, and the lifetime of its marks.
    filling: Option<(u64, Duration)>,
    next: u64,
    stored: Option<(Space, Codec)>,
    /// Frames of the page being filled that are not in a record yet.
    unsaved: Vec<u8>,
}

impl<K: Key> Marks<K> {
    /// Marks that are not stored.
    pub fn in_memory() -> Self {
        Self {
            marks: HashMap::default(),
            pages: BTreeMap::new(),
            expiry: BTreeSet::new(),
            filling: None,
            next: 0,
            stored: None,
            unsaved: Vec::new(),
        }
    }

    pub fn load(
        owner: &str,
        from: &Persistence,
        space: Space,
        codec: Codec,
    ) -> Result<Self, Error> {
        let mut loaded = Self {
            stored: Some((space, codec)),
            ..Self::in_memory()
        };
        from.scan(space, 0, |id, entry| {
            loaded.load_page(owner, id as u64, entry).map(|()| true)
        })?;
        Ok(loaded)
    }

    fn load_page(&mut self, owner: &str, id: u64, entry: &[u8]) -> Result<(), Error> {
        let mut keys = VecDeque::<K>::new();
        let mut latest = Time::from_millis(i64::MIN);
        for frame in codec::frames(entry) {
            match frame? {
                (KEY, key) => {
                    let key = codec::decode(key);
                    keys.push_back(
                        key.map_err(|cause| Error::undecodable(owner, "remembered ids", cause))?,
                    );
                }
                (MARK, mark) => {
                    let (until, flag) = codec::decode_own(mark)?;
                    latest = latest.max(until);
                    if let Some(key) = keys.back() {
                        let number = id + keys.len() as u64 - 1;
                        self.marks.insert(
                            key.clone(),
                            Mark {
                                number,
                                until,
                                flag,
                            },
                        );
                    }
                }
                (FORGOTTEN, number) => {
                    let number: u64 = codec::decode_own(number)?;
                    if let Some(key) = keys.get(number.wrapping_sub(id) as usize) {
                        self.remove_if_current(key, number);
                    }
                }
                _ => {
                    return Err(
                        StoreError::Damaged("a page of ids has an unknown part".into()).into(),
                    );
                }
            }
        }
        self.next = id + keys.len() as u64;
        self.expiry.insert((latest, id));
        self.pages.insert(
            id,
            Page {
                keys,
                front: id,
                until: latest,
                indexed: latest,
            },
        );
        Ok(())
    }

    /// How many are held, with up to a page of expired ones.
    pub fn len(&self) -> usize {
        self.marks.len()
    }

    /// The flag of the key's mark, if it has one that lasts beyond `now`.
    #[inline]
    pub fn get(&self, key: &K, now: Time) -> Option<bool> {
        self.marks
            .get(key)
            .filter(|mark| now < mark.until)
            .map(|mark| mark.flag)
    }

    /// Remembers the key from `now`. Call [`save`](Self::save) before the record is committed.
    pub fn insert(
        &mut self,
        key: &K,
        flag: bool,
        now: Time,
        lifetime: Duration,
        record: &mut Record,
    ) -> Result<(), Refusal> {
        let (number, until) = (self.next, now + lifetime);
        let filling = self
            .filling
            .filter(|&(id, same)| same == lifetime && number - id < PAGE);
        if filling.is_none() {
            self.save(record);
        }
        if let Some((_, codec)) = self.stored {
            codec.frame(KEY, key, &mut self.unsaved)?;
            codec::own_frame(MARK, &(until, flag), &mut self.unsaved);
        }
        let (id, _) = *self.filling.insert(filling.unwrap_or((number, lifetime)));
        let page = self.pages.entry(id).or_insert_with(|| {
            self.expiry.insert((until, id));
            Page {
                keys: VecDeque::new(),
                front: id,
                until,
                indexed: until,
            }
        });
        page.keys.push_back(key.clone());
        page.until = page.until.max(until);
        self.marks.insert(
            key.clone(),
            Mark {
                number,
                until,
                flag,
            },
        );
        self.next += 1;
        Ok(())
    }

    /// Forgets the key, and says whether it was held.
    pub fn forget(&mut self, key: &K, record: &mut Record) -> bool {
        let Some(Mark { number, .. }) = self.marks.remove(key) else {
            return false;
        };
        self.save(record);
        if let (Some((space, _)), Some((&id, _))) =
            (self.stored, self.pages.range(..=number).next_back())
        {
            let mut frame = Vec::new();
            codec::own_frame(FORGOTTEN, &number, &mut frame);
            record.append(space.key(id), &frame);
        }
        true
    }

    /// Forgets the oldest keys until no more than `most` are held.
    pub fn keep_newest(&mut self, most: usize, record: &mut Record) {
        while self.marks.len() > most
            && let Some(mut oldest) = self.pages.first_entry()
        {
            let (id, page) = (*oldest.key(), oldest.get_mut());
            let Some(key) = page.keys.pop_front() else {
                self.drop_page(id, record);
                continue;
            };
            page.front += 1;
            let number = page.front - 1;
            if self
                .marks
                .get(&key)
                .is_some_and(|mark| mark.number == number)
            {
                self.forget(&key, record);
            }
        }
    }

    /// Drops the pages whose marks have all expired by `now`.
    pub fn expire(&mut self, now: Time, record: &mut Record) {
        while let Some(&(indexed, id)) = self.expiry.first()
            && indexed <= now
        {
            self.expiry.pop_first();
            match self.pages.get_mut(&id) {
                Some(page) if page.until > now => {
                    page.indexed = page.until;
                    self.expiry.insert((page.until, id));
                }
                _ => self.drop_page(id, record),
            }
        }
    }

    /// When [`expire`](Self::expire) may next have something to do.
    pub fn next_expiry(&self) -> Time {
        self.expiry.first().map_or(Time::NEVER, |(until, _)| *until)
    }

    pub fn save(&mut self, record: &mut Record) {
        if let (Some((space, _)), Some((id, _)), false) =
            (self.stored, self.filling, self.unsaved.is_empty())
        {
            record.append(space.key(id), &self.unsaved);
            self.unsaved.clear();
        }
    }

    fn drop_page(&mut self, id: u64, record: &mut Record) {
        let Some(page) = self.pages.remove(&id) else {
            return;
        };
        self.expiry.remove(&(page.indexed, id));
        for (number, key) in (page.front..).zip(&page.keys) {
            self.remove_if_current(key, number);
        }
        if self
            .filling
            .take_if(|(filling, _)| *filling == id)
            .is_some()
        {
            self.unsaved.clear();
        }
        if let Some((space, _)) = self.stored {
            record.delete(space.key(id));
        }
    }

    fn remove_if_current(&mut self, key: &K, number: u64) {
        if self
            .marks
            .get(key)
            .is_some_and(|mark| mark.number == number)
        {
            self.marks.remove(key);
        }
    }
}

/// How many marks a stored page holds, expired or not.
pub(crate) fn count_page(entry: &[u8]) -> Result<usize, StoreError> {
    codec::frames(entry).try_fold(0usize, |count, frame| {
        Ok(match frame?.0 {
            MARK => count + 1,
            FORGOTTEN => count.saturating_sub(1),
            _ => count,
        })
    })
}

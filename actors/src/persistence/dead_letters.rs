//! Dead letters in the store.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use tracing::Span;

use super::catalog::Space;
use super::handle::Persistence;
use crate::store::Record;
use crate::{DeadLetter, Error, StoreError, codec};

const ABOUT: u8 = 1;
const PAYLOAD: u8 = 2;
/// The entry that keeps the ids of removed letters from being used again.
const COUNTER: u64 = 0;

/// The part of `ids` that letters can have.
pub(crate) fn existing_ids(ids: Range<u64>) -> Range<u64> {
    ids.start.max(COUNTER + 1)..ids.end
}

impl DeadLetter {
    /// A visitor that gathers the oldest `most` letters with an id below the end of `ids`.
    pub(crate) fn collector(
        ids: &Range<u64>,
        most: usize,
        letters: &mut Vec<Self>,
    ) -> impl FnMut(u128, &[u8]) -> Result<bool, Error> {
        move |id, entry| {
            let wanted = id < ids.end.into() && letters.len() < most;
            if wanted {
                letters.push(Self::read(entry)?);
            }
            Ok(wanted)
        }
    }

    fn read(entry: &[u8]) -> Result<Self, StoreError> {
        let about: Self = codec::decode_own(codec::find_frame(entry, ABOUT)?)?;
        Ok(Self {
            payload: codec::find_frame(entry, PAYLOAD)?.to_vec(),
            ..about
        })
    }
}

/// One chain's dead letters. They live in the store only, so they cost no memory.
#[derive(Clone)]
pub(crate) struct DeadLetters {
    persistence: Persistence,
    space: Space,
    next: Arc<AtomicU64>,
    count: Arc<AtomicI64>,
    /// What the epoch under way adds to the count.
    change: Arc<AtomicI64>,
    /// The engine's. A listener's thread is not within it, and an id means nothing without it.
    span: Span,
}

impl DeadLetters {
    pub fn load(persistence: Persistence, space: Space, span: Span) -> Result<Self, Error> {
        let (mut next, mut count) = (1, 0);
        persistence.scan(space, 0, |id, entry| {
            next = match id as u64 {
                COUNTER => codec::decode_own(codec::find_frame(entry, ABOUT)?)?,
                id => next.max(id + 1),
            };
            count += i64::from(id as u64 != COUNTER);
            Ok(true)
        })?;
        Ok(Self {
            persistence,
            space,
            next: Arc::new(next.into()),
            count: Arc::new(count.into()),
            change: Arc::default(),
            span,
        })
    }

    /// The id that the next one will get.
    pub fn next_id(&self) -> u64 {
        self.next.load(Ordering::Relaxed)
    }

    pub fn add(&self, mut letter: DeadLetter, record: &mut Record) {
        letter.id = self.next.fetch_add(1, Ordering::Relaxed);
        self.change.fetch_add(1, Ordering::Relaxed);
        let _within = self.span.enter();
        tracing::warn!(id = letter.id, origin = ?letter.origin, cause = %letter.refusal, "dead letter");
        let mut entry = Vec::new();
        codec::own_frame(ABOUT, &letter, &mut entry);
        codec::raw_frame(PAYLOAD, &letter.payload, &mut entry);
        record.put(self.space.key(letter.id), &entry);
    }

    pub fn remove(&self, id: u64, record: &mut Record) {
        self.change.fetch_sub(1, Ordering::Relaxed);
        record.delete(self.space.key(id));
        let mut counter = Vec::new();
        codec::own_frame(ABOUT, &self.next_id(), &mut counter);
        record.put(self.space.key(COUNTER), &counter);
    }

    /// Removes those that are committed.
    pub fn remove_all(&self, ids: Range<u64>, record: &mut Record) -> Result<(), Error> {
        let ids = existing_ids(ids);
        self.persistence
            .scan(self.space, ids.start.into(), |id, _| {
                Ok(ids
                    .contains(&(id as u64))
                    .then(|| self.remove(id as u64, record))
                    .is_some())
            })
    }

    /// The oldest `most` of those with an id in `ids`.
    pub async fn list(&self, ids: Range<u64>, most: usize) -> Result<Vec<DeadLetter>, Error> {
        self.persistence.committed().await?;
        let (ids, mut letters) = (existing_ids(ids), Vec::new());
        self.persistence.scan(
            self.space,
            ids.start.into(),
            DeadLetter::collector(&ids, most, &mut letters),
        )?;
        Ok(letters)
    }

    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed).try_into().unwrap_or(0)
    }

    /// What brings the count up to date once the epoch that is ending has been committed.
    pub fn recount(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let change = self.change.swap(0, Ordering::Relaxed);
        (change != 0).then(|| {
            let count = self.count.clone();
            Box::new(move || _ = count.fetch_add(change, Ordering::Relaxed)) as _
        })
    }

    /// For a listener, which retries its commits until they work, so its letters count at once.
    pub fn outside_epochs(&self) -> Self {
        Self {
            change: self.count.clone(),
            ..self.clone()
        }
    }
}

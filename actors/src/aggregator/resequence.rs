//! The policy that passes each key's items on in the order of their indexes.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::selected::Selector;
use super::standard::KeyOf;
use super::tally::MOST_MISSING;
use super::{Aggregator, Selected};
use crate::{Aggregation, Closing, Code, Data, Key, Missing, Policy, Reason, Refusal, Slot, Time};

const DEFAULT_EVICTION: Duration = Duration::from_secs(24 * 60 * 60);

/// The [`Policy`] of [`Aggregator::resequence`].
pub struct Resequence<T, K> {
    key: KeyOf<T, K>,
    index: Selector<T, u64>,
    first_index: u64,
    timeout: Duration,
    eviction: Duration,
}

impl<T, K> std::fmt::Debug for Resequence<T, K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Resequence").finish_non_exhaustive()
    }
}

impl<T: Data, K: Key> Aggregator<Resequence<T, K>> {
    /// Passes each key's items on in the order of their indexes, each as soon as those before it
    /// have gone. A complete release is a run of items that follow each other.
    ///
    /// An item that has waited for `timeout` goes, with all that wait before it. Each run of absent
    /// indexes is then a partial release with no items, whose `size` counts them and whose `missing`
    /// names them. An index that is waiting is refused as a duplicate, and one that has been passed
    /// as [`OutOfOrder`](Code::OutOfOrder).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use gatherer_actors::{Aggregator, Engine};
    /// #[derive(Clone, serde::Serialize, serde::Deserialize)]
    /// struct Entry { account: u64, number: u64 }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let engine = Engine::in_memory();
    /// let timeout = Duration::from_secs(10);
    /// let entries = Aggregator::resequence("entries", |it: &Entry| it.account, |it| it.number, timeout)
    ///     .on_complete(|run| async move { println!("post {} entries", run.body.len()) })
    ///     .on_partial(|gap| async move { println!("never came: {:?}", gap.aggregation.missing) })
    ///     .start(&engine)
    ///     .await?;
    ///
    /// entries.send(Entry { account: 7, number: 1 }).await?; // waits
    /// entries.send(Entry { account: 7, number: 0 }).await?; // both go
    /// # Ok(()) }
    /// ```
    pub fn resequence<S: Selected<u64>>(
        name: impl Into<String>,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        index: impl Fn(&T) -> S + Send + Sync + 'static,
        timeout: Duration,
    ) -> Self {
        Self::try_resequence(name, move |item| Ok(key(item)), index, timeout)
    }

    /// Like [`resequence`](Self::resequence), where an item may have no key.
    pub fn try_resequence<S: Selected<u64>>(
        name: impl Into<String>,
        key: impl Fn(&T) -> Result<K, Refusal> + Send + Sync + 'static,
        index: impl Fn(&T) -> S + Send + Sync + 'static,
        timeout: Duration,
    ) -> Self {
        let policy = Resequence {
            key: Box::new(key),
            index: Box::new(move |item| index(item).selected()),
            first_index: 0,
            timeout,
            eviction: DEFAULT_EVICTION,
        };
        Self::new(name, policy)
    }

    /// The index of each key's first item; 0 by default.
    pub fn first_index(mut self, index: u64) -> Self {
        self.policy.first_index = index;
        self
    }

    /// How long a key with nothing waiting keeps its place; a day by default, and `Duration::MAX`
    /// is for ever. After that it starts again from the first index.
    pub fn eviction(mut self, eviction: Duration) -> Self {
        self.policy.eviction = eviction;
        self
    }
}

/// One key's place in its sequence, and the items that are ahead of it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Waiting<T> {
    next: u64,
    items: BTreeMap<u64, T>,
    /// Each item's deadline and index, in order of arrival. The first is always still waiting.
    deadlines: VecDeque<(Time, u64)>,
}

#[derive(Serialize, Deserialize)]
pub enum Change<T> {
    /// The item with this index waits until this time.
    Wait(u64, Time, T),
    /// All before this index have gone.
    Pass(u64),
}

impl<T> Waiting<T> {
    fn pass(&mut self, next: u64) -> Vec<T> {
        self.next = next;
        while (self.deadlines.pop_front_if(|(_, index)| *index < next)).is_some() {}
        let passed = || {
            Some(
                self.items
                    .first_entry()
                    .filter(|it| *it.key() < next)?
                    .remove(),
            )
        };
        std::iter::from_fn(passed).collect()
    }

    /// The first index from this one that is not waiting.
    fn end_of_run(&self, first: u64) -> u64 {
        let indexes = self.items.range(first..).map(|(index, _)| *index);
        first + indexes.zip(first..).take_while(|(a, b)| a == b).count() as u64
    }
}

impl<T: Data, K: Key> Resequence<T, K> {
    fn index_of(&self, item: &T) -> Result<u64, Refusal> {
        let first = self.first_index;
        let cause = match (self.index)(item)? {
            Some(index) if (first..u64::MAX).contains(&index) => return Ok(index),
            Some(u64::MAX) => format!("the index {} is too large", u64::MAX),
            Some(index) => format!("the index is {index}, and `first_index` is {first}"),
            None => "the item has no index".into(),
        };
        Err(Refusal::new(Code::UnexpectedPart, cause))
    }

    /// Releases `first`, if there is one, and the waiting items that follow on from `index`.
    fn release_run(group: &mut Slot<'_, Self>, first: Option<T>, index: u64) {
        let Some(end) = group.state().map(|waiting| waiting.end_of_run(index)) else {
            return;
        };
        let rest = group.take(&Change::Pass(end), |waiting| waiting.pass(end));
        let run = Vec::from_iter(first.into_iter().chain(rest.into_iter().flatten()));
        let count = run.len() as u64;
        group.emit(run, count, Reason::Sequence);
    }

    /// Releases the waiting items up to the index `last`, and names the gaps between them.
    fn give_up(&self, group: &mut Slot<'_, Self>, last: u64, reason: Reason) {
        while let Some(waiting) = group.state()
            && let Some((&first, _)) = waiting.items.first_key_value()
            && first <= last
            && let Some(ending) = group.ending(0, reason)
        {
            let absent = waiting.next..first;
            let gap = Aggregation {
                complete: false,
                size: Some(absent.end - absent.start),
                missing: absent.take(MOST_MISSING).map(Missing::Index).collect(),
                ..ending
            };
            group.emit_as(Vec::new(), gap);
            Self::release_run(group, None, first);
        }
        self.settle(group);
    }

    /// Sets the count and the deadline after a change.
    fn settle(&self, group: &mut Slot<'_, Self>) {
        let Some(waiting) = group.state() else {
            return;
        };
        match waiting.deadlines.front() {
            Some(&(deadline, _)) => {
                group.set_count(waiting.items.len() as u64);
                group.set_deadline(Some((deadline, Reason::Timeout)));
            }
            None if self.eviction.is_zero() => group.discard(),
            None => group.rest(group.now() + self.eviction),
        }
    }
}

impl<T: Data, K: Key> Policy for Resequence<T, K> {
    type Item = T;
    type Key = K;
    type State = Waiting<T>;
    type Change = Change<T>;
    type Output = Vec<T>;

    const FINISHES_SAFELY: bool = true;
    const APPLIES_SAFELY: bool = true;

    fn key(&self, item: &T) -> Result<K, Refusal> {
        (self.key)(item)
    }

    fn receive(&self, group: &mut Slot<'_, Self>, item: &mut T) -> Result<(), Refusal> {
        self.receive_owned(group, item.clone())
    }

    fn receive_owned(&self, group: &mut Slot<'_, Self>, item: T) -> Result<(), Refusal> {
        let index = self.index_of(&item)?;
        let next = group.state().map_or(self.first_index, |it| it.next);
        if index < next {
            let cause = format!("the index {index} has been passed, and the next is {next}");
            return Err(Refusal::new(Code::OutOfOrder, cause));
        }
        match group.state() {
            Some(waiting) if waiting.items.contains_key(&index) => {
                let cause = format!("the index {index} is already waiting");
                return Err(Refusal::new(Code::DuplicateMessage, cause));
            }
            Some(_) => {}
            None => group.open(Waiting {
                next,
                items: BTreeMap::new(),
                deadlines: VecDeque::new(),
            })?,
        }
        if index == next {
            group.resume();
            Self::release_run(group, Some(item), index + 1);
        } else {
            group.add(Change::Wait(index, group.now() + self.timeout, item))?;
            group.resume();
        }
        self.settle(group);
        Ok(())
    }

    fn on_deadline(&self, group: &mut Slot<'_, Self>, reason: Reason) {
        let deadlines = group.state().into_iter().flat_map(|it| &it.deadlines);
        let due = deadlines.take_while(|(deadline, _)| *deadline <= group.due());
        let last = due.map(|(_, index)| *index).max();
        self.give_up(group, last.unwrap_or(0), reason);
    }

    fn on_flush(&self, group: &mut Slot<'_, Self>) {
        self.give_up(group, u64::MAX, Reason::Flush);
    }

    fn apply(&self, waiting: &mut Waiting<T>, change: Change<T>) {
        match change {
            Change::Wait(index, deadline, item) => {
                waiting.items.insert(index, item);
                waiting.deadlines.push_back((deadline, index));
            }
            Change::Pass(next) => drop(waiting.pass(next)),
        }
    }

    fn closing(&self, waiting: &Waiting<T>, _: Option<u64>, _: Reason) -> Closing {
        let last = waiting.items.last_key_value().map_or(0, |(last, _)| *last);
        let absent = (waiting.next..last).filter(|index| !waiting.items.contains_key(index));
        Closing {
            missing: absent.take(MOST_MISSING).map(Missing::Index).collect(),
            ..Closing::complete()
        }
    }

    fn finish(&self, waiting: Waiting<T>) -> Vec<T> {
        waiting.items.into_values().collect()
    }

    fn problems(&self) -> Vec<String> {
        Vec::from_iter((self.timeout.is_zero()).then(|| "`timeout` must be positive".into()))
    }
}

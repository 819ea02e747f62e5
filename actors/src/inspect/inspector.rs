//! Reading a store without its program, and without disturbing an engine that runs on it.

use std::fmt;
use std::ops::RangeBounds;
use std::path::Path;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::chain::{position_id, read_position, stored_replay_time};
use crate::intervention::range_of;
use crate::persistence::{CATALOG, Role, Space, SpaceName, existing_ids, scan_space};
use crate::store::{LmdbStore, MemoryStore, Record, Snapshot, Store};
use crate::{DeadLetter, Engine, Error, OpenGroup, Time};

/// A store as it stood at one commit. It needs none of the types that were stored.
///
/// The store cannot reuse space while an inspector is open, so drop it soon.
///
/// ```
/// # use gatherer_actors::{Aggregator, Engine};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let state = tempfile::tempdir()?;
/// let engine = Engine::open(&state)?;
/// let orders = Aggregator::groups("orders", |order: &u32| *order).max_size(2).start(&engine).await?;
/// orders.send(7).await?;
///
/// let store = engine.inspect()?; // from another process: `Inspector::open(state)`
/// let open = store.open_groups("orders", 10)?;
/// assert_eq!((open[0].key::<u32>()?, open[0].aggregation.count), (7, 1));
/// # Ok(()) }
/// ```
pub struct Inspector {
    snapshot: Box<dyn Snapshot>,
    pub(super) catalog: Vec<(SpaceName, Space)>,
}

impl Inspector {
    /// Reads the store in `directory`. An engine in another process may be running on it; for one
    /// in this process, use [`Engine::inspect`].
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, Error> {
        Self::of(LmdbStore::snapshot_of(directory)?)
    }

    fn of(snapshot: Box<dyn Snapshot>) -> Result<Self, Error> {
        let (mut inspector, mut catalog) = (
            Self {
                snapshot,
                catalog: Vec::new(),
            },
            Vec::new(),
        );
        inspector.scan(CATALOG, 0, |id, entry| {
            catalog.push(SpaceName::read(id, entry)?);
            Ok(true)
        })?;
        inspector.catalog = catalog;
        Ok(inspector)
    }

    /// The names of the stored aggregators and chains.
    pub fn chains(&self) -> Vec<String> {
        let chains = self
            .catalog
            .iter()
            .filter(|(name, _)| name.role == Role::DeadLetters);
        chains.map(|(name, _)| name.chain.clone()).collect()
    }

    /// The chain's clock, if it runs under [`replay`](crate::Chain::replay).
    pub fn replay_time(&self, chain: &str) -> Result<Option<Time>, Error> {
        Ok(self
            .entry(chain, &Role::Clock, 0)?
            .map(|entry| stored_replay_time(&entry))
            .transpose()?
            .flatten())
    }

    /// What [`Handle::position`](crate::Handle::position) would give.
    pub fn position<P: DeserializeOwned>(
        &self,
        chain: &str,
        source: &str,
    ) -> Result<Option<P>, Error> {
        self.entry(chain, &Role::Positions, position_id(source))?
            .map(|entry| read_position(chain, &entry))
            .transpose()
    }

    /// The oldest `most` open groups of each of the chain's aggregators, oldest first.
    pub fn open_groups(&self, chain: &str, most: usize) -> Result<Vec<OpenGroup>, Error> {
        let mut groups = Vec::new();
        for (name, space) in self.spaces(chain, &Role::Groups) {
            let end = groups.len().saturating_add(most);
            self.scan(space, 0, |number, entry| {
                let group = OpenGroup::read(&name.step, number as u64, entry, false)?;
                groups.extend(Some(group).filter(|group| !group.is_resting));
                Ok(groups.len() < end)
            })?;
            groups.truncate(end);
        }
        groups.sort_by_key(|group| group.aggregation.first_arrival);
        Ok(groups)
    }

    /// The open group with this id, with its [`contents`](OpenGroup::contents). Under the default
    /// codec, a batch or a group also says what it is missing.
    pub fn group(&self, chain: &str, id: Uuid) -> Result<Option<OpenGroup>, Error> {
        let mut found = None;
        for (name, space) in self.spaces(chain, &Role::Groups) {
            self.scan(space, 0, |number, entry| {
                if OpenGroup::read(&name.step, number as u64, entry, false)?
                    .aggregation
                    .id
                    == id
                {
                    found = Some(
                        OpenGroup::read(&name.step, number as u64, entry, true)?.with_missing(),
                    );
                }
                Ok(found.is_none())
            })?;
        }
        Ok(found.filter(|group| !group.is_resting))
    }

    /// A store that holds this one group and its chain's clock, and nothing else. Start the chain on
    /// it, with a clock before the group's deadline, to see the group through the chain's own code.
    pub fn extract(&self, chain: &str, group: &OpenGroup) -> Result<MemoryStore, Error> {
        let mut record = Record::default();
        let mut copy = |space: Space, ids: std::ops::RangeInclusive<u128>| {
            self.scan(space, *ids.start(), |id, entry| {
                ids.contains(&id).then(|| record.put(space.key(id), entry));
                Ok(id < *ids.end())
            })
        };
        copy(CATALOG, 0..=u128::MAX)?;
        self.spaces(chain, &Role::Clock)
            .try_for_each(|(_, space)| copy(space, 0..=0))?;
        for (_, space) in self
            .spaces(chain, &Role::Groups)
            .filter(|(name, _)| name.step == group.step)
        {
            copy(space, group.number.into()..=group.number.into())?;
        }
        let store = MemoryStore::default();
        store.append(&[record])?;
        Ok(store)
    }

    /// The oldest `most` dead letters with an id in `ids`; `..` is all of them.
    pub fn dead_letters(
        &self,
        chain: &str,
        ids: impl RangeBounds<u64>,
        most: usize,
    ) -> Result<Vec<DeadLetter>, Error> {
        let (ids, mut letters) = (existing_ids(range_of(ids)), Vec::new());
        for (_, space) in self.spaces(chain, &Role::DeadLetters) {
            self.scan(
                space,
                ids.start.into(),
                DeadLetter::collector(&ids, most, &mut letters),
            )?;
        }
        Ok(letters)
    }

    fn spaces<'a>(
        &'a self,
        chain: &'a str,
        role: &'a Role,
    ) -> impl Iterator<Item = (&'a SpaceName, Space)> {
        let named = self
            .catalog
            .iter()
            .filter(move |(name, _)| name.chain == chain && name.role == *role);
        named.map(|(name, space)| (name, *space))
    }

    /// An entry of a space that belongs to the whole chain.
    pub(super) fn entry(
        &self,
        chain: &str,
        role: &Role,
        id: u128,
    ) -> Result<Option<Vec<u8>>, Error> {
        let mut found = None;
        for (_, space) in self
            .spaces(chain, role)
            .filter(|(name, _)| name.step.is_empty())
        {
            self.scan(space, id, |first, entry| {
                found = (first == id).then(|| entry.to_vec());
                Ok(false)
            })?;
        }
        Ok(found)
    }

    pub(super) fn scan(
        &self,
        space: Space,
        from: u128,
        visit: impl FnMut(u128, &[u8]) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        scan_space(space, from, visit, |from, visit| {
            self.snapshot.scan(from, visit)
        })
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector")
            .field("chains", &self.chains())
            .finish_non_exhaustive()
    }
}

impl Engine {
    /// The engine's store as it stands. Chains in memory are not in it.
    pub fn inspect(&self) -> Result<Inspector, Error> {
        Inspector::of(self.runtime().store()?.with(Store::snapshot)?)
    }

    /// Copies the engine's store, as it stands at one commit, into a new or empty directory. It
    /// blocks the calling thread, and not the engine.
    pub fn back_up(&self, to: impl AsRef<Path>) -> Result<(), Error> {
        Ok(self
            .runtime()
            .store()?
            .with(|store| store.back_up(to.as_ref()))?)
    }
}

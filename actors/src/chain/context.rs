//! What a running chain offers its stages.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, OnceLock};

use super::control::Controller;
use super::ledger::Ledger;
use super::progress::Hold;
use super::settings::Settings;
use crate::clock::Clock;
use crate::listener::{ListenerControl, Room, segment};
use crate::persistence::{DeadLetters, Persistence, Role, Space, SpaceName};
use crate::runtime::Runtime;
use crate::store::Record;
use crate::wakeup::Wakeup;
use crate::{Codec, Error, Time};

pub(crate) struct ChainContext {
    pub chain: String,
    pub runtime: Arc<Runtime>,
    pub persistence: Persistence,
    /// If not, only dead letters are encoded, and `persistence` is in memory.
    pub durable: bool,
    pub codec: Codec,
    pub dead_letters: DeadLetters,
    pub wakeup: Arc<Wakeup>,
    /// What timers wait on. There is none when the items drive the clock.
    pub timers: Option<Clock>,
    /// The sources that have partitions.
    pub partitioned: Vec<Arc<Hold>>,
    /// Firing later deadlines than this, or taking more items than this, in one epoch could
    /// activate too many passivated groups.
    pub horizon: Cell<Time>,
    pub activation_limit: Cell<usize>,
    epochs: Cell<u64>,
    pub listeners: RefCell<Vec<ListenerControl>>,
    pub ledger: RefCell<Ledger>,
    /// Set once the chain has loaded, for actors of its own that send it requests.
    pub controller: Arc<OnceLock<Controller>>,
    claimed: RefCell<Vec<SpaceName>>,
}

impl ChainContext {
    pub async fn new(
        chain: &str,
        runtime: Arc<Runtime>,
        settings: &Settings,
        replay: bool,
    ) -> Result<Self, Error> {
        let durable = runtime.durable().await?.filter(|_| !settings.in_memory);
        let persistence = match &durable {
            Some(durable) => durable.clone(),
            None => runtime.volatile().await?,
        };
        persistence.committed().await?;
        let name = SpaceName::new(chain, "", Role::DeadLetters);
        let space = persistence.space(name).await?;
        Ok(Self {
            chain: chain.into(),
            durable: durable.is_some(),
            codec: settings.codec,
            dead_letters: DeadLetters::load(persistence.clone(), space, runtime.span.clone())?,
            persistence,
            wakeup: Arc::default(),
            timers: (!replay).then(|| runtime.clock.clone()),
            partitioned: Hold::partitioned(&settings.holds),
            runtime,
            horizon: Cell::new(Time::NEVER),
            activation_limit: Cell::new(usize::MAX),
            epochs: Cell::new(0),
            listeners: RefCell::default(),
            ledger: RefCell::default(),
            controller: Arc::default(),
            claimed: RefCell::default(),
        })
    }

    pub fn next_serial(&self) -> u64 {
        self.epochs.update(|epochs| epochs + 1);
        self.epochs.get()
    }

    /// Whether the store or a listener is so full that senders wait or are refused.
    pub fn turns_senders_away(&self) -> bool {
        self.persistence.store.fullness().is_some()
            || !matches!(Room::of(&self.listeners.borrow()), Room::For(1..))
    }

    /// A chain in memory keeps the counts that it has.
    pub async fn load_ledger(&self) -> Result<(), Error> {
        if let Some(space) = self.claim("", Role::Counts).await? {
            self.ledger.replace(Ledger::load(&self.persistence, space)?);
        }
        Ok(())
    }

    /// The space for this part of a step's state, unless the chain is in memory.
    pub async fn claim(&self, step: &str, role: Role) -> Result<Option<Space>, Error> {
        if !self.durable {
            return Ok(None);
        }
        let name = SpaceName::new(&self.chain, step, role);
        let space = self.persistence.space(name.clone()).await?;
        if !self.claimed.borrow().contains(&name) {
            self.claimed.borrow_mut().push(name);
        }
        Ok(Some(space))
    }

    /// Refuses to run beside stored items that no step has claimed, unless their step is abandoned.
    pub async fn account_for_leftovers(&self, abandoned: &[String]) -> Result<(), Error> {
        let Some(disk) = self.runtime.durable().await? else {
            return Ok(());
        };
        disk.committed().await?;
        let mut deletions = Record::default();
        for (name, space) in disk.spaces_of(&self.chain).await {
            if name.step.is_empty() || self.claimed.borrow().contains(&name) {
                continue;
            }
            let abandon = abandoned.contains(&name.step);
            let mut entries = 0;
            let is_outbox = matches!(name.role, Role::Outbox { .. });
            disk.scan(space, 0, |id, _| {
                // An outbox's cursor is nobody's data.
                entries += usize::from(abandon || !is_outbox || segment::is_segment(id));
                if abandon {
                    deletions.delete(space.key(id));
                }
                Ok(true)
            })?;
            let step = &name.step;
            let held = match name.role {
                _ if entries == 0 => continue,
                _ if abandon => {
                    tracing::warn!(step, role = ?name.role, entries, "deleting the state of an abandoned step");
                    continue;
                }
                Role::Groups => format!("{entries} open groups"),
                Role::Outbox { listener } => {
                    format!("releases that `{listener}` has not acknowledged")
                }
                Role::Queue => format!("{entries} queued events"),
                Role::ClosedIds | Role::SeenIds => {
                    tracing::warn!(
                        step,
                        "the store holds ids that this step remembered, and the step is gone"
                    );
                    continue;
                }
                Role::Clock
                | Role::Positions
                | Role::DeadLetters
                | Role::Subscriptions
                | Role::QueueIndex
                | Role::Counts
                | Role::Watermark
                | Role::Interventions => continue,
            };
            return Err(Error::Orphaned {
                name: self.chain.clone(),
                step: step.clone(),
                held,
            });
        }
        if !deletions.is_empty() {
            disk.write(deletions).await?;
        }
        Ok(())
    }
}

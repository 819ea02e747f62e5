//! What a running chain offers its stages.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

use super::Controller;
use crate::clock::Clock;
use crate::dead_letter::DeadLetters;
use crate::engine::Core;
use crate::listener::OutboxControl;
use crate::persistence::{Lane, Persistence, Role, Space, SpaceName};
use crate::store::Record;
use crate::{Codec, Error, Time};

/// Wakes a chain's driver from any thread.
#[derive(Default)]
pub(crate) struct Bell {
    notify: Notify,
    tick: AtomicBool,
    tick_when_drained: AtomicBool,
    /// What the driver found when it last looked for room.
    pub is_full: AtomicBool,
}

impl Bell {
    pub fn ring(&self) {
        self.notify.notify_one();
    }

    /// Asks for an epoch even if no input waits, because something is due.
    pub fn ask_for_tick(&self) {
        self.tick.store(true, Ordering::Release);
        self.ring();
    }

    /// Asks for an epoch once a listener has emptied its backlog.
    pub fn ask_for_tick_when_drained(&self) {
        self.tick_when_drained.store(true, Ordering::SeqCst);
    }

    pub fn drained(&self) {
        if self.tick_when_drained.load(Ordering::SeqCst)
            && self.tick_when_drained.swap(false, Ordering::SeqCst)
        {
            self.ask_for_tick();
        }
    }

    pub fn take_tick(&self) -> bool {
        self.tick.swap(false, Ordering::AcqRel)
    }

    pub async fn rung(&self) {
        self.notify.notified().await;
    }
}

pub(crate) struct Site {
    pub chain: String,
    pub core: Arc<Core>,
    pub persistence: Persistence,
    /// If not, only dead letters are encoded, and `persistence` is in memory.
    pub durable: bool,
    pub codec: Codec,
    pub dead_letters: DeadLetters,
    pub bell: Arc<Bell>,
    /// What timers wait on. There is none when the items drive the clock.
    pub timers: Option<Clock>,
    /// An epoch that went past this time would wake too many sleeping groups at once.
    pub horizon: Cell<Time>,
    pub outboxes: RefCell<Vec<OutboxControl>>,
    pub ledger: RefCell<super::Ledger>,
    /// Set once the chain has loaded, for actors of its own that send it requests.
    pub controller: Arc<OnceLock<Controller>>,
    claimed: RefCell<Vec<SpaceName>>,
}

impl Site {
    pub async fn new(
        chain: &str,
        core: Arc<Core>,
        settings: &super::Settings,
        replay: bool,
    ) -> Result<Self, Error> {
        let durable = core.durable().await?.filter(|_| !settings.in_memory);
        let persistence = match &durable {
            Some(durable) => durable.clone(),
            None => core.volatile().await?,
        };
        persistence.catch_up().await?;
        let name = SpaceName {
            chain: chain.into(),
            step: String::new(),
            role: Role::DeadLetters,
        };
        let space = persistence.space(name).await?;
        Ok(Self {
            chain: chain.into(),
            durable: durable.is_some(),
            codec: settings.codec,
            dead_letters: DeadLetters::load(persistence.clone(), space)?,
            persistence,
            bell: Arc::default(),
            timers: (!replay).then(|| core.clock.clone()),
            core,
            horizon: Cell::new(Time::NEVER),
            outboxes: RefCell::default(),
            ledger: RefCell::default(),
            controller: Arc::default(),
            claimed: RefCell::default(),
        })
    }

    /// The space for this part of a step's state, unless the chain is in memory.
    pub async fn claim(&self, step: &str, role: Role) -> Result<Option<Space>, Error> {
        if !self.durable {
            return Ok(None);
        }
        let name = SpaceName {
            chain: self.chain.clone(),
            step: step.into(),
            role,
        };
        let space = self.persistence.space(name.clone()).await?;
        if !self.claimed.borrow().contains(&name) {
            self.claimed.borrow_mut().push(name);
        }
        Ok(Some(space))
    }

    /// Refuses to run beside stored items that no step has claimed, unless their step is abandoned.
    pub async fn account_for_leftovers(&self, abandoned: &[String]) -> Result<(), Error> {
        let Some(disk) = self.core.durable().await? else {
            return Ok(());
        };
        disk.catch_up().await?;
        let mut deletions = Record::default();
        for (name, space) in disk.spaces_of(&self.chain).await {
            if name.step.is_empty() || self.claimed.borrow().contains(&name) {
                continue;
            }
            let abandon = abandoned.contains(&name.step);
            let mut entries = 0;
            // An outbox's entry 0 is its cursor, which is nobody's data.
            let first = u128::from(!abandon && matches!(name.role, Role::Outbox { .. }));
            disk.scan(space, first, |id, _| {
                entries += 1;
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
                | Role::Interventions => continue,
            };
            return Err(Error::Orphaned {
                name: self.chain.clone(),
                step: step.clone(),
                held,
            });
        }
        if !deletions.is_empty() {
            disk.commit(deletions, &Lane::default()).done().await?;
        }
        Ok(())
    }
}

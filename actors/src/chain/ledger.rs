//! What each step has done, counted in the commits that did it.

use std::collections::BTreeMap;

use crate::persistence::{Persistence, Space};
use crate::store::Record;
use crate::{Counts, Error, StoreError, codec};

const COUNTS: u8 = 1;

/// A chain's counts, by step.
#[derive(Default)]
pub(crate) struct Ledger {
    steps: BTreeMap<String, Counts>,
    space: Option<Space>,
    changed: bool,
}

impl Ledger {
    pub fn read(entry: &[u8]) -> Result<BTreeMap<String, Counts>, StoreError> {
        codec::read_own(entry, COUNTS)
    }

    pub fn load(persistence: &Persistence, space: Space) -> Result<Self, Error> {
        let steps = persistence.read(space, 0, |entry| Ok(Self::read(entry)?))?;
        Ok(Self {
            steps: steps.unwrap_or_default(),
            space: Some(space),
            changed: false,
        })
    }

    pub fn add(&mut self, step: &str, counts: Counts) {
        if counts != Counts::default() {
            self.steps.entry(step.into()).or_default().add(counts);
            self.changed = true;
        }
    }

    pub fn of(&self, step: &str) -> Counts {
        self.steps.get(step).cloned().unwrap_or_default()
    }

    pub fn save(&mut self, record: &mut Record) {
        if let Some(space) = self.space.filter(|_| std::mem::take(&mut self.changed)) {
            record.put(space.key(0u8), &codec::own_entry(COUNTS, &self.steps));
        }
    }
}

//! What each step has done, counted in the commits that did it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Site;
use crate::persistence::{Role, Space};
use crate::store::Record;
use crate::{Code, Error, Reason, Refusal, StoreError, codec};

const COUNTS: u8 = 1;

/// What a step has done since its store was new.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Items that it took or let pass.
    pub accepted: u64,
    /// Items that it turned away, by code.
    pub refused: BTreeMap<Code, u64>,
    /// Releases, by what closed them.
    pub released: BTreeMap<Reason, u64>,
    /// Items in groups that an operator discarded.
    pub discarded: u64,
}

impl Counts {
    pub(crate) fn refuse(&mut self, code: Code) {
        *self.refused.entry(code).or_default() += 1;
    }

    /// Counts one item as accepted or refused.
    pub(crate) fn judge<T>(&mut self, verdict: &Result<T, Refusal>) {
        match verdict {
            Ok(_) => self.accepted += 1,
            Err(refusal) => self.refuse(refusal.code()),
        }
    }

    pub(crate) fn release(&mut self, reason: Option<Reason>) {
        reason
            .into_iter()
            .for_each(|reason| *self.released.entry(reason).or_default() += 1);
    }

    fn add(&mut self, more: Self) {
        self.accepted += more.accepted;
        self.discarded += more.discarded;
        more.refused
            .into_iter()
            .for_each(|(code, count)| *self.refused.entry(code).or_default() += count);
        more.released
            .into_iter()
            .for_each(|(reason, count)| *self.released.entry(reason).or_default() += count);
    }
}

/// A chain's counts, by step.
#[derive(Default)]
pub(crate) struct Ledger {
    steps: BTreeMap<String, Counts>,
    space: Option<Space>,
    changed: bool,
}

impl Ledger {
    pub fn read(entry: &[u8]) -> Result<BTreeMap<String, Counts>, StoreError> {
        codec::decode_own(codec::find_frame(entry, COUNTS)?)
    }

    /// A chain in memory keeps the counts that it has.
    pub async fn load(site: &Site) -> Result<(), Error> {
        if let Some(space) = site.claim("", Role::Counts).await? {
            let steps = site
                .persistence
                .get(space, 0)?
                .map(|entry| Self::read(&entry))
                .transpose()?;
            site.ledger.replace(Self {
                steps: steps.unwrap_or_default(),
                space: Some(space),
                changed: false,
            });
        }
        Ok(())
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
            let mut entry = Vec::new();
            codec::own_frame(COUNTS, &self.steps, &mut entry);
            record.put(space.key(0u8), &entry);
        }
    }
}

//! What a queue and a coalescing step have in common: a shelf, and the way events get on and off it.

use super::merge::{MergeRules, Reading};
use super::shelf::{Label, Shelf, Shelved};
use super::{CorrelationId, Mergeable};
use crate::chain::{Epoch, Refuser, Site, Stamp};
use crate::codec::SpotCheck;
use crate::refusal::guarded;
use crate::{Code, Codec, Counts, DeadLetter, Error, Origin, Refusal, StepStats, Time, codec};

pub(super) struct Stock<E> {
    pub refuser: Refuser,
    pub rules: MergeRules<E>,
    pub shelf: Shelf,
    pub max_depth: u64,
    pub in_memory: bool,
    pub codec: Option<Codec>,
    pub spot_check: SpotCheck,
    /// What this epoch has done so far.
    pub counts: Counts,
}

/// A merged event, and its members.
type Taken<E> = (super::Merged<E>, Vec<Shelved>);

/// An event that is ready for the shelf, so that putting it there cannot fail.
pub(super) struct Prepared {
    priority: i32,
    label: Label,
    body: Vec<u8>,
}

impl<E: Mergeable> Stock<E> {
    pub async fn load(&mut self, site: &Site) -> Result<(), Error> {
        self.counts = Counts::default();
        self.shelf = if self.in_memory {
            Shelf::in_memory()
        } else {
            Shelf::load(site, &self.refuser.step).await?
        };
        // The oldest event stands for all, since a backlog may be too long to read at every start.
        let oldest = self
            .shelf
            .first(Shelf::EVERYWHERE)?
            .map(|oldest| codec::decode::<E>(&oldest.body));
        oldest
            .transpose()
            .map(drop)
            .map_err(|cause| Error::undecodable(&self.refuser.step, "queued events", cause))
    }

    /// Keeps memory from growing with the backlog.
    pub async fn lighten<'a>(
        &mut self,
        held: impl Iterator<Item = &'a Shelved>,
        epoch: &Epoch,
    ) -> Result<(), Error> {
        if epoch.first_pass && self.shelf.is_heavy() {
            epoch.site.persistence.catch_up().await?;
            self.shelf.rely_on_store(held);
        }
        Ok(())
    }

    pub fn prepare(
        &mut self,
        event: &E,
        correlation: Option<CorrelationId>,
        now: Time,
        site: &Site,
    ) -> Result<Prepared, Refusal> {
        let (priority, label) = guarded(|| Ok((event.priority(), self.rules.label(event, now))))?;
        let label = Label {
            correlation: correlation.unwrap_or(label.correlation),
            ..label
        };
        let body = self.codec.unwrap_or(site.codec).to_bytes(event)?;
        self.spot_check.check::<E>(&body)?;
        Ok(Prepared {
            priority,
            label,
            body,
        })
    }

    pub fn check_room(&self, more: u64, leaving: u64) -> Result<(), Refusal> {
        if more > leaving && self.shelf.depth() + more - leaving > self.max_depth {
            return Err(Refusal::new(
                Code::LimitExceeded,
                format!("the queue is at its depth of {} events", self.max_depth),
            ));
        }
        Ok(())
    }

    pub fn add(
        &mut self,
        Prepared {
            priority,
            label,
            body,
        }: Prepared,
        epoch: &mut Epoch,
    ) {
        self.counts.accepted += 1;
        self.shelf.add(priority, label, body, &mut epoch.record);
    }

    /// Shelves an event that came down the chain, or refuses it.
    pub fn admit(&mut self, stamp: Stamp, event: &E, epoch: &mut Epoch) {
        match self
            .check_room(1, 0)
            .and_then(|()| self.prepare(event, None, stamp.time, &epoch.site))
        {
            Ok(prepared) => self.add(prepared, epoch),
            Err(refusal) => {
                self.counts.refuse(refusal.code());
                self.refuser.refuse(stamp, event, refusal, epoch);
            }
        }
    }

    /// Takes the oldest event with those that merge into it. One that cannot be read is set aside.
    pub fn take_merged(&mut self, now: Time, epoch: &mut Epoch) -> Result<Option<Taken<E>>, Error> {
        while let Some(Reading { members, merged }) = self.rules.read(&mut self.shelf, now)? {
            members.iter().for_each(|member| self.shelf.take(member));
            match merged {
                Ok(merged) => return Ok(Some((merged, members))),
                Err(refusal) => members
                    .into_iter()
                    .for_each(|member| self.bury(member, refusal.clone(), epoch)),
            }
        }
        Ok(None)
    }

    /// Makes a taken event a dead letter. A replay puts it at the back of the queue.
    pub fn bury(&mut self, event: Shelved, refusal: Refusal, epoch: &mut Epoch) {
        self.shelf.remove(&event, &mut epoch.record);
        let letter = DeadLetter::new(
            Origin::Step(self.refuser.step.clone()),
            refusal,
            epoch.now,
            event.body,
        );
        epoch.site.dead_letters.add(
            DeadLetter {
                attempts: event.label.backouts,
                ..letter
            },
            &mut epoch.record,
        );
    }

    pub fn finish(&mut self, epoch: &mut Epoch) {
        self.shelf.save(&mut epoch.record);
        let state = StepStats {
            queued: self.shelf.depth(),
            ..StepStats::default()
        };
        epoch.report(&self.refuser.step, std::mem::take(&mut self.counts), state);
    }
}

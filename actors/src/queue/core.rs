//! What a queue and a coalescing step have in common: a store, and the way events get on and off it.

use super::event::{CorrelationId, Mergeable};
use super::merge::MergeRules;
use super::store::{EventMeta, QueueStore, StoredEvent};
use crate::chain::{ChainContext, Epoch, Refuser};
use crate::codec::SpotCheck;
use crate::refusal::guarded;
use crate::stamp::Stamp;
use crate::{Code, Codec, Counts, DeadLetter, Error, Origin, Refusal, StepStats, Time, codec};

pub(super) struct QueueCore<E> {
    pub refuser: Refuser,
    pub rules: MergeRules<E>,
    pub store: QueueStore,
    pub max_depth: u64,
    pub in_memory: bool,
    pub codec: Option<Codec>,
    pub spot_check: SpotCheck,
    /// What this epoch has done so far.
    pub counts: Counts,
    /// Events with a lower number are from an earlier run. None until it has been loaded.
    pub first_new: Option<u64>,
}

/// A merged event, and its members.
type Taken<E> = (super::event::Merged<E>, Vec<StoredEvent>);

/// An event that is ready for the store, so that putting it there cannot fail.
pub(super) struct Prepared {
    priority: i32,
    meta: EventMeta,
    body: Vec<u8>,
}

impl<E: Mergeable> QueueCore<E> {
    pub async fn load(&mut self, context: &ChainContext) -> Result<(), Error> {
        self.counts = Counts::default();
        self.store = if self.in_memory {
            QueueStore::in_memory()
        } else {
            QueueStore::load(context, &self.refuser.step).await?
        };
        if self.first_new.is_none() {
            self.check_type()?;
            self.first_new = Some(self.store.next_number());
        }
        Ok(())
    }

    /// One readable event shows that the type fits. The others are set aside when their turn comes.
    fn check_type(&mut self) -> Result<(), Error> {
        let (mut places, mut result) = (QueueStore::EVERYWHERE, Ok(()));
        while let Some(event) = self.store.first(places.clone())? {
            let Err(cause) = codec::decode::<E>(&event.body) else {
                return Ok(());
            };
            result = result.and(Err(cause));
            places.start = event.place + 1;
        }
        result.map_err(|cause| Error::undecodable(&self.refuser.step, "queued events", cause))
    }

    /// Keeps memory from growing with the backlog.
    pub async fn free_memory<'a>(
        &mut self,
        held: impl Iterator<Item = &'a StoredEvent>,
        epoch: &Epoch,
    ) -> Result<(), Error> {
        if epoch.pass.is_first && self.store.is_heavy() {
            epoch.context.persistence.committed().await?;
            self.store.rely_on_store(held);
        }
        Ok(())
    }

    pub fn prepare(
        &mut self,
        event: &E,
        correlation: Option<CorrelationId>,
        now: Time,
        context: &ChainContext,
    ) -> Result<Prepared, Refusal> {
        let (priority, meta) = guarded(|| Ok((event.priority(), self.rules.meta(event, now))))?;
        let meta = EventMeta {
            correlation: correlation.unwrap_or(meta.correlation),
            ..meta
        };
        let body = self.codec.unwrap_or(context.codec).to_bytes(event)?;
        self.spot_check.check::<E>(&body)?;
        Ok(Prepared {
            priority,
            meta,
            body,
        })
    }

    pub fn check_room(&self, more: u64, leaving: u64) -> Result<(), Refusal> {
        if more > leaving && self.store.depth() + more - leaving > self.max_depth {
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
            meta,
            body,
        }: Prepared,
        epoch: &mut Epoch,
    ) {
        self.counts.accepted += 1;
        self.store
            .add(priority, meta, body, &mut epoch.writes.record);
    }

    /// Stores an event that came down the chain, or refuses it.
    pub fn admit(&mut self, stamp: Stamp, event: &E, epoch: &mut Epoch) {
        match self
            .check_room(1, 0)
            .and_then(|()| self.prepare(event, None, stamp.time, &epoch.context))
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
        while let Some(mut candidates) = self.rules.candidates(&mut self.store)? {
            let (members, merged) = candidates.merge(now);
            candidates.events.truncate(members);
            candidates
                .events
                .iter()
                .for_each(|member| self.store.take(member));
            match merged {
                Ok(merged) => return Ok(Some((merged, candidates.events))),
                Err(refusal) => self.dead_letter(candidates.events.remove(0), refusal, epoch),
            }
        }
        Ok(None)
    }

    /// Makes a taken event a dead letter. A replay puts it at the back of the queue.
    pub fn dead_letter(&mut self, event: StoredEvent, refusal: Refusal, epoch: &mut Epoch) {
        self.store.remove(&event, &mut epoch.writes.record);
        let letter = DeadLetter::new(
            Origin::Step(self.refuser.step.clone()),
            refusal,
            epoch.now,
            event.body,
        );
        epoch.context.dead_letters.add(
            DeadLetter {
                attempts: event.meta.backouts,
                ..letter
            },
            &mut epoch.writes.record,
        );
    }

    pub fn finish(&mut self, epoch: &mut Epoch) {
        self.store.save(&mut epoch.writes.record);
        let state = StepStats {
            queued: self.store.depth(),
            ..StepStats::default()
        };
        epoch.report(&self.refuser.step, std::mem::take(&mut self.counts), state);
    }
}

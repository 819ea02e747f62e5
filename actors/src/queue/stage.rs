//! A queue at the end of a chain: it lends events to units of work until they commit or back out.

use std::collections::HashMap;

use super::core::QueueCore;
use super::event::{CorrelationId, Mergeable, Merged};
use super::listener::QueueListeners;
use super::merge::decode;
use super::request::{Arrivals, BackOut, Changes, Offer, QueueRequest, Received};
use super::rounds::Rounds;
use super::store::{QueueStore, StoredEvent};
use crate::chain::{ChainContext, Epoch, EventsInMemory, Stage, StepRequest, Work};
use crate::stamp::Stamped;
use crate::{Code, Error, Listener, Reason, Refusal};

pub(super) struct QueueStage<E: Mergeable> {
    pub core: QueueCore<E>,
    pub backout_limit: u32,
    pub arrivals: Arrivals,
    /// Started by the first load.
    pub listeners: Vec<Listener<Merged<E>>>,
    pub listener_actors: QueueListeners<E>,
    pub held: HashMap<u64, Vec<StoredEvent>>,
    pub rounds: Rounds,
}

impl<E: Mergeable> QueueStage<E> {
    async fn start(&mut self, context: &ChainContext) -> Result<(), Error> {
        self.held.clear();
        self.rounds.forget();
        self.core.load(context).await?;
        self.arrivals.send_replace(());
        for listener in std::mem::take(&mut self.listeners) {
            self.listen(listener, context).await?;
        }
        Ok(())
    }

    async fn listen(
        &mut self,
        listener: Listener<Merged<E>>,
        context: &ChainContext,
    ) -> Result<(), Error> {
        let (step, drains) = (&self.core.refuser.step, !self.core.store.is_stored());
        (self
            .listener_actors
            .add(listener, step, &self.arrivals, drains, context))
        .await
    }

    async fn serve(&mut self, mut events: Vec<Stamped<E>>, epoch: &mut Epoch) -> Result<(), Error> {
        self.core
            .free_memory(self.held.values().flatten(), epoch)
            .await?;
        self.core.refuser.readmit(&mut events, epoch);
        let mut readable = !events.is_empty();
        events
            .iter()
            .for_each(|(stamp, event)| self.core.admit(*stamp, event, epoch));
        match epoch
            .admin
            .take_request::<QueueRequest<E>>(&self.core.refuser.step)
        {
            Some(QueueRequest::Get(unit, correlation)) => {
                let received = self.get(unit, correlation, epoch)?;
                epoch.admin.answer(received);
            }
            Some(QueueRequest::GetCandidates(reader)) => {
                let offer = self.rounds.offer(reader, &mut self.core, epoch)?;
                if let Offer::Events(candidates) = &offer {
                    self.held.insert(reader.unit, candidates.events.clone());
                }
                epoch.admin.answer(offer);
            }
            Some(QueueRequest::WithdrawSuspicion) => {
                let held = self.rounds.units().filter_map(|unit| self.held.get(unit));
                for event in held.flatten() {
                    self.core.store.rewrite(event, &mut epoch.writes.record);
                }
                epoch.admin.answer(());
            }
            Some(QueueRequest::Keep(unit, kept)) => {
                let held = self.held.get_mut(&unit).into_iter();
                for event in held.flat_map(|held| held.split_off(kept.min(held.len()))) {
                    self.core.store.put_back(&event, &mut epoch.writes.record);
                }
                readable = true;
                epoch.admin.answer(());
            }
            Some(QueueRequest::Commit(unit, changes)) => {
                readable |= !changes.written.is_empty()
                    || self.held.get(&unit).map_or(0, Vec::len) != changes.seen.len();
                let committed = self.commit(unit, changes, epoch);
                readable |= committed.is_err() | self.rounds.end(unit);
                self.back_out(unit, &BackOut::Untouched, epoch);
                epoch.admin.answer(committed);
            }
            Some(QueueRequest::BackOut(unit, how)) => {
                readable |= self.held.contains_key(&unit);
                if self.rounds.units().any(|round| *round == unit) {
                    // The process has outlived their delivery.
                    (self.held.get_mut(&unit).into_iter().flatten())
                        .for_each(|event| event.crashes = None);
                    self.rounds.end(unit);
                }
                self.back_out(unit, &how, epoch);
                epoch.admin.answer(());
            }
            Some(QueueRequest::Listen(listener)) => {
                let added = self.listen(listener, &epoch.context).await;
                epoch.admin.answer(added);
            }
            Some(QueueRequest::Depth) => epoch.admin.answer(self.core.store.depth()),
            None => {}
        }
        epoch.admin.request.take_if(|action| {
            matches!(action, StepRequest::Unsubscribe { listener } if self.listener_actors.remove(listener))
        });
        let step = &self.core.refuser.step;
        if let Some(EventsInMemory) = epoch.admin.take_request(step) {
            let store = &self.core.store;
            epoch
                .admin
                .answer(if store.is_stored() { 0 } else { store.depth() });
        }
        self.listener_actors.note_depth(self.core.store.depth());
        if readable {
            let (arrivals, runtime) = (self.arrivals.clone(), epoch.context.runtime.clone());
            epoch.writes.after_commit(move || {
                runtime.note_activity();
                arrivals.send_replace(());
            });
        }
        self.core.finish(epoch);
        Ok(())
    }

    fn get(
        &mut self,
        unit: u64,
        correlation: Option<CorrelationId>,
        epoch: &mut Epoch,
    ) -> Result<Option<Received<E>>, Error> {
        loop {
            let store = &mut self.core.store;
            let first = match correlation {
                Some(correlation) => store.first_with(correlation, QueueStore::EVERYWHERE)?,
                None => store.first(QueueStore::EVERYWHERE)?,
            };
            let Some(stored) = first else {
                return Ok(None);
            };
            store.take(&stored);
            match decode(&stored) {
                Ok(event) => {
                    let received = Received::new(event, &stored);
                    self.held.entry(unit).or_default().push(stored);
                    return Ok(Some(received));
                }
                Err(refusal) => self.core.dead_letter(stored, refusal, epoch),
            }
        }
    }

    /// Changes nothing unless it can do all of it.
    fn commit(
        &mut self,
        unit: u64,
        Changes {
            mut seen,
            merged,
            written,
        }: Changes<E>,
        epoch: &mut Epoch,
    ) -> Result<(), Refusal> {
        seen.sort_unstable();
        let was_seen = |event: &StoredEvent| seen.binary_search(&event.place).is_ok();
        if self
            .held
            .get(&unit)
            .into_iter()
            .flatten()
            .filter(|event| was_seen(event))
            .count()
            != seen.len()
        {
            return Err(Refusal::new(
                Code::ObjectStoreAccess,
                "the unit of work was backed out when a commit failed",
            ));
        }
        let room = self
            .core
            .check_room(written.len() as u64, seen.len() as u64);
        let prepare = |(event, correlation): &(E, _)| {
            self.core
                .prepare(event, *correlation, epoch.now, &epoch.context)
        };
        let prepared = room.and_then(|()| written.iter().map(prepare).collect());
        let counts = &mut self.core.counts;
        let prepared: Vec<_> = prepared.inspect_err(|refusal: &Refusal| {
            written.iter().for_each(|_| counts.refuse(refusal.code()));
        })?;
        match merged {
            Some(_) => counts.release(merged),
            None => seen
                .iter()
                .for_each(|_| counts.release(Some(Reason::Single))),
        }
        if let Some(held) = self.held.get_mut(&unit) {
            held.extract_if(.., |event| was_seen(event))
                .for_each(|event| self.core.store.remove(&event, &mut epoch.writes.record));
        }
        prepared
            .into_iter()
            .for_each(|event| self.core.add(event, epoch));
        Ok(())
    }

    fn back_out(&mut self, unit: u64, how: &BackOut, epoch: &mut Epoch) {
        for mut event in self.held.remove(&unit).unwrap_or_default() {
            match how {
                BackOut::Untouched => {}
                BackOut::Unmerge => event.meta.alone = true,
                BackOut::Failed { cause, limit } => {
                    event.meta.alone = true;
                    event.meta.backouts = event.meta.backouts.saturating_add(1);
                    if event.meta.backouts >= limit.unwrap_or(self.backout_limit) {
                        self.core.dead_letter(event, cause.clone(), epoch);
                        continue;
                    }
                }
            }
            self.core.store.put_back(&event, &mut epoch.writes.record);
        }
    }
}

impl<E: Mergeable> Stage<E, ()> for QueueStage<E> {
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        Box::pin(self.start(context))
    }

    fn run<'a>(
        &'a mut self,
        events: Vec<Stamped<E>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<()>>> {
        Box::pin(async { self.serve(events, epoch).await.map(|()| Vec::new()) })
    }

    fn end(&mut self, _: &mut Vec<Listener<()>>) -> Option<String> {
        Some(self.core.refuser.step.clone())
    }
}

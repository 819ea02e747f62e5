//! A queue at the end of a chain: it lends events to units of work until they commit or back out.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;

use super::merge::decode;
use super::reader::Readers;
use super::shelf::{Shelf, Shelved};
use super::stock::Stock;
use super::{CorrelationId, Mergeable, Merged, Received};
use crate::chain::{Action, Epoch, Site, Stage, Stamped, Work};
use crate::{Code, Error, Listener, Reason, Refusal};

/// What a unit of work asks for. Each names the unit.
pub(super) enum Request<E> {
    /// Answered with an `Option<Received<E>>`.
    Get(u64, Option<CorrelationId>),
    /// Answered with an `Option<Lent<E>>`.
    GetMerged(u64),
    /// Answered with a `Result<(), Refusal>`.
    Commit(u64, Changes<E>),
    BackOut(u64, BackOut),
    /// Answered with a `Result<(), Error>`.
    Listen(Listener<Merged<E>>),
    /// Answered with a `u64`.
    Depth,
}

pub(super) struct Changes<E> {
    /// The places of the events that its owner saw. A read that was cancelled may have taken others.
    pub seen: Vec<u128>,
    /// What ended the merge, if they were read as one.
    pub merged: Option<Reason>,
    pub written: Vec<(E, Option<CorrelationId>)>,
}

pub(super) enum BackOut {
    /// Counts against each event, which is a dead letter at the limit, or else at the queue's.
    Failed { cause: Refusal, limit: Option<u32> },
    /// The events failed as one, so which is at fault is not known. Each is tried alone.
    Unmerge,
    /// Nobody looked at them.
    Untouched,
}

/// A merged event, whose members stay on the queue until its unit of work ends.
pub(super) struct Lent<E> {
    pub merged: Merged<E>,
    pub places: Vec<u128>,
    pub backouts: u32,
}

/// Moves on after each commit that makes events readable.
pub(super) type Arrivals = Arc<watch::Sender<()>>;

pub(super) struct QueueStage<E: Mergeable> {
    pub stock: Stock<E>,
    pub backout_limit: u32,
    pub arrivals: Arrivals,
    /// Started by the first load.
    pub listeners: Vec<Listener<Merged<E>>>,
    pub readers: Readers<E>,
    pub held: HashMap<u64, Vec<Shelved>>,
}

impl<E: Mergeable> QueueStage<E> {
    async fn start(&mut self, site: &Site) -> Result<(), Error> {
        self.held.clear();
        self.stock.load(site).await?;
        self.arrivals.send_replace(());
        for listener in std::mem::take(&mut self.listeners) {
            self.listen(listener, site).await?;
        }
        Ok(())
    }

    async fn listen(&mut self, listener: Listener<Merged<E>>, site: &Site) -> Result<(), Error> {
        let (step, drains) = (&self.stock.refuser.step, !self.stock.shelf.is_stored());
        (self
            .readers
            .add(listener, step, &self.arrivals, drains, site))
        .await
    }

    async fn serve(&mut self, mut events: Vec<Stamped<E>>, epoch: &mut Epoch) -> Result<(), Error> {
        self.stock
            .lighten(self.held.values().flatten(), epoch)
            .await?;
        self.stock.refuser.readmit(&mut events, epoch);
        let mut readable = !events.is_empty();
        events
            .iter()
            .for_each(|(stamp, event)| self.stock.admit(*stamp, event, epoch));
        match epoch.take_request::<Request<E>>(&self.stock.refuser.step) {
            Some(Request::Get(unit, correlation)) => {
                let received = self.get(unit, correlation, epoch)?;
                epoch.answer(received);
            }
            Some(Request::GetMerged(unit)) => {
                let lent = self
                    .stock
                    .take_merged(epoch.now, epoch)?
                    .map(|(merged, members)| self.lend(unit, merged, members));
                epoch.answer(lent);
            }
            Some(Request::Commit(unit, changes)) => {
                readable |= !changes.written.is_empty()
                    || self.held.get(&unit).map_or(0, Vec::len) != changes.seen.len();
                let committed = self.commit(unit, changes, epoch);
                readable |= committed.is_err();
                self.back_out(unit, &BackOut::Untouched, epoch);
                epoch.answer(committed);
            }
            Some(Request::BackOut(unit, how)) => {
                readable |= self.held.contains_key(&unit);
                self.back_out(unit, &how, epoch);
                epoch.answer(());
            }
            Some(Request::Listen(listener)) => {
                let added = self.listen(listener, &epoch.site).await;
                epoch.answer(added);
            }
            Some(Request::Depth) => epoch.answer(self.stock.shelf.depth()),
            None => {}
        }
        epoch.action.take_if(|action| {
            matches!(action, Action::Unsubscribe { listener } if self.readers.remove(listener))
        });
        if readable {
            let (arrivals, core) = (self.arrivals.clone(), epoch.site.core.clone());
            epoch.after_commit.push(Box::new(move || {
                core.stir();
                arrivals.send_replace(());
            }));
        }
        self.stock.finish(epoch);
        Ok(())
    }

    fn get(
        &mut self,
        unit: u64,
        correlation: Option<CorrelationId>,
        epoch: &mut Epoch,
    ) -> Result<Option<Received<E>>, Error> {
        loop {
            let shelf = &mut self.stock.shelf;
            let first = match correlation {
                Some(correlation) => shelf.first_with(correlation, Shelf::EVERYWHERE)?,
                None => shelf.first(Shelf::EVERYWHERE)?,
            };
            let Some(shelved) = first else {
                return Ok(None);
            };
            shelf.take(&shelved);
            match decode(&shelved) {
                Ok(event) => {
                    let received = Received::new(event, &shelved);
                    self.held.entry(unit).or_default().push(shelved);
                    return Ok(Some(received));
                }
                Err(refusal) => self.stock.bury(shelved, refusal, epoch),
            }
        }
    }

    fn lend(&mut self, unit: u64, merged: Merged<E>, members: Vec<Shelved>) -> Lent<E> {
        let lent = Lent {
            merged,
            places: members.iter().map(|member| member.place).collect(),
            backouts: members[0].label.backouts,
        };
        self.held.entry(unit).or_default().extend(members);
        lent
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
        let was_seen = |event: &Shelved| seen.binary_search(&event.place).is_ok();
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
            .stock
            .check_room(written.len() as u64, seen.len() as u64);
        let prepare = |(event, correlation): &(E, _)| {
            self.stock
                .prepare(event, *correlation, epoch.now, &epoch.site)
        };
        let prepared = room.and_then(|()| written.iter().map(prepare).collect());
        let counts = &mut self.stock.counts;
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
                .for_each(|event| self.stock.shelf.remove(&event, &mut epoch.record));
        }
        prepared
            .into_iter()
            .for_each(|event| self.stock.add(event, epoch));
        Ok(())
    }

    fn back_out(&mut self, unit: u64, how: &BackOut, epoch: &mut Epoch) {
        for mut event in self.held.remove(&unit).unwrap_or_default() {
            match how {
                BackOut::Untouched => {}
                BackOut::Unmerge => event.label.alone = true,
                BackOut::Failed { cause, limit } => {
                    event.label.alone = true;
                    event.label.backouts = event.label.backouts.saturating_add(1);
                    if event.label.backouts >= limit.unwrap_or(self.backout_limit) {
                        self.stock.bury(event, cause.clone(), epoch);
                        continue;
                    }
                }
            }
            self.stock.shelf.put_back(&event, &mut epoch.record);
        }
    }
}

impl<E: Mergeable> Stage<E, ()> for QueueStage<E> {
    fn load<'a>(&'a mut self, site: &'a Site) -> Work<'a, ()> {
        Box::pin(self.start(site))
    }

    fn run<'a>(
        &'a mut self,
        events: Vec<Stamped<E>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<()>>> {
        Box::pin(async { self.serve(events, epoch).await.map(|()| Vec::new()) })
    }

    fn end(&mut self, _: &mut Vec<Listener<()>>) -> Option<String> {
        Some(self.stock.refuser.step.clone())
    }
}

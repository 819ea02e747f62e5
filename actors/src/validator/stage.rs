//! A validator as a stage of a chain.

use super::{Settings, Verdict};
use crate::budget::{Account, Generations};
use crate::chain::{ChainContext, Epoch, Refuser, Stage, Work};
use crate::expiring::ids::{Hold, Id, IdStore, Identify, Ids};
use crate::expiring::{ExpiringSet, PageStore};
use crate::fingerprint::Fingerprint;
use crate::persistence::{Role, Space, SpaceName};
use crate::refusal::guarded;
use crate::stamp::Stamped;
use crate::store::Record;
use crate::sync::lock;
use crate::{Codec, Counts, Data, Error, Refusal, Refused, StepStats, Time};

pub(super) enum Request {
    /// Answered with a `Result<Hold, Refusal>`.
    Claim(Id),
    Confirm(Hold),
    /// Answered with whether it had been seen.
    Forget(Id),
}

pub(super) struct ValidatorStage<T> {
    refuser: Refuser,
    identify: Identify<T>,
    settings: Settings,
    store: IdStore,
    space: Option<Space>,
}

/// Throws the seen ids away, to be loaded again, unless the epoch that changed them is committed. So
/// a failed commit never turns the retry into a duplicate.
struct Uncommitted(Option<IdStore>);

impl Drop for Uncommitted {
    fn drop(&mut self) {
        if let Some(store) = &self.0 {
            lock(store).seen = None;
        }
    }
}

impl<T: Data> ValidatorStage<T> {
    pub fn new(refuser: Refuser, identify: Identify<T>, settings: Settings) -> Self {
        Self {
            refuser,
            identify,
            settings,
            store: IdStore::default(),
            space: None,
        }
    }

    async fn find_store(&mut self, context: &ChainContext) -> Result<(), Error> {
        let durable = context.durable && !self.settings.in_memory;
        let Some(name) = &self.settings.store else {
            if durable {
                self.space = context.claim(&self.refuser.step, Role::SeenIds).await?;
            }
            return Ok(());
        };
        if durable {
            let name = SpaceName {
                chain: String::new(),
                step: name.clone(),
                role: Role::SeenIds,
            };
            self.space = Some(context.persistence.space(name).await?);
        }
        let mut stores = lock(&context.runtime.id_stores.by_name);
        let (store, on_disk) = stores
            .entry(name.clone())
            .or_insert_with(|| (IdStore::default(), durable));
        self.store = store.clone();
        if *on_disk != durable {
            let problem = format!(
                "the validators that share the store `{name}` must all be on disk, or all in memory"
            );
            return Err(Error::config(&self.refuser.step, problem));
        }
        Ok(())
    }

    /// Waits for the right to change the seen ids in this epoch, and loads them if need be.
    async fn enter(&self, epoch: &mut Epoch) -> Result<(), Error> {
        let context = epoch.context.clone();
        if self.settings.store.is_some() && epoch.turn.is_none() {
            epoch.turn = Some(context.runtime.id_stores.turn.clone().lock_owned().await);
        }
        if lock(&self.store).seen.is_none() {
            let (generations, mut seen) = (Generations::default(), ExpiringSet::in_memory());
            if let Some(space) = self.space {
                context.persistence.committed().await?;
                let pages = PageStore::new(
                    &self.refuser.step,
                    &context.persistence,
                    space,
                    Codec::Bincode,
                    &generations,
                );
                seen = ExpiringSet::load(&pages, 1)?.swap_remove(0);
            }
            let ids = &mut *lock(&self.store);
            (ids.seen, ids.generations) = (Some(seen), generations);
            ids.account = self.space.map(|_| Account::open(&context.runtime.budget));
        }
        epoch
            .writes
            .after_commit(lock(&self.store).generations.begin());
        let mut uncommitted = Uncommitted(Some(self.store.clone()));
        epoch.writes.after_commit(move || {
            uncommitted.0 = None;
            drop(uncommitted);
        });
        Ok(())
    }

    async fn validate(
        &self,
        mut items: Vec<Stamped<T>>,
        epoch: &mut Epoch,
    ) -> Result<Vec<Stamped<Verdict<T>>>, Error> {
        self.refuser.readmit(&mut items, epoch);
        let request = epoch.admin.take_request(&self.refuser.step);
        let to_forget = epoch.admin.keys_to_forget(&self.refuser.step);
        let due = lock(&self.store)
            .seen
            .as_ref()
            .is_none_or(|seen| seen.next_expiry() <= epoch.now);
        let due = due || (self.space.is_some() && epoch.context.runtime.budget.is_exceeded());
        let mut verdicts = Vec::with_capacity(items.len());
        let mut counts = Counts::default();
        if due || request.is_some() || !items.is_empty() || !to_forget.is_empty() {
            self.enter(epoch).await?;
            let ids = &mut *lock(&self.store);
            // Not later than the first item's time, at which an id may still be remembered.
            let earliest = items.first().map_or(epoch.now, |(stamp, _)| stamp.time);
            seen(ids)?.expire(earliest, &mut epoch.writes.record)?;
            // Before the items, so that a dead letter replayed in the same epoch passes.
            self.forget_for_operator(to_forget, ids, epoch)?;
            for (stamp, item) in items {
                let verdict = match guarded(|| (self.identify)(&item)) {
                    Ok(id) => ids.check(&id, stamp.time)?.map(|()| id),
                    Err(refusal) => Err(refusal),
                };
                counts.judge(&verdict);
                verdicts.push(match verdict {
                    Ok(id) => self
                        .mark(ids, id, stamp.time, &mut epoch.writes.record)
                        .map(|()| (stamp, Ok(item)))?,
                    Err(refusal) => (stamp, Err(Refused { item, refusal })),
                });
            }
            request
                .map(|request| self.serve(request, ids, &mut counts, epoch))
                .transpose()?;
            seen(ids)?.save(&mut epoch.writes.record);
            ids.keep_to_budget();
        }
        let mut state = StepStats::default();
        if let Some(seen) = &lock(&self.store).seen {
            epoch.upcoming.expiry = epoch.upcoming.expiry.min(seen.next_expiry());
            state.remembered_ids = seen.len();
        }
        epoch.report(&self.refuser.step, counts, state);
        Ok(verdicts)
    }

    fn forget_for_operator(
        &self,
        commands: Vec<(usize, String)>,
        ids: &mut Ids,
        epoch: &mut Epoch,
    ) -> Result<(), Error> {
        let mut done = Vec::new();
        for (place, id) in commands {
            if let Ok(id) = Id::of(&self.settings.prefix, Some(id))
                && forget(ids, &id, epoch)?
            {
                done.push(place);
            }
        }
        epoch.admin.complete(|place, _| done.contains(&place));
        Ok(())
    }

    fn mark(&self, ids: &mut Ids, id: Id, now: Time, record: &mut Record) -> Result<(), Error> {
        let seen = seen(ids)?;
        seen.insert(
            (&id, Fingerprint::of(&id)),
            false,
            now,
            self.settings.ttl,
            record,
        )?;
        seen.keep_newest(self.settings.max_entries, record)
    }

    fn serve(
        &self,
        request: Request,
        ids: &mut Ids,
        counts: &mut Counts,
        epoch: &mut Epoch,
    ) -> Result<(), Error> {
        match request {
            Request::Claim(id) => {
                let hold: Result<Hold, Refusal> = ids.check(&id, epoch.now)?.map(|()| {
                    ids.claimed.insert(id);
                    Hold {
                        store: self.store.clone(),
                        id,
                    }
                });
                if let Err(refusal) = &hold {
                    counts.refuse(refusal.code());
                }
                epoch.admin.answer(hold);
            }
            Request::Confirm(hold) => {
                let id = hold.id;
                // Dropping it locks the store, so that waits; and until the commit it keeps others out.
                epoch.writes.after_commit(|| drop(hold));
                self.mark(ids, id, epoch.now, &mut epoch.writes.record)?;
                counts.accepted += 1;
                epoch.admin.answer(());
            }
            Request::Forget(id) => {
                let was_seen = forget(ids, &id, epoch)?;
                epoch.admin.answer(was_seen);
            }
        }
        Ok(())
    }
}

/// Forgets the id, and says whether it would have been refused as a duplicate.
fn forget(ids: &mut Ids, id: &Id, epoch: &mut Epoch) -> Result<bool, Error> {
    seen(ids)?.forget(id, epoch.now, &mut epoch.writes.record)
}

/// They are gone only if an earlier epoch has just failed, and then this one is discarded too.
fn seen(ids: &mut Ids) -> Result<&mut ExpiringSet<Id>, Error> {
    ids.seen
        .as_mut()
        .ok_or_else(|| Error::lost("store of a validator"))
}

impl<T: Data> Stage<T, Verdict<T>> for ValidatorStage<T> {
    fn load<'a>(&'a mut self, context: &'a ChainContext) -> Work<'a, ()> {
        Box::pin(self.find_store(context))
    }

    fn run<'a>(
        &'a mut self,
        items: Vec<Stamped<T>>,
        epoch: &'a mut Epoch,
    ) -> Work<'a, Vec<Stamped<Verdict<T>>>> {
        Box::pin(self.validate(items, epoch))
    }
}

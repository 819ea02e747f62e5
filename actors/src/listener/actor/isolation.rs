//! Delivering results of an earlier run with the [`Care`] that they need.

use std::rc::Rc;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};

use super::ListenerActor;
use crate::Data;
use crate::listener::segment::{Place, Undelivered};
use crate::listener::{Care, Caution, Deliverer, killed_the_process};
use crate::turns::Turn;

enum Phase<T> {
    Free,
    /// The next result waits for its turn.
    Queuing,
    /// It is delivered once the mark or its crash is stored.
    Storing(Undelivered<T>),
    Delivering,
    /// The turn is given up once the outcome is stored.
    Concluding,
}

pub(super) struct Isolation<T> {
    caution: Caution,
    phase: Phase<T>,
    turn: Turn,
    /// The result that is isolated, with its crashes before this attempt.
    isolated: Option<(Place, Option<u32>)>,
}

impl<T> Isolation<T> {
    pub fn new(found_mark: bool) -> Self {
        Self {
            caution: Caution::new(found_mark),
            phase: Phase::Free,
            turn: Turn::default(),
            isolated: None,
        }
    }

    /// Whether no further delivery may start.
    #[inline]
    pub fn holds_back(&self) -> bool {
        !matches!(self.phase, Phase::Free)
    }
}

impl<T: Data> ListenerActor<T> {
    /// Delivers the result now or prepares for that, and says whether the next may be looked at.
    pub(super) fn attempt_with_care(
        &mut self,
        deliverer: &Rc<Deliverer<T>>,
        result: Undelivered<T>,
        context: &mut Context<Self>,
    ) -> bool {
        let crashes = result.crashes.unwrap_or(0);
        let care = (self.isolation.caution).care(result.crashes, deliverer.options.concurrency);
        if care == Care::GiveUp {
            let attempts = result.failures.saturating_add(crashes);
            self.give_up(&result, killed_the_process(), attempts);
            return true;
        }
        if care == Care::Isolate && self.under_way > 0 {
            self.backlog.put_back(result);
            return false;
        }
        let turns = &self.subscription.runtime.turns;
        match turns.try_shared().filter(|_| crashes == 0) {
            Some(turn) if care == Care::None => self.attempt(deliverer, result, turn, context),
            Some(turn) => self.store_before_delivery(care, result, turn),
            None => {
                self.isolation.phase = Phase::Queuing;
                self.under_way += 1;
                let turn = turns.clone().wait(crashes > 0).into_actor(self);
                context.spawn(turn.map(move |turn, actor, context| {
                    actor.under_way -= 1;
                    if actor.delivering {
                        actor.store_before_delivery(care, result, turn);
                    }
                    actor.proceed(context);
                }));
            }
        }
        !self.isolation.holds_back()
    }

    fn store_before_delivery(&mut self, care: Care, result: Undelivered<T>, turn: Turn) {
        let isolation = &mut self.isolation;
        let crashes = isolation.caution.begin(care, result.crashes);
        self.backlog.set_mark(true);
        if care == Care::Isolate {
            self.backlog.note_crashes(result.place, Some(crashes));
            isolation.isolated = Some((result.place, result.crashes));
        }
        (isolation.phase, isolation.turn) = (Phase::Storing(result), turn);
    }

    /// Moves on once everything is stored, and returns the result that has waited for that.
    pub(super) fn advance_isolation(&mut self) -> Option<(Undelivered<T>, Turn)> {
        if self.saving || self.backlog.has_changes() {
            return None;
        }
        let isolation = &mut self.isolation;
        match std::mem::replace(&mut isolation.phase, Phase::Free) {
            Phase::Storing(result) if isolation.isolated.is_some() => {
                isolation.phase = Phase::Delivering;
                return Some((result, Turn::default()));
            }
            Phase::Storing(result) => return Some((result, std::mem::take(&mut isolation.turn))),
            Phase::Concluding => isolation.turn = Turn::default(),
            other => isolation.phase = other,
        }
        None
    }

    /// The process has outlived the attempt.
    #[inline]
    pub(super) fn acquit(&mut self, result: &mut Undelivered<T>) {
        if self.isolation.isolated.take().is_some() {
            result.crashes = None;
            self.backlog.note_crashes(result.place, None);
            self.isolation.phase = Phase::Concluding;
        }
    }

    /// A clean stop is no crash. Says whether there was anything to withdraw.
    pub(super) fn withdraw_suspicion(&mut self) -> bool {
        let isolated = self.isolation.isolated.take();
        if let Some((place, crashes)) = isolated {
            self.backlog.note_crashes(place, crashes);
        }
        self.isolation.turn = Turn::default();
        self.backlog.set_mark(false) || isolated.is_some()
    }
}

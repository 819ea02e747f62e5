//! Delivering results of an earlier run with the [`Care`] that they need.

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};

use super::ListenerActor;
use crate::Data;
use crate::listener::segment::{Place, Undelivered};
use crate::listener::{Care, Caution, SuspectsTurn, killed_the_process, suspects_turn};

enum Phase<T> {
    Free,
    /// It waits for the suspects' turn.
    Queuing,
    /// It is delivered once its mark or its crash is stored.
    Storing(Undelivered<T>),
    Delivering,
    /// The turn is given up once the outcome is stored.
    Concluding,
}

pub(super) struct Isolation<T> {
    caution: Caution,
    phase: Phase<T>,
    turn: SuspectsTurn,
    marked: Option<Place>,
    /// The result that is isolated, with its crashes before this attempt.
    isolated: Option<(Place, Option<u32>)>,
}

impl<T> Isolation<T> {
    pub fn new() -> Self {
        Self {
            caution: Caution::default(),
            phase: Phase::Free,
            turn: None,
            marked: None,
            isolated: None,
        }
    }

    /// Whether no further delivery may start.
    #[inline]
    pub fn holds_back(&self) -> bool {
        !matches!(self.phase, Phase::Free)
    }

    #[inline]
    pub fn care(&mut self, result: &Undelivered<T>, concurrency: usize) -> Care {
        self.caution.care(result.crashes, concurrency)
    }
}

impl<T: Data> ListenerActor<T> {
    /// Says whether the next result may be looked at.
    pub(super) fn take_care(
        &mut self,
        care: Care,
        result: Undelivered<T>,
        context: &mut Context<Self>,
    ) -> bool {
        let crashes = result.crashes.unwrap_or(0);
        match care {
            Care::GiveUp => self.give_up(
                &result,
                killed_the_process(),
                result.failures.saturating_add(crashes),
            ),
            Care::Isolate if self.under_way > 0 => self.backlog.ready.push_front(result),
            Care::Isolate if crashes > 0 => {
                self.isolation.phase = Phase::Queuing;
                self.under_way += 1;
                let turn = suspects_turn(&self.subscription.runtime).into_actor(self);
                context.spawn(turn.map(move |turn, actor, context| {
                    actor.under_way -= 1;
                    if actor.delivering {
                        actor.isolation.turn = turn;
                        actor.store_before_delivery(care, result);
                    }
                    actor.proceed(context);
                }));
            }
            _ => self.store_before_delivery(care, result),
        }
        care == Care::GiveUp
    }

    fn store_before_delivery(&mut self, care: Care, result: Undelivered<T>) {
        let isolation = &mut self.isolation;
        let crashes = isolation.caution.begin(care, result.crashes);
        self.backlog.note_crashes(result.place, Some(crashes));
        match care {
            Care::Isolate => isolation.isolated = Some((result.place, result.crashes)),
            _ => isolation.marked = Some(result.place),
        }
        isolation.phase = Phase::Storing(result);
    }

    /// Moves on once everything is stored, and returns the result that has waited for that.
    pub(super) fn advance_isolation(&mut self) -> Option<Undelivered<T>> {
        if self.saving || self.backlog.has_changes() {
            return None;
        }
        let isolation = &mut self.isolation;
        match std::mem::replace(&mut isolation.phase, Phase::Free) {
            Phase::Storing(result) => {
                if isolation.isolated.is_some() {
                    isolation.phase = Phase::Delivering;
                }
                return Some(result);
            }
            Phase::Concluding => isolation.turn = None,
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
            self.isolation.phase = match self.isolation.turn {
                Some(_) => Phase::Concluding,
                None => Phase::Free,
            };
        }
    }

    /// A clean stop is no crash. Says whether there was anything to withdraw.
    pub(super) fn withdraw_suspicion(&mut self) -> bool {
        let marked = self.isolation.marked.take().map(|place| (place, None));
        let stored = marked.into_iter().chain(self.isolation.isolated.take());
        self.isolation.turn = None;
        (stored.map(|(place, crashes)| self.backlog.note_crashes(place, crashes))).count() > 0
    }
}

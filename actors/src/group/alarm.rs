//! An actor's one timer.

use actix::{Actor, ActorFutureExt, AsyncContext, Context, SpawnHandle, WrapFuture};

use crate::Time;
use crate::chain::Bell;
use crate::clock::Clock;

#[derive(Default)]
pub(super) struct Alarm(Option<(Time, SpawnHandle)>);

/// An actor that asks for an epoch when its deadline comes.
pub(super) trait Timed: Actor<Context = Context<Self>> {
    fn alarm(&mut self) -> &mut Alarm;

    fn deadline(&self) -> Option<Time>;

    /// There is no clock to wait on when the items drive the time.
    fn clock_and_bell(&self) -> (Option<&Clock>, &Bell);

    /// Keeps the timer at or before the deadline. One that fires early is simply set again, so a
    /// deadline that moves later, or the next group's, costs nothing.
    #[inline]
    fn arm(&mut self, context: &mut Context<Self>) {
        let Some(deadline) = self.deadline() else {
            return;
        };
        if self.alarm().0.is_some_and(|(armed, _)| armed <= deadline) {
            return;
        }
        let Some(clock) = self.clock_and_bell().0.cloned() else {
            return;
        };
        if let Some((_, later)) = self.alarm().0.take() {
            context.cancel_future(later);
        }
        let sleep = clock.sleep_until(deadline).into_actor(self);
        let timer = context.spawn(sleep.map(move |(), actor, context| {
            actor.alarm().0 = None;
            if actor.deadline() == Some(deadline) {
                actor.clock_and_bell().1.ask_for_tick();
            } else {
                actor.arm(context);
            }
        }));
        self.alarm().0 = Some((deadline, timer));
    }
}

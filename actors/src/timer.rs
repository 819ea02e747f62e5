//! An actor's one timer. actix polls every future of an actor at each wake, so no actor has two.

use actix::{Actor, ActorFutureExt, AsyncContext, Context, SpawnHandle, WrapFuture};

use crate::clock::Clock;
use crate::time::Time;

#[derive(Default)]
pub(crate) struct Timer(Option<(Time, SpawnHandle)>);

pub(crate) trait Timed: Actor<Context = Context<Self>> {
    fn timer(&mut self) -> &mut Timer;

    /// The timer that was set for `time` has fired. What it was set for may have moved or gone.
    fn fire(&mut self, time: Time, context: &mut Context<Self>);

    /// Keeps the timer at or before `time`. An earlier one is left as it is, so a deadline that
    /// moves later costs nothing until that one fires.
    #[inline]
    fn arm(&mut self, time: Time, clock: &Clock, context: &mut Context<Self>) {
        if time == Time::NEVER || self.timer().0.is_some_and(|(armed, _)| armed <= time) {
            return;
        }
        if let Some((_, later)) = self.timer().0.take() {
            context.cancel_future(later);
        }
        let sleep = clock.clone().sleep_until(time).into_actor(self);
        let timer = context.spawn(sleep.map(move |(), actor, context| {
            actor.timer().0 = None;
            actor.fire(time, context);
        }));
        self.timer().0 = Some((time, timer));
    }
}

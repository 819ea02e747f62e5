//! Listeners: whoever takes the results, each behind an actor that delivers until acknowledged.

mod actor;
mod backlog;
mod builder;
mod caution;
mod control;
mod deliverer;
mod delivery;
mod gauge;
mod kind;
mod recipient;
mod rejected_items;
mod retry;
pub(crate) mod segment;
mod sink;
mod stream;
mod witness;

pub(crate) use actor::{Attach, ListenerActor, Subscription};
pub(crate) use backlog::{Backlog, Committed};
pub use builder::Listener;
pub(crate) use builder::Target;
pub(crate) use caution::{Care, Caution, killed_the_process};
pub(crate) use control::{ListenerControl, Room, STORE_PAUSE, Signal, Waiters};
pub(crate) use deliverer::{Deliverer, Verdict};
pub use delivery::{Delivery, Handled, Nack, RouteError};
pub(crate) use delivery::{
    Failure, Handler, RouteAnswer, RouteReply, Terms, handler_of, run_guarded,
};
pub(crate) use gauge::Gauge;
pub(crate) use kind::{Kind, Kinds};
pub use retry::Retry;
pub use sink::{Sink, Written};
pub use stream::{Releases, Unacked};

//! The engine of gatherer: durable aggregator actors over your own types.
//!
//! Open an [`Engine`], start an [`Aggregator`] or a [`Chain`] on it, send through the [`Handle`],
//! and take the releases in routes or [`Listener`]s. The `gatherer` crate re-exports all of this.
//!
//! | To | Start at |
//! |---|---|
//! | gather items into groups or batches | [`Aggregator`]; for rules of your own, [`Fold`] and [`Policy`] |
//! | batch calls, and give each caller its own answer | [`Batcher`] |
//! | wait for items of several types under one key | [`join::Join`] |
//! | gather items by when they happened, or put them in order | [`Window`], [`Aggregator::resequence`] |
//! | look at, await, extend or cancel the group of one key | [`Handle::key`] |
//! | put several steps under one commit | [`Chain`], with [`Validator`], [`Splitter`] and [`Call`] |
//! | ask several workers, and await one result | [`ScatterGather`] |
//! | merge what waits for a slow consumer | [`Queue`] |
//! | send in volume, and resume after a restart | [`Feed`] |
//! | take releases as a `Stream`, or call from code that is not async | [`Listener::stream`], [`block_on`] |
//! | test without sleeping | [`ManualClock`] |
//! | look into a store, and step in | [`Inspector`], [`Intervention`] |

mod aggregator;
mod batcher;
mod blocking;
mod budget;
pub mod by_key;
mod call;
mod chain;
mod clock;
mod codec;
mod dead_letter;
mod engine;
mod error;
mod expiring;
mod fingerprint;
mod group;
mod inspect;
mod intervention;
pub mod join;
mod lifecycle;
mod listener;
mod listener_threads;
mod persistence;
mod queue;
mod refusal;
mod release;
mod runtime;
mod scatter;
mod split;
mod stamp;
mod stats;
pub mod store;
mod sync;
mod threads;
mod time;
mod timer;
mod turns;
mod validator;
mod wakeup;
mod weight;

pub use actix;
pub use uuid::Uuid;

pub use aggregator::{
    Aggregator, Combine, Combining, Fold, List, Ordered, Position, Positions, Rank, Reduce,
    Resequence, Selected, Standard, Window, Windowed,
};
pub use batcher::{AskError, Batcher, BatcherHandle};
pub use blocking::block_on;
pub use call::Call;
pub use chain::{
    Add, Cause, Chain, Destination, Entrance, Feed, FeedSink, Handle, Receipt, Report,
    SourceProgress, Tap,
};
pub use clock::ManualClock;
pub use codec::{Codec, Data, DecodeError, Key};
pub use dead_letter::{DeadLetter, Origin};
pub use engine::{Engine, EngineBuilder};
pub use error::Error;
pub use group::{Closing, OpenGroup, Policy, Slot};
pub use inspect::Inspector;
pub use intervention::Intervention;
pub use listener::{
    Delivery, Handled, Listener, Nack, Releases, Retry, RouteError, Sink, Unacked, Written,
};
pub use queue::{
    CorrelationId, Event, Mergeable, Merged, Queue, QueueHandle, Received, UnitOfWork,
};
pub use refusal::{Code, Refusal, Refused};
pub use release::{Aggregation, Missing, Outcome, Reason, Release};
pub use scatter::{Gathered, LateReply, ScatterGather, ScatterHandle};
pub use split::{Correlation, Part, Sequence, Splitter, Target};
pub use stats::{Counts, ListenerStats, Stats, StepStats, StoreStats};
pub use store::StoreError;
pub use time::Time;
pub use validator::{Claim, Digest, Validator, ValidatorHandle};

//! What a flow asks of each of its steps.

use std::collections::BTreeSet;
use std::sync::Arc;

use gatherer_actors::{Chain, OpenGroup};

use super::{Arrival, Home, Leaving, Outlet, Passage, Rejoin, Replies};
use crate::connectors::ConnectorError;
use crate::message::{Json, Message};

pub(super) type Arrivals = Chain<Arc<Message>, Arrival>;
pub(super) type Departures = Chain<Arc<Message>, Leaving>;

/// A step whose options have been read.
pub(crate) trait Step: Send + Sync {
    /// Every outlet that a message can leave by.
    fn outlets(&self) -> Vec<Outlet>;

    /// Prepares its calls to other programs, and tells whether it makes any.
    fn open(&self) -> Result<bool, ConnectorError> {
        Ok(false)
    }

    /// The same step with canned replies in place of its calls, if it makes any.
    fn answered_by(&self, _replies: &Arc<Replies>) -> Option<Box<dyn Step>> {
        None
    }

    /// Adds what the step does to `chain`, which carries only the messages addressed to it.
    fn attach(&self, chain: Arrivals, placement: &Placement<'_>) -> Departures;

    /// Which partition of a cluster takes each message. The default is right for any state.
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    fn home(&self) -> Home {
        Home::One
    }

    /// Tells what it would do with a message, if that can be known without its state.
    fn forecaster(&self) -> Option<Forecaster> {
        None
    }

    /// What it does to the parts of a split.
    fn passage(&self) -> Passage {
        match self.look() {
            Some(_) => Passage::Gathers,
            None => Passage::Passes,
        }
    }

    /// Whether it only sorts messages, so that one which was refused before it keeps its `error`.
    fn passes_on_errors(&self) -> bool {
        false
    }

    /// Tells a step that splits which groups rejoin its parts.
    fn rejoined_by(&mut self, _rejoins: Vec<Rejoin>) {}

    /// Tells it which steps lead to it, directly or not.
    fn fed_by(&mut self, _steps: &BTreeSet<Arc<str>>) {}

    /// Tells it that the input has an end. Returns whether it will wait for that.
    fn await_end(&mut self) -> bool {
        false
    }

    /// How its open groups are shown to an operator, if it has any.
    fn look(&self) -> Option<Look> {
        None
    }
}

/// What a step is told of its place in the flow.
pub(crate) struct Placement<'a> {
    pub name: &'a str,
    /// False if its state is to stay in memory.
    pub durable: bool,
    /// Whether the clock is the latest of the messages' times, so that one can be behind it.
    pub is_replayed: bool,
    /// The outlets that lead somewhere.
    pub routed: Vec<&'a Outlet>,
}

/// It gives none for a message that would neither leave by `done` nor join a group.
pub(crate) type Forecaster = Box<dyn Fn(&Arrival) -> Option<Forecast> + Send + Sync>;

pub(crate) enum Forecast {
    /// It leaves by `done`, as this message.
    Passes(Arc<Message>),
    /// It joins the group with this key, and may be its end marker.
    Joins { key: String, ends: bool },
}

pub(crate) type Look = fn(&OpenGroup) -> Sight;

/// What can be read of an open group.
pub(crate) struct Sight {
    pub key: Option<Json>,
    pub body: Option<Json>,
    pub missing: Option<Json>,
}

/// A group's key as JSON, from its canonical text.
pub(super) fn shown_key(key: &str) -> Option<Json> {
    match key.starts_with(['[', '{', '"']) {
        true => Json::parse(key).ok(),
        false => Some(Json::string(key)),
    }
}

/// Stands in for a step that has errors, so that its routes can be checked against these outlets.
pub(super) struct Unread(pub Vec<Outlet>);

impl Step for Unread {
    fn outlets(&self) -> Vec<Outlet> {
        self.0.clone()
    }

    fn attach(&self, _: Arrivals, _: &Placement<'_>) -> Departures {
        unreachable!("a flow with an error is refused")
    }
}

//! The types of step that a flow can use.
//!
//! A new type is a module with a [`Step`] and a function that reads its table, and a line in
//! [`TYPES`]. Names, routes, unknown keys and the tally are the flow's business.

mod arrival;
#[cfg(feature = "http")]
mod call;
mod coalesce;
mod collect;
mod dedupe;
mod filter;
mod home;
mod merge;
mod number;
pub(crate) mod options;
mod outlet;
mod refusal;
mod rejoin;
mod replies;
mod resequence;
mod rules;
mod set;
mod split;
mod window;

use std::collections::BTreeSet;
use std::sync::Arc;

use gatherer_actors::{Chain, OpenGroup};

pub(crate) use arrival::Arrival;
pub(crate) use home::Home;
use options::Table;
pub(crate) use outlet::{Leaving, Outlet};
pub(crate) use rejoin::{Passage, Rejoin};
pub(crate) use replies::{Replies, Reply};
pub(crate) use resequence::WrittenKey;
pub(crate) use rules::load_node;

use crate::message::{Json, Message};
use crate::remote::ConnectorError;
use crate::xml::Document;

/// Asks the table for each of its options. After an error it carries on, with any stand-in value.
type Reader = fn(&mut Table<'_>) -> Box<dyn Step>;

pub(crate) const TYPES: &[(&str, Reader)] = &[
    ("batch", collect::read_batch),
    ("group", collect::read_group),
    ("window", window::read),
    ("resequence", resequence::read),
    ("split", split::read),
    ("dedupe", dedupe::read),
    ("rules", rules::read),
    ("coalesce", coalesce::read),
    #[cfg(feature = "http")]
    ("call", call::read),
    #[cfg(not(feature = "http"))]
    ("call", |table| {
        table.not_built::<()>("http");
        Box::new(Unread(vec![Outlet::DONE, Outlet::FAILURE]))
    }),
    ("set", set::read),
    ("filter", filter::read),
];

type Arrivals = Chain<Arc<Message>, Arrival>;
type Departures = Chain<Arc<Message>, Leaving>;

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
fn shown_key(key: &str) -> Option<Json> {
    match key.starts_with(['[', '{', '"']) {
        true => Json::parse(key).ok(),
        false => Some(Json::string(key)),
    }
}

/// Stands in for a step that has errors, so that its routes can be checked against these outlets.
struct Unread(Vec<Outlet>);

impl Step for Unread {
    fn outlets(&self) -> Vec<Outlet> {
        self.0.clone()
    }

    fn attach(&self, _: Arrivals, _: &Placement<'_>) -> Departures {
        unreachable!("a flow with an error is refused")
    }
}

/// The XML that a string holds.
fn document(value: &Json) -> Result<Document, String> {
    let not_text = || format!("XML must be a string, and this is {}", value.kind());
    Document::parse(&value.text().ok_or_else(not_text)?).map_err(|cause| cause.to_string())
}

trait With: Sized {
    /// Applies an option to a builder, if it is set.
    fn with<T>(self, option: Option<T>, apply: impl FnOnce(Self, T) -> Self) -> Self {
        match option {
            Some(value) => apply(self, value),
            None => self,
        }
    }

    fn when(self, holds: bool, apply: impl FnOnce(Self) -> Self) -> Self {
        if holds { apply(self) } else { self }
    }
}

impl<Builder> With for Builder {}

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

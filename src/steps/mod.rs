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
mod document;
mod filter;
mod home;
mod merge;
mod number;
mod outlet;
mod refusal;
mod rejoin;
mod replies;
mod resequence;
mod rules;
mod set;
mod split;
mod step;
mod window;
mod with;

pub(crate) use arrival::Arrival;
pub(crate) use home::Home;
pub(crate) use outlet::{Leaving, Outlet};
pub(crate) use rejoin::{Passage, Rejoin};
pub(crate) use replies::{Replies, Reply};
pub(crate) use resequence::WrittenKey;
pub(crate) use rules::load_node;
pub(crate) use step::{Forecast, Forecaster, Look, Placement, Sight, Step};

use self::document::document;
use self::step::{Arrivals, Departures, Unread, shown_key};
use self::with::With;
use crate::options::Table;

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

//! Which of a CSV output's listed columns no row has had. Such a name is often misspelt.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::connectors::csv::Table;
use crate::expression::did_you_mean;
use crate::message::Json;

#[derive(Debug, Default)]
pub(super) struct ColumnUsage {
    /// In the table's order, each with whether a row has had it.
    columns: Vec<(String, AtomicBool)>,
    /// The members of the first body that had any.
    first: OnceLock<Table>,
}

/// A name in an output's `columns` that no row has had as a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AbsentColumn {
    name: String,
    help: Option<String>,
}

impl ColumnUsage {
    pub fn new(listed: &Table) -> Self {
        let names = listed.names().iter().cloned();
        Self {
            columns: names.map(|name| (name, false.into())).collect(),
            first: OnceLock::new(),
        }
    }

    pub fn note_body(&self, body: &Json) {
        if self.first.get().is_none()
            && let Some(members) = Table::of_body(body)
        {
            self.first.get_or_init(|| members);
        }
    }

    pub fn note_member(&self, place: usize) {
        if let Some((_, is_found)) = self.columns.get(place) {
            is_found.store(true, Relaxed);
        }
    }

    /// None are absent until there has been a row.
    pub fn absent(&self) -> Vec<AbsentColumn> {
        let Some(first) = self.first.get() else {
            return Vec::new();
        };
        let absent = self.columns.iter().filter(|(_, it)| !it.load(Relaxed));
        let describe = |(name, _): &(String, _)| AbsentColumn {
            name: name.clone(),
            help: did_you_mean(name, first.names().iter().map(String::as_str)),
        };
        absent.map(describe).collect()
    }
}

impl fmt::Display for AbsentColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no row of this run had the column `{}`", self.name)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

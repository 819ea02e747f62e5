//! What is stored of open sessions. It names its own rule and fields, and is changed and read
//! without the configuration, which may have been edited since.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::field::{TIMESTAMP, View};
use super::fold::{Body, BodyChange, Cell, CellChange};
use crate::Time;
use crate::message::Json;

/// What a session's cells mean.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Layout {
    pub rule: Arc<str>,
    pub fields: Vec<String>,
    /// A digest of the properties that say how the rule folds.
    pub digest: u64,
}

/// The sessions that close together: one key's, or those of every key of a shared session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Sessions {
    pub layout: Arc<Layout>,
    /// In order of first arrival.
    pub open: Vec<Session>,
    /// The places of all but the first, so that a lone session needs no table.
    places: HashMap<String, usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Session {
    pub key: String,
    /// The opening message's `JMSTimestamp`.
    timestamp: i64,
    pub wanted: Option<u64>,
    pub added: u64,
    failed: u64,
    pub first_arrival: Time,
    pub last_arrival: Time,
    pub content: Content,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Content {
    pub cells: Vec<Cell>,
    /// What a plugin has set.
    pub properties: BTreeMap<String, String>,
    pub body: Body,
}

/// What one message does to a session's content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Edit {
    pub cells: Vec<CellChange>,
    pub properties: Vec<(String, Option<String>)>,
    pub body: BodyChange,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Change {
    Open(Session),
    Add {
        place: usize,
        at: Time,
        edit: Edit,
    },
    /// A message that failed still counts toward `CountField`.
    Fail {
        place: usize,
    },
}

impl Sessions {
    pub fn new(layout: Arc<Layout>) -> Self {
        Self {
            layout,
            open: Vec::with_capacity(1),
            places: HashMap::new(),
        }
    }

    pub fn find(&self, key: &str) -> Option<(usize, &Session)> {
        let place = if self.open.first()?.key == key {
            0
        } else {
            *self.places.get(key)?
        };
        Some((place, self.open.get(place)?))
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Open(session) => {
                if !self.open.is_empty() {
                    self.places.insert(session.key.clone(), self.open.len());
                }
                self.open.push(session);
            }
            Change::Add { place, at, edit } => {
                if let Some(session) = self.open.get_mut(place) {
                    session.added += 1;
                    session.last_arrival = at;
                    session.content.apply(edit);
                }
            }
            Change::Fail { place } => {
                if let Some(session) = self.open.get_mut(place) {
                    session.failed += 1;
                }
            }
        }
    }
}

impl Session {
    pub fn new(key: String, wanted: Option<u64>, message: &View<'_>, edit: Edit) -> Self {
        let mut content = Content {
            cells: vec![Cell::Unset; edit.cells.len()],
            ..Content::default()
        };
        content.apply(edit);
        let (first_arrival, last_arrival) = (message.now, message.now);
        Self {
            key,
            timestamp: message.timestamp(),
            wanted,
            added: 1,
            failed: 0,
            first_arrival,
            last_arrival,
            content,
        }
    }

    /// How many more messages would make up its count, if it has one.
    pub fn lacking(&self) -> Option<u64> {
        Some(self.wanted?.saturating_sub(self.added + self.failed))
    }

    /// The aggregate, before any formatting.
    pub fn aggregate<'a>(&'a self, layout: &'a Layout, now: Time) -> View<'a> {
        let Content {
            cells,
            properties,
            body,
        } = &self.content;
        let fields = layout
            .fields
            .iter()
            .zip(cells)
            .filter_map(|(name, cell)| Some((name, cell.text()?)));
        let fields = fields.chain(properties.iter().map(|(name, value)| (name, value.into())));
        let mut aggregate = View {
            headers: fields
                .map(|(name, value)| (name.into(), Json::string(&value)))
                .collect(),
            body: Cow::Owned(body.to_json()),
            sent: Time::from_millis(self.timestamp),
            correlation_id: None,
            now,
        };
        if aggregate.header(TIMESTAMP).is_none() {
            aggregate.set_header(TIMESTAMP, Json::string(&self.timestamp.to_string()));
        }
        aggregate
    }
}

impl Content {
    fn apply(&mut self, edit: Edit) {
        for (cell, change) in self.cells.iter_mut().zip(edit.cells) {
            cell.apply(change);
        }
        for (name, value) in edit.properties {
            match value {
                Some(value) => self.properties.insert(name, value),
                None => self.properties.remove(&name),
            };
        }
        self.body.apply(edit.body);
    }
}

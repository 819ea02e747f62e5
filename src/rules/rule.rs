//! A loaded rule.

use std::sync::Arc;
use std::time::Duration;

use super::display::Mask;
use super::field::{Field, View};
use super::fold::{BodyChange, BodyOperation, Entry, read_fields};
use super::formatter::Format;
use super::link::Outlet;
use super::pending::Pending;
use super::plugin::{Aggregate, Plugin};
use super::selector::Selector;
use super::session::{Edit, Layout, Session};
use super::template::Template;
use super::text::Substitution;
use crate::message::Message;

pub(super) struct Rule {
    pub name: Arc<str>,
    pub selector: Selector,
    pub display: Option<Mask>,
    pub action: Action,
}

pub(super) enum Action {
    Route(Outlet),
    Gather(Box<Gathering>),
}

/// All that a rule which aggregates needs to know.
pub(super) struct Gathering {
    pub layout: Arc<Layout>,
    pub key: Template,
    pub key_substitution: Option<Substitution>,
    pub fold: Fold,
    /// Whether each key has a session of its own.
    pub dynamic: bool,
    pub time_to_live: Option<Duration>,
    /// Whether each message starts the time to live again.
    pub touch: bool,
    /// The most keys in a shared session.
    pub most_keys: usize,
    pub count: Field,
    pub terminator: Field,
    pub copy_over: bool,
    pub formats: Vec<Format>,
    pub display: Option<Mask>,
    pub pending: Pending,
}

pub(super) enum Fold {
    BuiltIn {
        fields: Vec<Entry>,
        body: Option<BodyOperation>,
    },
    Plugin(Arc<dyn Plugin>),
}

impl Gathering {
    pub fn is_terminator(&self, message: &View<'_>) -> bool {
        message.filled(&self.terminator).is_some()
    }

    pub fn key(&self, message: &View<'_>) -> Result<String, String> {
        // It closes every key, so it does not matter if its own cannot be computed.
        if !self.dynamic && self.is_terminator(message) {
            return Ok(String::new());
        }
        let key = self.key.render(message);
        match &self.key_substitution {
            Some(substitution) => substitution
                .apply(&key, message.now)
                .map_err(|why| format!("KeySubstitution: {why}")),
            None => Ok(key),
        }
    }

    /// How many messages the session that `message` opens is to have.
    pub fn wanted(&self, message: &View<'_>) -> Option<u64> {
        let count: i32 = message.get(&self.count)?.parse().ok()?;
        u64::try_from(count).ok().filter(|count| *count > 0)
    }
}

impl Fold {
    /// What a message does to `session`, or to a new one.
    pub fn read(
        &self,
        session: Option<&Session>,
        message: &Message,
        view: &View<'_>,
    ) -> Result<Edit, String> {
        let blank = Default::default();
        let content = session.map_or(&blank, |session| &session.content);
        match self {
            Self::BuiltIn { fields, body } => Ok(Edit {
                cells: read_fields(fields, session.map(|_| &*content.cells), view)?,
                properties: Vec::new(),
                body: match body {
                    Some(operation) => operation
                        .read(&content.body, view)
                        .map_err(|why| format!("body: {why}"))?,
                    None => BodyChange::Keep,
                },
            }),
            Self::Plugin(plugin) => {
                let mut aggregate = Aggregate::new(&content.properties, &content.body);
                plugin
                    .aggregate(message, &mut aggregate)
                    .map_err(|error| error.to_string())?;
                let (properties, body) = aggregate.into_edits();
                Ok(Edit {
                    cells: Vec::new(),
                    properties,
                    body,
                })
            }
        }
    }
}

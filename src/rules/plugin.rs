//! Aggregation written in Rust, for rules that have a `ClassName`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::error::Error;

use super::fold::{Body, BodyChange};
use crate::message::Message;

/// Why a plugin refused a message, or its argument.
pub type PluginError = Box<dyn Error + Send + Sync>;

/// Takes the place of a rule's `Aggregation` and `BodyAggregation`. Keys, sessions and the
/// formatter work as usual. Register it with [`Loader::plugin`](super::Loader::plugin).
///
/// What has to survive a restart belongs in the aggregate, not in the plugin: recovery restores
/// the edits, and does not call the plugin again. Java's `close()` is [`Drop`].
pub trait Plugin: Send + Sync + 'static {
    /// Adds `incoming` to `aggregate`, which is empty for a session's first message.
    /// After an error the message leaves by the failure link, and the edits are dropped.
    fn aggregate(
        &self,
        incoming: &Message,
        aggregate: &mut Aggregate<'_>,
    ) -> Result<(), PluginError>;
}

/// The properties and body that a session has gathered. Reads see the edits made so far.
#[derive(Debug)]
pub struct Aggregate<'a> {
    properties: &'a BTreeMap<String, String>,
    body: &'a str,
    edits: Vec<(String, Option<String>)>,
    body_edit: BodyChange,
}

impl<'a> Aggregate<'a> {
    pub(super) fn new(properties: &'a BTreeMap<String, String>, body: &'a Body) -> Self {
        Self {
            properties,
            body: body.text(),
            edits: Vec::new(),
            body_edit: BodyChange::Keep,
        }
    }

    pub(super) fn into_edits(self) -> (Vec<(String, Option<String>)>, BodyChange) {
        (self.edits, self.body_edit)
    }

    /// A property.
    pub fn get(&self, name: &str) -> Option<&str> {
        match self.edits.iter().rfind(|(edited, _)| edited == name) {
            Some((_, value)) => value.as_deref(),
            None => self.properties.get(name).map(String::as_str),
        }
    }

    /// Sets a property.
    pub fn set(&mut self, name: impl Into<String>, value: impl ToString) {
        self.edits.push((name.into(), Some(value.to_string())));
    }

    /// Removes a property.
    pub fn remove(&mut self, name: impl Into<String>) {
        self.edits.push((name.into(), None));
    }

    /// The body.
    pub fn body(&self) -> Cow<'_, str> {
        match &self.body_edit {
            BodyChange::Set(body) => body.text().into(),
            BodyChange::Append(more) => [self.body, more].concat().into(),
            _ => self.body.into(),
        }
    }

    /// Replaces the body.
    pub fn set_body(&mut self, body: impl Into<String>) {
        self.body_edit = BodyChange::Set(Body::Text(body.into()));
    }

    /// Adds to the body. Only the new text is stored, however long the body has grown.
    pub fn append_body(&mut self, text: &str) {
        match &mut self.body_edit {
            BodyChange::Set(Body::Text(pending)) | BodyChange::Append(pending) => {
                pending.push_str(text)
            }
            edit => *edit = BodyChange::Append(text.to_owned()),
        }
    }
}

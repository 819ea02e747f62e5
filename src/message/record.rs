//! A message as it leaves a flow.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::write::Object;
use super::{Json, Message};

/// A message, with the step and the outlet that it left by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The step's name, or `input`.
    pub step: Arc<str>,
    /// The outlet's name, such as `done`.
    pub outlet: Arc<str>,
    /// What left.
    pub message: Message,
}

impl Record {
    /// The object that its line holds.
    pub(crate) fn to_json(&self) -> Json {
        Json::written(|out| {
            self.write_line(out);
            out.pop();
        })
    }

    /// Appends this record as one line of JSON, with its line feed.
    pub fn write_line(&self, out: &mut Vec<u8>) {
        let message = &self.message;
        let mut object = Object::begin(out);
        object.string("step", &self.step);
        object.string("outlet", &self.outlet);
        object.string("id", &message.id);
        object.string("correlation_id", &message.correlation_id);
        if let Some(sequence) = &message.sequence {
            sequence.write(object.member("sequence"));
        }
        object.json("headers", &message.headers);
        object.json("body", &message.body);
        if let Some(at) = message.at {
            object.time("at", at);
        }
        if let Some(aggregation) = &message.aggregation {
            object.json("aggregation", aggregation);
        }
        if let Some(error) = &message.error {
            object.json("error", &error.to_json());
        }
        object.end();
        out.push(b'\n');
    }
}

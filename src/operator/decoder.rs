//! Reads the engine's values as JSON: by a flow's own types, or else as far as their codec allows.

use serde::Serialize;
use serde_json::Value;

use super::{Action, ControlError, GroupView, LetterView, OutletStatus, StepStatus};
use crate::expression::{key_of, key_of_text};
use crate::flow::{Addressed, Flow, Intake, Outline, Tally};
use crate::message::{Json, Record};
use crate::steps::{Sight, WrittenKey};
use crate::{DeadLetter, Intervention, Missing, OpenGroup, Origin};

/// The steps of a flow, or none for a chain of a program's own.
#[derive(Clone, Debug, Default)]
pub(super) struct ViewDecoder(Vec<Outline>);

impl ViewDecoder {
    pub fn of(flow: &Flow) -> Self {
        Self(flow.outline())
    }

    fn is_flow(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether starting the flow would do nothing by itself, and lose nothing when it stops.
    pub fn is_inert(&self) -> bool {
        self.is_flow() && self.0.iter().all(|step| step.is_inert)
    }

    /// The steps whose groups can be looked up by a key's text.
    pub fn keyed_steps(&self) -> impl Iterator<Item = &str> {
        let keyed = self
            .0
            .iter()
            .filter(|it| matches!(it.kind, "group" | "batch"));
        keyed.map(|step| &*step.name)
    }

    /// Whether those are all the steps that have groups.
    pub fn has_only_keyed_steps(&self) -> bool {
        let with_groups = self.0.iter().filter(|step| step.look.is_some());
        self.is_flow() && with_groups.count() == self.keyed_steps().count()
    }

    #[cfg(feature = "cluster")]
    pub fn has_one_step_with_groups(&self) -> bool {
        self.0.iter().filter(|step| step.look.is_some()).count() == 1
    }

    pub fn steps(&self, tally: Option<&Tally>) -> Vec<StepStatus> {
        let absent = tally.map(Tally::absent_paths).unwrap_or_default();
        let status = |step: &Outline| StepStatus {
            name: step.name.clone(),
            kind: Some(step.kind.into()),
            outlets: Vec::from_iter(step.routes.iter().map(|(name, to)| OutletStatus {
                name: name.clone(),
                to: to.clone(),
                count: tally.map(|tally| tally.of(&step.name, name)),
            })),
            absent_paths: Vec::from_iter(absent.iter().filter(|it| it.step == step.name).cloned()),
            ..StepStatus::default()
        };
        self.0.iter().map(status).collect()
    }

    fn sight(&self, group: &OpenGroup) -> Sight {
        let step = self.0.iter().find(|step| step.name == group.step);
        step.and_then(|step| step.look).unwrap_or(plain_sight)(group)
    }

    pub fn key(&self, group: &OpenGroup) -> Option<Json> {
        self.sight(group).key
    }

    pub fn group(&self, group: &OpenGroup) -> GroupView {
        let (sight, gathered) = (self.sight(group), &group.aggregation);
        let contents = group.contents::<Value, Value>().ok();
        let contents = contents.map(|(state, parts)| [("state", state), ("parts", parts.into())]);
        GroupView {
            id: gathered.id,
            step: group.step.clone(),
            key: sight.key,
            count: gathered.count,
            size: gathered.size,
            first_arrival: gathered.first_arrival,
            last_arrival: gathered.last_arrival,
            deadline: group.deadline,
            window_end: group.window_end,
            missing: sight.missing.filter(|_| !gathered.missing.is_empty()),
            body: sight.body,
            contents: contents.and_then(|members| json(&Value::from_iter(members))),
        }
    }

    pub fn letter(&self, letter: DeadLetter, with_item: bool) -> LetterView {
        #[cfg(feature = "cluster")]
        if let Some((step, record)) = self.is_flow().then(|| in_transit(&letter)).flatten() {
            return LetterView {
                step: Some(step),
                item: with_item.then(|| line(&record)).flatten(),
                ..Self::default().letter(letter, false)
            };
        }
        let item = match &letter.origin {
            _ if !with_item => None,
            _ if !self.is_flow() => letter.item::<Value>().ok().as_ref().and_then(json),
            Origin::Entrance => letter.item().ok().and_then(taken),
            _ => (letter.item().ok()).and_then(|out: Addressed| line(&out.record)),
        };
        let (origin, step, listener) = match letter.origin {
            Origin::Entrance => ("entrance", None, None),
            Origin::Step(step) => ("step", Some(step), None),
            Origin::Merge(step) => ("merge", Some(step), None),
            Origin::Group(step) => ("group", Some(step), None),
            Origin::Unclaimed(step) => ("unclaimed", Some(step), None),
            Origin::Listener { step, listener } => ("listener", Some(step), Some(listener)),
            _ => ("other", None, None),
        };
        LetterView {
            id: letter.id,
            origin: origin.into(),
            step,
            listener,
            code: letter.refusal.code(),
            message: letter.refusal.message().into(),
            attempts: letter.attempts,
            at: letter.at,
            item,
        }
    }

    /// For an action on one thing. A bulk action goes through a [`Selection`](super::groups::Selection).
    pub fn intervention(&self, action: &Action) -> Result<Intervention, ControlError> {
        Ok(match action {
            Action::Release { group } => Intervention::release(*group),
            Action::Discard { group } => Intervention::discard(*group),
            Action::ReleaseGroups(_) | Action::DiscardGroups(_) => {
                return Err(ControlError::Invalid("it names no single group".into()));
            }
            Action::Forget { step, key } if self.is_flow() => {
                let key = key_of(&written(key)).unwrap_or_else(|| key_of_text(key));
                match (self.0.iter()).any(|it| it.name == *step && it.kind == "resequence") {
                    true => Intervention::forget(step, &WrittenKey::from(key))?,
                    false => Intervention::forget(step, &key)?,
                }
            }
            Action::Forget { step, key } => {
                let key = serde_json::from_str(key).unwrap_or_else(|_| Value::from(&**key));
                Intervention::forget(step, &key)?
            }
            Action::ReplayDeadLetters { from, to } => {
                Intervention::replay_dead_letters(*from..=*to)
            }
            Action::DiscardDeadLetters { from, to } => {
                Intervention::discard_dead_letters(*from..=*to)
            }
        })
    }
}

/// A key as an operator writes it.
pub(super) fn written(key: &str) -> Json {
    Json::parse(key).unwrap_or_else(|_| Json::string(key))
}

fn json(value: &impl Serialize) -> Option<Json> {
    Json::parse(&serde_json::to_string(value).ok()?).ok()
}

fn plain_sight(group: &OpenGroup) -> Sight {
    let part = |part: &Missing| match part {
        Missing::Index(index) => Json::from(*index),
        Missing::Value(value) => Json::string(value),
        _ => Json::NULL,
    };
    Sight {
        key: group.key::<Value>().ok().as_ref().and_then(json),
        body: group.body::<Value>().ok().as_ref().and_then(json),
        missing: Some(Json::array(group.aggregation.missing.iter().map(part))),
    }
}

/// The step and the message of a parcel that its partition could not take, as when its worker
/// lacked that step. The engine knows the place only by a number, as in `+2`.
#[cfg(feature = "cluster")]
fn in_transit(letter: &DeadLetter) -> Option<(String, Record)> {
    let is_unnamed = matches!(&letter.origin, Origin::Step(step) if step.starts_with('+'));
    let parcel: crate::cluster::Parcel = is_unnamed.then(|| letter.item().ok())??;
    let record = Record {
        step: parcel.step.clone()?,
        outlet: "failure".into(),
        message: parcel.unpack().ok()?,
    };
    Some((record.step.to_string(), record))
}

fn taken(intake: Intake) -> Option<Json> {
    let (outlet, message) = match intake {
        Intake::Message(message) => ("done", message),
        Intake::Failure(message) => ("failure", message),
        Intake::Marked { intake, .. } => return taken(*intake),
        Intake::Refused(record) => return line(&record),
    };
    line(&Record {
        step: "input".into(),
        outlet: outlet.into(),
        message: std::sync::Arc::unwrap_or_clone(message),
    })
}

fn line(record: &Record) -> Option<Json> {
    let mut line = Vec::new();
    record.write_line(&mut line);
    Json::parse(str::from_utf8(&line).ok()?).ok()
}

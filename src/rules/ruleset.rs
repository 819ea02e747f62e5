//! The two ends of a node: finding a message's rule, and turning closed sessions into aggregates.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::LOG;
use super::display::Mask;
use super::field::{Field, View};
use super::link::Links;
use super::policy::{Closed, Input};
use super::rule::{Action, Gathering, Rule};
use super::session::Session;
use crate::message::{Aggregation, Json, Message, uuid_text};
use crate::{Code, Reason, Time};

pub(super) struct Ruleset {
    pub name: String,
    pub links: Links,
    pub rules: Vec<Rule>,
    /// Each rule's place, since stored sessions know only its name.
    pub places: HashMap<Arc<str>, usize>,
    pub nohit_display: Option<Mask>,
    pub heartbeat: Duration,
}

impl Ruleset {
    pub fn gathering(&self, place: usize) -> Option<&Gathering> {
        match &self.rules.get(place)?.action {
            Action::Gather(gathering) => Some(gathering),
            Action::Route(_) => None,
        }
    }

    pub fn gathering_named(&self, name: &str) -> Option<&Gathering> {
        self.gathering(*self.places.get(name)?)
    }

    pub fn pending(&self) -> impl Iterator<Item = (&str, usize)> {
        (0..self.rules.len())
            .filter_map(|place| self.gathering(place))
            .map(|rule| (&*rule.layout.rule, rule.pending.get()))
    }

    pub fn classify(&self, message: &Message, now: Time) -> Input {
        let view = View::new(message, now);
        let passing = |outlet, message| Input {
            message,
            outlet,
            session: None,
        };
        for (place, rule) in self.rules.iter().enumerate() {
            let failed = |why| {
                let failed = message.clone().failed(
                    Code::Expression.as_str(),
                    format!("rule {}: {why}", rule.name),
                );
                passing(self.links.failure, failed)
            };
            match rule.selector.matches(&view) {
                Ok(true) => self.display(&rule.name, "input", rule.display.as_ref(), &view),
                Ok(false) => continue,
                Err(why) => return failed(why),
            }
            return match &rule.action {
                Action::Route(outlet) => passing(*outlet, message.clone()),
                Action::Gather(gathering) => {
                    gathering.key(&view).map_or_else(failed, |key| Input {
                        session: Some((place, key)),
                        ..passing(self.links.bypass, message.clone())
                    })
                }
            };
        }
        self.display("nohit", "input", self.nohit_display.as_ref(), &view);
        passing(self.links.nohit, message.clone())
    }

    pub fn aggregates(&self, release: &Closed) -> Vec<Message> {
        let rule = self.gathering_named(&release.body.layout.rule);
        let release_id = uuid_text(release.id);
        let sessions = release.body.open.iter().enumerate();
        let id = |place| {
            if place == 0 {
                Arc::clone(&release_id)
            } else {
                format!("{release_id}/{place}").into()
            }
        };
        sessions
            .map(|(place, session)| self.aggregate(id(place), session, rule, release))
            .collect()
    }

    /// `rule` is none if it has been taken out of the node since the session opened.
    fn aggregate(
        &self,
        id: Arc<str>,
        session: &Session,
        rule: Option<&Gathering>,
        release: &Closed,
    ) -> Message {
        let layout = &release.body.layout;
        let crate::Aggregation {
            reason, closed_at, ..
        } = release.aggregation;
        let mut view = session.aggregate(layout, closed_at.unwrap_or(session.last_arrival));
        if let Some(rule) = rule {
            if let Err(cause) = rule
                .formats
                .iter()
                .try_for_each(|format| format.apply(&mut view))
            {
                tracing::warn!(target: LOG, node = self.name, rule = &*layout.rule, cause, "an aggregate leaves before its formatting is complete");
            }
            self.display(&layout.rule, "aggregate", rule.display.as_ref(), &view);
        }
        let awaits_terminator = rule.is_some_and(|rule| !matches!(rule.terminator, Field::Missing));
        let cut_short =
            reason == Some(Reason::Flush) || awaits_terminator && reason != Some(Reason::End);
        let aggregation = Aggregation {
            window: None,
            id: &id,
            key: Some(&Json::string(&session.key)),
            count: session.added,
            size: session.wanted,
            complete: session.lacking().map_or(!cut_short, |lacking| lacking == 0),
            reason: reason.map(Reason::as_str),
            missing: None,
            skipped: None,
            first_arrival: session.first_arrival,
            last_arrival: session.last_arrival,
            closed_at,
        };
        Message {
            aggregation: Some(aggregation.to_json()),
            headers: view.headers_json(),
            at: closed_at,
            ..Message::with_id(id, view.body.into_owned())
        }
    }

    fn display(&self, rule: &str, what: &str, mask: Option<&Mask>, message: &View<'_>) {
        if let Some(mask) = mask {
            tracing::info!(target: LOG, node = self.name, rule, "{what}:{}", mask.show(message));
        }
    }
}

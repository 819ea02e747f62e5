//! Sessions as a policy of the engine: a group for each dynamic session, and one for all the keys
//! of a shared session.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::field::{View, is_jms};
use super::pending::{Heartbeat, Share};
use super::rule::Gathering;
use super::ruleset::Ruleset;
use super::session::{Change, Session, Sessions};
use super::{LOG, Outlet};
use crate::message::{Json, Message};
use crate::{Code, Policy, Reason, Refusal, Release, Slot};

pub(super) type Closed = Release<Key, Sessions>;

/// A message whose rule has been found.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Input {
    pub message: Message,
    /// Where it leaves, unless its session refuses it.
    pub outlet: Outlet,
    /// The place of its rule, and its key, if that rule aggregates.
    pub session: Option<(usize, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Key {
    /// Messages that are only routed open no group, but keep their place among the others.
    Passing,
    Shared {
        rule: Arc<str>,
    },
    Dynamic {
        rule: Arc<str>,
        key: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    sessions: Sessions,
    #[serde(skip)]
    pending: Share,
}

pub(super) struct Sessioning {
    ruleset: Arc<Ruleset>,
    _heartbeat: Heartbeat,
}

impl Sessioning {
    pub fn new(ruleset: &Arc<Ruleset>) -> Self {
        Self {
            ruleset: Arc::clone(ruleset),
            _heartbeat: Heartbeat::start(Arc::clone(ruleset)),
        }
    }

    fn session<'a>(&self, session: &'a Option<(usize, String)>) -> Option<(&Gathering, &'a str)> {
        let (place, key) = session.as_ref()?;
        Some((self.ruleset.gathering(*place)?, key))
    }
}

impl Policy for Sessioning {
    type Item = Input;
    type Key = Key;
    type State = State;
    type Change = Change;
    type Output = Sessions;

    /// Each rule's pending count is kept by the groups that are in memory.
    const MAY_SLEEP: bool = false;

    const FINISHES_SAFELY: bool = true;
    const APPLIES_SAFELY: bool = true;

    fn key(&self, input: &Input) -> Result<Key, Refusal> {
        Ok(match self.session(&input.session) {
            None => Key::Passing,
            Some((rule, key)) if rule.dynamic => Key::Dynamic {
                rule: Arc::clone(&rule.layout.rule),
                key: key.to_owned(),
            },
            Some((rule, _)) => Key::Shared {
                rule: Arc::clone(&rule.layout.rule),
            },
        })
    }

    fn receive(&self, group: &mut Slot<'_, Self>, input: &mut Input) -> Result<(), Refusal> {
        let Some((rule, key)) = self.session(&input.session) else {
            return Ok(());
        };
        let view = View::new(&input.message, group.now());
        if !rule.is_terminator(&view) {
            return gather(rule, group, key, &input.message, &view);
        }
        if rule.copy_over
            && let Some(State { sessions, .. }) = group.state()
            && let Some(session) = sessions.open.first()
        {
            (input.message.headers, input.message.body) =
                copy_over(session.aggregate(&sessions.layout, view.now), view);
        }
        group.close(Reason::End);
        Ok(())
    }

    fn apply(&self, state: &mut State, change: Change) {
        state.sessions.apply(change);
        self.restored(state);
    }

    fn restored(&self, State { sessions, pending }: &mut State) {
        pending.grow_to(sessions.open.len(), || {
            Some(&self.ruleset.gathering_named(&sessions.layout.rule)?.pending)
        });
    }

    fn finish(&self, state: State) -> Sessions {
        state.sessions
    }
}

fn gather(
    rule: &Gathering,
    group: &mut Slot<'_, Sessioning>,
    key: &str,
    message: &Message,
    view: &View<'_>,
) -> Result<(), Refusal> {
    if let Some(State { sessions, .. }) = group.state() {
        if sessions.layout.digest != rule.layout.digest {
            tracing::warn!(target: LOG, rule = &*rule.layout.rule, "the rule has been edited, so a stored session leaves as it stands");
            group.close(Reason::Flush);
        } else if sessions.open.len() >= rule.most_keys && sessions.find(key).is_none() {
            group.close(Reason::Start);
        }
    }
    let found = group.state().and_then(|state| state.sessions.find(key));
    let edit = rule
        .fold
        .read(found.map(|(_, session)| session), message, view);
    let edit =
        edit.map_err(|why| Refusal::new(Code::Merge, format!("rule {}: {why}", rule.layout.rule)));
    let opens_group = group.state().is_none();
    let (verdict, lacking) = match found.map(|(place, session)| (place, session.lacking())) {
        Some((place, lacking)) => match edit {
            Ok(edit) => (
                group.add(Change::Add {
                    place,
                    at: view.now,
                    edit,
                }),
                lacking,
            ),
            Err(refusal) => (
                group.note(Change::Fail { place }).and(Err(refusal)),
                lacking,
            ),
        },
        None => {
            let wanted = rule.wanted(view);
            let session = Session::new(key.to_owned(), wanted, view, edit?);
            if opens_group {
                group.open(State {
                    sessions: Sessions::new(Arc::clone(&rule.layout)),
                    pending: Share::default(),
                })?;
            }
            let added = group.add(Change::Open(session));
            (added.inspect_err(|_| group.discard_if_empty()), wanted)
        }
    };
    if lacking == Some(1) {
        group.close(Reason::Size);
    } else if opens_group || rule.touch && verdict.is_ok() {
        group.set_deadline(
            rule.time_to_live
                .map(|time_to_live| (view.now + time_to_live, Reason::Timeout)),
        );
    }
    verdict
}

/// The terminator's new headers and body. Its JMS fields all give way to the aggregate's.
fn copy_over<'a>(aggregate: View<'a>, mut terminator: View<'a>) -> (Json, Json) {
    terminator.headers.retain(|(name, _)| !is_jms(name));
    for (name, value) in aggregate.headers {
        terminator.set_header(name, value);
    }
    (terminator.headers_json(), aggregate.body.into_owned())
}

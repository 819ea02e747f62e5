//! Open sessions, as an operator is shown them.

use super::policy::Key;
use super::session::{Session, Sessions};
use crate::OpenGroup;
use crate::message::Json;

/// A dynamic session's key, or the name of the rule whose shared session this is.
pub(crate) fn session_key(group: &OpenGroup) -> Option<Json> {
    match group.key().ok()? {
        Key::Dynamic { key, .. } => Some(Json::string(&key)),
        Key::Shared { rule } => Some(Json::string(&rule)),
        Key::Passing => None,
    }
}

/// Each aggregate so far, before any formatting.
pub(crate) fn open_sessions(group: &OpenGroup) -> Option<Json> {
    let sessions: Sessions = group.body().ok()?;
    let aggregate = |session: &Session| {
        let view = session.aggregate(&sessions.layout, session.last_arrival);
        Json::object([
            ("rule", Json::string(&sessions.layout.rule)),
            ("key", Json::string(&session.key)),
            ("count", session.added.into()),
            ("headers", view.headers_json()),
            ("body", view.body.into_owned()),
        ])
    };
    Some(Json::array(sessions.open.iter().map(aggregate)))
}

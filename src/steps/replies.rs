//! Canned replies, which stand in for the services that `call` steps use.

#![cfg_attr(not(feature = "http"), allow(dead_code))]

use std::sync::OnceLock;

use super::Arrival;
use crate::expression::Expression;
use crate::message::Json;

/// The answer to each request that meets all of its conditions.
#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub step: Option<String>,
    pub endpoint: Option<String>,
    pub when: Option<Expression>,
    /// The reply's body, or the cause of the call's failure.
    pub outcome: Result<Json, String>,
}

#[derive(Debug, Default)]
pub(crate) struct Replies {
    list: Vec<Reply>,
    unanswered: OnceLock<String>,
}

impl Replies {
    pub fn new(list: Vec<Reply>) -> Self {
        let unanswered = OnceLock::new();
        Self { list, unanswered }
    }

    /// Describes the first request that had no reply. A route may have dropped its failure.
    pub fn unanswered(&self) -> Option<&str> {
        self.unanswered.get().map(String::as_str)
    }

    /// The outcome of the first reply that suits the request.
    pub(super) fn answer(
        &self,
        step: &str,
        endpoint: &str,
        request: &Arrival,
    ) -> Result<Json, String> {
        let is = |wanted: &Option<String>, name| wanted.as_deref().is_none_or(|it| it == name);
        let candidates = (self.list.iter())
            .filter(|reply| is(&reply.step, step) && is(&reply.endpoint, endpoint));
        let mut remark = String::new();
        for reply in candidates {
            match (reply.when.as_ref()).map_or(Ok(true), |when| when.holds(request.scope())) {
                Ok(true) => return reply.outcome.clone(),
                Ok(false) => {}
                Err(error) => {
                    remark = format!(": {error}");
                    break;
                }
            }
        }
        let body = request.message.body.as_str();
        let cause = format!("no [[test.reply]] answers step `{step}` for {body:.200}{remark}");
        self.unanswered.get_or_init(|| cause.clone());
        Err(cause)
    }
}

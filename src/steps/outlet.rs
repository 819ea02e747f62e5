//! The ways out of a step.

use std::borrow::Cow;

use gatherer_actors::{Code, Refusal, Refused};
use serde::{Deserialize, Serialize};

use super::Arrival;
use crate::message::Message;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Outlet {
    pub name: Cow<'static, str>,
    /// Goes nowhere unless a route names it.
    pub is_off: bool,
}

impl Outlet {
    pub const DONE: Self = Self::on("done");
    pub const FAILURE: Self = Self::on("failure");
    pub const LATE: Self = Self::on("late");
    pub const DUPLICATE: Self = Self::on("duplicate");

    pub const fn on(name: &'static str) -> Self {
        let name = Cow::Borrowed(name);
        Self {
            name,
            is_off: false,
        }
    }

    /// Whether what leaves by it has been turned away.
    pub fn refuses(&self) -> bool {
        [Self::FAILURE, Self::LATE, Self::DUPLICATE]
            .iter()
            .any(|it| it.name == self.name)
    }

    pub const fn off(name: &'static str) -> Self {
        let name = Cow::Borrowed(name);
        Self { name, is_off: true }
    }
}

/// A message on its way out of a step.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Leaving(pub Outlet, pub Message);

impl Leaving {
    /// `message` as it came, with the reason.
    fn refused(outlet: Outlet, message: Message, refusal: &Refusal) -> Self {
        Self(
            outlet,
            message.failed(refusal.code().as_str(), refusal.message()),
        )
    }

    /// What one of the engine's stages refused, by the outlet for its code.
    pub fn turned_away(refused: &Refused<Arrival>) -> Self {
        let outlet = match refused.code() {
            Code::GroupCompleted | Code::GroupTimedOut | Code::OutOfOrder | Code::WindowClosed => {
                Outlet::LATE
            }
            Code::DuplicateMessage => Outlet::DUPLICATE,
            _ => Outlet::FAILURE,
        };
        Self::refused(outlet, refused.item.to_message(), &refused.refusal)
    }

    pub fn failed(message: Message, refusal: impl Into<Refusal>) -> Self {
        Self::refused(Outlet::FAILURE, message, &refusal.into())
    }
}

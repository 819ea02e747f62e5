//! The ways out of a step.

use std::borrow::Cow;

use gatherer_actors::{Code, Refusal};
use serde::{Deserialize, Serialize};

use crate::expression::EvalError;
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
    pub const DUPLICATE: Self = Self::on("duplicate");

    pub const fn on(name: &'static str) -> Self {
        let name = Cow::Borrowed(name);
        Self {
            name,
            is_off: false,
        }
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
    pub fn refused(outlet: Outlet, message: Message, refusal: &Refusal) -> Self {
        Self(
            outlet,
            message.failed(refusal.code().as_str(), refusal.message()),
        )
    }

    pub fn failed(message: Message, refusal: impl Into<Refusal>) -> Self {
        Self::refused(Outlet::FAILURE, message, &refusal.into())
    }
}

impl From<EvalError> for Refusal {
    fn from(error: EvalError) -> Self {
        Self::new(Code::Expression, error.to_string())
    }
}

//! The refusals that several steps give.

use gatherer_actors::{Code, Refusal};

use crate::expression::{EvalError, Expression};
use crate::message::Json;

pub(super) fn keyless(by: &Expression) -> Refusal {
    Refusal::new(Code::NoGroupId, format!("`{by}` gives this message no key"))
}

/// For an option whose expression gave `value`, which is not `wanted`, such as "a list".
pub(super) fn impossible(of: &Expression, value: &Json, wanted: &str) -> Refusal {
    let cause = format!("`{of}` is {:.60}, which is not {wanted}", value.as_str());
    Refusal::new(Code::AggregatorConfig, cause)
}

/// For a kind of outcome that the step has not asked for.
pub(super) fn no_outlet() -> Refusal {
    Refusal::new(Code::Rejected, "the outcome has no outlet")
}

impl From<EvalError> for Refusal {
    fn from(error: EvalError) -> Self {
        Self::new(Code::Expression, error.to_string())
    }
}

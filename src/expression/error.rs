//! Why an expression is refused, or has no value.

use std::sync::Arc;

/// Why a part of an expression has no value.
pub(super) type Cause = String;

/// Why some text is not an [`Expression`](super::Expression).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct CheckError {
    /// What is wrong.
    pub cause: String,
    /// What may have been meant.
    pub help: Option<String>,
}

impl CheckError {
    pub(super) fn new(cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self { cause, help: None }
    }
}

/// Why an [`Expression`](super::Expression) has no usable value for one message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{expression}`: {cause}")]
pub struct EvalError {
    /// The expression, as written.
    pub expression: Arc<str>,
    /// What went wrong.
    pub cause: String,
}

/// Suggests the one of `known` that `wrong` is nearest to, if any is near.
pub(crate) fn did_you_mean<'a>(
    wrong: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    // A message can supply the name, and the distance takes time in proportion to its length.
    let wrong = format!("{wrong:.200}").to_lowercase();
    let (distance, nearest) = (known.into_iter())
        .map(|name| (strsim::osa_distance(&wrong, &name.to_lowercase()), name))
        .min()?;
    (distance <= (wrong.chars().count() / 3).max(1)).then(|| format!("did you mean `{nearest}`?"))
}

//! Why a connector does not work.

use std::error::Error;
use std::fmt::Display;

/// Why a connector cannot start, or has stopped. Its text never holds a [`Secret`](super::Secret).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectorError {
    /// A setting cannot be used, such as a variable that is not set or a file that is no certificate.
    #[error("{0}")]
    Setting(String),
    /// The other side answered, and one of the two turned the other down.
    #[error("{0}")]
    Refused(String),
    /// The other side cannot be reached just now.
    #[error("{0}")]
    Unavailable(String),
    /// The engine has been shut down.
    #[error("the engine has been shut down")]
    Stopped,
}

impl ConnectorError {
    pub(crate) fn setting(cause: impl Display) -> Self {
        Self::Setting(cause.to_string())
    }

    /// What happened at `place`, which is a refusal or else a passing failure.
    pub(crate) fn at(place: &str, cause: &dyn Error, is_refusal: bool) -> Self {
        let text = format!("{place}: {}", with_causes(cause));
        if is_refusal {
            Self::Refused(text)
        } else {
            Self::Unavailable(text)
        }
    }
}

/// Network libraries keep the useful part of an error, such as "connection refused", in its sources.
pub(crate) fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Whether a TLS handshake failed on a certificate, which reaches us as one more I/O error.
pub(crate) fn is_certificate_failure(error: &dyn Error) -> bool {
    with_causes(error).to_lowercase().contains("certificate")
}

//! How an input is doing, for those who watch it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Tells whether a [`Receiver`](crate::connectors::Receiver) is serving or connected, why not, and
/// how far behind it is.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    is_ready: bool,
    failure: Option<String>,
    lag: Vec<(String, u64)>,
}

impl Readiness {
    /// Whether it is, just now.
    pub fn is_ready(&self) -> bool {
        self.state().is_ready
    }

    /// Why it is not ready, if that is for a failure.
    pub fn failure(&self) -> Option<String> {
        self.state().failure.clone()
    }

    /// How many messages waited unread in each partition or table when it last asked. It is empty
    /// for an input that cannot tell.
    pub fn lag(&self) -> Vec<(String, u64)> {
        self.state().lag.clone()
    }

    pub(crate) fn set(&self, is_ready: bool) {
        let mut state = self.state();
        state.is_ready = is_ready;
        state.failure.take_if(|_| is_ready);
    }

    /// Makes it unready, until it is [`set`](Self::set) again.
    pub(crate) fn fail(&self, cause: impl ToString) {
        let mut state = self.state();
        (state.is_ready, state.failure) = (false, Some(cause.to_string()));
    }

    pub(crate) fn set_lag(&self, lag: impl IntoIterator<Item = (String, u64)>) {
        self.state().lag = Vec::from_iter(lag);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

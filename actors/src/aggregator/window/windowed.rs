//! A window as its users see it.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::panes::Pane;
use super::policy::Finished;
use super::shape::before;
use crate::{DecodeError, OpenGroup, Time};

/// The body of a window's release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Windowed<B> {
    /// The first moment of the window.
    pub start: Time,
    /// The first moment after it.
    pub end: Time,
    /// What its items were merged into: by default, the list of them.
    pub value: B,
}

impl<B> Windowed<B> {
    pub(super) fn of(pane: Pane<B>) -> Self {
        Self {
            start: pane.start,
            end: pane.end,
            value: pane.folded,
        }
    }

    /// Its last millisecond: the time to give it in longer windows.
    pub fn time(&self) -> Time {
        before(self.end, Duration::from_millis(1))
    }
}

impl OpenGroup {
    /// In place of its [`body`](Self::body), for a [`Window`](crate::Window): what it holds so far.
    /// Where windows overlap, each of these is a stretch of time that they share.
    pub fn windows<B: DeserializeOwned>(&self) -> Result<Vec<Windowed<B>>, DecodeError> {
        let (panes, _) = self.body::<Finished<B>>()?;
        Ok(panes.into_iter().map(Windowed::of).collect())
    }
}

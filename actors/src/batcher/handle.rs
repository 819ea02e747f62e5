//! Asking a running batcher.

use std::fmt;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::worker::Shared;

/// A running [`Batcher`](crate::Batcher). It is cheap to clone.
pub struct BatcherHandle<Q, A, E>(pub(super) Arc<Shared<Q, A, E>>);

/// Why a call has no answer.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AskError<E> {
    /// The handler's error, for this request or for its whole batch.
    #[error("{0}")]
    Failed(Arc<E>),
    /// The handler panicked on this batch.
    #[error("the batch's handler {0}")]
    Panicked(String),
    /// The handler's answers cannot be matched to the requests, so no caller in the batch gets one.
    #[error("the handler gave {answers} answers to {requests} requests")]
    WrongLength {
        /// How many it was given.
        requests: usize,
        /// How many it gave.
        answers: usize,
    },
    /// The batcher was shut down before the call, or its runtime has ended.
    #[error("the batcher has stopped")]
    Stopped,
}

impl<E> Clone for AskError<E> {
    fn clone(&self) -> Self {
        match self {
            Self::Failed(error) => Self::Failed(error.clone()),
            Self::Panicked(message) => Self::Panicked(message.clone()),
            &Self::WrongLength { requests, answers } => Self::WrongLength { requests, answers },
            Self::Stopped => Self::Stopped,
        }
    }
}

impl<Q: Send + 'static, A: Send + 'static, E: Send + Sync + 'static> BatcherHandle<Q, A, E> {
    /// Puts the request into a batch, and waits for its answer.
    ///
    /// Dropping the future withdraws the request, unless the handler has it already. The rest of
    /// its batch goes on either way.
    pub async fn ask(&self, request: Q) -> Result<A, AskError<E>> {
        let place = self.0.room.acquire().await.map_err(|_| AskError::Stopped)?;
        let (caller, answer) = oneshot::channel();
        self.0.add(request, caller);
        // The batch gives it back, so that callers who go away cannot overfill the backlog.
        place.forget();
        answer.await.unwrap_or(Err(AskError::Stopped))
    }

    /// Sends what lingers at once, and waits until every earlier call is answered. Later calls get
    /// [`AskError::Stopped`].
    pub async fn shutdown(&self) {
        self.0.stop_lingering();
        let everything = self.0.room.acquire_many(self.0.setup.backlog as u32).await;
        self.0.room.close();
        drop(everything);
    }
}

impl<Q, A, E> Clone for BatcherHandle<Q, A, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Q, A, E> fmt::Debug for BatcherHandle<Q, A, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatcherHandle")
            .field("name", &self.0.setup.name)
            .finish_non_exhaustive()
    }
}

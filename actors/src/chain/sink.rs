//! A feed as a `Sink`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;

use super::feed::{Feed, Report};
use crate::Data;

/// Items are pushed once this many are buffered, or at a flush.
const BATCH: usize = 1024;

/// Gives the feed back, with a report if it has waited for every answer.
type Push<T> = BoxFuture<'static, (Feed<T>, Option<Report<T>>)>;

/// A `futures` sink that sends to a chain in order; see [`Handle::sink`](crate::Handle::sink).
///
/// Items are committed once a flush or a close has returned. Its error is a [`Report`] with the
/// items that were refused. By then it has an answer for all that it was given, and it can be used
/// further unless a batch failed as a whole.
#[must_use]
pub struct FeedSink<T: Data> {
    buffer: Vec<T>,
    /// Absent while `pushing` has it.
    feed: Option<Feed<T>>,
    pushing: Option<Push<T>>,
    is_flushed: bool,
}

impl<T: Data> FeedSink<T> {
    pub(super) fn new(feed: Feed<T>) -> Self {
        Self {
            buffer: Vec::new(),
            feed: Some(feed),
            pushing: None,
            is_flushed: true,
        }
    }

    fn poll_push(&mut self, flush: bool, context: &mut Context<'_>) -> Poll<Result<(), Report<T>>> {
        loop {
            if let Some(pushing) = &mut self.pushing {
                let (feed, report) = ready!(pushing.as_mut().poll(context));
                (self.feed, self.pushing) = (Some(feed), None);
                self.is_flushed = report.is_some() && self.buffer.is_empty();
                report.map_or(Ok(0), Report::into_result)?;
            }
            let is_due = self.buffer.len() >= BATCH || (flush && !self.is_flushed);
            let Some(mut feed) = self.feed.take_if(|_| is_due) else {
                return Poll::Ready(Ok(()));
            };
            let items = std::mem::take(&mut self.buffer);
            self.pushing = Some(Box::pin(async move {
                let has_failed = !items.is_empty() && feed.push(items).await.is_err();
                let report = match flush || has_failed || feed.has_refusals() {
                    true => Some(feed.wait().await),
                    false => None,
                };
                (feed, report)
            }));
        }
    }
}

// Nothing is ever pinned in it.
impl<T: Data> Unpin for FeedSink<T> {}

impl<T: Data> futures_util::Sink<T> for FeedSink<T> {
    type Error = Report<T>;

    fn poll_ready(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Report<T>>> {
        self.get_mut().poll_push(false, context)
    }

    fn start_send(mut self: Pin<&mut Self>, item: T) -> Result<(), Report<T>> {
        self.buffer.push(item);
        self.is_flushed = false;
        Ok(())
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Report<T>>> {
        self.get_mut().poll_push(true, context)
    }

    fn poll_close(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), Report<T>>> {
        self.poll_flush(context)
    }
}

impl<T: Data> fmt::Debug for FeedSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedSink")
            .field("buffered", &self.buffer.len())
            .finish_non_exhaustive()
    }
}

//! The cluster's own streams as inputs: one for each subject that producers publish to.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_nats::jetstream::kv;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use crate::cluster::layout::{Layout, Streams};
use crate::cluster::lease;
use crate::cluster::reader::{Read, Reader};
use crate::cluster::stream::Stream;
use crate::connectors::{
    ConnectorError, LogOffset, LogReader, LogRecord, PartitionedSource, unmarked_from_nats,
};

/// A stream is asked this often before the input is reported to be away.
const ATTEMPTS: u32 = 8;

pub(in crate::cluster) struct Subjects {
    pub streams: Streams,
    pub bucket: kv::Store,
    pub layout: watch::Receiver<Layout>,
}

impl PartitionedSource for Subjects {
    fn logs(&self) -> BoxFuture<'_, Result<Vec<String>, ConnectorError>> {
        Box::pin(async { Ok(self.layout.borrow().inputs.clone()) })
    }

    fn open<'a>(
        &'a self,
        subject: &'a str,
        from: Option<LogOffset>,
        _: bool,
    ) -> BoxFuture<'a, Result<Box<dyn LogReader>, ConnectorError>> {
        Box::pin(async move {
            let layout = self.layout.borrow().clone();
            let number = layout.inputs.iter().position(|it| it == subject);
            let unknown = || ConnectorError::Setting(format!("no stream has `{subject}`"));
            let number = number.ok_or_else(unknown)? as u32;
            let input = Arc::new(Input {
                stream: self.streams.input(&layout, number),
                bucket: self.bucket.clone(),
                key: format!("trimmed.{number}"),
                is_trimmed: AtomicBool::new(false),
            });
            let mark = lease::last(&input.bucket, &input.key).await;
            let mark = mark.map_err(|cause| input.unavailable(cause))?;
            input.is_trimmed.store(mark.is_some(), Relaxed);

            let position = from.map_or(1, |it| it.offset);
            input.end(position).await?;
            let reader: Box<dyn LogReader> = Box::new(SubjectReader {
                reader: Reader::of_producers(input.stream.clone(), position),
                input,
                position,
            });
            Ok(reader)
        })
    }
}

impl fmt::Debug for Subjects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(&self.layout.borrow().inputs)
            .finish()
    }
}

/// One subject's stream.
///
/// The bucket marks a stream once it has been trimmed. If it ever begins at 1 again it is another
/// stream, whose first messages the stored position would skip.
struct Input {
    stream: Stream,
    bucket: kv::Store,
    key: String,
    is_trimmed: AtomicBool,
}

impl Input {
    fn unavailable(&self, cause: impl fmt::Display) -> ConnectorError {
        ConnectorError::Unavailable(format!("{}: {cause}", self.stream.name))
    }

    /// The sequence after the last message. It fails unless this is the stream that was read up to
    /// `position`.
    async fn end(&self, position: u64) -> Result<u64, ConnectorError> {
        // Before the request, since a trim may end while that is under way.
        let was_trimmed = self.is_trimmed.load(Relaxed);
        let mut attempts = 1;
        let state = loop {
            match self.stream.state().await {
                Ok(state) => break state,
                Err(cause) if attempts == ATTEMPTS => return Err(self.unavailable(cause)),
                Err(cause) => self.stream.back_off("find the input's end", cause).await,
            }
            attempts += 1;
        };
        let (first, last) = (state.first_sequence, state.last_sequence);
        if last + 1 < position || (was_trimmed && first <= 1) {
            let (name, read) = (&self.stream.name, position - 1);
            return Err(ConnectorError::Refused(format!(
                "the stream {name} was made again or restored, and is not the one that was read up \
                 to {read}; stop its producers, make it with `first_seq` = {position}, and publish \
                 its {} messages again",
                state.messages
            )));
        }
        // If it was purged, no message would take a reader to its last sequence.
        Ok(if state.messages == 0 { 0 } else { last + 1 })
    }

    async fn trim(&self, before: u64) -> Result<(), ConnectorError> {
        self.end(before).await?;
        while let Err(cause) = self.stream.trim(before).await {
            self.stream.back_off("trim", cause).await;
        }
        if before > 1 && !self.is_trimmed.load(Relaxed) {
            while let Err(cause) = self.bucket.put(&self.key, "yes".into()).await {
                self.stream.back_off("mark the input", cause).await;
            }
            self.is_trimmed.store(true, Relaxed);
        }
        Ok(())
    }
}

struct SubjectReader {
    input: Arc<Input>,
    reader: Reader,
    position: u64,
}

impl SubjectReader {
    fn record(&mut self, Read { sequence, message }: Read) -> LogRecord {
        let missing = sequence - std::mem::replace(&mut self.position, sequence + 1);
        if missing > 0 {
            let stream = &self.input.stream.name;
            tracing::error!(
                stream,
                missing,
                "messages were deleted before they were read"
            );
        }
        let published = message.info().map(|it| it.published.unix_timestamp_nanos());
        let mut incoming = unmarked_from_nats(&message);
        // So that it may hold many lines.
        incoming.is_request = true;
        LogRecord {
            at: sequence.into(),
            time: published.ok().and_then(|nanos| nanos.try_into().ok()),
            incoming,
        }
    }
}

impl LogReader for SubjectReader {
    fn identity(&self) -> String {
        self.input.stream.name.clone()
    }

    fn position(&self) -> LogOffset {
        self.position.into()
    }

    fn read(&mut self) -> BoxFuture<'_, Result<Vec<LogRecord>, ConnectorError>> {
        Box::pin(async {
            let reads = self.reader.next().await;
            Ok(reads.into_iter().map(|read| self.record(read)).collect())
        })
    }

    fn end(&self) -> BoxFuture<'static, Result<u64, ConnectorError>> {
        let (input, position) = (self.input.clone(), self.position);
        Box::pin(async move { input.end(position).await })
    }

    fn release(&self, before: u64) -> BoxFuture<'static, Result<(), ConnectorError>> {
        let input = self.input.clone();
        Box::pin(async move { input.trim(before).await })
    }
}

//! The listener that takes the parcels in a partition's old outbox to the others' inboxes.
//!
//! It has one message under way to each inbox and repeats it until it is stored, so a receiver
//! meets a source's numbers in order.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use futures_util::future::try_join_all;

use super::wire;
use crate::cluster::journal::Journal;
use crate::cluster::layout::Streams;
use crate::cluster::parcel::Parcel;
use crate::{Sink, Written};

/// One write takes no further parcel once it has this many bytes.
const WRITE_BYTES: usize = 4 << 20;

pub(super) struct Sender<T> {
    pub source: u32,
    pub streams: Streams,
    pub journal: Journal,
    pub parcel: fn(&T) -> Option<&Parcel>,
    /// How many results came before the next. It is the sink's cursor.
    pub sent: u64,
}

impl<T> Sender<T> {
    async fn send(&self, partition: u32, parcels: &[(u64, &Parcel)]) -> io::Result<()> {
        let inbox = self.streams.inbox(partition);
        let messages = wire::messages(self.source, parcels, inbox.capacity());
        for payload in messages.map_err(io::Error::other)? {
            let message = PublishMessage::build().payload(payload);
            while let Err(cause) = inbox.publish(message.clone()).await {
                // Another server has a lower limit. The next write cuts its pieces to that.
                if cause.kind() == PublishErrorKind::MaxPayloadExceeded {
                    return Err(io::Error::other(cause));
                }
                inbox.back_off("hand over", cause).await;
            }
        }
        Ok(())
    }
}

impl<T: Send + Sync + 'static> Sink<T> for Sender<T> {
    fn open(&mut self, cursor: Option<&[u8]>) -> io::Result<Vec<u8>> {
        let cursor = cursor.map_or(Ok([0; 8]), <[u8; 8]>::try_from);
        self.sent = u64::from_be_bytes(cursor.map_err(io::Error::other)?);
        Ok(self.sent.to_be_bytes().into())
    }

    fn write(&mut self, results: &[Arc<T>]) -> io::Result<Written> {
        let mut consignments = BTreeMap::<_, Vec<_>>::new();
        let (mut count, mut bytes) = (0, 0);
        while let Some(result) = results.get(count).filter(|_| bytes < WRITE_BYTES) {
            count += 1;
            if let Some(parcel) = (self.parcel)(result) {
                bytes += parcel.content.len();
                let numbered = (self.sent + count as u64, parcel);
                (consignments.entry(parcel.partition).or_default()).push(numbered);
            }
        }
        let sends = (consignments.iter()).map(|(to, parcels)| self.send(*to, parcels));
        (self.journal.block_on(try_join_all(sends))).map_err(io::Error::other)??;
        self.sent += count as u64;
        Ok(Written::new(count, self.sent.to_be_bytes().into()))
    }
}

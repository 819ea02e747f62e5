//! Writing to a journal's stream, behind the fence.
//!
//! Each message names the sequence that it must follow, and every replica checks that as it applies
//! it. A new owner's claim takes a sequence, so nothing of the old owner's can follow it.

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::RawMessageErrorKind;
use bytes::Bytes;
use uuid::Uuid;

use super::compression::compress;
use super::frame::{Frame, HEADER, Kind, Mark};
use crate::StoreError;
use crate::cluster::stream::{Failure, Stream};

pub(in crate::cluster) struct Log {
    pub(super) stream: Stream,
    /// The last message, which is this owner's.
    pub(super) head: Mark,
}

impl Log {
    /// Fences every earlier writer. It follows whatever is there, so a busy one cannot keep it out.
    pub async fn claim(stream: Stream) -> Result<Self, Failure> {
        let frame = Frame {
            kind: Kind::Claim,
            term: Uuid::new_v4(),
            piece: &[],
        };
        let message = PublishMessage::build().payload(frame.to_bytes());
        let head = Mark {
            sequence: stream.publish(message).await?,
            term: frame.term,
        };
        Ok(Self { stream, head })
    }

    /// The pieces go one at a time. Sent together, the second could follow another owner's claim
    /// that had taken the place of the first.
    pub(super) async fn write_record(&mut self, record: &[u8]) -> Result<(), StoreError> {
        let record = compress(record);
        let pieces = record.chunks(self.stream.capacity() - HEADER);
        let count = pieces.len();
        for (index, piece) in pieces.enumerate() {
            self.write(Kind::of_piece(index, count), piece).await?;
        }
        Ok(())
    }

    /// Tries until it knows that the message is stored, or that another's has its place.
    pub(super) async fn write(&mut self, kind: Kind, piece: &[u8]) -> Result<(), StoreError> {
        let Mark { sequence, term } = self.head;
        let payload = Frame { kind, term, piece }.to_bytes();
        loop {
            let message =
                (PublishMessage::build().payload(payload.clone())).expected_last_sequence(sequence);
            let stored = match self.stream.publish(message).await {
                Ok(given) => Ok(given == sequence + 1),
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => {
                    self.holds(sequence + 1, &payload).await
                }
                // Another server has a lower limit. The next term cuts its pieces to that.
                Err(error) if error.kind() == PublishErrorKind::MaxPayloadExceeded => Ok(false),
                Err(error) => Err(error.into()),
            };
            match stored {
                Ok(true) => break,
                Ok(false) => return Err(StoreError::Fenced),
                Err(cause) => self.stream.back_off("commit", cause).await,
            }
        }
        self.head.sequence += 1;
        Ok(())
    }

    /// Whether an earlier attempt was stored, and only its answer lost.
    async fn holds(&self, sequence: u64, payload: &Bytes) -> Result<bool, Failure> {
        match self.stream.api().await?.get_raw_message(sequence).await {
            Ok(found) => Ok(found.payload == payload),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

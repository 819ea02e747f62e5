//! Finishes the hand-overs that the first release left under way.
//!
//! That release kept a hand-over in a listener's outbox, sent it to a stream called the receiver's
//! inbox, and dropped repeats by their numbers. So each partition first empties its old outbox in
//! that way, and announces nothing until it has. Once it has heard every partition, its inbox is
//! complete. It reads that to the end before it takes anything new, which keeps the order.

mod receiver;
mod sender;
#[cfg(test)]
mod tests;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use self::receiver::{Position, Receiver};
use self::sender::Sender;
use super::exchange::Announcements;
use super::journal::Journal;
use super::layout::Streams;
use super::parcel::{Parcel, Place};
use super::reader::{Read, Reader};
use super::stream::Failure;
use crate::{Data, Handle, Listener, Retry};

/// The first release's names for the listener, and for the position in the inbox.
const LISTENER: &str = "(handover)";
const INBOX: &str = "inbox";
/// A position that is stored once the inbox has been read.
const FINISHED: &str = "upgraded";
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Upgrade {
    pub place: Place,
    pub streams: Streams,
    pub journal: Journal,
}

impl Upgrade {
    pub fn listener<T: Data>(&self, parcel: fn(&T) -> Option<&Parcel>) -> Listener<T> {
        let sender = Sender {
            source: self.place.number,
            streams: self.streams.clone(),
            journal: self.journal.clone(),
            parcel,
            sent: 0,
        };
        Listener::sink(LISTENER, sender).retry(Retry::forever())
    }

    pub async fn await_old_outbox<Out: Data>(
        &self,
        running: &Handle<Parcel, Out>,
    ) -> Result<(), Failure> {
        loop {
            let listeners = running.stats().await?.listeners;
            if (listeners.iter()).all(|it| it.name != LISTENER || it.backlog == 0) {
                return Ok(());
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// The first message of the partition's inbox that is unread. Partition 0's is the input.
    pub async fn old_offset<Out: Data>(
        &self,
        running: &Handle<Parcel, Out>,
    ) -> Result<Option<u64>, Failure> {
        let position = running.position::<Position>(INBOX).await?;
        Ok(position.map(|position| position.done + 1))
    }

    pub async fn read_old_inbox<Out: Data>(
        &self,
        running: &Handle<Parcel, Out>,
        mut news: watch::Receiver<Arc<Announcements>>,
    ) -> Result<(), Failure> {
        if self.place.number == 0 || running.position::<bool>(FINISHED).await?.is_some() {
            return Ok(());
        }
        let partitions = self.place.partitions as usize;
        news.wait_for(|all| all.len() > partitions)
            .await
            .map(drop)?;
        let inbox = self.streams.inbox(self.place.number);
        let state = inbox.state().await?;
        let position: Position = running.position(INBOX).await?.unwrap_or_default();
        let (mut read, mut feed) = (position.done, running.feed());
        let (mut reader, mut receiver) = (
            Reader::start(inbox.clone(), read + 1),
            Receiver::at(position),
        );
        while state.messages > 0 && read < state.last_sequence {
            let mut parcels = Vec::new();
            for Read { sequence, message } in reader.next().await {
                let (stream, missing) = (&inbox.name, receiver.reach(sequence));
                if missing > 0 {
                    tracing::error!(
                        stream,
                        missing,
                        "messages were deleted before they were read"
                    );
                }
                match receiver.take(&message.payload) {
                    Ok(new) => parcels.extend(new),
                    Err(cause) => {
                        tracing::error!(stream, sequence, %cause, "skipping a foreign message")
                    }
                }
                read = sequence;
            }
            feed.push_at(parcels, INBOX, &receiver.position()).await?;
            feed.wait().await.into_result()?;
        }
        inbox.trim(read + 1).await?;
        feed.push_at(Vec::new(), FINISHED, &true).await?;
        feed.wait().await.into_result()?;
        feed.failure()
            .cloned()
            .map_or(Ok(()), |cause| Err(cause.into()))
    }
}

//! Feeds a partition's chain from its inbox, and trims both of its streams.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::Parcel;
use super::handover::{Position, Receiver};
use super::journal::Journal;
use super::parcel::INPUT;
use super::partition::{Admit, HANDOVER};
use super::reader::{Read, Reader};
use super::status::Condition;
use super::stream::{Failure, Stream};
use crate::store::Store;
use crate::{Data, Handle, SourceProgress};

/// What the chain's position is stored under.
const SOURCE: &str = "inbox";
const PAUSE: Duration = Duration::from_secs(1);
/// How often a deadline that has passed is looked for, and the inboxes are asked how far they are.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A deadline that releases nothing is not reported, so the inboxes are also asked this often.
const ASK_EVERY: Duration = Duration::from_secs(5);
/// Under steady traffic the hand-over is never idle, so a trim waits for it only this many rounds.
const HANDOVER_ROUNDS: u32 = 5;

pub(super) struct Intake<'a, Out> {
    pub partition: u32,
    pub inbox: Stream,
    /// The inbox that producers publish to, whose messages are handed over to the others.
    pub producers: Stream,
    pub progress: &'a SourceProgress,
    pub admit: Admit,
    pub running: &'a Handle<Parcel, Out>,
    pub condition: &'a watch::Sender<Condition>,
    /// The inbox is committed up to this message.
    pub done: AtomicU64,
}

impl<Out: Data> Intake<'_, Out> {
    pub async fn run(&self) -> Infallible {
        tokio::select! {
            never = self.feed() => never,
            never = self.trim() => never,
            never = self.let_deadlines_fire() => never,
        }
    }

    /// Once a deadline has passed, waits for what was in the inboxes and then lets it fire.
    async fn let_deadlines_fire(&self) -> Infallible {
        let mut asked = self.running.now();
        loop {
            let now = self.running.now();
            let next = self.running.next_deadline().await.ok().flatten();
            if next.is_some_and(|deadline| deadline <= now) || now.since(asked) >= ASK_EVERY {
                asked = now;
                match self.await_waiting_input().await {
                    Ok(()) => self.progress.read_up_to(now),
                    Err(cause) => tracing::debug!(%cause, "cannot find the inbox's end"),
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn await_waiting_input(&self) -> Result<(), Failure> {
        if self.partition != INPUT {
            // Another worker may read that one. It deletes what it has handed over.
            await_end(&self.producers, || 0).await?;
        }
        await_end(&self.inbox, || self.done.load(Ordering::Relaxed)).await
    }

    async fn feed(&self) -> Infallible {
        loop {
            let Err(cause) = self.feed_from_last_commit().await;
            tracing::warn!(%cause, "the partition takes no input; trying again");
            (self.condition).send_modify(|it| it.problem = Some(cause.to_string()));
            sleep(PAUSE).await;
        }
    }

    async fn feed_from_last_commit(&self) -> Result<Infallible, Failure> {
        let position: Position = self.running.position(SOURCE).await?.unwrap_or_default();
        self.done.store(position.done, Ordering::Relaxed);
        let start = match self.partition {
            INPUT => Reader::of_producers,
            _ => Reader::start,
        };
        let mut reader = start(self.inbox.clone(), position.done + 1);
        let (mut receiver, mut feed) = (Receiver::at(position), self.running.feed());
        loop {
            let mut parcels = Vec::new();
            for read in reader.next().await {
                self.open(&read, &mut receiver, &mut parcels)?;
            }
            let position = receiver.position();
            feed.push_at(parcels, SOURCE, &position).await?;
            feed.wait().await.into_result()?;
            if let Some(failure) = feed.failure() {
                return Err(failure.clone().into());
            }
            self.done.store(position.done, Ordering::Relaxed);
            self.condition.send_modify(|it| it.problem = None);
        }
    }

    fn open(
        &self,
        Read { sequence, message }: &Read,
        receiver: &mut Receiver,
        parcels: &mut Vec<Parcel>,
    ) -> Result<(), Failure> {
        let (stream, missing) = (&self.inbox.name, receiver.reach(*sequence));
        if missing > 0 {
            tracing::error!(
                stream,
                missing,
                "messages were deleted before they were read"
            );
        }
        if self.partition == INPUT {
            parcels.push((self.admit)(message)?);
            return Ok(());
        }
        match receiver.take(&message.payload) {
            Ok(new) => parcels.extend(new),
            Err(cause) => tracing::error!(stream, sequence, %cause, "skipping a foreign message"),
        }
        Ok(())
    }

    /// The other partitions' deadlines go by the producers' inbox, so that keeps a message until then.
    async fn is_handing_over_input(&self) -> Result<bool, Failure> {
        if self.partition != INPUT {
            return Ok(false);
        }
        let listeners = self.running.stats().await?.listeners;
        Ok((listeners.iter()).any(|it| it.name == HANDOVER && it.backlog > 0))
    }

    /// Measures the lag, and deletes what has been committed.
    async fn trim(&self) -> Infallible {
        // How far the inbox was committed when a trim was first put off, and for how many rounds.
        let mut put_off = None;
        loop {
            let round = async {
                let (state, done) = (self.inbox.state().await?, self.done.load(Ordering::Relaxed));
                let lag = state.last_sequence.saturating_sub(done).min(state.messages);
                self.condition.send_modify(|it| it.lag = Some(lag));
                if state.messages > lag {
                    let (earlier, rounds) = put_off.take().unwrap_or((done, 0));
                    if !self.is_handing_over_input().await? {
                        self.inbox.trim(done + 1).await?;
                    } else if rounds < HANDOVER_ROUNDS {
                        put_off = Some((earlier, rounds + 1));
                    } else {
                        self.inbox.trim(earlier + 1).await?;
                    }
                }
                Ok::<_, Failure>(())
            };
            if let Err(cause) = round.await {
                tracing::debug!(%cause, "cannot trim the inbox");
                self.condition.send_modify(|it| it.lag = None);
            }
            sleep(PAUSE).await;
        }
    }
}

/// Waits until each message that the stream has now is deleted, or is no later than `done`.
async fn await_end(stream: &Stream, done: impl Fn() -> u64) -> Result<(), Failure> {
    let mut state = stream.state().await?;
    let end = state.last_sequence;
    while state.messages > 0 && state.first_sequence <= end && done() < end {
        sleep(LOOK_EVERY).await;
        state = stream.state().await?;
    }
    Ok(())
}

/// Writes a snapshot whenever the journal is `slack` bytes longer than twice the state, and
/// deletes what came before.
pub(super) async fn trim_journal(journal: &Journal, stream: Stream, slack: u64) -> Infallible {
    loop {
        sleep(PAUSE).await;
        let round = async {
            if stream.state().await?.bytes > slack.saturating_add(2 * journal.size()?) {
                let journal = journal.clone();
                let start = tokio::task::spawn_blocking(move || journal.write_snapshot()).await??;
                while let Err(cause) = stream.trim(start).await {
                    stream.back_off("trim", cause).await;
                }
            }
            Ok::<_, Failure>(())
        };
        if let Err(cause) = round.await {
            tracing::debug!(%cause, "cannot trim the journal");
        }
    }
}

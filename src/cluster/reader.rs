//! Reads a stream in order from a given sequence, through the loss of any server.
//!
//! The position is the caller's to store, so the server's consumer holds nothing of value: it is
//! unreplicated, takes no acknowledgements, and is replaced at the first doubt.

use std::convert::Infallible;
use std::time::Duration;

use async_nats::StatusCode;
use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::pull::{BatchConfig, Config};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy};
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::stream::{Failure, Stream};
use super::sync::Task;
use crate::connectors::Stored;

const PULL_MESSAGES: usize = 8192;
/// The server answers a pull within this time, if only to say that nothing came.
const PULL_TIME: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(3);
/// When the server forgets a consumer that was replaced.
const ABANDONED: Duration = Duration::from_secs(30);
/// After this many sound messages in a row, a consumer is worth another try.
const SOUND_RUN: usize = 256;
const MISSING: &str = "a message went missing on the way";

pub(super) struct Read {
    pub sequence: u64,
    pub message: Message,
}

/// Sequences rise, and skip only what the stream no longer holds.
pub(super) struct Reader {
    batches: mpsc::Receiver<Vec<Read>>,
    _task: Task,
}

impl Reader {
    pub fn start(stream: Stream, from: u64) -> Self {
        Self::spawn(stream, from, false)
    }

    /// For a stream that others publish to, whose headers may be malformed.
    pub fn of_producers(stream: Stream, from: u64) -> Self {
        Self::spawn(stream, from, true)
    }

    fn spawn(stream: Stream, from: u64, mends: bool) -> Self {
        let (to, batches) = mpsc::channel(2);
        let task = Task::spawn(async move {
            let mut next = from.max(1);
            loop {
                let Err(cause) = consume(&stream, &mut next, &to).await;
                if to.is_closed() {
                    return;
                }
                stream.back_off("read", cause).await;
                if mends && let Err(cause) = pass_malformed(&stream, &mut next, &to).await {
                    stream
                        .back_off(&format!("read message {next}"), cause)
                        .await;
                }
            }
        });
        Self {
            batches,
            _task: task,
        }
    }

    /// Waits for one message, and returns all that have come. It can be cancelled.
    pub async fn next(&mut self) -> Vec<Read> {
        let Some(mut reads) = self.batches.recv().await else {
            return std::future::pending().await;
        };
        for _ in 0..self.batches.len() {
            reads.extend(self.batches.try_recv().into_iter().flatten());
        }
        reads
    }
}

/// Reads one by one, if the next message is one that no consumer can deliver.
async fn pass_malformed(
    stream: &Stream,
    next: &mut u64,
    to: &mpsc::Sender<Vec<Read>>,
) -> Result<(), Failure> {
    let (context, name, mut left) = (&stream.context, &stream.name, 1);
    while left > 0
        && let Some(stored) =
            timeout(SILENCE, Stored::fetch(context, name, "none", ">", *next)).await??
    {
        stored.warn_if_malformed(name);
        left = if stored.is_malformed {
            SOUND_RUN
        } else {
            left - 1
        };
        let Stored {
            sequence, message, ..
        } = stored;
        let sent = to.send(vec![Read { sequence, message }]).await;
        sent.map_err(|_| "nobody is reading")?;
        *next = sequence + 1;
    }
    Ok(())
}

async fn consume(
    stream: &Stream,
    next: &mut u64,
    to: &mpsc::Sender<Vec<Read>>,
) -> Result<Infallible, Failure> {
    let config = Config {
        deliver_policy: DeliverPolicy::ByStartSequence {
            start_sequence: *next,
        },
        ack_policy: AckPolicy::None,
        inactive_threshold: ABANDONED,
        memory_storage: true,
        num_replicas: 1,
        ..Config::default()
    };
    let consumer = timeout(SILENCE, stream.api().await?.create_consumer(config)).await??;
    let client = stream.context.client();
    let inbox = client.new_inbox();
    let mut replies = (client.subscribe(inbox.clone()).await?).ready_chunks(PULL_MESSAGES);
    let (mut delivered, created) = (0, Instant::now());
    loop {
        let pull = BatchConfig {
            batch: PULL_MESSAGES,
            expires: Some(PULL_TIME),
            max_bytes: client.max_payload() + (256 << 10),
            ..BatchConfig::default()
        };
        consumer.request_batch(pull, inbox.clone().into()).await?;
        let mut awaited = PULL_MESSAGES;
        while awaited > 0 {
            let replies = timeout(SILENCE, replies.next()).await?;
            let (mut reads, mut after) = (Vec::new(), *next);
            for message in replies.ok_or("the connection is closed")? {
                // What the stream holds has a reply subject, whatever status its publisher gave it.
                if message.reply.is_none() {
                    // The other servers take a moment to learn of a new consumer.
                    if message.status == Some(StatusCode::NO_RESPONDERS)
                        && delivered == 0
                        && created.elapsed() < PULL_TIME
                    {
                        sleep(PULL_TIME / 50).await;
                        awaited = 0;
                        continue;
                    }
                    awaited = awaited_after(&message, awaited)?;
                    continue;
                }
                let context = stream.context.clone();
                let message = Message { message, context };
                let info = message.info()?;
                let sequence = info.stream_sequence;
                (delivered, awaited) = (delivered + 1, awaited.saturating_sub(1));
                if info.consumer_sequence != delivered {
                    return Err(MISSING.into());
                }
                // A replica that is behind starts earlier than it was asked to.
                if sequence >= after {
                    after = sequence + 1;
                    reads.push(Read { sequence, message });
                }
            }
            if !reads.is_empty() {
                to.send(reads).await.map_err(|_| "nobody is reading")?;
                *next = after;
            }
        }
    }
}

/// How many messages a pull still has to bring, after this word of the server's.
fn awaited_after(word: &async_nats::Message, awaited: usize) -> Result<usize, Failure> {
    let description = word.description.as_deref().unwrap_or_default();
    // It follows the last message of a pull, by when the next pull has begun.
    if description == "Batch Completed" {
        return Ok(awaited);
    }
    let status = word.status.unwrap_or_default();
    if status == StatusCode::NO_RESPONDERS {
        return Err("no server has the consumer".into());
    }
    if status != StatusCode::TIMEOUT && description != "Message Size Exceeds MaxBytes" {
        return Err(format!("the server answered {status} {description}").into());
    }
    // Only this count shows the loss of a message that no other follows.
    let unsent = (word.headers.as_ref()).and_then(|it| it.get("Nats-Pending-Messages"));
    match unsent.and_then(|it| it.as_str().parse().ok()) == Some(awaited) {
        true => Ok(0),
        false => Err(MISSING.into()),
    }
}

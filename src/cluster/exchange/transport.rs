//! The exchange's messages between workers. They are plain NATS messages, which nothing stores.
//!
//! Announcements are repeated, and a fetch or an acknowledgement is made again for as long as the
//! announcements call for it. So a lost message only costs time.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::{Client, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use uuid::Uuid;

use super::announcement::{Announcement, Announcements, Lane};
use super::outbox::{Fetch, Fetched, Outboxes};
use crate::Codec;
use crate::cluster::stream::{Failure, capacity};
use crate::cluster::sync::lock;

/// How often everything is announced again, for workers that have missed it.
const REPEAT: Duration = Duration::from_millis(500);
/// Every worker reads every announcement, so the pause between two grows with their number.
const PAUSE_A_WORKER: Duration = Duration::from_millis(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// A fetch is given up when its answer has made no progress for this long.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
enum Packet {
    Announce(Vec<Bytes>),
    Fetch { from: Uuid, id: u64, request: Fetch },
    Piece(Piece),
    Acknowledge { lane: Lane, to: u32, number: u64 },
}

/// As much of an encoded `Option<Fetched>` as fits one message.
#[derive(Serialize, Deserialize)]
struct Piece {
    id: u64,
    offset: usize,
    is_last: bool,
    bytes: Bytes,
}

/// One worker's end of the exchange.
pub(in crate::cluster) struct Transport {
    client: Client,
    cluster: String,
    me: Uuid,
    /// The partitions that run here and are announced.
    local: Mutex<BTreeMap<u32, Arc<Outboxes>>>,
    announcer: Arc<Notify>,
    announcements: watch::Sender<Arc<Announcements>>,
    fetches: Mutex<HashMap<u64, mpsc::UnboundedSender<Piece>>>,
    last_fetch: AtomicU64,
}

/// Undoes something when it is dropped.
struct Guard<Undo: FnMut()>(Undo);

impl<Undo: FnMut()> Drop for Guard<Undo> {
    fn drop(&mut self) {
        (self.0)();
    }
}

impl Transport {
    pub fn new(client: Client, cluster: &str, me: Uuid) -> Self {
        Self {
            client,
            cluster: cluster.into(),
            me,
            local: Mutex::default(),
            announcer: Arc::default(),
            announcements: watch::Sender::default(),
            fetches: Mutex::default(),
            last_fetch: 0.into(),
        }
    }

    pub fn outboxes(&self, partition: u32, term: u64) -> Arc<Outboxes> {
        Arc::new(Outboxes::new(partition, term, self.announcer.clone()))
    }

    /// Announces the outboxes and answers for them, until the result is dropped.
    pub fn serve(&self, outboxes: Arc<Outboxes>) -> impl Send + '_ {
        let partition = outboxes.partition;
        lock(&self.local).insert(partition, outboxes);
        self.announcer.notify_one();
        Guard(move || drop(lock(&self.local).remove(&partition)))
    }

    pub fn announcements(&self) -> watch::Receiver<Arc<Announcements>> {
        self.announcements.subscribe()
    }

    /// Subscribes, and returns the work of listening and announcing. `live_workers` gives none while
    /// this worker may have lost its leases, since its frontiers could then pass a new owner's items.
    pub async fn start<Count: Fn() -> Option<usize> + Send + Sync>(
        self: Arc<Self>,
        live_workers: Count,
    ) -> Result<impl Future<Output = Infallible> + Send, Failure> {
        let all = self.client.subscribe(self.subject_of_all()).await?;
        let own = self.client.subscribe(self.subject_of(self.me)).await?;
        Ok(async move {
            tokio::select! {
                never = self.listen(all, self.subject_of_all()) => never,
                never = self.listen(own, self.subject_of(self.me)) => never,
                never = self.announce(live_workers) => never,
            }
        })
    }

    /// None if the worker does not answer, or no longer has the sender.
    pub async fn fetch(&self, worker: Uuid, request: Fetch) -> Option<Fetched> {
        if worker == self.me {
            return self.local(request.lane)?.fetch(request);
        }
        let (from, id) = (self.me, self.last_fetch.fetch_add(1, Relaxed));
        let (to, mut pieces) = mpsc::unbounded_channel();
        lock(&self.fetches).insert(id, to);
        let _waiting = Guard(|| drop(lock(&self.fetches).remove(&id)));
        let packet = Packet::Fetch { from, id, request };
        self.send(self.subject_of(worker), &packet).await;
        let mut answer = Vec::new();
        loop {
            let piece = timeout(SILENCE, pieces.recv()).await.ok()??;
            (piece.offset == answer.len()).then_some(())?;
            answer.extend_from_slice(&piece.bytes);
            if piece.is_last {
                return Codec::from_bytes(&answer).ok()?;
            }
        }
    }

    pub async fn acknowledge(&self, worker: Uuid, lane: Lane, to: u32, number: u64) {
        let packet = Packet::Acknowledge { lane, to, number };
        match worker == self.me {
            true => self.handle(packet).await,
            false => self.send(self.subject_of(worker), &packet).await,
        }
    }

    fn subject_of_all(&self) -> Subject {
        format!("gatherer.{}.progress", self.cluster).into()
    }

    fn subject_of(&self, worker: Uuid) -> Subject {
        format!("gatherer.{}.worker.{worker}", self.cluster).into()
    }

    fn local(&self, lane: Lane) -> Option<Arc<Outboxes>> {
        lock(&self.local).get(&lane.from).cloned()
    }

    async fn send(&self, subject: Subject, packet: &Packet) {
        if let Err(cause) = self.client.publish(subject, encode(packet)).await {
            tracing::warn!(%cause, "cannot reach the other workers");
        }
    }

    async fn listen(&self, mut messages: Subscriber, subject: Subject) -> Infallible {
        while let Some(message) = messages.next().await {
            // A JetStream consumer can deliver any stream's messages here, under their own subjects.
            match Codec::from_bytes(&message.payload) {
                Ok(packet) if message.subject == subject => self.handle(packet).await,
                _ => tracing::debug!(%subject, "skipping a foreign message"),
            }
        }
        std::future::pending().await
    }

    async fn handle(&self, packet: Packet) {
        match packet {
            Packet::Announce(all) => {
                let all = all.iter().filter_map(|it| Codec::from_bytes(it).ok());
                self.note(all.filter(|it: &Announcement| it.worker != self.me));
            }
            Packet::Fetch { from, id, request } => {
                let answer = encode(&self.local(request.lane).and_then(|it| it.fetch(request)));
                let size = capacity(&self.client);
                for offset in (0..answer.len()).step_by(size) {
                    let end = answer.len().min(offset + size);
                    let piece = Packet::Piece(Piece {
                        id,
                        offset,
                        is_last: end == answer.len(),
                        bytes: answer.slice(offset..end),
                    });
                    self.send(self.subject_of(from), &piece).await;
                }
            }
            Packet::Piece(piece) => {
                if let Some(fetch) = lock(&self.fetches).get(&piece.id) {
                    let _ = fetch.send(piece);
                }
            }
            Packet::Acknowledge { lane, to, number } => {
                if let Some(outboxes) = self.local(lane) {
                    outboxes.acknowledge(lane, to, number);
                }
            }
        }
    }

    fn note(&self, heard: impl IntoIterator<Item = Announcement>) {
        self.announcements.send_if_modified(|all| {
            let mut has_changed = false;
            for new in heard {
                if all.get(&new.partition).is_none_or(|it| it.term <= new.term) {
                    Arc::make_mut(all).insert(new.partition, Arc::new(new));
                    has_changed = true;
                }
            }
            has_changed
        });
    }

    async fn announce(&self, live_workers: impl Fn() -> Option<usize>) -> Infallible {
        let mut repeat_at = Instant::now();
        loop {
            let _ = timeout_at(repeat_at, self.announcer.notified()).await;
            let repeats = Instant::now() >= repeat_at;
            if repeats {
                repeat_at = Instant::now() + REPEAT;
            }
            let Some(workers) = live_workers() else {
                continue;
            };
            let local = Vec::from_iter(lock(&self.local).values().cloned());
            let due = local.iter().filter(|it| it.take_news() || repeats);
            let news = Vec::from_iter(due.map(|it| it.announcement(self.me)));
            let mut encoded = Vec::from_iter(news.iter().map(encode));
            self.note(news);
            while !encoded.is_empty() {
                let (limit, mut bytes) = (capacity(&self.client), 0);
                let fitting = encoded.iter().take_while(|it| {
                    bytes += it.len() + size_of::<u64>();
                    bytes <= limit
                });
                let rest = encoded.split_off(fitting.count().max(1));
                let packet = Packet::Announce(std::mem::replace(&mut encoded, rest));
                self.send(self.subject_of_all(), &packet).await;
            }
            sleep(SHORTEST_PAUSE.max(PAUSE_A_WORKER * workers as u32)).await;
        }
    }
}

/// It fails only past 4 GiB, and then gives what no reader accepts.
fn encode(value: &impl Serialize) -> Bytes {
    Codec::Bincode.to_bytes(value).unwrap_or_default().into()
}

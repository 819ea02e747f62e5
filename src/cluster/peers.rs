//! Questions from one worker to another, which let an operator reach every partition from any.
//!
//! They are plain NATS messages, and nothing stores them. Both a question and its answer go only
//! to subjects under `gatherer.NAME.`, where the journals are too. So whoever may ask could also
//! write the cluster's state, and whoever may listen could also read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::timeout;
use uuid::Uuid;

use super::connection;
use super::error::{ClusterError, no_thread};
use super::parcel::Parcel;
use super::settings::Cluster;
use crate::Handle;

/// An answer may take any time, so a worker says this often that it is still at it.
const KEEP_ALIVE: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// Each message of an answer begins with one of these. A piece that is empty is a keep-alive. The
/// end gives the length of the whole, since NATS may drop a piece.
const PIECE: u8 = 0;
const END: u8 = 1;

/// The partitions that run on a worker, by number.
pub(crate) type Running<Out> = BTreeMap<u32, Handle<Parcel, Out>>;
pub(crate) type Respond<Out> =
    Arc<dyn Fn(Bytes, Running<Out>) -> BoxFuture<'static, Vec<u8>> + Send + Sync>;

/// Why a question got no answer.
#[derive(Debug)]
pub(crate) enum Unanswered {
    /// It was not sent, for this reason.
    Unsent(String),
    /// The worker is not there to receive it.
    Gone,
    /// The worker may have received it.
    Silent,
}

#[derive(Clone)]
pub(crate) struct Peers {
    client: Client,
    cluster: String,
}

/// Answers the other workers until the sender is dropped. It has a thread and a connection of its
/// own, so that a large answer holds up neither a commit nor a beat.
pub(super) async fn serve(
    cluster: &Cluster,
    me: Uuid,
    respond: impl Fn(Bytes) -> BoxFuture<'static, Vec<u8>> + Send + 'static,
) -> Result<(Peers, oneshot::Sender<()>), ClusterError> {
    let cluster = cluster.clone();
    let (report, started) = oneshot::channel();
    let work = async move {
        let (peers, questions) = match Peers::connect(&cluster, me).await {
            Ok(connected) => connected,
            Err(error) => return drop(report.send(Err(error))),
        };
        let (stop, stopped) = oneshot::channel();
        let _ = report.send(Ok((peers.clone(), stop)));
        tokio::select! {
            () = peers.answer_all(questions, me, respond) => {}
            _ = stopped => {}
        }
    };
    let thread = std::thread::Builder::new().name("gatherer-peers".into());
    let spawned = thread.spawn(move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().map(|it| it.block_on(work))
    });
    spawned.map_err(no_thread)?;
    started.await.unwrap_or(Err(crate::Error::Stopped.into()))
}

impl Peers {
    async fn connect(cluster: &Cluster, me: Uuid) -> Result<(Self, Subscriber), ClusterError> {
        let peers = Self {
            client: connection::connect(cluster).await?,
            cluster: cluster.name.clone(),
        };
        let questions = peers.client.subscribe(peers.subject("question", me)).await;
        let questions = questions.map_err(|cause| ClusterError::Nats(cause.to_string()))?;
        Ok((peers, questions))
    }

    fn subject(&self, kind: &str, id: Uuid) -> String {
        format!("gatherer.{}.{kind}.{id}", self.cluster)
    }

    fn is_for_an_answer(&self, subject: &str) -> bool {
        let id = subject.rsplit('.').next().and_then(|it| it.parse().ok());
        id.is_some_and(|id| self.subject("answer", id) == subject)
    }

    pub async fn ask(&self, worker: Uuid, question: Vec<u8>) -> Result<Vec<u8>, Unanswered> {
        // The client would keep the question, and send it long after the operator has given up.
        if self.client.connection_state() != State::Connected {
            let cause = "this worker is not connected to NATS";
            return Err(Unanswered::Unsent(cause.into()));
        }
        let unsent = |cause: &dyn ToString| Unanswered::Unsent(cause.to_string());
        let (to, reply) = (
            self.subject("question", worker),
            self.subject("answer", Uuid::new_v4()),
        );
        let mut messages =
            (self.client.subscribe(reply.clone()).await).map_err(|it| unsent(&it))?;
        let sent = self.client.publish_with_reply(to, reply, question.into());
        sent.await.map_err(|it| unsent(&it))?;
        let mut answer = Vec::new();
        while let Ok(Some(message)) = timeout(LONGEST_SILENCE, messages.next()).await {
            match message.payload.split_first() {
                _ if message.status == Some(StatusCode::NO_RESPONDERS) => {
                    return Err(Unanswered::Gone);
                }
                Some((&PIECE, piece)) => answer.extend_from_slice(piece),
                Some((&END, length)) if length == length_of(&answer) => return Ok(answer),
                _ => break,
            }
        }
        Err(Unanswered::Silent)
    }

    async fn answer_all(
        &self,
        mut questions: Subscriber,
        me: Uuid,
        respond: impl Fn(Bytes) -> BoxFuture<'static, Vec<u8>>,
    ) {
        let own = self.subject("question", me);
        while let Some(question) = questions.next().await {
            // A JetStream consumer can deliver any stream's messages here, under their first subject.
            let is_direct = question.subject.as_str() == own;
            let reply = question.reply.filter(|it| self.is_for_an_answer(it));
            if let Some(reply) = reply.filter(|_| is_direct) {
                let answer = respond(question.payload);
                tokio::spawn(self.clone().answer(reply, answer));
            }
        }
    }

    /// If the asker has gone, the work is still finished: an action must not stop half way.
    async fn answer(self, to: Subject, mut answer: BoxFuture<'static, Vec<u8>>) {
        let answer = loop {
            match timeout(KEEP_ALIVE, &mut answer).await {
                Ok(answer) => break answer,
                Err(_) => self.send(&to, PIECE, &[]).await,
            }
        };
        for piece in answer.chunks(self.client.max_payload().max(2) - 1) {
            self.send(&to, PIECE, piece).await;
        }
        self.send(&to, END, &length_of(&answer)).await;
    }

    async fn send(&self, to: &Subject, kind: u8, bytes: &[u8]) {
        let payload = [&[kind], bytes].concat();
        if let Err(cause) = self.client.publish(to.clone(), payload.into()).await {
            tracing::debug!(%cause, "cannot answer another worker");
        }
    }
}

fn length_of(answer: &[u8]) -> [u8; 8] {
    (answer.len() as u64).to_be_bytes()
}

//! Private NATS servers, and a producer.

use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_nats::ConnectOptions;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, Context, stream};
use tokio::runtime::Runtime;
use tracing_subscriber::EnvFilter;

use crate::nats::PATIENCE;
use crate::nats::{self, Server};

pub const CLUSTER: &str = "shop";
pub const SUBJECT: &str = "shop.lines";
/// The servers' message size. It is small, so that most records take several messages.
pub const MAX_PAYLOAD: usize = 16 << 10;

/// One cluster at a time, or they would starve each other of their leases.
static TURN: Mutex<()> = Mutex::new(());

pub struct Servers {
    pub each: Vec<Server>,
    pub client: Arc<Client>,
    _turn: MutexGuard<'static, ()>,
}

impl Servers {
    /// Three that form a JetStream cluster.
    pub fn start() -> Self {
        Self::three("")
    }

    /// `settings` are further lines for each one's configuration file.
    pub fn three(settings: &str) -> Self {
        Self::of(nats::three, settings, ConnectOptions::new())
    }

    /// One alone, for a cluster with `replicas = 1`. The producer connects with `login`.
    pub fn one(settings: &str, login: ConnectOptions) -> Self {
        Self::of(
            |it| vec![Server::start(nats::program(), it)],
            settings,
            login,
        )
    }

    fn of(start: fn(&str) -> Vec<Server>, settings: &str, login: ConnectOptions) -> Self {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let filter = EnvFilter::try_from_env("GATHERER_LOG").unwrap_or("gatherer=info".into());
        let logs = tracing_subscriber::fmt().with_env_filter(filter);
        let _ = logs.with_ansi(false).with_test_writer().try_init();
        let each = start(&format!("max_payload: {MAX_PAYLOAD}\n{settings}"));
        Self {
            client: Client::connect(&nats::urls(&each), login).into(),
            each,
            _turn: turn,
        }
    }

    pub fn urls(&self) -> String {
        nats::urls(&self.each)
    }

    /// The server that leads one of the cluster's streams.
    pub fn leader_of(&mut self, stream: &str) -> &mut Server {
        let leader = self.client.retry(async |context| {
            let info = context.get_stream(stream).await?.cached_info().clone();
            Ok::<_, async_nats::Error>(info.cluster.and_then(|it| it.leader).ok_or("no leader")?)
        });
        &mut self.each[leader[1..].parse::<usize>().unwrap()]
    }
}

pub struct Client {
    context: Context,
    published: Mutex<u64>,
    runtime: Runtime,
}

impl Client {
    pub fn connect(urls: &str, login: ConnectOptions) -> Self {
        let runtime = Runtime::new().unwrap();
        let urls: Vec<_> = urls.split(',').collect();
        let context = async { jetstream::new(login.connect(urls).await.unwrap()) };
        Self {
            context: runtime.block_on(context),
            published: Mutex::new(0),
            runtime,
        }
    }

    pub fn nats(&self) -> async_nats::Client {
        self.context.client()
    }

    pub fn run<V>(&self, work: impl Future<Output = V>) -> V {
        self.runtime.block_on(work)
    }

    /// Repeats `work` until the servers let it succeed.
    pub fn retry<V, E: Display>(&self, work: impl AsyncFn(&Context) -> Result<V, E>) -> V {
        let start = Instant::now();
        loop {
            match self.run(work(&self.context)) {
                Ok(value) => return value,
                Err(cause) => assert!(start.elapsed() < PATIENCE, "gave up: {cause}"),
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Puts one message on the cluster's subject exactly once, whichever server dies meanwhile.
    pub fn publish(&self, text: impl Into<String>) {
        let mut published = self.published.lock().unwrap();
        let message = PublishMessage::build().payload(text.into().into());
        let message = message.expected_last_sequence(*published);
        self.retry(async |context| {
            match context.send_publish(SUBJECT, message.clone()).await?.await {
                Err(error) if error.kind() != PublishErrorKind::WrongLastSequence => Err(error),
                _ => Ok(()),
            }
        });
        *published += 1;
    }

    pub fn state_of(&self, stream: &str) -> stream::State {
        let stream = self.retry(async |context| context.get_stream(stream).await);
        stream.cached_info().state.clone()
    }
}

pub fn journal(partition: u32) -> String {
    format!("gatherer_{CLUSTER}_journal_{partition}")
}

//! A private nats-server with JetStream.

use std::fs::{self, File};
use std::process::{Child, Command};

use async_nats::jetstream::{self, Context, consumer, stream};
use futures_util::StreamExt;

use super::broker::{Broker, Letter, block_on};
use super::{free_port, signal, wait_until};

/// It is killed when dropped.
pub struct Nats {
    pub port: u16,
    folder: tempfile::TempDir,
    child: Option<Child>,
}

impl Nats {
    /// `settings` are further lines for its configuration file.
    pub fn start(settings: &str) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let store = folder.path().join("store");
        let config = format!(
            "listen: \"127.0.0.1:{port}\"\njetstream {{ store_dir: {store:?} }}\n{settings}\n"
        );
        fs::write(folder.path().join("nats.conf"), config).unwrap();
        let mut nats = Self {
            port,
            folder,
            child: None,
        };
        nats.revive();
        nats
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Starts it again, on the same port and data. `NATS_SERVER` names another program to run.
    pub fn revive(&mut self) {
        let program = std::env::var_os("NATS_SERVER").unwrap_or("/usr/sbin/nats-server".into());
        let log = self.folder.path().join("log");
        let child = Command::new(program)
            .args(["--config", "nats.conf"])
            .current_dir(&self.folder)
            .stderr(File::create(&log).unwrap())
            .spawn();
        let child = self.child.insert(child.expect("nats-server is installed"));
        wait_until("nats-server is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(child.try_wait().unwrap().is_none(), "it ended: {log}");
            log.contains("Server is ready")
        });
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Nats {
    pub fn with_stream<T>(&self, work: impl AsyncFnOnce(Context) -> T) -> T {
        block_on(async {
            let mut context = jetstream::new(async_nats::connect(self.url()).await.unwrap());
            context.set_timeout(super::PATIENCE);
            work(context).await
        })
    }

    pub fn consumer(&self, queue: &str) -> Option<consumer::Info> {
        self.with_stream(async |context| {
            let stream = context.get_stream(queue).await.unwrap();
            stream.consumer_info("gatherer").await.ok()
        })
    }
}

/// A queue is a stream, whose subjects start with its name.
impl Broker for Nats {
    fn input(&self, queue: &str) -> String {
        let url = self.url();
        format!("nats = '{url}'\nstream = '{queue}'\nconsumer = 'gatherer'")
    }

    fn output(&self, queue: &str) -> String {
        format!("nats = '{}'\nsubject = '{queue}.all'", self.url())
    }

    fn declare(&self, queue: &str) {
        let config = stream::Config {
            name: queue.into(),
            subjects: vec![format!("{queue}.*")],
            ..stream::Config::default()
        };
        self.with_stream(async |context| drop(context.create_stream(config).await.unwrap()));
    }

    fn publish(&self, queue: &str, letters: &[Letter]) {
        self.with_stream(async |context| {
            let mut confirms = Vec::new();
            for letter in letters {
                let mut headers = async_nats::HeaderMap::new();
                let ids = [
                    ("Nats-Msg-Id", &letter.id),
                    ("Correlation-Id", &letter.correlation_id),
                ];
                for (name, id) in ids {
                    id.iter().for_each(|id| headers.insert(name, id.as_str()));
                }
                let (subject, body) = (format!("{queue}.all"), letter.body.clone().into());
                confirms.push(context.publish_with_headers(subject, headers, body).await);
            }
            for confirm in confirms {
                confirm.unwrap().await.unwrap();
            }
        });
    }

    fn publish_bytes(&self, queue: &str, [kind, encoding]: [&str; 2], body: &[u8]) {
        let mut headers = async_nats::HeaderMap::new();
        headers.insert("Content-Type", kind);
        headers.insert("Content-Encoding", encoding);
        headers.insert("X-Auth-Token", super::running::SECRET);
        let (subject, body) = (format!("{queue}.all"), body.to_vec().into());
        self.with_stream(async |context| {
            let sent = context.publish_with_headers(subject, headers, body).await;
            sent.unwrap().await.unwrap();
        });
    }

    fn take_all(&self, queue: &str) -> Vec<Letter> {
        self.with_stream(async |context| {
            let stream = context.get_stream(queue).await.unwrap();
            let count = stream.cached_info().state.messages as usize;
            let reader = stream.create_consumer(consumer::pull::Config::default());
            let messages = reader.await.unwrap().messages().await.unwrap();
            let letters = messages.take(count).map(|message| {
                let message = message.unwrap();
                let header = |name| Some(message.headers.as_ref()?.get(name)?.to_string());
                Letter {
                    id: header("Message-Id"),
                    key: header("Nats-Msg-Id"),
                    correlation_id: header("Correlation-Id"),
                    address: message.subject.to_string(),
                    body: String::from_utf8(message.payload.to_vec()).unwrap(),
                }
            });
            letters.collect().await
        })
    }

    fn has_consumer(&self, queue: &str) -> bool {
        self.consumer(queue).is_some_and(|it| it.num_waiting > 0)
    }

    fn has_sent_all(&self, queue: &str) -> bool {
        self.consumer(queue).is_some_and(|it| it.num_pending == 0)
    }

    fn freeze(&self) {
        signal(self.child.as_ref().unwrap(), "STOP");
    }

    fn crash(&mut self) {
        self.kill();
        self.revive();
    }
}

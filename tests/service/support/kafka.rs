//! A private Apache Kafka, and Apache's own clients to look at it with.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use super::{free_port, wait_until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// These start a JVM soonest.
const JAVA_OPTIONS: &str = "-Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC";
/// Runs its arguments until its input ends, which it does however this process ends. Each line of the
/// input names a signal for them.
const WATCHDOG: &str =
    r#""$@" & while read -r name; do kill -s "$name" $!; done; kill -9 $!; wait"#;
/// The same for a folder, which a static value cannot delete.
const JANITOR: &str = r#"read -r _; sleep 1; rm -rf "$0""#;

/// Its brokers are killed when it is dropped, or when this process ends.
pub struct Kafka {
    pub brokers: Vec<Broker>,
    folder: PathBuf,
    client: Mutex<Child>,
    janitor: Child,
}

/// It is a controller too.
pub struct Broker {
    pub port: u16,
    controller_port: u16,
    folder: PathBuf,
    settings: Vec<String>,
    watchdog: Mutex<Option<Child>>,
}

impl Kafka {
    /// For tests that leave it running, and use topics of their own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> = LazyLock::new(|| Kafka::start(|_| Vec::new()));
        &SHARED
    }

    /// One broker. `settings` is given the `listeners` that it must keep.
    pub fn start(settings: impl FnOnce(&str) -> Vec<String>) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let mut broker = Broker::new(&folder, 1);
        broker.settings.extend(settings(&format!(
            "PLAINTEXT://127.0.0.1:{},CONTROLLER://127.0.0.1:{}",
            broker.port, broker.controller_port
        )));
        Self::of(vec![broker], folder)
    }

    /// Three brokers that each have every partition, so any one of them may fail.
    pub fn replicated() -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let mut brokers = Vec::from_iter((1..=3).map(|id| Broker::new(&folder, id)));
        let voters = (1..).zip(&brokers);
        let voters = voters.map(|(id, it)| format!("{id}@127.0.0.1:{}", it.controller_port));
        let voters = Vec::from_iter(voters).join(",");
        let settings = [
            &format!("controller.quorum.voters={voters}"),
            "default.replication.factor=3",
            "min.insync.replicas=2",
            "offsets.topic.num.partitions=3",
            "offsets.topic.replication.factor=3",
            "transaction.state.log.num.partitions=3",
            "transaction.state.log.replication.factor=3",
            "transaction.state.log.min.isr=2",
        ];
        for broker in &mut brokers {
            broker.settings.extend(settings.map(String::from));
        }
        Self::of(brokers, folder)
    }

    fn of(brokers: Vec<Broker>, folder: PathBuf) -> Self {
        let class_path = Command::new(format!("{ROOT}/.ci/kafka/class-path"))
            .output()
            .unwrap();
        assert!(
            class_path.status.success(),
            "Maven resolves Kafka: {class_path:?}"
        );
        let client = Command::new("java")
            .args(JAVA_OPTIONS.split(' '))
            .args(["-cp", String::from_utf8(class_path.stdout).unwrap().trim()])
            .arg(format!("{ROOT}/tests/service/support/Client.java"))
            .arg(addresses(&brokers))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.join("client.log")).unwrap())
            .spawn();
        let mut janitor = Command::new("sh");
        let janitor = janitor
            .args(["-c", JANITOR])
            .arg(&folder)
            .stdin(Stdio::piped());
        let kafka = Self {
            brokers,
            folder,
            client: Mutex::new(client.expect("Java is installed")),
            janitor: janitor.spawn().unwrap(),
        };
        kafka.revive();
        kafka
    }

    /// The key that names it in a flow.
    pub fn setting(&self) -> String {
        format!("kafka = '{}'", addresses(&self.brokers))
    }

    /// The file that has the first records of a topic's first partition.
    pub fn segment(&self, topic: &str) -> File {
        let path = self.brokers[0]
            .folder
            .join(format!("data/{topic}-0/{:020}.log", 0));
        File::options().write(true).open(path).unwrap()
    }

    pub fn kill(&self) {
        self.brokers.iter().for_each(Broker::kill);
    }

    /// They start together, since none is ready before a majority is there.
    pub fn revive(&self) {
        self.brokers.iter().for_each(Broker::spawn);
        self.brokers.iter().for_each(Broker::wait_until_ready);
    }

    /// Waits until every replica has caught up, and gives each partition back to its first leader.
    pub fn rebalance(&self) {
        wait_until("every replica is in sync", || {
            self.ask(&json!({"do": "lagging"})) == 0
        });
        self.ask(&json!({"do": "elect"}));
    }

    /// Has Client.java carry out a request.
    #[track_caller]
    pub fn ask(&self, request: &Value) -> Value {
        let mut line = String::new();
        let mut client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        writeln!(client.stdin.as_mut().unwrap(), "{request}").unwrap();
        let mut answers = BufReader::new(client.stdout.as_mut().unwrap());
        answers.read_line(&mut line).unwrap();
        drop(client);
        let log = || fs::read_to_string(self.folder.join("client.log")).unwrap();
        let mut answer: Value = serde_json::from_str(&line).unwrap_or_else(|_| panic!("{}", log()));
        assert!(answer["error"].is_null(), "{answer}");
        answer["done"].take()
    }

    pub fn create(&self, topic: &str, partitions: u32) {
        self.create_with(topic, partitions, &json!({}));
    }

    pub fn create_with(&self, topic: &str, partitions: u32, settings: &Value) {
        self.ask(
            &json!({"do": "create", "name": topic, "number": partitions, "settings": settings}),
        );
    }

    /// Each record may have a `key`, a `value`, a `partition`, a `timestamp` and `headers`.
    pub fn send(&self, topic: &str, records: impl IntoIterator<Item = Value>) {
        self.ask(&json!({"do": "send", "name": topic, "records": Vec::from_iter(records)}));
    }

    /// The same in a transaction, which stays open until it is [ended](Self::end).
    pub fn send_in(
        &self,
        transaction: &str,
        topic: &str,
        records: impl IntoIterator<Item = Value>,
    ) {
        let records = Vec::from_iter(records);
        self.ask(
            &json!({"do": "send", "name": topic, "records": records, "transaction": transaction}),
        );
    }

    /// `how` is `commit` or `abort`.
    pub fn end(&self, transaction: &str, how: &str) {
        self.ask(&json!({"do": how, "name": transaction}));
    }

    /// What a `read_committed` consumer finds.
    pub fn read(&self, topic: &str) -> Vec<Value> {
        serde_json::from_value(self.ask(&json!({"do": "read", "name": topic}))).unwrap()
    }

    /// The same once that is at least `count` records.
    #[track_caller]
    pub fn read_at_least(&self, topic: &str, count: usize) -> Vec<Value> {
        let mut records = Vec::new();
        wait_until(&format!("`{topic}` has {count} records"), || {
            records = self.read(topic);
            records.len() >= count
        });
        records
    }

    pub fn offsets(&self, group: &str) -> Value {
        self.ask(&json!({"do": "offsets", "name": group}))
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        self.kill();
        let client = self
            .client
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        let _ = client.kill();
        let _ = client.wait();
        let _ = self.janitor.wait();
    }
}

impl Broker {
    fn new(parent: &Path, id: u32) -> Self {
        let folder = parent.join(id.to_string());
        fs::create_dir(&folder).unwrap();
        Self {
            port: free_port(),
            controller_port: free_port(),
            folder,
            settings: vec![
                format!("node.id={id}"),
                "log.cleaner.backoff.ms=200".into(),
                "log.cleaner.dedupe.buffer.size=4000000".into(),
            ],
            watchdog: Mutex::default(),
        }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn watchdog(&self) -> MutexGuard<'_, Option<Child>> {
        self.watchdog.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// As `kill -9` does.
    pub fn kill(&self) {
        if let Some(mut watchdog) = self.watchdog().take() {
            let _ = watchdog.wait();
        }
    }

    pub fn signal(&self, name: &str) {
        let mut watchdog = self.watchdog();
        let input = watchdog.as_mut().and_then(|it| it.stdin.as_mut());
        writeln!(input.expect("the broker is running"), "{name}").unwrap();
    }

    /// Starts it again, on the same port and data.
    pub fn revive(&self) {
        self.spawn();
        self.wait_until_ready();
    }

    fn spawn(&self) {
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, "sh", &format!("{ROOT}/.ci/kafka/broker")])
            .arg(&self.folder)
            .args([self.port, self.controller_port].map(|it| it.to_string()))
            .args(&self.settings)
            .env("KAFKA_JAVA_OPTIONS", JAVA_OPTIONS)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(self.folder.join("broker.log")).unwrap())
            .spawn();
        *self.watchdog() = Some(watchdog.unwrap());
    }

    fn wait_until_ready(&self) {
        wait_until("Kafka is ready", || {
            let log = fs::read_to_string(self.folder.join("broker.log")).unwrap();
            let endings = ["due to fatal exception", "Exception in thread \"main\""];
            assert!(!endings.iter().any(|it| log.contains(it)), "{log}");
            log.contains("Kafka Server started")
        });
    }
}

fn addresses(brokers: &[Broker]) -> String {
    Vec::from_iter(brokers.iter().map(Broker::address)).join(",")
}

/// A record with this value alone.
pub fn value(value: impl ToString) -> Value {
    json!({"value": value.to_string()})
}

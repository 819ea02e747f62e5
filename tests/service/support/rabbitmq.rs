//! A private RabbitMQ, with its own port mapper. Every port is on loopback.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Connection, Queue};

use super::broker::{Broker, Letter, block_on};
use super::{PATIENCE, free_port, signal, wait_at_most, wait_until};

/// The script in `/usr/sbin` would run the system's instance, as another user.
const DEBIAN_SCRIPTS: &str = "/usr/lib/rabbitmq/bin";
const LOOPBACK: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}";
/// One scheduler, which does not spin.
const MODEST: &str = "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none";

pub struct RabbitMq {
    // Dropped in this order.
    server: Option<Process>,
    _mapper: Process,
    folder: tempfile::TempDir,
    pub port: u16,
    mapper_port: u16,
    /// Of the user `guest`.
    pub password: &'static str,
}

/// It is killed when dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// One of RabbitMQ's or Erlang's programs: from the conda environment in `RABBITMQ_PREFIX`, or else
/// Debian's.
fn program(name: &str) -> Command {
    let prefix = std::env::var_os("RABBITMQ_PREFIX").map(PathBuf::from);
    let first = prefix.map_or(vec![DEBIAN_SCRIPTS.into()], |prefix| {
        vec![prefix.join("lib/rabbitmq/sbin"), prefix.join("bin")]
    });
    let path = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(first.into_iter().chain(std::env::split_paths(&path)));
    let mut command = Command::new(name);
    command.env("PATH", path.unwrap());
    command
}

impl RabbitMq {
    /// `settings` are further lines for its configuration file.
    pub fn start(settings: &str) -> Self {
        let (port, mapper_port, folder) = (free_port(), free_port(), tempfile::tempdir().unwrap());
        let config = format!("listeners.tcp.1 = 127.0.0.1:{port}\n{settings}\n");
        fs::write(folder.path().join("rabbitmq.conf"), config).unwrap();
        let mapper = program("epmd")
            .args(["-address", "127.0.0.1", "-port", &mapper_port.to_string()])
            .stderr(Stdio::null())
            .spawn();
        let mapper = Process(mapper.expect("rabbitmq-server is installed"));
        wait_until("epmd listens", || {
            TcpStream::connect(("127.0.0.1", mapper_port)).is_ok()
        });
        let mut rabbitmq = Self {
            server: None,
            _mapper: mapper,
            folder,
            port,
            mapper_port,
            password: "guest",
        };
        rabbitmq.run();
        rabbitmq
    }

    fn program(&self, name: &str) -> Command {
        let mut command = program(name);
        command
            .current_dir(&self.folder)
            .env("HOME", self.folder.path())
            .env("ERL_EPMD_PORT", self.mapper_port.to_string())
            .env("RABBITMQ_NODENAME", "test@localhost")
            .env(
                "RABBITMQ_CONF_ENV_FILE",
                self.folder.path().join("no-environment"),
            );
        command
    }

    /// What `rabbitmqctl` prints. `arguments` is split at spaces.
    pub fn control(&self, arguments: &str) -> String {
        let mut command = self.program("rabbitmqctl");
        command.env("RABBITMQ_CTL_ERL_ARGS", format!("{MODEST} {LOOPBACK}"));
        let output = command.args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn run(&mut self) {
        let path = |name: &str| self.folder.path().join(name);
        let log = File::create(path("output")).unwrap();
        let server = (self.program("rabbitmq-server"))
            .env("ERL_FLAGS", format!("-noinput {LOOPBACK}"))
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", MODEST)
            // With this the script becomes the server, so that a signal reaches it.
            .env("RABBITMQ_ALLOW_INPUT", "true")
            .env("RABBITMQ_DIST_PORT", free_port().to_string())
            .env("RABBITMQ_CONFIG_FILE", path("rabbitmq.conf"))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", path("no-advanced.config"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", path("no-plugins"))
            .env("RABBITMQ_MNESIA_BASE", path("data"))
            .env("RABBITMQ_LOG_BASE", path("logs"))
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        let mut server = Process(server.unwrap());
        // On a busy machine Erlang takes minutes to start.
        wait_at_most(PATIENCE * 5, "RabbitMQ is ready", || {
            let log = fs::read_to_string(path("output")).unwrap();
            assert!(server.0.try_wait().unwrap().is_none(), "it ended: {log}");
            log.contains("completed with") && TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
        self.server = Some(server);
    }

    pub fn url(&self) -> String {
        format!("amqp://guest:{}@127.0.0.1:{}", self.password, self.port)
    }

    pub fn with_channel<T>(&self, work: impl AsyncFnOnce(&Channel) -> lapin::Result<T>) -> T {
        let done = block_on(async {
            let connection = Connection::connect(&self.url(), Default::default()).await?;
            let result = work(&connection.create_channel().await?).await?;
            connection.close(200, "".into()).await.map(|()| result)
        });
        done.unwrap()
    }

    /// `kind` is `classic`, `quorum` or `stream`.
    pub fn declare_as(&self, kind: &str, name: &str) {
        let (durable, mut arguments) = (QueueDeclareOptions::durable(), FieldTable::default());
        arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
        self.with_channel(async |it| it.queue_declare(name.into(), durable, arguments).await);
    }

    fn queue(&self, name: &str) -> Queue {
        let passive = QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        self.with_channel(async |it| {
            it.queue_declare(name.into(), passive, Default::default())
                .await
        })
    }
}

impl Broker for RabbitMq {
    fn input(&self, queue: &str) -> String {
        format!("rabbitmq = '{}'\nqueue = '{queue}'", self.url())
    }

    fn output(&self, queue: &str) -> String {
        format!("rabbitmq = '{}'\nrouting_key = '{queue}'", self.url())
    }

    fn declare(&self, queue: &str) {
        self.declare_as("classic", queue);
    }

    fn publish(&self, queue: &str, letters: &[Letter]) {
        self.with_channel(async |channel| {
            channel.confirm_select(Default::default()).await?;
            let mut confirms = Vec::new();
            for letter in letters {
                let text = |id: &Option<String>| id.as_deref().unwrap_or_default().into();
                let properties = BasicProperties::default()
                    .with_delivery_mode(2)
                    .with_message_id(text(&letter.id))
                    .with_correlation_id(text(&letter.correlation_id));
                let (options, body) = (Default::default(), letter.body.as_bytes());
                let sent =
                    channel.basic_publish("".into(), queue.into(), options, body, properties);
                confirms.push(sent.await?);
            }
            for confirm in confirms {
                assert!(confirm.await?.is_ack());
            }
            Ok(())
        });
    }

    fn publish_bytes(&self, queue: &str, [kind, encoding]: [&str; 2], body: &[u8]) {
        let mut headers = FieldTable::default();
        let token = AMQPValue::LongString(super::running::SECRET.into());
        headers.insert("X-Auth-Token".into(), token);
        let properties = BasicProperties::default()
            .with_content_type(kind.into())
            .with_content_encoding(encoding.into())
            .with_headers(headers);
        self.with_channel(async |channel| {
            channel.confirm_select(Default::default()).await?;
            let options = Default::default();
            let sent = channel.basic_publish("".into(), queue.into(), options, body, properties);
            sent.await?.await
        });
    }

    fn take_all(&self, queue: &str) -> Vec<Letter> {
        self.with_channel(async |channel| {
            let (mut letters, options) = (Vec::new(), BasicGetOptions { no_ack: true });
            while let Some(message) = channel.basic_get(queue.into(), options).await? {
                let text = |id: &Option<ShortString>| id.as_ref().map(ToString::to_string);
                letters.push(Letter {
                    id: (message.properties.headers().as_ref()).and_then(|it| {
                        Some(it.inner().get("Message-Id")?.as_long_string()?.to_string())
                    }),
                    key: text(message.properties.message_id()),
                    correlation_id: text(message.properties.correlation_id()),
                    address: message.routing_key.to_string(),
                    body: String::from_utf8(message.data.clone()).unwrap(),
                });
            }
            Ok(letters)
        })
    }

    fn has_consumer(&self, queue: &str) -> bool {
        self.queue(queue).consumer_count() > 0
    }

    fn has_sent_all(&self, queue: &str) -> bool {
        self.queue(queue).message_count() == 0
    }

    fn freeze(&self) {
        signal(&self.server.as_ref().unwrap().0, "STOP");
    }

    fn crash(&mut self) {
        self.server = None;
        self.run();
    }
}

impl Drop for RabbitMq {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for name in ["output", "logs/test@localhost.log"] {
                let log = fs::read_to_string(self.folder.path().join(name));
                eprintln!("RabbitMQ's {name}:\n{}", log.unwrap_or_default());
            }
        }
    }
}

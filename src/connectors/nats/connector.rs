//! NATS as an input and an output, and its keys in a flow.

use gatherer_actors::Data;

use super::{NatsConsumer, NatsServer, NatsSubject};
use crate::connectors::common::inbound::{Inbound, Taker};
use crate::connectors::common::outbound::{Outbound, Sender};
use crate::connectors::common::{ConnectorError, Readiness, consume, publish};
use crate::options::{Setting, Table};

impl Inbound for NatsConsumer {
    type Open = Self;

    fn read(table: &mut Table<'_>, keep_headers: &[String]) -> Self {
        let server = table.nats_server("nats");
        let [stream, name] =
            ["stream", "consumer"].map(|key| table.require(key, nats_name).unwrap_or_default());
        let consumer = Self::new(server, stream, name);
        Self {
            subject: table.read("subject", Setting::text).map(Into::into),
            prefetch: (table.read("prefetch", Setting::prefetch)).unwrap_or(consumer.prefetch),
            keep_headers: keep_headers.to_vec(),
            ..consumer
        }
    }

    fn set_max_size(&mut self, bytes: usize) {
        self.max_size = bytes;
    }

    fn keep_headers(&self) -> &[String] {
        &self.keep_headers
    }

    fn open(&self) -> Result<Self, ConnectorError> {
        self.server.check().map(|()| self.clone())
    }

    async fn run<In: Data, Out: Data>(
        open: Self::Open,
        taker: Taker<In, Out>,
        readiness: &Readiness,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ConnectorError> {
        consume::run(&open, &taker, readiness, stop).await
    }
}

impl Outbound for NatsSubject {
    fn read(table: &mut Table<'_>) -> Self {
        let timeout = table.read("timeout", Setting::duration);
        let server = table.nats_server("nats");
        let subject = table.require("subject", |subject| {
            (Some(subject.template()?).filter(|it| Self::is_subject(&it.outline())))
                .or_else(|| subject.must_be("tokens with dots between, and no spaces or wildcards"))
        });
        let mut subject = Self::new(server, subject.unwrap_or_default());
        subject.headers = table.read("headers", Setting::headers).unwrap_or_default();
        subject.timeout = timeout.unwrap_or(subject.timeout);
        subject
    }

    fn open(&self, _: &str) -> Result<Sender, ConnectorError> {
        // Each publication has its own timeout, which must come first.
        let (publisher, limit) = (self.publisher()?, self.timeout.saturating_mul(2));
        Ok(publish::sender(
            publisher,
            limit,
            &self.subject,
            &self.headers,
        ))
    }
}

impl Table<'_> {
    /// The server whose URL is at `key`, with `user` and `password`, `token`, `credentials` and `tls`.
    pub fn nats_server(&mut self, key: &'static str) -> NatsServer {
        let url = self.require(key, |it| it.url(|url| NatsServer::new(url).check()));
        NatsServer {
            url: url.unwrap_or("".into()),
            login: self.login(),
            token: self.read("token", Setting::secret),
            credentials: self.read("credentials", Setting::secret),
            tls: self.read("tls", Setting::tls).unwrap_or_default(),
        }
    }
}

/// These names become tokens of the subjects of JetStream's API.
fn nats_name(setting: Setting<'_>) -> Option<&str> {
    let is_special = |it: char| it.is_whitespace() || it.is_control() || ".*>/\\".contains(it);
    (Some(setting.text()?).filter(|name| !name.is_empty() && !name.contains(is_special)))
        .or_else(|| setting.must_be("a name with no spaces, dots, slashes or wildcards"))
}

//! RabbitMQ as an input and an output, and its keys in a flow.

use gatherer_actors::Data;

use super::{RabbitMqExchange, RabbitMqQueue, RabbitMqServer};
use crate::connectors::common::inbound::{Inbound, Taker};
use crate::connectors::common::outbound::{Outbound, Sender};
use crate::connectors::common::{ConnectorError, Readiness, consume, publish};
use crate::message::parse_time;
use crate::options::{Setting, Table};

impl Inbound for RabbitMqQueue {
    type Open = Self;

    fn read(table: &mut Table<'_>, keep_headers: &[String]) -> Self {
        let (server, name) = (server(table), table.require("queue", amqp_name));
        let queue = Self::new(server, name.unwrap_or_default());
        Self {
            prefetch: (table.read("prefetch", Setting::prefetch)).unwrap_or(queue.prefetch),
            since: table.read("since", |it| it.parsed(parse_time)),
            keep_headers: keep_headers.to_vec(),
            ..queue
        }
    }

    fn set_max_size(&mut self, bytes: usize) {
        self.max_size = bytes;
    }

    fn keep_headers(&self) -> &[String] {
        &self.keep_headers
    }

    fn open(&self) -> Result<Self, ConnectorError> {
        self.check().map(|()| self.clone())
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

impl Outbound for RabbitMqExchange {
    fn read(table: &mut Table<'_>) -> Self {
        let timeout = table.read("timeout", Setting::duration);
        let server = server(table);
        if !table.has("exchange") && !table.has("routing_key") {
            let help = "with no `exchange`, the `routing_key` is a queue's name".to_owned();
            table.error("`exchange` or `routing_key` is missing", help);
        }
        let name = table.read("exchange", amqp_name).unwrap_or_default();
        let key = table.read("routing_key", Setting::template);
        let mut exchange = Self::new(server, name, key.unwrap_or_default());
        exchange.headers = table.read("headers", Setting::headers).unwrap_or_default();
        exchange.timeout = timeout.unwrap_or(exchange.timeout);
        exchange
    }

    fn open(&self, _: &str) -> Result<Sender, ConnectorError> {
        let (publisher, key) = (self.publisher()?, &self.routing_key);
        Ok(publish::sender(publisher, self.timeout, key, &self.headers))
    }
}

fn server(table: &mut Table<'_>) -> RabbitMqServer {
    let check = |url| RabbitMqServer::new(url).check();
    RabbitMqServer {
        url: (table.require("rabbitmq", |it| it.url(check))).unwrap_or("".into()),
        login: table.login(),
        tls: table.read("tls", Setting::tls).unwrap_or_default(),
    }
}

fn amqp_name(setting: Setting<'_>) -> Option<&str> {
    (Some(setting.text()?).filter(|name| name.len() <= 255))
        .or_else(|| setting.must_be("at most 255 bytes long"))
}

//! Reads the keys of `[input]` and `[output.NAME]` that name a network connector.

#![cfg_attr(
    not(all(feature = "http", feature = "nats", feature = "rabbitmq")),
    allow(unused)
)]

use crate::remote::{self, InputConnector, OutputConnector};
use crate::steps::options::{Setting, Table};

/// Each is a key, and the cargo feature that builds its connector.
pub(super) const KINDS: [&str; 3] = ["http", "rabbitmq", "nats"];
const MOST_PREFETCHED: u16 = 10_000;

/// The connector that the table names, which is the first if it names several.
pub(super) fn kind_in(table: &mut Table<'_>, kinds: &[&'static str]) -> Option<&'static str> {
    let named = kinds
        .iter()
        .filter_map(|kind| Some((*kind, table.get(kind)?)));
    let named: Vec<_> = named.collect();
    let (first, _) = named.first()?;
    for (kind, setting) in &named[1..] {
        setting.key_error(format!("`{kind}` and `{first}` cannot go together"), None);
    }
    Some(first)
}

/// `keep_headers`, which is also for a cluster's input.
pub(super) fn read_kept_headers(table: &mut Table<'_>) -> Vec<String> {
    let read = |setting: Setting<'_>| {
        let names = (setting.as_list()).or_else(|| setting.must_be("a list of names"))?;
        names
            .into_iter()
            .map(|it| it.text().map(Into::into))
            .collect()
    };
    table.read("keep_headers", read).unwrap_or_default()
}

pub(super) fn read_input(table: &mut Table<'_>, kept: &[String]) -> Option<InputConnector> {
    match kind_in(table, &KINDS)? {
        #[cfg(feature = "http")]
        "http" => {
            let address = table.read("http", address).unwrap_or_default();
            let mut input = remote::HttpInput::new(address);
            input.token = table.read("token", Setting::secret);
            input.tls = table.read("tls", Setting::tls).unwrap_or_default();
            input.keep_headers = kept.to_vec();
            Some(InputConnector::Http(input))
        }
        #[cfg(feature = "rabbitmq")]
        "rabbitmq" => {
            let (server, queue) = (table.rabbitmq_server(), table.require("queue", amqp_name));
            let mut queue = remote::RabbitMqQueue::new(server, queue.unwrap_or_default());
            queue.prefetch = table.read("prefetch", prefetch).unwrap_or(queue.prefetch);
            queue.since = table.read("since", |it| it.parsed(crate::message::parse_time));
            queue.keep_headers = kept.to_vec();
            Some(InputConnector::RabbitMq(queue))
        }
        #[cfg(feature = "nats")]
        "nats" => {
            let server = table.nats_server("nats");
            let [stream, name] =
                ["stream", "consumer"].map(|key| table.require(key, nats_name).unwrap_or_default());
            let mut consumer = remote::NatsConsumer::new(server, stream, name);
            consumer.subject = table.read("subject", Setting::text).map(Into::into);
            consumer.prefetch = table
                .read("prefetch", prefetch)
                .unwrap_or(consumer.prefetch);
            consumer.keep_headers = kept.to_vec();
            Some(InputConnector::Nats(consumer))
        }
        kind => table.not_built(kind),
    }
}

pub(super) fn read_output(table: &mut Table<'_>, kind: &'static str) -> Option<OutputConnector> {
    let timeout = table.read("timeout", Setting::duration);
    match kind {
        #[cfg(feature = "http")]
        "http" => {
            let mut endpoint = table.http_endpoint();
            endpoint.timeout = timeout.unwrap_or(endpoint.timeout);
            Some(OutputConnector::Http(endpoint))
        }
        #[cfg(feature = "rabbitmq")]
        "rabbitmq" => {
            let server = table.rabbitmq_server();
            if !table.has("exchange") && !table.has("routing_key") {
                let help = "with no `exchange`, the `routing_key` is a queue's name".to_owned();
                table.error("`exchange` or `routing_key` is missing", help);
            }
            let name = table.read("exchange", amqp_name).unwrap_or_default();
            let key = table
                .read("routing_key", Setting::template)
                .unwrap_or_default();
            let mut exchange = remote::RabbitMqExchange::new(server, name, key);
            exchange.headers = table.read("headers", Setting::headers).unwrap_or_default();
            exchange.timeout = timeout.unwrap_or(exchange.timeout);
            Some(OutputConnector::RabbitMq(exchange))
        }
        #[cfg(feature = "nats")]
        "nats" => {
            let server = table.nats_server("nats");
            let subject = table.require("subject", |subject| {
                (Some(subject.template()?)
                    .filter(|it| remote::NatsSubject::is_subject(&it.outline())))
                .or_else(|| subject.must_be("tokens with dots between, and no spaces or wildcards"))
            });
            let mut subject = remote::NatsSubject::new(server, subject.unwrap_or_default());
            subject.headers = table.read("headers", Setting::headers).unwrap_or_default();
            subject.timeout = timeout.unwrap_or(subject.timeout);
            Some(OutputConnector::Nats(subject))
        }
        kind => table.not_built(kind),
    }
}

fn address(setting: Setting<'_>) -> Option<&str> {
    let is_address = |text: &&str| {
        let (host, port) = text.rsplit_once(':').unwrap_or_default();
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    };
    (Some(setting.text()?).filter(is_address))
        .or_else(|| setting.must_be(r#"a host and a port, such as "127.0.0.1:8080""#))
}

fn prefetch(setting: Setting<'_>) -> Option<u16> {
    (u16::try_from(setting.count()?)
        .ok()
        .filter(|count| *count <= MOST_PREFETCHED))
    .or_else(|| setting.must_be(&format!("at most {MOST_PREFETCHED}")))
}

fn amqp_name(setting: Setting<'_>) -> Option<&str> {
    (Some(setting.text()?).filter(|name| name.len() <= 255))
        .or_else(|| setting.must_be("at most 255 bytes long"))
}

/// These names become tokens of the subjects of JetStream's API.
fn nats_name(setting: Setting<'_>) -> Option<&str> {
    let is_special = |it: char| it.is_whitespace() || it.is_control() || ".*>/\\".contains(it);
    (Some(setting.text()?).filter(|name| !name.is_empty() && !name.contains(is_special)))
        .or_else(|| setting.must_be("a name with no spaces, dots, slashes or wildcards"))
}

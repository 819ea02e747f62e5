//! HTTP as an input and an output, and its keys in a flow.

use std::net::SocketAddr;

use gatherer_actors::Data;

use super::server::Server;
use super::{HttpEndpoint, HttpInput, Method};
use crate::connectors::common::inbound::{Inbound, Taker};
use crate::connectors::common::outbound::{Attempts, Outbound, Sender};
use crate::connectors::common::{ConnectorError, Readiness};
use crate::options::{Setting, Table};

impl Inbound for HttpInput {
    type Open = Server;

    fn read(table: &mut Table<'_>, keep_headers: &[String]) -> Self {
        let input = Self::new(table.read("http", address).unwrap_or_default());
        Self {
            token: table.read("token", Setting::secret),
            tls: table.read("tls", Setting::tls).unwrap_or_default(),
            keep_headers: keep_headers.to_vec(),
            ..input
        }
    }

    fn set_max_size(&mut self, bytes: usize) {
        self.max_size = bytes;
    }

    fn keep_headers(&self) -> &[String] {
        &self.keep_headers
    }

    fn open(&self) -> Result<Server, ConnectorError> {
        self.bind()
    }

    fn bound_to(server: &Server) -> Option<(&'static str, SocketAddr)> {
        Some((server.scheme(), server.local_address()?))
    }

    async fn run<In: Data, Out: Data>(
        open: Self::Open,
        taker: Taker<In, Out>,
        readiness: &Readiness,
        stop: impl Future<Output = ()>,
    ) -> Result<(), ConnectorError> {
        open.run(taker, readiness, stop).await
    }
}

impl Outbound for HttpEndpoint {
    fn read(table: &mut Table<'_>) -> Self {
        let timeout = table.read("timeout", Setting::duration);
        let mut endpoint = table.http_endpoint();
        endpoint.timeout = timeout.unwrap_or(endpoint.timeout);
        endpoint
    }

    fn open(&self, _: &str) -> Result<Sender, ConnectorError> {
        let client = self.client()?;
        Ok(Sender::Each(Attempts {
            send: Box::new(move |outgoing, is_repeat| {
                let client = client.clone();
                Box::pin(async move { Ok(client.deliver(outgoing.as_repeat(is_repeat)).await?) })
            }),
            templates: self.templates().cloned().collect(),
            concurrency: 8,
        }))
    }
}

impl Table<'_> {
    pub fn http_endpoint(&mut self) -> HttpEndpoint {
        use {HttpEndpoint, Method};

        let methods = [
            ("GET", Method::Get),
            ("POST", Method::Post),
            ("PUT", Method::Put),
            ("PATCH", Method::Patch),
            ("DELETE", Method::Delete),
        ];
        let url = self.require("http", |url| match url.as_text() {
            Some(text) if text.contains("{{") => {
                let help = "put a message's values in `path` or `query`".to_owned();
                url.error("a URL cannot hold an expression", help)
            }
            _ => url.url(|url| HttpEndpoint::parse_url(&url).map(drop)),
        });
        let path = self.read("path", |path| {
            // A webhook's path is its password.
            path.reading.secrets.note_text(path);
            (Some(path.template()?).filter(|it| !it.outline().contains(['?', '#', '\\'])))
                .or_else(|| path.must_be("a path alone; parameters go in `query`"))
        });
        if self.has("token") && self.has("user") {
            self.error("`token` and `user` cannot go together", None);
        }
        HttpEndpoint {
            method: (self.read("method", |method| method.choice(&methods))).unwrap_or_default(),
            path,
            query: (self.read("query", Setting::named_values)).unwrap_or_default(),
            headers: self.read("headers", Setting::headers).unwrap_or_default(),
            login: self.login(),
            token: self.read("token", Setting::secret),
            tls: self.read("tls", Setting::tls).unwrap_or_default(),
            ..HttpEndpoint::new(url.unwrap_or("".into()))
        }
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

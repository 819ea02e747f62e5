//! How to reach the brokers.

use std::fmt;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use tokio_rustls::TlsConnector;

use super::address::Address;
use super::sasl::{Login, SaslMechanism};
use crate::connectors::{ConnectorError, Secret, Tls};
use crate::options::{Setting, Table};

const ADDRESSES: &str = "host:port or tls://host:port, or several with commas between";
const DEFAULT_PORT: u16 = 9092;

/// How to reach a Kafka cluster.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KafkaServer {
    /// `host:9092` or `tls://host:9093`, or several with commas between. The first may hold a user
    /// and password.
    pub address: Secret,
    /// A user, and their password.
    pub login: Option<(Secret, Secret)>,
    /// How to log in. By default it is the strongest way that works, and never PLAIN without TLS.
    pub sasl: Option<SaslMechanism>,
    /// If anything is set here, TLS is required.
    pub tls: Tls,
}

/// The settings, with their secrets and certificates read.
pub(super) struct Access {
    pub bootstrap: Vec<Address>,
    pub tls: Option<TlsConnector>,
    pub login: Option<Login>,
}

struct Url {
    address: Address,
    is_tls: bool,
    login: Option<(String, String)>,
}

impl KafkaServer {
    /// The cluster that has a broker at `address`.
    pub fn new(address: impl Into<Secret>) -> Self {
        Self {
            address: address.into(),
            login: None,
            sasl: None,
            tls: Tls::default(),
        }
    }

    pub(super) fn read(table: &mut Table<'_>) -> Self {
        let check = |address| Self::new(address).urls().map(drop);
        let mechanisms = SaslMechanism::ALL.map(|it| (it.name(), it));
        Self {
            address: (table.require("kafka", |it| it.url(check))).unwrap_or("".into()),
            login: table.login(),
            sasl: table.read("sasl", |it| it.choice(&mechanisms)),
            tls: table.read("tls", Setting::tls).unwrap_or_default(),
        }
    }

    fn urls(&self) -> Result<Vec<Url>, ConnectorError> {
        let text = self.address.reveal()?;
        let urls: Option<_> = text.split(',').map(|it| Url::parse(it.trim())).collect();
        urls.ok_or_else(|| self.address.is_not(ADDRESSES))
    }

    pub(super) fn access(&self) -> Result<Arc<Access>, ConnectorError> {
        let urls = self.urls()?;
        let is_tls = self.tls.is_set() || urls.iter().any(|url| url.is_tls);
        let login = match &self.login {
            Some((user, password)) => Some((user.reveal_line()?, password.reveal_line()?)),
            None => urls.first().and_then(|url| url.login.clone()),
        };
        if login.is_none() && self.sasl.is_some() {
            return Err(ConnectorError::setting(
                "`sasl` needs `user` and `password`",
            ));
        }
        let tls = is_tls.then(|| self.tls.client_config()).transpose()?;
        Ok(Arc::new(Access {
            bootstrap: urls.into_iter().map(|url| url.address).collect(),
            tls: tls.map(|config| Arc::new(config).into()),
            login: login.map(|(user, password)| Login::new(user, password, self.sasl, is_tls)),
        }))
    }
}

impl Url {
    /// Kafka's own names for its listeners are schemes too, since people copy them.
    fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("kafka", text));
        let is_tls = match &*scheme.to_ascii_lowercase() {
            "kafka" | "plaintext" | "sasl_plaintext" => false,
            "tls" | "ssl" | "sasl_ssl" => true,
            _ => return None,
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (login, rest) = match rest.rsplit_once('@') {
            Some((login, rest)) => (Some(login.split_once(':')?), rest),
            None => (None, rest),
        };
        let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (rest, DEFAULT_PORT),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_legal = |it: char| it.is_ascii_alphanumeric() || ".-_:".contains(it);
        (!host.is_empty() && host.chars().all(is_legal)).then(|| Self {
            address: Address {
                host: host.into(),
                port,
            },
            is_tls,
            login: login.map(|(user, password)| (decode(user), decode(password))),
        })
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.bootstrap).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        let parse = |text| Url::parse(text).map(|it| (it.address, it.is_tls));
        for (text, host, port, is_tls) in [
            ("broker", "broker", 9092, false),
            ("SASL_SSL://a.example:9093", "a.example", 9093, true),
            ("tls://ann:p%40ss@[::1]:1", "::1", 1, true),
            ("[::1]", "::1", 9092, false),
        ] {
            assert_eq!(parse(text), Some((Address::of(host, port), is_tls)));
        }
        for text in ["", "http://a:1", "a:port", "a:1/topic", "token@a:1"] {
            assert_eq!(parse(text), None, "{text}");
        }
        let login = Url::parse("ann:p%40ss@a:1").unwrap().login;
        assert_eq!(login, Some(("ann".into(), "p@ss".into())));
    }
}

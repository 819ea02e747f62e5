//! How to reach a server, and what its errors mean.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::DbError;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Error, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::connectors::common::error::{is_certificate_failure, with_causes};
use crate::connectors::common::{ConnectorError, Secret, Tls};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const URL: &str = "a URL such as postgres://user@host:5432/database?sslmode=verify-full, \
    with any certificates in `tls` and not in the URL";

/// How to reach a PostgreSQL database.
///
/// TLS is required, and the certificate and the host's name are checked, unless the server is on
/// this machine or the URL has `sslmode=disable` or `sslmode=prefer`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PostgresServer {
    /// `postgres://user@host:5432/database`, or `host=… dbname=…`. It may hold a password.
    pub url: Secret,
    /// A user and their password, in place of the URL's.
    pub login: Option<(Secret, Secret)>,
    /// If anything is set here, TLS is required.
    pub tls: Tls,
}

impl PostgresServer {
    /// The database at `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            login: None,
            tls: Tls::default(),
        }
    }

    /// Reads its secrets and certificates, without connecting.
    pub(super) fn dialer(&self) -> Result<Dialer, ConnectorError> {
        let mut config = self.config()?;
        if let Some((user, password)) = &self.login {
            config.user(user.reveal()?).password(password.reveal()?);
        }
        let tls = match config.get_ssl_mode() {
            SslMode::Disable => Tls::trusting_nobody()?,
            _ => self.tls.client_config()?,
        };
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => return Err(self.url.is_not("a URL that names a host")),
        };
        let port = config.get_ports().first().unwrap_or(&5432);
        Ok(Dialer {
            place: format!("PostgreSQL at {host}:{port}"),
            tls: MakeRustlsConnect::new(tls),
            config,
        })
    }

    pub(super) fn config(&self) -> Result<Config, ConnectorError> {
        // The client has one word for all three, and our verifier always makes the full check.
        let url = (self.url.reveal()?)
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse().map_err(|_| self.url.is_not(URL))?;
        // The client ends the login at the first `@`, wherever that is. The rest of a password would
        // then be logged, and looked up, as the host's name.
        let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
        let around = url.split_once('@').filter(|_| is_url);
        if around.is_some_and(|(login, rest)| login.contains('?') || rest.contains('@')) {
            let wanted =
                "a URL whose only `@` ends the login; write another as %40, and `?` as %3F";
            return Err(self.url.is_not(wanted));
        }
        let mode = match config.get_ssl_mode() {
            SslMode::Disable if self.tls.is_set() => {
                let cause = "`tls` is set, so the URL cannot have sslmode=disable";
                return Err(ConnectorError::setting(cause));
            }
            _ if self.tls.is_set() => SslMode::Require,
            SslMode::Prefer if !url.contains("sslmode=") => match is_local(&config) {
                true => SslMode::Disable,
                false => SslMode::Require,
            },
            given => given,
        };
        config.ssl_mode(mode);
        if config.get_application_name().is_none() {
            config.application_name("gatherer");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_WITHIN);
        }
        Ok(config)
    }
}

fn is_local(config: &Config) -> bool {
    let is_here = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_here) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

/// A [`PostgresServer`] whose secrets have been read.
#[derive(Clone)]
pub(super) struct Dialer {
    config: Config,
    tls: MakeRustlsConnect,
    place: String,
}

impl Dialer {
    /// The name of the database, which by default is the user's.
    pub fn database(&self) -> &str {
        (self.config.get_dbname().or(self.config.get_user())).unwrap_or_default()
    }

    /// No request on the connection waits longer than `timeout`.
    pub async fn connect(&self, timeout: Duration) -> Result<Connection, ConnectorError> {
        // The client's own limit is for each host's TCP handshake, and not for the login.
        let each = *self.config.get_connect_timeout().unwrap_or(&CONNECT_WITHIN);
        let limit = each.saturating_mul(self.config.get_hosts().len() as u32 + 1);
        let connected = within(limit, &self.place, self.config.connect(self.tls.clone())).await?;
        let (client, driver) = connected.map_err(|cause| self.refusal(&cause))?;
        Ok(Connection {
            client,
            driver: tokio::spawn(driver).abort_handle(),
            place: self.place.clone(),
            timeout,
        })
    }

    fn refusal(&self, error: &Error) -> ConnectorError {
        let hint = if error.as_db_error().is_some() {
            return failure(&self.place, error);
        } else if is_certificate_failure(error) {
            "; name the server's authority with `tls = { ca = \"…\" }`"
        } else if with_causes(error).contains("does not support TLS") {
            "; to do without, add ?sslmode=disable to the URL"
        } else if error.is_closed() || error.source().is_some_and(|it| it.is::<std::io::Error>()) {
            return failure(&self.place, error);
        } else {
            ""
        };
        ConnectorError::Refused(format!("{}: {}{hint}", self.place, with_causes(error)))
    }
}

impl std::fmt::Debug for Dialer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.place)
    }
}

/// It prepares no named statement and sets nothing for the session, so it works through a pooler.
pub(super) struct Connection {
    pub client: Client,
    driver: AbortHandle,
    pub place: String,
    pub timeout: Duration,
}

impl Connection {
    /// Runs a statement whose parameters are all text.
    pub async fn query(&self, sql: &str, values: &[&str]) -> Result<Vec<Row>, ConnectorError> {
        let typed = values
            .iter()
            .map(|it| (it as &(dyn ToSql + Sync), Type::TEXT));
        let typed = Vec::from_iter(typed);
        self.ask(self.client.query_typed(sql, &typed)).await
    }

    /// Runs statements that have no parameters.
    pub async fn run(&self, sql: &str) -> Result<(), ConnectorError> {
        self.ask(self.client.batch_execute(sql)).await
    }

    /// The timeouts free our locks if we vanish. The commit waits for the disk, since the state
    /// relies on it.
    pub async fn begin(&self) -> Result<(), ConnectorError> {
        let millis = self.timeout.as_millis().clamp(1, i32::MAX as u128);
        let sql = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL statement_timeout = {millis};
             SET LOCAL idle_in_transaction_session_timeout = {millis};
             SET LOCAL TimeZone = 'UTC';
             SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
        );
        self.run(&sql).await
    }

    pub async fn ask<T>(
        &self,
        request: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, ConnectorError> {
        let answer = self.patiently(request).await?;
        answer.map_err(|cause| failure(&self.place, &cause))
    }

    pub async fn patiently<T>(
        &self,
        request: impl Future<Output = T>,
    ) -> Result<T, ConnectorError> {
        within(self.timeout, &self.place, request).await
    }

    /// An error that will not pass until somebody changes the database or the settings.
    pub fn refusal(&self, cause: impl std::fmt::Display) -> ConnectorError {
        ConnectorError::Refused(format!("{}: {cause}", self.place))
    }
}

/// The client alone would keep the socket open until the server had answered.
impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

async fn within<T>(
    limit: Duration,
    place: &str,
    work: impl Future<Output = T>,
) -> Result<T, ConnectorError> {
    let silence = |_| ConnectorError::Unavailable(format!("{place}: no answer within {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(silence)
}

/// A column of a row from one of our own queries. A server that gives another type is no PostgreSQL.
pub(super) fn field<'a, T>(row: &'a Row, index: usize) -> Result<T, ConnectorError>
where
    T: tokio_postgres::types::FromSql<'a>,
{
    (row.try_get(index)).map_err(|cause| ConnectorError::Refused(with_causes(&cause)))
}

pub(super) fn failure(place: &str, error: &Error) -> ConnectorError {
    let Some(answer) = error.as_db_error() else {
        return ConnectorError::at(place, error, false);
    };
    let text = format!("{place}: {}", describe(answer));
    // Not supported, a wrong login, no such database or schema, and a wrong or forbidden statement.
    match class_of(answer) {
        "0A" | "28" | "3D" | "3F" | "42" => ConnectorError::Refused(text),
        _ => ConnectorError::Unavailable(text),
    }
}

/// The first two characters of its SQLSTATE.
pub(super) fn class_of(answer: &DbError) -> &str {
    answer.code().code().get(..2).unwrap_or_default()
}

/// The server's words, which can quote a value of any length.
pub(super) fn describe(answer: &DbError) -> String {
    let (message, code) = (answer.message(), answer.code().code());
    match answer.detail() {
        Some(detail) => format!("{message:.400}: {detail:.400} (SQLSTATE {code})"),
        None => format!("{message:.400} (SQLSTATE {code})"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_with_an_at_sign_is_not_taken_for_a_host() {
        for url in [
            "postgres://u:hunter@two@localhost",
            "postgres://u:hunter@two/three@localhost/shop",
            "postgres://localhost/shop?user=u&password=hunter@two",
        ] {
            let error = PostgresServer::new(url).config().unwrap_err().to_string();
            assert!(error.contains("%40") && !error.contains("two"), "{error}");
        }
        let pairs = PostgresServer::new("host=localhost user=u@shop password=hunter@two");
        assert_eq!(pairs.config().unwrap().get_user(), Some("u@shop"));
    }

    #[test]
    fn tls_is_required_beyond_this_machine_unless_the_url_says_otherwise() {
        for (url, expected) in [
            ("postgres://localhost/shop", SslMode::Disable),
            ("postgresql://u:p@[::1]:5433/shop", SslMode::Disable),
            ("postgres://db.example/shop", SslMode::Require),
            ("postgres://localhost,db.example/shop", SslMode::Require),
            ("host=localhost hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://localhost?sslmode=verify-full", SslMode::Require),
            ("postgres://db.example?sslmode=prefer", SslMode::Prefer),
            ("postgres://db.example?sslmode=disable", SslMode::Disable),
        ] {
            let config = PostgresServer::new(url).config().unwrap();
            assert_eq!(config.get_ssl_mode(), expected, "{url}");
        }
    }
}

//! NATS and its JetStream.

mod connector;
mod consumer;
mod stored;
mod subject;

use async_nats::{Client, ConnectErrorKind, ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

pub use consumer::NatsConsumer;
#[cfg(feature = "cluster")]
pub(crate) use consumer::unmarked as unmarked_from_nats;
#[cfg(feature = "cluster")]
pub(crate) use stored::Stored;
pub use subject::NatsSubject;

use super::common::{ConnectorError, Secret, Tls};

const ID: &str = "Message-Id";
const CORRELATION_ID: &str = "Correlation-Id";
const URLS: &str = "a nats:// or tls:// URL, or several with commas between";

/// How to reach a NATS server, or a cluster of them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NatsServer {
    /// `nats://host:4222` or `tls://host:4222`, or several with commas between. The first may
    /// hold a user and password, or a token.
    pub url: Secret,
    /// A user, and their password.
    pub login: Option<(Secret, Secret)>,
    /// A token.
    pub token: Option<Secret>,
    /// The text of a `.creds` file.
    pub credentials: Option<Secret>,
    /// If anything is set here, TLS is required.
    pub tls: Tls,
}

impl NatsServer {
    /// The server at `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            login: None,
            token: None,
            credentials: None,
            tls: Tls::default(),
        }
    }

    /// Finds what is wrong with the settings, without connecting.
    pub(crate) fn check(&self) -> Result<(), ConnectorError> {
        self.options(ConnectOptions::new()).map(drop)
    }

    /// The first server's host and port, for messages.
    pub(crate) fn place(&self) -> String {
        let servers = self.addresses().unwrap_or_default();
        (servers.first()).map_or("NATS".into(), |it| {
            format!("NATS at {}:{}", it.host(), it.port())
        })
    }

    /// Connects with `options`, plus the credentials and TLS.
    pub(crate) async fn connect(&self, options: ConnectOptions) -> Result<Client, ConnectorError> {
        use ConnectErrorKind::{Authentication, AuthorizationViolation, Configuration, Tls};

        let (options, addresses) = (self.options(options)?, self.addresses()?);
        options.connect(addresses).await.map_err(|cause| {
            let is_refusal = matches!(
                cause.kind(),
                Authentication | AuthorizationViolation | Configuration | Tls
            ) || super::common::error::is_certificate_failure(&cause);
            ConnectorError::at(&self.place(), &cause, is_refusal)
        })
    }

    /// For a client that is replaced when it disconnects, so that it soon gives up by itself.
    fn for_one_connection(&self) -> Result<ConnectOptions, ConnectorError> {
        Ok(ConnectOptions::new().max_reconnects(self.addresses()?.len()))
    }

    pub(crate) fn addresses(&self) -> Result<Vec<ServerAddr>, ConnectorError> {
        let urls = self.url.reveal()?;
        let parse = |url: &str| {
            let address = url.trim().parse::<ServerAddr>().ok();
            address.filter(|address| matches!(address.scheme(), "nats" | "tls"))
        };
        (urls.split(',').map(parse).collect::<Option<_>>()).ok_or_else(|| self.url.is_not(URLS))
    }

    fn options(&self, options: ConnectOptions) -> Result<ConnectOptions, ConnectorError> {
        let mut options = options.name("gatherer");
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        if let Some(first) = self.addresses()?.first() {
            options = match (first.username().map(decode), first.password().map(decode)) {
                (Some(user), Some(password)) => options.user_and_password(user, password),
                (Some(token), None) => options.token(token),
                (None, _) => options,
            };
        }
        if let Some((user, password)) = &self.login {
            options = options.user_and_password(user.reveal()?, password.reveal()?);
        }
        if let Some(token) = &self.token {
            options = options.token(token.reveal()?);
        }
        if let Some(credentials) = &self.credentials {
            options = (options.credentials(&credentials.reveal()?))
                .map_err(|_| credentials.is_not("the text of a .creds file"))?;
        }
        if self.tls.is_set() {
            options = (options.require_tls(true)).tls_client_config(self.tls.client_config()?);
        }
        Ok(options)
    }
}

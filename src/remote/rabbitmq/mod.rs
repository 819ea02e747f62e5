//! RabbitMQ, over AMQP 0-9-1.

mod exchange;
mod queue;

use lapin::types::ShortString;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};

pub use exchange::RabbitMqExchange;
pub use queue::RabbitMqQueue;

use super::error::is_certificate_failure;
use super::{ConnectorError, Secret, Tls};

/// How to reach a RabbitMQ server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RabbitMqServer {
    /// `amqp://host:5672/vhost` or `amqps://host:5671/vhost`. It may hold a user and password.
    pub url: Secret,
    /// A user and their password, in place of the URL's.
    pub login: Option<(Secret, Secret)>,
    /// For an `amqps://` URL.
    pub tls: Tls,
}

impl RabbitMqServer {
    /// The server at `url`.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self {
            url: url.into(),
            login: None,
            tls: Tls::default(),
        }
    }

    /// Finds what is wrong with the settings, without connecting.
    pub(crate) fn check(&self) -> Result<(), ConnectorError> {
        self.tls
            .check_scheme(self.uri()?.scheme == AMQPScheme::AMQPS, "amqps")?;
        self.tls.for_lapin().map(drop)
    }

    fn uri(&self) -> Result<AMQPUri, ConnectorError> {
        let uri = self.url.reveal()?.parse::<AMQPUri>();
        let mut uri = uri.map_err(|_| self.url.is_not("an amqp:// or amqps:// URL"))?;
        // By the standard a bare slash names the empty virtual host, which no server has.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        if let Some((user, password)) = &self.login {
            uri.authority.userinfo.username = user.reveal()?;
            uri.authority.userinfo.password = password.reveal()?;
        }
        Ok(uri)
    }

    fn place(&self) -> String {
        let place =
            |it: AMQPUri| format!("RabbitMQ at {}:{}", it.authority.host, it.authority.port);
        self.uri().map_or("RabbitMQ".into(), place)
    }

    async fn connect(&self) -> Result<(Connection, Channel), ConnectorError> {
        let (uri, tls) = (self.uri()?, self.tls.for_lapin()?);
        let connect = async {
            let name = ConnectionProperties::default().with_connection_name("gatherer".into());
            let runtime = lapin::runtime::default_runtime()?;
            let connection = Connection::connect_uri_with_config(uri, name, tls, runtime).await?;
            let channel = connection.create_channel().await?;
            Ok((connection, channel))
        };
        connect
            .await
            .map_err(|cause| failure(&self.place(), &cause))
    }
}

fn failure(place: &str, error: &lapin::Error) -> ConnectorError {
    // Access refused, not found, precondition failed, not allowed.
    let is_refusal = match error.kind() {
        ErrorKind::ProtocolError(answer) => matches!(answer.get_id(), 403 | 404 | 406 | 530),
        _ => is_certificate_failure(error),
    };
    ConnectorError::at(place, error, is_refusal)
}

fn short(text: &str) -> Result<ShortString, String> {
    ShortString::try_new(text)
        .map_err(|_| format!("`{text:.60}…` passes AMQP's limit of 255 bytes"))
}

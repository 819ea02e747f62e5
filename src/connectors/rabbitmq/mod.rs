//! RabbitMQ, over AMQP 0-9-1.

mod connector;
mod consuming;
mod exchange;
mod frames;
mod incoming;
mod queue;
mod transport;

use lapin::types::ShortString;
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{Channel, Connection, ErrorKind};

pub use exchange::RabbitMqExchange;
pub use queue::RabbitMqQueue;

use super::common::error::is_certificate_failure;
use super::common::{ConnectorError, Secret, Tls};

/// The header that holds a message's own id, where `message_id` also tells copies apart.
const ID: &str = "Message-Id";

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
            let connection = transport::connect(uri, tls).await?;
            let channel = connection.create_channel().await?;
            Ok((connection, channel))
        };
        connect
            .await
            .map_err(|cause| failure(&self.place(), &cause))
    }
}

/// The code and the text with which the broker closed a channel or a connection.
fn answer_in(error: &lapin::Error) -> Option<(u16, &str)> {
    match error.kind() {
        ErrorKind::ProtocolError(answer) => Some((answer.get_id(), answer.get_message().as_str())),
        _ => None,
    }
}

fn failure(place: &str, error: &lapin::Error) -> ConnectorError {
    // Access refused, not found, precondition failed, not allowed.
    let is_refusal = match answer_in(error) {
        Some((code, _)) => matches!(code, 403 | 404 | 406 | 530),
        None => is_certificate_failure(error),
    };
    ConnectorError::at(place, error, is_refusal)
}

fn short(text: &str) -> Result<ShortString, String> {
    ShortString::try_new(text)
        .map_err(|_| format!("`{text:.60}…` passes AMQP's limit of 255 bytes"))
}

//! A stream's subject as an output.

use std::error::Error;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::{PublishAckFuture, PublishError, PublishErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{HeaderMap, HeaderName, HeaderValue};
use gatherer_actors::Nack;

use super::{CORRELATION_ID, ID, NatsServer};
use crate::remote::error::with_causes;
use crate::remote::output::{DEFAULT_TIMEOUT, short_id};
use crate::remote::publish::{Publisher, Verdict};
use crate::remote::template::{escape, fill_all, reveal_all};
use crate::remote::{ConnectorError, Incoming, Outgoing, Template};

/// A server ends the connection at a line of 4 KiB, which the reply's subject must fit in too.
const LONGEST_SUBJECT: usize = 2048;

/// A subject that a JetStream stream stores.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NatsSubject {
    /// Where it is.
    pub server: NatsServer,
    /// Each value in it stays one token.
    pub subject: Template,
    /// These replace the connector's own of the same name.
    pub headers: Vec<(String, Template)>,
    /// For connecting and being confirmed; 30 seconds by default.
    pub timeout: Duration,
}

impl NatsSubject {
    /// Publishes to `subject`.
    pub fn new(server: NatsServer, subject: Template) -> Self {
        Self {
            server,
            subject,
            headers: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
        }
    }

    pub(crate) fn is_subject(text: &str) -> bool {
        let is_token = |token: &str| !matches!(token, "" | "*" | ">");
        text.len() <= LONGEST_SUBJECT
            && text.split('.').all(is_token)
            && !text.contains(|it: char| it.is_whitespace() || it.is_control())
    }

    pub(in crate::remote) fn publisher(&self) -> Result<impl Publisher + use<>, ConnectorError> {
        self.server.check()?;
        let to = Self {
            headers: reveal_all(&self.headers)?,
            ..self.clone()
        };
        Ok(Publishing { to, stream: None })
    }

    async fn connect(&self) -> Result<Context, ConnectorError> {
        let client = self
            .server
            .connect(self.server.for_one_connection()?)
            .await?;
        let mut stream = jetstream::new(client);
        stream.set_timeout(self.timeout);
        Ok(stream)
    }

    fn address(&self, outgoing: &Outgoing) -> Result<(String, HeaderMap), String> {
        let message = &outgoing.message;
        let is_special = |it: char| it.is_whitespace() || it.is_control() || ".*>$".contains(it);
        let subject = self.subject.fill_address(message, is_special)?;
        if !Self::is_subject(&subject) {
            return Err(format!("`{subject:.60}` is too long, or no subject"));
        }
        let id = |id: &str| escape(&short_id(id), char::is_control);
        // A stream drops whatever repeats an id, even with other content or on another subject.
        let address = [&subject, &*message.correlation_id];
        let content = Incoming::fingerprint_of(&outgoing.id, &address, &outgoing.payload);
        let own = [
            ("Nats-Msg-Id", format!("{}:{content:.16}", id(&outgoing.id))),
            (ID, id(&outgoing.id)),
            (CORRELATION_ID, id(&message.correlation_id)),
            ("Content-Type", outgoing.content_type.into()),
        ];
        let given = fill_all(&self.headers, message, Some(char::is_control))?;
        let mut headers = HeaderMap::new();
        for (name, value) in own
            .map(|(name, it)| (name.to_owned(), it))
            .into_iter()
            .chain(given)
        {
            let header = (name.parse::<HeaderName>().ok()).zip(value.parse::<HeaderValue>().ok());
            let (name, value) = header.ok_or(format!("`{name}` cannot be sent as a header"))?;
            headers.insert(name, value);
        }
        Ok((subject, headers))
    }

    async fn send(&self, stream: &Context, outgoing: &Outgoing) -> Result<PublishAckFuture, Nack> {
        let (subject, headers) = self.address(outgoing).map_err(Nack::reject)?;
        let payload = outgoing.payload.clone().into();
        let sent = stream.publish_with_headers(subject, headers, payload).await;
        sent.map_err(|cause| self.verdict(&cause))
    }

    fn verdict(&self, error: &PublishError) -> Nack {
        let answer = error
            .source()
            .and_then(|it| it.downcast_ref::<jetstream::Error>());
        let too_large = [
            ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM,
            ErrorCode::STREAM_HEADER_EXCEEDS_MAXIMUM,
        ];
        let cause = format!("{}: {}", self.server.place(), with_causes(error));
        if error.kind() == PublishErrorKind::MaxPayloadExceeded
            || answer.is_some_and(|answer| too_large.contains(&answer.error_code()))
        {
            Nack::reject(cause)
        } else {
            Nack::retry(cause)
        }
    }
}

struct Publishing {
    to: NatsSubject,
    stream: Option<Context>,
}

impl Publisher for Publishing {
    async fn publish(&mut self, wave: &[Outgoing]) -> Vec<Verdict> {
        let is_connected = |it: &Context| it.client().connection_state() == State::Connected;
        let stream = match self.stream.take().filter(is_connected) {
            Some(stream) => self.stream.insert(stream),
            None => match self.to.connect().await {
                Ok(stream) => self.stream.insert(stream),
                Err(cause) => return vec![Err(Nack::retry(cause)); wave.len()],
            },
        };
        let mut verdicts = Vec::new();
        // The client has at most 5,000 unconfirmed, and would wait for ever for room.
        for part in wave.chunks(4096) {
            let mut sent = Vec::new();
            for outgoing in part {
                sent.push(self.to.send(stream, outgoing).await);
            }
            for confirm in sent {
                verdicts.push(match confirm {
                    Ok(confirm) => confirm.await.map(drop).map_err(|it| self.to.verdict(&it)),
                    Err(verdict) => Err(verdict),
                });
            }
        }
        verdicts
    }

    fn disconnect(&mut self) {
        self.stream = None;
    }
}

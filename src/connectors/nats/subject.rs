//! A stream's subject as an output.

use std::error::Error;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Event, HeaderMap, HeaderName, HeaderValue, ServerError};
use futures_util::future::join_all;
use tokio::sync::watch;

use super::{CORRELATION_ID, ID, NatsServer};
use crate::connectors::common::error::with_causes;
use crate::connectors::common::outbound::DEFAULT_TIMEOUT;
use crate::connectors::common::outgoing::short_id;
use crate::connectors::common::patience::{Blame, Failed};
use crate::connectors::common::publish::{Publisher, Verdict};
use crate::connectors::common::template::{escape, fill_all, reveal_all};
use crate::connectors::common::{ConnectorError, Outgoing, Template};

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

    pub(crate) fn publisher(&self) -> Result<impl Publisher + use<>, ConnectorError> {
        self.server.check()?;
        let to = Self {
            headers: reveal_all(&self.headers)?,
            ..self.clone()
        };
        Ok(Publishing {
            to,
            stream: None,
            errors: Errors::default(),
            has_confirmed: false,
        })
    }

    async fn connect(&self, errors: Errors) -> Result<Context, ConnectorError> {
        let options = self
            .server
            .for_one_connection()?
            .event_callback(move |event| {
                if let Event::ServerError(ServerError::Other(text)) = event {
                    errors.send_modify(|errors| errors.push(text));
                }
                std::future::ready(())
            });
        let client = self.server.connect(options).await?;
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
        let own = [
            ("Nats-Msg-Id", id(&outgoing.key)),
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

    fn verdict(&self, error: &PublishError) -> Failed {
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
            Blame::Record.because(cause)
        } else if answer.is_some_and(|answer| answer.code() == 503) {
            // The stream is full, or has no leader.
            Blame::FarSide.because(cause)
        } else {
            Blame::Fault.because(cause)
        }
    }
}

/// What the server has complained of during this wave.
type Errors = watch::Sender<Vec<String>>;

struct Publishing {
    to: NatsSubject,
    stream: Option<Context>,
    errors: Errors,
    has_confirmed: bool,
}

impl Publishing {
    /// A server leaves a publication to a forbidden subject unanswered, and complains apart from it.
    async fn forbidden(&self, subject: &str) -> Failed {
        let wanted = format!("for Publish to {subject:?}");
        let names_it = |errors: &Vec<String>| errors.iter().any(|it| it.contains(&wanted));
        let _ = self.errors.subscribe().wait_for(names_it).await;
        let blame = if self.has_confirmed {
            Blame::Record
        } else {
            Blame::Refusal
        };
        blame.because(format!(
            "{}: Permissions Violation {wanted}",
            self.to.server.place()
        ))
    }
}

impl Publisher for Publishing {
    async fn publish(&mut self, wave: &[Outgoing]) -> Vec<Option<Verdict>> {
        let is_connected = |it: &Context| it.client().connection_state() == State::Connected;
        let stream = match self.stream.take().filter(is_connected) {
            Some(stream) => stream,
            None => match self.to.connect(self.errors.clone()).await {
                Ok(stream) => stream,
                Err(cause) => return vec![Some(Err(Blame::FarSide.because(cause))); wave.len()],
            },
        };
        self.errors.send_replace(Vec::new());
        let (this, mut confirms) = (&*self, Vec::new());
        // The client has at most 5,000 unconfirmed, and would wait for ever for room.
        for outgoing in wave.iter().take(4096) {
            let sent = async {
                let address = this.to.address(outgoing);
                let (subject, headers) = address.map_err(|it| Blame::Record.because(it))?;
                let payload = outgoing.payload.clone().into();
                let confirm = stream.publish_with_headers(subject.clone(), headers, payload);
                Ok((confirm.await.map_err(|it| this.to.verdict(&it))?, subject))
            };
            let sent: Result<_, Failed> = sent.await;
            confirms.push(async move {
                let (confirm, subject) = sent?;
                tokio::select! {
                    biased;
                    confirmed = confirm => confirmed.map(drop).map_err(|it| this.to.verdict(&it)),
                    refusal = this.forbidden(&subject) => Err(refusal),
                }
            });
        }
        let verdicts = join_all(confirms).await;
        self.has_confirmed |= verdicts.iter().any(Result::is_ok);
        self.stream = Some(stream);
        verdicts.into_iter().map(Some).collect()
    }

    fn disconnect(&mut self) {
        self.stream = None;
    }
}

//! An exchange as an output.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::StreamExt;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation, Connection, Event};

use super::{ID, RabbitMqServer, answer_in, failure, short};
use crate::connectors::common::outbound::DEFAULT_TIMEOUT;
use crate::connectors::common::outgoing::short_id;
use crate::connectors::common::patience::Blame;
use crate::connectors::common::publish::{Alarm, Publisher, Verdict};
use crate::connectors::common::template::{fill_all, reveal_all};
use crate::connectors::common::{ConnectorError, Outgoing, Template};

/// So many routing keys are each tried with care, even if the broker has never forbidden one.
const FIRST_KEYS: usize = 64;
const REMEMBERED_KEYS: usize = 10_000;
const PERSISTENT: u8 = 2;
/// Properties must fit in one frame, of 128 KiB by default, or the broker ends the connection.
const HEADER_BYTES: usize = 64 << 10;

/// An exchange, which must exist. A message counts as delivered once a queue has stored it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RabbitMqExchange {
    /// Where it is.
    pub server: RabbitMqServer,
    /// Its name. The default exchange, whose routing keys are the queues' names, has an empty one.
    pub exchange: String,
    /// Each value in it stays one word.
    pub routing_key: Template,
    /// The messages' headers.
    pub headers: Vec<(String, Template)>,
    /// For connecting and being confirmed; 30 seconds by default.
    pub timeout: Duration,
}

impl RabbitMqExchange {
    /// Publishes to `exchange`.
    pub fn new(server: RabbitMqServer, exchange: impl Into<String>, routing_key: Template) -> Self {
        Self {
            server,
            exchange: exchange.into(),
            routing_key,
            headers: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
        }
    }

    pub(crate) fn publisher(&self) -> Result<impl Publisher + use<>, ConnectorError> {
        self.server.check()?;
        Ok(Publishing {
            exchange: short(&self.exchange).map_err(ConnectorError::Setting)?,
            to: Self {
                headers: reveal_all(&self.headers)?,
                ..self.clone()
            },
            link: None,
            alarm: Alarm::default(),
            max_size: usize::MAX,
            allowed_keys: HashSet::new(),
            forbids_keys: false,
            suspects: 0,
        })
    }

    fn address(&self, outgoing: &Outgoing) -> Result<(ShortString, BasicProperties), String> {
        let message = &outgoing.message;
        let is_special = |it: char| it.is_control() || ".*#".contains(it);
        let key = short(&self.routing_key.fill_address(message, is_special)?)?;
        let (mut headers, mut bytes) = (FieldTable::default(), 0);
        headers.insert(
            ID.into(),
            AMQPValue::LongString(short_id(&outgoing.id).into()),
        );
        for (name, value) in fill_all(&self.headers, message, None)? {
            bytes += name.len() + value.len();
            headers.insert(short(&name)?, AMQPValue::LongString(value.into()));
        }
        if bytes > HEADER_BYTES {
            return Err(format!(
                "its headers pass the limit of {HEADER_BYTES} bytes"
            ));
        }
        let properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_content_type(short(outgoing.content_type)?)
            .with_message_id(short(&outgoing.key)?)
            .with_correlation_id(short(&short_id(&message.correlation_id))?)
            .with_headers(headers);
        Ok((key, properties))
    }
}

/// The broker refuses a message by closing the channel, without saying which message it was. Those
/// before it are stored, yet may lose their confirms. So a message that may be refused goes only
/// after those before it are confirmed, and after a refusal the unconfirmed go one at a time.
struct Publishing {
    to: RabbitMqExchange,
    exchange: ShortString,
    link: Option<(Connection, Channel)>,
    alarm: Alarm,
    /// The broker tells its limit only by refusing a message that passes it.
    max_size: usize,
    allowed_keys: HashSet<ShortString>,
    forbids_keys: bool,
    /// How many of the next messages go one at a time.
    suspects: usize,
}

impl Publishing {
    async fn channel(&mut self) -> Result<Channel, ConnectorError> {
        let place = || self.to.server.place();
        let (connection, channel) = match self.link.take() {
            Some((connection, channel)) if channel.status().connected() => {
                return Ok(self.link.insert((connection, channel)).1.clone());
            }
            Some((connection, _)) if connection.status().connected() => {
                let channel = connection.create_channel().await;
                (connection, channel.map_err(|it| failure(&place(), &it))?)
            }
            _ => {
                self.alarm.send_replace(None);
                let link = self.to.server.connect().await?;
                watch_for_alarms(&link.0, self.alarm.clone(), place());
                link
            }
        };
        let confirms = channel.confirm_select(ConfirmSelectOptions::default());
        confirms.await.map_err(|cause| failure(&place(), &cause))?;
        Ok(self.link.insert((connection, channel)).1.clone())
    }

    fn address(&self, outgoing: &Outgoing) -> Result<(ShortString, BasicProperties), String> {
        let (size, max_size) = (outgoing.payload.len(), self.max_size);
        if size > max_size {
            let place = self.to.server.place();
            return Err(format!(
                "{place} takes {max_size} bytes at most, and this has {size}"
            ));
        }
        self.to.address(outgoing)
    }

    fn may_be_forbidden(&self, key: &ShortString) -> bool {
        // The default exchange has no permissions by routing key.
        !self.to.exchange.is_empty()
            && (self.forbids_keys || self.allowed_keys.len() < FIRST_KEYS)
            && !self.allowed_keys.contains(key)
    }

    fn allow(&mut self, key: &ShortString) {
        if self.allowed_keys.len() >= REMEMBERED_KEYS {
            self.allowed_keys.clear();
        }
        self.allowed_keys.insert(key.clone());
    }

    fn blame(&mut self, error: &lapin::Error) -> Blame {
        match answer_in(error) {
            Some((403, text)) if text.contains("access to topic") => {
                self.forbids_keys = true;
                if self.allowed_keys.is_empty() {
                    Blame::Refusal
                } else {
                    Blame::Record
                }
            }
            Some((406, text)) => {
                // As in "message size 2000 is larger than configured max size 1024".
                let limit = text
                    .rsplit_once("max size ")
                    .and_then(|it| it.1.parse().ok());
                self.max_size = limit.unwrap_or(self.max_size);
                Blame::Record
            }
            _ => Blame::FarSide,
        }
    }
}

fn watch_for_alarms(connection: &Connection, alarm: Alarm, place: String) {
    let mut events = Box::pin(connection.events_listener());
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            alarm.send_replace(match event {
                Event::ConnectionBlocked(reason) => {
                    Some(format!("{place} takes nothing, since it is {reason}"))
                }
                Event::ConnectionUnblocked => None,
                _ => continue,
            });
        }
    });
}

impl Publisher for Publishing {
    async fn publish(&mut self, wave: &[Outgoing]) -> Vec<Option<Verdict>> {
        let channel = match self.channel().await {
            Ok(channel) => channel,
            Err(cause) => return vec![Some(Err(Blame::FarSide.because(cause))); wave.len()],
        };
        let options = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };
        let most = if self.suspects > 0 { 1 } else { wave.len() };
        self.suspects = self.suspects.saturating_sub(1);
        let (mut verdicts, mut sent) = (vec![None; most], Vec::new());
        for (place, outgoing) in wave.iter().take(most).enumerate() {
            match self.address(outgoing) {
                Ok((key, _)) if !sent.is_empty() && self.may_be_forbidden(&key) => break,
                Ok((key, properties)) => {
                    let (exchange, payload) = (self.exchange.clone(), &outgoing.payload);
                    let confirm =
                        channel.basic_publish(exchange, key.clone(), options, payload, properties);
                    sent.push((place, key, confirm.await));
                }
                Err(cause) => verdicts[place] = Some(Err(Blame::Record.because(cause))),
            }
        }
        let (server, is_alone) = (self.to.server.place(), sent.len() == 1);
        let (mut returned, mut unconfirmed, mut is_refused) = (Vec::new(), Vec::new(), false);
        for (place, key, confirm) in sent {
            verdicts[place] = Some(match async { confirm?.await }.await {
                Ok(confirmation) => {
                    self.allow(&key);
                    let is_stored = confirmation.is_ack();
                    returned.extend(Confirmation::take_message(confirmation));
                    let full = || format!("{server} did not store it; a queue may be full");
                    is_stored
                        .then_some(())
                        .ok_or_else(|| Blame::FarSide.because(full()))
                }
                Err(cause) => {
                    let blame = self.blame(&cause);
                    is_refused |= blame != Blame::FarSide;
                    unconfirmed.push(place);
                    Err(blame.because(failure(&server, &cause)))
                }
            });
        }
        if is_refused {
            self.suspects = if is_alone { 0 } else { unconfirmed.len() };
            unconfirmed[..self.suspects]
                .iter()
                .for_each(|place| verdicts[*place] = None);
        }
        // lapin gives a returned message to whichever confirm comes next, which may be another's.
        for message in returned {
            let (key, text) = (&message.routing_key, &message.reply_text);
            let cause = format!("{server}: no queue takes the routing key `{key}` ({text})");
            let id = message.properties.message_id().as_ref();
            for (outgoing, verdict) in wave.iter().zip(&mut verdicts) {
                if verdict.is_some() && id.is_some_and(|id| id.as_str() == outgoing.key) {
                    *verdict = Some(Err(Blame::Fault.because(&cause)));
                }
            }
        }
        verdicts
    }

    fn disconnect(&mut self) {
        self.link = None;
    }

    fn alarm(&self) -> Alarm {
        self.alarm.clone()
    }
}

//! An exchange as an output.

use std::time::Duration;

use gatherer_actors::Nack;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ErrorKind};

use super::{RabbitMqServer, failure, short};
use crate::remote::output::{DEFAULT_TIMEOUT, short_id};
use crate::remote::publish::{Publisher, Verdict};
use crate::remote::template::{fill_all, reveal_all};
use crate::remote::{ConnectorError, Outgoing, Template};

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

    pub(in crate::remote) fn publisher(&self) -> Result<impl Publisher + use<>, ConnectorError> {
        self.server.check()?;
        Ok(Publishing {
            exchange: short(&self.exchange).map_err(ConnectorError::Setting)?,
            to: Self {
                headers: reveal_all(&self.headers)?,
                ..self.clone()
            },
            link: None,
            max_size: usize::MAX,
        })
    }

    fn address(&self, outgoing: &Outgoing) -> Result<(ShortString, BasicProperties), String> {
        let message = &outgoing.message;
        let is_special = |it: char| it.is_control() || ".*#".contains(it);
        let key = short(&self.routing_key.fill_address(message, is_special)?)?;
        let (mut headers, mut bytes) = (FieldTable::default(), 0);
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
            .with_message_id(short(&short_id(&outgoing.id))?)
            .with_correlation_id(short(&short_id(&message.correlation_id))?)
            .with_headers(headers);
        Ok((key, properties))
    }
}

struct Publishing {
    to: RabbitMqExchange,
    exchange: ShortString,
    link: Option<(Connection, Channel)>,
    /// The broker tells its limit only by closing the channel on a message that passes it.
    max_size: usize,
}

impl Publishing {
    async fn channel(&mut self) -> Result<Channel, ConnectorError> {
        if let Some((_, channel)) = self.link.as_ref().filter(|(_, it)| it.status().connected()) {
            return Ok(channel.clone());
        }
        self.link = None;
        let (connection, channel) = self.to.server.connect().await?;
        let confirms = channel
            .confirm_select(ConfirmSelectOptions::default())
            .await;
        confirms.map_err(|cause| failure(&self.to.server.place(), &cause))?;
        self.link = Some((connection, channel.clone()));
        Ok(channel)
    }

    /// Publishes those of the wave that are not yet confirmed.
    async fn attempt(&mut self, wave: &[Outgoing], verdicts: &mut [Verdict]) {
        let open = wave
            .iter()
            .zip(verdicts)
            .filter(|(_, verdict)| verdict.is_err());
        let channel = match self.channel().await {
            Ok(channel) => channel,
            Err(cause) => return open.for_each(|(_, it)| *it = Err(Nack::retry(&cause))),
        };
        let (place, max_size) = (self.to.server.place(), self.max_size);
        let options = BasicPublishOptions {
            mandatory: true,
            immediate: false,
        };
        let mut sent = Vec::new();
        for (outgoing, verdict) in open {
            let size = outgoing.payload.len();
            let address = match self.to.address(outgoing) {
                Ok(_) if size > max_size => Err(format!(
                    "{place} takes {max_size} bytes at most, and this has {size}"
                )),
                address => address,
            };
            match address {
                Ok((key, properties)) => {
                    let name = (key.clone(), properties.message_id().clone());
                    let exchange = self.exchange.clone();
                    let confirm = channel.basic_publish(
                        exchange,
                        key,
                        options,
                        &outgoing.payload,
                        properties,
                    );
                    sent.push((confirm.await, name, verdict));
                }
                Err(cause) => *verdict = Err(Nack::reject(cause)),
            }
        }
        let (mut confirmed, mut returned) = (Vec::new(), Vec::new());
        for (confirm, name, verdict) in sent {
            let confirmation = async { confirm?.await }.await;
            *verdict = match &confirmation {
                Ok(Confirmation::Ack(_)) => Ok(()),
                Ok(_) => Err(Nack::retry(format!(
                    "{place} did not store it; a queue may be full"
                ))),
                Err(cause) => {
                    self.max_size = size_limit_in(cause).unwrap_or(self.max_size);
                    Err(Nack::retry(failure(&place, cause)))
                }
            };
            let message = confirmation.ok().and_then(Confirmation::take_message);
            returned.extend(
                message.map(|it| (it.routing_key.clone(), it.properties.message_id().clone())),
            );
            confirmed.push((name, verdict));
        }
        // lapin gives a returned message to whichever confirm comes next, which may be another's.
        for ((key, _), verdict) in confirmed
            .into_iter()
            .filter(|(name, _)| returned.contains(name))
        {
            *verdict = Err(Nack::retry(format!(
                "{place}: no queue takes the routing key `{key}`"
            )));
        }
    }
}

/// As in "message size 2000 is larger than configured max size 1024".
fn size_limit_in(error: &lapin::Error) -> Option<usize> {
    let ErrorKind::ProtocolError(answer) = error.kind() else {
        return None;
    };
    answer
        .get_message()
        .as_str()
        .rsplit_once("max size ")?
        .1
        .parse()
        .ok()
}

impl Publisher for Publishing {
    async fn publish(&mut self, wave: &[Outgoing]) -> Vec<Verdict> {
        let mut verdicts = vec![Err(Nack::retry("it was not published")); wave.len()];
        let max_size = self.max_size;
        self.attempt(wave, &mut verdicts).await;
        if self.max_size < max_size {
            // The others are not to blame for the closed channel, so it costs them no attempt.
            self.disconnect();
            self.attempt(wave, &mut verdicts).await;
        }
        verdicts
    }

    fn disconnect(&mut self) {
        self.link = None;
    }
}

//! Turns a request, or a broker's message, into a flow's messages.

use std::sync::Arc;

use gatherer_actors::Code;

use super::{Format, Input, Intake, Origin};
use crate::connectors::{Incoming, bytes_as_json};
use crate::message::{Envelope, Json, Message};

impl Input {
    /// What the flow's chain takes for an arrival, as [`Receiver::run`](crate::connectors::Receiver::run)
    /// wants it. If `[input]` names a connector, the chain counts a redelivery once.
    ///
    /// A broker's message is one message. A request may be lines, and is an error if none of them
    /// can be read, if they are pieces of one value, or if they are too many for a copy of its
    /// headers each. Whatever else cannot be read is an [`Intake::Failure`].
    pub fn receive(&self, incoming: &Incoming) -> Result<Vec<Intake>, String> {
        match self.receive_all(incoming) {
            (_, Some(cause)) if incoming.is_request => Err(cause),
            (intakes, _) => Ok(intakes),
        }
    }

    /// Also gives the first failure's cause, if there are only failures.
    pub(super) fn receive_all(&self, incoming: &Incoming) -> (Vec<Intake>, Option<String>) {
        let refuse = |bytes: &[u8], cause: String| {
            let origin = Origin::new(&incoming.origin, None);
            let mut intake = unreadable(bytes, origin, &cause);
            if let Intake::Failure(message) = &mut intake {
                dress(Arc::make_mut(message), incoming, None, false, false);
            }
            (vec![marked(intake, incoming)], Some(cause))
        };
        let payload = match incoming.to_utf8() {
            Ok(payload) => payload,
            Err(cause) => return refuse(&incoming.payload, cause),
        };
        // A document that is not JSON would otherwise be taken as a string.
        if self.format() == Format::Document
            && !incoming.is_tombstone
            && incoming.claims_to_be_json()
            && let Err(cause) = serde_json::from_slice::<serde::de::IgnoredAny>(&payload)
        {
            let cause = format!("its content type is JSON, and it is not: {cause}");
            return refuse(&payload, cause);
        }
        if incoming.is_read_once {
            let intake = self.receive_piece(&payload, None, incoming);
            return (Vec::from_iter(intake.map(|(intake, _)| intake)), None);
        }
        let pieces = self.cut(&payload, incoming.is_request);
        if !incoming.can_be_cut_into(pieces.len()) {
            return refuse(&payload, Incoming::TOO_MANY_COPIES.into());
        }
        if self.format() != Format::Text
            && let Some(line) = first_fragment(&pieces)
        {
            let cause = format!(
                "the value that starts on line {line} spans lines, and is cut short, malformed or \
                 not alone; send one whole value, or one on each line"
            );
            return refuse(&payload, cause);
        }
        let is_one = pieces.len() == 1;
        let (mut intakes, mut readable, mut first_cause) = (Vec::new(), false, None);
        for (line, &piece) in (1..).zip(&pieces) {
            let line = (!is_one).then_some(line);
            let Some((intake, has_own_id)) = self.receive_piece(piece, line, incoming) else {
                continue;
            };
            match &intake {
                Intake::Failure(message) => first_cause = first_cause.or(message.error.clone()),
                _ => readable = true,
            }
            let (mark, may_repeat) = match &incoming.fingerprint {
                Some(fingerprint) => (Some(numbered(fingerprint, line)), true),
                // Sent twice, it is for a `dedupe` step to judge. Delivered twice, it is for us.
                None if has_own_id && !incoming.is_request => {
                    let Message {
                        id, correlation_id, ..
                    } = intake.message();
                    let mark = Incoming::fingerprint_of(id, &[correlation_id], piece);
                    (Some(mark.into()), incoming.is_redelivery)
                }
                None => (None, false),
            };
            intakes.push(match mark {
                Some(mark) => Intake::Marked {
                    mark,
                    may_repeat,
                    intake: Box::new(intake),
                },
                None => intake,
            });
        }
        let cause = first_cause.filter(|_| !readable);
        (intakes, cause.map(|cause| cause.message.clone()))
    }

    fn cut<'a>(&self, payload: &'a [u8], is_request: bool) -> Vec<&'a [u8]> {
        let is_one_value = || serde_json::from_slice::<serde::de::IgnoredAny>(payload).is_ok();
        let is_whole = match self.format() {
            _ if !is_request => true,
            Format::Document => true,
            Format::Text => false,
            Format::Json | Format::Envelope | Format::Csv | Format::Array => is_one_value(),
        };
        if is_whole {
            return vec![payload];
        }
        let lines = payload.split_inclusive(|byte| *byte == b'\n');
        let lines = lines.map(|line| line.strip_suffix(b"\n").unwrap_or(line));
        lines
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
            .collect()
    }

    /// Also says whether its id is from its content.
    fn receive_piece(
        &self,
        piece: &[u8],
        line: Option<u64>,
        incoming: &Incoming,
    ) -> Option<(Intake, bool)> {
        let file = &incoming.origin;
        let origin = Origin { file, line };
        let checked = str::from_utf8(piece);
        let text = checked.map_or_else(|_| String::from_utf8_lossy(piece), Into::into);
        if incoming.is_request && self.format() != Format::Text && text.trim_start().is_empty() {
            return None;
        }
        let decoded = match checked {
            _ if incoming.is_tombstone => Ok(Envelope::around(Json::NULL)),
            Ok(text) => self.decode(text).map_err(|cause| cause.to_string()),
            Err(_) => Err("it is not UTF-8 text".into()),
        };
        let (mut intake, has_own_id) = match decoded {
            Ok(envelope) => {
                let has_id = self.format() == Format::Envelope && names_an_id(&text);
                if let Some(refused) = self.refused_upstream(&envelope) {
                    return Some((refused, has_id));
                }
                let (mut message, correlated) = (envelope.message, envelope.is_correlated);
                dress(&mut message, incoming, line, has_id, correlated);
                let id = Arc::clone(&message.id);
                let correlated = correlated || incoming.correlation_id.is_some();
                let intake = self.complete(message, correlated, &text, origin);
                let has_own_id = has_id || intake.message().id != id;
                (intake, has_own_id)
            }
            Err(cause) => (unreadable(piece, origin, &cause), false),
        };
        // A failure's body is the text as it came, in a new message.
        if let Intake::Failure(message) = &mut intake
            && message
                .error
                .as_ref()
                .is_some_and(|it| it.code == Code::BadInput.as_str())
        {
            dress(Arc::make_mut(message), incoming, line, false, false);
            return Some((intake, false));
        }
        Some((intake, has_own_id))
    }
}

/// The number of the first line that opens a value and leaves it to the next lines. Some of those
/// can be read alone, as the elements of a list can, and must not become messages.
fn first_fragment(lines: &[&[u8]]) -> Option<usize> {
    let check = |text: &[u8]| serde_json::from_slice::<serde::de::IgnoredAny>(text).map(drop);
    let lines = (1..).zip(lines.iter().map(|line| line.trim_ascii()));
    let lines = lines.filter(|(_, line)| !line.is_empty());
    let mut pairs = lines.clone().zip(lines.skip(1));
    let opening = pairs.find(|((_, line), (_, next))| {
        let goes_on = || {
            check(&[*line, next].join(&b'\n'))
                .err()
                .is_none_or(|it| it.is_eof())
        };
        check(line).is_err_and(|it| it.is_eof())
            && (matches!(line.last(), Some(b'{' | b'[')) || goes_on())
    });
    opening.map(|((number, _), _)| number)
}

/// The failure's body is the text, or else the bytes.
fn unreadable(bytes: &[u8], origin: Origin<'_>, cause: &str) -> Intake {
    let text = str::from_utf8(bytes);
    let mut intake = Intake::unreadable(text.unwrap_or_default(), origin, cause);
    if let (Intake::Failure(message), Err(_)) = (&mut intake, text) {
        Arc::make_mut(message).body = bytes_as_json(bytes);
    }
    intake
}

/// So that a redelivery of the whole arrival counts once.
fn marked(intake: Intake, incoming: &Incoming) -> Intake {
    match &incoming.fingerprint {
        Some(fingerprint) => Intake::Marked {
            mark: numbered(fingerprint, None),
            may_repeat: true,
            intake: Box::new(intake),
        },
        None => intake,
    }
}

fn names_an_id(envelope: &str) -> bool {
    #[derive(serde::Deserialize)]
    struct Named {
        id: Option<serde::de::IgnoredAny>,
    }
    serde_json::from_str::<Named>(envelope).is_ok_and(|named| named.id.is_some())
}

fn numbered(id: &str, line: Option<u64>) -> Arc<str> {
    line.map_or_else(|| id.into(), |line| format!("{id}/{line}").into())
}

/// Gives a message what it came with, wherever it has nothing of its own.
fn dress(
    message: &mut Message,
    incoming: &Incoming,
    line: Option<u64>,
    has_id: bool,
    correlated: bool,
) {
    if let Some(id) = incoming.id.as_ref().filter(|_| !has_id) {
        message.id = numbered(id, line);
    }
    if !correlated {
        let given = incoming.correlation_id.as_deref();
        message.correlation_id = given.map_or_else(|| message.id.clone(), Into::into);
    }
    message.at = message.at.or(incoming.at);
    let own = &message.headers;
    message.headers = if own.members().next().is_none() {
        incoming.headers.clone()
    } else {
        let others = incoming
            .headers
            .members()
            .filter(|(name, _)| own.get(name).is_none());
        Json::object(own.members().chain(others))
    };
}

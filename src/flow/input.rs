//! Turns lines and documents into messages.

use std::fmt;
use std::sync::Arc;

use encoding_rs::Encoding;
use gatherer_actors::{Code, Time};

use super::file_options::{self, CsvOptions};
use super::routes::INPUT;
use crate::connectors::InputConnector;
use crate::expression::{EvalError, Expression, Scope, Years};
use crate::message::{Envelope, EnvelopeError, Json, JsonError, Kind, Message, Record, parse_time};
use crate::options::{Setting, Table, Times, system_time};

/// The `[input]` table of a flow.
#[derive(Clone, Debug, Default)]
pub struct Input {
    format: Format,
    csv: CsvOptions,
    encoding: Option<&'static Encoding>,
    /// The members of a body that the flow reads.
    pub(super) members: Arc<[String]>,
    /// Set if the flow cannot read `source`, so that messages need not pay for it.
    pub(super) omits_source: bool,
    time: Option<Expression>,
    years: Option<Arc<Years>>,
    times: Times,
    /// Whether the messages' times are the flow's clock.
    pub(super) is_replayed: bool,
    take_refused: bool,
    id: Option<Expression>,
    correlation_id: Option<Expression>,
    max_depth: Option<usize>,
    connector: Option<InputConnector>,
    #[cfg(feature = "cluster")]
    pub(super) header_filter: Arc<crate::connectors::HeaderFilter>,
}

/// How input is cut into messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Each line is a JSON body.
    #[default]
    Json,
    /// Each line is a string body, a blank one too.
    Text,
    /// Each line is a whole message.
    Envelope,
    /// Each file is one body: JSON if it is that, else text.
    Document,
    /// Each row below the header is an object of texts.
    Csv,
    /// Each element of one JSON array is a body.
    Array,
}

/// Where some input came from, for the message of a failure.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// The file's name, or what stands for it.
    pub file: &'a str,
    /// Counted from 1. A whole document has none.
    pub line: Option<u64>,
}

impl<'a> Origin<'a> {
    /// This line of the file, or else the whole of it.
    pub const fn new(file: &'a str, line: Option<u64>) -> Self {
        Self { file, line }
    }

    /// What expressions read as `source`.
    fn to_json(self) -> Json {
        let line = self.line.map_or(Json::NULL, Json::from);
        Json::object([("file", Json::string(self.file)), ("line", line)])
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ", line {line}"))
    }
}

/// What a flow's chain takes.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Intake {
    /// A message for the first step.
    Message(Arc<Message>),
    /// Input that was turned away. It leaves by the `failure` outlet of the step `input`.
    Failure(Arc<Message>),
    /// Input that can be recognised if it is delivered again.
    #[non_exhaustive]
    Marked {
        /// The same each time that it is delivered.
        mark: Arc<str>,
        /// Whether it is dropped if the mark has been seen.
        may_repeat: bool,
        /// What it is otherwise.
        intake: Box<Intake>,
    },
    /// A record that an earlier flow refused. It goes to the output as it is.
    Refused(Arc<Record>),
}

impl Intake {
    /// The `BAD_INPUT` failure for input that cannot be read. `text` becomes its body.
    pub fn unreadable(text: &str, origin: Origin<'_>, cause: impl fmt::Display) -> Self {
        Self::failure(
            Message::new(Json::string(text)),
            Code::BadInput,
            origin,
            cause,
        )
    }

    fn failure(message: Message, code: Code, origin: Origin<'_>, cause: impl fmt::Display) -> Self {
        let cause = format_args!("{origin}: {cause}");
        Self::Failure(Arc::new(message.failed(code.as_str(), cause)))
    }

    /// The time that a replay moves its clock to. Only a message for the first step has one.
    pub fn time(&self) -> Option<Time> {
        match self {
            Self::Message(message) => message.at,
            Self::Marked { intake, .. } => intake.time(),
            Self::Failure(_) | Self::Refused(_) => None,
        }
    }

    pub(super) fn message(&self) -> &Message {
        match self {
            Self::Message(message) | Self::Failure(message) => message,
            Self::Marked { intake, .. } => intake.message(),
            Self::Refused(record) => &record.message,
        }
    }

    pub(super) fn unmarked(&self) -> &Self {
        match self {
            Self::Marked { intake, .. } => intake.unmarked(),
            other => other,
        }
    }
}

impl From<Message> for Intake {
    fn from(message: Message) -> Self {
        Self::Message(Arc::new(message))
    }
}

impl Input {
    pub(crate) const ARRAY_HINT: &str =
        "for a message from each element of a JSON array, set `format = \"array\"` in [input]";

    pub(super) fn from_table(mut table: Table<'_>) -> Self {
        let formats = [
            ("json", Format::Json),
            ("text", Format::Text),
            ("envelope", Format::Envelope),
            ("document", Format::Document),
            ("csv", Format::Csv),
            ("array", Format::Array),
        ];
        let format = table.read("format", |format| format.choice(&formats));
        let kept = super::connectors::read_kept_headers(&mut table);
        let years = table.read("first_year", first_year).map(Arc::new);
        table.reading.years.replace(years.clone());
        let is_envelope = format == Some(Format::Envelope);
        let has_times = is_envelope || table.has("time");
        let take_refused = table.read("take_refused", |setting| match is_envelope {
            true => setting.boolean(),
            false => setting.error("`take_refused` needs `format = \"envelope\"`", None),
        });
        let input = Self {
            years,
            times: Times::from_table(&mut table, has_times),
            is_replayed: false,
            take_refused: take_refused.unwrap_or(false),
            format: format.unwrap_or_default(),
            csv: CsvOptions::from_table(&mut table, format.unwrap_or_default()),
            encoding: table.read("encoding", file_options::encoding),
            members: Arc::default(),
            omits_source: false,
            time: table.read("time", Setting::expression),
            id: table.read("id", Setting::expression),
            correlation_id: table.read("correlation_id", Setting::expression),
            max_depth: table.read("max_depth", Setting::depth),
            connector: super::connectors::read_input(&mut table, &kept),
            #[cfg(feature = "cluster")]
            header_filter: crate::connectors::HeaderFilter::keeping(&kept).into(),
        };
        if input.connector.is_some() {
            file_options::refuse_for_network(&table.settings());
        }
        let has_ids = table.has("id") || table.has("correlation_id") || input.connector.is_some();
        (table.reading.is_correlated).set(has_ids || input.format == Format::Envelope);
        table.finish("[input]");
        input
    }

    pub(super) fn of_envelopes() -> Self {
        Self {
            format: Format::Envelope,
            ..Self::default()
        }
    }

    /// This input for lines that are whole messages. Its expressions still apply to them.
    pub fn as_envelopes(&self) -> Self {
        Self {
            format: Format::Envelope,
            encoding: None,
            ..self.clone()
        }
    }

    /// This input with a `source` on each message, whether or not its flow reads that.
    #[must_use]
    pub fn with_source(self) -> Self {
        Self {
            omits_source: false,
            ..self
        }
    }

    pub(super) fn without_connector(self) -> Self {
        Self {
            connector: None,
            ..self
        }
    }

    pub(crate) fn years(&self) -> Option<Arc<Years>> {
        self.years.clone()
    }

    /// Where its messages come from, unless that is files or standard input.
    pub fn connector(&self) -> Option<&InputConnector> {
        self.connector.as_ref()
    }

    /// Whether it has a `first_year`, so that a time depends on the one before it.
    pub fn infers_years(&self) -> bool {
        self.years.is_some()
    }

    /// Gives the time at which an earlier run stopped, from which years are inferred on.
    pub fn resume_after(&self, previous: Time) {
        self.years.iter().for_each(|it| it.resume_after(previous));
    }

    /// Whether to give [`Self::read`] each line or each file.
    pub fn format(&self) -> Format {
        self.format
    }

    pub(crate) fn csv(&self) -> CsvOptions {
        self.csv
    }

    pub(crate) fn encoding(&self) -> Option<&'static Encoding> {
        self.encoding
    }

    pub(crate) fn members(&self) -> &[String] {
        &self.members
    }

    /// Reads one line, without its line ending, one element or one document. A row of CSV is
    /// given as a JSON object. Blank input gives `None`, except as [`Format::Text`].
    pub fn read(&self, text: &str, origin: Origin<'_>) -> Option<Intake> {
        if self.format != Format::Text && text.trim_start().is_empty() {
            return None;
        }
        Some(self.read_as(text, text, origin))
    }

    /// Reads `text`, which stands for what the input has as `written`.
    pub(crate) fn read_as(&self, text: &str, written: &str, origin: Origin<'_>) -> Intake {
        let mut envelope = match self.decode(text) {
            Ok(envelope) => envelope,
            Err(cause) => {
                let is_syntax = matches!(cause, EnvelopeError::Json(JsonError::Syntax { .. }));
                let hint = (is_syntax && self.format != Format::Array).then(|| hint_for(text));
                let hint = hint.flatten().map(|hint| format!("; {hint}"));
                let cause = format_args!("{cause}{}", hint.unwrap_or_default());
                return Intake::unreadable(written, origin, cause);
            }
        };
        if let Some(refused) = self.refused_upstream(&envelope) {
            return refused;
        }
        if origin.line == Some(1) && self.is_array_of_messages(&envelope.message.body) {
            let cause = format_args!("this is an array of messages; {}", Self::ARRAY_HINT);
            return Intake::unreadable(written, origin, cause);
        }
        envelope.message.source = (!self.omits_source).then(|| origin.to_json());
        self.complete(envelope.message, envelope.is_correlated, written, origin)
    }

    /// Whether a line is a list, and its first element has a member that the flow reads of a body.
    fn is_array_of_messages(&self, body: &Json) -> bool {
        let is_message = |first: Json| self.members.iter().any(|it| first.get(it).is_some());
        (self.format, body.kind()) == (Format::Json, Kind::Array)
            && body.elements().next().is_some_and(is_message)
    }

    pub(super) fn decode(&self, text: &str) -> Result<Envelope, EnvelopeError> {
        let body = match self.format {
            // `time_unit` is that of `time`, if there is one.
            Format::Envelope if self.time.is_some() => return Envelope::read(text, parse_time),
            Format::Envelope => return Envelope::read(text, |at| self.times.parse(at)),
            Format::Json | Format::Csv | Format::Array => Json::parse_for(text, &self.members)?,
            Format::Text => Json::string(text),
            Format::Document => match Json::parse(text) {
                Err(JsonError::Syntax { .. }) => Json::string(text),
                parsed => parsed?,
            },
        };
        Ok(Envelope::around(body))
    }

    /// A record with an `error` is a duplicate, say, that the flow before this one in a pipe removed.
    pub(super) fn refused_upstream(&self, envelope: &Envelope) -> Option<Intake> {
        let is_refused = envelope.message.error.is_some() && !self.take_refused;
        let outlet = envelope.outlet.as_ref().filter(|_| is_refused)?;
        Some(Intake::Refused(Arc::new(Record {
            step: envelope.step.clone().unwrap_or_else(|| INPUT.into()),
            outlet: Arc::clone(outlet),
            message: envelope.message.clone(),
        })))
    }

    pub(super) fn complete(
        &self,
        message: Message,
        correlated: bool,
        text: &str,
        origin: Origin<'_>,
    ) -> Intake {
        if let Some(levels) = self.max_depth
            && !message.body.is_within_depth(levels)
        {
            let cause = format_args!("the body is nested more than {levels} levels deep");
            return Intake::unreadable(text, origin, cause);
        }
        let mut message = message;
        let time = match self.apply(&mut message, correlated) {
            Ok(time) => time,
            Err(cause) => return Intake::failure(message, Code::Expression, origin, cause),
        };
        match time
            .map(|time| self.times.parse_value(&time.to_text()))
            .transpose()
        {
            Ok(time) => message.at = time.or(message.at),
            Err(cause) => return Intake::unreadable(text, origin, cause),
        }
        let used = message.at.filter(|_| self.is_replayed);
        match used.map_or(Ok(()), |time| self.times.check_ahead(time)) {
            Ok(()) => message.into(),
            Err(cause) => Intake::unreadable(text, origin, cause),
        }
    }

    /// Sets the ids, and returns the value of `time`. An error leaves the message as it was.
    fn apply(&self, message: &mut Message, correlated: bool) -> Result<Option<Json>, EvalError> {
        if self.time.is_none() && self.id.is_none() && self.correlation_id.is_none() {
            return Ok(None);
        }
        let scope = Scope::of(message, system_time());
        let time = (self.time.as_ref()).map_or(Ok(None), |time| time.optional(scope))?;
        let id_by = |of: &Option<Expression>| of.as_ref().map_or(Ok(None), |of| of.id(scope));
        let (id, correlation_id) = (id_by(&self.id)?, id_by(&self.correlation_id)?);
        if let Some(id) = correlation_id.or_else(|| id.clone().filter(|_| !correlated)) {
            message.correlation_id = id;
        }
        if let Some(id) = id {
            message.id = id;
        }
        Ok(time)
    }
}

fn first_year(setting: Setting<'_>) -> Option<Years> {
    let year = setting
        .as_scalar()
        .and_then(|year| year.to_count()?.try_into().ok());
    let year = year.filter(|year| (1000..=9999).contains(year));
    year.map(Years::starting_in)
        .or_else(|| setting.must_be("a year such as 2024"))
}

/// What a line that is not JSON may be instead.
fn hint_for(line: &str) -> Option<&'static str> {
    let is_row =
        !line.starts_with(['{', '[']) && line.trim_end_matches(',').contains([',', ';', '\t']);
    if line.contains("}\r{") {
        Some("lines must end in LF or CRLF, and these end in CR alone")
    } else if is_fragment(line) {
        Some(
            "if the file is one JSON array of messages, set `format = \"array\"` in [input], and if \
             it is one value that spans lines, `format = \"document\"`",
        )
    } else {
        is_row.then_some("for CSV, set `format = \"csv\"` in [input]")
    }
}

/// Whether a line that is not JSON looks like a piece of a pretty-printed value.
fn is_fragment(line: &str) -> bool {
    let line = line.trim();
    line.ends_with(['{', '[', ','])
        || line.starts_with(['}', ']'])
        || (line.starts_with('"') && line.contains("\":"))
}

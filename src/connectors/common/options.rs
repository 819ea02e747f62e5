//! The options that say how to reach another program.

use std::path::PathBuf;
use std::time::Duration;

use gatherer_actors::{Retry, Time};

use super::{ConnectorError, Secret, Template, Tls};
use crate::expression::{Expression, Scope};
use crate::message::Message;
use crate::options::{Setting, Table};

/// The connection's own, which a message must not set.
const FRAMING_HEADERS: [&str; 4] = ["host", "content-length", "transfer-encoding", "connection"];
const MOST_PREFETCHED: u16 = 10_000;

/// What an output and a `call` step have in common.
#[derive(Clone, Debug)]
pub(crate) struct Sending {
    /// The whole record is sent, and not only its body.
    pub is_record: bool,
    /// [`u32::MAX`] for ever.
    pub attempts: Option<u32>,
    /// The first pause between attempts, and the longest.
    backoff: (Duration, Duration),
    pub order_key: Option<Expression>,
    pub concurrency: Option<usize>,
    pub backlog: Option<usize>,
}

impl Sending {
    /// The key within which messages keep their order. If `order_key` fails for a message, it has
    /// its usual key, which is the careful choice.
    pub fn key_of(&self, message: &Message) -> Option<String> {
        let given = (self.order_key.as_ref()).map(|by| by.key(Scope::of(message, Time::EPOCH)));
        (given.and_then(Result::ok)).unwrap_or_else(|| Some(super::order_key(message)))
    }

    /// `attempts` is the default.
    pub fn retry(&self, attempts: u32) -> Retry {
        let (first, longest) = self.backoff;
        Retry::attempts(self.attempts.unwrap_or(attempts)).backoff(first, longest)
    }
}

impl Setting<'_> {
    /// A string, or `{ env = "NAME" }`.
    pub fn secret(self) -> Option<Secret> {
        if let Some(text) = self.as_text() {
            self.reading.secrets.note(self);
            return (!text.is_empty())
                .then(|| text.into())
                .or_else(|| self.must_be("more than an empty string"));
        }
        if self.value.get_ref().as_table().is_none() {
            return self.must_be(r#"a string, or { env = "NAME" }"#);
        }
        let mut table = self.table()?;
        let name = table.require("env", |name| {
            let is_name = |name: &&str| !name.is_empty() && !name.contains(['=', '\0']);
            (Some(name.text()?).filter(is_name))
                .or_else(|| name.must_be("the name of an environment variable"))
        });
        table.finish("a secret");
        name.map(Secret::env)
    }

    /// A file's name, from the flow file's folder.
    fn path(self) -> Option<PathBuf> {
        Some(self.reading.folder.join(self.text()?))
    }

    /// `{ ca = "…", certificate = "…", key = "…" }`.
    pub fn tls(self) -> Option<Tls> {
        let mut table = self.table()?;
        let tls = Tls {
            ca: table.read("ca", Self::path),
            identity: table.pair(["certificate", "key"], Self::path),
        };
        table.finish("`tls`");
        Some(tls)
    }

    /// A secret that is a URL. One that is written out is checked now.
    pub fn url(self, check: impl FnOnce(Secret) -> Result<(), ConnectorError>) -> Option<Secret> {
        if self.as_text().is_some() {
            self.parsed(|url| check(url.into()))?;
        }
        self.secret()
    }

    /// Text with expressions between `{{` and `}}`.
    pub fn template(self) -> Option<Template> {
        match Template::parse(self.text()?, &self.reading.namespaces.borrow()) {
            Ok(template) if !template.outline().contains(char::is_control) => Some(template),
            Ok(_) => self.must_be("one line of text"),
            Err(error) => self.error(format!("`{}`: {error}", self.name()), error.help),
        }
    }

    /// A table of templates and secrets.
    pub fn named_values(self) -> Option<Vec<(String, Template)>> {
        let read = |entry: Self| {
            let value = match entry.as_text() {
                Some(_) => {
                    // Any header may be the one that the other side takes as its password.
                    entry.reading.secrets.note(entry);
                    entry.template()
                }
                None => entry.secret().map(Template::from),
            };
            Some((entry.name().to_owned(), value?))
        };
        Some(self.entries()?.into_iter().filter_map(read).collect())
    }

    pub fn headers(self) -> Option<Vec<(String, Template)>> {
        let is_in_token = |it: char| it.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(it);
        for header in self.entries()? {
            let name = header.name();
            if !(1..=255).contains(&name.len())
                || !name.chars().all(is_in_token)
                || FRAMING_HEADERS.contains(&&*name.to_lowercase())
            {
                header.key_error(format!("`{name}` cannot be set as a header"), None);
            }
        }
        self.named_values()
    }

    /// How many messages may be on their way to a commit.
    pub fn prefetch(self) -> Option<u16> {
        (u16::try_from(self.count()?).ok())
            .filter(|count| *count <= MOST_PREFETCHED)
            .or_else(|| self.must_be(&format!("at most {MOST_PREFETCHED}")))
    }

    fn attempts(self) -> Option<u32> {
        match self.as_text() {
            Some("forever") => Some(u32::MAX),
            Some(_) => self.must_be(r#"a positive whole number, or "forever""#),
            None => Some(self.count()?.try_into().unwrap_or(u32::MAX)),
        }
    }
}

impl<'a> Table<'a> {
    /// Two keys that go together, or not at all.
    fn pair<T>(
        &mut self,
        [first, second]: [&'static str; 2],
        reader: fn(Setting<'a>) -> Option<T>,
    ) -> Option<(T, T)> {
        if self.has(first) != self.has(second) {
            self.error(format!("`{first}` and `{second}` go together"), None);
        }
        self.read(first, reader).zip(self.read(second, reader))
    }

    /// `user` and `password`.
    pub fn login(&mut self) -> Option<(Secret, Secret)> {
        self.pair(["user", "password"], Setting::secret)
    }

    /// Whether `format` asks for the whole record, and not its body alone.
    pub fn record_format(&mut self, default: bool) -> bool {
        let formats = [("record", true), ("body", false)];
        (self.read("format", |format| format.choice(&formats))).unwrap_or(default)
    }

    /// For what sends each record by itself. The argument is the default of `format`.
    pub fn sending(&mut self, is_record: bool) -> Sending {
        let is_record = self.record_format(is_record);
        Sending {
            attempts: self.read("attempts", Setting::attempts),
            order_key: self.read("order_key", Setting::expression),
            concurrency: self.read("concurrency", Setting::limit),
            ..self.sending_in_bulk(is_record)
        }
    }

    /// For what writes all records in order, and never gives up on an outage.
    pub fn sending_in_bulk(&mut self, is_record: bool) -> Sending {
        let first = (self.read("backoff", Setting::duration)).unwrap_or(Duration::from_millis(100));
        let longest = self.read("max_backoff", Setting::duration);
        let longest = longest.unwrap_or(first.max(Duration::from_secs(30)));
        Sending {
            is_record,
            attempts: None,
            backoff: (first, longest),
            order_key: None,
            concurrency: None,
            backlog: self.read("backlog", Setting::limit),
        }
    }

    /// Refuses the table for needing this cargo feature, and says nothing of its other keys.
    pub fn not_built<T>(&mut self, feature: &str) -> Option<T> {
        let cause = format!("this gatherer was built without the `{feature}` connector");
        let help = format!(
            "build it with the cargo feature `{feature}`, as in `cargo install --locked --path . --features {feature}`"
        );
        self.error(cause, help);
        self.ignore_the_rest();
        None
    }
}

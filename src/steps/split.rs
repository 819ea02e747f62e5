//! The `split` step: one message for each match of a path, or each item of a list.

use std::sync::Arc;

use gatherer_actors::{Code, Refusal};

use super::{
    Arrival, Arrivals, Departures, Home, Leaving, Outlet, Passage, Placement, Rejoin, Step, Unread,
    document,
};
use crate::expression::Expression;
use crate::message::{Json, JsonPath, Kind, Message, Parent, Sequence, Surroundings};
use crate::options::{Setting, Table};
use crate::xml::{self, SplitOptions, XPath, XmlError};

const EMPTY: Outlet = Outlet::on("empty");
const PARENT: Outlet = Outlet::off("parent");

const MAX_PARTS: usize = 1_000_000;
const MAX_BYTES: usize = 256 << 20;

pub(super) fn read(table: &mut Table<'_>) -> Box<dyn Step> {
    check_keys(table);
    let json = table.read("json", |path| path.parsed(JsonPath::parse));
    let xml = table.read("xml", Setting::nodes);
    let list = table.read("list", Setting::expression);
    let options = SplitOptions {
        preserve: table.read("preserve", Setting::boolean).unwrap_or(false),
        detach: table.read("detach", Setting::boolean).unwrap_or(false),
        max_parts: table.read("max_parts", Setting::limit).unwrap_or(MAX_PARTS),
        max_bytes: table.read("max_bytes", Setting::limit).unwrap_or(MAX_BYTES),
    };
    match (json.map(By::Json).or(xml.map(By::Xml))).or(list.map(By::List)) {
        Some(by) => Box::new(Split {
            by,
            options,
            rejoins: Vec::new(),
        }),
        None => Box::new(Unread(outlets())),
    }
}

fn check_keys(table: &mut Table<'_>) {
    const EXCLUSIVE: [(&str, &str); 6] = [
        ("xml", "json"),
        ("list", "json"),
        ("list", "xml"),
        ("preserve", "list"),
        ("detach", "list"),
        ("detach", "json"),
    ];
    for (key, other) in EXCLUSIVE {
        if let (Some(setting), Some(_)) = (table.peek(key), table.peek(other)) {
            setting.key_error(format!("`{key}` cannot be used with `{other}`"), None);
        }
    }
    if ["json", "xml", "list"].map(|key| table.peek(key).is_none()) == [true; 3] {
        let help = "give it `json`, a JSONPath; `xml`, an XPath; or `list`, an expression";
        table.error("a split needs a path to its parts", help.to_owned());
    }
}

fn outlets() -> Vec<Outlet> {
    vec![Outlet::DONE, EMPTY, Outlet::FAILURE, PARENT]
}

#[derive(Clone)]
enum By {
    Json(JsonPath),
    Xml(XPath),
    List(Expression),
}

#[derive(Clone)]
struct Split {
    by: By,
    options: SplitOptions,
    /// Those that would be given the document around each part.
    rejoins: Vec<Rejoin>,
}

impl Step for Split {
    fn home(&self) -> Home {
        Home::Anywhere
    }

    fn outlets(&self) -> Vec<Outlet> {
        outlets()
    }

    fn passage(&self) -> Passage {
        Passage::Splits
    }

    fn rejoined_by(&mut self, rejoins: Vec<Rejoin>) {
        if self.options.preserve {
            self.rejoins = rejoins;
        }
    }

    fn attach(&self, chain: Arrivals, placement: &Placement<'_>) -> Departures {
        let (split, continues) = (self.clone(), placement.routed.contains(&&PARENT));
        chain.flat_map(move |arrival: &Arrival| {
            let message = &*arrival.message;
            let bodies = match &split.by {
                By::Json(path) => split.by_json(path, message),
                By::Xml(path) => split.by_xml(path, message),
                By::List(list) => split.by_list(list, arrival),
            };
            let mut leaving = match bodies {
                Err(refusal) => return vec![Leaving::failed(message.clone(), refusal)],
                Ok(bodies) if bodies.is_empty() => vec![Leaving(EMPTY, message.clone())],
                Ok(bodies) => parts(message, bodies),
            };
            leaving.extend(continues.then(|| Leaving(PARENT, message.clone())));
            leaving
        })
    }
}

impl Split {
    fn by_json(&self, path: &JsonPath, whole: &Message) -> Result<Vec<Json>, Refusal> {
        let found = (path.find(&whole.body))
            .map_err(|cause| Refusal::new(Code::LimitExceeded, cause.to_string()))?;
        let mut matches: Vec<_> = found.into_iter().map(|found| found.value).collect();
        // A merge would otherwise hold the inner ones twice.
        if self.options.preserve {
            Surroundings::keep_outermost(&mut matches);
        }
        if matches.len() > self.options.max_parts {
            return Err(self.too_many(matches.len()));
        }
        if !self.options.preserve {
            let lengths = matches.iter().map(|found| found.as_str().len());
            self.check_bytes(whole, lengths)?;
            return Ok(matches);
        }
        let rest = Surroundings::new(&whole.body, &matches);
        self.check_bytes(whole, matches.iter().map(|found| rest.len_around(found)))?;
        let parts: Vec<_> = matches.iter().map(|found| rest.around(found)).collect();
        (self.rejoins.iter()).try_for_each(|rejoin| rejoin.check_json(&whole.body, &parts))?;
        Ok(parts)
    }

    fn by_xml(&self, path: &XPath, whole: &Message) -> Result<Vec<Json>, Refusal> {
        let bad = |cause| Refusal::new(Code::BadInput, cause);
        let document = document(&whole.body).map_err(bad)?;
        let parts = xml::split(&document, path, self.options).map_err(|error| match error {
            XmlError::TooManyParts { parts, .. } => self.too_many(parts),
            XmlError::TooLarge(_) => self.too_large(),
            XmlError::TooCostly(_) => Refusal::new(Code::LimitExceeded, error.to_string()),
            _ => bad(error.to_string()),
        })?;
        self.check_bytes(whole, parts.iter().map(String::len))?;
        let detached = self.options.detach.then_some(&parts[..]);
        (self.rejoins.iter()).try_for_each(|it| it.check_xml(&document, path, detached))?;
        Ok(parts.into_iter().map(|part| Json::string(&part)).collect())
    }

    fn by_list(&self, list: &Expression, whole: &Arrival) -> Result<Vec<Json>, Refusal> {
        let value = list.value(whole.scope())?;
        if !matches!(value.kind(), Kind::Array | Kind::Null) {
            return Err(list.error("it must give a list").into());
        }
        let count = value.elements().count();
        if count > self.options.max_parts {
            return Err(self.too_many(count));
        }
        let items = Vec::from_iter(value.elements());
        self.check_bytes(&whole.message, items.iter().map(|it| it.as_str().len()))?;
        Ok(items)
    }

    /// Every part repeats the headers and ids of the whole, so they count too.
    fn check_bytes(
        &self,
        whole: &Message,
        mut bodies: impl Iterator<Item = usize>,
    ) -> Result<(), Refusal> {
        let sequence = (whole.sequence.as_ref()).map_or(0, |outer| outer.to_json().as_str().len());
        let ids = 2 * whole.id.len() + whole.correlation_id.len();
        let repeated = whole.headers.as_str().len() + ids + sequence;
        let room = bodies.try_fold(self.options.max_bytes, |room, body| {
            room.checked_sub(body + repeated)
        });
        room.map(drop).ok_or_else(|| self.too_large())
    }

    fn too_many(&self, parts: usize) -> Refusal {
        let limit = self.options.max_parts;
        let cause = format!("it splits into {parts} parts, and `max_parts` is {limit}");
        Refusal::new(Code::LimitExceeded, cause)
    }

    fn too_large(&self) -> Refusal {
        let limit = self.options.max_bytes;
        let cause = format!("its parts add up to more than `max_bytes`, which is {limit}");
        Refusal::new(Code::LimitExceeded, cause)
    }
}

fn parts(whole: &Message, bodies: Vec<Json>) -> Vec<Leaving> {
    let size = Some(bodies.len() as u64);
    let parent = Arc::new(Parent {
        correlation_id: Arc::clone(&whole.correlation_id),
        sequence: whole.sequence.clone(),
    });
    let part = |(body, index)| Message {
        id: format!("{}/{index}", whole.id).into(),
        correlation_id: Arc::clone(&whole.id),
        sequence: Some(Sequence {
            index: Some(index),
            size,
            parent: Some(Arc::clone(&parent)),
        }),
        headers: whole.headers.clone(),
        body,
        at: whole.at,
        aggregation: None,
        error: None,
        source: whole.source.clone(),
    };
    let parts = bodies.into_iter().zip(0..).map(part);
    parts.map(|part| Leaving(Outlet::DONE, part)).collect()
}

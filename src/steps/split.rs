//! The `split` step: one message for each match of a path.

use std::sync::Arc;

use gatherer_actors::{Code, Refusal};

use super::options::{Setting, Table};
use super::rejoin::Path;
use super::{
    Arrival, Arrivals, Departures, Home, Leaving, Outlet, Passage, Placement, Rejoin, Step, Unread,
    document,
};
use crate::message::{Json, JsonPath, Message, Parent, Sequence, Surroundings};
use crate::xml::{self, SplitOptions, XPath, XmlError};

const EMPTY: Outlet = Outlet::on("empty");
const PARENT: Outlet = Outlet::off("parent");

const MAX_PARTS: usize = 1_000_000;
const MAX_BYTES: usize = 256 << 20;

pub(super) fn read(table: &mut Table<'_>) -> Box<dyn Step> {
    match (table.peek("json"), table.peek("xml")) {
        (Some(_), Some(xml)) => xml.key_error("`xml` cannot be used with `json`", None),
        (None, None) => {
            let help = "give it `json`, a JSONPath, or `xml`, an XPath".to_owned();
            table.error("a split needs a path to its parts", help);
        }
        _ => {}
    }
    let json = table.read("json", |path| path.parsed(JsonPath::parse));
    let xml = table.read("xml", Setting::nodes);
    let options = SplitOptions {
        preserve: table.read("preserve", Setting::boolean).unwrap_or(false),
        max_parts: table.read("max_parts", Setting::limit).unwrap_or(MAX_PARTS),
        max_bytes: table.read("max_bytes", Setting::limit).unwrap_or(MAX_BYTES),
    };
    match json.map(Path::Json).or(xml.map(Path::Xml)) {
        Some(path) => Box::new(Split {
            path,
            options,
            rejoins: Vec::new(),
        }),
        None => Box::new(Unread(outlets())),
    }
}

fn outlets() -> Vec<Outlet> {
    vec![Outlet::DONE, EMPTY, Outlet::FAILURE, PARENT]
}

#[derive(Clone)]
struct Split {
    path: Path,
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
            let bodies = match &split.path {
                Path::Json(path) => split.by_json(path, message),
                Path::Xml(path) => split.by_xml(path, message),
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
        (self.rejoins.iter()).try_for_each(|rejoin| rejoin.check_xml(&document, path))?;
        Ok(parts.into_iter().map(|part| Json::string(&part)).collect())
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

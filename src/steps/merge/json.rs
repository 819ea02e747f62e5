//! `{ json = "$.lines" }`: the first content, with the later ones' lists appended to its own.

use super::splice::{Matches, Splice, Spliced};
use super::{Path, Setting};
use crate::message::{Json, JsonPath, Kind, ListEnd, ListPlace};

pub(super) fn read(setting: Setting<'_>) -> Option<Spliced<JsonPath>> {
    setting.parsed(JsonPath::parse).map(Spliced)
}

impl Splice for JsonPath {
    type Base = ListEnd;
    type Match = Json;
    type Place = ListPlace;

    fn cut(&self, content: Json) -> Result<(ListEnd, Matches<Self>), String> {
        let lists = (self.outermost(&content)).map_err(|cause| cause.to_string())?;
        if let Some(other) = lists.iter().find(|list| list.kind() != Kind::Array) {
            return Err(format!("`{self}` is {}, not a list", other.kind()));
        }
        let first = (lists.first()).ok_or_else(|| format!("`{self}` matches nothing"))?;
        let places = ListPlace::of_each(&content, &lists);
        let end = ListEnd::new(content, first);
        let filled = (lists.into_iter().zip(places)).filter(|(list, _)| list.as_str() != "[]");
        let matches = filled.map(|(list, place)| (list.detached(), place));
        Ok((end, matches.collect()))
    }

    fn join(&self, end: ListEnd, later: Matches<Self>) -> Json {
        end.append(later)
    }

    fn path(&self) -> Option<Path> {
        Some(Path::Json(self.clone()))
    }
}

//! `{ json = "$.lines" }`: the first content, with the later ones' lists appended to its own.

use super::list::LIST;
use super::splice::{Splice, Spliced};
use super::{Options, Setting, Step};
use crate::message::{Json, JsonPath, Kind, ListEnd};

pub(super) fn read(setting: Setting<'_>, options: Options<'_>) -> Box<dyn Step> {
    match setting.parsed(JsonPath::parse) {
        Some(path) => options.step(Spliced(path)),
        None => options.step(LIST),
    }
}

impl Splice for JsonPath {
    type Base = ListEnd;
    type Share = Vec<Json>;

    fn cut(&self, content: Json) -> Result<(ListEnd, Vec<Json>), String> {
        let lists = self
            .outermost(&content)
            .map_err(|cause| cause.to_string())?;
        if let Some(other) = lists.iter().find(|list| list.kind() != Kind::Array) {
            return Err(format!("`{self}` is {}, not a list", other.kind()));
        }
        let first = (lists.first()).ok_or_else(|| format!("`{self}` matches nothing"))?;
        let end = ListEnd::new(content, first);
        Ok((end, lists.into_iter().map(Json::detached).collect()))
    }

    fn join(&self, end: ListEnd, later: impl Iterator<Item = Vec<Json>>) -> Json {
        end.append(later.flatten())
    }
}

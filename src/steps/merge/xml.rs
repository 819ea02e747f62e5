//! `{ xml = "//quote" }`: the first document, with the later ones' matches beside its own.

use super::list::LIST;
use super::splice::{Splice, Spliced};
use super::{Options, Setting, Step};
use crate::message::Json;
use crate::steps::document;
use crate::xml::{Base, Matches, Piece, XPath};

pub(super) fn read(setting: Setting<'_>, options: Options<'_>) -> Box<dyn Step> {
    match setting.nodes() {
        Some(path) => options.step(Spliced(path)),
        None => options.step(LIST),
    }
}

impl Splice for XPath {
    type Base = Base;
    type Share = Matches;

    fn cut(&self, content: Json) -> Result<(Base, Matches), String> {
        let piece = Piece::read(&document(&content)?, self).map_err(|cause| cause.to_string())?;
        Ok(piece.into_halves())
    }

    fn join(&self, mut base: Base, later: impl Iterator<Item = Matches>) -> Json {
        later.for_each(|matches| base.append(&matches));
        Json::string(&base.to_xml())
    }
}

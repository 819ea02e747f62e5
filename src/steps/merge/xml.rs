//! `{ xml = "//quote" }`: the first document, with the later ones' matches in the places that they had.

use super::splice::{Matches, Splice, Spliced};
use super::{Path, Setting};
use crate::message::Json;
use crate::steps::document;
use crate::xml::{self, Base, Fragment, Place, XPath};

pub(super) fn read(setting: Setting<'_>) -> Option<Spliced<XPath>> {
    setting.nodes().map(Spliced)
}

impl Splice for XPath {
    type Base = Base;
    type Match = Fragment;
    type Place = Place;

    fn cut(&self, content: Json) -> Result<(Base, Matches<Self>), String> {
        xml::cut(&document(&content)?, self).map_err(|cause| cause.to_string())
    }

    fn join(&self, base: Base, later: Matches<Self>) -> Json {
        Json::string(&xml::rejoin(base, self, later))
    }

    fn path(&self) -> Option<Path> {
        Some(Path::Xml(self.clone()))
    }
}

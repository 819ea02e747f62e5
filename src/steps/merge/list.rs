//! The default merge: the list of contents. And `{ join = "\n" }`: their text, joined.

use gatherer_actors::{Ordered, Position, Refusal};

use super::{Item, Merge, Setting};
use crate::message::Json;

pub(super) fn read_join(setting: Setting<'_>) -> Option<Contents> {
    let separator = Some(setting.text()?.to_owned());
    Some(Contents { separator })
}

/// Keeps every content.
#[derive(Default)]
pub(in crate::steps) struct Contents {
    separator: Option<String>,
}

impl Merge for Contents {
    type State = Ordered<Json>;
    type Part = Json;

    const KEEPS_PARTS: bool = true;

    fn read(&self, item: Item<'_>) -> Result<Json, Refusal> {
        item.content()
    }

    fn apply(&self, contents: &mut Ordered<Json>, content: Json, position: Position) {
        contents.push(content, position);
    }

    fn combine(&self, contents: &mut Ordered<Json>, other: Ordered<Json>) {
        contents.append(other);
    }

    fn finish(&self, contents: Ordered<Json>) -> Json {
        let contents = contents.into_vec();
        let Some(separator) = &self.separator else {
            return Json::list(contents);
        };
        let texts: Vec<_> = contents.iter().map(Json::to_text).collect();
        Json::string(&texts.join(separator))
    }
}

//! `{ join = "\n" }`: the text of the contents, joined.

use gatherer_actors::{Ordered, Position, Refusal};

use super::{Item, Merge, Options, Setting, Step};
use crate::message::Json;

pub(super) fn read(setting: Setting<'_>, options: Options<'_>) -> Box<dyn Step> {
    let separator = setting.text().unwrap_or_default().to_owned();
    options.step(Join { separator })
}

struct Join {
    separator: String,
}

impl Merge for Join {
    type State = Ordered<Json>;
    type Part = Json;

    const KEEPS_PARTS: bool = true;

    fn read(&self, item: Item<'_>) -> Result<Json, Refusal> {
        item.content()
    }

    fn apply(&self, contents: &mut Ordered<Json>, content: Json, position: Position) {
        contents.push(content, position);
    }

    fn finish(&self, contents: Ordered<Json>) -> Json {
        let contents = contents.into_vec();
        let texts: Vec<_> = contents.iter().map(Json::to_text).collect();
        Json::string(&texts.join(&self.separator))
    }
}

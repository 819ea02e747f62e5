//! The default merge: the list of contents.

use gatherer_actors::{Ordered, Position, Refusal};

use super::{Item, Merge};
use crate::message::Json;

pub(super) struct List;

impl Merge for List {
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
        Json::array(contents.into_vec())
    }
}

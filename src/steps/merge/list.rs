//! The default merge: the list of contents.

use gatherer_actors::{Ordered, Position, Refusal};

use super::{Item, Merge};
use crate::message::Json;

pub(super) const LIST: Contents<fn(Vec<Json>) -> Json> = Contents(Json::array);

/// Keeps every content, and at the end gives them in order to its function.
pub(super) struct Contents<F>(pub F);

impl<F: Fn(Vec<Json>) -> Json + Send + Sync + 'static> Merge for Contents<F> {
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
        (self.0)(contents.into_vec())
    }
}

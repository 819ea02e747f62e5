//! `{ by = "body.kind" }`: an object of the contents, each under its name.

use std::sync::Arc;

use gatherer_actors::{Code, Position, Refusal};

use super::members::Members;
use super::{Item, Merge, Setting};
use crate::expression::Expression;
use crate::message::Json;

pub(super) fn read(setting: Setting<'_>) -> Option<By> {
    let name = setting.expression()?;
    Some(By { name })
}

pub(in crate::steps) struct By {
    name: Expression,
}

impl Merge for By {
    type State = Members<Position>;
    type Part = (Arc<str>, Json);

    fn read(&self, item: Item<'_>) -> Result<Self::Part, Refusal> {
        let name = self.name.id(item.arrival.scope())?.ok_or_else(|| {
            let cause = format!("`{}` is none, so the item has no name", self.name);
            Refusal::new(Code::Merge, cause)
        })?;
        Ok((name, item.content()?))
    }

    fn apply(&self, members: &mut Self::State, (name, content): Self::Part, position: Position) {
        members.set(name, content, position);
    }

    fn combine(&self, members: &mut Self::State, other: Self::State) {
        members.combine(other);
    }

    fn finish(&self, members: Self::State) -> Json {
        members.into_object()
    }
}

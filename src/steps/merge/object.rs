//! `{ object = "body" }`: one object, with the members of all the items' objects.

use gatherer_actors::{Code, Position, Refusal};

use super::members::Members;
use super::{Item, Merge, Setting};
use crate::expression::Expression;
use crate::message::{Json, Kind};

pub(super) fn read(setting: Setting<'_>) -> Option<Object> {
    setting.expression().map(Object)
}

pub(in crate::steps) struct Object(Expression);

impl Merge for Object {
    /// A member's place is its item's position, and then its number in that item.
    type State = Members<(Position, usize)>;
    type Part = Json;

    fn read(&self, item: Item<'_>) -> Result<Json, Refusal> {
        let object = self.0.value(item.arrival.scope())?;
        if object.kind() != Kind::Object {
            let cause = format!("`{}` is {}, not an object", self.0, object.kind());
            return Err(Refusal::new(Code::Merge, cause));
        }
        Ok(object.detached())
    }

    fn apply(&self, members: &mut Self::State, object: Json, position: Position) {
        for (number, (name, value)) in object.members().enumerate() {
            members.set(name.into(), value.detached(), (position.clone(), number));
        }
    }

    fn combine(&self, members: &mut Self::State, other: Self::State) {
        members.combine(other);
    }

    fn finish(&self, members: Self::State) -> Json {
        members.into_object()
    }
}

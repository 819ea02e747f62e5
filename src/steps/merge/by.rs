//! `{ by = "body.kind" }`: an object of the contents, each under its name.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use gatherer_actors::{Code, Position, Refusal};
use serde::{Deserialize, Serialize};

use super::{Item, Merge, Options, Setting, Step};
use crate::expression::Expression;
use crate::message::Json;

pub(super) fn read(setting: Setting<'_>, options: Options<'_>) -> Box<dyn Step> {
    let name = setting.expression().unwrap_or_default();
    options.step(By { name })
}

struct By {
    name: Expression,
}

/// A member stands where its name came first, and holds the content that came last.
#[derive(Clone, Serialize, Deserialize)]
struct Member {
    first: Position,
    last: Position,
    content: Json,
}

impl Merge for By {
    type State = BTreeMap<Arc<str>, Member>;
    type Part = (Arc<str>, Json);

    fn read(&self, item: Item<'_>) -> Result<Self::Part, Refusal> {
        let name = self.name.id(item.arrival.scope())?.ok_or_else(|| {
            let cause = format!("`{}` is none, so the item has no name", self.name);
            Refusal::new(Code::Merge, cause)
        })?;
        Ok((name, item.content()?))
    }

    fn apply(&self, members: &mut Self::State, (name, content): Self::Part, position: Position) {
        match members.entry(name) {
            Entry::Vacant(entry) => {
                entry.insert(Member {
                    first: position.clone(),
                    last: position,
                    content,
                });
            }
            Entry::Occupied(entry) => {
                let member = entry.into_mut();
                if position > member.last {
                    (member.last, member.content) = (position, content);
                } else if position < member.first {
                    member.first = position;
                }
            }
        }
    }

    fn finish(&self, members: Self::State) -> Json {
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by_key(|(_, member)| &member.first);
        Json::object(members.iter().map(|(name, member)| (name, &member.content)))
    }
}

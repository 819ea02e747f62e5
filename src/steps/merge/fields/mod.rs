//! `{ fields = { total = { sum = "body.price" } } }`: an object of folds.
//!
//! A flow may be edited while collections are open. A fold's state is therefore stored under a tag
//! for its kind and its expression, and is kept only while every item has added to it. So a value is
//! that of all the items or else null, and never that of some.

mod fold;
mod percentile;
mod stored;

use gatherer_actors::{Code, Position, Refusal};
use md5::{Digest, Md5};

use super::{Item, Merge, Setting};
use crate::expression::{Expression, Folds};
use crate::message::Json;
use fold::{Fold, KINDS, Value};
use percentile::Percentile;
use stored::Stored;

pub(super) fn read(setting: Setting<'_>) -> Option<Fields> {
    let entries = setting.entries();
    if entries.as_ref().is_some_and(Vec::is_empty) {
        setting.must_be::<()>("a table of one or more folds");
    }
    let mut fields = Fields::default();
    entries
        .into_iter()
        .flatten()
        .for_each(|entry| fields.add(entry));
    Some(fields)
}

type Tag = [u8; 8];
type State = Vec<(Tag, Stored<Fold>)>;

#[derive(Default)]
pub(in crate::steps) struct Fields {
    /// Each name, with its place in `definitions`. Names with one kind and expression share a fold.
    names: Vec<(String, usize)>,
    definitions: Vec<Definition>,
}

struct Definition {
    tag: Tag,
    /// Format 1 knew a fold by its kind and its name.
    format_1_tag: Tag,
    of: Expression,
    empty: Fold,
}

fn tag(text: String) -> Tag {
    let digest = Md5::digest(text);
    std::array::from_fn(|index| digest[index])
}

fn read_percentile(setting: Setting<'_>) -> Option<(Expression, Fold)> {
    let mut table = setting.table()?;
    let of = table.require("of", Setting::expression);
    let at = table.require("at", |at| {
        let percent = at.as_scalar().and_then(|it| it.to_text().parse().ok());
        (percent.and_then(Percentile::at)).or_else(|| at.must_be("a number from 0 to 100"))
    });
    table.finish("`percentile`");
    Some((of?, Fold::Percentile(Box::new(at?))))
}

impl Definition {
    fn has(&self, tag: &Tag) -> bool {
        *tag == self.tag || *tag == self.format_1_tag
    }

    /// Its state in a collection, unless it has missed some of the items.
    fn fold_in<'a>(&'a self, state: &'a State) -> Option<&'a Fold> {
        let own = state.iter().find(|(tag, _)| self.has(tag));
        (own.map(|(_, Stored(fold))| fold)).or(state.is_empty().then_some(&self.empty))
    }
}

impl Fields {
    fn add(&mut self, entry: Setting<'_>) {
        let fold = entry.table().and_then(|table| table.one_of("fold", KINDS));
        let kind = fold.map_or("", |(of, _)| of.name());
        let (of, empty) = match fold {
            Some((options, _)) if kind == "percentile" => read_percentile(options),
            Some((of, empty)) => of.expression().map(|of| (of, empty())),
            None => None,
        }
        .unwrap_or((Expression::default(), Fold::Lost));
        let meaning = match &empty {
            Fold::Percentile(percentile) => format!("percentile {}", percentile.at),
            _ => kind.to_owned(),
        };
        let definition = Definition {
            tag: tag(format!("{meaning}({})", of.normal_form())),
            format_1_tag: tag(format!("{kind} {}", entry.name())),
            empty,
            of,
        };
        let same = self
            .definitions
            .iter()
            .position(|it| it.tag == definition.tag);
        self.names.push((
            entry.name().to_owned(),
            same.unwrap_or(self.definitions.len()),
        ));
        self.definitions
            .extend(same.is_none().then_some(definition));
    }

    fn definition(&self, tag: &Tag) -> Option<&Definition> {
        self.definitions.iter().find(|it| it.has(tag))
    }

    fn named<'a>(&'a self, state: &'a State) -> impl Iterator<Item = (&'a str, Option<&'a Fold>)> {
        (self.names.iter()).map(|(name, place)| (&**name, self.definitions[*place].fold_in(state)))
    }
}

impl Merge for Fields {
    type State = State;
    type Part = Vec<(Tag, Stored<Value>)>;

    fn read(&self, item: Item<'_>) -> Result<Self::Part, Refusal> {
        let read = |Definition { tag, of, empty, .. }: &Definition| {
            let value = of.optional(item.arrival.scope())?;
            Ok((*tag, Stored(empty.read(of, value)?)))
        };
        self.definitions.iter().map(read).collect()
    }

    fn check(&self, state: &State, values: &Self::Part) -> Result<(), Refusal> {
        // The part has just been read, so its values are in the order of the definitions.
        for (definition, (_, Stored(value))) in self.definitions.iter().zip(values) {
            if definition
                .fold_in(state)
                .is_some_and(|fold| !fold.can_take(value))
            {
                let cause = format!(
                    "`{}` gives both numbers and times, which have no order",
                    definition.of
                );
                return Err(Refusal::new(Code::Merge, cause));
            }
        }
        Ok(())
    }

    fn apply(&self, state: &mut State, values: Self::Part, position: Position) {
        let is_first = state.is_empty();
        // The folds that take this item are moved to the front, and the rest are then dropped.
        let mut kept = 0;
        for (tag, Stored(value)) in values {
            let Some(definition) = self.definition(&tag) else {
                continue;
            };
            if is_first {
                state.push((definition.tag, Stored(definition.empty.clone())));
            }
            if let Some(place) = state[kept..]
                .iter()
                .position(|(tag, _)| definition.has(tag))
            {
                state.swap(kept, kept + place);
                let (tag, Stored(fold)) = &mut state[kept];
                *tag = definition.tag;
                fold.apply(value, &position);
                kept += 1;
            }
        }
        state.truncate(kept);
        // An empty state stands for no items.
        if kept == 0 {
            state.push((Tag::default(), Stored(Fold::Lost)));
        }
    }

    fn combine(&self, state: &mut State, mut other: State) {
        // A fold that either lacks has missed some of the items.
        state.retain_mut(|(tag, Stored(fold))| {
            let Some(place) = other.iter().position(|(same, _)| same == tag) else {
                return false;
            };
            fold.combine(other.swap_remove(place).1.0);
            true
        });
        if state.is_empty() {
            state.push((Tag::default(), Stored(Fold::Lost)));
        }
    }

    fn finish(&self, state: State) -> Json {
        Json::object(
            self.named(&state)
                .map(|(name, fold)| (name, fold.map_or(Json::NULL, Fold::value))),
        )
    }

    fn skipped(&self, state: &State) -> Option<Json> {
        let counts = self
            .named(state)
            .map(|(name, fold)| (name, fold.map_or(0, Fold::skipped)));
        let mut counts = counts.filter(|(_, count)| *count > 0).peekable();
        counts.peek()?;
        Some(Json::object(
            counts.map(|(name, count)| (name, Json::from(count))),
        ))
    }

    fn field_names(&self) -> Vec<&str> {
        self.names.iter().map(|(name, _)| &**name).collect()
    }

    fn folds<'a>(&'a self, state: &'a State) -> impl Folds {
        OpenFolds(self, state)
    }
}

struct OpenFolds<'a>(&'a Fields, &'a State);

impl OpenFolds<'_> {
    fn fold(&self, name: &str) -> Option<&Fold> {
        let (_, place) = self.0.names.iter().find(|(known, _)| known == name)?;
        self.0.definitions[*place].fold_in(self.1)
    }
}

impl Folds for OpenFolds<'_> {
    fn names(&self) -> Vec<&str> {
        self.0.field_names()
    }

    fn value(&self, name: &str) -> Json {
        self.fold(name).map_or(Json::NULL, Fold::value)
    }

    fn length(&self, name: &str) -> Option<usize> {
        self.fold(name)?.length()
    }

    fn contains(&self, name: &str, value: &Json) -> Option<bool> {
        self.fold(name)?.contains(value)
    }
}

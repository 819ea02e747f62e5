//! `{ fields = { total = { sum = "body.price" } } }`: an object of folds.

use std::collections::BTreeMap;

use gatherer_actors::{Code, Ordered, Position, Refusal};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::{Item, Merge, Options, Setting, Step};
use crate::expression::Expression;
use crate::message::Json;
use crate::steps::number::Number;

/// Makes a fold's state before any value.
type Empty = fn() -> Fold;

const FOLDS: &[(&str, Empty)] = &[
    ("count", || Fold::Count(0)),
    ("sum", || Fold::Sum(Number::default())),
    ("min", || Fold::Min(None)),
    ("max", || Fold::Max(None)),
    ("avg", || Fold::Avg(Number::default(), 0)),
    ("first", || Fold::First(None)),
    ("last", || Fold::Last(None)),
    ("list", || Fold::List(Ordered::default())),
    ("distinct", || Fold::Distinct(BTreeMap::new())),
];

pub(super) fn read(setting: Setting<'_>, options: Options<'_>) -> Box<dyn Step> {
    let entries = setting.entries();
    if entries.as_ref().is_some_and(Vec::is_empty) {
        setting.must_be::<()>("a table of one or more folds");
    }
    options.step(Fields(
        entries.into_iter().flatten().map(read_field).collect(),
    ))
}

fn read_field(entry: Setting<'_>) -> Field {
    let fold = entry.table().and_then(|table| table.one_of("fold", FOLDS));
    let digest = Md5::digest(format!(
        "{} {}",
        fold.map_or("", |(of, _)| of.name()),
        entry.name()
    ));
    Field {
        tag: std::array::from_fn(|index| digest[index]),
        name: entry.name().to_owned(),
        of: fold.and_then(|(of, _)| of.expression()).unwrap_or_default(),
        empty: fold.map_or(Fold::Count(0), |(_, empty)| empty()),
    }
}

struct Fields(Vec<Field>);

/// Stands for a field's name and fold in the store, so that open collections survive an edit that
/// adds, removes or reorders fields.
type Tag = [u8; 8];

struct Field {
    tag: Tag,
    name: String,
    of: Expression,
    empty: Fold,
}

#[derive(Clone, Serialize, Deserialize)]
enum Fold {
    Count(u64),
    Sum(Number),
    Min(Option<Number>),
    Max(Option<Number>),
    Avg(Number, u64),
    First(Option<(Position, Json)>),
    Last(Option<(Position, Json)>),
    List(Ordered<Json>),
    /// The first of each value, by its canonical text.
    Distinct(BTreeMap<String, (Position, Json)>),
}

/// As much of a value as its fold needs.
#[derive(Clone, Serialize, Deserialize)]
enum Value {
    None,
    Counted,
    Number(Number),
    Kept(Json),
}

impl Field {
    fn fold_in<'a>(&'a self, folds: &'a [(Tag, Fold)]) -> &'a Fold {
        let own = folds.iter().find(|(tag, _)| *tag == self.tag);
        own.map_or(&self.empty, |(_, fold)| fold)
    }

    fn read(&self, item: Item<'_>) -> Result<Value, Refusal> {
        let Some(value) = self.of.optional(item.arrival.scope())? else {
            return Ok(Value::None);
        };
        Ok(match self.empty {
            Fold::Count(_) => Value::Counted,
            Fold::Sum(_) | Fold::Min(_) | Fold::Max(_) | Fold::Avg(..) => {
                Value::Number(Number::of(&self.of, &value)?)
            }
            _ => Value::Kept(value.detached()),
        })
    }
}

impl Fold {
    fn has_room_for(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Sum(sum) | Self::Avg(sum, _), Value::Number(more)) => sum.plus(*more).is_some(),
            _ => true,
        }
    }

    fn apply(&mut self, value: Value, position: &Position) {
        match (self, value) {
            (Self::Count(count), Value::Counted) => *count += 1,
            (Self::Sum(sum), Value::Number(more)) => *sum = sum.plus(more).unwrap_or(*sum),
            (Self::Avg(sum, count), Value::Number(more)) => {
                (*sum, *count) = (sum.plus(more).unwrap_or(*sum), *count + 1);
            }
            (Self::Min(min), Value::Number(new)) if min.is_none_or(|min| new < min) => {
                *min = Some(new)
            }
            (Self::Max(max), Value::Number(new)) if max.is_none_or(|max| new > max) => {
                *max = Some(new)
            }
            (Self::First(first), Value::Kept(new))
                if first.as_ref().is_none_or(|(at, _)| position < at) =>
            {
                *first = Some((position.clone(), new));
            }
            (Self::Last(last), Value::Kept(new))
                if last.as_ref().is_none_or(|(at, _)| position > at) =>
            {
                *last = Some((position.clone(), new));
            }
            (Self::List(list), Value::Kept(new)) => list.push(new, position.clone()),
            (Self::Distinct(seen), Value::Kept(new)) => {
                let text = new.canonical().to_string();
                if seen.get(&text).is_none_or(|(at, _)| position < at) {
                    seen.insert(text, (position.clone(), new));
                }
            }
            _ => {}
        }
    }

    fn finish(self) -> Json {
        let number = |number: Option<Number>| number.map_or(Json::NULL, Number::to_json);
        match self {
            Self::Count(count) => count.into(),
            Self::Sum(sum) => sum.to_json(),
            Self::Min(extreme) | Self::Max(extreme) => number(extreme),
            Self::Avg(sum, count) => number(sum.divided_by(count)),
            Self::First(kept) | Self::Last(kept) => kept.map_or(Json::NULL, |(_, value)| value),
            Self::List(list) => Json::array(list.into_vec()),
            Self::Distinct(seen) => {
                let mut values: Vec<_> = seen.into_values().collect();
                values.sort_by(|left, right| left.0.cmp(&right.0));
                Json::array(values.into_iter().map(|(_, value)| value))
            }
        }
    }
}

impl Merge for Fields {
    type State = Vec<(Tag, Fold)>;
    type Part = Vec<(Tag, Value)>;

    fn read(&self, item: Item<'_>) -> Result<Self::Part, Refusal> {
        self.0
            .iter()
            .map(|field| Ok((field.tag, field.read(item)?)))
            .collect()
    }

    fn check(&self, folds: &Self::State, values: &Self::Part) -> Result<(), Refusal> {
        // The part has just been read, so its values are in the order of the fields.
        let mut fields = self.0.iter().zip(values);
        match fields.find(|(field, (_, value))| !field.fold_in(folds).has_room_for(value)) {
            Some((Field { name, .. }, _)) => {
                let cause = format!("the total for `{name}` would need more than 28 digits");
                Err(Refusal::new(Code::Merge, cause))
            }
            None => Ok(()),
        }
    }

    fn apply(&self, folds: &mut Self::State, values: Self::Part, position: Position) {
        for (tag, value) in values {
            if let Some((_, fold)) = folds.iter_mut().find(|(known, _)| *known == tag) {
                fold.apply(value, &position);
            } else if let Some(field) = self.0.iter().find(|field| field.tag == tag) {
                let mut fold = field.empty.clone();
                fold.apply(value, &position);
                folds.push((tag, fold));
            }
        }
    }

    fn finish(&self, mut folds: Self::State) -> Json {
        Json::object(self.0.iter().map(|field| {
            let place = folds.iter().position(|(tag, _)| *tag == field.tag);
            let fold =
                place.map_or_else(|| field.empty.clone(), |place| folds.swap_remove(place).1);
            (&field.name, fold.finish())
        }))
    }

    fn field_names(&self) -> Vec<&str> {
        self.0.iter().map(|field| &*field.name).collect()
    }

    // Writing out a `list` that is not read would make each item cost as much as all before it.
    fn fields(&self, folds: &Self::State, condition: &Expression) -> Json {
        let read = self
            .0
            .iter()
            .filter(|field| condition.reads_field(&field.name));
        Json::object(read.map(|field| (&field.name, field.fold_in(folds).clone().finish())))
    }
}

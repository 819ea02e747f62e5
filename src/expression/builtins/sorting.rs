//! Filters that compare the items of a list.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::{Builtin, Call, Outcome, lists};
use crate::expression::Cause;
use crate::expression::compare::{Case, Key, no_order};
use crate::expression::value::Value;

const BY: &[&str] = &["value", "case_sensitive", "attribute"];

pub(super) const FILTERS: &[Builtin] = &[
    Builtin::new("min", BY, |call| extreme(call, Ordering::Less))
        .required(1)
        .strict(1),
    Builtin::new("max", BY, |call| extreme(call, Ordering::Greater))
        .required(1)
        .strict(1),
    Builtin::new("unique", BY, unique).required(1).strict(0),
    Builtin::new(
        "sort",
        &["value", "reverse", "case_sensitive", "attribute"],
        sort,
    )
    .required(1)
    .strict(0),
    Builtin::new(
        "dictsort",
        &["value", "case_sensitive", "by", "reverse"],
        dictsort,
    )
    .required(1)
    .strict(0),
    Builtin::new(
        "groupby",
        &["value", "attribute", "default", "case_sensitive"],
        groupby,
    )
    .required(2)
    .strict(0),
];

fn case(is_sensitive: &Value) -> Case {
    if is_sensitive.is_true() {
        Case::Kept
    } else {
        Case::Ignored
    }
}

fn column(
    call: &Call<'_>,
    items: &[Value],
    attribute: Option<&Value>,
) -> Result<Vec<Value>, Cause> {
    items
        .iter()
        .map(|item| call.attribute(item, attribute))
        .collect()
}

/// Equal keys stay in the order that they came in.
fn sorted<K: Ord, T>(keys: Vec<K>, items: Vec<T>, is_reversed: bool) -> Vec<(K, T)> {
    let mut keyed: Vec<_> = keys.into_iter().zip(items).collect();
    keyed.sort_by(|(a, _), (b, _)| if is_reversed { b.cmp(a) } else { a.cmp(b) });
    keyed
}

/// Passes over none, as the folds do.
fn extreme(call: &Call<'_>, wanted: Ordering) -> Outcome {
    let items: Vec<_> = call.get(0).to_vec(call.budget())?;
    let values = column(call, &items, call.optional(2))?;
    let keys = Key::for_order(&values, case(call.get(1)), call.budget())?;
    let mut present = (0..items.len()).filter(|index| keys[*index] != Key::None);
    let Some(mut best) = present.next() else {
        return Ok(Value::Missing);
    };
    for index in present {
        if std::mem::discriminant(&keys[index]) != std::mem::discriminant(&keys[best]) {
            return Err(no_order(&values[best], &values[index]));
        }
        if keys[index].cmp(&keys[best]) == wanted {
            best = index;
        }
    }
    Ok(items[best].clone())
}

fn unique(call: &Call<'_>) -> Outcome {
    let (mut seen, mut kept) = (BTreeSet::new(), Vec::new());
    for item in call.get(0).items()? {
        let value = call.attribute(&item, call.optional(2))?;
        if seen.insert(Key::of(&value, case(call.get(1)), call.budget())?) {
            kept.push(item);
        }
    }
    call.new_list(kept)
}

/// The attribute may be several, with commas between.
fn sort(call: &Call<'_>) -> Outcome {
    let items = call.get(0).to_vec(call.budget())?;
    let attributes = call.optional(3).map(Value::to_text).unwrap_or_default();
    let mut keys: Vec<Vec<Key>> = items.iter().map(|_| Vec::new()).collect();
    for name in attributes.split(',').map(str::trim) {
        call.budget().spend(if name.len() < attributes.len() {
            call.get(0).size()
        } else {
            0
        })?;
        let attribute = (!name.is_empty()).then(|| Value::Text(name.into()));
        let values = column(call, &items, attribute.as_ref())?;
        let more = Key::for_order(&values, case(call.get(2)), call.budget())?;
        keys.iter_mut()
            .zip(more)
            .for_each(|(key, more)| key.push(more));
    }
    call.new_list(
        sorted(keys, items, call.get(1).is_true())
            .into_iter()
            .map(|(_, item)| item),
    )
}

fn dictsort(call: &Call<'_>) -> Outcome {
    let paid = |member| call.budget().spend_on_items(1).map(|()| member);
    let members: Vec<_> = call.get(0).members()?.map(paid).collect::<Result<_, _>>()?;
    let by_value = call.get(2).as_text().is_some_and(|by| by == "value");
    let values = members
        .iter()
        .map(|(name, value)| if by_value { value } else { name });
    let keys = Key::for_order(
        &values.cloned().collect::<Vec<_>>(),
        case(call.get(1)),
        call.budget(),
    )?;
    let members = sorted(keys, members, call.get(3).is_true());
    lists::pairs(call, members.into_iter().map(|(_, member)| member))
}

fn groupby(call: &Call<'_>) -> Outcome {
    let (items, case) = (call.get(0).to_vec(call.budget())?, case(call.get(3)));
    let mut values = column(call, &items, call.optional(1))?;
    for value in values.iter_mut().filter(|value| value.is_none()) {
        call.budget().spend(call.get(2).size())?;
        *value = call.get(2).clone();
    }
    // `Key::for_order` reads texts as numbers, which would make "01" and "1" one group.
    let keys: Result<_, _> = values
        .iter()
        .map(|value| Key::of(value, case, call.budget()))
        .collect();
    let keyed = sorted(keys?, values.into_iter().zip(items).collect(), false);
    let groups = keyed.chunk_by(|(a, _), (b, _)| a == b).map(|group| {
        let grouper = group
            .first()
            .map(|(_, (value, _))| value.clone())
            .unwrap_or_default();
        let list = call.new_list(group.iter().map(|(_, (_, item))| item.clone()));
        Value::labelled(&["grouper", "list"], [Ok(grouper), list], call.budget())
    });
    Value::list(groups, call.budget())
}

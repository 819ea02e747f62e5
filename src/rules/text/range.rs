//! Unions of numeric ranges, such as `[10,20)` and `(0.5,)`.

use std::ops::{Bound, RangeBounds};

use super::number::{Kind, Number};
use super::quoted;

#[derive(Debug)]
pub(crate) struct Ranges {
    pub kind: Kind,
    ranges: Vec<(Bound<Number>, Bound<Number>)>,
}

impl Ranges {
    pub fn new(texts: &[&str]) -> Result<Self, String> {
        if texts.is_empty() {
            return Err("the list holds no range".into());
        }
        let kind = Kind::of(&texts.concat());
        let range = |text: &&str| {
            parse(text, kind).map_err(|why| format!("{} is not a range: {why}", quoted(text)))
        };
        Ok(Self {
            kind,
            ranges: texts.iter().map(range).collect::<Result<_, _>>()?,
        })
    }

    pub fn contains(&self, value: Number) -> bool {
        self.ranges.iter().any(|range| range.contains(&value))
    }
}

fn parse(text: &str, kind: Kind) -> Result<(Bound<Number>, Bound<Number>), String> {
    let text = text.trim();
    let (low, high) = text
        .strip_prefix(['[', '('])
        .and_then(|rest| rest.strip_suffix([']', ')']))
        .and_then(|bounds| bounds.split_once(','))
        .ok_or("write two bounds in brackets, as in [5,5] or (0,)")?;
    let read = |bound: &str| match bound.trim() {
        "" => Ok(None),
        bound => kind.read(bound).map(Some),
    };
    let bound = |value, closed| match value {
        None => Bound::Unbounded,
        Some(value) if closed => Bound::Included(value),
        Some(value) => Bound::Excluded(value),
    };
    match (read(low)?, read(high)?) {
        (None, None) => Err("both bounds are blank".into()),
        (Some(low), Some(high)) if low > high => Err("the lower bound is above the upper".into()),
        (low, high) => Ok((
            bound(low, text.starts_with('[')),
            bound(high, text.ends_with(']')),
        )),
    }
}

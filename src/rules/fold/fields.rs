//! The operations of `Aggregation`.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::statistics::{Deviation, Mean, Shift};
use crate::rules::field::{Field, View};
use crate::rules::text::number::Kind;
use crate::rules::text::{DateFormat, Number, Ranges};

#[derive(Debug)]
pub(crate) struct Entry {
    pub name: String,
    pub field: Field,
    pub operation: Operation,
    /// Stands in for a missing field, in the operations that use one.
    pub default: String,
}

/// An index is that of an earlier entry.
#[derive(Debug)]
pub(crate) enum Operation {
    Count(Option<Ranges>),
    Sum(Kind),
    /// Keeps the value that compares to the others as `wanted`.
    Best {
        wanted: Ordering,
        scale: Scale,
        of: Option<usize>,
    },
    First {
        of: Option<usize>,
    },
    Last,
    Append {
        delimiter: String,
    },
    Mean {
        over: usize,
    },
    Deviation {
        of: usize,
        over: usize,
    },
    Distinct,
    /// `merge` and the unions, which only ever take the opening value.
    Opening,
}

#[derive(Debug)]
pub(crate) enum Scale {
    Number(Kind),
    Time(DateFormat),
}

/// One field of a session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Cell {
    Unset,
    Text(String),
    Number(Number),
    /// A number or a time that still prints as the message wrote it.
    Written(Number, String),
    Distinct(HashSet<String>),
    Mean(Mean),
    Deviation(Deviation),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum CellChange {
    Keep,
    Set(Cell),
    Append(String),
    /// A value that the set lacks.
    Insert(String),
}

impl Cell {
    pub fn apply(&mut self, change: CellChange) {
        match (self, change) {
            (cell, CellChange::Set(new)) => *cell = new,
            (Self::Text(text), CellChange::Append(more)) => text.push_str(&more),
            (Self::Distinct(values), CellChange::Insert(value)) => _ = values.insert(value),
            _ => {}
        }
    }

    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Unset => None,
            Self::Text(text) | Self::Written(_, text) => Some(text.into()),
            _ => self.number().map(|number| number.to_string().into()),
        }
    }

    fn number(&self) -> Option<Number> {
        match self {
            Self::Unset => None,
            Self::Text(text) => Kind::Double.parse(text),
            Self::Number(number) | Self::Written(number, _) => Some(*number),
            Self::Distinct(values) => Some(Number::Integer(values.len() as i128)),
            Self::Mean(mean) => Some(Number::Double(mean.value)),
            Self::Deviation(deviation) => Some(deviation.value),
        }
    }
}

/// What `message` does to each of `cells`, or to a new session if there are none.
pub(crate) fn read_fields(
    entries: &[Entry],
    cells: Option<&[Cell]>,
    message: &View<'_>,
) -> Result<Vec<CellChange>, String> {
    let mut reading = Reading {
        entries,
        cells,
        message,
        changes: Vec::with_capacity(entries.len()),
    };
    for entry in entries {
        let change = reading
            .read(entry)
            .map_err(|why| format!("field {}: {why}", entry.name))?;
        reading.changes.push(change);
    }
    Ok(reading.changes)
}

struct Reading<'a> {
    entries: &'a [Entry],
    cells: Option<&'a [Cell]>,
    message: &'a View<'a>,
    changes: Vec<CellChange>,
}

impl Reading<'_> {
    fn read(&self, entry: &Entry) -> Result<CellChange, String> {
        use CellChange::{Keep, Set};
        let opening = self.cells.is_none();
        let cell = self.before(self.changes.len());
        let value = || self.message.get(&entry.field);
        let value_or_default = || value().unwrap_or(Cow::Borrowed(&entry.default));
        let total = |more: Number| {
            Set(Cell::Number(
                cell.number().map_or(more, |total| total.plus(more)),
            ))
        };
        Ok(match &entry.operation {
            Operation::Count(None) => total(1.into()),
            Operation::Count(Some(ranges)) => {
                total(i64::from(ranges.contains(ranges.kind.read(&value_or_default())?)).into())
            }
            Operation::Sum(kind) => {
                let (number, text) = match value() {
                    Some(text) => (kind.read(&text)?, text),
                    None => (
                        kind.parse(&entry.default).unwrap_or(kind.cast(0.0)),
                        Cow::Borrowed(&*entry.default),
                    ),
                };
                if opening {
                    Set(Cell::Written(number, text.into_owned()))
                } else {
                    total(number)
                }
            }
            Operation::Best { wanted, scale, of } => {
                let text = match *of {
                    Some(of) if opening => self.opening_text(of),
                    Some(of) => value().or_else(|| self.message.get(&self.entries[of].field)),
                    None => value(),
                };
                let Some(text) = text else { return Ok(Keep) };
                let number = match scale {
                    Scale::Number(kind) => kind.read(&text)?,
                    Scale::Time(format) => format.parse(&text)?.into(),
                };
                match cell.number() {
                    Some(best) if number.partial_cmp(&best) != Some(*wanted) => Keep,
                    _ if opening || matches!(scale, Scale::Time(_)) => {
                        Set(Cell::Written(number, text.into_owned()))
                    }
                    _ => Set(Cell::Number(number)),
                }
            }
            Operation::First { of } if opening => {
                set_text(of.map_or_else(value, |of| self.opening_text(of)))
            }
            Operation::Last | Operation::Append { .. } | Operation::Opening if opening => {
                set_text(Some(value_or_default()))
            }
            Operation::First { .. } | Operation::Opening => Keep,
            Operation::Last => set_text(value()),
            Operation::Append { delimiter } => {
                let started = cell.text().is_some_and(|text| !text.is_empty());
                CellChange::Append(
                    [if started { &**delimiter } else { "" }, &value_or_default()].concat(),
                )
            }
            Operation::Distinct => match (cell, value()) {
                (Cell::Distinct(seen), Some(value)) if !seen.contains(&*value) => {
                    CellChange::Insert(value.into_owned())
                }
                (Cell::Distinct(_), _) => Keep,
                (_, value) => Set(Cell::Distinct(
                    value.map(Cow::into_owned).into_iter().collect(),
                )),
            },
            Operation::Mean { over } => {
                let mean = if let Cell::Mean(mean) = cell {
                    *mean
                } else {
                    Mean::default()
                };
                Set(Cell::Mean(
                    mean.add(self.sample(entry)?, self.shift(*over)?),
                ))
            }
            Operation::Deviation { of, over } => {
                let weights = self.shift(*over)?;
                Set(Cell::Deviation(match cell {
                    Cell::Deviation(deviation) => {
                        deviation.add(self.sample(&self.entries[*of])?, weights, self.shift(*of)?)
                    }
                    _ => Deviation::new(weights),
                }))
            }
        })
    }

    fn before(&self, index: usize) -> &Cell {
        self.cells
            .and_then(|cells| cells.get(index))
            .unwrap_or(&Cell::Unset)
    }

    fn opening_text(&self, index: usize) -> Option<Cow<'_, str>> {
        match &self.changes[index] {
            CellChange::Set(cell) => cell.text(),
            _ => None,
        }
    }

    fn sample(&self, entry: &Entry) -> Result<f64, String> {
        Kind::Double
            .read(
                self.message
                    .get(&entry.field)
                    .as_deref()
                    .unwrap_or(&entry.default),
            )
            .map(Number::as_f64)
    }

    /// An earlier entry's number, before this message and after it.
    fn shift(&self, index: usize) -> Result<Shift, String> {
        let before = self.before(index).number();
        let after = match &self.changes[index] {
            CellChange::Keep => before,
            CellChange::Set(cell) => cell.number(),
            CellChange::Insert(_) => before.map(|count| count.plus(1.into())),
            CellChange::Append(_) => None,
        };
        let after = after.ok_or_else(|| {
            format!(
                "{} holds no number to average over",
                self.entries[index].name
            )
        })?;
        Ok(Shift {
            before: before.map_or(0.0, Number::as_f64),
            after: after.as_f64(),
        })
    }
}

fn set_text(text: Option<Cow<'_, str>>) -> CellChange {
    text.map_or(CellChange::Keep, |text| {
        CellChange::Set(Cell::Text(text.into_owned()))
    })
}

//! Arithmetic, `~` and slices.

use super::Cause;
use super::budget::Budget;
use super::value::Value;
use crate::decimal::Decimal;
use crate::message::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
    Power,
    Concatenate,
}

impl Operator {
    pub fn apply(self, left: &Value, right: &Value, budget: &Budget) -> Result<Value, Cause> {
        let calculate = |sign: &str, how: fn(&Decimal, &Decimal) -> _| {
            let result: Result<_, _> = how(&left.to_number()?, &right.to_number()?);
            (result.map(Value::Number))
                .map_err(|cause| format!("{} {sign} {} {cause}", left.shown(), right.shown()))
        };
        match self {
            Self::Add => match (left.kind(), right.kind()) {
                (Kind::Array, Kind::Array) => {
                    Value::list(left.items()?.chain(right.items()?).map(Ok), budget)
                }
                (Kind::String, Kind::String) => add_texts(left, right, budget),
                _ => calculate("+", |left, right| (left + right).checked()),
            },
            Self::Subtract => calculate("-", |left, right| (left - right).checked()),
            Self::Multiply => calculate("*", Decimal::times),
            Self::Divide => calculate("/", Decimal::divided_by),
            Self::FloorDivide => calculate("//", Decimal::floor_divided_by),
            Self::Modulo => calculate("%", Decimal::modulo),
            Self::Power => calculate("**", Decimal::power),
            Self::Concatenate if left.is_none() || right.is_none() => Ok(Value::NULL),
            Self::Concatenate => concatenate(left, right, budget),
        }
    }
}

fn add_texts(left: &Value, right: &Value, budget: &Budget) -> Result<Value, Cause> {
    if [left, right]
        .iter()
        .all(|it| Decimal::is_spelled_by(&it.to_text()))
    {
        return Err(format!(
            "{} + {} could mean two things: write `~` to join texts, or `| number` to add them",
            left.shown(),
            right.shown()
        ));
    }
    concatenate(left, right, budget)
}

fn concatenate(left: &Value, right: &Value, budget: &Budget) -> Result<Value, Cause> {
    budget.spend(left.size() + right.size())?;
    Ok(Value::Text(
        [left.to_text(), right.to_text()].concat().into(),
    ))
}

/// `of[start:stop:step]`, as in Python.
pub(super) fn slice(of: &Value, bounds: [&Value; 3], budget: &Budget) -> Result<Value, Cause> {
    let [start, stop, step] = bounds.map(|it| (!it.is_none()).then(|| it.to_whole()).transpose());
    let (start, stop, step) = (start?, stop?, step?.unwrap_or(1));
    if step == 0 {
        return Err("the step of a slice cannot be 0".into());
    }
    match of.kind() {
        Kind::Null => Ok(Value::NULL),
        Kind::String => {
            let text = of.to_text();
            let part: String =
                select(text.chars(), text.chars().count(), start, stop, step).collect();
            Value::text(&part, budget)
        }
        Kind::Array if step > 0 => {
            let (skip, take) = span(of.length()?, start, stop, step);
            let items = of.items()?.skip(skip).take(take);
            Value::list(items.step_by(stride(step)).map(Ok), budget)
        }
        Kind::Array => {
            let items = of.to_vec(budget)?;
            Value::list(
                select(items.iter().cloned(), items.len(), start, stop, step).map(Ok),
                budget,
            )
        }
        kind => Err(format!("{kind} cannot be sliced")),
    }
}

fn select<'a, T>(
    items: impl DoubleEndedIterator<Item = T> + 'a,
    length: usize,
    start: Option<i64>,
    stop: Option<i64>,
    step: i64,
) -> impl Iterator<Item = T> + 'a
where
    T: 'a,
{
    let (skip, take) = span(length, start, stop, step);
    let items: Box<dyn Iterator<Item = T>> = if step < 0 {
        Box::new(items.rev())
    } else {
        Box::new(items)
    };
    items.skip(skip).take(take).step_by(stride(step))
}

/// How many items to skip and how many to take then, in the direction of `step`.
fn span(length: usize, start: Option<i64>, stop: Option<i64>, step: i64) -> (usize, usize) {
    let place = |bound: i64| {
        // A negative step counts from the other end, where index 0 is -1 and -1 is 0.
        let bound = if step < 0 { -1 - bound } else { bound };
        if bound < 0 {
            length.saturating_sub(stride(bound))
        } else {
            stride(bound)
        }
    };
    let skip = start.map_or(0, place);
    (skip, stop.map_or(length, place).saturating_sub(skip))
}

fn stride(step: i64) -> usize {
    step.unsigned_abs().try_into().unwrap_or(usize::MAX)
}

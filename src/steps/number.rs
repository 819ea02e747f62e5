//! The numbers that steps take from messages.

use gatherer_actors::{Code, Rank, Refusal};

use crate::decimal::{Decimal, Rounding};
use crate::expression::Expression;
use crate::message::Json;

/// Reads `value`, which the expression `of` gave: a number, or a string that spells one.
pub(crate) fn of(of: &Expression, value: &Json) -> Result<Decimal, Refusal> {
    value.to_text().parse().map_err(|cause| {
        let message = format!("`{of}` is {:.60}, which {cause}", value.as_str());
        Refusal::new(Code::Merge, message)
    })
}

/// What `max_sum` adds up. Stored totals are in units of 18 decimals.
pub(crate) fn amount(number: &Decimal) -> String {
    number
        .product(&Decimal::new(1, -18))
        .normalized()
        .to_string()
}

/// The rank of the number that `text` spells. Numbers with one nearest double are told apart by
/// their distance from it, which is good for about 30 digits.
pub(crate) fn rank(text: &str) -> Option<Rank> {
    if let Ok(whole) = text.parse::<i128>() {
        return Some(whole.into());
    }
    let nearest: f64 = Decimal::is_spelled_by(text).then(|| text.trim().parse().ok())??;
    let refined = || {
        let exact: Decimal = text.parse().ok()?;
        // Here doubles are whole numbers, whose ranks count their distance in ones.
        if nearest.abs() >= 2_f64.powi(53)
            && let Some(whole) = exact.rounded(0, Rounding::Floor).to_i128()
        {
            return Some(whole.into());
        }
        let distance = (&exact - &nearest.to_string().parse().ok()?).to_f64();
        // It is less than 2^-52 of the number, so this is less than 2^62.
        let rest = distance / nearest.abs() * 2_f64.powi(114);
        Some(Rank::number(nearest, rest as i64))
    };
    // Up to this many digits, different numbers have different doubles.
    let is_short = text.len() <= f64::DIGITS as usize && nearest.abs() < 1e15;
    (!is_short).then(refined).flatten().or(Some(nearest.into()))
}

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

/// Whole numbers up to this have ranks of their own.
const LARGEST_RANKED: i128 = 10_i128.pow(33);

/// The rank of the number that `text` spells: that of a number near it, and its distance from that.
pub(crate) fn rank(text: &str) -> Option<Rank> {
    if let Ok(whole) = text.parse::<i64>() {
        return Some(i128::from(whole).into());
    }
    let nearest: f64 = Decimal::is_spelled_by(text).then(|| text.trim().parse().ok())??;
    let exact = || {
        let number: Decimal = text.parse().ok()?;
        // Here doubles are whole numbers, whose ranks count their distance in ones.
        let (rank, near) = if nearest.abs() >= 2_f64.powi(53) {
            let floor = number.rounded(0, Rounding::Floor);
            let near = floor.clamp((-LARGEST_RANKED).into(), LARGEST_RANKED.into());
            (Rank::from(near.to_i128()?), near)
        } else {
            (Rank::from(nearest), nearest.to_string().parse().ok()?)
        };
        Some(rank.with_remainder(&(&number - &near).to_string()))
    };
    // Up to this many digits, different numbers of an ordinary size have different doubles.
    let is_short = text.len() <= f64::DIGITS as usize && (1e-300..1e15).contains(&nearest.abs());
    (!is_short).then(exact).flatten().or(Some(nearest.into()))
}

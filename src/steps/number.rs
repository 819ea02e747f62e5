//! Exact decimal arithmetic on the numbers in messages.

use gatherer_actors::{Code, Refusal};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::expression::Expression;
use crate::message::{Json, Kind};

/// A decimal of up to 28 digits. Nothing here rounds but [`Number::divided_by`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "[u8; 16]", into = "[u8; 16]")]
pub(crate) struct Number(Decimal);

impl Number {
    /// Reads a number, or a string that holds one. The error completes a sentence about it.
    pub fn read(value: &Json) -> Result<Self, &'static str> {
        let text = value.to_text();
        let text = text.trim();
        let is_decimal = |digit: u8| digit.is_ascii_digit() || b"+-.eE".contains(&digit);
        if value.kind() != Kind::Number
            && !(text.bytes().all(is_decimal) && text.parse::<f64>().is_ok())
        {
            return Err("is not a number");
        }
        exactly(text).map(Self).ok_or("needs more than 28 digits")
    }

    /// As [`Self::read`], for the value of the expression `of`.
    pub fn of(of: &Expression, value: &Json) -> Result<Self, Refusal> {
        Self::read(value).map_err(|cause| {
            let message = format!("`{of}` is {:.60}, which {cause}", value.as_str());
            Refusal::new(Code::Merge, message)
        })
    }

    /// The sum, unless it would have to be rounded.
    pub fn plus(self, other: Self) -> Option<Self> {
        let sum = self.0.checked_add(other.0)?;
        let fits =
            |term: Decimal| term.scale() <= sum.scale() || term.normalize().scale() <= sum.scale();
        (fits(self.0) && fits(other.0)).then_some(Self(sum))
    }

    pub fn divided_by(self, count: u64) -> Option<Self> {
        Some(Self(self.0.checked_div(count.into())?.normalize()))
    }

    /// In whole units of 10^-`scale`, rounded towards zero, and stopping at the ends of `i128`.
    pub fn in_units(self, scale: u32) -> i128 {
        match scale.checked_sub(self.0.scale()) {
            Some(more) => self.0.mantissa().saturating_mul(10_i128.pow(more)),
            None => self.0.mantissa() / 10_i128.pow(self.0.scale() - scale),
        }
    }

    pub fn to_json(self) -> Json {
        Json::parse(&self.0.to_string()).expect("a decimal prints as a JSON number")
    }
}

/// The library's own reading of exponents rounds.
fn exactly(text: &str) -> Option<Decimal> {
    let Some((digits, exponent)) = text.split_once(['e', 'E']) else {
        return Decimal::from_str_exact(text).ok();
    };
    let digits = Decimal::from_str_exact(digits).ok()?.normalize();
    let scale = i64::from(digits.scale()) - i64::from(exponent.parse::<i32>().ok()?);
    let zeros = 10_i128.checked_pow(u32::try_from(-scale).unwrap_or(0))?;
    let mantissa = digits.mantissa().checked_mul(zeros)?;
    Decimal::try_from_i128_with_scale(mantissa, u32::try_from(scale).unwrap_or(0)).ok()
}

impl From<[u8; 16]> for Number {
    fn from(bytes: [u8; 16]) -> Self {
        Self(Decimal::deserialize(bytes))
    }
}

impl From<Number> for [u8; 16] {
    fn from(number: Number) -> Self {
        number.0.serialize()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Number, &'static str> {
        Number::read(&text.parse().unwrap())
    }

    fn sum(left: &str, right: &str) -> Option<String> {
        let sum = read(left).unwrap().plus(read(right).unwrap())?;
        Some(sum.to_json().to_string())
    }

    #[test]
    fn sums_are_exact_or_refused() {
        assert_eq!(sum("0.1", "0.2").unwrap(), "0.3");
        assert_eq!(sum("1.50", r#"" 1.5""#).unwrap(), "3.00");
        assert_eq!(sum("1.5e3", "25E-3").unwrap(), "1500.025");
        assert_eq!(sum("9007199254740993", "0.00").unwrap(), "9007199254740993");
        assert_eq!(sum("1e20", "1e-20"), None);
        assert_eq!(sum("7e28", "7e28"), None);
    }

    #[test]
    fn what_is_no_exact_number_is_refused() {
        for text in [r#""1_0""#, r#""NaN""#, r#""""#, "true", "[1]"] {
            assert_eq!(read(text), Err("is not a number"), "{text}");
        }
        for text in ["1e29", "1e-29", "1e2147483647", "1e-2147483648"] {
            assert_eq!(read(text), Err("needs more than 28 digits"), "{text}");
        }
    }
}

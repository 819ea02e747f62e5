//! Decimals to text and back.

use std::fmt;
use std::str::FromStr;

use num_bigint::BigInt;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Decimal, NumberError, check_limits};

/// Reads a JSON number, and also `+1`, `007`, `.5` and `5.`, with any space around it.
impl FromStr for Decimal {
    type Err = NumberError;

    fn from_str(text: &str) -> Result<Self, NumberError> {
        if let Ok(whole) = text.parse::<i64>() {
            return Ok(whole.into());
        }
        let written = Written::read(text).ok_or_else(|| {
            let has_comma = text.matches(',').count() == 1
                && Self::is_spelled_by(&text.replace(['.', ' '], "").replace(',', "."));
            match has_comma {
                true => NumberError::Comma,
                false => NumberError::NotANumber,
            }
        })?;
        // Before any arithmetic, since the text may have a million digits.
        match written.digits().count() {
            0 => check_limits(1, written.exponent.saturating_neg())?,
            digits => check_limits(digits.try_into().unwrap_or(i64::MAX), written.scale())?,
        }
        Ok(written.value())
    }
}

impl Decimal {
    /// Whether `text` has the form of a number, within the limits or not.
    pub fn is_spelled_by(text: &str) -> bool {
        Written::read(text).is_some()
    }
}

struct Written<'a> {
    is_negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i64,
}

impl<'a> Written<'a> {
    fn read(text: &'a str) -> Option<Self> {
        let (is_negative, rest) = sign(text.trim());
        let (whole, rest) = leading_digits(rest);
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), leading_digits);
        let exponent = match rest {
            "" => 0,
            _ => exponent(rest.strip_prefix(['e', 'E'])?)?,
        };
        (whole.len() + fraction.len() > 0).then_some(Self {
            is_negative,
            whole,
            fraction,
            exponent,
        })
    }

    /// From the first that is not zero.
    fn digits(&self) -> impl Iterator<Item = u8> {
        let digits = self.whole.bytes().chain(self.fraction.bytes());
        (digits.map(|digit| digit - b'0')).skip_while(|digit| *digit == 0)
    }

    fn scale(&self) -> i64 {
        let decimals = i64::try_from(self.fraction.len()).unwrap_or(i64::MAX);
        decimals.saturating_sub(self.exponent)
    }

    fn value(&self) -> Decimal {
        let small = (self.digits()).try_fold(0_u64, |units, digit| {
            units.checked_mul(10)?.checked_add(digit.into())
        });
        let large = || (self.digits()).fold(BigInt::ZERO, |units, digit| units * 10 + digit);
        let units = small.map_or_else(large, BigInt::from);
        // Only a zero can be written with more decimals than the limit.
        let scale = self.scale().min(super::MAX_DECIMALS.into());
        let scale = i32::try_from(scale).unwrap_or_default();
        Decimal::new(if self.is_negative { -units } else { units }, scale)
    }
}

fn sign(text: &str) -> (bool, &str) {
    let rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    (text.starts_with('-'), rest)
}

fn leading_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn exponent(text: &str) -> Option<i64> {
    let (is_negative, rest) = sign(text);
    let (digits, rest) = leading_digits(rest);
    let size = digits.parse().unwrap_or(i64::MAX);
    (!digits.is_empty() && rest.is_empty()).then_some(if is_negative { -size } else { size })
}

/// A JSON number with no exponent, and as many decimals as its scale.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative() { "-" } else { "" };
        let digits = match u64::try_from(self.units.magnitude()) {
            Ok(small) => small.to_string(),
            Err(_) => self.units.magnitude().to_string(),
        };
        let scale = self.scale as usize;
        match digits.split_at(digits.len().saturating_sub(scale)) {
            (whole, "") => write!(f, "{sign}{whole}"),
            ("", fraction) => write!(f, "{sign}0.{fraction:0>scale$}"),
            (whole, fraction) => write!(f, "{sign}{whole}.{fraction}"),
        }
    }
}

/// Stored as its text.
impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

/// Has no limit on the exponent, since a sum may have passed it.
impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let written = Written::read(&text).filter(|written| written.exponent == 0);
        let number = written.map(|written| written.value());
        number.ok_or_else(|| serde::de::Error::custom("a stored number is not a decimal"))
    }
}

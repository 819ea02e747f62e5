//! Numbers, read and printed as Java does.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::quoted;

/// Whether text is read as a 64-bit integer or as a double.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Integer,
    Double,
}

impl Kind {
    /// QBroker's rule throughout: a dot in the configured text asks for doubles.
    pub fn of(text: &str) -> Self {
        if text.contains('.') {
            Self::Double
        } else {
            Self::Integer
        }
    }

    pub fn parse(self, text: &str) -> Option<Number> {
        match self {
            Self::Integer => text.parse::<i64>().ok().map(Number::from),
            Self::Double => parse_double(text).map(Number::Double),
        }
    }

    pub fn read(self, text: &str) -> Result<Number, String> {
        self.parse(text).ok_or_else(|| match self {
            Self::Integer => format!("{} is not a 64-bit integer", quoted(text)),
            Self::Double => format!("{} is not a number", quoted(text)),
        })
    }

    /// Converts as a Java cast does.
    pub fn cast(self, value: f64) -> Number {
        match self {
            Self::Integer => Number::from(value as i64),
            Self::Double => Number::Double(value),
        }
    }
}

/// Integers are wider than the 64 bits that are read, so that sums stay exact.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Number {
    Integer(i128),
    Double(f64),
}

impl Number {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Double(value) => value,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a.saturating_add(b)),
            _ => Self::Double(self.as_f64() + other.as_f64()),
        }
    }

    /// Applies one of `+ - * / %`. Two integers give an integer, truncated.
    pub fn calculate(self, operator: char, other: Self) -> Result<Self, String> {
        if let (Self::Integer(a), Self::Integer(b)) = (self, other) {
            let result = match operator {
                '+' => a.checked_add(b),
                '-' => a.checked_sub(b),
                '*' => a.checked_mul(b),
                '/' => a.checked_div(b),
                _ => a.checked_rem(b),
            };
            return result
                .map(Self::Integer)
                .ok_or_else(|| format!("{a} {operator} {b} has no integer result"));
        }
        let (a, b) = (self.as_f64(), other.as_f64());
        Ok(Self::Double(match operator {
            '+' => a + b,
            '-' => a - b,
            '*' => a * b,
            '/' => a / b,
            _ => a % b,
        }))
    }
}

impl From<i64> for Number {
    fn from(value: i64) -> Self {
        Self::Integer(value.into())
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(b)),
            _ => self.as_f64().partial_cmp(&other.as_f64()),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Double(value) if value.is_nan() => f.write_str("NaN"),
            Self::Double(f64::INFINITY) => f.write_str("Infinity"),
            Self::Double(f64::NEG_INFINITY) => f.write_str("-Infinity"),
            Self::Double(value) if value == 0.0 || (1e-3..1e7).contains(&value.abs()) => {
                write!(f, "{value:?}")
            }
            Self::Double(value) => {
                let text = format!("{value:E}");
                if text.contains('.') {
                    f.write_str(&text)
                } else {
                    f.write_str(&text.replace('E', ".0E"))
                }
            }
        }
    }
}

/// Reads what `Double.parseDouble` reads.
pub(crate) fn parse_double(text: &str) -> Option<f64> {
    let text = text.trim_matches(|c| c <= ' ');
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let digits = unsigned
        .strip_suffix(['d', 'D', 'f', 'F'])
        .unwrap_or(unsigned);
    let magnitude = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => parse_hexadecimal(&digits[2..])?,
        [b'0'..=b'9' | b'.', ..] => digits.parse().ok()?,
        _ if unsigned == "NaN" => f64::NAN,
        _ if unsigned == "Infinity" => f64::INFINITY,
        _ => return None,
    };
    Some(if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    })
}

/// Reads `1.8p1`, the part of a hexadecimal float after `0x`.
fn parse_hexadecimal(text: &str) -> Option<f64> {
    let (digits, exponent) = text.split_once(['p', 'P'])?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut exponent = i64::from(exponent.parse::<i32>().ok()?) - 4 * fraction.len() as i64;
    let mut mantissa = 0u128;
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u128::from(digit.to_digit(16)?);
        if mantissa >> 120 == 0 {
            mantissa = mantissa << 4 | digit;
        } else {
            mantissa |= u128::from(digit != 0);
            exponent += 4;
        }
    }
    // Two factors, because the whole power of two may lie outside a double's range.
    let exponent = exponent.clamp(-2000, 2000) as i32;
    Some(mantissa as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2))
}

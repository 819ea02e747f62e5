//! XPath's numbers, which are decimal and exact here, as those of expressions are.
//!
//! The standard has doubles, which would take two long ids for one and round a total of money.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Neg;

use super::syntax::Arithmetic;
use crate::decimal::{Decimal, NumberError, Rounding};

#[derive(Debug, Clone)]
pub(super) enum Number {
    Exact(Decimal),
    /// NaN or an infinity. A number past the limits of a [`Decimal`] is NaN.
    NotFinite(f64),
}

impl Number {
    const NAN: Self = Self::NotFinite(f64::NAN);

    /// XPath's numbers have no exponent and no plus sign.
    pub fn parse(text: &str) -> Self {
        let text = text.trim_ascii();
        let is_plain = (text.bytes()).all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'));
        let exact = is_plain.then(|| text.parse().ok()).flatten();
        exact.map_or(Self::NAN, Self::Exact)
    }

    pub fn exact(self) -> Option<Decimal> {
        match self {
            Self::Exact(number) => Some(number.normalized()),
            Self::NotFinite(_) => None,
        }
    }

    pub fn to_f64(&self) -> f64 {
        match self {
            Self::Exact(number) => number.to_f64(),
            Self::NotFinite(number) => *number,
        }
    }

    /// The position in a list of nodes that it names, if it names one.
    pub fn to_position(&self) -> Option<usize> {
        match self {
            Self::Exact(number) => number.to_i128()?.try_into().ok(),
            Self::NotFinite(_) => None,
        }
    }

    pub fn truth(&self) -> bool {
        match self {
            Self::Exact(number) => !number.is_zero(),
            Self::NotFinite(number) => !number.is_nan(),
        }
    }

    /// The work of using it, in visits to a node.
    pub fn cost(&self) -> usize {
        match self {
            Self::Exact(number) => number.printed_size().saturating_sub(20),
            Self::NotFinite(_) => 0,
        }
    }

    pub fn calculate(&self, operator: Arithmetic, other: &Self) -> Self {
        let (Self::Exact(left), Self::Exact(right)) = (self, other) else {
            return self.calculate_not_finite(operator, other);
        };
        let result = match operator {
            Arithmetic::Add => (left + right).checked(),
            Arithmetic::Subtract => (left - right).checked(),
            Arithmetic::Multiply => left.times(right),
            Arithmetic::Divide => left.divided_by(right),
            // It has the sign of the dividend.
            Arithmetic::Remainder => (left.clone().abs().modulo(&right.clone().abs()))
                .map(|rest| if left.is_negative() { -rest } else { rest }),
        };
        match result {
            Ok(number) => Self::Exact(number),
            Err(NumberError::DivisionByZero) => self.calculate_not_finite(operator, other),
            Err(_) => Self::NAN,
        }
    }

    fn calculate_not_finite(&self, operator: Arithmetic, other: &Self) -> Self {
        let (left, right) = (self.sign(), other.sign());
        let result = match operator {
            Arithmetic::Add => left + right,
            Arithmetic::Subtract => left - right,
            Arithmetic::Multiply => left * right,
            Arithmetic::Divide => left / right,
            Arithmetic::Remainder => left % right,
        };
        match operator {
            _ if !result.is_finite() => Self::NotFinite(result),
            Arithmetic::Remainder => self.clone(),
            _ => 0.into(),
        }
    }

    /// All that matters of a finite number beside one that is not, or beside a divisor of zero.
    fn sign(&self) -> f64 {
        match self {
            Self::Exact(number) => f64::from(number.cmp(&Decimal::default()) as i8),
            Self::NotFinite(number) => *number,
        }
    }

    pub fn rounded(self, rounding: Rounding) -> Self {
        match self {
            Self::Exact(number) => Self::Exact(number.rounded(0, rounding)),
            other => other,
        }
    }

    /// The nearest whole number. Halves go up.
    pub fn round(self) -> Self {
        let half = Self::Exact(Decimal::new(5, 1));
        (self.calculate(Arithmetic::Add, &half)).rounded(Rounding::Floor)
    }
}

impl From<usize> for Number {
    fn from(whole: usize) -> Self {
        Self::Exact(whole.into())
    }
}

impl Neg for Number {
    type Output = Self;

    fn neg(self) -> Self {
        match self {
            Self::Exact(number) => Self::Exact(-number),
            Self::NotFinite(number) => Self::NotFinite(-number),
        }
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Exact(left), Self::Exact(right)) => Some(left.cmp(right)),
            _ => self.sign().partial_cmp(&other.sign()),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(number) => number.clone().normalized().fmt(f),
            Self::NotFinite(number) => f.write_str(&number.to_string().replace("inf", "Infinity")),
        }
    }
}

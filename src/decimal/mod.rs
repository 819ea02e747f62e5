//! Exact decimal numbers.
//!
//! Reading, multiplying and the other operations that return a `Result` keep a number within
//! [`MAX_EXPONENT`] and [`MAX_DECIMALS`], so no operation takes long, whatever a message holds.

mod arithmetic;
#[cfg(test)]
mod tests;
mod text;

use std::cmp::Ordering;

use num_bigint::{BigInt, Sign};

pub(crate) use arithmetic::Rounding;

/// The largest power of ten of a number's first digit, and the negative of the smallest.
const MAX_EXPONENT: i64 = 400;
/// Enough for the smallest double written out in full, which has 1,074.
const MAX_DECIMALS: u32 = 1200;

/// `units` divided by ten to the power of `scale`. Comparisons are by value: 1.50 equals 1.5.
#[derive(Clone, Debug, Default)]
pub(crate) struct Decimal {
    units: BigInt,
    scale: u32,
}

/// Why there is no [`Decimal`]. Each completes a sentence about a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NumberError {
    #[error("is not a number")]
    NotANumber,
    #[error("is not a number: if that is a decimal comma, set `decimal = \",\"` in a CSV [input]")]
    Comma,
    #[error("has an exponent past ±{MAX_EXPONENT}")]
    Exponent,
    #[error("has more than {MAX_DECIMALS} decimals")]
    Decimals,
    #[error("is a division by zero")]
    DivisionByZero,
}

impl Decimal {
    /// `units` divided by ten to the power of `scale`, which may be negative.
    pub fn new(units: impl Into<BigInt>, scale: i32) -> Self {
        let units = units.into();
        match u32::try_from(scale) {
            Ok(scale) => Self { units, scale },
            Err(_) => Self {
                units: units * ten_to(scale.unsigned_abs()),
                scale: 0,
            },
        }
    }

    pub fn is_zero(&self) -> bool {
        self.units.sign() == Sign::NoSign
    }

    pub fn is_negative(&self) -> bool {
        self.units.sign() == Sign::Minus
    }

    pub fn is_whole(&self) -> bool {
        self.scale == 0 || self.clone().normalized().scale == 0
    }

    /// The value, if it is whole and fits.
    pub fn to_i128(&self) -> Option<i128> {
        let whole = self.clone().normalized();
        i128::try_from(whole.units)
            .ok()
            .filter(|_| whole.scale == 0)
    }

    /// The nearest double, which may be infinite.
    pub fn to_f64(&self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    /// About how many characters it prints as.
    pub fn printed_size(&self) -> usize {
        (self.units.bits() as usize / 3).max(self.scale as usize) + 2
    }

    /// The same value without zeros at the end of its fraction.
    pub fn normalized(mut self) -> Self {
        while self.scale > 0 && (&self.units % 10_u8).sign() == Sign::NoSign {
            self.units /= 10_u8;
            self.scale -= 1;
        }
        self
    }

    /// The [normalized](Self::normalized) value, unless it is past the limits.
    pub fn checked(self) -> Result<Self, NumberError> {
        let number = self.normalized();
        let is_ordinary = number.units.bits() <= 128 && i64::from(number.scale) <= MAX_EXPONENT;
        if !is_ordinary {
            check_limits(digits(&number.units).into(), number.scale.into())?;
        }
        Ok(number)
    }

    /// The units of both at the larger of their scales, and that scale.
    fn aligned(&self, other: &Self) -> (BigInt, BigInt, u32) {
        let scale = self.scale.max(other.scale);
        let widened = |number: &Self| match scale - number.scale {
            0 => number.units.clone(),
            more => &number.units * ten_to(more),
        };
        (widened(self), widened(other), scale)
    }
}

fn check_limits(digits: i64, scale: i64) -> Result<(), NumberError> {
    if (digits - 1).saturating_sub(scale).unsigned_abs() > MAX_EXPONENT.unsigned_abs() {
        Err(NumberError::Exponent)
    } else if scale > MAX_DECIMALS.into() {
        Err(NumberError::Decimals)
    } else {
        Ok(())
    }
}

fn ten_to(power: u32) -> BigInt {
    (10_u128.checked_pow(power)).map_or_else(|| BigInt::from(10).pow(power), BigInt::from)
}

fn digits(units: &BigInt) -> i32 {
    i32::try_from(units.magnitude().to_string().len()).unwrap_or(i32::MAX)
}

macro_rules! from_integers {
    ($($integer:ty),*) => {$(
        impl From<$integer> for Decimal {
            fn from(whole: $integer) -> Self {
                Self::new(whole, 0)
            }
        }
    )*};
}
from_integers!(i32, i64, i128, u64, usize);

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        if self.scale == other.scale {
            return self.units.cmp(&other.units);
        }
        let (left, right, _) = self.aligned(other);
        left.cmp(&right)
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

//! Sums, products, quotients, powers and rounding.

use std::ops::{Add, AddAssign, Neg, Sub};

use num_bigint::{BigInt, Sign};

use super::{Decimal, MAX_DECIMALS, MAX_EXPONENT, NumberError, check_limits, digits, ten_to};

/// The significant digits of a result that cannot be exact.
const PRECISION: i32 = 28;
/// A power of up to this many digits is exact.
const EXACT_POWER_DIGITS: i32 = 400;

/// Where a value goes when it lies between two results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// To the nearer, and a half away from zero.
    Nearest,
    Floor,
    Ceiling,
    TowardZero,
}

impl Decimal {
    pub fn abs(self) -> Self {
        if self.is_negative() { -self } else { self }
    }

    pub fn times(&self, other: &Self) -> Result<Self, NumberError> {
        self.product(other).checked()
    }

    /// Rounded to 28 significant digits.
    pub fn divided_by(&self, divisor: &Self) -> Result<Self, NumberError> {
        self.quotient(divisor)?.checked()
    }

    /// As [`Self::divided_by`], for a result that need not be within the limits.
    pub fn quotient(&self, divisor: &Self) -> Result<Self, NumberError> {
        let (dividend, divisor, _) = self.aligned(divisor.nonzero()?);
        let shifted = |scale: i32| match u32::try_from(scale) {
            Ok(up) => (&dividend * ten_to(up), divisor.clone()),
            Err(_) => (dividend.clone(), &divisor * ten_to(scale.unsigned_abs())),
        };
        // At this scale the quotient has the right number of digits, or one more.
        let scale = PRECISION - digits(&dividend) + digits(&divisor);
        let (above, below) = shifted(scale);
        let scale = scale - i32::from(digits(&(above / below)) > PRECISION);
        let (above, below) = shifted(scale);
        Ok(Self::new(divide(&above, &below, Rounding::Nearest), scale).normalized())
    }

    /// The greatest whole number that is not above the quotient.
    pub fn floor_divided_by(&self, divisor: &Self) -> Result<Self, NumberError> {
        let (dividend, divisor, _) = self.aligned(divisor.nonzero()?);
        Self::new(divide(&dividend, &divisor, Rounding::Floor), 0).checked()
    }

    /// What [`Self::floor_divided_by`] leaves. It has the sign of the divisor.
    pub fn modulo(&self, divisor: &Self) -> Result<Self, NumberError> {
        let (dividend, divisor, scale) = self.aligned(divisor.nonzero()?);
        let units = &dividend - divide(&dividend, &divisor, Rounding::Floor) * divisor;
        Self { units, scale }.checked()
    }

    /// A whole exponent gives an exact result of up to 400 digits, and a longer one rounded to 28.
    /// Any other exponent gives the precision of a double.
    pub fn power(&self, exponent: &Self) -> Result<Self, NumberError> {
        match exponent.to_i128().and_then(|it| i32::try_from(it).ok()) {
            Some(whole @ 0..) => self.whole_power(whole.unsigned_abs()),
            Some(whole) => Self::from(1).divided_by(&self.whole_power(whole.unsigned_abs())?),
            None => match self.to_f64().powf(exponent.to_f64()) {
                power if power.is_infinite() => Err(NumberError::Exponent),
                power => power.to_string().parse(),
            },
        }
    }

    fn whole_power(&self, exponent: u32) -> Result<Self, NumberError> {
        let base = self.clone().normalized();
        let (mut power, mut is_exact) = (Self::from(1), true);
        for bit in (0..u32::BITS - exponent.leading_zeros()).rev() {
            power = power.product(&power);
            if exponent >> bit & 1 == 1 {
                power = power.product(&base);
            }
            if digits(&power.units) > EXACT_POWER_DIGITS + 1 {
                (power, is_exact) = (power.with_digits(EXACT_POWER_DIGITS), false);
            }
            check_limits(digits(&power.units).into(), power.scale.into())?;
        }
        Ok(if is_exact {
            power
        } else {
            power.with_digits(PRECISION)
        }
        .normalized())
    }

    /// With at most `decimals` after the point. A negative number of them rounds to tens, and so on.
    pub fn rounded(&self, decimals: i32, rounding: Rounding) -> Self {
        // No number has a digit further left than this, so rounding further changes nothing.
        let furthest = MAX_EXPONENT as i32 + MAX_DECIMALS as i32;
        let decimals = decimals.max(-furthest);
        match u32::try_from(i64::from(self.scale) - i64::from(decimals)) {
            Ok(dropped) => Self::new(divide(&self.units, &ten_to(dropped), rounding), decimals),
            Err(_) => self.clone(),
        }
    }

    /// Rounded to this many significant digits.
    pub fn with_digits(&self, significant: i32) -> Self {
        let decimals = self.scale.cast_signed() - digits(&self.units) + significant;
        self.rounded(decimals, Rounding::Nearest)
    }

    /// The exact product, which need not be within the limits.
    pub fn product(&self, other: &Self) -> Self {
        Self {
            units: &self.units * &other.units,
            scale: self.scale + other.scale,
        }
    }

    fn nonzero(&self) -> Result<&Self, NumberError> {
        (Some(self).filter(|it| !it.is_zero())).ok_or(NumberError::DivisionByZero)
    }
}

fn divide(dividend: &BigInt, divisor: &BigInt, rounding: Rounding) -> BigInt {
    let (truncated, rest) = (dividend / divisor, dividend % divisor);
    let is_positive = dividend.sign() == divisor.sign();
    let goes_outward = match rounding {
        _ if rest.sign() == Sign::NoSign => false,
        Rounding::Nearest => rest.magnitude() * 2_u8 >= *divisor.magnitude(),
        Rounding::Floor => !is_positive,
        Rounding::Ceiling => is_positive,
        Rounding::TowardZero => false,
    };
    truncated + i8::from(goes_outward) * if is_positive { 1 } else { -1 }
}

/// A sum has as many decimals as the term with more.
impl Add for &Decimal {
    type Output = Decimal;

    fn add(self, other: Self) -> Decimal {
        let (left, right, scale) = self.aligned(other);
        let units = left + right;
        Decimal { units, scale }
    }
}

impl AddAssign<&Self> for Decimal {
    fn add_assign(&mut self, other: &Self) {
        if self.scale == other.scale {
            self.units += &other.units;
        } else {
            *self = &*self + other;
        }
    }
}

impl Sub for &Decimal {
    type Output = Decimal;

    fn sub(self, other: Self) -> Decimal {
        let (left, right, scale) = self.aligned(other);
        let units = left - right;
        Decimal { units, scale }
    }
}

impl Neg for Decimal {
    type Output = Self;

    fn neg(self) -> Self {
        let units = -self.units;
        Self { units, ..self }
    }
}

//! What `max_sum` adds up.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const DIGITS_IN_A_PLACE: i16 = 18;
const MOST_CHARACTERS: usize = 10_000;
const BASE: i128 = 10_i128.pow(DIGITS_IN_A_PLACE as u32);

/// An exact decimal number.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Amount {
    /// Most amounts are whole and small, and need only this.
    whole: i128,
    /// Added to `whole`: digits of either sign in [`BASE`], by their power of it. None is zero.
    places: BTreeMap<i16, i64>,
}

impl Amount {
    /// Reads digits, with a minus sign and a point if it has them.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse::<i128>() {
            return Some(whole.into());
        }
        let (sign, digits) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if whole.is_empty() || text.len() > MOST_CHARACTERS {
            return None;
        }
        let mut amount = Self::default();
        let powers = -i16::try_from(fraction.len()).ok()?..;
        for (power, digit) in powers.zip(whole.chars().chain(fraction.chars()).rev()) {
            let weight = 10_i128.pow(power.rem_euclid(DIGITS_IN_A_PLACE) as u32);
            let units = sign * i128::from(digit.to_digit(10)?) * weight;
            amount.add_at(power.div_euclid(DIGITS_IN_A_PLACE), units);
        }
        Some(amount)
    }

    /// Whether it is greater than `other`.
    pub fn exceeds(&self, other: &Self) -> bool {
        if self.places.is_empty() && other.places.is_empty() {
            return self.whole > other.whole;
        }
        let mut difference = Self::default();
        for (amount, sign) in [(self, 1), (other, -1)] {
            difference.add_at(0, amount.whole % BASE * sign);
            difference.add_at(1, amount.whole / BASE * sign);
            for (place, digit) in &amount.places {
                difference.add_at(*place, i128::from(*digit) * sign);
            }
        }
        // A digit outweighs all those below it.
        (difference.places.last_key_value()).is_some_and(|(_, digit)| *digit > 0)
    }

    fn add_at(&mut self, mut place: i16, mut carry: i128) {
        while carry != 0 {
            let digit = carry % BASE + i128::from(self.places.remove(&place).unwrap_or(0));
            if digit % BASE != 0 {
                self.places.insert(place, (digit % BASE) as i64);
            }
            (place, carry) = (place + 1, carry / BASE + digit / BASE);
        }
    }
}

impl From<i128> for Amount {
    fn from(whole: i128) -> Self {
        let places = BTreeMap::new();
        Self { whole, places }
    }
}

impl AddAssign<&Self> for Amount {
    fn add_assign(&mut self, other: &Self) {
        match self.whole.checked_add(other.whole) {
            Some(whole) => self.whole = whole,
            None => self.add_at(0, other.whole),
        }
        for (place, digit) in &other.places {
            self.add_at(*place, (*digit).into());
        }
    }
}

/// Format 1 stored an `i128`, and an amount without places is still stored so. Any other is this
/// mark and then both its fields.
const MARK: i128 = i128::MIN + 0x616d_6f75_6e74;

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.places.is_empty() && self.whole != MARK {
            return self.whole.serialize(serializer);
        }
        (MARK, self.whole, Vec::from_iter(&self.places)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(AmountVisitor)
        } else {
            deserializer.deserialize_tuple(3, AmountVisitor)
        }
    }
}

struct AmountVisitor;

impl<'de> Visitor<'de> for AmountVisitor {
    type Value = Amount;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an amount")
    }

    fn visit_i128<E>(self, whole: i128) -> Result<Amount, E> {
        Ok(whole.into())
    }

    /// In MessagePack, format 1 held a wide integer as its bytes.
    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Amount, E> {
        let whole = bytes.try_into().map(i128::from_be_bytes);
        (whole.map(Amount::from)).map_err(|_| E::invalid_length(bytes.len(), &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut members: A) -> Result<Amount, A::Error> {
        let short = |length| de::Error::invalid_length(length, &Self);
        let first: i128 = members.next_element()?.ok_or_else(|| short(0))?;
        if first != MARK {
            return Ok(first.into());
        }
        let whole = members.next_element()?.ok_or_else(|| short(1))?;
        let places: Vec<_> = members.next_element()?.ok_or_else(|| short(2))?;
        let places = places.into_iter().collect();
        Ok(Amount { whole, places })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Codec;

    #[test]
    fn sums_compare_as_their_values_do() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let zeros = "0".repeat(random.usize(..60));
            let (is_fraction, mut sum, mut exact) = (random.bool(), Amount::default(), 0);
            let amount = |units: i128| {
                let (sign, size) = (if units < 0 { "-" } else { "" }, units.abs());
                let text = match is_fraction {
                    true => format!("{sign}0.{zeros}{size:038}"),
                    false => format!("{sign}{size}{zeros}"),
                };
                Amount::parse(&text).unwrap()
            };
            for _ in 0..4 {
                let units = random.i128(..) >> random.u8(4..120);
                sum += &amount(units);
                exact += units;
            }
            for offset in -1..=1 {
                let other = amount(exact + offset);
                assert_eq!(
                    (sum.exceeds(&other), other.exceeds(&sum)),
                    (offset < 0, offset > 0)
                );
            }
        }
        let mut wide = Amount::from(i128::MAX);
        wide += &1.into();
        assert!(wide.exceeds(&i128::MAX.into()));
    }

    #[test]
    fn amounts_and_the_integers_of_format_1_load() {
        for codec in [Codec::Bincode, Codec::SelfDescribing] {
            let amounts = [Amount::parse("-0.25").unwrap(), MARK.into(), 7.into()];
            let bytes = codec
                .to_bytes(&(&amounts, i128::MIN, 0_i128, 9_u8))
                .unwrap();
            let loaded: ([Amount; 3], Amount, Amount, u8) = Codec::from_bytes(&bytes).unwrap();
            assert_eq!(loaded, (amounts, i128::MIN.into(), 0.into(), 9));
        }
        let format_1 = [vec![1], rmp_serde::to_vec(&-7_i128).unwrap()].concat();
        assert_eq!(Codec::from_bytes::<Amount>(&format_1).unwrap(), (-7).into());
    }
}

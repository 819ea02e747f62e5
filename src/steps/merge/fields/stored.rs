//! Folds and their values in the store, where format 1 may have left them with 28-digit numbers.
//!
//! Each was an enum then. Today's form is stored as one more variant after those.

use std::collections::BTreeMap;

use gatherer_actors::{Ordered, Position};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fold::{Extreme, Fold, Measure, Total, Value};
use crate::decimal::Decimal;
use crate::message::Json;

#[derive(Clone)]
pub(in crate::steps) struct Stored<T>(pub T);

#[derive(Deserialize)]
enum AnyFold {
    Count(u64),
    Sum(Format1Number),
    Min(Option<Format1Number>),
    Max(Option<Format1Number>),
    Avg(Format1Number, u64),
    First(Option<(Position, Json)>),
    Last(Option<(Position, Json)>),
    List(Ordered<Json>),
    Distinct(BTreeMap<String, (Position, Json)>),
    Current(Fold),
}

#[derive(Deserialize)]
enum AnyValue {
    None,
    Counted,
    Number(Format1Number),
    Kept(Json),
    Current(Value),
}

/// Little-endian: two unused bytes, the scale, the sign as the top bit, and 96 bits of units.
#[derive(Deserialize)]
struct Format1Number([u8; 16]);

impl From<Format1Number> for Decimal {
    fn from(Format1Number(bytes): Format1Number) -> Self {
        let size = Self::new(u128::from_le_bytes(bytes) >> 32, bytes[2].into());
        if bytes[3] & 0x80 == 0 { size } else { -size }
    }
}

impl Serialize for Stored<Fold> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_variant("AnyFold", 9, "Current", &self.0)
    }
}

impl Serialize for Stored<Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_variant("AnyValue", 4, "Current", &self.0)
    }
}

impl<'de> Deserialize<'de> for Stored<Fold> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let total = |sum: Format1Number, count| Total {
            sum: sum.into(),
            count,
            skipped: 0,
        };
        let extreme = |best: Option<Format1Number>| Extreme {
            best: best.map(|best| Measure::Number(best.into())),
            skipped: 0,
        };
        Ok(Self(match AnyFold::deserialize(deserializer)? {
            AnyFold::Count(count) => Fold::Count(count),
            AnyFold::Sum(sum) => Fold::Sum(total(sum, 0)),
            AnyFold::Min(best) => Fold::Min(extreme(best)),
            AnyFold::Max(best) => Fold::Max(extreme(best)),
            AnyFold::Avg(sum, count) => Fold::Avg(total(sum, count)),
            AnyFold::First(kept) => Fold::First(kept),
            AnyFold::Last(kept) => Fold::Last(kept),
            AnyFold::List(list) => Fold::List(list),
            AnyFold::Distinct(seen) => Fold::Distinct(seen),
            AnyFold::Current(fold) => fold,
        }))
    }
}

impl<'de> Deserialize<'de> for Stored<Value> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match AnyValue::deserialize(deserializer)? {
            AnyValue::None => Value::None,
            AnyValue::Counted => Value::Counted,
            AnyValue::Number(number) => Value::Measured(Measure::Number(number.into())),
            AnyValue::Kept(value) => Value::Kept(value),
            AnyValue::Current(value) => value,
        }))
    }
}

#[cfg(test)]
mod tests {
    use gatherer_actors::Codec;

    use super::*;

    #[test]
    fn the_numbers_of_format_1_keep_their_sign_and_their_decimals() {
        for text in [
            "0",
            "-12.50",
            "79228162514264337593543950335",
            "0.0000000000000000000000000001",
        ] {
            let number = rust_decimal::Decimal::from_str_exact(text).unwrap();
            let number = rust_decimal::Decimal::serialize(&number);
            // The variants `Sum`, and `Max` with `Some`.
            let bytes = Codec::Bincode
                .to_bytes(&(1_u32, number, 3_u32, Some(number)))
                .unwrap();
            let (Stored::<Fold>(sum), Stored::<Fold>(max)) = Codec::from_bytes(&bytes).unwrap();
            assert_eq!([sum.value().as_str(), max.value().as_str()], [text, text]);
        }
    }
}

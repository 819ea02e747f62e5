//! A percentile, in bounded memory. The result does not depend on the order of the values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::decimal::{Decimal, Rounding};

/// Past this many different values, all are rounded.
const MOST_EXACT: usize = 1000;
/// That changes a value by at most 0.5%, and leaves 900 values for each power of ten.
const DIGITS: i32 = 3;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::steps) struct Percentile {
    /// From 0 to 100.
    pub at: Decimal,
    /// How often each value came.
    counts: BTreeMap<Decimal, u64>,
    is_rounded: bool,
    pub skipped: u64,
}

impl Percentile {
    pub fn median() -> Self {
        Self {
            at: 50.into(),
            counts: BTreeMap::new(),
            is_rounded: false,
            skipped: 0,
        }
    }

    pub fn at(percent: Decimal) -> Option<Self> {
        (!percent.is_negative() && percent <= 100.into()).then(|| Self {
            at: percent.normalized(),
            ..Self::median()
        })
    }

    pub fn add(&mut self, value: Decimal, times: u64) {
        let value = match self.is_rounded {
            true => value.with_digits(DIGITS),
            false => value,
        };
        *self.counts.entry(value).or_default() += times;
        if self.counts.len() > MOST_EXACT {
            self.round();
        }
    }

    fn round(&mut self) {
        if !std::mem::replace(&mut self.is_rounded, true) {
            let exact = std::mem::take(&mut self.counts);
            (exact.into_iter()).for_each(|(value, times)| self.add(value, times));
        }
    }

    pub fn combine(&mut self, other: Self) {
        if other.is_rounded {
            self.round();
        }
        (other.counts.into_iter()).for_each(|(value, times)| self.add(value, times));
        self.skipped += other.skipped;
    }

    /// Between two values it is on the line from one to the other, as in SQL's `percentile_cont`.
    pub fn value(&self) -> Option<Decimal> {
        let last = self.counts.values().sum::<u64>().checked_sub(1)?;
        let place = (self.at.product(&last.into())).product(&Decimal::new(1, 2));
        let whole = place.rounded(0, Rounding::Floor);
        let index = u64::try_from(whole.to_i128()?).ok()?;
        let (below, above) = (self.nth(index)?, self.nth(last.min(index + 1))?);
        let mut value = (above - below).product(&(&place - &whole));
        value += below;
        Some(value.normalized())
    }

    fn nth(&self, index: u64) -> Option<&Decimal> {
        let mut passed = 0;
        self.counts.iter().find_map(|(value, times)| {
            passed += times;
            (passed > index).then_some(value)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(percent: u64, values: &[u64]) -> Percentile {
        let mut all = Percentile::at(percent.into()).unwrap();
        values.iter().for_each(|it| all.add((*it).into(), 1));
        all
    }

    #[test]
    fn few_values_are_exact() {
        let value = |percent, values| of(percent, values).value().map(|it| it.to_string());
        assert_eq!(value(50, &[]), None);
        assert_eq!(value(50, &[4, 1, 123_457, 2]).unwrap(), "3");
        assert_eq!(value(100, &[4, 1, 123_457, 2]).unwrap(), "123457");
        assert_eq!(value(0, &[4, 1]).unwrap(), "1");
        assert_eq!(value(99, &[10, 20]).unwrap(), "19.9");
    }

    #[test]
    fn many_are_within_a_percent_however_they_are_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        let values =
            Vec::from_iter((0..20_001).map(|_| random.u64(1..1000).pow(2) + random.u64(..999)));
        let mut sorted = values.clone();
        sorted.sort_unstable();
        for percent in [1, 50, 99] {
            let (whole, mut parts) = (of(percent, &values), of(percent, &values[..300]));
            parts.combine(of(percent, &values[300..]));
            assert_eq!(whole.value(), parts.value());
            let exact = sorted[percent as usize * 200] as f64;
            assert!((whole.value().unwrap().to_f64() / exact - 1.0).abs() < 0.01);
            assert!(whole.counts.len() < 5000);
        }
    }
}

//! Running means and deviations. The order of the arithmetic is QBroker's, down to the last digit.

use serde::{Deserialize, Serialize};

use crate::rules::text::Number;

/// How far QBroker's deviation may stray from the accurate one, as a fraction of it.
const TOLERANCE: f64 = 1e-9;

/// A number before a message, and after it.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    pub before: f64,
    pub after: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mean {
    pub value: f64,
    /// The sum so far, while the total weight is zero and the mean cannot hold it.
    held: f64,
}

impl Mean {
    pub(super) fn add(self, sample: f64, weight: Shift) -> Self {
        let sum = self.value * weight.before + sample + self.held;
        if weight.after == 0.0 {
            Self { held: sum, ..self }
        } else {
            Self {
                value: sum / weight.after,
                held: 0.0,
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Deviation {
    pub value: Number,
    /// Welford's sum of squared differences, for as long as each message has weighed one.
    squares: Option<f64>,
}

impl Deviation {
    pub(super) fn new(weight: Shift) -> Self {
        Self {
            value: 0.into(),
            squares: (weight.after == 1.0).then_some(0.0),
        }
    }

    pub(super) fn add(self, sample: f64, weight: Shift, mean: Shift) -> Self {
        if weight.after == 0.0 {
            return Self {
                squares: None,
                ..self
            };
        }
        let old = self.value.as_f64();
        let root = (((old * old + mean.before * mean.before) * weight.before + sample * sample)
            / weight.after)
            .sqrt();
        let mut value = self.value;
        if root >= mean.after.abs() {
            value = Number::Double(((root - mean.after) * (root + mean.after)).sqrt());
        }
        // QBroker's formula above loses its precision when the mean dwarfs the spread, so it is checked
        // against Welford's.
        let squares = self.squares.filter(|_| weight.after - weight.before == 1.0);
        let squares =
            squares.map(|squares| squares + (sample - mean.before) * (sample - mean.after));
        if let Some(accurate) = squares.map(|squares| (squares.max(0.0) / weight.after).sqrt())
            && (value.as_f64() - accurate).abs() > accurate * TOLERANCE
        {
            value = Number::Double(accurate);
        }
        Self { value, squares }
    }
}

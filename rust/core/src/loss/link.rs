//! The functions that take a mean to the linear predictor, and back.

use crate::design::Limits;
use crate::linalg::elementary::decay;
use crate::linalg::vector::update;

/// Past any y that is allowed, yet small enough for a mean to be squared.
pub(super) const LARGEST_LOG_MEAN: f64 = 345.0;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Link {
    Identity,
    Logit,
    Log,
}

impl Link {
    /// The linear predictor that gives `mean`; infinite at or beyond the end of the means' range.
    #[inline(always)]
    pub fn of(self, mean: f64) -> f64 {
        match self {
            Self::Identity => mean,
            Self::Logit => (mean.max(0.0) / (1.0 - mean).max(0.0)).ln(),
            Self::Log => mean.max(0.0).ln(),
        }
    }

    #[inline(always)]
    pub fn inverse(self, predictor: f64) -> f64 {
        match self {
            Self::Identity => predictor,
            Self::Logit => {
                let odds = decay(predictor.abs());
                (if predictor > 0.0 { 1.0 } else { odds }) / (1.0 + odds)
            }
            Self::Log => decay(-predictor.min(LARGEST_LOG_MEAN)),
        }
    }

    /// Turns linear predictors into means.
    pub fn invert(self, values: &mut [f64]) {
        match self {
            Self::Identity => {}
            Self::Logit => update(values, [], |value, []| Self::Logit.inverse(value)),
            Self::Log => update(values, [], |value, []| Self::Log.inverse(value)),
        }
    }

    /// A range of the linear predictor, widened on the scale of the mean by `share` of its width.
    pub fn widened(self, Limits { low, high }: Limits, share: f64) -> Limits {
        if (Limits { low, high }) == Limits::NONE {
            return Limits::NONE;
        }
        let means = Limits { low: self.inverse(low), high: self.inverse(high) }.widened(share);
        Limits { low: self.of(means.low), high: self.of(means.high) }
    }
}

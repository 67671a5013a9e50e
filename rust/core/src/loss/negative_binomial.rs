//! Negative binomial regression with a log link, whose variance is `mean + dispersion * mean^2`.

use super::{Link, RowLoss};
use crate::linalg::elementary::softplus;

#[derive(Clone, Copy)]
pub(super) struct NegativeBinomial {
    /// One over the dispersion, and its logarithm.
    size: f64,
    log_size: f64,
}

impl NegativeBinomial {
    pub fn new(dispersion: f64) -> Self {
        Self { size: dispersion.recip(), log_size: -dispersion.ln() }
    }
}

impl RowLoss for NegativeBinomial {
    const LINK: Link = Link::Log;

    /// The least that a row can lose.
    fn prepare(self, y: f64) -> f64 {
        if y > 0.0 {
            y * (self.size / y).ln_1p() + self.size * (y / self.size).ln_1p()
        } else {
            0.0
        }
    }

    #[inline(always)]
    fn loss_and_residual(self, y: f64, least: f64, predictor: f64) -> (f64, f64) {
        let odds = predictor - self.log_size;
        let loss = y * softplus(-odds) + self.size * softplus(odds);
        (loss - least, y * Link::Logit.inverse(-odds) - self.size * Link::Logit.inverse(odds))
    }

    #[inline(always)]
    fn curvature(self, y: f64, predictor: f64) -> f64 {
        let odds = predictor - self.log_size;
        (y + self.size) * Link::Logit.inverse(odds) * Link::Logit.inverse(-odds)
    }
}

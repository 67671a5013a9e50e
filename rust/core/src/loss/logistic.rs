//! Logistic regression, for a y from 0 to 1.

use super::{Link, RowLoss};
use crate::linalg::elementary::{decay, ln_1p};

#[derive(Clone, Copy)]
pub(super) struct Logistic;

impl RowLoss for Logistic {
    const LINK: Link = Link::Logit;

    /// The entropy of y, which is the least that a row can lose.
    fn prepare(self, y: f64) -> f64 {
        if y > 0.0 && y < 1.0 { -y * y.ln() - (1.0 - y) * (-y).ln_1p() } else { 0.0 }
    }

    #[inline(always)]
    fn loss_and_residual(self, y: f64, entropy: f64, predictor: f64) -> (f64, f64) {
        let loss = ln_1p(decay(predictor.abs())) + (predictor.max(0.0) - y * predictor);
        (loss - entropy, y - Link::Logit.inverse(predictor))
    }

    #[inline(always)]
    fn curvature(self, _: f64, predictor: f64) -> f64 {
        let odds = decay(predictor.abs());
        odds / (1.0 + odds).powi(2)
    }
}

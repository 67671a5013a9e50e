//! Huber's loss (1964): half the squared error up to a threshold, and a straight line beyond it.

use super::row_wise::SECANT_SHARE;
use super::{Link, RowLoss};

#[derive(Clone, Copy)]
pub(super) struct Huber {
    pub threshold: f64,
}

impl RowLoss for Huber {
    const LINK: Link = Link::Identity;

    #[inline(always)]
    fn loss_and_residual(self, y: f64, _: f64, predictor: f64) -> (f64, f64) {
        let residual = (y - predictor).max(-self.threshold).min(self.threshold);
        (residual * ((y - predictor) - 0.5 * residual), residual)
    }

    #[inline(always)]
    fn curvature(self, y: f64, predictor: f64) -> f64 {
        let size = (y - predictor).abs();
        if size <= self.threshold { 1.0 } else { SECANT_SHARE * self.threshold / size }
    }
}

//! The check loss of a quantile, smoothed by a logistic kernel (Fernandes, Guerre and Horta, 2021).

use super::row_wise::SECANT_SHARE;
use super::{Link, RowLoss};
use crate::linalg::elementary::softplus;

#[derive(Clone, Copy)]
pub(super) struct Quantile {
    pub q: f64,
    pub bandwidth: f64,
}

impl RowLoss for Quantile {
    const LINK: Link = Link::Identity;

    #[inline(always)]
    fn loss_and_residual(self, y: f64, _: f64, predictor: f64) -> (f64, f64) {
        let excess = (predictor - y) * self.bandwidth.recip();
        let loss = self.bandwidth * (softplus(excess) - self.q * excess);
        (loss, self.q - Link::Logit.inverse(excess))
    }

    #[inline(always)]
    fn curvature(self, y: f64, predictor: f64) -> f64 {
        let excess = (predictor - y) * self.bandwidth.recip();
        let kernel = Link::Logit.inverse(excess) * Link::Logit.inverse(-excess);
        let secant = self.q.min(1.0 - self.q) / (excess.abs() + 4.0);
        kernel.max(SECANT_SHARE * secant) * self.bandwidth.recip()
    }
}

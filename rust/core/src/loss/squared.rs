//! Least squares.

use super::{Link, RowLoss};

#[derive(Clone, Copy)]
pub(super) struct Squared;

impl RowLoss for Squared {
    const LINK: Link = Link::Identity;
    const IS_QUADRATIC: bool = true;

    #[inline(always)]
    fn loss_and_residual(self, y: f64, _: f64, predictor: f64) -> (f64, f64) {
        (0.5 * (y - predictor).powi(2), y - predictor)
    }

    #[inline(always)]
    fn curvature(self, _: f64, _: f64) -> f64 {
        1.0
    }
}

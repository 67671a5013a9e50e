//! Poisson regression, for any y from 0 up.

use super::link::LARGEST_LOG_MEAN;
use super::{Link, RowLoss};

#[derive(Clone, Copy)]
pub(super) struct Poisson;

impl RowLoss for Poisson {
    const LINK: Link = Link::Log;

    fn prepare(self, y: f64) -> f64 {
        if y > 0.0 { y.ln() } else { 0.0 }
    }

    #[inline(always)]
    fn loss_and_residual(self, y: f64, log_y: f64, predictor: f64) -> (f64, f64) {
        let mean = Link::Log.inverse(predictor);
        (y * (log_y - predictor.min(LARGEST_LOG_MEAN)) - y + mean, y - mean)
    }

    #[inline(always)]
    fn curvature(self, _: f64, predictor: f64) -> f64 {
        Link::Log.inverse(predictor)
    }
}

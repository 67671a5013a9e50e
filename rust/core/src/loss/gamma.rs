//! Gamma regression with a log link, for a y above 0.

use super::{Link, RowLoss};

#[derive(Clone, Copy)]
pub(super) struct Gamma;

impl RowLoss for Gamma {
    const LINK: Link = Link::Log;

    fn prepare(self, y: f64) -> f64 {
        y.ln()
    }

    #[inline(always)]
    fn loss_and_residual(self, _: f64, log_y: f64, predictor: f64) -> (f64, f64) {
        let residual = Link::Log.inverse(log_y - predictor) - 1.0;
        (residual - (log_y - predictor), residual)
    }

    #[inline(always)]
    fn curvature(self, y: f64, predictor: f64) -> f64 {
        y * Link::Log.inverse(-predictor)
    }
}

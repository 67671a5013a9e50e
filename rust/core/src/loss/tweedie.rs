//! Tweedie regression with a log link, whose variance is the mean to a power between 1 and 2.

use super::{Link, RowLoss};

#[derive(Clone, Copy)]
pub(super) struct Tweedie {
    pub power: f64,
}

impl Tweedie {
    /// `y * mean ** (1 - power)` and `mean ** (2 - power)`
    #[inline(always)]
    fn parts(self, y: f64, predictor: f64) -> (f64, f64) {
        let raised = |power: f64| Link::Log.inverse(power * predictor);
        (y * raised(1.0 - self.power), raised(2.0 - self.power))
    }
}

impl RowLoss for Tweedie {
    const LINK: Link = Link::Log;

    fn prepare(self, y: f64) -> f64 {
        if y > 0.0 { y.powf(2.0 - self.power) } else { 0.0 }
    }

    #[inline(always)]
    fn loss_and_residual(self, y: f64, raised_y: f64, predictor: f64) -> (f64, f64) {
        let (observed, expected) = self.parts(y, predictor);
        let shares = ((self.power - 1.0).recip(), (2.0 - self.power).recip());
        (shares.0 * (observed - raised_y) + shares.1 * (expected - raised_y), observed - expected)
    }

    #[inline(always)]
    fn curvature(self, y: f64, predictor: f64) -> f64 {
        let (observed, expected) = self.parts(y, predictor);
        (self.power - 1.0) * observed + (2.0 - self.power) * expected
    }
}

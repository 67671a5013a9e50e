//! The losses, each with its canonical link.

use crate::linalg::elementary::{decay, ln_1p};
use crate::linalg::vectorised;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Family {
    LeastSquares,
    Logistic,
    Poisson,
}

#[derive(Clone, Copy)]
pub struct Response<'a> {
    pub family: Family,
    pub y: &'a [f64],
    pub offset: Option<&'a [f64]>,
}

impl Response<'_> {
    pub fn offset(&self, row: usize) -> f64 {
        self.offset.map_or(0.0, |offset| offset[row])
    }
}

/// Keeps a held-out prediction finite, and with it the fold's loss.
const LARGEST_LOG_MEAN: f64 = 300.0;

impl Family {
    /// The linear predictors that would fit `y` exactly, as far as [`Self::deviances`] needs them.
    pub fn saturated(self, y: &[f64]) -> Vec<f64> {
        y.iter().map(|&y| if self == Self::Poisson { self.link(y) } else { y }).collect()
    }

    /// Turns linear predictors into means, and writes the deviance of each y from its mean.
    pub fn deviances(self, [y, saturated]: [&[f64]; 2], etas: &mut [f64], out: &mut [f64]) {
        let rows = etas.iter_mut().zip(out).zip(y.iter().zip(saturated));
        vectorised(
            #[inline(always)]
            || match self {
                Self::LeastSquares => {
                    for ((eta, out), (y, _)) in rows {
                        *out = (y - *eta).powi(2);
                    }
                }
                Self::Logistic => {
                    for ((eta, out), (y, _)) in rows {
                        let odds = decay(eta.abs());
                        *out = 2.0 * (ln_1p(odds) + (eta.max(0.0) - y * *eta));
                        *eta = if *eta > 0.0 { 1.0 } else { odds } / (1.0 + odds);
                    }
                }
                Self::Poisson => {
                    for ((eta, out), (y, log)) in rows {
                        let capped = eta.min(LARGEST_LOG_MEAN);
                        *eta = decay(-capped);
                        *out = 2.0 * (y * (log - capped) - y + *eta);
                    }
                }
            },
        );
    }

    pub fn variance(self, mean: f64) -> f64 {
        match self {
            Self::LeastSquares => 1.0,
            Self::Logistic => mean * (1.0 - mean),
            Self::Poisson => mean,
        }
    }

    /// The linear predictor that gives `mean`, kept finite where no finite one does.
    pub fn link(self, mean: f64) -> f64 {
        match self {
            Self::LeastSquares => mean,
            Self::Logistic => (mean / (1.0 - mean)).ln().clamp(-36.0, 36.0),
            Self::Poisson => mean.ln().max(-LARGEST_LOG_MEAN),
        }
    }
}

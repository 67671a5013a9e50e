//! Proves most scans unnecessary.
//!
//! The gradient is linear in the residual. Write the residual as a combination of the last few
//! that were scanned, plus a remainder. The same combination of their gradients is then within the
//! remainder's norm of the true gradient of every standardised term, by Cauchy and Schwarz.

use std::collections::VecDeque;

use crate::linalg::vector::{dot, update};
use crate::linalg::{solve_small, vectorised};

const ANCHORS: usize = 4;
/// The error of keeping and combining gradients in single precision, per unit of norm.
const STORAGE_ERROR: f64 = 4e-7;

struct Anchor {
    residual: Vec<f64>,
    gradient: Vec<f32>,
    /// How far `gradient` may be from the truth.
    error: f64,
    /// Its residual's products with its own and those of the anchors before it, the latest first.
    products: Vec<f64>,
}

/// Residuals and gradients are in units of the null model's residuals.
pub struct Bound {
    /// Turns a weighted residual into one whose plain norm is the weighted norm of the errors.
    metric: Vec<f64>,
    anchors: VecDeque<Anchor>,
}

impl Bound {
    pub fn new(weights: &[f64], spread: f64) -> Self {
        let scale =
            |&weight: &f64| if weight > 0.0 { (weight.sqrt() * spread).recip() } else { 0.0 };
        Self { metric: weights.iter().map(scale).collect(), anchors: VecDeque::new() }
    }

    fn measured(&self, residual: &[f64]) -> Vec<f64> {
        residual.iter().zip(&self.metric).map(|(value, scale)| value * scale).collect()
    }

    /// Remembers a scan whose error is `error` per unit of norm. Returns the error in all.
    pub fn add(&mut self, residual: &[f64], gradient: &[f32], error: f64) -> f64 {
        let residual = self.measured(residual);
        let error = (error + STORAGE_ERROR) * dot(&residual, &residual).sqrt();
        let oldest = if self.anchors.len() == ANCHORS { self.anchors.pop_front() } else { None };
        let mut kept = oldest.map(|anchor| anchor.gradient).unwrap_or_default();
        gradient.clone_into(&mut kept);
        let others = self.anchors.iter().rev().map(|own| &own.residual);
        let products =
            [&residual].into_iter().chain(others).map(|own| dot(own, &residual)).collect();
        self.anchors.push_back(Anchor { residual, gradient: kept, error, products });
        error
    }

    /// Writes an estimate of the gradient at `residual`, and returns how far off it may be.
    pub fn estimate(&self, residual: &[f64], out: &mut [f32]) -> f64 {
        let mut remainder = self.measured(residual);
        let (mut matrix, mut right) = ([[0.0; ANCHORS]; ANCHORS], [0.0; ANCHORS]);
        for (i, anchor) in self.anchors.iter().enumerate() {
            for (j, &product) in (0..=i).rev().zip(&anchor.products) {
                (matrix[i][j], matrix[j][i]) = (product, product);
            }
            matrix[i][i] += anchor.error.powi(2);
            right[i] = dot(&anchor.residual, &remainder);
        }
        (0..ANCHORS).for_each(|i| matrix[i][i] += f64::MIN_POSITIVE);
        let shares = solve_small(matrix, right).map(|share| share as f32);
        let weights = shares.map(f64::from);
        let error: f64 =
            self.anchors.iter().zip(weights).map(|(own, share)| share.abs() * own.error).sum();
        let anchor = |k: usize| &self.anchors[k.min(self.anchors.len() - 1)];
        let residuals = std::array::from_fn(|k| &anchor(k).residual[..]);
        update(&mut remainder, residuals, move |rest, [a, b, c, d]| {
            rest - ((weights[0] * a + weights[1] * b) + (weights[2] * c + weights[3] * d))
        });
        let [a, b, c, d] = std::array::from_fn(|k| &anchor(k).gradient[..out.len()]);
        vectorised(
            #[inline(always)]
            move || {
                for (out, ((a, b), (c, d))) in
                    out.iter_mut().zip(a.iter().zip(b).zip(c.iter().zip(d)))
                {
                    *out = (shares[0] * a + shares[1] * b) + (shares[2] * c + shares[3] * d);
                }
            },
        );
        let margin = error + dot(&remainder, &remainder).sqrt();
        if margin.is_finite() { margin } else { f64::INFINITY }
    }
}

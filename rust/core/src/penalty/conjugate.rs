//! Preconditioned conjugate gradients, in Polak and Ribière's form, which restarts by itself when
//! the objective is not quadratic.

use crate::linalg::Cholesky;
use crate::linalg::vector::{add_scaled, dot};

/// A direction, the gradient that it came from, and that gradient's product with its preconditioned self.
pub struct Conjugate {
    pub direction: Vec<f64>,
    gradient: Vec<f64>,
    progress: f64,
}

impl Conjugate {
    /// The direction that follows `last`. `None` if the factor can make nothing of this gradient.
    pub fn after(last: Option<Self>, factor: &Cholesky, gradient: Vec<f64>) -> Option<Self> {
        let mut direction = factor.solve(&gradient);
        let progress = dot(&direction, &gradient);
        if let Some(last) = last {
            let momentum = (progress - dot(&direction, &last.gradient)) / last.progress;
            add_scaled(&mut direction, momentum.max(0.0), &last.direction);
        }
        (progress > 0.0).then_some(Self { direction, gradient, progress })
    }
}

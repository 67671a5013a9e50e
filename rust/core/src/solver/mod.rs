//! The path solver.
//!
//! A [`Fit`] follows one sample down the alphas. At each it solves the problem on a working set,
//! proves that no other term should enter or admits those that should, and records a
//! [`Solution`]. A [`Batch`] lets up to eight fits share their passes over the design.

mod batch;
mod blocks;
mod bound;
mod chain;
mod conjugate;
mod coupled;
mod fit;
mod glm;
mod lane_data;
mod newton;
mod refit;
mod root;
mod screen;
mod sweeps;
mod working_set;

pub use batch::Batch;
pub use fit::{Fit, hidden_alphas};

use crate::penalty::Shape;

#[derive(Clone, Copy)]
pub struct Settings {
    pub shape: Shape,
    /// Whether the loss is the root of the mean squared error.
    pub square_root: bool,
    pub standardize: bool,
    /// Whether solutions are unpenalised refits of the selected terms.
    pub post: bool,
    pub tolerance: f64,
    /// The most sweeps and Newton steps at one alpha.
    pub max_iterations: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shape: Shape::LASSO,
            square_root: false,
            standardize: true,
            post: false,
            tolerance: 1e-4,
            max_iterations: 10_000,
        }
    }
}

/// The fit at one alpha, in the units of the terms.
#[derive(Clone, Debug, Default)]
pub struct Solution {
    /// The terms whose coefficient is not 0, in no order, and those coefficients.
    pub terms: Vec<usize>,
    pub coefs: Vec<f64>,
    pub intercept: f64,
    /// The mean squared error, or the mean deviance, on the rows that were fitted.
    pub loss: f64,
    /// The worst violation of optimality over all terms, as a share of the penalty.
    pub kkt: f64,
    pub iterations: usize,
    /// Whether a square-root fit interpolates, so that its sigma was held at a floor.
    pub saturated: bool,
}

//! Losses. Each is half a deviance, as a function of the linear predictor.
//!
//! The *residual* is minus the loss's slope in the linear predictor, times the row's weight, and
//! the *curvature* is its second derivative. With several outputs, a vector over the rows holds
//! one output after another.

mod gamma;
mod link;
mod logistic;
mod metric;
mod poisson;
mod row_wise;
mod squared;

use std::sync::Arc;

pub use link::Link;
pub use metric::Metric;
use row_wise::{RowLoss, RowWise};

use crate::linalg::vector::multiply;
use crate::{Error, Result};

/// The loss that Python calls `name`.
pub fn named(name: &str, parameters: &[f64]) -> Result<Arc<dyn Loss>> {
    Ok(match (name, parameters) {
        ("squared", []) => Arc::new(RowWise(squared::Squared)),
        ("logistic", []) => Arc::new(RowWise(logistic::Logistic)),
        ("poisson", []) => Arc::new(RowWise(poisson::Poisson)),
        ("gamma", []) => Arc::new(RowWise(gamma::Gamma)),
        _ => return Err(Error::Invalid("the engine has no such loss")),
    })
}

pub trait Loss: Send + Sync {
    fn n_outputs(&self) -> usize {
        1
    }

    /// Whether it is a fixed quadratic form in y less the linear predictor.
    fn is_quadratic(&self) -> bool;

    /// Whether it is a sum over the rows, so that blocks of them can be evaluated apart.
    fn is_row_wise(&self) -> bool {
        true
    }

    /// Whether a constant added to the linear predictor changes nothing.
    fn absorbs_intercept(&self) -> bool {
        false
    }

    fn link(&self) -> Link;

    /// Where to start, given the mean and standard deviation of each column of y.
    fn start(&self, means: &[f64], deviations: &[f64]) -> Start;

    /// The loss on rows that have these responses.
    fn given(&self, y: &[f64]) -> Box<dyn Objective>;
}

/// A fit with no terms, and the sizes that make tolerances free of units.
pub struct Start {
    /// One for each output; infinite if y leaves no finite one.
    pub intercepts: Vec<f64>,
    /// The size of a residual there, which no standardised term's gradient exceeds by much.
    pub spread: f64,
    pub curvature: f64,
}

pub trait Objective: Send + Sync {
    /// Writes the residual, and returns the weighted sum of the losses.
    fn evaluate(&self, weights: &[f64], predictor: &[f64], residual: &mut [f64]) -> f64;

    /// A row counts as having at least the curvature `floor`.
    fn curvature(&self, weights: &Arc<Vec<f64>>, predictor: &[f64], floor: f64) -> Curvature;

    /// The fixed effects that the loss adds to this linear predictor, if it fits any itself.
    fn effects(&self, _weights: &[f64], _predictor: &[f64]) -> Result<Vec<f64>> {
        Ok(Vec::new())
    }
}

/// Takes an output and a vector over the rows, and writes their image in every output.
pub type Operator = dyn Fn(usize, &[f64], &mut [f64]) + Send + Sync;

/// The Hessian of the weighted loss in the linear predictor.
#[derive(Clone)]
pub enum Curvature {
    /// The same for each output, and 0 between outputs.
    Diagonal(Arc<Vec<f64>>),
    Operator(Arc<Operator>),
}

impl Curvature {
    /// `values[:] = H @ values`, for a loss that does not couple its outputs.
    pub fn apply(&self, values: &mut [f64]) {
        match self {
            Self::Diagonal(weights) => multiply(values, weights),
            Self::Operator(operator) => operator(0, &Vec::from(&*values), values),
        }
    }
}

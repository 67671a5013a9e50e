//! Losses. Each is half a deviance, as a function of the linear predictor.
//!
//! The *residual* is minus the loss's slope in the linear predictor, times the row's weight, and
//! the *curvature* is its second derivative. With several outputs, a vector over the rows holds
//! one output after another.

mod cox;
mod gamma;
mod huber;
mod link;
mod logistic;
mod metric;
mod multinomial;
mod negative_binomial;
mod poisson;
mod quantile;
mod risk_sets;
mod row_wise;
mod squared;
mod tweedie;

use std::sync::Arc;

pub use cox::Cox;
pub use link::Link;
pub use metric::Metric;
pub use risk_sets::RiskSets;
use row_wise::{RowLoss, row_wise};

use crate::linalg::vector::multiply;
use crate::{Error, Result};

/// The loss that Python calls `name`.
pub fn named(name: &str, parameters: &[f64]) -> Result<Arc<dyn Loss>> {
    Ok(match (name, parameters) {
        ("squared", &[n_outputs]) => row_wise(squared::Squared, n_outputs as usize),
        ("logistic", []) => row_wise(logistic::Logistic, 1),
        ("logistic", &[count]) => Arc::new(multinomial::Multinomial { n_classes: count as usize }),
        ("poisson", []) | ("tweedie", [1.0]) | ("negative binomial", [0.0]) => {
            row_wise(poisson::Poisson, 1)
        }
        ("gamma", []) | ("tweedie", [2.0]) => row_wise(gamma::Gamma, 1),
        ("tweedie", &[power]) => row_wise(tweedie::Tweedie { power }, 1),
        ("negative binomial", &[dispersion]) => {
            row_wise(negative_binomial::NegativeBinomial::new(dispersion), 1)
        }
        ("huber", &[threshold]) => row_wise(huber::Huber { threshold }, 1),
        ("quantile", &[q, bandwidth]) => row_wise(quantile::Quantile { q, bandwidth }, 1),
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

    /// Whether the range of y says what range a sane linear predictor has.
    fn limits_predictions(&self) -> bool {
        true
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
    /// The natural size of a change in the linear predictor.
    pub unit: f64,
    /// How far a gradient moves with the last digit of an intercept, if that can matter.
    pub rounding: f64,
}

impl Start {
    /// For a linear predictor that is a logarithm, and so has no units.
    fn on_link_scale(intercepts: Vec<f64>, spread: f64, curvature: f64) -> Self {
        Self { intercepts, spread, curvature, unit: (spread / curvature).max(1.0), rounding: 0.0 }
    }

    fn least_squares(means: &[f64], deviations: &[f64]) -> Self {
        let spread = deviations.iter().copied().fold(0.0, f64::hypot);
        Self { intercepts: means.to_vec(), spread, curvature: 1.0, unit: spread, rounding: 0.0 }
    }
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

/// Takes a vector over the rows, and writes its image.
pub type Operator = dyn Fn(&[f64], &mut [f64]) + Send + Sync;

/// The Hessian of the weighted loss in the linear predictor.
#[derive(Clone)]
pub enum Curvature {
    /// The same for each output, and 0 between outputs.
    Diagonal(Arc<Vec<f64>>),
    /// Gives the diagonal between any two outputs.
    Coupled(Arc<dyn Fn(usize, usize) -> Vec<f64> + Send + Sync>),
    /// For a loss that couples rows, and perhaps a diagonal that is nowhere less curved.
    Operator { multiply: Arc<Operator>, bound: Option<Arc<Vec<f64>>> },
}

impl Curvature {
    /// `values[:] = H @ values`, for one output.
    pub fn apply(&self, values: &mut [f64]) {
        match self {
            Self::Diagonal(weights) => multiply(values, weights),
            Self::Coupled(between) => multiply(values, &between(0, 0)),
            Self::Operator { multiply, .. } => multiply(&Vec::from(&*values), values),
        }
    }

    /// Its block for two outputs, unless that is 0.
    pub fn between(&self, first: usize, second: usize) -> Option<Self> {
        match self {
            Self::Coupled(between) => Some(Self::Diagonal(between(first, second).into())),
            _ => (first == second).then(|| self.clone()),
        }
    }

    /// What a quadratic model that couples nothing would take for one output.
    pub fn diagonal(&self, output: usize) -> Option<Arc<Vec<f64>>> {
        match self {
            Self::Diagonal(weights) => Some(Arc::clone(weights)),
            Self::Coupled(between) => Some(between(output, output).into()),
            Self::Operator { bound, .. } => bound.clone(),
        }
    }
}

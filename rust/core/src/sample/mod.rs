//! A sample: the design and the response under one set of row weights, such as a training fold.
//!
//! The solver sees its terms centred and divided by their standard deviation. "Gradient" means
//! the covariance of such a term with the residual, which is minus the slope of the loss.

mod family;
mod moments;
mod rows;
mod scales;
mod summary;
mod weighting;

pub use family::{Family, Response};
pub use moments::Moments;
pub use rows::RowSample;
pub use scales::Scales;
pub use summary::MomentSample;
pub use weighting::{Centring, Weighting};

use crate::Result;
use crate::linalg::Gram;

/// Both kinds keep their own data on each term of the working set, in the order of admission.
#[derive(Clone)]
pub enum Sample<'a> {
    Rows(Box<RowSample<'a>>),
    /// Least squares on tall data, which never looks at a row again.
    Moments(MomentSample<'a>),
}

macro_rules! either {
    ($self:ident, $sample:ident => $body:expr) => {
        match $self {
            Sample::Rows($sample) => $body,
            Sample::Moments($sample) => $body,
        }
    };
}

impl Sample<'_> {
    /// One over each term's standard deviation; 0 for a constant term.
    pub fn inverse_scales(&self) -> &[f64] {
        either!(self, sample => &sample.inverse_scales)
    }

    /// The standard deviation of the response, which is the unit of every gradient.
    pub fn spread(&self) -> f64 {
        either!(self, sample => sample.spread)
    }

    /// About the size of a standardised coefficient that explains all of the response.
    pub fn natural_size(&self) -> f64 {
        if matches!(self, Self::Rows(rows) if !rows.is_linear()) { 1.0 } else { self.spread() }
    }

    /// The loss at the last evaluation: half the mean squared error, or half the mean deviance.
    pub fn loss(&self) -> f64 {
        either!(self, sample => sample.loss)
    }

    pub fn admit(&mut self, terms: &[usize]) {
        either!(self, sample => sample.admit(terms));
    }

    /// Moves to `coefs`, from scratch, and returns the gradient of the working set.
    pub fn evaluate(&mut self, coefs: &[f64]) -> Result<Vec<f64>> {
        either!(self, sample => sample.evaluate(coefs))
    }

    /// The gradient of any terms at the last evaluation.
    pub fn gradient_of(&self, terms: &[usize]) -> Result<Vec<f64>> {
        either!(self, sample => sample.gradient_of(terms))
    }

    /// Grows `gram` to cover the working set.
    pub fn extend(&mut self, gram: &mut Gram) -> Result<()> {
        either!(self, sample => sample.extend(gram))
    }

    /// The intercept in the units of the uncentred terms.
    pub fn intercept(&self, coefs: &[f64]) -> f64 {
        either!(self, sample => sample.intercept(coefs))
    }
}

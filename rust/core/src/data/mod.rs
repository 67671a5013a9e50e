//! What the solver may ask about one sample, wherever its rows are.
//!
//! There are three kinds of [`Data`]: rows in memory, the moments of all terms, and a stream. A
//! question that needs a pass over the rows is awaited, so that one pass can serve many samples.
//! The solver sees each term centred and divided by its standard deviation.

mod absorbed_counts;
mod covariances;
mod effects;
mod elimination;
mod from_moments;
mod held_out;
mod in_memory;
mod scales;
mod screen;
mod solution;
mod source;
mod streamed;
mod weighting;

use std::sync::Arc;

pub use absorbed_counts::AbsorbedCounts;
pub use covariances::Covariances;
pub use effects::FixedEffects;
pub use from_moments::FromMoments;
pub use held_out::{Scorer, held_out_predictors, score};
pub use in_memory::InMemory;
pub use scales::{Scales, Standardisation};
pub use screen::{Check, Survey};
pub use solution::{Solution, predictors};
pub use source::{Sample, Source};
pub use streamed::Streamed;
pub use weighting::Weighting;

use crate::Result;
use crate::linalg::Gram;
use crate::penalty::{Shape, Task, TermPenalty};

pub trait Answer<T>: Future<Output = Result<T>> + Send {}
impl<T, F: Future<Output = Result<T>> + Send> Answer<T> for F {}

/// Answers the samples of a batch that are waiting, in one pass.
pub type Pass<'a> = Arc<dyn Fn() -> Result<()> + Send + Sync + 'a>;

/// The solution on the working set at one alpha, yet to be checked against the other terms.
#[derive(Clone)]
pub struct Trial {
    pub alpha: f64,
    pub coefs: Vec<f64>,
    pub loss: f64,
    pub violation: f64,
    pub iterations: usize,
    /// Whether the loss and the violation rest on single precision, and are yet to be confirmed.
    pub is_rough: bool,
}

/// Standardised terms this near differ by rounding alone.
const TWINS_GAP: f64 = 1e-13;

/// A rough point, measured exactly.
pub struct Measured {
    pub loss: f64,
    pub gradient: Vec<f64>,
    /// No term's gradient at its rough residual is further from the truth than this.
    pub drift: f64,
}

/// Coefficients and gradients have an entry for each *slot* of the working set. Terms are numbered
/// as in [`crate::block::Columns`].
pub trait Data: Send + Sync {
    /// Whatever fixes the Hessian at one point.
    type Curvature: Send + Sync;

    fn standardisation(&self) -> &Standardisation;

    /// What is subtracted from the term in each slot.
    fn centres(&self) -> &[f64];

    /// How many alphas to solve before checking them, which is many if a pass is costly.
    fn lookahead(&self) -> usize {
        1
    }

    /// Says whether, from now on, points and Hessians need only a few digits. Returns whether they
    /// will have no more.
    fn allow_rough(&mut self, _is_allowed: bool) -> bool {
        false
    }

    /// Keeps the residual of the present point, which is rough, for [`Self::measure`].
    fn remember(&mut self) {}

    /// Measures and forgets the points that were remembered. The last becomes the present point.
    fn measure(&mut self, _points: &[&[f64]]) -> Result<Vec<Measured>> {
        Ok(Vec::new())
    }

    /// Whether two slots have the same standardised column, or opposite ones, if that is known.
    fn are_twins(&self, _slots: [usize; 2]) -> bool {
        false
    }

    /// How many gradients of the working set cost as much as one alpha's work on its Hessian.
    /// Dense columns are too alike for gradient steps, unless that Hessian `is_costly`.
    fn gradients_per_newton_step(&self, _is_costly: bool) -> usize {
        0
    }

    /// Adds slots, and returns their gradient at the present point.
    fn admit(&mut self, terms: &[usize]) -> impl Answer<Vec<f64>>;

    /// Makes `coefs` the present point, and returns the loss there.
    fn move_to(&mut self, coefs: &[f64]) -> impl Answer<f64>;

    /// The gradient at the present point.
    fn gradient(&mut self) -> impl Answer<Vec<f64>>;

    /// The curvature at the present point.
    fn curvature(&self) -> Self::Curvature;

    /// Grows `hessian` to cover all slots or, for a quadratic loss, their distinct terms.
    fn extend(&mut self, hessian: &mut Gram, at: &Self::Curvature) -> impl Answer<()>;

    /// If that is cheaper than a Hessian, minimises the quadratic model at the present point,
    /// `coefs`, in some way of its own, which is by residual updates only if it `may_sweep`.
    /// Returns the result and the steps taken.
    fn descend(
        &mut self,
        _: Shape,
        _: Task,
        _coefs: &[f64],
        _may_sweep: bool,
    ) -> impl Answer<Option<(Vec<f64>, usize)>> {
        async { Ok(None) }
    }

    /// Looks at all terms from the present point, which is the null model, and from then on keeps
    /// watch on those outside the working set. `inspect` gets their gradient.
    fn survey(
        &mut self,
        penalty: &TermPenalty,
        inspect: impl FnOnce(&[f64]) -> Option<f64> + Send,
    ) -> impl Answer<Survey>;

    /// About `limit` terms at most that are likely to have entered by `alpha`.
    fn likely(&self, penalty: &TermPenalty, alpha: f64, limit: usize) -> Vec<usize>;

    /// Checks every term outside the working set at each trial, the last of which is the present
    /// point. Each check lists about `limit` violators at most.
    fn check(
        &mut self,
        penalty: &TermPenalty,
        trials: &[Trial],
        limit: usize,
    ) -> impl Answer<Vec<Check>>;
}

//! Paths on all rows and on training folds, and the held-out losses that choose among alphas.

mod batch;
mod driver;
mod grid;

pub use driver::fit_paths;
pub use grid::{Curve, Grid, argmin};

use crate::data::Solution;
use crate::penalty::{Penalty, TermOptions};
use crate::solver::Settings;

#[derive(Clone)]
pub struct Job<'a> {
    pub penalty: &'a dyn Penalty,
    /// For the fit on all rows.
    pub options: TermOptions<'a>,
    /// Penalty factors for each fold, where they were learnt from its rows; else empty.
    pub fold_factors: &'a [&'a [f64]],
    pub settings: Settings,
    pub grid: Grid<'a>,
    /// Whether to return the folds' solutions as well.
    pub keep_folds: bool,
}

impl<'a> Job<'a> {
    /// Standardised terms, and the automatic grid.
    pub fn new(penalty: &'a dyn Penalty) -> Self {
        Self {
            penalty,
            options: TermOptions { standardize: true, ..TermOptions::default() },
            fold_factors: &[],
            settings: Settings::default(),
            grid: Grid::Automatic { max_terms: usize::MAX, n_unlisted: 0 },
            keep_folds: false,
        }
    }
}

/// What became of one sample.
#[derive(Default)]
pub struct Track {
    /// Empty for a fold, unless the job keeps them.
    pub solutions: Vec<Solution>,
    /// The violation and the training loss at each alpha.
    pub kkt: Vec<f64>,
    pub training_losses: Vec<f64>,
    /// A fold's mean held-out loss at each alpha, and the weight of the rows that were scored.
    pub losses: Vec<f64>,
    pub weight: f64,
    /// The unpenalised terms that separate its rows, if it has no fit; none stands for the intercept.
    pub separating: Option<Vec<usize>>,
    /// For all rows: the standard deviation of each term that `solutions` use, in order.
    pub deviations: Vec<f64>,
}

impl Track {
    fn truncate(&mut self, count: usize) {
        self.solutions.truncate(count);
        for values in [&mut self.kkt, &mut self.training_losses, &mut self.losses] {
            values.truncate(count);
        }
    }
}

pub struct Outcome {
    pub alphas: Vec<f64>,
    pub folds: Vec<Track>,
    pub all_rows: Track,
}

//! Paths on all rows and on training folds, and the held-out losses that choose among alphas.

mod driver;
mod grid;
mod held_out;
mod source;

pub use driver::{Outcome, Track, fit_paths};
pub use grid::{AutomaticGrid, Curve, Grid, Point};
pub use source::{Data, Source, Split};

use crate::penalty::TermOptions;
use crate::solver::Settings;

pub struct Job<'a> {
    pub settings: Settings,
    pub grid: Grid,
    /// For the fit on all rows.
    pub options: TermOptions<'a>,
    /// Penalty factors for each fold, where they were learnt from its rows; else empty.
    pub fold_factors: Vec<&'a [f64]>,
    /// Whether to return the folds' solutions as well.
    pub keep_folds: bool,
}

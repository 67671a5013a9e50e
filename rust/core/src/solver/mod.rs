//! The path solver, which sees only a penalty and the [`crate::data::Data`] of one sample.
//!
//! It follows the alphas with warm starts and a growing working set, as glmnet does (Friedman,
//! Hastie and Tibshirani, 2010). Each working set is solved by proximal Newton steps (Lee, Sun and
//! Saunders, 2014), and each solution is then checked against all other terms.

mod confirm;
mod newton;
mod null_model;
mod path;
mod refit;
mod root;
mod spectral;
mod twins;
mod working_set;

pub use null_model::Separation;
pub use path::{NON_CONVEX_STEP, Path};

#[derive(Clone, Copy)]
pub struct Settings {
    /// Whether the loss is the root of the mean squared error.
    pub square_root: bool,
    /// Whether solutions are unpenalised refits of the selected terms.
    pub post: bool,
    pub tolerance: f64,
    /// The most sweeps and Newton steps at one alpha.
    pub max_iterations: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { square_root: false, post: false, tolerance: 1e-4, max_iterations: 10_000 }
    }
}

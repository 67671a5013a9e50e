//! Penalties, and the minimisation of a quadratic plus each of them.
//!
//! A penalty acts on `t = unit * |coef|`, with strength `a = alpha * factor`. Coefficients are
//! those of the standardised terms, and a *gradient* is minus the slope of the loss. A *violation*
//! is how far a point is from optimal, as a multiple of what the tolerance allows.

mod border;
mod conjugate;
mod fused;
mod group;
mod group_descent;
mod group_sweeps;
mod outputs;
mod separable;
mod shape;
mod terms;

pub use fused::Fused;
pub use group::Groups;
pub use outputs::Distinct;
pub use shape::{Piece, Shape};
pub use terms::{Coordinate, TermOptions, TermPenalty, Tolerance, settle};

use crate::Result;
use crate::linalg::Gram;

/// The coefficients of a working set, each in its slot, at one alpha.
#[derive(Clone, Copy)]
pub struct Slots<'a> {
    pub alpha: f64,
    pub coordinates: &'a [Coordinate],
    /// How far each gradient may be from the penalty's slope.
    pub tolerances: &'a [f64],
}

/// Coefficients, and the gradient at them.
pub type Point<'a> = (&'a mut [f64], &'a mut [f64]);

pub trait Penalty: Send + Sync {
    /// The penalty on a coefficient that is tied to no other.
    fn shape(&self) -> Shape {
        Shape::LASSO
    }

    fn ties(&self) -> Ties<'_>;

    /// The gradient at which a coefficient leaves 0.
    fn entry(&self, coordinate: &Coordinate, alpha: f64) -> f64 {
        self.shape().entry(coordinate, alpha)
    }

    fn value(&self, slots: Slots, coefs: &[f64]) -> f64;

    /// The worst violation among the slots.
    fn violation(&self, slots: Slots, coefs: &[f64], gradient: &[f64]) -> f64;

    /// Moves `targets` to the minimum of half their squared distance plus `length` times the
    /// penalty. Returns whether it can.
    fn shrink(&self, _: Slots, _length: f64, _targets: &mut [f64]) -> bool {
        false
    }

    /// The least alpha at which the null model stands, given its slots, their coefficients, and
    /// the gradient of all terms there. `None` if that follows from each term's own entry.
    fn alpha_max(&self, _: &TermPenalty, _: Slots, _: &[f64], _: &[f64]) -> Option<f64> {
        None
    }

    /// Undoes the rounding of a change to the terms' own units: a coefficient that was at one of
    /// its `bounds`, or equal to its neighbour, is so again.
    fn settle(&self, coefs: &mut [f64], bounds: &[(f64, f64)]) {
        coefs.iter_mut().zip(bounds).for_each(|(coef, &bounds)| *coef = settle(*coef, bounds));
    }

    fn minimiser(&self) -> Box<dyn Minimiser + '_>;
}

/// Which coefficients must be in a working set together.
#[derive(Clone, Copy)]
pub enum Ties<'a> {
    None,
    Groups(&'a Groups),
    All,
}

/// Minimises quadratic models, and keeps what it has factorised of their Hessian, which only grows.
pub trait Minimiser: Send + Sync {
    /// Moves `point` until its violation is within `task.goal`. Returns the sweeps and steps taken,
    /// which stop soon after `task.budget`.
    fn minimise(&mut self, hessian: &Gram, task: Task, point: Point) -> Result<usize>;
}

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub slots: Slots<'a>,
    /// Where the path seems to lead, for a method that gains from trying it.
    pub guess: Option<&'a [f64]>,
    pub goal: f64,
    pub budget: usize,
}

//! A working set in single precision, which follows the present point by its changes.
//!
//! Its errors are relative to those changes, so they are far too small to mislead a Newton step.
//! No solution is accepted until the exact columns have confirmed it.

use crate::Result;
use crate::block::Columns;
use crate::design::{Column, Design};
use crate::linalg::vector::{add_scaled, multiply, update};
use crate::runtime::{pieces, spread, task_size};

/// Smaller working sets stay in cache anyway, and larger ones would take too much memory.
const CELLS: std::ops::Range<usize> = 1 << 16..1 << 26;
/// Rounding could leave a rough Hessian indefinite, so its diagonal is raised by this share.
pub const RIDGE: f64 = 2e-6;

pub struct Rough<'a> {
    pub columns: Columns<'a>,
    n_dense: usize,
    /// The coefficients at the present point; and a residual, with its gradient.
    pub coefs: Vec<f64>,
    pub known: Option<(Vec<f64>, Vec<f64>)>,
    /// The residuals of points that are yet to be confirmed.
    pub remembered: Vec<Vec<f64>>,
}

impl<'a> Rough<'a> {
    pub fn new(design: &'a Design<'a>, n_outputs: usize) -> Self {
        Self {
            columns: Columns::new(design, n_outputs),
            n_dense: 0,
            coefs: Vec::new(),
            known: None,
            remembered: Vec::new(),
        }
    }

    /// Copies the slots that it lacks, if there is enough to gain. Returns whether there is.
    pub fn follow(
        &mut self,
        design: &Design,
        exact: &Columns<'a>,
        slots: (&[usize], &[f64]),
    ) -> bool {
        let is_dense = |slot: usize| matches!(exact.get(slot).column, Column::Dense(_));
        let new = self.columns.size()..exact.size();
        let n_dense = self.n_dense + new.clone().filter(|&slot| is_dense(slot)).count();
        if n_dense < 8 || !CELLS.contains(&(n_dense * design.n_rows())) {
            return false;
        }
        let copy = |slot: usize| {
            let (term, own) = (slots.0[slot] % design.n_terms().max(1), exact.get(slot));
            let copy = is_dense(slot).then(|| design.rough(term, own, slots.1[slot].recip()));
            copy.flatten().unwrap_or_else(|| own.clone())
        };
        let tasks = pieces(new.len(), task_size(4 * design.n_rows())).collect();
        let copies =
            spread(tasks, |some| Vec::from_iter(some.map(|place| copy(new.start + place))));
        for (slot, copy) in new.zip(copies.into_iter().flatten()) {
            self.columns.push(slots.0[slot], |_| copy);
        }
        self.n_dense = n_dense;
        true
    }

    /// Moves the linear predictor from the present point to `coefs`.
    pub fn shift(&self, coefs: &[f64], scales: &[f64], predictor: &mut [f64]) -> Result<()> {
        let mut changes = coefs.to_vec();
        add_scaled(&mut changes[..self.coefs.len()], -1.0, &self.coefs);
        multiply(&mut changes, scales);
        self.columns.add_combination(&changes, predictor)
    }

    /// The gradient at `residual`, which is then the known one, unless none is known for all slots.
    pub fn gradient(&mut self, residual: &[f64], scales: &[f64]) -> Result<Option<Vec<f64>>> {
        let Some((known, gradient)) = self.known.as_mut().filter(|own| own.1.len() == scales.len())
        else {
            return Ok(None);
        };
        add_scaled(known, -1.0, residual);
        let falls = self.columns.dots(0, known)?;
        update(gradient, [&falls, scales], |known, [fall, scale]| known - fall * scale);
        known.copy_from_slice(residual);
        Ok(Some(gradient.clone()))
    }
}

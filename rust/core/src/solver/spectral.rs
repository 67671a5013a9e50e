//! Proximal gradient steps with Barzilai and Borwein's lengths (Wright, Nowak and Figueiredo, 2009).
//!
//! They need no Hessian. The levels of a large factor are nearly orthogonal, so a few such steps
//! solve them, where a Gram matrix would grow with the square of their number.

use super::newton::MOST_HALVINGS;
use super::working_set::WorkingSet;
use crate::Result;
use crate::data::Data;
use crate::linalg::vector::{add_scaled, dot};
use crate::penalty::Ties;

/// With fewer steps for the price of a Hessian's, they are not worth trying.
const FEWEST_STEPS: usize = 8;
/// They may overspend by this factor at one alpha, since a Hessian would have to be built first.
const PATIENCE: usize = 8;

impl<D: Data> WorkingSet<'_, D> {
    /// Returns whether they solved the working set. After a failure, a Hessian must have become
    /// twice as costly before they are tried again.
    pub(super) async fn solve_by_gradients(&mut self, data: &mut D) -> Result<bool> {
        // Groups, and a likelihood, each make a factor go stale.
        let is_grouped = matches!(self.penalty.penalty.ties(), Ties::Groups(_));
        let affordable =
            data.gradients_per_newton_step(is_grouped && !data.standardisation().is_quadratic);
        if affordable < FEWEST_STEPS.max(2 * self.failed_steps) {
            return Ok(false);
        }
        if let Some(guess) = self.guess.take() {
            self.search(data, guess, 0).await?;
        }
        let budget =
            (PATIENCE * affordable).min(self.max_iterations.saturating_sub(self.iterations) / 2);
        for _ in 0..budget {
            if self.violation(data) <= self.goal() {
                return Ok(true);
            }
            let (mut step, mut fall) = (self.coefs.clone(), self.gradient.clone());
            let mut targets = self.coefs.clone();
            add_scaled(&mut targets, self.step_length, &self.gradient);
            if !self.penalty.penalty.shrink(self.slots(), self.step_length, &mut targets) {
                break;
            }
            self.search(data, targets, MOST_HALVINGS).await?;
            self.iterations += 1;
            add_scaled(&mut step, -1.0, &self.coefs);
            add_scaled(&mut fall, -1.0, &self.gradient);
            let length = -dot(&step, &step) / dot(&step, &fall);
            self.step_length = if length > 0.0 && length.is_finite() { length } else { 1.0 };
        }
        self.failed_steps = affordable;
        Ok(false)
    }
}

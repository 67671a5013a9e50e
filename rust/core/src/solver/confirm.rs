//! Solutions that were found in single precision are measured exactly, several in one pass.
//!
//! The working set gets its exact gradient. The other terms were checked at the rough residual. By
//! Cauchy and Schwarz, their gradients are off by no more than the norm of its error, the *drift*.

use super::working_set::WorkingSet;
use crate::Result;
use crate::data::{Data, Trial};
use crate::penalty::{Coordinate, Slots, Ties};

impl<D: Data> WorkingSet<'_, D> {
    /// Gives the rough trials, which so far have only the violation of the terms outside the
    /// working set, their exact losses and violations. Returns whether all of those are solutions.
    pub(super) async fn confirm(
        &mut self,
        data: &mut D,
        trials: &mut [Trial],
        strictest: Option<Coordinate>,
    ) -> Result<bool> {
        let is_present = trials.last().is_some_and(|own| own.is_rough);
        let mut rough: Vec<&mut Trial> = trials.iter_mut().filter(|own| own.is_rough).collect();
        if rough.is_empty() {
            return Ok(true);
        }
        let measured = data.measure(&Vec::from_iter(rough.iter().map(|own| &own.coefs[..])))?;
        // A group's violation moves with the norm of all its gradients, as well as with each.
        let reach = match self.penalty.penalty.ties() {
            Ties::Groups(groups) => {
                groups.all().iter().map(Vec::len).max().unwrap_or(0).isqrt() + 2
            }
            _ => 1,
        };
        let mut is_solved = true;
        for (trial, measured) in rough.iter_mut().zip(measured) {
            let (alpha, coordinates) = (trial.alpha, &self.coordinates);
            let allowed = |own: &Coordinate| self.penalty.allowed(own, alpha);
            let tolerances = &Vec::from_iter(coordinates.iter().map(allowed));
            trial.coefs.resize(coordinates.len(), 0.0);
            let slots = Slots { alpha, coordinates, tolerances };
            let inside = self.penalty.penalty.violation(slots, &trial.coefs, &measured.gradient);
            let margin = strictest.map_or(0.0, |own| reach as f64 * measured.drift / allowed(&own));
            trial.violation = inside.max(trial.violation + margin);
            is_solved &= trial.violation <= 1.0 && measured.loss.is_finite();
            (trial.loss, trial.is_rough) = (measured.loss, false);
            if is_present {
                (self.loss, self.gradient, self.is_rough) =
                    (measured.loss, measured.gradient, false);
            }
        }
        if !is_present {
            self.move_to(data, self.coefs.clone()).await?;
        }
        Ok(is_solved)
    }
}

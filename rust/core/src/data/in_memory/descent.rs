//! Hands one sample's quadratic model to the residual updates of its batch.

use super::InMemory;
use super::sweeps::{Descent, Slot};
use crate::data::Data;
use crate::linalg::vector::{add_scaled, sum, update};
use crate::penalty::{Shape, Task, settle};

impl InMemory<'_> {
    /// The model's minimum and the sweeps that it took, unless covariance updates would be cheaper.
    pub(super) async fn update_residuals(
        &mut self,
        shape: Shape,
        task: Task<'_>,
        coefs: &[f64],
    ) -> Option<(Vec<f64>, usize)> {
        let curvature = self.curvature().diagonal(0)?;
        let first = usize::from(self.standardisation.fits_intercepts);
        let slot = |slot: usize| {
            let (own, scale) = (&task.slots.coordinates[slot], self.scales[slot]);
            Slot {
                term: own.term,
                centre: self.centres[slot],
                bounds: (own.low * scale, own.high * scale),
                coef: coefs[slot] * scale,
                guess: task.guess.unwrap_or(coefs)[slot] * scale,
                strength: task.slots.alpha * own.factor,
                unit: own.unit / scale,
                strictness: scale / task.slots.tolerances[slot],
            }
        };
        // The intercept takes its own Newton step first.
        let mut residual = self.residual.clone();
        let rise = if first > 0 { sum(&residual) / sum(&curvature) } else { 0.0 };
        add_scaled(&mut residual, -rise, &curvature);
        let descent = Descent {
            shape,
            is_quadratic: self.standardisation.is_quadratic,
            is_centred: self.weighting.has_intercept,
            budget: task.budget,
            work: self.work,
            slots: (first..coefs.len()).map(slot).collect(),
            residual,
            curvature,
        };
        let mut swept = self.passes.descend(self.seat, descent).await?;
        let mut moved = coefs.to_vec();
        for ((slot, coef), raw) in moved.iter_mut().enumerate().skip(first).zip(swept.coefs) {
            let own = &task.slots.coordinates[slot];
            *coef = settle(raw / self.scales[slot], (own.low, own.high));
        }
        if first > 0 {
            moved[0] += rise + swept.intercept_change;
            let intercept = moved[0];
            update(&mut swept.predictor, [], move |value, []| value + intercept);
        }
        self.swept = Some((moved.clone(), swept.predictor));
        Some((moved, swept.n_sweeps))
    }
}

//! Makes a whole loss from its formulas for one row.

use std::sync::Arc;

use super::{Curvature, Link, Loss, Objective, Start};
use crate::linalg::vector::{sum, update};
use crate::linalg::vectorised;

const ROWS_AT_ONCE: usize = 512;

/// The formulas must be `#[inline(always)]`, with no branches or calls, so that they vectorise.
pub(super) trait RowLoss: Copy + Send + Sync + 'static {
    const LINK: Link;
    const IS_QUADRATIC: bool = false;

    /// Whatever [`Self::loss_and_residual`] needs of y that is too slow to compute each time.
    fn prepare(self, _y: f64) -> f64 {
        0.0
    }

    /// Half the deviance, and minus its slope.
    fn loss_and_residual(self, y: f64, prepared: f64, predictor: f64) -> (f64, f64);

    fn curvature(self, y: f64, predictor: f64) -> f64;
}

pub(super) struct RowWise<L>(pub L);

impl<L: RowLoss> Loss for RowWise<L> {
    fn is_quadratic(&self) -> bool {
        L::IS_QUADRATIC
    }

    fn link(&self) -> Link {
        L::LINK
    }

    fn start(&self, means: &[f64], deviations: &[f64]) -> Start {
        let intercept = L::LINK.of(means[0]);
        if L::IS_QUADRATIC || !intercept.is_finite() {
            return Start { intercepts: vec![intercept], spread: deviations[0], curvature: 1.0 };
        }
        let (loss, typical) = (self.0, means[0] + deviations[0]);
        let residual = loss.loss_and_residual(typical, loss.prepare(typical), intercept).1;
        let curvature = loss.curvature(means[0], intercept);
        // An offset can leave something to explain in a constant y.
        let spread = if deviations[0] > 0.0 { residual.abs() } else { curvature };
        Start { intercepts: vec![intercept], spread, curvature }
    }

    fn given(&self, y: &[f64]) -> Box<dyn Objective> {
        let prepared = y.iter().map(|&y| self.0.prepare(y)).collect();
        Box::new(OnRows { loss: self.0, y: y.to_vec(), prepared })
    }
}

struct OnRows<L> {
    loss: L,
    y: Vec<f64>,
    prepared: Vec<f64>,
}

impl<L: RowLoss> Objective for OnRows<L> {
    fn evaluate(&self, weights: &[f64], predictor: &[f64], residual: &mut [f64]) -> f64 {
        let (loss, mut losses, mut total) = (self.loss, [0.0; ROWS_AT_ONCE], 0.0);
        for (stretch, residual) in residual.chunks_mut(ROWS_AT_ONCE).enumerate() {
            let losses = &mut losses[..residual.len()];
            let [y, prepared, weights, predictor] = [&self.y, &self.prepared, weights, predictor]
                .map(|values| &values[stretch * ROWS_AT_ONCE..][..residual.len()]);
            let rows = y.iter().zip(prepared).zip(weights.iter().zip(predictor));
            let rows = losses.iter_mut().zip(residual).zip(rows);
            vectorised(
                #[inline(always)]
                move || {
                    for ((value, residual), ((&y, &prepared), (&weight, &predictor))) in rows {
                        // A row with no weight may have a predictor at which the loss is infinite.
                        let predictor = if weight > 0.0 { predictor } else { 0.0 };
                        let own = loss.loss_and_residual(y, prepared, predictor);
                        (*value, *residual) = (weight * own.0, weight * own.1);
                    }
                },
            );
            total += sum(losses);
        }
        total
    }

    fn curvature(&self, weights: &Arc<Vec<f64>>, predictor: &[f64], floor: f64) -> Curvature {
        if L::IS_QUADRATIC {
            return Curvature::Diagonal(Arc::clone(weights));
        }
        let (loss, mut diagonal) = (self.loss, weights.to_vec());
        update(
            &mut diagonal,
            [&self.y, predictor],
            #[inline(always)]
            move |weight, [y, predictor]| {
                if weight > 0.0 { weight * loss.curvature(y, predictor).max(floor) } else { 0.0 }
            },
        );
        Curvature::Diagonal(diagonal.into())
    }
}

//! Makes a whole loss from its formulas for one row.

use std::sync::Arc;

use super::{Curvature, Link, Loss, Objective, Start};
use crate::linalg::vector::{sum, update};
use crate::linalg::vectorised;
use crate::runtime::{pieces, spread};

const ROWS_AT_ONCE: usize = 512;
const ROWS_PER_TASK: usize = 1 << 14;
/// Where a loss is straight, a row counts as having this share of the curvature that would take it
/// to a residual of 0. Newton steps then stay finite even if no row is in the curved part.
pub(super) const SECANT_SHARE: f64 = 0.02;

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

struct RowWise<L> {
    loss: L,
    n_outputs: usize,
}

/// The sum of a loss over the rows and the outputs. Only a quadratic loss may have several.
pub(super) fn row_wise(loss: impl RowLoss, n_outputs: usize) -> Arc<dyn Loss> {
    Arc::new(RowWise { loss, n_outputs })
}

impl<L: RowLoss> Loss for RowWise<L> {
    fn n_outputs(&self) -> usize {
        self.n_outputs
    }

    fn is_quadratic(&self) -> bool {
        L::IS_QUADRATIC
    }

    fn link(&self) -> Link {
        L::LINK
    }

    fn start(&self, means: &[f64], deviations: &[f64]) -> Start {
        if L::IS_QUADRATIC {
            return Start::least_squares(means, deviations);
        }
        let (loss, intercept, deviation) = (self.loss, L::LINK.of(means[0]), deviations[0]);
        if !intercept.is_finite() {
            return Start::on_link_scale(vec![intercept], deviation, 1.0);
        }
        let size = |y: f64| loss.loss_and_residual(y, loss.prepare(y), intercept).1.abs();
        let curvature = loss.curvature(means[0], intercept);
        if L::LINK == Link::Identity {
            // An offset can leave something to explain in a constant y.
            let unit = if deviation > 0.0 { deviation } else { means[0].abs().max(1.0) };
            let spread = size(intercept + unit).max(size(intercept - unit));
            let (intercepts, rounding) =
                (vec![intercept], f64::EPSILON * intercept.abs() * curvature);
            return Start { intercepts, spread, curvature: spread / unit, unit, rounding };
        }
        let spread = if deviation > 0.0 { size(means[0] + deviation) } else { curvature };
        Start::on_link_scale(vec![intercept], spread, curvature)
    }

    fn given(&self, y: &[f64]) -> Box<dyn Objective> {
        let prepared = y.iter().map(|&y| self.loss.prepare(y)).collect();
        Box::new(OnRows { loss: self.loss, y: y.to_vec(), prepared })
    }
}

struct OnRows<L> {
    loss: L,
    y: Vec<f64>,
    prepared: Vec<f64>,
}

impl<L: RowLoss> OnRows<L> {
    /// [`Objective::evaluate`] on a few rows from `start` on, given their weights and residuals.
    fn on_rows(
        &self,
        start: usize,
        weights: &[f64],
        predictor: &[f64],
        residual: &mut [f64],
    ) -> f64 {
        let (loss, losses) = (self.loss, &mut [0.0; ROWS_AT_ONCE][..weights.len()]);
        let [y, prepared, predictor] =
            [&self.y, &self.prepared, predictor].map(|values| &values[start..][..weights.len()]);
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
        sum(losses)
    }
}

impl<L: RowLoss> Objective for OnRows<L> {
    fn evaluate(&self, weights: &[f64], predictor: &[f64], residual: &mut [f64]) -> f64 {
        let outputs = residual.chunks_mut(weights.len().max(1)).enumerate();
        let tasks = outputs.flat_map(|(output, own)| {
            let rows = pieces(weights.len(), ROWS_PER_TASK).zip(own.chunks_mut(ROWS_PER_TASK));
            rows.map(move |(rows, own)| (output * weights.len() + rows.start, &weights[rows], own))
        });
        let of_task = |(first, weights, residual): (usize, &[f64], &mut [f64])| {
            let each = pieces(weights.len(), ROWS_AT_ONCE).map(|rows| {
                self.on_rows(
                    first + rows.start,
                    &weights[rows.clone()],
                    predictor,
                    &mut residual[rows],
                )
            });
            each.sum::<f64>()
        };
        spread(Vec::from_iter(tasks), of_task).into_iter().sum()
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

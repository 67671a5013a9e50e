//! Multinomial regression, with an output for every class. y has a 1 in each row's class.

use std::sync::Arc;

use super::{Curvature, Link, Loss, Objective, Start};
use crate::linalg::elementary::decay;
use crate::linalg::vector::{add_scaled, centred_dot, update};
use crate::runtime::pieces;

const ROWS_AT_ONCE: usize = 512;

pub(super) struct Multinomial {
    pub n_classes: usize,
}

impl Loss for Multinomial {
    fn n_outputs(&self) -> usize {
        self.n_classes
    }

    fn is_quadratic(&self) -> bool {
        false
    }

    fn limits_predictions(&self) -> bool {
        false
    }

    fn link(&self) -> Link {
        Link::Log
    }

    fn start(&self, shares: &[f64], deviations: &[f64]) -> Start {
        let spread = deviations.iter().copied().fold(0.0, f64::max);
        let intercepts = shares.iter().map(|&share| Link::Log.of(share)).collect();
        Start::on_link_scale(intercepts, spread, if spread > 0.0 { spread * spread } else { 1.0 })
    }

    fn given(&self, y: &[f64]) -> Box<dyn Objective> {
        Box::new(OnRows { y: y.to_vec() })
    }
}

struct OnRows {
    y: Vec<f64>,
}

/// Writes the probabilities, and returns the logarithm of what each row's were divided by.
fn softmax(predictor: &[f64], n_rows: usize, out: &mut [f64]) -> Vec<f64> {
    let mut logs = vec![f64::MIN; n_rows];
    for rows in pieces(n_rows, ROWS_AT_ONCE) {
        let (largest, totals) = (&mut logs[rows.clone()], &mut [0.0; ROWS_AT_ONCE][..rows.len()]);
        let classes = predictor.chunks(n_rows).map(|own| &own[rows.clone()]);
        classes.clone().for_each(|own| update(largest, [own], |most, [own]| most.max(own)));
        for (out, own) in out.chunks_mut(n_rows).zip(classes) {
            update(
                &mut out[rows.clone()],
                [own, largest],
                #[inline(always)]
                |_, [own, most]| decay(most - own),
            );
            add_scaled(totals, 1.0, &out[rows.clone()]);
        }
        for out in out.chunks_mut(n_rows) {
            update(&mut out[rows.clone()], [totals], |odds, [total]| odds / total);
        }
        largest.iter_mut().zip(totals).for_each(|(most, total)| *most += total.ln());
    }
    logs
}

impl Objective for OnRows {
    fn evaluate(&self, weights: &[f64], predictor: &[f64], residual: &mut [f64]) -> f64 {
        let n_rows = weights.len();
        let mut losses = softmax(predictor, n_rows, residual);
        let classes = self.y.chunks(n_rows).zip(predictor.chunks(n_rows));
        for (residual, (y, own)) in residual.chunks_mut(n_rows).zip(classes) {
            update(residual, [y, weights], |chance, [y, weight]| weight * (y - chance));
            update(&mut losses, [y, own], |loss, [y, own]| loss - y * own);
        }
        centred_dot([&losses], 0.0, weights)
    }

    fn curvature(&self, weights: &Arc<Vec<f64>>, predictor: &[f64], floor: f64) -> Curvature {
        let (weights, n_rows, mut chances) =
            (Arc::clone(weights), weights.len(), predictor.to_vec());
        softmax(predictor, n_rows, &mut chances);
        Curvature::Coupled(Arc::new(move |first, second| {
            let (mut out, is_same) = (weights.to_vec(), f64::from(first == second));
            let both = [first, second].map(|class| &chances[class * n_rows..]);
            update(&mut out, both, move |weight, [a, b]| {
                weight * (a * (is_same - b) + is_same * floor)
            });
            out
        }))
    }
}

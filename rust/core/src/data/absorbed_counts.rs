//! Poisson regression with fixed effects, as a loss from which they are profiled out.
//!
//! The best effects make the means in each level add up to its counts. Scaling one factor's levels
//! after another gets there (Deming and Stephan, 1940); where that is slow, Newton's steps help.

use std::sync::{Arc, Mutex};

use super::FixedEffects;
use crate::Result;
use crate::block::{Cells, add_by_level, add_effects};
use crate::linalg::vector::{add_scaled, dot, multiply, sum, update};
use crate::loss::{Curvature, Link, Loss, Objective, Start};

/// By what share the means of a level may miss its counts.
const TOLERANCE: f64 = 1e-11;
const MOST_ROUNDS: usize = 200;
/// A linear predictor this low gives a mean of exactly 0.
const NO_MEAN: f64 = -700.0;

#[derive(Clone)]
pub struct AbsorbedCounts {
    pub poisson: Arc<dyn Loss>,
    /// As in [`crate::block::Block`].
    pub levels: Arc<Vec<Vec<u32>>>,
    pub n_levels: usize,
}

impl Loss for AbsorbedCounts {
    fn is_quadratic(&self) -> bool {
        false
    }

    fn is_row_wise(&self) -> bool {
        false
    }

    fn absorbs_intercept(&self) -> bool {
        true
    }

    fn link(&self) -> Link {
        Link::Log
    }

    fn start(&self, means: &[f64], deviations: &[f64]) -> Start {
        self.poisson.start(means, deviations)
    }

    fn given(&self, y: &[f64]) -> Box<dyn Objective> {
        let (plain, last) = (self.poisson.given(y), Mutex::new(vec![0.0; self.n_levels]));
        Box::new(OnRows { loss: self.clone(), plain, y: y.to_vec(), last })
    }
}

struct OnRows {
    loss: AbsorbedCounts,
    plain: Box<dyn Objective>,
    y: Vec<f64>,
    /// The effects that were last fitted, which are the next start.
    last: Mutex<Vec<f64>>,
}

impl AbsorbedCounts {
    fn with_effects(&self, predictor: &[f64], effects: &[f64]) -> Vec<f64> {
        let mut whole = predictor.to_vec();
        add_effects(&mut whole, 1.0, &self.levels, effects);
        update(&mut whole, [], |value, []| value.max(NO_MEAN));
        whole
    }

    fn level_sums(&self, values: &[f64]) -> Vec<f64> {
        let mut sums = vec![0.0; self.n_levels];
        for levels in self.levels.iter() {
            levels.iter().zip(values).for_each(|(&level, value)| sums[level as usize] += value);
        }
        sums
    }

    /// Least squares on the levels, under these weights.
    fn least_squares(&self, weights: &[f64]) -> Result<FixedEffects> {
        let rows = || (0..weights.len()).filter(|&row| weights[row] > 0.0);
        let cells = Cells {
            levels: self.levels.iter().map(|own| rows().map(|row| own[row]).collect()).collect(),
            weights: rows().map(|row| weights[row]).collect(),
            counts: Vec::new(),
        };
        FixedEffects::new(&cells, self.n_levels, |_| true)
    }

    /// Scales the weighted means of each factor's levels in turn. Returns the largest change.
    fn scale(&self, counts: &[f64], means: &mut [f64], effects: &mut [f64]) -> f64 {
        let mut largest = 0.0_f64;
        for levels in self.levels.iter() {
            let mut ratios = vec![0.0; self.n_levels];
            levels.iter().zip(&*means).for_each(|(&level, mean)| ratios[level as usize] += mean);
            for ((ratio, effect), count) in ratios.iter_mut().zip(&mut *effects).zip(counts) {
                if *ratio > 0.0 {
                    *ratio = count / *ratio;
                    *effect += ratio.ln();
                    largest = largest.max((*ratio - 1.0).abs());
                }
            }
            means.iter_mut().zip(levels).for_each(|(mean, &level)| *mean *= ratios[level as usize]);
        }
        largest
    }

    fn newton_step(&self, counts: &[f64], means: &[f64], effects: &mut [f64]) -> Result<()> {
        let mut gradient = counts.to_vec();
        add_scaled(&mut gradient, -1.0, &self.level_sums(means));
        let step = self.least_squares(means)?.solve(&gradient)?;
        let mut changes = vec![0.0; means.len()];
        add_effects(&mut changes, 1.0, &self.levels, &step);
        let gain = dot(&gradient, &step);
        let is_descent = |&length: &f64| {
            let bend = |(mean, change): (&f64, &f64)| match *mean > 0.0 {
                true => mean * ((length * change).exp_m1() - length * change),
                false => 0.0,
            };
            means.iter().zip(&changes).map(bend).sum::<f64>() < 0.9 * length * gain
        };
        let length = (0..40).map(|halvings| 0.5_f64.powi(halvings)).find(is_descent);
        add_scaled(effects, length.unwrap_or(0.0), &step);
        Ok(())
    }
}

impl Objective for OnRows {
    fn evaluate(&self, weights: &[f64], predictor: &[f64], residual: &mut [f64]) -> f64 {
        let Ok(effects) = self.effects(weights, predictor) else { return f64::INFINITY };
        self.plain.evaluate(weights, &self.loss.with_effects(predictor, &effects), residual)
    }

    fn curvature(&self, weights: &Arc<Vec<f64>>, predictor: &[f64], floor: f64) -> Curvature {
        let (loss, effects) = (self.loss.clone(), self.effects(weights, predictor));
        let whole = loss.with_effects(predictor, &effects.unwrap_or(vec![0.0; loss.n_levels]));
        let plain = self.plain.curvature(weights, &whole, floor);
        // A failure here only slows the steps, and an interruption is met at the next checkpoint.
        let Curvature::Diagonal(means) = plain.clone() else { return plain };
        let Ok(fit) = loss.least_squares(&means) else { return plain };
        let project = move |vector: &[f64], image: &mut [f64]| {
            let mut sums = vec![0.0; loss.n_levels];
            add_by_level(&mut sums, &loss.levels, &means, vector);
            image.copy_from_slice(vector);
            fit.solve(&sums).iter().for_each(|own| add_effects(image, -1.0, &loss.levels, own));
            multiply(image, &means);
        };
        Curvature::Operator { multiply: Arc::new(project), bound: None }
    }

    fn effects(&self, weights: &[f64], predictor: &[f64]) -> Result<Vec<f64>> {
        let (loss, mut counts) = (&self.loss, vec![0.0; self.loss.n_levels]);
        add_by_level(&mut counts, &loss.levels, weights, &self.y);
        let mut effects = self.last.lock().expect("no holder panics").clone();
        update(&mut effects, [&counts], |effect, [count]| match count > 0.0 {
            true if effect.is_finite() => effect,
            true => 0.0,
            false => f64::NEG_INFINITY,
        });
        let least = 1e-100 * sum(&counts);
        for _ in 0..MOST_ROUNDS {
            crate::runtime::checkpoint()?;
            let mut means = loss.with_effects(predictor, &effects);
            Link::Log.invert(&mut means);
            // A count keeps some mean, so that its level can be scaled back from any start.
            update(&mut means, [weights, &self.y], move |mean, [weight, y]| {
                (weight * mean).max(if weight * y > 0.0 { least } else { 0.0 })
            });
            let (mut last, mut change) =
                (f64::INFINITY, loss.scale(&counts, &mut means, &mut effects));
            let is_far = change > 1e10;
            while change > TOLERANCE && change < 0.5 * last {
                last =
                    std::mem::replace(&mut change, loss.scale(&counts, &mut means, &mut effects));
            }
            if change > TOLERANCE {
                loss.newton_step(&counts, &means, &mut effects)?;
            } else if !is_far {
                break;
            }
        }
        self.last.lock().expect("no holder panics").clone_from(&effects);
        Ok(effects)
    }
}

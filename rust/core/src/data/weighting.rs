//! A sample's row weights in memory, and what is taken out of every vector under them.

use std::sync::Arc;

use super::{FixedEffects, Scales};
use crate::Result;
use crate::block::{Block, add_by_level, add_effects};
use crate::linalg::vector::{centred_dot, dot, update};

/// Once fixed effects explain all but this share of a vector, their rounding needs a second sweep.
const CANCELLATION: f64 = 1e-4;

pub struct Weighting<'a> {
    /// They sum to 1.
    pub weights: Arc<Vec<f64>>,
    pub has_intercept: bool,
    levels: &'a [&'a [u32]],
    pub effects: Option<Arc<FixedEffects>>,
}

impl<'a> Weighting<'a> {
    pub fn new(block: &Block<'a>, sample: usize, scales: &Scales, has_intercept: bool) -> Self {
        let (mut weights, total) = (block.weights_in(sample).into_owned(), scales.weight);
        update(&mut weights, [], move |weight, []| weight / total);
        let (levels, effects) = (block.levels, scales.effects.clone());
        Self { weights: weights.into(), has_intercept, levels, effects }
    }

    /// Centres values whose overall mean is near 0 already.
    pub fn centre(&self, values: &mut [f64]) -> Result<()> {
        let Some(effects) = &self.effects else {
            if self.has_intercept {
                let mean = dot(values, &self.weights);
                update(values, [], move |value, []| value - mean);
            }
            return Ok(());
        };
        let square = centred_dot([values, values], 0.0, &self.weights);
        for _ in 0..2 {
            let mut sums = vec![0.0; effects.inverse_weights().len()];
            add_by_level(&mut sums, self.levels, &self.weights, values);
            let fitted = effects.solve(&sums)?;
            add_effects(values, -effects.weight(), self.levels, &fitted);
            if effects.weight() * dot(&sums, &fitted) <= (1.0 - CANCELLATION) * square {
                break;
            }
        }
        Ok(())
    }

    /// `values` less `centre` and any fixed effects: all 0 if their `deviation` is.
    pub fn centred(&self, values: &[f64], centre: f64, deviation: f64) -> Result<Vec<f64>> {
        let mut centred: Vec<f64> =
            values.iter().map(|value| if deviation > 0.0 { value - centre } else { 0.0 }).collect();
        self.centre(&mut centred)?;
        Ok(centred)
    }
}

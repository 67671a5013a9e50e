//! Row weights, and what is swept out of every vector under them.

use faer::MatRef;

use crate::linalg::vector::{self, centred_dot, dot, update};

#[derive(Clone, Copy)]
pub enum Centring<'a> {
    None,
    Mean,
    /// Fixed effects: the level of each row.
    Levels(&'a [u32]),
}

#[derive(Clone)]
pub struct Weighting<'a> {
    /// They sum to 1.
    pub weights: Vec<f64>,
    /// What the weights summed to.
    pub total: f64,
    pub centring: Centring<'a>,
    /// One over the weight of each level; 0 for a level with none.
    pub(super) inverse_level_weights: Vec<f64>,
    /// A symmetric matrix that stands in for the diagonal of weights in the loss.
    pub metric: Option<MatRef<'a, f64>>,
}

impl<'a> Weighting<'a> {
    pub fn new(mut weights: Vec<f64>, centring: Centring<'a>) -> Self {
        let total = vector::sum(&weights);
        if total > 0.0 {
            update(&mut weights, [], move |weight, []| weight / total);
        }
        let mut inverse_level_weights = Vec::new();
        if let Centring::Levels(levels) = centring {
            let sums = &mut inverse_level_weights;
            sums.resize(levels.iter().max().map_or(0, |&last| last as usize + 1), 0.0);
            levels.iter().zip(&weights).for_each(|(&level, weight)| sums[level as usize] += weight);
            sums.iter_mut().filter(|sum| **sum > 0.0).for_each(|sum| *sum = sum.recip());
        }
        Self { weights, total, centring, inverse_level_weights, metric: None }
    }

    pub fn is_centred(&self) -> bool {
        !matches!(self.centring, Centring::None)
    }

    /// Centres values whose overall mean is near 0 already. Their level means may still be large,
    /// and what rounding leaves of those takes a second sweep.
    pub fn centre(&self, values: &mut [f64]) {
        self.sweep_out_means(values);
        if let Centring::Levels(_) = self.centring {
            self.sweep_out_means(values);
        }
    }

    fn sweep_out_means(&self, values: &mut [f64]) {
        match self.centring {
            Centring::None => {}
            Centring::Mean => {
                let mean = dot(values, &self.weights);
                update(values, [], move |value, []| value - mean);
            }
            Centring::Levels(levels) => {
                let mut sums = vec![0.0; self.inverse_level_weights.len()];
                for ((&level, value), weight) in levels.iter().zip(&*values).zip(&self.weights) {
                    sums[level as usize] += weight * value;
                }
                vector::multiply(&mut sums, &self.inverse_level_weights);
                levels
                    .iter()
                    .zip(values)
                    .for_each(|(&level, value)| *value -= sums[level as usize]);
            }
        }
    }

    /// Centres any values, and returns their mean and standard deviation. What is left of a
    /// constant is only rounding, and becomes exactly 0.
    pub fn standardise(&self, values: &mut [f64]) -> (f64, f64) {
        let mean_square = centred_dot([values, values], 0.0, &self.weights);
        let mut mean = 0.0;
        for _ in 0..2 * usize::from(self.is_centred()) {
            mean += dot(values, &self.weights);
            self.sweep_out_means(values);
        }
        let variance = centred_dot([values, values], 0.0, &self.weights);
        if is_constant(variance, mean_square) {
            values.fill(0.0);
            return (mean, 0.0);
        }
        (mean, variance.sqrt())
    }

    /// `values[:] = W @ values`
    pub fn weigh(&self, values: &mut [f64]) {
        match self.metric {
            None => vector::multiply(values, &self.weights),
            Some(metric) => {
                let given = values.to_vec();
                for (value, column) in values.iter_mut().zip(metric.col_iter()) {
                    *value = dot(column.try_as_col_major().expect("contiguous").as_slice(), &given);
                }
            }
        }
    }
}

/// Whether values differ by no more than their last few bits.
pub(super) fn is_constant(variance: f64, mean_square: f64) -> bool {
    mean_square.is_finite() && variance <= (8.0 * f64::EPSILON).powi(2) * mean_square
}

/// Whether squares of this size are safe from overflow and underflow.
pub(super) fn is_in_range(mean: f64, mean_square: f64) -> bool {
    (1e-280..1e280).contains(&mean_square) || (mean == 0.0 && mean_square == 0.0)
}

//! The mean and variance of every term, from two scans.

use serde::{Deserialize, Serialize};

use super::Block;
use super::moments::merge_means;
use crate::linalg::vector::{centred_dot, dot, sum, update};
use crate::{Error, Result, runtime};

/// A variance below this share of the mean square has lost too many digits to cancellation.
const CANCELLATION: f64 = 1e-6;

/// Of the terms, then the columns of y, and last the offset if it has one column.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spreads {
    pub weight: f64,
    pub means: Vec<f64>,
    pub variances: Vec<f64>,
}

impl Spreads {
    pub(super) fn of(block: &Block, samples: &[usize]) -> Result<Vec<Self>> {
        let shares = |&sample: &usize| {
            let mut weights = block.weights_in(sample).into_owned();
            let total = sum(&weights);
            update(&mut weights, [], move |w, []| if w > 0.0 { w / total } else { 0.0 });
            (total, weights)
        };
        let (totals, shares): (Vec<f64>, Vec<Vec<f64>>) = samples.iter().map(shares).unzip();
        let vectors: Vec<&[f64]> = shares.iter().map(Vec::as_slice).collect();
        let [sums, squares] = block.design.sums_and_squares(&vectors)?;
        let each = totals.into_iter().zip(vectors).zip(sums.into_iter().zip(squares));
        runtime::map(each, |((weight, shares), (means, variances))| {
            Self { weight, means, variances }.completed(block, shares)
        })
    }

    /// From the sums and squares that scans give.
    fn completed(mut self, block: &Block, shares: &[f64]) -> Result<Self> {
        let (design, mut cancelled) = (block.design, Vec::new());
        for (term, &shift) in design.shifts().iter().enumerate() {
            let (sum, square) = (self.means[term], self.variances[term]);
            if !is_in_range(sum, square) {
                return Err(Error::Magnitude { term });
            }
            let variance = square - sum * sum;
            (self.means[term], self.variances[term]) = (sum + shift, variance);
            let is_nearly_constant = variance < 1e-24 * shift * shift && square > 0.0;
            if variance < CANCELLATION * square || is_nearly_constant {
                cancelled.push(term);
            }
        }
        let size = runtime::task_size(8 * design.n_rows());
        let recomputed = runtime::map(cancelled.chunks(size), |terms| {
            let mut column = vec![0.0; design.n_rows()];
            let of_term = |&term: &usize| {
                design.fill(term, &mut column);
                mean_and_variance(&mut column, shares)
            };
            Ok(terms.iter().map(of_term).collect::<Vec<_>>())
        })?;
        for (&term, &exact) in cancelled.iter().zip(recomputed.iter().flatten()) {
            (self.means[term], self.variances[term]) = exact;
        }
        let of_column = |column: &[f64]| mean_and_variance(&mut column.to_vec(), shares);
        let offset = block.offset.filter(|own| own.len() == shares.len());
        let last = block.y_columns().map(of_column).chain([offset.map_or((0.0, 0.0), of_column)]);
        for (mean, variance) in last {
            self.means.reserve_exact(1);
            self.means.push(mean);
            self.variances.reserve_exact(1);
            self.variances.push(variance);
        }
        Ok(self)
    }

    pub(super) fn merged(mut self, other: &Self) -> Self {
        let own = self.weight;
        let gaps = merge_means((&mut self.weight, &mut self.means), (other.weight, &other.means));
        let (theirs, total) = (other.weight, self.weight.max(f64::MIN_POSITIVE));
        update(&mut self.variances, [&other.variances, &gaps], move |variance, [other, gap]| {
            (own * variance + theirs * other + gap * gap) / total
        });
        self
    }
}

/// Centres `values` on the way. The second pass removes what rounding leaves of a large mean.
fn mean_and_variance(values: &mut [f64], shares: &[f64]) -> (f64, f64) {
    let mut mean = 0.0;
    for _ in 0..2 {
        let part = dot(values, shares);
        update(
            values,
            [shares],
            move |value, [share]| if share > 0.0 { value - part } else { 0.0 },
        );
        mean += part;
    }
    (mean, centred_dot([values, values], 0.0, shares))
}

/// Whether values differ by no more than their last few bits.
pub fn is_constant(variance: f64, mean: f64) -> bool {
    variance <= (8.0 * f64::EPSILON * mean).powi(2)
}

/// Whether squares of this size are safe from overflow and underflow.
pub fn is_in_range(mean: f64, mean_square: f64) -> bool {
    (1e-280..1e280).contains(&mean_square) || (mean == 0.0 && mean_square == 0.0)
}

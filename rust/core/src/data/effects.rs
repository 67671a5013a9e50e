//! Least squares on the indicators of absorbed levels, from a variable's sums within those levels.
//!
//! One factor's effects are its levels' means. With several, that holds for the largest factor given
//! the others, which leaves a Schur complement for those. It is factorised if it is small, and else
//! solved by conjugate gradients.

use crate::block::{Cells, Variables};
use crate::linalg::vector::{add_scaled, dot, multiply};
use crate::linalg::{Cholesky, DEPENDENT};
use crate::runtime::memory::{filled, require};
use crate::{Error, Result, runtime};

/// A factorisation may cost as much as this many products with the Schur complement.
const PRODUCTS_WORTH_A_FACTOR: usize = 100;
const MOST_ITERATIONS: usize = 100_000;
/// This share of the diagonal makes the Schur complement definite, and changes no fitted value.
const RIDGE: f64 = 1e-13;

pub struct FixedEffects {
    /// One over the weight of each level; 0 for a level that has no effect.
    inverse_weights: Vec<f64>,
    weight: f64,
    n_factors: usize,
    others: Option<OtherFactors>,
}

/// The cells, in the order of the largest factor's levels.
struct OtherFactors {
    /// Each of those levels, and where its cells end.
    runs: Vec<(u32, usize)>,
    weights: Vec<f64>,
    /// Each cell's levels of the other factors.
    levels: Vec<u32>,
    /// `inverse_weights`, with zeros for the largest factor.
    inverse_diagonal: Vec<f64>,
    factor: Option<Cholesky>,
}

impl FixedEffects {
    /// Only the levels for which `has_effect` holds get one.
    pub fn new(cells: &Cells, n_levels: usize, has_effect: impl Fn(usize) -> bool) -> Result<Self> {
        let (mut inverse_weights, mut counts) = (vec![0.0; n_levels], Vec::new());
        for levels in &cells.levels {
            let mut count = 0;
            for (&level, weight) in levels.iter().zip(&cells.weights) {
                count += usize::from(inverse_weights[level as usize] == 0.0);
                inverse_weights[level as usize] += weight;
            }
            counts.push(count);
        }
        for (level, weight) in inverse_weights.iter_mut().enumerate() {
            *weight = if *weight > 0.0 && has_effect(level) { weight.recip() } else { 0.0 };
        }
        let largest = (0..counts.len()).max_by_key(|&factor| counts[factor]).unwrap_or(0);
        let others =
            (counts.len() > 1).then(|| OtherFactors::new(cells, largest, &inverse_weights));
        let (weight, n_factors) = (cells.weights.iter().sum(), counts.len());
        Ok(Self { others: others.transpose()?, inverse_weights, weight, n_factors })
    }

    pub fn inverse_weights(&self) -> &[f64] {
        &self.inverse_weights
    }

    pub fn has_effect(&self, level: usize) -> bool {
        self.inverse_weights[level] > 0.0
    }

    /// The effects of one variable.
    pub fn solve(&self, sums: &[f64]) -> Result<Vec<f64>> {
        let mut effects = sums.to_vec();
        multiply(&mut effects, &self.inverse_weights);
        self.others
            .as_ref()
            .map_or(Ok(()), |own| own.solve(sums, &self.inverse_weights, &mut effects))?;
        Ok(effects)
    }

    /// Subtracts their effects from variables that have these sums, level by level. Returns each
    /// variable's sum, and the sum of squares that its effects explain.
    pub fn subtract(&self, variables: &mut Variables, sums: &[f64]) -> Result<Vec<(f64, f64)>> {
        let count = variables.count();
        let solved = runtime::map(0..count, |variable| {
            let own: Vec<f64> = sums[variable..].iter().step_by(count).copied().collect();
            let effects = self.solve(&own)?;
            Ok(((own.iter().sum::<f64>() / self.n_factors as f64, dot(&own, &effects)), effects))
        })?;
        variables.effects.resize(sums.len(), 0.0);
        for (variable, (_, effects)) in solved.iter().enumerate() {
            let places = variables.effects[variable..].iter_mut().step_by(count);
            places.zip(effects).for_each(|(place, effect)| *place -= effect);
        }
        Ok(solved.into_iter().map(|pair| pair.0).collect())
    }

    pub fn weight(&self) -> f64 {
        self.weight
    }
}

/// Whether the variance that fixed effects leave of a variable is only their own rounding.
pub(super) fn is_absorbed(within: f64, between: f64, mean: f64) -> bool {
    within <= 1e-20 * between + (1e-14 * mean).powi(2)
}

impl OtherFactors {
    fn new(cells: &Cells, largest: usize, inverse_weights: &[f64]) -> Result<Self> {
        let (n_cells, width) = (cells.weights.len(), cells.levels.len() - 1);
        require(n_cells * (8 + 4 * width), "The cells of the fixed effects")?;
        let (mut ends, mut runs) = (vec![0; inverse_weights.len()], Vec::new());
        cells.levels[largest].iter().for_each(|&level| ends[level as usize] += 1);
        let (mut total, mut inverse_diagonal) = (0, inverse_weights.to_vec());
        for (level, end) in (0..).zip(&mut ends).filter(|pair| *pair.1 > 0) {
            total += std::mem::replace(end, total);
            runs.push((level, total));
            inverse_diagonal[level as usize] = 0.0;
        }
        let (mut weights, mut levels) = (vec![0.0; n_cells], vec![0; n_cells * width]);
        for (cell, &level) in cells.levels[largest].iter().enumerate() {
            let place = ends[level as usize];
            (weights[place], ends[level as usize]) = (cells.weights[cell], place + 1);
            for other in 0..width {
                levels[place * width + other] =
                    cells.levels[other + usize::from(other >= largest)][cell];
            }
        }
        let mut others = Self { runs, weights, levels, inverse_diagonal, factor: None };
        others.factor = others.factorise(inverse_weights)?;
        Ok(others)
    }

    /// Each of the largest factor's levels, with the weights and the other levels of its cells.
    fn each_run(&self) -> impl Iterator<Item = (usize, &[f64], std::slice::Chunks<'_, u32>)> {
        let (mut start, width) = (0, (self.levels.len() / self.weights.len().max(1)).max(1));
        self.runs.iter().map(move |&(level, end)| {
            let span = std::mem::replace(&mut start, end)..end;
            let levels = self.levels[span.start * width..span.end * width].chunks(width);
            (level as usize, &self.weights[span], levels)
        })
    }

    /// The Cholesky factor of the Schur complement, if it is cheap.
    fn factorise(&self, inverse_weights: &[f64]) -> Result<Option<Cholesky>> {
        let free: Vec<usize> = (0..inverse_weights.len())
            .filter(|&level| self.inverse_diagonal[level] > 0.0)
            .collect();
        let size = free.len();
        let pairs = |run: (usize, &[f64], std::slice::Chunks<u32>)| {
            run.2.flatten().count().min(size).pow(2)
        };
        let cost = self.each_run().map(pairs).sum::<usize>() + size.saturating_pow(3) / 64;
        if cost > PRODUCTS_WORTH_A_FACTOR * self.levels.len() {
            return Ok(None);
        }
        // Levels with no effect go to a last row and column, which are not used.
        let mut places = vec![size; inverse_weights.len()];
        free.iter().enumerate().for_each(|(place, &level)| places[level] = place);
        let mut matrix = filled(0.0, (size + 1).pow(2), "The equations of the fixed effects")?;
        let (mut totals, mut touched) = (vec![0.0; size + 1], Vec::new());
        for (level, weights, cells) in self.each_run() {
            for (weight, cell) in weights.iter().zip(cells) {
                for a in cell.iter().map(|&own| places[own as usize]) {
                    touched.extend((totals[a] == 0.0).then_some(a));
                    totals[a] += weight;
                    cell.iter()
                        .for_each(|&b| matrix[a * (size + 1) + places[b as usize]] += weight);
                }
            }
            for &a in &touched {
                let (row, share) =
                    (&mut matrix[a * (size + 1)..], totals[a] * inverse_weights[level]);
                touched.iter().for_each(|&b| row[b] -= share * totals[b]);
            }
            touched.drain(..).for_each(|a| totals[a] = 0.0);
        }
        let entry = |a: usize, b: usize| matrix[places[a] * (size + 1) + places[b]];
        let varies = |&level: &usize| entry(level, level) * inverse_weights[level] > DEPENDENT;
        let mut factor = Cholesky::default();
        factor.append(entry, &free.into_iter().filter(varies).collect::<Vec<_>>())?;
        Ok(Some(factor))
    }

    /// The Schur complement times `effects`.
    fn product(&self, effects: &[f64], inverse_weights: &[f64]) -> Vec<f64> {
        let (mut out, mut fitted) = (vec![0.0; effects.len()], Vec::new());
        for (level, weights, cells) in self.each_run() {
            fitted.clear();
            fitted.extend(cells.clone().map(|cell| total(effects, cell)));
            let sum: f64 = weights.iter().zip(&fitted).map(|(weight, own)| weight * own).sum();
            for ((weight, own), cell) in weights.iter().zip(&fitted).zip(cells) {
                let part = weight * (own - sum * inverse_weights[level]);
                cell.iter().for_each(|&other| out[other as usize] += part);
            }
        }
        out
    }

    /// `effects` come in as the means within levels.
    fn solve(&self, sums: &[f64], inverse_weights: &[f64], effects: &mut [f64]) -> Result<()> {
        let (mut right, mut explained) = (sums.to_vec(), 0.0);
        for (level, weights, cells) in self.each_run() {
            explained += sums[level] * effects[level];
            for (weight, cell) in weights.iter().zip(cells) {
                cell.iter().for_each(|&other| right[other as usize] -= weight * effects[level]);
            }
        }
        let mut solved = match &self.factor {
            Some(factor) => factor.solve(&right),
            None => self.iterate(right, 1e-28 * explained, inverse_weights)?,
        };
        for (level, weights, cells) in self.each_run() {
            let parts =
                weights.iter().zip(cells).map(|(weight, cell)| weight * total(&solved, cell));
            solved[level] = effects[level] - parts.sum::<f64>() * inverse_weights[level];
        }
        effects.copy_from_slice(&solved);
        Ok(())
    }

    /// Conjugate gradients, until the residual's squared norm is `rounding` or 1e-24 of its first.
    fn iterate(
        &self,
        mut residual: Vec<f64>,
        rounding: f64,
        inverse_weights: &[f64],
    ) -> Result<Vec<f64>> {
        let (mut solved, mut direction) = (vec![0.0; residual.len()], vec![0.0; residual.len()]);
        let (mut goal, mut last) = (None, f64::INFINITY);
        for _ in 0..MOST_ITERATIONS {
            runtime::checkpoint()?;
            let mut next = residual.clone();
            multiply(&mut next, &self.inverse_diagonal);
            let size = dot(&next, &residual);
            if size <= *goal.get_or_insert(rounding + 1e-24 * size) {
                return Ok(solved);
            }
            add_scaled(&mut next, size / std::mem::replace(&mut last, size), &direction);
            direction = next;
            let mut image = self.product(&direction, inverse_weights);
            for ((image, along), inverse) in
                image.iter_mut().zip(&direction).zip(&self.inverse_diagonal)
            {
                *image += if *inverse > 0.0 { RIDGE * along / inverse } else { 0.0 };
            }
            let length = size / dot(&direction, &image);
            add_scaled(&mut solved, length, &direction);
            add_scaled(&mut residual, -length, &image);
        }
        Err(Error::Invalid(
            "the fixed effects could not be solved for: their levels barely connect",
        ))
    }
}

#[inline(always)]
fn total(effects: &[f64], cell: &[u32]) -> f64 {
    cell.iter().map(|&level| effects[level as usize]).sum()
}

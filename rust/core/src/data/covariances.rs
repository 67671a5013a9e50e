//! The covariances of terms in a sample: merged from known cells, or from a pass.

use std::borrow::Cow;

use super::Source;
use super::effects::is_absorbed;
use super::scales::deviation;
use crate::block::{Answer, Moments, Question, Subset, Variables, is_in_range};
use crate::linalg::vector::{add_scaled, dot, update};
use crate::runtime::memory::filled;
use crate::{Error, Result};

/// The most that the folds' moments may take.
const MOMENTS_BYTES: usize = 1 << 29;
/// More folds than this, as in leave-one-out, share cells. A fold then trains on the other cells
/// and on the moments of the rest of its own, so that nothing is subtracted.
const MOST_CELLS: usize = 32;

/// The union of some cells. Its matrix is merged column by column, as columns are asked for.
pub struct Covariances<'a> {
    /// Each part, its share of the weight, and its means less the centres.
    parts: Vec<(Cow<'a, Moments>, f64, Vec<f64>)>,
    pub weight: f64,
    /// All 0 without an intercept.
    pub centres: Vec<f64>,
    /// Exactly 0 for a constant.
    pub deviations: Vec<f64>,
}

impl<'a> Covariances<'a> {
    pub fn new(mut parts: Vec<Cow<'a, Moments>>, intercept: bool) -> Result<Self> {
        parts.retain(|part| part.weight > 0.0);
        if parts.len() > 1 && parts[0].beside_factor.is_some() {
            // These are small, and are used whole.
            let first = parts[0].clone().into_owned();
            parts = vec![Cow::Owned(parts[1..].iter().fold(first, |all, own| all.merged(own)))];
        }
        let first = parts.first().ok_or(Error::Invalid("a training set has no weight"))?;
        let weight: f64 = parts.iter().map(|part| part.weight).sum();
        // Measured from the first part, the mean of a constant is exact.
        let mut means = first.means.clone();
        for part in &parts {
            let share = part.weight / weight;
            update(&mut means, [&part.means, &first.means], |sum, [own, first]| {
                sum + share * (own - first)
            });
        }
        let mut squares = vec![0.0; means.len()];
        for part in &parts {
            let known = [&part.diagonal()[..], &part.means, &means];
            update(&mut squares, known, |sum, [square, own, mean]| {
                sum + square + part.weight * (own - mean).powi(2)
            });
        }
        let of_term = |(term, &mean): (usize, &f64)| {
            let variance = squares[term] / weight;
            let is_sound = is_in_range(mean, variance + mean * mean);
            is_sound.then(|| deviation(mean, variance, intercept)).ok_or(Error::Magnitude { term })
        };
        let deviations = means.iter().enumerate().map(of_term).collect::<Result<Vec<f64>>>()?;
        let centres = if intercept { means } else { vec![0.0; means.len()] };
        let described = |part: Cow<'a, Moments>| {
            let gaps = part.means.iter().zip(&centres).map(|(own, all)| own - all).collect();
            let share = part.weight / weight;
            (part, share, gaps)
        };
        Ok(Self { parts: parts.into_iter().map(described).collect(), weight, centres, deviations })
    }

    /// `out += scale * C[:len(out), column]`. It is for the caller to mute the rows of constants.
    pub fn add_column(&self, column: usize, scale: f64, out: &mut [f64]) {
        for (part, share, gaps) in self.parts.iter().filter(|_| self.deviations[column] > 0.0) {
            let (within, between) = (scale / self.weight, scale * share * gaps[column]);
            update(out, [&part.column(column), gaps], move |sum, [product, gap]| {
                sum + within * product + between * gap
            });
        }
    }

    pub fn has_factor(&self) -> bool {
        self.parts[0].0.beside_factor.is_some()
    }

    pub fn is_level(&self, variable: usize) -> bool {
        self.parts[0].0.is_level(variable)
    }

    /// `C @ combination`, which should give constants no share. Their rows are as in `add_column`.
    pub fn image(&self, combination: &[f64]) -> Vec<f64> {
        let mut out = vec![0.0; combination.len()];
        for (part, share, gaps) in &self.parts {
            let (within, between) = (self.weight.recip(), share * dot(gaps, combination));
            update(&mut out, [&part.image(combination), gaps], move |sum, [product, gap]| {
                sum + within * product + between * gap
            });
        }
        out
    }

    /// The matrix of some of the variables, in which a constant's row and column are exactly 0.
    pub fn matrix(&self, chosen: &[usize]) -> Result<Vec<f64>> {
        let mut out = filled(0.0, chosen.len().pow(2), "A Gram matrix")?;
        let mut whole = vec![0.0; self.centres.len()];
        for (&column, out) in chosen.iter().zip(out.chunks_mut(chosen.len().max(1))) {
            whole.fill(0.0);
            self.add_column(column, 1.0, &mut whole);
            for (out, &row) in out.iter_mut().zip(chosen) {
                *out = if self.deviations[row] > 0.0 { whole[row] } else { 0.0 };
            }
        }
        Ok(out)
    }
}

impl Source<'_> {
    /// The moments of variables, less any fixed effects in a sample: on the held-out rows of each
    /// list of folds or, with none, on that sample. Fixed effects must not meet a factor.
    fn moments(
        &self,
        (mut variables, beside_factor): (Variables, Option<Vec<usize>>),
        sample: usize,
        folds: Vec<Vec<usize>>,
    ) -> Result<Vec<Moments>> {
        let ask = |variables| {
            let question = Question::Moments { variables, beside_factor, sample, folds };
            self.ask_one(question).map(Answer::moments)
        };
        let Some(effects) = self.fixed_effects(&[sample])?.pop() else { return ask(variables) };
        let sums =
            self.absorb(&mut [(&mut variables, &*effects, Subset::Sample(sample))])?.remove(0);
        let mut cells = ask(variables)?;
        for cell in &mut cells {
            for (variable, &(sum, explained)) in sums.iter().enumerate() {
                let (mean, size) = (sum / effects.weight(), sums.len());
                let between = (explained / effects.weight() - mean * mean).max(0.0);
                cell.means[variable] = mean;
                if is_absorbed(cell.column(variable)[variable] / cell.weight, between, mean) {
                    cell.products[variable * size..][..size].fill(0.0);
                    cell.products[variable..]
                        .iter_mut()
                        .step_by(size)
                        .for_each(|entry| *entry = 0.0);
                }
            }
        }
        Ok(cells)
    }

    /// The covariances of some variables in a sample, from a pass.
    pub fn covariances_of(
        &self,
        variables: Variables,
        sample: usize,
    ) -> Result<Covariances<'static>> {
        let parts = self.moments((variables, None), sample, Vec::new())?;
        Covariances::new(parts.into_iter().map(Cow::Owned).collect(), self.intercept)
    }

    fn all_variables(&self) -> Variables {
        Variables::of_terms(0..self.y_terms().end)
    }

    fn folds_per_cell(&self) -> usize {
        self.n_folds.div_ceil(MOST_CELLS).max(1)
    }

    /// What [`Source::cells`] holds, from a pass. The folds must merge. If only some terms are
    /// given, the others are the levels of one factor.
    pub fn read_cells(&self, beside_factor: Option<Vec<usize>>) -> Result<Vec<Moments>> {
        let folds: Vec<usize> = (0..self.n_folds).collect();
        let runs = folds.chunks(self.folds_per_cell()).map(<[usize]>::to_vec).collect();
        let others = beside_factor.map(|terms| terms.into_iter().chain(self.y_terms()).collect());
        self.moments((self.all_variables(), others), self.n_folds, runs)
    }

    /// The moments of a fold's held-out rows, if they are known.
    pub(super) fn cell_of(&self, fold: usize) -> Option<&Moments> {
        self.cells.get(fold).filter(|_| self.folds_per_cell() == 1)
    }

    /// Whether one pass for the moments of all terms is cheaper than working from rows in memory.
    pub fn prefers_moments(&self) -> bool {
        let (n_terms, n_folds) = (self.n_terms, self.n_folds);
        let bytes = 8.0 * n_folds.clamp(8, MOST_CELLS) as f64 * (n_terms as f64).powi(2);
        let is_plain = self.loss.is_quadratic() && self.loss.is_row_wise() && self.folds_merge;
        let Some(block) = self.blocks.resident() else { return false };
        if !is_plain || n_terms > block.n_rows() || bytes > MOMENTS_BYTES as f64 {
            return false;
        }
        let (dense, sparse_work) = block.design.dense_terms_and_sparse_work();
        let per_row =
            (250 * n_folds).max(600) * dense + 5000 * (n_folds + 1) * sparse_work / block.n_rows();
        n_terms * n_terms <= per_row * self.loss.n_outputs()
    }

    /// The covariance on all rows of each centred variable with every term, whose `centres` need
    /// only be near their means.
    pub fn scan(&self, variables: Variables, centres: Vec<f64>, weight: f64) -> Result<Vec<f64>> {
        let (count, sample) = (variables.count(), self.n_folds);
        if self.cells.is_empty() || variables.coefs.is_none() {
            let mut sums =
                self.ask_one(Question::Scan { variables, sample, centres: centres.into() })?.sums();
            update(&mut sums, [], move |sum, []| sum / weight);
            return Ok(sums);
        }
        let (covariances, coefs) = (self.covariances(sample)?, variables.coefs.unwrap_or_default());
        let mut out = filled(0.0, count * self.n_terms, "The covariances with all terms")?;
        let terms = variables.terms.iter().zip(coefs.chunks(count.max(1)));
        if covariances.has_factor() {
            for (variable, out) in out.chunks_mut(self.n_terms).enumerate() {
                let mut combination = vec![0.0; covariances.centres.len()];
                for (term, coefs) in terms.clone() {
                    let varies = covariances.deviations[term.index] > 0.0;
                    combination[term.index] += coefs[variable] * f64::from(varies);
                }
                out.copy_from_slice(&covariances.image(&combination)[..self.n_terms]);
            }
            return Ok(out);
        }
        for (term, coefs) in terms {
            let mut column = vec![0.0; self.n_terms];
            covariances.add_column(term.index, 1.0, &mut column);
            out.chunks_mut(self.n_terms.max(1))
                .zip(coefs)
                .for_each(|(out, &coef)| add_scaled(out, coef, &column));
        }
        Ok(out)
    }

    /// The covariances of all terms and y in a sample.
    pub fn covariances(&self, sample: usize) -> Result<Covariances<'_>> {
        let mut parts: Vec<Cow<Moments>> = self.cells.iter().map(Cow::Borrowed).collect();
        if parts.is_empty() {
            return self.covariances_of(self.all_variables(), sample);
        }
        if sample < self.n_folds {
            let (cell, per_cell) = (sample / self.folds_per_cell(), self.folds_per_cell());
            let run = cell * per_cell..self.n_folds.min((cell + 1) * per_cell);
            parts.remove(cell);
            if run.len() > 1 {
                let folds = vec![run.filter(|&fold| fold != sample).collect()];
                let others = self.cells[0].beside_factor.clone();
                let rest = self.moments((self.all_variables(), others), self.n_folds, folds)?;
                parts.extend(rest.into_iter().map(Cow::Owned));
            }
        }
        Covariances::new(parts, self.intercept)
    }
}

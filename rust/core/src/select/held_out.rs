//! The loss of a fold's solutions on its held-out rows.

use faer::{Mat, MatRef};
use rustc_hash::FxHashMap;

use super::{Data, Source};
use crate::Result;
use crate::design::Limits;
use crate::linalg::add_product;
use crate::linalg::vector::{dot, update};
use crate::sample::{Centring, Moments, Weighting};
use crate::solver::Solution;

/// A loss under this share of the squares that it is a difference of is taken from the rows.
const CANCELLATION: f64 = 1e-9;
/// The most predictions that are held at a time.
const BUFFER_SIZE: usize = 1 << 22;

#[derive(Default)]
pub struct HeldOut {
    fold: usize,
    limits: FxHashMap<usize, Limits>,
}

/// The terms that any of the solutions uses, and their coefficients, term by term.
fn tabulate(solutions: &[Solution]) -> (Vec<usize>, Vec<f64>) {
    let mut positions = FxHashMap::default();
    let (mut terms, mut coefs) = (Vec::new(), Vec::new());
    for (model, solution) in solutions.iter().enumerate() {
        for (&term, &coef) in solution.terms.iter().zip(&solution.coefs) {
            let position = *positions.entry(term).or_insert_with(|| {
                terms.push(term);
                coefs.resize(terms.len() * solutions.len(), 0.0);
                terms.len() - 1
            });
            coefs[position * solutions.len() + model] = coef;
        }
    }
    (terms, coefs)
}

impl HeldOut {
    pub fn new(fold: usize) -> Self {
        Self { fold, ..Self::default() }
    }

    pub fn weight(&self, source: &Source) -> f64 {
        match &source.data {
            Some(data) => {
                data.splits[self.fold].test.iter().map(|&row| data.weights[row as usize]).sum()
            }
            None => source.cells[self.fold].weight,
        }
    }

    /// The mean loss of each solution.
    pub fn score(&mut self, source: &Source, solutions: &[Solution]) -> Result<Vec<f64>> {
        let data = source.data.as_ref();
        if let Some(cell) = source.cells.get(self.fold).filter(|_| {
            data.is_none_or(|data| data.held.is_none() && data.splits.len() == source.cells.len())
        }) {
            let (losses, is_precise) = from_moments(cell, solutions);
            if is_precise || data.is_none() {
                return Ok(losses);
            }
        }
        let data = data.expect("without rows there are moments");
        let at_once = (BUFFER_SIZE / data.splits[self.fold].test.len().max(1)).clamp(1, 32);
        let losses = solutions.chunks(at_once).map(|solutions| self.score_rows(data, solutions));
        Ok(losses.collect::<Result<Vec<_>>>()?.concat())
    }

    fn score_rows(&mut self, data: &Data, solutions: &[Solution]) -> Result<Vec<f64>> {
        let (terms, coefs) = tabulate(solutions);
        if let Some((is_held, share)) = data.held {
            let is_new = |term: &usize| is_held[*term] && !self.limits.contains_key(term);
            let new: Vec<usize> = terms.iter().copied().filter(is_new).collect();
            let ranges = data.design.ranges(&new, &data.training_weights(self.fold))?;
            self.limits
                .extend(new.into_iter().zip(ranges.into_iter().map(|range| range.widened(share))));
        }
        let limited =
            |&term: &usize| (term, self.limits.get(&term).copied().unwrap_or(Limits::NONE));
        let terms: Vec<(usize, Limits)> = terms.iter().map(limited).collect();
        let has_weight = |&row: &u32| data.weights[row as usize] > 0.0;
        let rows: Vec<u32> =
            data.splits[self.fold].test.iter().copied().filter(has_weight).collect();
        let predictions = data.design.predict(&rows, &terms, &coefs, solutions.len())?;

        // Held-out levels have no estimated effects, so their errors are compared within levels.
        let levels: Option<Vec<u32>> = match data.centring {
            Centring::Levels(levels) => {
                Some(rows.iter().map(|&row| levels[row as usize]).collect())
            }
            _ => None,
        };
        let weights = rows.iter().map(|&row| data.weights[row as usize]).collect();
        let weighting =
            Weighting::new(weights, levels.as_deref().map_or(Centring::None, Centring::Levels));
        let family = data.response.family;
        let y: Vec<f64> = rows.iter().map(|&row| data.response.y[row as usize]).collect();
        let saturated = family.saturated(&y);
        let (mut etas, mut deviances) = (y.clone(), y.clone());
        let loss = |(model, solution): (usize, &Solution)| {
            let fitted = predictions.iter().skip(model).step_by(solutions.len());
            for ((eta, &row), fitted) in etas.iter_mut().zip(&rows).zip(fitted) {
                *eta = solution.intercept + fitted + data.response.offset(row as usize);
            }
            if levels.is_some() {
                update(&mut deviances, [&y, &etas], |_, [y, eta]| y - eta);
                weighting.centre(&mut deviances);
                update(&mut deviances, [], |error, []| error * error);
            } else {
                family.deviances([&y, &saturated], &mut etas, &mut deviances);
            }
            let loss = dot(&deviances, &weighting.weights);
            if loss.is_nan() { f64::INFINITY } else { loss }
        };
        Ok(solutions.iter().enumerate().map(loss).collect())
    }
}

/// The mean squared errors, and whether all of them have kept enough digits.
fn from_moments(cell: &Moments, solutions: &[Solution]) -> (Vec<f64>, bool) {
    let (mut columns, mut coefs) = tabulate(solutions);
    columns.push(cell.size() - 1);
    coefs.resize(columns.len() * solutions.len(), -1.0);
    let coefs = MatRef::from_column_major_slice(&coefs, solutions.len(), columns.len());
    let products =
        Mat::from_fn(columns.len(), columns.len(), |i, j| cell.column(columns[j])[columns[i]]);
    let mut images = Mat::zeros(solutions.len(), columns.len());
    add_product(images.as_mut(), coefs, products.as_ref());
    let mut is_precise = true;
    let loss = |(model, solution): (usize, &Solution)| {
        let (mut within, mut size, mut bias) = (0.0, 0.0, solution.intercept);
        for (k, &column) in columns.iter().enumerate() {
            let coef = coefs[(model, k)];
            within += coef * images[(model, k)];
            size += coef * coef * products[(k, k)];
            bias += coef * cell.means[column];
        }
        is_precise &= within >= CANCELLATION * size;
        if cell.weight > 0.0 { within.max(0.0) / cell.weight + bias * bias } else { 0.0 }
    };
    (solutions.iter().enumerate().map(loss).collect(), is_precise)
}

//! A fit at one alpha, as the rest of the program sees it.

use rustc_hash::FxHashMap;

use crate::block::Variables;
use crate::design::Term;

/// In the units of the terms.
#[derive(Clone, Debug, Default)]
pub struct Solution {
    /// The coefficients that are not 0, in no order. Output k's on term j is `k * n_terms + j`.
    pub terms: Vec<usize>,
    pub coefs: Vec<f64>,
    /// One for each output.
    pub intercepts: Vec<f64>,
    /// The mean squared error, or the mean deviance, on the rows that were fitted.
    pub loss: f64,
    /// The worst violation of optimality over all terms, as a share of the penalty.
    pub kkt: f64,
    pub iterations: usize,
    /// Whether a square-root fit interpolates, so that its sigma was held at a floor.
    pub saturated: bool,
}

/// A variable for each output of each solution.
pub fn predictors(solutions: &[Solution], n_terms: usize) -> Variables {
    let constants: Vec<f64> = solutions.iter().flat_map(|own| &own.intercepts).copied().collect();
    let (mut positions, mut terms, mut coefs) = (FxHashMap::default(), Vec::new(), Vec::new());
    for (model, solution) in solutions.iter().enumerate() {
        for (&number, &coef) in solution.terms.iter().zip(&solution.coefs) {
            let position = *positions.entry(number % n_terms).or_insert_with_key(|&term| {
                terms.push(Term::plain(term));
                coefs.resize(terms.len() * constants.len(), 0.0);
                terms.len() - 1
            });
            let variable = model * solution.intercepts.len() + number / n_terms;
            coefs[position * constants.len() + variable] = coef;
        }
    }
    Variables { terms, coefs: Some(coefs), constants, ..Variables::default() }
}

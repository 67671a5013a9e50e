//! Stepwise selection that is exactly greedy in the residual sum of squares.
//!
//! Each sample keeps an orthonormal basis of its model and, for every term, its covariance with the
//! residuals and the variance that the model leaves of it. Adding a term lowers the mean squared
//! error by the square of the first over the second. When the model gains or loses a direction,
//! both follow from that direction's covariance with every term: one scan, which samples share.

use super::space::{Space, Start};
use crate::data::Solution;
use crate::error::ensure;
use crate::linalg::DEPENDENT;
use crate::linalg::vector::{add_scaled, dot, largest, update};
use crate::runtime::memory::reserved;
use crate::{Result, runtime};

/// Below this share of y's variance, a gain is rounding.
const LEAST_GAIN: f64 = 1e-13;
/// Gains that differ by less than this share are tied, and the first term wins.
const TIE: f64 = 1e-10;

/// One direction of the model, with y's loading on it and its own coefficients on the model's terms.
struct Axis {
    projection: f64,
    weights: Vec<f64>,
}

struct Search {
    start: Start,
    /// What the model leaves of each entry of `start`.
    variances: Vec<f64>,
    covariances: Vec<f64>,
    /// Kept terms that are yet to be added, the next one last.
    to_keep: Vec<usize>,
    n_kept: usize,
    terms: Vec<usize>,
    basis: Vec<Vec<f64>>,
    axes: Vec<Axis>,
    /// The model before the last addition. It is settled unless an exchange improves on it.
    unsettled: Option<Solution>,
    settled: Vec<Solution>,
    n_settled: usize,
    is_exhausted: bool,
    is_adding: bool,
}

fn rotate(first: &mut [f64], second: &mut [f64], cos: f64, sin: f64) {
    for (a, b) in first.iter_mut().zip(second) {
        (*a, *b) = (cos * *a - sin * *b, sin * *a + cos * *b);
    }
}

impl Search {
    fn new(start: Start, kept: &[usize]) -> Self {
        Self {
            variances: start.variances.clone(),
            covariances: start.covariances.clone(),
            start,
            to_keep: kept.iter().rev().copied().collect(),
            n_kept: 0,
            terms: Vec::new(),
            basis: Vec::new(),
            axes: Vec::new(),
            unsettled: None,
            settled: Vec::new(),
            n_settled: 0,
            is_exhausted: false,
            is_adding: true,
        }
    }

    fn n_terms(&self) -> usize {
        self.variances.len() - 1
    }

    /// The next direction that the model gains or loses, unless `count` models are settled.
    fn step(&mut self, space: &Space, sample: usize, goal: Goal) -> Result<Option<Vec<f64>>> {
        if let Some(model) = self.unsettled.take() {
            if let Some(place) = goal.exchanges.then(|| self.worth_dropping()).flatten() {
                return Ok(Some(self.remove(place)));
            }
            self.settle(model);
        }
        while let Some(term) = self.to_keep.pop() {
            if let Some(direction) = self.add(space, sample, term)? {
                self.n_kept += 1;
                return Ok(Some(direction));
            }
        }
        while self.n_settled < goal.count && !self.is_exhausted {
            let model = self.model();
            let Some(term) = self.best() else {
                self.is_exhausted = true;
                self.settle(model);
                break;
            };
            if let Some(direction) = self.add(space, sample, term)? {
                self.unsettled = Some(model);
                return Ok(Some(direction));
            }
        }
        Ok(None)
    }

    /// Takes in the covariances of the direction that `step` returned.
    fn absorb(&mut self, scan: &[f64]) {
        let (sign, projection) = (if self.is_adding { -1.0 } else { 1.0 }, scan[self.n_terms()]);
        if let Some(axis) = self.axes.last_mut().filter(|_| self.is_adding) {
            axis.projection = projection;
        }
        add_scaled(&mut self.covariances, sign * projection, scan);
        update(&mut self.variances, [scan], move |left, [own]| left + sign * own * own);
        self.terms.iter().for_each(|&term| self.variances[term] = 0.0);
    }

    fn settle(&mut self, model: Solution) {
        self.settled.push(model);
        self.n_settled += 1;
    }

    fn coefs(&self) -> Vec<f64> {
        let mut coefs = vec![0.0; self.terms.len()];
        self.axes.iter().for_each(|axis| add_scaled(&mut coefs, axis.projection, &axis.weights));
        coefs
    }

    fn model(&self) -> Solution {
        let (coefs, y) = (self.coefs(), self.n_terms());
        let centres: Vec<f64> = self.terms.iter().map(|&term| self.start.centres[term]).collect();
        let intercept = self.start.centres[y] - dot(&centres, &coefs);
        let (terms, loss) = (self.terms.clone(), self.variances[y].max(0.0));
        Solution {
            terms,
            coefs,
            intercepts: vec![intercept],
            loss,
            iterations: 1,
            ..Solution::default()
        }
    }

    fn is_independent(variance: f64, whole: f64) -> bool {
        whole > 0.0 && variance > DEPENDENT * whole
    }

    fn best(&self) -> Option<usize> {
        let (n_terms, wholes) = (self.n_terms(), &self.start.variances);
        let mut gains = self.covariances[..n_terms].to_vec();
        update(
            &mut gains,
            [&self.variances[..n_terms], &wholes[..n_terms]],
            |own, [left, whole]| {
                if Self::is_independent(left, whole) { own / left * own } else { 0.0 }
            },
        );
        let least = largest(&gains) * (1.0 - TIE);
        (0..n_terms)
            .find(|&j| gains[j] >= least && Self::is_independent(self.variances[j], wholes[j]))
    }

    /// The direction that a term adds, unless it turns out to depend on the model's.
    fn add(&mut self, space: &Space, sample: usize, term: usize) -> Result<Option<Vec<f64>>> {
        let (loadings, left, variance) = space.orthogonalise(sample, &self.basis, term)?;
        self.variances[term] = 0.0;
        if !Self::is_independent(variance, self.start.variances[term]) {
            return Ok(None);
        }
        let (scale, mut weights) = (variance.sqrt().recip(), vec![0.0; self.terms.len()]);
        for (axis, loading) in self.axes.iter_mut().zip(loadings) {
            add_scaled(&mut weights, -scale * loading, &axis.weights);
            axis.weights.push(0.0);
        }
        weights.push(scale);
        let mut direction = reserved(left.len(), "The model of a stepwise search")?;
        direction.extend(left.iter().map(|value| scale * value));
        self.axes.push(Axis { projection: 0.0, weights });
        self.basis.push(direction);
        self.terms.push(term);
        self.is_adding = true;
        Ok(self.basis.last().cloned())
    }

    /// The place of the least useful term, if dropping it costs less than the last term gained.
    fn worth_dropping(&self) -> Option<usize> {
        let mut variances = vec![0.0; self.terms.len()];
        for axis in &self.axes {
            update(&mut variances, [&axis.weights], |sum, [weight]| sum + weight * weight);
        }
        let mut costs = self.coefs();
        update(&mut costs, [&variances], |coef, [variance]| coef / variance * coef);
        let worst = (self.n_kept..costs.len()).min_by(|&a, &b| costs[a].total_cmp(&costs[b]))?;
        let least_gain = LEAST_GAIN * self.start.variances[self.n_terms()];
        (costs[worst] < costs[costs.len() - 1] - least_gain).then_some(worst)
    }

    /// Rotates the basis until only its last direction involves a term, and takes out both.
    fn remove(&mut self, place: usize) -> Vec<f64> {
        let (mut last, mut direction) =
            self.axes.pop().zip(self.basis.pop()).expect("a term is in");
        for (axis, own) in self.axes.iter_mut().zip(&mut self.basis) {
            let (sin, cos) = axis.weights[place].atan2(last.weights[place]).sin_cos();
            rotate(own, &mut direction, cos, sin);
            rotate(&mut axis.weights, &mut last.weights, cos, sin);
            let [a, b] = [&mut axis.projection, &mut last.projection].map(std::slice::from_mut);
            rotate(a, b, cos, sin);
            axis.weights.remove(place);
        }
        self.terms.remove(place);
        self.is_adding = false;
        direction
    }
}

#[derive(Clone, Copy)]
struct Goal {
    count: usize,
    exchanges: bool,
}

/// The searches of all the samples of a fit.
pub(super) struct Stepwise {
    searches: Vec<Search>,
    exchanges: bool,
}

impl Stepwise {
    /// With `exchanges`, the best term replaces the least useful for as long as that is a gain.
    pub fn new(space: &Space, kept: &[usize], exchanges: bool) -> Result<Self> {
        let searches: Vec<Search> =
            space.starts()?.into_iter().map(|start| Search::new(start, kept)).collect();
        let exists = |search: &Search| kept.iter().all(|&term| term < search.n_terms());
        ensure(searches.iter().all(exists), "a kept term does not exist")?;
        Ok(Self { searches, exchanges })
    }

    /// Each sample's new models, once it has `count` in all, from size 0, or has run out of terms.
    pub fn advance(&mut self, space: &Space, count: usize) -> Result<Vec<Vec<Solution>>> {
        let goal = Goal { count, exchanges: self.exchanges };
        loop {
            let steps = runtime::map(self.searches.iter_mut().enumerate(), |(sample, search)| {
                Ok(search.step(space, sample, goal)?.map(|direction| (sample, direction)))
            })?;
            let directions: Vec<(usize, Vec<f64>)> = steps.into_iter().flatten().collect();
            let samples: Vec<usize> = directions.iter().map(|pair| pair.0).collect();
            if samples.is_empty() {
                return Ok(self
                    .searches
                    .iter_mut()
                    .map(|s| std::mem::take(&mut s.settled))
                    .collect());
            }
            for (sample, scan) in samples.into_iter().zip(space.scan(directions)?) {
                self.searches[sample].absorb(&scan);
            }
        }
    }
}

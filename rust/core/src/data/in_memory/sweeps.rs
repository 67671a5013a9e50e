//! Descent by residual updates, for working sets whose Gram matrix would cost more than it saves:
//! many very sparse columns, or many more columns than rows.
//!
//! The fits of a batch lie side by side in vector lanes, so that one pass over a column serves
//! them all. Coefficients here are in the units of the terms. A column is never centred: its mean
//! times its change goes into an offset, and the true residual is `residual + weights * offset`.

use std::sync::Arc;

use pulp::Simd;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lane_data::{Columns, RowWeights};
use super::passes::Work;
use crate::Result;
use crate::data::screen::best;
use crate::design::{Centred, Design};
use crate::linalg::vector::{gather_lanes, scatter_add, sum};
use crate::linalg::{
    ANDERSON_MEMORY, Lanes, already_vectorised, anderson_shares, vectorised, with_simd,
};
use crate::penalty::{Coordinate, Shape};
use crate::runtime::memory::require;
use crate::runtime::{self, checkpoint};

/// Sweeps between Anderson steps (Bertrand and Massias, 2021).
const MEMORY: usize = ANDERSON_MEMORY;
/// The slowest of every so many columns are swept this many more times. They are typically small
/// knots of nearly equal columns, which would otherwise decide how many full sweeps it takes.
const COLUMNS_PER_SLOW: usize = 12;
const SLOW_SWEEPS: usize = 2;
/// Sweeps before the batch gets to ask whether covariance updates would be cheaper.
const MOST_SWEEPS: usize = 200;

/// One sample's quadratic model.
pub struct Descent {
    pub shape: Shape,
    pub is_quadratic: bool,
    pub is_centred: bool,
    pub budget: usize,
    pub work: Work,
    /// A later descent of the same sample has the same slots, and perhaps more.
    pub slots: Vec<Slot>,
    /// It sums to 0 if terms are centred.
    pub residual: Vec<f64>,
    pub curvature: Arc<Vec<f64>>,
}

/// The last three are as in [`Entry`].
pub struct Slot {
    pub term: usize,
    pub centre: f64,
    pub bounds: (f64, f64),
    pub coef: f64,
    pub guess: f64,
    pub strength: f64,
    pub unit: f64,
    pub strictness: f64,
}

pub struct Swept {
    pub coefs: Vec<f64>,
    /// The centred terms times `coefs`, computed afresh.
    pub predictor: Vec<f64>,
    pub intercept_change: f64,
    pub n_sweeps: usize,
}

#[derive(Clone, Copy, Default)]
struct Entry<L> {
    mean: L,
    curvature: L,
    /// Alpha times the penalty factor.
    strength: L,
    unit: L,
    /// One over the violation that is allowed; 0 in a lane that must not move.
    strictness: L,
}

#[derive(Default)]
pub struct Sweeps<'a, L> {
    columns: Columns<'a>,
    index: FxHashMap<usize, usize>,
    /// For each lane, the entry of each slot.
    slots: Vec<Vec<usize>>,
    entries: Vec<Entry<L>>,
    /// How many entries there were when they were last put in order.
    n_sorted: usize,
    bounds: Vec<(f64, f64)>,
    coefs: Vec<L>,
    /// The curvature of each row, and their sum.
    weights: RowWeights<L>,
    total: L,
    residual: Vec<L>,
    offset: L,
    /// The change in the linear predictor that a step would make.
    change: Vec<L>,
}

impl<'a, L: Lanes> Sweeps<'a, L> {
    /// Minimises the model in each of these lanes. `weights` are those of every lane's sample.
    pub fn descend(
        &mut self,
        design: &'a Design<'a>,
        weights: &[Arc<Vec<f64>>],
        lanes: &[(usize, &Descent)],
    ) -> Result<Vec<Swept>> {
        let &Descent { shape, is_quadratic, is_centred, budget, .. } = lanes[0].1;
        if self.entries.is_empty() || !is_quadratic {
            self.load_weights(weights, lanes);
        }
        let n_known = self.load_columns(design, weights.len(), lanes)?;
        vectorised(
            #[inline(always)]
            || self.measure(if is_quadratic { n_known } else { 0 }, is_centred),
        );
        let guess = self.load_state(weights.len(), lanes);
        let (share, budget) = (if is_quadratic { 0.0 } else { 0.02 }, budget.clamp(1, MOST_SWEEPS));
        let n_sweeps = with_simd!(simd => self.iterate(simd, shape, &guess, share, budget))?;
        self.results(lanes, n_sweeps)
    }

    fn load_weights(&mut self, weights: &[Arc<Vec<f64>>], lanes: &[(usize, &Descent)]) {
        let mut curvatures: Vec<&[f64]> = weights.iter().map(|own| &own[..]).collect();
        lanes.iter().for_each(|&(lane, descent)| curvatures[lane] = &descent.curvature);
        self.total = L::from_fn(|lane| curvatures.get(lane).map_or(1.0, |own| sum(own)));
        let mut side_by_side = Vec::new();
        L::interleave(&curvatures, &mut side_by_side);
        self.weights = RowWeights::new(side_by_side);
    }

    /// Adds the columns that are new, and returns how many were there before. Columns are kept
    /// roughly in order of length, which makes the length of every inner loop predictable.
    fn load_columns(
        &mut self,
        design: &'a Design<'a>,
        n_lanes: usize,
        lanes: &[(usize, &Descent)],
    ) -> Result<usize> {
        if self.entries.len() > self.n_sorted + self.n_sorted / 8 {
            (self.columns, self.index, self.slots, self.entries, self.bounds, self.coefs) =
                Default::default();
        }
        self.slots.resize(n_lanes, Vec::new());
        let admitted = lanes.iter().flat_map(|&(lane, own)| &own.slots[self.slots[lane].len()..]);
        let mut seen = FxHashSet::default();
        let mut new: Vec<(&Slot, Centred)> = admitted
            .filter(|slot| !self.index.contains_key(&slot.term) && seen.insert(slot.term))
            .map(|slot| (slot, Centred { column: design.column(slot.term), centre: slot.centre }))
            .collect();
        new.sort_by_cached_key(|(slot, column)| (std::cmp::Reverse(column.length()), slot.term));
        let bytes =
            |column: &Centred| 2048 + if column.is_sparse() { 24 * column.length() } else { 0 };
        require(new.iter().map(|pair| bytes(&pair.1)).sum(), "The columns of all folds")?;
        for (slot, column) in new {
            self.index.insert(slot.term, self.bounds.len());
            self.columns.push(&column);
            self.bounds.push(slot.bounds);
        }
        for &(lane, descent) in lanes {
            let slots = &mut self.slots[lane];
            slots.extend(descent.slots[slots.len()..].iter().map(|slot| self.index[&slot.term]));
        }
        let n_known = self.entries.len();
        if n_known == 0 {
            self.n_sorted = self.bounds.len();
        }
        self.entries.resize(self.bounds.len(), Entry::default());
        self.coefs.resize(self.bounds.len(), L::default());
        Ok(n_known)
    }

    /// Copies in the residuals and coefficients, and returns the guesses.
    fn load_state(&mut self, n_lanes: usize, lanes: &[(usize, &Descent)]) -> Vec<L> {
        // A lane that was not asked about cannot move, so any residual will do for it.
        let mut residuals = vec![&lanes[0].1.residual[..]; n_lanes];
        lanes.iter().for_each(|&(lane, descent)| residuals[lane] = &descent.residual);
        L::interleave(&residuals, &mut self.residual);
        self.offset = L::default();
        self.entries.iter_mut().for_each(|entry| entry.strictness = L::default());
        let mut guess = self.coefs.clone();
        for &(lane, descent) in lanes {
            for (slot, &index) in descent.slots.iter().zip(&self.slots[lane]) {
                let entry = &mut self.entries[index];
                entry.strength.lanes_mut()[lane] = slot.strength;
                entry.unit.lanes_mut()[lane] = slot.unit;
                entry.strictness.lanes_mut()[lane] = slot.strictness;
                self.coefs[index].lanes_mut()[lane] = slot.coef;
                guess[index].lanes_mut()[lane] = slot.guess;
            }
        }
        guess
    }

    /// Computes the mean and curvature of the entries from `start` on.
    #[inline(always)]
    fn measure(&mut self, start: usize, is_centred: bool) {
        let mut scratch = Vec::new();
        for (index, entry) in self.entries.iter_mut().enumerate().skip(start) {
            let (rows, values) = self.columns.get(index, &mut scratch);
            let (mut sum, mut square) = (L::default(), L::default());
            for (&row, &value) in rows.iter().zip(values) {
                let weighted = L::splat(value) * self.weights.of(row);
                sum += weighted;
                square += weighted * L::splat(value);
            }
            entry.mean = if is_centred { sum / self.total } else { L::default() };
            entry.curvature =
                (square - sum * entry.mean).larger(L::splat(1e-12) * square + L::splat(1e-300));
        }
    }

    /// Sweeps until the violations are within tolerance, or `share` of what they were at first.
    #[inline(always)]
    fn iterate(
        &mut self,
        simd: impl Simd,
        shape: Shape,
        guess: &[L],
        share: f64,
        budget: usize,
    ) -> Result<usize> {
        self.try_step(shape, guess);
        let (mut history, mut goal) = (Vec::new(), 1.0_f64);
        let (all, mut slow): (Vec<usize>, _) = ((0..self.entries.len()).collect(), Vec::new());
        let mut violations = vec![L::default(); all.len()];
        for sweeps in 1..=budget {
            checkpoint()?;
            for _ in 0..SLOW_SWEEPS {
                self.sweep(simd, shape, &slow, &mut violations);
            }
            let violation = self.sweep(simd, shape, &all, &mut violations);
            if sweeps == 1 {
                goal = goal.max(share * violation);
            }
            if violation <= goal {
                return Ok(sweeps);
            }
            history.push(self.coefs.clone());
            if history.len() > MEMORY {
                let proposal = self.extrapolate(&history);
                self.try_step(shape, &proposal);
                history = vec![self.coefs.clone()];
            }
            if history.len() == 1 {
                let mut scored = Vec::with_capacity(all.len());
                for (index, violation) in violations.iter().enumerate() {
                    scored.push((violation.largest(simd) as f32, index));
                }
                slow = best(scored, all.len() / COLUMNS_PER_SLOW);
            }
        }
        Ok(budget)
    }

    /// Updates the `chosen` entries. Notes the worst violation that each met in any lane, as a
    /// multiple of what is allowed, and returns the worst of all.
    #[inline(always)]
    fn sweep(
        &mut self,
        simd: impl Simd,
        shape: Shape,
        chosen: &[usize],
        violations: &mut [L],
    ) -> f64 {
        let (mut worst, mut offset, mut scratch) = (L::default(), self.offset, Vec::new());
        let residual = &mut self.residual[..];
        let (patterns, pattern_of) =
            (&self.weights.patterns[..], &self.weights.pattern_of[..residual.len()]);
        for &index in chosen {
            let (entry, coef) = (&self.entries[index], &mut self.coefs[index]);
            let (rows, values) = self.columns.get(index, &mut scratch);
            let gradient =
                gather_lanes(simd, rows, values, residual) + offset * entry.mean * self.total;
            let (next, curvature) = shrink(shape, entry, self.bounds[index], *coef, gradient);
            let change = (next - *coef)
                .zip(entry.strictness, |change, strict| if strict > 0.0 { change } else { 0.0 });
            let violation = change.magnitude() * curvature * entry.strictness;
            (violations[index], worst) = (violation, violation.larger(worst));
            if change.lanes().iter().fold(false, |any, &own| any | (own != 0.0)) {
                *coef += change;
                offset += change * entry.mean;
                for (&row, &value) in rows.iter().zip(values) {
                    let weight = patterns[pattern_of[row as usize] as usize];
                    residual[row as usize].add_fused(simd, weight, change * L::splat(-value));
                }
            }
        }
        self.offset = offset;
        worst.largest(simd)
    }

    /// Anderson's step: the combination of the last iterates whose changes best cancel.
    #[inline(always)]
    fn extrapolate(&self, history: &[Vec<L>]) -> Vec<L> {
        let mut products = [[L::default(); MEMORY]; MEMORY];
        for (index, entry) in self.entries.iter().enumerate() {
            let mut changes = [L::default(); MEMORY];
            for i in 0..MEMORY {
                changes[i] = history[i + 1][index] - history[i][index];
                let weighted = changes[i] * entry.curvature;
                for j in 0..=i {
                    products[i][j] += weighted * changes[j];
                }
            }
        }
        let mut shares = [L::default(); MEMORY];
        for lane in 0..L::COUNT {
            let solved = anderson_shares(|i, j| products[i][j].lanes()[lane]);
            for (i, share) in shares.iter_mut().enumerate() {
                share.lanes_mut()[lane] = solved.map_or(f64::from(i + 1 == MEMORY), |own| own[i]);
            }
        }
        let mut proposal = self.coefs.clone();
        for (index, (coef, &(low, high))) in proposal.iter_mut().zip(&self.bounds).enumerate() {
            let mut ahead = *coef;
            for i in 0..MEMORY - 1 {
                ahead += shares[i] * (history[i + 1][index] - *coef);
            }
            let same_sign =
                ahead.zip(*coef, |ahead, coef| if ahead * coef > 0.0 { ahead } else { 0.0 });
            *coef = same_sign.larger(L::splat(low)).smaller(L::splat(high));
            already_vectorised();
        }
        proposal
    }

    /// Moves towards `proposal`, as far as that lowers the objective in each lane.
    #[inline(always)]
    fn try_step(&mut self, shape: Shape, proposal: &[L]) {
        let (mut rise, mut shift, mut scratch) = (L::default(), L::default(), Vec::new());
        self.change.clear();
        self.change.resize(self.residual.len(), L::default());
        for (index, (entry, (&old, &new))) in
            self.entries.iter().zip(self.coefs.iter().zip(proposal)).enumerate()
        {
            if (new - old).lanes().iter().any(|&change| change != 0.0) {
                let (rows, values) = self.columns.get(index, &mut scratch);
                scatter_add(&mut self.change, new - old, rows, values);
                shift += (new - old) * entry.mean;
                rise += penalty(shape, entry, new) - penalty(shape, entry, old);
            }
        }
        let mut curvature = L::default() - self.total * shift * shift;
        for ((&change, &residual), weight) in
            self.change.iter().zip(&self.residual).zip(self.weights.iter())
        {
            rise -= change * residual;
            curvature += weight * change * change;
            already_vectorised();
        }
        rise -= self.total * shift * self.offset;
        // A convex penalty lies below its chord, so part of a step that goes too far still gains.
        let length = rise.zip(curvature, |rise, curvature| match rise {
            _ if rise + 0.5 * curvature < 0.0
                && (!shape.is_convex() || rise + curvature <= 0.0) =>
            {
                1.0
            }
            _ if rise < 0.0 && shape.is_convex() => -rise / curvature,
            _ => 0.0,
        });
        let taken = |change: L| change * length;
        for ((residual, &change), weight) in
            self.residual.iter_mut().zip(&self.change).zip(self.weights.iter())
        {
            *residual -= taken(weight * change);
            already_vectorised();
        }
        self.offset += taken(shift);
        for (coef, &new) in self.coefs.iter_mut().zip(proposal) {
            *coef += taken(new - *coef);
            already_vectorised();
        }
    }

    fn results(&mut self, lanes: &[(usize, &Descent)], n_sweeps: usize) -> Result<Vec<Swept>> {
        self.change.fill(L::default());
        vectorised(
            #[inline(always)]
            || {
                let mut scratch = Vec::new();
                for (index, &coef) in self.coefs.iter().enumerate() {
                    let (rows, values) = self.columns.get(index, &mut scratch);
                    scatter_add(&mut self.change, coef, rows, values);
                }
            },
        );
        let of_lane = |&(lane, descent): &(usize, &Descent)| {
            let (mut coefs, mut constant, mut intercept_change) = (Vec::new(), 0.0, 0.0);
            for (slot, &index) in descent.slots.iter().zip(&self.slots[lane]) {
                let (coef, centre) =
                    (self.coefs[index].lanes()[lane], slot.centre - self.columns.shift(index));
                constant += coef * centre;
                intercept_change +=
                    (coef - slot.coef) * (centre - self.entries[index].mean.lanes()[lane]);
                coefs.push(coef);
            }
            let predictor = self.change.iter().map(|sum| sum.lanes()[lane] - constant).collect();
            Ok(Swept { coefs, predictor, intercept_change, n_sweeps })
        };
        runtime::map(lanes, of_lane)
    }
}

fn coordinate<L: Lanes>(entry: &Entry<L>, lane: usize, (low, high): (f64, f64)) -> Coordinate {
    Coordinate {
        term: 0,
        factor: entry.strength.lanes()[lane],
        unit: entry.unit.lanes()[lane],
        low,
        high,
        inverse_scale: 1.0,
        curvature: entry.curvature.lanes()[lane],
    }
}

/// [`Shape::shrink`] in every lane, and the curvature that it met. The elastic net is spelt out
/// in vector instructions, since this runs once for every few nonzeros.
#[inline(always)]
fn shrink<L: Lanes>(
    shape: Shape,
    entry: &Entry<L>,
    bounds: (f64, f64),
    coef: L,
    gradient: L,
) -> (L, L) {
    let slope = entry.curvature * coef + gradient;
    if let Shape::ElasticNet { l1_ratio } = shape {
        let weight = entry.strength * entry.unit;
        let threshold = weight * L::splat(l1_ratio);
        let curvature = entry.curvature + (weight - threshold) * entry.unit;
        let next = (slope - slope.smaller(threshold).larger(L::default() - threshold))
            * (L::splat(1.0) / curvature);
        return (next.larger(L::splat(bounds.0)).smaller(L::splat(bounds.1)), curvature);
    }
    let in_lane = |lane: usize| {
        let curvature = entry.curvature.lanes()[lane];
        let is_live = entry.strictness.lanes()[lane] > 0.0;
        let shrunk = || {
            shape.shrink(
                &coordinate(entry, lane, bounds),
                1.0,
                slope.lanes()[lane] / curvature,
                curvature,
            )
        };
        if is_live { shrunk() } else { 0.0 }
    };
    (L::from_fn(in_lane), entry.curvature)
}

#[inline(always)]
fn penalty<L: Lanes>(shape: Shape, entry: &Entry<L>, coef: L) -> L {
    if let Shape::ElasticNet { l1_ratio } = shape {
        let t = entry.unit * coef.magnitude();
        return entry.strength * t * (L::splat(l1_ratio) + L::splat(0.5 * (1.0 - l1_ratio)) * t);
    }
    L::from_fn(|lane| shape.value(&coordinate(entry, lane, (0.0, 0.0)), 1.0, coef.lanes()[lane]))
}

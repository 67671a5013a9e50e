//! The fused lasso (Tibshirani et al., 2005), on a working set that holds all its terms.
//!
//! Neighbours with equal coefficients form a *segment*. A point is optimal exactly when no stretch
//! within a segment gains by moving up or down as one, and the best such stretch is a maximum
//! subarray. Moving those stretches splits segments; Newton steps on the segments, which stop where
//! two of them meet, merge them. Everything here is in the units of the terms.

use std::ops::Range;

use super::separable::{ENTRY_SHARE, GRAM_ROUNDING};
use super::{Coordinate, Minimiser, Penalty, Point, Shape, Slots, Task, TermPenalty, Ties, settle};
use crate::Result;
use crate::linalg::vector::{add_scaled, dot};
use crate::linalg::{Cholesky, Gram};
use crate::runtime::checkpoint;
use crate::runtime::memory::filled;

/// Coefficients that differ by less than this share were equal before they were rescaled.
const ROUNDING: f64 = 1e-14;

/// `l1_ratio` of the lasso, and the rest on the differences between neighbours among the penalised
/// terms of each output.
#[derive(Clone, Copy, Default)]
pub struct Fused {
    pub l1_ratio: f64,
    pub n_terms: usize,
}

impl Penalty for Fused {
    fn ties(&self) -> Ties<'_> {
        Ties::All
    }

    fn entry(&self, coordinate: &Coordinate, alpha: f64) -> f64 {
        let unit = coordinate.unit.min(coordinate.inverse_scale);
        Shape::LASSO.entry(&Coordinate { unit, ..*coordinate }, alpha)
    }

    fn value(&self, slots: Slots, coefs: &[f64]) -> f64 {
        let chain = ChainModel::new(slots, *self);
        let coefs = chain.state(coefs, coefs).coefs;
        let of_link = |(k, link): (usize, &Link)| {
            link.lasso * coefs[k].abs() + link.tie * (coefs[k] - coefs[k.max(1) - 1]).abs()
        };
        chain.0.iter().enumerate().map(of_link).sum()
    }

    fn violation(&self, slots: Slots, coefs: &[f64], gradient: &[f64]) -> f64 {
        let chain = ChainModel::new(slots, *self);
        let moves = chain.moves(&chain.state(coefs, gradient));
        moves.iter().map(|best| best.violation).fold(0.0, f64::max)
    }

    fn alpha_max(&self, _: &TermPenalty, slots: Slots, coefs: &[f64], all: &[f64]) -> Option<f64> {
        let of_slot = |own: &Coordinate| if own.factor > 0.0 { all[own.term] } else { 0.0 };
        let gradient: Vec<f64> = slots.coordinates.iter().map(of_slot).collect();
        let stands = |alpha| self.violation(Slots { alpha, ..slots }, coefs, &gradient) <= 1.0;
        let enough = |(own, gradient): (&Coordinate, &f64)| {
            let lasso = self.l1_ratio * own.factor * own.unit;
            gradient.abs() / if lasso > 0.0 { lasso } else { own.inverse_scale }
        };
        let (mut low, mut high) = (0.0, slots.coordinates.iter().zip(&gradient).map(enough).sum());
        for _ in 0..60 {
            let middle = f64::midpoint(low, high);
            *(if stands(middle) { &mut high } else { &mut low }) = middle;
        }
        Some(if low > 0.0 { high } else { 0.0 })
    }

    /// Equal neighbours stay equal: they all go to a bound that holds any of them.
    fn settle(&self, coefs: &mut [f64], bounds: &[(f64, f64)]) {
        snap(coefs.iter_mut());
        let mut bounds = bounds.iter().copied();
        for run in coefs.chunk_by_mut(|a, b| a == b) {
            run.fill(bounds.by_ref().take(run.len()).fold(run[0], settle));
        }
    }

    fn minimiser(&self) -> Box<dyn Minimiser> {
        Box::new(Chain { penalty: *self, ..Chain::default() })
    }
}

struct Link {
    slot: usize,
    inverse_scale: f64,
    /// The strength of the lasso on this coefficient, and of its tie to the one before.
    lasso: f64,
    tie: f64,
    low: f64,
    high: f64,
    tolerance: f64,
}

/// The penalised slots in order, then the others, which have no ties.
struct ChainModel(Vec<Link>);

/// Coefficients and their gradient, link by link.
struct State {
    coefs: Vec<f64>,
    gradient: Vec<f64>,
}

/// A stretch of links, its direction, and how fast the objective falls as it moves.
struct Move {
    links: Range<usize>,
    sign: f64,
    gain: f64,
    violation: f64,
}

/// The slope of `abs(value)` as it changes by `change`.
fn abs_slope(value: f64, change: f64) -> f64 {
    if value == 0.0 { change.abs() } else { change * value.signum() }
}

/// Makes exactly equal the neighbours that are equal up to rounding.
fn snap<'a>(coefs: impl Iterator<Item = &'a mut f64>) {
    let mut last = f64::NAN;
    for coef in coefs {
        if (*coef - last).abs() <= ROUNDING * last.abs() {
            *coef = last;
        }
        last = *coef;
    }
}

impl ChainModel {
    fn new(model: Slots, Fused { l1_ratio, n_terms }: Fused) -> Self {
        let (penalised, free): (Vec<_>, Vec<_>) =
            (0..model.coordinates.len()).partition(|&slot| model.coordinates[slot].factor > 0.0);
        let output = |place: usize| model.coordinates[penalised[place]].term / n_terms;
        let link = |(position, &slot): (usize, &usize)| {
            let (coordinate, alpha) = (&model.coordinates[slot], model.alpha);
            let inverse_scale = coordinate.inverse_scale;
            Link {
                slot,
                inverse_scale,
                lasso: alpha * l1_ratio * coordinate.factor * coordinate.unit / inverse_scale,
                tie: if (1..penalised.len()).contains(&position)
                    && output(position - 1) == output(position)
                {
                    alpha * (1.0 - l1_ratio)
                } else {
                    0.0
                },
                low: coordinate.low * inverse_scale,
                high: coordinate.high * inverse_scale,
                tolerance: model.tolerances[slot] / inverse_scale,
            }
        };
        Self(penalised.iter().chain(&free).enumerate().map(link).collect())
    }

    fn state(&self, coefs: &[f64], gradient: &[f64]) -> State {
        let mut coefs: Vec<f64> =
            self.0.iter().map(|link| coefs[link.slot] * link.inverse_scale).collect();
        snap(coefs.iter_mut());
        State {
            coefs,
            gradient: self.0.iter().map(|link| gradient[link.slot] / link.inverse_scale).collect(),
        }
    }

    fn segments(&self, coefs: &[f64]) -> Vec<Range<usize>> {
        let is_start =
            |&k: &usize| k == coefs.len() || self.0[k].tie == 0.0 || coefs[k] != coefs[k - 1];
        let starts: Vec<usize> = (0..=coefs.len()).filter(is_start).collect();
        starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }

    fn is_blocked(&self, k: usize, coef: f64, sign: f64) -> bool {
        let bound = if sign > 0.0 { self.0[k].high } else { self.0[k].low };
        sign * (bound - coef) <= ROUNDING * coef.abs()
    }

    /// The slope of the tie before link `k`, as that link changes by `change` more than the last.
    fn tie_slope(&self, coefs: &[f64], k: usize, change: f64) -> f64 {
        let tie = self.0.get(k).map_or(0.0, |link| link.tie);
        if tie == 0.0 { 0.0 } else { tie * abs_slope(coefs[k] - coefs[k - 1], change) }
    }

    /// The best move within each segment that has one.
    fn moves(&self, State { coefs, gradient }: &State) -> Vec<Move> {
        let best_in = |segment: Range<usize>| {
            let tolerance =
                self.0[segment.clone()].iter().map(|link| link.tolerance).fold(f64::MAX, f64::min);
            let mut best: Option<Move> = None;
            for sign in [1.0, -1.0] {
                let (mut start, mut open) = (segment.start, f64::NEG_INFINITY);
                for k in segment.clone() {
                    let fresh = -self.tie_slope(coefs, k, sign);
                    if fresh > open {
                        (start, open) = (k, fresh);
                    }
                    open += sign * gradient[k] - self.0[k].lasso * abs_slope(coefs[k], sign);
                    if self.is_blocked(k, coefs[k], sign) {
                        open = f64::NEG_INFINITY;
                    }
                    let gain = open - self.tie_slope(coefs, k + 1, -sign);
                    if gain > best.as_ref().map_or(0.0, |best| best.gain) {
                        best = Some(Move {
                            links: start..k + 1,
                            sign,
                            gain,
                            violation: gain / tolerance,
                        });
                    }
                }
            }
            best
        };
        self.segments(coefs).into_iter().filter_map(best_in).collect()
    }

    /// Minimises along `direction`, as far as the first kink. Returns whether it met one.
    fn search(&self, gram: &Gram, state: &mut State, direction: &[f64]) -> bool {
        let mut by_slot = vec![0.0; direction.len()];
        self.0
            .iter()
            .zip(direction)
            .for_each(|(link, change)| by_slot[link.slot] = change / link.inverse_scale);
        let least_curvature = GRAM_ROUNDING * dot(&by_slot, &by_slot);
        let by_slot = gram.multiply(&by_slot);
        let image: Vec<f64> =
            self.0.iter().map(|link| by_slot[link.slot] / link.inverse_scale).collect();
        let (coefs, mut descent) = (&state.coefs, dot(direction, &state.gradient));
        // The length to the nearest kink, the link that meets it, and the link or value that it meets.
        let mut nearest = (f64::INFINITY, 0, Err(0.0));
        for (k, (link, &change)) in self.0.iter().zip(direction).enumerate() {
            let mut meet = |length: f64, k: usize, other: std::result::Result<usize, f64>| {
                if length > 0.0 && length < nearest.0 {
                    nearest = (length, k, other);
                }
            };
            descent -= link.lasso * abs_slope(coefs[k], change);
            let bound = if change > 0.0 { link.high } else { link.low };
            meet((bound - coefs[k]) / change, k, Err(bound));
            if link.lasso > 0.0 {
                meet(-coefs[k] / change, k, Err(0.0));
            }
            if link.tie > 0.0 {
                descent -= self.tie_slope(coefs, k, change - direction[k - 1]);
                let (mover, other) = if change == 0.0 { (k - 1, k) } else { (k, k - 1) };
                meet((coefs[k - 1] - coefs[k]) / (change - direction[k - 1]), mover, Ok(other));
            }
        }
        let ideal = descent / dot(direction, &image).max(least_curvature);
        let length = ideal.min(nearest.0);
        if !(descent > 0.0 && length.is_finite()) {
            return false;
        }
        add_scaled(&mut state.coefs, length, direction);
        add_scaled(&mut state.gradient, -length, &image);
        if length == nearest.0 {
            let (_, mover, other) = nearest;
            let value = other.map_or_else(|value| value, |k| state.coefs[k]);
            let segment =
                self.segments(&state.coefs).into_iter().find(|segment| segment.contains(&mover));
            state.coefs[segment.unwrap_or_default()].fill(value);
        }
        length == nearest.0
    }
}

#[derive(Default)]
struct Chain {
    penalty: Fused,
    /// Sums of the Gram matrix over its leading rows and columns, as a packed lower triangle.
    sums: Vec<f64>,
    /// A segment goes by its first link.
    factor: Cholesky,
    /// The end of each segment that is in the factor, by its first link.
    ends: Vec<Option<usize>>,
}

impl Minimiser for Chain {
    fn minimise(&mut self, gram: &Gram, task: Task, (coefs, gradient): Point) -> Result<usize> {
        let (chain, budget) = (&ChainModel::new(task.slots, self.penalty), task.budget);
        if self.ends.len() != coefs.len() {
            self.accumulate(gram, chain)?;
        }
        let (mut state, mut iterations) = (chain.state(coefs, gradient), 0);
        while iterations < budget {
            checkpoint()?;
            iterations += 1;
            if self.newton_step(gram, chain, &mut state)? {
                continue;
            }
            let mut direction = vec![0.0; coefs.len()];
            for best in chain
                .moves(&state)
                .into_iter()
                .filter(|best| best.violation > ENTRY_SHARE * task.goal)
            {
                let curvature =
                    block_sum(&self.sums, &best.links, &best.links).max(f64::MIN_POSITIVE.sqrt());
                direction[best.links].fill(best.sign * best.gain / curvature);
            }
            if direction.iter().all(|&change| change == 0.0) {
                break;
            }
            chain.search(gram, &mut state, &direction);
        }
        for (k, link) in chain.0.iter().enumerate() {
            coefs[link.slot] = state.coefs[k] / link.inverse_scale;
            gradient[link.slot] = state.gradient[k] * link.inverse_scale;
        }
        Ok(iterations)
    }
}

impl Chain {
    fn accumulate(&mut self, gram: &Gram, ChainModel(links): &ChainModel) -> Result<()> {
        let size = links.len();
        self.sums = filled(0.0, (size + 1) * (size + 2) / 2, "The fused lasso's Gram matrix")?;
        for (row, link) in links.iter().enumerate() {
            checkpoint()?;
            let mut along = 0.0;
            for (column, other) in links[..=row].iter().enumerate() {
                along += gram.get(link.slot, other.slot) / link.inverse_scale / other.inverse_scale;
                let above =
                    if column < row { corner(row, column + 1) } else { corner(row + 1, row) };
                self.sums[corner(row + 1, column + 1)] = self.sums[above] + along;
            }
        }
        (self.factor, self.ends) = (Cholesky::default(), vec![None; size]);
        Ok(())
    }

    /// Moves the free segments. Returns whether that ended at a kink.
    fn newton_step(&mut self, gram: &Gram, chain: &ChainModel, state: &mut State) -> Result<bool> {
        let (coefs, size) = (&state.coefs, state.coefs.len());
        let is_free = |k: usize| {
            let is_held = [1.0, -1.0].iter().any(|&sign| chain.is_blocked(k, coefs[k], sign));
            !is_held && (coefs[k] != 0.0 || chain.0[k].lasso == 0.0)
        };
        let mut segments = chain.segments(coefs);
        segments.retain(|segment| segment.clone().all(is_free));
        let (mut ends, mut reduced) = (vec![None; size], vec![0.0; size]);
        for Range { start, end } in segments.iter().cloned() {
            let own = |k: usize| state.gradient[k] - chain.0[k].lasso * coefs[k].signum();
            let ties = chain.tie_slope(coefs, start, 1.0) + chain.tie_slope(coefs, end, -1.0);
            (ends[start], reduced[start]) = (Some(end), (start..end).map(own).sum::<f64>() - ties);
        }
        self.factor.remove(|start| self.ends[start] != ends[start])?;
        let entrants: Vec<usize> =
            segments.iter().map(|s| s.start).filter(|&s| self.ends[s] != ends[s]).collect();
        let span = |start: usize| start..ends[start].unwrap_or(start);
        let entry = |a: usize, b: usize| block_sum(&self.sums, &span(a), &span(b));
        let dependent = self.factor.append(entry, &entrants)?;
        self.ends.clone_from(&ends);
        dependent.iter().for_each(|&start| self.ends[start] = None);
        let spread = |by_start: Vec<f64>| {
            let mut direction = vec![0.0; size];
            segments
                .iter()
                .for_each(|segment| direction[segment.clone()].fill(by_start[segment.start]));
            direction
        };
        // A dependent segment gives a direction that leaves the fit as it is, and may lower the penalty.
        for start in dependent {
            let mut trade =
                self.factor.solve(&(0..size).map(|other| -entry(other, start)).collect::<Vec<_>>());
            trade[start] = 1.0;
            let descent = dot(&trade, &reduced);
            trade.iter_mut().for_each(|change| *change *= descent.signum());
            if descent.abs() > 0.1 * ENTRY_SHARE * chain.0[start].tolerance
                && chain.search(gram, state, &spread(trade))
            {
                return Ok(true);
            }
        }
        Ok(chain.search(gram, state, &spread(self.factor.solve(&reduced))))
    }
}

/// Where the sum over the first `rows` rows and `columns` columns is kept.
fn corner(rows: usize, columns: usize) -> usize {
    let (larger, smaller) = (rows.max(columns), rows.min(columns));
    larger * (larger + 1) / 2 + smaller
}

fn block_sum(sums: &[f64], rows: &Range<usize>, columns: &Range<usize>) -> f64 {
    let strip = |rows: usize| sums[corner(rows, columns.end)] - sums[corner(rows, columns.start)];
    strip(rows.end) - strip(rows.start)
}

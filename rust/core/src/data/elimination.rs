//! Minimises least squares over a working set that is mostly the levels of one factor.
//!
//! The levels' correlations are a diagonal less `outer(means, means)`. One more unknown, a shift of
//! the intercept, leaves just the diagonal. Given the shift and the other terms, which together are
//! the *border*, each level then has a closed form. What remains is a small convex problem in the
//! border, made of quadratic pieces, and a few Newton steps solve it.

use faer::Mat;

use crate::Result;
use crate::linalg::vector::{add_scaled, dot, multiply, update};
use crate::linalg::{Gram, add_product};
use crate::penalty::{Coordinate, Penalty, Shape, Slots, Task};
use crate::runtime::{checkpoint, pieces};

/// With fewer levels than this, or than other terms, their Gram matrix costs no more.
const FEWEST_LEVELS: usize = 64;
const LEVELS_AT_ONCE: usize = 256;
/// The Hessian heeds a level's change once that is this share of what it leaves unexplained.
const STALE: f64 = 0.05;
/// If the levels span a border term, its curvature is 0. At least this share of it is kept.
const LEAST_DAMPING: f64 = 1e-12;
const GOAL: f64 = 0.1;

/// The border's first entry is the shift.
pub(super) struct Elimination {
    /// The slots of each kind.
    levels: Vec<usize>,
    others: Vec<usize>,
    diagonal: Vec<f64>,
    /// For each entry of the border, its row of the Hessian: among the levels, and up to itself.
    rows: Vec<Vec<f64>>,
    corner: Vec<Vec<f64>>,
    /// One over the curvature of each level that is free to move, and what the levels then explain
    /// of the corner.
    shares: Vec<f64>,
    explained: Mat<f64>,
}

/// The best levels for one border.
struct Point {
    border: Vec<f64>,
    gradient: Vec<f64>,
    levels: Vec<f64>,
    /// The gradient that the levels would have at this border, had they not moved.
    targets: Vec<f64>,
}

/// The problem at one alpha. Its `start` need not have the best levels.
struct Model<'a> {
    shape: Shape,
    border: Slots<'a>,
    levels: Vec<&'a Coordinate>,
    start: Point,
}

impl Elimination {
    pub fn new() -> Self {
        let (levels, others, diagonal, shares) = Default::default();
        let (rows, corner) = (vec![Vec::new()], vec![vec![1.0]]);
        Self { levels, others, diagonal, rows, corner, shares, explained: Mat::new() }
    }

    /// Adds the next slot: a level with its standardised mean, or another term. `correlation` is
    /// that of two slots, of which the first is no level.
    pub fn push(&mut self, mean: Option<f64>, correlation: impl Fn(usize, usize) -> f64) {
        let slot = self.levels.len() + self.others.len();
        let Some(mean) = mean else {
            self.others.push(slot);
            self.rows.push(self.levels.iter().map(|&level| correlation(slot, level)).collect());
            let others = self.others.iter().map(|&other| correlation(slot, other));
            return self.corner.push([0.0].into_iter().chain(others).collect());
        };
        self.levels.push(slot);
        self.diagonal.push(1.0 + mean * mean);
        self.shares.push(0.0);
        let entries = [-mean].into_iter().chain(self.others.iter().map(|&k| correlation(k, slot)));
        self.rows.iter_mut().zip(entries).for_each(|(row, entry)| row.push(entry));
    }

    pub fn pays(&self) -> bool {
        self.levels.len() >= FEWEST_LEVELS.max(self.others.len())
    }

    /// From `coefs`, which have this gradient. Returns the result and the steps taken.
    pub fn minimise(
        &mut self,
        shape: Shape,
        task: Task,
        (coefs, gradient): (&[f64], &[f64]),
    ) -> Result<(Vec<f64>, usize)> {
        let Slots { alpha, coordinates, tolerances } = task.slots;
        // A miss in the shift reaches each level in proportion to its mean.
        let each = self.levels.iter().zip(&self.rows[0]);
        let strictness = each.map(|(&slot, mean)| -mean / tolerances[slot]).fold(1e-300, f64::max);
        let free = Coordinate { factor: 0.0, unit: 1.0, ..coordinates[0] };
        let free = Coordinate { low: f64::NEG_INFINITY, high: f64::INFINITY, ..free };
        let of_levels = |all: &[f64]| self.levels.iter().map(|&slot| all[slot]).collect();
        let model = Model {
            shape,
            border: Slots {
                alpha,
                coordinates: &self.of_border(free, coordinates),
                tolerances: &self.of_border(strictness.recip(), tolerances),
            },
            levels: self.levels.iter().map(|&slot| &coordinates[slot]).collect(),
            start: Point {
                border: self.of_border(0.0, coefs),
                gradient: self.of_border(0.0, gradient),
                levels: of_levels(coefs),
                targets: of_levels(gradient),
            },
        };
        let violation = |own: &Point| shape.violation(model.border, &own.border, &own.gradient);
        let mut point = self.at(&model, self.of_border(0.0, task.guess.unwrap_or(coefs)));
        let (mut steps, mut damping) = (1, LEAST_DAMPING);
        while violation(&point) > GOAL && steps < task.budget {
            checkpoint()?;
            let (mut border, mut slopes) = (point.border.clone(), point.gradient.clone());
            let inner = Task { slots: model.border, guess: None, goal: GOAL, budget: 50 };
            let hessian = self.hessian(&model, &point.levels, damping)?;
            shape.minimiser().minimise(&hessian, inner, (&mut border, &mut slopes))?;
            let next = self.at(&model, border);
            steps += 1;
            // Near the minimum a true gain is lost in rounding.
            if violation(&next) < 0.5 * violation(&point)
                || self.objective(&model, &next) < self.objective(&model, &point)
            {
                (point, damping) = (next, (0.1 * damping).max(LEAST_DAMPING));
            } else if damping < 1.0 {
                damping = (10.0 * damping).max(0.01 / self.levels.len() as f64);
            } else {
                break;
            }
        }
        let mut moved = coefs.to_vec();
        let slots = self.others.iter().chain(&self.levels);
        slots.zip(point.border[1..].iter().chain(&point.levels)).for_each(|(&k, &v)| moved[k] = v);
        Ok((moved, steps))
    }

    fn of_border<T: Copy>(&self, shift: T, all: &[T]) -> Vec<T> {
        [shift].into_iter().chain(self.others.iter().map(|&slot| all[slot])).collect()
    }

    fn corner(&self, row: usize, column: usize) -> f64 {
        self.corner[row.max(column)][row.min(column)]
    }

    fn corner_times(&self, row: usize, moves: &[f64]) -> f64 {
        moves.iter().enumerate().map(|(column, own)| self.corner(row, column) * own).sum()
    }

    fn at(&self, model: &Model, border: Vec<f64>) -> Point {
        let (&Model { shape, ref start, .. }, alpha) = (model, model.border.alpha);
        let (mut moves, mut targets) = (border.clone(), start.targets.clone());
        add_scaled(&mut moves, -1.0, &start.border);
        for (row, &change) in self.rows.iter().zip(&moves).filter(|pair| *pair.1 != 0.0) {
            add_scaled(&mut targets, -change, row);
        }
        let mut levels = start.levels.clone();
        update(&mut levels, [&targets, &self.diagonal], |coef, [slope, own]| coef + slope / own);
        for ((coef, own), &curvature) in levels.iter_mut().zip(&model.levels).zip(&self.diagonal) {
            *coef = shape.shrink(own, alpha, *coef, curvature);
        }
        let (mut changes, mut gradient) = (levels.clone(), start.gradient.clone());
        add_scaled(&mut changes, -1.0, &start.levels);
        for (place, (gradient, row)) in gradient.iter_mut().zip(&self.rows).enumerate() {
            *gradient -= self.corner_times(place, &moves) + dot(row, &changes);
        }
        Point { border, gradient, levels, targets }
    }

    /// Up to a constant.
    fn objective(&self, model: &Model, point: &Point) -> f64 {
        let (&Model { shape, ref start, .. }, alpha) = (model, model.border.alpha);
        let mut moves = point.border.clone();
        add_scaled(&mut moves, -1.0, &start.border);
        let of_border = |k| moves[k] * (0.5 * self.corner_times(k, &moves) - start.gradient[k]);
        let of_level = |k: usize| {
            let (own, new, old) = (model.levels[k], point.levels[k], start.levels[k]);
            (new - old) * (0.5 * self.diagonal[k] * (new - old) - point.targets[k])
                + (shape.value(own, alpha, new) - shape.value(own, alpha, old))
        };
        Penalty::value(&shape, model.border, &point.border)
            + (0..moves.len()).map(of_border).sum::<f64>()
            + (0..self.levels.len()).map(of_level).sum::<f64>()
    }

    /// That of the border, when these levels follow it.
    fn hessian(&mut self, model: &Model, levels: &[f64], damping: f64) -> Result<Gram> {
        let size = self.rows.len();
        let known = self.explained.nrows();
        self.explained.resize_with(size, size, |_, _| 0.0);
        for new in known..size {
            let mut weighted = self.rows[new].clone();
            multiply(&mut weighted, &self.shares);
            (0..=new).for_each(|k| self.explained[(new, k)] = dot(&weighted, &self.rows[k]));
        }
        let mut changes = Vec::new();
        for (level, (own, &coef)) in model.levels.iter().zip(levels).enumerate() {
            let is_free = coef != 0.0 && coef > own.low && coef < own.high;
            // A concave piece counts as straight, which keeps the model convex and above the truth.
            let piece = model.shape.piece(own, model.border.alpha, coef.abs(), true);
            let ridge = piece.curvature.max(0.0);
            let (diagonal, old) = (self.diagonal[level], self.shares[level]);
            let share = if is_free { (diagonal + ridge).recip() } else { 0.0 };
            if (share - old).abs() * diagonal > STALE * (1.0 - share * diagonal) + 1e-15 {
                changes.push((level, share - old));
                self.shares[level] = share;
            }
        }
        for some in pieces(changes.len(), LEVELS_AT_ONCE).map(|some| &changes[some]) {
            let plain = Mat::from_fn(some.len(), size, |k, row| self.rows[row][some[k].0]);
            let weighted = Mat::from_fn(some.len(), size, |k, row| plain[(k, row)] * some[k].1);
            add_product(self.explained.as_mut(), weighted.transpose(), plain.as_ref());
        }
        let entry = |row: usize, column: usize| {
            self.corner(row, column) * (1.0 + damping * f64::from(row == column))
                - self.explained[(row, column)]
        };
        let mut hessian = Gram::default();
        hessian.append(Mat::from_fn(size, size, entry).as_ref())?;
        Ok(hessian)
    }
}

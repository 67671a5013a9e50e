//! The lasso on a large face, with few passes over its factor.
//!
//! From one alpha to the next, only a few coefficients enter or leave. Those that may are the
//! *border*. All others keep their signs, so the factor eliminates them, and what is left is a
//! small lasso. The border grows until the others do keep their signs, and stay optimal at 0.
//!
//! With L the factor, let `y = L \ r` for the face's reduced gradient r, `V = L \ G[face, entering]`
//! and `E = L \ I[face, leaving]`. Let `P = inv(E' E)`. For changes d of the leaving coefficients and
//! c of the entering ones, let `u = d + E' V c - E' y`. Then the face changes by
//! `L' \ (y + E P u - V c)`, and twice the loss by `u' P u + c' (G - V' V) c - 2 c' (g - V' y)`.

use faer::linalg::solvers::DenseSolveCore;
use faer::{Mat, Side};

use super::separable::{ENTRY_SHARE, Model};
use super::{Penalty, Slots, Task};
use crate::Result;
use crate::linalg::vector::{add_scaled, dot};
use crate::linalg::{Cholesky, Gram, Rows, subtract_product};
use crate::runtime::checkpoint;

const MOST_ROUNDS: usize = 8;
/// A slot joins the border if it is within this share of the mean move of leaving, or of entering.
const LEAVING_MARGIN: f64 = 0.3;
const ENTERING_MARGIN: f64 = 0.05;
/// If the border has more terms than the rows leave room for, this keeps its lasso bounded.
const DAMPING: f64 = 1e-12;

pub(super) struct Border<'a> {
    gram: &'a Gram,
    factor: &'a Cholesky,
    model: &'a Model<'a>,
    coefs: &'a [f64],
    gradient: &'a [f64],
    reduced: Vec<f64>,
    is_in: Vec<bool>,
    /// The slots of each kind, and their columns in `solved`.
    entering: Vec<(usize, usize)>,
    leaving: Vec<(usize, usize)>,
    /// y, and then the columns of V and E as they came; and their dot products.
    solved: Vec<Rows>,
    products: Mat<f64>,
}

/// Where the border leads. `entrants` are the slots that became free, and `rows` their rows of V'.
pub(super) struct Step {
    pub coefs: Vec<f64>,
    pub gradient: Vec<f64>,
    pub entrants: Vec<usize>,
    pub rows: Vec<Rows>,
}

impl<'a> Border<'a> {
    /// The factor's members must be the free coefficients.
    pub fn new(
        (gram, factor): (&'a Gram, &'a Cholesky),
        model: &'a Model<'a>,
        (coefs, gradient): (&'a [f64], &'a [f64]),
    ) -> Self {
        let (reduced, is_in) = (model.reduced_gradient(coefs, gradient), vec![false; coefs.len()]);
        let (entering, leaving, solved, products) = (vec![], vec![], vec![], Mat::new());
        Self {
            gram,
            factor,
            model,
            coefs,
            gradient,
            reduced,
            is_in,
            entering,
            leaving,
            solved,
            products,
        }
    }

    /// The minimum, unless it would take too large a border; and the rounds that were made.
    pub fn minimise(mut self, task: Task) -> Result<(Option<Step>, usize)> {
        let mut last = (self.coefs.to_vec(), self.gradient.to_vec());
        let mut point = task.guess.map_or_else(|| last.clone(), |guess| self.at(guess.to_vec()));
        for round in 0..=MOST_ROUNDS {
            checkpoint()?;
            let (entering, leaving, is_optimal) = self.doubtful(&last, &point, task.goal);
            if is_optimal && round > 0 {
                return Ok((self.step(point), round));
            }
            let size = self.solved.len() + entering.len() + leaving.len();
            if 2 * size > self.factor.n_rows() {
                return Ok((None, round));
            }
            self.grow(&entering, &leaving);
            let Some(coefs) = self.solve(task.goal)? else { return Ok((None, round)) };
            last = std::mem::replace(&mut point, self.at(coefs));
        }
        Ok((None, MOST_ROUNDS))
    }

    fn at(&self, coefs: Vec<f64>) -> (Vec<f64>, Vec<f64>) {
        let (mut changes, mut gradient) = (coefs.clone(), self.gradient.to_vec());
        add_scaled(&mut changes, -1.0, self.coefs);
        add_scaled(&mut gradient, -1.0, &self.gram.multiply(&changes));
        (coefs, gradient)
    }

    /// The slots outside the border that enter or leave at a point, or would if they moved a little
    /// further than they did since the `last`. Also returns whether none does.
    fn doubtful(
        &self,
        last: &(Vec<f64>, Vec<f64>),
        (coefs, gradient): &(Vec<f64>, Vec<f64>),
        goal: f64,
    ) -> (Vec<usize>, Vec<usize>, bool) {
        let outside = (0..coefs.len()).filter(|&slot| !self.is_in[slot]);
        let (free, fixed): (Vec<_>, Vec<_>) =
            outside.partition(|&k| self.model.is_free(k, self.coefs[k]));
        let margin = |slots: &[usize], old: &[f64], new: &[f64]| {
            slots.iter().map(|&k| (new[k] - old[k]).abs()).sum::<f64>() / slots.len().max(1) as f64
        };
        let margins = [
            LEAVING_MARGIN * margin(&free, &last.0, coefs),
            ENTERING_MARGIN * margin(&fixed, &last.1, gradient),
        ];
        let (mut entering, mut leaving, mut is_optimal) = (Vec::new(), Vec::new(), true);
        for slot in free {
            let own = &self.model.coordinates[slot];
            let to_zero =
                if own.factor > 0.0 { coefs[slot] * self.coefs[slot].signum() } else { f64::MAX };
            let room = to_zero.min(coefs[slot] - own.low).min(own.high - coefs[slot]);
            leaving.extend((room <= margins[0]).then_some(slot));
            is_optimal &= room > 0.0;
        }
        let least = ENTRY_SHARE * (2.0 * goal).min(1.0);
        for slot in fixed {
            let enters =
                |gradient| self.model.slot_violation(slot, self.coefs[slot], gradient) > least;
            if enters(gradient[slot] + margins[1]) || enters(gradient[slot] - margins[1]) {
                entering.push(slot);
                is_optimal &= !enters(gradient[slot]);
            }
        }
        (entering, leaving, is_optimal)
    }

    fn grow(&mut self, entering: &[usize], leaving: &[usize]) {
        let (factor, old) = (self.factor, self.solved.len());
        if old == 0 {
            self.solved.push(factor.by_row(|member| self.reduced[member]));
        }
        for &slot in entering {
            let mut column = vec![0.0; self.coefs.len()];
            self.gram.subtract_column(&mut column, -1.0, slot);
            self.entering.push((slot, self.solved.len()));
            self.solved.push(factor.by_row(|member| column[member]));
        }
        for (row, slot) in factor.places().filter(|own| leaving.binary_search(&own.1).is_ok()) {
            self.leaving.push((slot, self.solved.len()));
            self.solved.push(factor.unit(row));
        }
        entering.iter().chain(leaving).for_each(|&slot| self.is_in[slot] = true);
        factor.forward(&mut self.solved[old..]);
        self.products.resize_with(self.solved.len(), self.solved.len(), |_, _| 0.0);
        Rows::products(&self.solved, old, |row, column, sum| self.products[(column, row)] = sum);
    }

    /// The coefficients that are best if those outside the border keep their signs.
    fn solve(&self, goal: f64) -> Result<Option<Vec<f64>>> {
        let (entering, leaving) = (&self.entering, &self.leaving);
        let product = |a: usize, b: usize| self.products[(a.min(b), a.max(b))];
        let (n_leaving, border) = (leaving.len(), [&leaving[..], entering].concat());
        let squares =
            Mat::from_fn(n_leaving, n_leaving, |i, j| product(leaving[i].1, leaving[j].1));
        let Ok(factor) = squares.llt(Side::Lower) else { return Ok(None) };
        // Times the border's changes and then 1, these are u and P u.
        let slopes = Mat::from_fn(n_leaving, border.len() + 1, |i, j| match border.get(j) {
            Some(_) if j < n_leaving => f64::from(i == j),
            Some(own) => product(leaving[i].1, own.1),
            None => -product(leaving[i].1, 0),
        });
        let mut pulls = Mat::zeros(n_leaving, border.len() + 1);
        subtract_product(pulls.as_mut(), factor.inverse().as_ref(), slopes.as_ref());
        let mut form = Mat::from_fn(border.len(), border.len() + 1, |i, j| {
            let (slot, column) = border[i];
            match border.get(j) {
                None if i < n_leaving => self.reduced[slot] - self.gradient[slot],
                None => product(column, 0) - self.gradient[slot],
                Some(_) if j < n_leaving || j > i => 0.0,
                Some(&(other, own)) => {
                    self.gram.get(slot, other) * (1.0 + DAMPING * f64::from(i == j))
                        - product(column, own)
                }
            }
        });
        subtract_product(
            form.as_mut(),
            slopes.subcols(0, border.len()).transpose(),
            pulls.as_ref(),
        );
        let mut hessian = Gram::default();
        hessian.append(form.subcols(0, border.len()))?;
        let of_border = |all: &[f64]| Vec::from_iter(border.iter().map(|own| all[own.0]));
        let coordinates = &Vec::from_iter(border.iter().map(|own| self.model.coordinates[own.0]));
        let slots = Slots {
            alpha: self.model.alpha,
            coordinates,
            tolerances: &of_border(self.model.tolerances),
        };
        let (mut moved, mut gradient) =
            (of_border(self.coefs), Vec::from_iter(form.col(border.len()).iter().map(|own| -own)));
        if !border.is_empty() {
            let task = Task { slots, guess: None, goal, budget: 50 };
            self.model.shape.minimiser().minimise(&hessian, task, (&mut moved, &mut gradient))?;
        }
        let changes = border.iter().zip(&moved).map(|(own, new)| new - self.coefs[own.0]);
        let changes = Vec::from_iter(changes.chain([1.0]));
        let mut right = self.solved[0].values().to_vec();
        for (place, &(_, column)) in border.iter().enumerate() {
            let pull = || pulls.row(place).iter().zip(&changes).map(|(a, b)| a * b).sum();
            let share = if place < n_leaving { pull() } else { changes[place] };
            add_scaled(&mut right, -share, self.solved[column].values());
        }
        let mut coefs = self.factor.backward(right, self.coefs.len());
        add_scaled(&mut coefs, 1.0, self.coefs);
        border.iter().zip(moved).for_each(|(own, new)| coefs[own.0] = new);
        Ok(Some(coefs))
    }

    /// `None` if rounding has led uphill.
    fn step(mut self, (coefs, gradient): (Vec<f64>, Vec<f64>)) -> Option<Step> {
        let Model { shape, alpha, coordinates, tolerances } = *self.model;
        let (slots, mut changes) = (Slots { alpha, coordinates, tolerances }, coefs.clone());
        add_scaled(&mut changes, -1.0, self.coefs);
        let gain = 0.5 * (dot(&changes, self.gradient) + dot(&changes, &gradient));
        let [before, after] = [self.coefs, &coefs].map(|own| Penalty::value(&shape, slots, own));
        let is_free = |own: &&(usize, usize)| self.model.is_free(own.0, coefs[own.0]);
        let (entrants, columns): (Vec<_>, Vec<_>) =
            self.entering.iter().filter(is_free).copied().unzip();
        let rows =
            columns.into_iter().map(|column| std::mem::take(&mut self.solved[column])).collect();
        (after - before <= gain + 1e-14 * before).then_some(Step {
            coefs,
            gradient,
            entrants,
            rows,
        })
    }
}

//! Separable penalties: covariance updates (Friedman, Hastie and Tibshirani, 2010), finished by
//! Newton steps on the active set.
//!
//! A sweep finds which coefficients are free, that is, neither 0 nor at a bound: the *face*. A
//! Cholesky factor of their Gram matrix then gives the direction to the minimum on that face. The
//! line search is exact and bends at each kink, so every step lowers the objective. The factor may
//! therefore be stale, as it is when a ridge term moves with alpha; it then preconditions
//! conjugate gradients. It includes the negative curvature of SCAD and MCP until some face turns
//! out not to be convex.

use super::border::Border;
use super::conjugate::Conjugate;
use super::{Coordinate, Minimiser, Penalty, Piece, Point, Shape, Slots, Task, Ties};
use crate::Result;
use crate::linalg::vector::{add_scaled, dot, largest};
use crate::linalg::{Cholesky, DEPENDENT, Gram};
use crate::runtime::checkpoint;

/// A coefficient stays at 0 while its violation is under this share of the tolerance. Thus the
/// first of two equal terms takes all.
pub(super) const ENTRY_SHARE: f64 = 0.25;
/// A face counts as solved at this share of the tolerance.
const FACE_SHARE: f64 = 0.2;
/// Below this share of the tolerance, two ways to write one fit cost the same.
const LEVEL_SHARE: f64 = 1e-6;
/// A smaller factor stays in cache, where passes over it cost less than a border.
const LARGE_FACE: usize = 200;
const STEPS_PER_FACE: usize = 25;
/// The error in an entry of the Gram matrix. No less curvature than this can be believed.
pub(super) const GRAM_ROUNDING: f64 = 1e-14;
/// In a dependence among terms, a smaller share of the largest coefficient is rounding.
const NEGLIGIBLE: f64 = 1e-9;
/// A product with the whole Gram matrix costs as much as one column for each so many slots.
const SLOTS_PER_COLUMN: usize = 16;

impl Penalty for Shape {
    fn shape(&self) -> Shape {
        *self
    }

    fn ties(&self) -> Ties<'_> {
        Ties::None
    }

    fn value(&self, slots: Slots, coefs: &[f64]) -> f64 {
        let value = |(coordinate, &coef)| Shape::value(*self, coordinate, slots.alpha, coef);
        slots.coordinates.iter().zip(coefs).filter(|pair| *pair.1 != 0.0).map(value).sum()
    }

    fn violation(&self, slots: Slots, coefs: &[f64], gradient: &[f64]) -> f64 {
        Model::new(*self, slots).violation(coefs, gradient)
    }

    fn shrink(&self, slots: Slots, length: f64, targets: &mut [f64]) -> bool {
        for (target, own) in targets.iter_mut().zip(slots.coordinates) {
            *target = Shape::shrink(*self, own, slots.alpha, *target, length.recip());
        }
        true
    }

    fn minimiser(&self) -> Box<dyn Minimiser> {
        let (factor, ridges, start, stale_steps) = Default::default();
        Box::new(Newton { shape: *self, factor, ridges, stale_steps, has_met_saddle: false, start })
    }
}

/// The penalty on a working set.
#[derive(Clone, Copy)]
pub(super) struct Model<'a> {
    pub shape: Shape,
    pub alpha: f64,
    pub coordinates: &'a [Coordinate],
    pub tolerances: &'a [f64],
}

impl<'a> Model<'a> {
    fn new(shape: Shape, Slots { alpha, coordinates, tolerances }: Slots<'a>) -> Self {
        Self { shape, alpha, coordinates, tolerances }
    }

    #[inline(always)]
    pub fn slot_violation(&self, slot: usize, coef: f64, gradient: f64) -> f64 {
        self.shape.miss(&self.coordinates[slot], self.alpha, coef, gradient) / self.tolerances[slot]
    }

    fn violation(&self, coefs: &[f64], gradient: &[f64]) -> f64 {
        let (mut worst, slots) = (0.0, self.coordinates.iter().zip(self.tolerances));
        for ((coordinate, allowed), (&coef, &gradient)) in slots.zip(coefs.iter().zip(gradient)) {
            let miss = self.shape.miss(coordinate, self.alpha, coef, gradient);
            if miss > worst * allowed {
                worst = miss / allowed;
            }
        }
        worst
    }

    #[inline(always)]
    fn piece(&self, slot: usize, coef: f64, outward: bool) -> Piece {
        self.shape.piece(&self.coordinates[slot], self.alpha, coef.abs(), outward)
    }

    #[inline(always)]
    pub fn is_free(&self, slot: usize, coef: f64) -> bool {
        coef != 0.0 && coef > self.coordinates[slot].low && coef < self.coordinates[slot].high
    }

    /// The gradient less the penalty's slope, for the free coefficients; 0 for the others.
    pub fn reduced_gradient(&self, coefs: &[f64], gradient: &[f64]) -> Vec<f64> {
        let mut reduced = gradient.to_vec();
        for (slot, (reduced, &coef)) in reduced.iter_mut().zip(coefs).enumerate() {
            let slope = || self.piece(slot, coef, true).slope(coef.abs()) * coef.signum();
            *reduced = if self.is_free(slot, coef) { *reduced - slope() } else { 0.0 };
        }
        reduced
    }
}

struct Newton {
    shape: Shape,
    factor: Cholesky,
    /// For each slot in the factor, the curvature of the penalty that it went in with.
    ridges: Vec<Option<f64>>,
    /// Steps that an exact factor would have saved.
    stale_steps: usize,
    /// Whether a face has had no factor with the penalty's negative curvature in it.
    has_met_saddle: bool,
    /// The coefficients when this minimisation began.
    start: Vec<f64>,
}

impl Minimiser for Newton {
    fn minimise(&mut self, gram: &Gram, task: Task, (coefs, gradient): Point) -> Result<usize> {
        let (model, Task { goal, budget, .. }) = (&Model::new(self.shape, task.slots), task);
        let mut iterations = 0;
        coefs[..].clone_into(&mut self.start);
        if self.shape == Shape::LASSO && self.factor.n_rows() >= LARGE_FACE {
            iterations += self.cross_border(gram, model, task, (coefs, gradient))?;
            if iterations > 0 && model.violation(coefs, gradient) <= 0.5 * goal {
                return Ok(iterations);
            }
        }
        let steps = |done: usize| STEPS_PER_FACE.min(budget.saturating_sub(done));
        if self.shape.is_convex() {
            // Off the face's minimum, a sweep would let in terms that only repeat its members.
            iterations += self.solve_face(
                gram,
                model,
                (coefs, gradient),
                FACE_SHARE * goal,
                steps(iterations),
            )?;
            if iterations > 0 && model.violation(coefs, gradient) <= 0.5 * goal {
                return Ok(iterations);
            }
        }
        loop {
            self.sweep(gram, model, (coefs, gradient), ENTRY_SHARE * (2.0 * goal).min(1.0));
            iterations += 1;
            iterations += self.solve_face(
                gram,
                model,
                (coefs, gradient),
                FACE_SHARE * goal,
                steps(iterations),
            )?;
            if iterations >= budget || model.violation(coefs, gradient) <= 0.5 * goal {
                return Ok(iterations);
            }
        }
    }
}

impl Newton {
    /// Moves to the minimum if a [`Border`] can find it. Returns the rounds that it made.
    fn cross_border(
        &mut self,
        gram: &Gram,
        model: &Model,
        task: Task,
        (coefs, gradient): Point,
    ) -> Result<usize> {
        self.update_factor(gram, model, (coefs, gradient))?;
        let border = Border::new((gram, &self.factor), model, (coefs, gradient));
        let (step, rounds) = border.minimise(task)?;
        if let Some(step) = step {
            coefs.copy_from_slice(&step.coefs);
            gradient.copy_from_slice(&step.gradient);
            step.entrants.iter().for_each(|&slot| self.ridges[slot] = Some(0.0));
            let dependent =
                self.factor.append_solved(|a, b| gram.get(a, b), &step.entrants, &step.rows)?;
            dependent.iter().for_each(|&slot| self.ridges[slot] = None);
            if !dependent.is_empty() {
                self.update_factor(gram, model, (coefs, gradient))?;
            }
        }
        Ok(rounds)
    }

    fn sweep(&self, gram: &Gram, model: &Model, (coefs, gradient): Point, least: f64) {
        gram.sweep(
            gradient,
            #[inline(always)]
            |slot, gradient, diagonal| {
                let coef = coefs[slot];
                if (coef == 0.0 && model.slot_violation(slot, 0.0, gradient) <= least)
                    || diagonal <= 0.0
                {
                    return 0.0;
                }
                let target = coef + gradient / diagonal;
                coefs[slot] =
                    model.shape.shrink(&model.coordinates[slot], model.alpha, target, diagonal);
                coefs[slot] - coef
            },
        );
    }

    fn solve_face(
        &mut self,
        gram: &Gram,
        model: &Model,
        point: Point,
        goal: f64,
        steps: usize,
    ) -> Result<usize> {
        let (coefs, gradient) = point;
        let mut conjugate = None;
        for step in 0..steps {
            checkpoint()?;
            let mut reduced = Vec::new();
            if step > 0 {
                reduced = model.reduced_gradient(coefs, gradient);
                let mut slots = reduced.iter().zip(model.tolerances);
                if slots.all(|(reduced, allowed)| reduced.abs() <= goal * allowed) {
                    return Ok(step);
                }
            }
            if self.update_factor(gram, model, (coefs, gradient))? || step == 0 {
                (conjugate, reduced) = (None, model.reduced_gradient(coefs, gradient));
            }
            self.stale_steps += usize::from(conjugate.is_some());
            let Some(next) = Conjugate::after(conjugate, &self.factor, reduced) else {
                return Ok(step);
            };
            let bent = self.search(gram, model, (coefs, gradient), next.direction.clone(), None);
            conjugate = (!bent).then_some(next);
        }
        Ok(steps)
    }

    /// Makes the factor that of the face. Returns whether that changed anything.
    fn update_factor(
        &mut self,
        gram: &Gram,
        model: &Model,
        (coefs, gradient): Point,
    ) -> Result<bool> {
        self.ridges.resize(coefs.len(), None);
        let is_concave = model.shape.concavity() > 0.0;
        // A new factor costs about as much as a step for each 40 members.
        if !is_concave
            && self.stale_steps >= self.factor.members().count() / 40
            && self.factor.members().any(|slot| self.is_stale(model, slot, coefs[slot]))
            && (self.stale_steps > 0 || !matches!(model.shape, Shape::Bridge { .. }))
        {
            self.clear();
        }
        let dropped = self.drop_fixed(model, coefs)?;
        let is_new =
            |&slot: &usize| self.ridges[slot].is_none() && model.is_free(slot, coefs[slot]);
        let entrants: Vec<usize> = (0..coefs.len()).filter(is_new).collect();
        let mut dependent = self.enter(gram, model, coefs, &entrants)?;
        if is_concave && !self.has_met_saddle && !dependent.is_empty() {
            self.has_met_saddle = true;
            self.clear();
            return self.update_factor(gram, model, (coefs, gradient));
        }
        while !dependent.is_empty() {
            let (mut has_dropped, mut waiting) = (false, Vec::new());
            while let Some(slot) = dependent.pop() {
                if !model.is_free(slot, coefs[slot]) {
                    continue;
                }
                checkpoint()?;
                // Once a member has left, a slot may have become independent.
                let has_traded = self.trade(gram, model, (coefs, gradient), slot, has_dropped);
                let has_left = has_traded && self.drop_fixed(model, coefs)?;
                has_dropped |= has_left;
                if (has_left || !has_traded) && model.is_free(slot, coefs[slot]) {
                    waiting.push(slot);
                }
            }
            dependent = self.enter(gram, model, coefs, &waiting)?;
        }
        Ok(dropped || !entrants.is_empty())
    }

    fn clear(&mut self) {
        (self.factor, self.stale_steps) = (Cholesky::default(), 0);
        self.ridges.fill(None);
    }

    /// The part of the penalty's curvature that goes into the factor.
    fn ridge(&self, model: &Model, slot: usize, coef: f64) -> f64 {
        let curvature = model.piece(slot, coef, true).curvature;
        if self.has_met_saddle { curvature.max(0.0) } else { curvature }
    }

    fn is_stale(&self, model: &Model, slot: usize, coef: f64) -> bool {
        self.ridges[slot] != Some(self.ridge(model, slot, coef))
    }

    /// Appends slots to the factor, and returns those that depend on its members.
    fn enter(
        &mut self,
        gram: &Gram,
        model: &Model,
        coefs: &[f64],
        slots: &[usize],
    ) -> Result<Vec<usize>> {
        slots
            .iter()
            .for_each(|&slot| self.ridges[slot] = Some(self.ridge(model, slot, coefs[slot])));
        let entry =
            |a, b| gram.get(a, b) + if a == b { self.ridges[a].unwrap_or(0.0) } else { 0.0 };
        let dependent = self.factor.append(entry, slots)?;
        dependent.iter().for_each(|&slot| self.ridges[slot] = None);
        Ok(dependent)
    }

    /// Takes out of the factor the coefficients that are no longer free, or that have moved to
    /// another piece of SCAD or MCP.
    fn drop_fixed(&mut self, model: &Model, coefs: &[f64]) -> Result<bool> {
        let has_pieces = matches!(model.shape, Shape::Mcp { .. } | Shape::Scad { .. });
        let leaves = |&slot: &usize| {
            !model.is_free(slot, coefs[slot])
                || (has_pieces && self.is_stale(model, slot, coefs[slot]))
        };
        let fixed: Vec<usize> = self.factor.members().filter(leaves).collect();
        fixed.iter().for_each(|&slot| self.ridges[slot] = None);
        if !fixed.is_empty() {
            self.factor.remove(|slot| self.ridges[slot].is_none())?;
        }
        Ok(!fixed.is_empty())
    }

    /// `slot` depends on the factor's members, so some direction leaves the fit as it is. Follows
    /// it downhill to a kink or, if it is level, until the slot's own coefficient is 0. Returns
    /// whether it did, which with `checks` it does only if the slot still depends on them.
    fn trade(&self, gram: &Gram, model: &Model, point: Point, slot: usize, checks: bool) -> bool {
        let (coefs, gradient) = point;
        let mut column = vec![0.0; coefs.len()];
        gram.subtract_column(&mut column, 1.0, slot);
        let mut direction = self.factor.solve(&column);
        direction[slot] = 1.0;
        let pivot = -dot(&direction, &column);
        if checks && pivot > DEPENDENT * gram.get(slot, slot) {
            return false;
        }
        let least = NEGLIGIBLE * largest(&direction).min(1.0);
        direction.iter_mut().filter(|own| own.abs() < least).for_each(|own| *own = 0.0);
        let descent = dot(&direction, &model.reduced_gradient(coefs, gradient));
        let rounding = GRAM_ROUNDING
            * gram.get(slot, slot)
            * direction.iter().zip(&*coefs).map(|(d, coef)| (d * coef).abs()).sum::<f64>();
        // Undoing an entry may cost a little. Any other step uphill could outweigh all the gains.
        let is_penalised = model.piece(slot, coefs[slot], true).slope(coefs[slot].abs()) > 0.0;
        let share = if is_penalised && self.start[slot] != 0.0 { LEVEL_SHARE } else { FACE_SHARE };
        let is_level =
            (descent + pivot * coefs[slot]).abs() <= share * model.tolerances[slot] + rounding;
        let sign = if is_level { -coefs[slot].signum() } else { descent.signum() };
        direction.iter_mut().for_each(|change| *change *= sign);
        self.search(gram, model, (coefs, gradient), direction, is_level.then_some(slot));
        true
    }

    /// Minimises along `direction`, leaving each coefficient behind at the kink that it meets.
    /// With `leaving`, goes to the first kink regardless, and counts that slot's 0 as one. Returns
    /// whether it met a kink.
    fn search(
        &self,
        gram: &Gram,
        model: &Model,
        point: Point,
        mut direction: Vec<f64>,
        leaving: Option<usize>,
    ) -> bool {
        let (coefs, gradient) = point;
        let mut moving: Vec<usize> = (0..coefs.len()).collect();
        moving.retain(|&slot| direction[slot] != 0.0);
        let mut image = vec![0.0; coefs.len()];
        if moving.len() * SLOTS_PER_COLUMN < coefs.len() {
            moving.iter().for_each(|&k| gram.subtract_column(&mut image, -direction[k], k));
        } else {
            image = gram.multiply(&direction);
        }
        let mut bent = false;
        for _ in 0..=3 * moving.len() {
            let least = GRAM_ROUNDING * dot(&direction, &direction) * gram.get(0, 0);
            let (mut descent, mut curvature) =
                (dot(&direction, gradient), dot(&direction, &image).max(least));
            let mut nearest: Option<(usize, f64)> = None;
            let mut reach = f64::INFINITY;
            for (position, &slot) in moving.iter().enumerate() {
                let (coef, change) = (coefs[slot], direction[slot]);
                let (coordinate, outward) = (&model.coordinates[slot], coef * change >= 0.0);
                let piece = model.piece(slot, coef, outward);
                descent -=
                    piece.slope(coef.abs()) * if outward { change.abs() } else { -change.abs() };
                curvature += piece.curvature * change * change;
                let is_smooth = piece.start == 0.0 && piece.base == 0.0 && leaving != Some(slot);
                let stop = coordinate.confine(match outward {
                    false if !is_smooth => piece.start.copysign(coef),
                    _ => piece.end.copysign(change),
                });
                if (stop - coef).abs() < reach * change.abs() {
                    (reach, nearest) = ((stop - coef) / change, Some((position, stop)));
                }
            }
            let ideal = if curvature > 0.0 && leaving.is_none() {
                descent / curvature
            } else {
                f64::INFINITY
            };
            let length = ideal.min(reach);
            if (descent <= 0.0 && leaving.is_none()) || !length.is_finite() {
                break;
            }
            add_scaled(coefs, length, &direction);
            add_scaled(gradient, -length, &image);
            let Some((position, stop)) = nearest.filter(|_| reach <= ideal) else { break };
            let slot = moving[position];
            (coefs[slot], bent) = (stop, true);
            if !model.is_free(slot, stop) {
                if leaving.is_some() {
                    break;
                }
                gram.subtract_column(&mut image, std::mem::take(&mut direction[slot]), slot);
                moving.swap_remove(position);
            }
        }
        moving.iter().for_each(|&slot| coefs[slot] = model.coordinates[slot].confine(coefs[slot]));
        bent
    }
}

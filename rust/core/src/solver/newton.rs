//! Solves a working set by proximal Newton steps, with exact gradients and a stale Hessian.
//!
//! For a quadratic loss the Hessian is exact, and one step does it. Otherwise the Hessian and its
//! factor are kept across steps and alphas, and rebuilt once the steps that they cost add up to the
//! price of new ones. Meanwhile the Hessian is scaled to the curvature that the last step met, as
//! in the method of Barzilai and Borwein (1988).

use super::working_set::WorkingSet;
use crate::Result;
use crate::data::Data;
use crate::linalg::Gram;
use crate::linalg::vector::{dot, update};
use crate::penalty::{Shape, Slots, Task, Ties};

pub(super) const MOST_HALVINGS: usize = 40;
/// After this many sweeps and steps on the Hessian, the data is consulted again.
const UNCHECKED_STEPS: usize = 100;
/// A new Hessian costs about as much as a step for each so many slots.
const SLOTS_PER_STEP: usize = 40;
/// The same for steps and ramps, whose gradients come from histograms.
const BINNED_SLOTS_PER_STEP: usize = 8;
/// A rough point leaves this much room for its rounding.
const ROUGH_GOAL: f64 = 0.95;
/// The Gram matrix of least squares is rough from this many slots on, unless it must be finer.
const FEWEST_ROUGH_SLOTS: usize = 200;
const FINEST_ROUGH_TOLERANCE: f64 = 1e-5;
const MOST_ROUGH_STEPS: usize = 12;

pub struct Hessian<D: Data> {
    at: Option<D::Curvature>,
    pub matrix: Gram,
    scale: f64,
    /// Steps that a fresh one might have saved.
    stale_steps: usize,
    /// What has been added to the diagonal.
    damping: f64,
}

impl<D: Data> Default for Hessian<D> {
    fn default() -> Self {
        Self { at: None, matrix: Gram::default(), scale: 1.0, stale_steps: 0, damping: 0.0 }
    }
}

impl<D: Data> WorkingSet<'_, D> {
    /// Ends on a gradient from the data, which may be rough, and returns the violation there.
    pub async fn solve(&mut self, data: &mut D, may_sweep: bool) -> Result<f64> {
        let (is_quadratic, shape) =
            (data.standardisation().is_quadratic, self.penalty.penalty.shape());
        let is_separable = matches!(self.penalty.penalty.ties(), Ties::None);
        // Residual updates know a coefficient's penalty by alpha times its factor alone, and
        // they crawl among near copies.
        let may_sweep = may_sweep
            && self.penalty.options.neighbourhoods.is_none()
            && !matches!(shape, Shape::Lava { .. })
            && (is_quadratic || shape.is_convex());
        let may_descend = shape.is_convex() && self.penalty.options.neighbourhoods.is_none();
        let mut violation = if is_quadratic { f64::INFINITY } else { self.violation(data) };
        if !is_quadratic && !shape.is_convex() {
            // Which local minimum is reached must not depend on how stale the Hessian is.
            self.forget_hessian();
        }
        let is_binned = self.penalty.options.neighbourhoods.is_some();
        let slots_per_step = if is_binned { BINNED_SLOTS_PER_STEP } else { SLOTS_PER_STEP };
        let mut steps = 0;
        self.may_be_rough &= shape.is_convex();
        while violation > self.goal() && !self.is_exhausted() {
            self.allow_rough(data, !is_quadratic);
            if is_separable && self.step_by_data(data, may_sweep).await?
                || may_descend && self.solve_by_gradients(data).await?
            {
                violation = self.violation(data);
            } else if is_quadratic {
                violation = self.exact_step(data).await?;
            } else if let Some(guess) = self.guess.take() {
                self.search(data, guess, 0).await?;
                violation = self.violation(data);
            } else {
                let goal = (0.1 * violation).max(0.5);
                let model = self.minimise_model(data, goal).await?;
                let is_whole = self.newton_step(data, model, goal).await?;
                let before = std::mem::replace(&mut violation, self.violation(data));
                steps += 1;
                self.hessian.stale_steps += usize::from(steps > 2);
                let is_slow = !is_whole || (steps > 2 && violation > 0.9 * before);
                // If even a fresh Hessian is slow, its rounding may be to blame.
                if is_slow && steps > MOST_ROUGH_STEPS {
                    self.may_be_rough = false;
                }
                let patience =
                    self.coefs.len() / (slots_per_step * (1 + usize::from(self.is_rough)));
                if is_slow || self.hessian.stale_steps > patience {
                    self.forget_hessian();
                }
            }
        }
        self.allow_rough(data, false);
        Ok(if violation.is_finite() { violation } else { self.violation(data) })
    }

    /// The violation at which the present point counts as solved.
    pub(super) fn goal(&self) -> f64 {
        if self.is_rough { ROUGH_GOAL } else { 1.0 }
    }

    fn forget_hessian(&mut self) {
        if self.hessian.at.is_some() {
            (self.hessian, self.minimiser) = (Hessian::default(), self.penalty.minimiser());
        }
    }

    /// Shortens later steps. Gradients come from the data, so the solution stays what it was.
    fn damp(&mut self, least: f64, growth: f64) {
        let added = (growth * self.hessian.damping).max(least);
        self.hessian.matrix.add_to_diagonal(added);
        self.hessian.damping += added;
        self.minimiser = self.penalty.minimiser();
    }

    /// Returns whether the data preferred a way of its own.
    async fn step_by_data(&mut self, data: &mut D, may_sweep: bool) -> Result<bool> {
        let budget = self.max_iterations - self.iterations;
        let task = Task { slots: self.slots(), guess: self.guess.as_deref(), goal: 1.0, budget };
        let shape = self.penalty.penalty.shape();
        let Some((coefs, sweeps)) = data.descend(shape, task, &self.coefs, may_sweep).await? else {
            return Ok(false);
        };
        self.forget_hessian();
        (self.guess, self.iterations) = (None, self.iterations + sweeps);
        if data.standardisation().is_quadratic {
            self.move_to(data, coefs).await?;
        } else {
            self.search(data, coefs, MOST_HALVINGS).await?;
        }
        Ok(true)
    }

    /// The minimum of the quadratic model to within `goal`, and the model's gradient there.
    async fn minimise_model(&mut self, data: &mut D, goal: f64) -> Result<(Vec<f64>, Vec<f64>)> {
        let Hessian { at, matrix, scale, .. } = &mut self.hessian;
        let (at, scale) = (at.get_or_insert_with(|| data.curvature()), *scale);
        if matrix.size() < self.coefs.len() {
            data.extend(matrix, at).await?;
            self.discourage_twins(data);
        }
        if self.penalty.penalty.shape().enters_by_jumps() && !data.standardisation().is_quadratic {
            let slots = self.coordinates.iter_mut().enumerate();
            slots.for_each(|(slot, own)| own.curvature = self.hessian.matrix.get(slot, slot));
        }
        // Scaling the Hessian is the same as dividing the gradient and a convex penalty's alpha.
        let (mut coefs, mut gradient) = (self.coefs.clone(), self.gradient.clone());
        update(&mut gradient, [], move |value, []| value / scale);
        let (alpha, coordinates, tolerances) = (self.alpha, &self.coordinates, &self.tolerances);
        let task = Task {
            slots: Slots { alpha: alpha / scale, coordinates, tolerances },
            guess: self.guess.as_deref(),
            goal: goal / scale,
            budget: (self.max_iterations.saturating_sub(self.iterations)).clamp(1, UNCHECKED_STEPS),
        };
        self.iterations +=
            self.minimiser.minimise(&self.hessian.matrix, task, (&mut coefs, &mut gradient))?;
        self.guess = None;
        Ok((coefs, gradient))
    }

    fn penalty_at(&self, coefs: &[f64]) -> f64 {
        self.penalty.penalty.value(self.slots(), coefs)
    }

    /// For a quadratic loss. Returns the violation.
    async fn exact_step(&mut self, data: &mut D) -> Result<f64> {
        let is_coarse = self.penalty.tolerance.share >= FINEST_ROUGH_TOLERANCE;
        let is_large = self.coefs.len() >= FEWEST_ROUGH_SLOTS && self.penalty.n_sharing == 1;
        self.allow_rough(data, is_coarse && is_large);
        let first = self.will_be_rough.then(|| self.violation(data));
        let coefs = self.minimise_model(data, 1.0).await?.0;
        self.allow_rough(data, false);
        let (loss, before) = (self.loss, std::mem::take(&mut self.coefs));
        self.move_to(data, coefs).await?;
        let violation = self.violation(data);
        if violation <= 1.0 {
            return Ok(violation);
        }
        let is_slow = first.is_some_and(|first| violation > 0.1 * first);
        if is_slow {
            self.may_be_rough = false;
            self.forget_hessian();
        }
        // Rounding can leave the Gram matrix of dependent terms with no minimum.
        let start = loss + self.penalty_at(&before);
        let limit = start + 1e-9 * (start + data.standardisation().spread.powi(2));
        if violation.is_finite() && self.loss + self.penalty_at(&self.coefs) <= limit {
            return Ok(violation);
        }
        self.move_to(data, before).await?;
        if !is_slow {
            self.damp(1e-10, 100.0);
        }
        Ok(f64::INFINITY)
    }

    /// A step to the minimum of a model that was solved to `goal`. Returns whether it was whole.
    async fn newton_step(
        &mut self,
        data: &mut D,
        (coefs, modelled): (Vec<f64>, Vec<f64>),
        goal: f64,
    ) -> Result<bool> {
        if !self.penalty.penalty.shape().is_convex() {
            // Part of a step may lead uphill where all of it does not, so the model is damped.
            let mut coefs = coefs;
            while !self.search(data, coefs, 0).await? && !self.is_exhausted() {
                self.damp(0.01 * data.standardisation().curvature, 3.0);
                coefs = self.minimise_model(data, goal).await?.0;
            }
            return Ok(true);
        }
        let change: Vec<f64> = coefs.iter().zip(&self.coefs).map(|(new, old)| new - old).collect();
        let slope = dot(&change, &self.gradient);
        let expected = slope / self.hessian.scale - dot(&change, &modelled);
        let is_whole = self.search(data, coefs, MOST_HALVINGS).await?;
        let met = (slope - dot(&change, &self.gradient)) / expected;
        if is_whole && met > 0.0 {
            self.hessian.scale = met.clamp(0.1, 10.0);
        }
        Ok(is_whole)
    }

    /// Moves to `coefs` if that lowers the objective, or else tries half as far, up to `halvings`
    /// times. Returns whether it went all the way.
    pub(super) async fn search(
        &mut self,
        data: &mut D,
        mut coefs: Vec<f64>,
        halvings: usize,
    ) -> Result<bool> {
        let penalty = self.penalty_at(&self.coefs);
        // Near the minimum a true gain is lost in the rounding of the loss, which cancels.
        let sample = data.standardisation();
        let rounding = if self.is_rough || self.will_be_rough { 1e-10 } else { 1e-13 }
            * (self.loss.abs() + sample.loss_unit())
            + 1e-16 * sample.intercepts[0].abs() * sample.spread;
        for halved in 0..=halvings {
            let loss = data.move_to(&coefs).await?;
            let rise = (loss - self.loss) + (self.penalty_at(&coefs) - penalty);
            if rise <= rounding + 1e-15 * penalty.min(1e3 * self.loss.abs()) {
                (self.loss, self.gradient, self.coefs) = (loss, data.gradient().await?, coefs);
                self.is_rough = self.will_be_rough;
                return Ok(halved == 0);
            }
            // A rough loss may be too low to beat, and a wild step would leave its rounding behind.
            self.allow_rough(data, false);
            if self.is_rough {
                self.move_to(data, self.coefs.clone()).await?;
            }
            update(&mut coefs, [&self.coefs], |new, [old]| 0.5 * (new + old));
        }
        data.move_to(&self.coefs).await?;
        Ok(false)
    }
}

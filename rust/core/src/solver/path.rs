//! One sample's way down the alphas.

use super::refit::Refit;
use super::root::RootSearch;
use super::working_set::WorkingSet;
use super::{Separation, Settings, null_model};
use crate::data::{Data, Solution, Trial};
use crate::penalty::{Coordinate, Penalty, TermOptions, Tolerance};
use crate::{Result, runtime};

/// A longer step in alpha is broken up by warm starts. The path defines a non-convex fit, so it is
/// followed more closely.
const CONVEX_STEP: f64 = 0.7;
pub const NON_CONVEX_STEP: f64 = 0.9;
/// On the way to 0, warm starts go down to this share of the largest alpha.
const LAST_WARM_START: f64 = 1e-7;
/// The share of the tolerance by which a square-root fit may miss its lasso's alpha.
const ROOT_SHARE: f64 = 0.01;
/// What defeats one alpha usually defeats the next, which is then not worth the whole budget.
const ITERATIONS_AFTER_FAILURE: usize = 300;
/// So many rough solutions share one pass over the exact columns.
const CONFIRMED_AT_ONCE: usize = 6;

pub struct Path<'a, D: Data> {
    data: D,
    set: WorkingSet<'a, D>,
    settings: Settings,
    /// The null model, as long as it is the solution at any alpha above its own.
    null: Option<Trial>,
    /// Terms that are to join the working set before the next alpha.
    entrants: Vec<usize>,
    /// The term whose gradient is held to the least tolerance.
    strictest: Option<Coordinate>,
    root: Option<RootSearch>,
    refit: Option<Refit<'a, D>>,
    /// The least alpha at which the null model stands, before any square root.
    lasso_alpha_max: f64,
    pub alpha_max: f64,
    pub separation: Option<Separation>,
}

impl<'a, D: Data> Path<'a, D> {
    pub async fn start(
        mut data: D,
        penalty: &'a dyn Penalty,
        options: TermOptions<'a>,
        settings: Settings,
    ) -> Result<Self> {
        let (mut set, separation) = null_model::fit(&mut data, penalty, options, settings).await?;
        let tied_alpha_max =
            |gradient: &[f64]| penalty.alpha_max(&set.penalty, set.slots(), &set.coefs, gradient);
        let survey = data.survey(&set.penalty, tied_alpha_max).await?;
        let spread = data.standardisation().spread;
        set.penalty.tolerance = Tolerance::new(
            settings.tolerance,
            survey.largest_gradient,
            spread,
            survey.least_factor,
        )
        .beyond(data.standardisation().rounding);
        (set.alpha, set.may_be_rough) = (survey.alpha_max, true);
        set.set_tolerances();
        let is_forced = set.coordinates.iter().any(|own| own.factor > 0.0);
        let stands = !is_forced && (survey.smooth.is_empty() || survey.largest_gradient == 0.0);
        let violation = if set.is_exhausted() { set.violation(&data) } else { 0.0 };
        let sigma = (2.0 * set.loss).sqrt();
        Ok(Self {
            null: stands.then(|| set.trial(violation)),
            entrants: survey.smooth,
            strictest: survey.strictest,
            root: settings.square_root.then(|| RootSearch::new(survey.alpha_max, sigma)),
            refit: settings.post.then(|| Refit::new(&set)),
            lasso_alpha_max: survey.alpha_max,
            alpha_max: survey.alpha_max
                / if settings.square_root && sigma > 0.0 { sigma } else { 1.0 },
            separation,
            data,
            set,
            settings,
        })
    }

    pub fn data(&self) -> &D {
        &self.data
    }

    /// Solves further alphas, which must not rise.
    pub async fn solve(&mut self, alphas: &[f64]) -> Result<Vec<Solution>> {
        let n_null =
            self.null.as_ref().map_or(0, |_| alphas.partition_point(|&own| own >= self.alpha_max));
        let mut trials: Vec<Trial> = self.null.iter().cycle().take(n_null).cloned().collect();
        let mut saturated = vec![false; n_null];
        runtime::finish_steps(n_null);
        if n_null < alphas.len() {
            self.null = None;
        }
        if self.root.is_none() {
            let is_quadratic = self.data.standardisation().is_quadratic;
            let at_once = if is_quadratic { usize::MAX } else { CONFIRMED_AT_ONCE };
            for alphas in alphas[n_null..].chunks(at_once) {
                trials.extend(self.follow_and_confirm(alphas).await?);
            }
        }
        for &alpha in &alphas[trials.len()..] {
            trials.push(self.find_root(alpha).await?);
            saturated.push(self.root.as_ref().is_some_and(RootSearch::is_saturated));
            runtime::finish_steps(1);
        }
        let mut solutions = match &mut self.refit {
            Some(refit) => refit.of(&mut self.data, &mut self.set, &trials).await?,
            None => trials.iter().map(|trial| self.set.solution(&self.data, trial)).collect(),
        };
        solutions.iter_mut().zip(saturated).for_each(|(own, saturated)| own.saturated = saturated);
        Ok(solutions)
    }

    /// If single precision has misled it, the path goes back and does without.
    async fn follow_and_confirm(&mut self, alphas: &[f64]) -> Result<Vec<Trial>> {
        let mut trials = self.follow(alphas).await?;
        if !self.set.confirm(&mut self.data, &mut trials, self.strictest).await? {
            self.set.may_be_rough = false;
            self.return_to(trials.swap_remove(0)).await?;
            trials = self.follow(alphas).await?;
        }
        Ok(trials)
    }

    /// The path loop: admit the likely terms, solve the working set, and check all other terms. If
    /// any of them violates its optimality condition, it is admitted and the alpha is tried again.
    async fn follow(&mut self, alphas: &[f64]) -> Result<Vec<Trial>> {
        let (steps, mut n_done) = (self.with_warm_starts(alphas), 0);
        let (mut accepted, mut hidden_iterations) = (Vec::new(), 0);
        // Terms that are admitted early could lead a non-convex fit to another local minimum.
        let lookahead =
            if self.set.penalty.penalty.shape().is_convex() { self.data.lookahead() } else { 1 };
        while n_done < steps.len() {
            let ahead = &steps[n_done..steps.len().min(n_done + lookahead)];
            self.admit_likely(ahead[ahead.len() - 1].0).await?;
            let mut trials = Vec::new();
            for &(alpha, _) in ahead {
                trials.push(self.solve_working_set(alpha).await?);
            }
            let checks =
                self.data.check(&self.set.penalty, &trials, self.admission_limit()).await?;
            let mut has_failed = false;
            for (mut trial, check) in trials.into_iter().zip(checks) {
                let is_exhausted = trial.iterations >= self.set.max_iterations;
                if has_failed || !(check.violators.is_empty() || is_exhausted) {
                    self.entrants.extend(check.violators);
                    if !std::mem::replace(&mut has_failed, true) {
                        self.return_to(trial).await?;
                    }
                    continue;
                }
                let violation = trial.violation.max(check.violation);
                trial.violation = if trial.is_rough { check.violation } else { violation };
                let budget = if violation > 1.0 { ITERATIONS_AFTER_FAILURE } else { usize::MAX };
                self.set.max_iterations = self.settings.max_iterations.min(budget);
                hidden_iterations += trial.iterations;
                if steps[n_done].1 {
                    if trial.is_rough {
                        self.data.remember();
                    }
                    accepted.push(Trial {
                        iterations: std::mem::take(&mut hidden_iterations),
                        ..trial
                    });
                    runtime::finish_steps(usize::from(self.root.is_none()));
                }
                n_done += 1;
            }
        }
        Ok(accepted)
    }

    /// Every alpha to solve, and whether it is one of `alphas`. Warm starts are spaced up from the
    /// alpha that they lead to, so that one alpha alone is reached as it would be on a grid.
    fn with_warm_starts(&self, alphas: &[f64]) -> Vec<(f64, bool)> {
        let is_convex = self.set.penalty.penalty.shape().is_convex();
        let ratio = if is_convex { CONVEX_STEP } else { NON_CONVEX_STEP };
        // Smooth terms enter all at once, so the first alpha gains nothing from a warm start.
        let is_smooth = !self.entrants.is_empty()
            && self.entrants.len() + self.set.coefs.len() >= self.set.penalty.n_terms();
        let mut last = if is_smooth { 0.0 } else { self.set.alpha.min(self.lasso_alpha_max) };
        let mut steps = Vec::new();
        for &alpha in alphas {
            let aim = if alpha > 0.0 && !is_convex {
                alpha
            } else {
                alpha.max(LAST_WARM_START * self.lasso_alpha_max)
            };
            let count =
                if aim >= ratio * last { 1.0 } else { ((aim / last).log(ratio) - 1e-6).ceil() };
            steps.extend(
                (1..count.min(400.0) as i32).rev().map(|above| (aim / ratio.powi(above), false)),
            );
            steps.push((alpha, true));
            last = alpha.min(self.lasso_alpha_max);
        }
        steps
    }

    fn admission_limit(&self) -> usize {
        (self.set.n_active() / 2).max(20)
    }

    async fn admit_likely(&mut self, alpha: f64) -> Result<()> {
        let mut terms = std::mem::take(&mut self.entrants);
        terms.extend(self.data.likely(&self.set.penalty, alpha, self.admission_limit()));
        if !terms.is_empty() {
            let terms = self.set.penalty.with_companions(terms);
            self.set.admit(&mut self.data, &terms).await?;
        }
        Ok(())
    }

    async fn solve_working_set(&mut self, alpha: f64) -> Result<Trial> {
        if alpha != self.set.alpha {
            self.set.set_alpha(alpha);
        }
        let violation = self.set.solve(&mut self.data, true).await?;
        Ok(self.set.trial(violation))
    }

    async fn return_to(&mut self, trial: Trial) -> Result<()> {
        if trial.alpha != self.set.alpha {
            self.set.set_alpha(trial.alpha);
            self.set.iterations = trial.iterations;
            self.set.move_to(&mut self.data, trial.coefs).await?;
        }
        Ok(())
    }

    /// The square-root lasso at `alpha`, as the lasso at an alpha that is searched for.
    async fn find_root(&mut self, alpha: f64) -> Result<Trial> {
        let (mut iterations, Settings { tolerance, max_iterations, .. }) = (0, self.settings);
        loop {
            let proposal = self.root.as_mut().map_or(alpha, |root| root.propose(alpha));
            self.set.iterations = 0;
            let trial = self.follow(&[proposal]).await?.remove(0);
            iterations += trial.iterations.max(1);
            let Some(root) = &mut self.root else { return Ok(trial) };
            root.observe(proposal, (2.0 * trial.loss).sqrt());
            // As with gradients, no accuracy is asked for below the tolerance's floor.
            let Tolerance { floor, cap, .. } = self.set.penalty.tolerance;
            let miss = root.miss(alpha) * (proposal / self.lasso_alpha_max * cap / floor).min(1.0);
            let is_narrow = root.is_narrow(alpha, ROOT_SHARE * tolerance);
            let goal = if is_narrow { tolerance } else { ROOT_SHARE * tolerance };
            if miss <= goal || iterations >= max_iterations {
                return Ok(Trial {
                    violation: trial.violation.max(miss / tolerance),
                    iterations,
                    ..trial
                });
            }
            if is_narrow {
                // Sigma is only as exact as the fit, so the bracket may have closed beside the root.
                root.reopen();
            }
        }
    }
}

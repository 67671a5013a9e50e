//! One sample's way down the alphas. It is a state machine that stops whenever it needs a scan, so
//! that its batch can serve several fits in one pass.

use super::bound::Bound;
use super::refit::Refit;
use super::root::RootSearch;
use super::screen::{Screen, best, by_score};
use super::working_set::{WorkingSet, Yardstick};
use super::{Settings, Solution};
use crate::penalty::{Coupling, Shape, TermOptions};
use crate::sample::Sample;
use crate::{Result, runtime};

/// Holds every penalised coefficient where its bounds put it.
const ENDLESS_ALPHA: f64 = 1e150;
/// A term is admitted when its gradient is expected to reach this share of its entry.
const EXPECTED_SHARE: f64 = 0.985;
/// A longer step in alpha is broken up by hidden ones. The path defines a non-convex fit, so it is
/// followed more closely.
const CONVEX_STEP: f64 = 0.7;
const NON_CONVEX_STEP: f64 = 0.9;
/// Below this share of the largest alpha, hidden steps are of no more help.
const LAST_HIDDEN_ALPHA: f64 = 1e-7;
/// The share of the tolerance by which a square-root fit may miss its level.
const ROOT_SHARE: f64 = 0.01;

/// What defeats one alpha usually defeats the next, which is then not worth the whole budget.
const ITERATIONS_AFTER_FAILURE: usize = 300;

pub struct Fit<'a> {
    pub(super) set: WorkingSet<'a>,
    screen: Screen,
    bound: Option<Bound>,
    /// The most doubtful terms that are cheaper to check one by one than by a scan.
    doubt_limit: usize,
    root: Option<RootSearch>,
    refit: Option<Refit<'a>>,
    /// The lasso's largest alpha, and that of the estimator, which differ for the square root.
    level_max: f64,
    pub alpha_max: f64,
    /// Terms that join as soon as alpha is finite.
    smooth: Vec<usize>,
    /// Whether the null model still stands, so that an alpha above the largest needs no work.
    is_null: bool,
    /// Whether the working set has been given an alpha that is not yet solved.
    is_busy: bool,
    /// The worst violation at the last alpha that was solved, as a multiple of the tolerance.
    excess: f64,
    iterations: usize,
    max_iterations: usize,
    n_solved: usize,
    /// The solutions that have not been collected yet.
    pub solutions: Vec<Solution>,
}

/// The alphas to pass between `solved` and `wanted`. They are spaced up from `wanted`.
pub fn hidden_alphas(
    shape: Shape,
    alpha_max: f64,
    solved: f64,
    wanted: f64,
) -> impl Iterator<Item = f64> {
    let ratio = if shape.is_convex() { CONVEX_STEP } else { NON_CONVEX_STEP };
    let (start, aim) = (solved.min(alpha_max), wanted.max(LAST_HIDDEN_ALPHA * alpha_max));
    let steps = if aim >= ratio * start { 1.0 } else { ((aim / start).log(ratio) - 1e-6).ceil() };
    (1..steps as i32).rev().map(move |above| aim / ratio.powf(above.into()))
}

/// Fits the terms that are in at any alpha.
pub(super) fn null_model<'a>(
    sample: Sample<'a>,
    settings: Settings,
    options: TermOptions<'a>,
) -> Result<WorkingSet<'a>> {
    let mut set = WorkingSet::new(sample, settings, options, ENDLESS_ALPHA);
    let is_chain = matches!(options.coupling, Coupling::Chain { .. });
    if options.factors.is_some() || options.bounds.is_some() || is_chain {
        let scales = set.sample.inverse_scales();
        let usable = || (0..scales.len()).filter(|&term| scales[term] > 0.0);
        let is_held = |&term: &usize| {
            set.is_penalised(term) && (is_chain || set.coordinate(term).confine(0.0) != 0.0)
        };
        let mut forced = set.with_companions(usable().filter(is_held).collect());
        forced.extend(usable().filter(|&term| options.factor(term) == 0.0));
        set.admit(&forced)?;
        set.move_to(set.coordinates.iter().map(|coordinate| coordinate.confine(0.0)).collect())?;
    }
    set.solve()?;
    Ok(set)
}

impl<'a> Fit<'a> {
    /// Starts from the null model and the gradient of all terms there.
    pub(super) fn new(
        mut set: WorkingSet<'a>,
        gradient: &[f64],
        doubt_limit: usize,
    ) -> Result<Self> {
        let (screen, mut outlook) = Screen::new(&set, gradient)?;
        if outlook.largest_gradient > 0.0 {
            outlook.alpha_max = set.coupled_alpha_max(gradient).unwrap_or(outlook.alpha_max);
        }
        let (settings, spread) = (set.settings, set.sample.spread());
        set.yardstick = Yardstick::new(
            outlook.largest_gradient,
            spread,
            outlook.least_factor,
            settings.tolerance,
        );
        let bound = match &set.sample {
            Sample::Rows(rows) if doubt_limit > 0 && spread > 0.0 => {
                let mut bound = Bound::new(&rows.weighting.weights, spread);
                bound.add(&rows.residual, &screen.gradient, 0.0);
                Some(bound)
            }
            _ => None,
        };
        let sigma = (2.0 * set.sample.loss()).sqrt();
        let mut smooth = outlook.smooth;
        smooth.retain(|term| !set.terms.contains(term));
        let is_held = set.coordinates.iter().any(|coordinate| coordinate.factor > 0.0);
        set.alpha = outlook.alpha_max;
        set.set_tolerances();
        Ok(Self {
            screen,
            bound,
            doubt_limit,
            root: settings.square_root.then(|| RootSearch::new(outlook.alpha_max, sigma)),
            refit: settings.post.then(|| Refit::new(&set)),
            level_max: outlook.alpha_max,
            alpha_max: if settings.square_root && sigma > 0.0 {
                outlook.alpha_max / sigma
            } else {
                outlook.alpha_max
            },
            is_null: !is_held && (smooth.is_empty() || outlook.largest_gradient == 0.0),
            smooth,
            is_busy: false,
            excess: if set.is_exhausted() { set.excess() } else { 0.0 },
            iterations: set.iterations,
            max_iterations: settings.max_iterations,
            n_solved: 0,
            solutions: Vec::new(),
            set,
        })
    }

    /// The standard deviation of a term that is not constant.
    pub fn deviation(&self, term: usize) -> f64 {
        self.set.sample.inverse_scales()[term].recip()
    }

    /// Gives the working set its next alpha if it has none. Returns false once all are solved.
    pub(super) fn plan(&mut self, alphas: &[f64]) -> Result<bool> {
        while !self.is_busy {
            let Some(&alpha) = alphas.get(self.n_solved) else { return Ok(false) };
            if self.is_null && alpha >= self.alpha_max {
                self.record()?;
                continue;
            }
            let wanted = self.root.as_mut().map_or(alpha, |root| root.propose(alpha));
            let solved = self.set.alpha;
            self.set.set_alpha(self.step_towards(wanted));
            let expected = self.screen.expected(&self.set, solved, EXPECTED_SHARE);
            self.admit(best(expected, self.admission_limit()))?;
            let smooth = std::mem::take(&mut self.smooth);
            self.admit(smooth)?;
            (self.is_busy, self.is_null) = (true, false);
        }
        Ok(true)
    }

    /// `wanted`, or a hidden alpha on the way there.
    fn step_towards(&self, wanted: f64) -> f64 {
        let is_smooth = !self.smooth.is_empty()
            && self.smooth.len() + self.set.terms.len() >= self.screen.gradient.len();
        let mut hidden =
            hidden_alphas(self.set.settings.shape, self.level_max, self.set.alpha, wanted);
        hidden.next().filter(|_| !is_smooth).unwrap_or(wanted)
    }

    fn admission_limit(&self) -> usize {
        (self.set.n_active() / 2).max(20)
    }

    fn admit(&mut self, terms: Vec<usize>) -> Result<()> {
        if terms.is_empty() {
            return Ok(());
        }
        let terms = self.set.with_companions(terms);
        self.screen.retire(&terms);
        self.set.admit(&terms)
    }

    /// Solves alphas by covariance updates. Returns true on needing a scan, false when done.
    pub(super) fn run(&mut self, alphas: &[f64]) -> Result<bool> {
        while self.plan(alphas)? {
            self.set.solve()?;
            let (margin, limit) = match (&self.set.sample, &self.bound) {
                (Sample::Moments(moments), _) => {
                    self.screen.observe_all(&moments.gradient);
                    (0.0, usize::MAX)
                }
                (Sample::Rows(rows), Some(bound)) => {
                    (bound.estimate(&rows.residual, &mut self.screen.gradient), self.doubt_limit)
                }
                (Sample::Rows(_), None) => return Ok(true),
            };
            let Some(doubtful) = self.screen.doubtful(&self.set, margin, limit) else {
                return Ok(true);
            };
            self.review(doubtful, alphas)?;
        }
        Ok(false)
    }

    /// The error of a rough scan per unit of norm, if this fit can use one.
    pub(super) fn rough_error(&self) -> Option<f64> {
        self.bound.as_ref().and(self.set.rows().rough_error)
    }

    /// Goes on from a scan of the residual, whose error is `error` per unit of norm.
    pub(super) fn resume(&mut self, sums: &mut [f64], error: f64, alphas: &[f64]) -> Result<()> {
        let rows = self.set.rows();
        rows.standardise_scan(sums);
        self.screen.observe_all(sums);
        let anchored = self
            .bound
            .as_mut()
            .map(|bound| bound.add(&rows.residual, &self.screen.gradient, error));
        let margin = anchored.filter(|_| error > 0.0).unwrap_or(0.0);
        if error == 0.0 {
            self.set.gradient = self.set.terms.iter().map(|&term| sums[term]).collect();
        }
        self.review(self.screen.doubtful(&self.set, margin, usize::MAX).unwrap_or_default(), alphas)
    }

    /// Checks the doubtful terms exactly. Admits those that violate, or else accepts the solution.
    fn review(&mut self, mut doubtful: Vec<(f32, usize)>, alphas: &[f64]) -> Result<()> {
        let at_once = self.admission_limit().max(self.doubt_limit);
        if doubtful.len() > at_once {
            doubtful.sort_unstable_by(by_score);
        }
        let mut excess = self.set.excess();
        for batch in doubtful.chunks(at_once) {
            let terms = self.set.with_companions(batch.iter().map(|pair| pair.1).collect());
            let gradient = self.set.sample.gradient_of(&terms)?;
            terms
                .iter()
                .zip(&gradient)
                .for_each(|(&term, &value)| self.screen.observe(term, value));
            let excesses = self.set.outside_excesses(&terms, &gradient);
            let worst = excesses.iter().copied().fold(0.0, f64::max);
            if worst > 0.5 && !self.set.is_exhausted() {
                let violators = excesses
                    .iter()
                    .map(|&excess| excess as f32)
                    .zip(terms)
                    .filter(|pair| pair.0 > 0.0);
                return self.admit(best(violators.collect(), self.admission_limit()));
            }
            excess = excess.max(worst);
        }
        if excess > 1.0 && !self.set.is_exhausted() {
            return Ok(());
        }
        (self.excess, self.is_busy) = (excess, false);
        self.iterations += self.set.iterations;
        let (alpha, settings) = (alphas[self.n_solved], self.set.settings);
        let Some(root) = &mut self.root else {
            return if self.set.alpha == alpha { self.record() } else { Ok(()) };
        };
        root.observe(self.set.alpha, (2.0 * self.set.sample.loss()).sqrt());
        let share = ROOT_SHARE * settings.tolerance;
        // Like any violation, a miss at a tiny level is measured against the yardstick's floor.
        let Yardstick { floor, cap, .. } = self.set.yardstick;
        let miss = root.miss(alpha) * (self.set.alpha / self.level_max * cap / floor).min(1.0);
        let is_cornered = root.is_cornered(alpha, share);
        if miss <= share
            || (is_cornered && miss <= settings.tolerance)
            || self.iterations >= settings.max_iterations
        {
            self.excess = excess.max(miss / settings.tolerance);
            return self.record();
        }
        if is_cornered {
            // Sigma is only as exact as the fit, so the bracket may have closed beside the root.
            root.reopen();
        }
        Ok(())
    }

    fn record(&mut self) -> Result<()> {
        let mut solution = self.set.solution();
        if let Some(refit) = &mut self.refit {
            solution = refit.of(&self.set, &solution.terms)?;
        }
        solution.kkt = solution.kkt.max(self.excess * self.set.settings.tolerance);
        solution.iterations = std::mem::take(&mut self.iterations);
        solution.saturated =
            !self.is_null && self.root.as_ref().is_some_and(RootSearch::is_saturated);
        self.solutions.push(solution);
        let limit = if self.excess > 1.0 { ITERATIONS_AFTER_FAILURE } else { usize::MAX };
        self.set.settings.max_iterations = self.max_iterations.min(limit);
        self.n_solved += 1;
        runtime::finish_step();
        Ok(())
    }
}

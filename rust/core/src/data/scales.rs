//! The centre and scale of every term in a sample.

use std::sync::Arc;

use super::effects::is_absorbed;
use super::{FixedEffects, Source};
use crate::Result;
use crate::block::{Question, Spreads, Subset, Variables, is_constant};
use crate::error::ensure;
use crate::linalg::vector::update;
use crate::loss::{Link, Loss};

/// A variance within levels below this share of the whole has lost too many digits.
const CANCELLATION: f64 = 1e-6;
/// A start for an intercept that has no finite best value.
const FARTHEST_INTERCEPT: f64 = 36.0;

/// Both vectors run over the terms, and then the columns of y.
pub struct Scales {
    pub weight: f64,
    /// All 0 without an intercept.
    pub centres: Vec<f64>,
    /// After centring and any fixed effects; exactly 0 for a constant.
    pub deviations: Vec<f64>,
    pub mean_offset: f64,
    /// In memory, the most that a term's size in a scan exceeds its deviation, as a ratio.
    pub largest_size: f64,
    pub effects: Option<Arc<FixedEffects>>,
}

/// A standard deviation that is exactly 0 for a constant, or with no intercept a root mean square.
pub(super) fn deviation(mean: f64, variance: f64, intercept: bool) -> f64 {
    match intercept {
        true if is_constant(variance, mean) => 0.0,
        true => variance.sqrt(),
        false => (variance + mean * mean).sqrt(),
    }
}

impl Source<'_> {
    pub fn scales(&self, samples: &[usize]) -> Result<Vec<Scales>> {
        let mut all = self.ask_one(Question::Spreads(samples.to_vec()))?.spreads();
        ensure(all.iter().all(|own| own.weight > 0.0), "a training set has no weight")?;
        let effects = self.fixed_effects(samples)?;
        let mut within = self.variances_within(samples, &all, &effects)?.into_iter();
        let (mut effects, shifts) =
            (effects.into_iter(), self.blocks.resident().map(|own| own.design.shifts()));
        let of_sample = |Spreads { weight, means, variances }: &mut Spreads| {
            let (mean_offset, within) = (means.pop().unwrap_or(0.0), within.next());
            let mut largest_square = 1.0_f64;
            variances.pop();
            for (term, (mean, variance)) in means.iter_mut().zip(variances.iter_mut()).enumerate() {
                let shift = shifts.and_then(|shifts| shifts.get(term)).copied();
                let square = shift.map_or(0.0, |shift| *variance + (*mean - shift).powi(2));
                let own = within.as_ref().map_or(*variance, |within| within[term]);
                *variance = deviation(*mean, own, self.intercept);
                if *variance > 0.0 && square > largest_square * variance.powi(2) {
                    largest_square = square / variance.powi(2);
                }
                *mean *= f64::from(self.intercept);
            }
            Scales {
                weight: *weight,
                centres: std::mem::take(means),
                deviations: std::mem::take(variances),
                mean_offset,
                largest_size: largest_square.sqrt(),
                effects: effects.next(),
            }
        };
        Ok(all.iter_mut().map(of_sample).collect())
    }

    /// What fixed effects leave of the variance of each term and column of y, if there are any.
    fn variances_within(
        &self,
        samples: &[usize],
        spreads: &[Spreads],
        effects: &[Arc<FixedEffects>],
    ) -> Result<Vec<Vec<f64>>> {
        if effects.is_empty() {
            return Ok(Vec::new());
        }
        let (mut within, end) = (Vec::new(), self.y_terms().end);
        for ((&sample, own), effects) in samples.iter().zip(spreads).zip(effects) {
            within.push(self.within_one_factor(sample, own, effects)?);
        }
        let centred = |terms: &[usize], own: &Spreads| Variables {
            constants: terms.iter().map(|&term| -own.means[term]).collect(),
            ..Variables::of_terms(terms.iter().copied())
        };
        let is_unknown = |&term: &usize| {
            let is_imprecise = |(within, own): (&Vec<f64>, &Spreads)| {
                within.get(term).is_none_or(|&left| left < CANCELLATION * own.variances[term])
            };
            within.iter().zip(spreads).any(is_imprecise)
        };
        let unknown: Vec<usize> = (0..end).filter(is_unknown).collect();
        within.iter_mut().for_each(|own| own.resize(end, 0.0));
        for terms in unknown.chunks(self.variables_per_pass(samples.len())) {
            let mut variables: Vec<Variables> =
                spreads.iter().map(|own| centred(terms, own)).collect();
            let subsets = samples.iter().map(|&sample| Subset::Sample(sample));
            let sets = variables.iter_mut().zip(effects).zip(subsets.clone());
            let explained =
                self.absorb(&mut Vec::from_iter(sets.map(|((a, b), c)| (a, &**b, c))))?;
            let mut is_precise = true;
            for ((within, own), explained) in within.iter_mut().zip(spreads).zip(explained) {
                for (&term, (_, explained)) in terms.iter().zip(explained) {
                    within[term] = own.variances[term] - explained / own.weight;
                    is_precise &= within[term] >= CANCELLATION * own.variances[term];
                }
            }
            let questions =
                variables.into_iter().zip(subsets).map(|(a, b)| Question::Squares(a, b));
            let exact = self.ask(questions.filter(|_| !is_precise))?;
            for ((within, own), squares) in within.iter_mut().zip(spreads).zip(exact) {
                for (&term, square) in terms.iter().zip(squares.sums()) {
                    let left = square / own.weight;
                    let is_absorbed = is_absorbed(left, own.variances[term], own.means[term]);
                    within[term] = if is_absorbed { 0.0 } else { left };
                }
            }
        }
        Ok(within)
    }

    /// The same for the terms alone, by a kernel that needs one factor in memory; else nothing.
    fn within_one_factor(
        &self,
        sample: usize,
        own: &Spreads,
        effects: &FixedEffects,
    ) -> Result<Vec<f64>> {
        let Some(block) = self.blocks.resident().filter(|block| block.levels.len() == 1) else {
            return Ok(Vec::new());
        };
        let (levels, weights) = (block.levels[0], block.weights_in(sample));
        let root = |&level: &u32| (effects.inverse_weights()[level as usize] / own.weight).sqrt();
        let shares: Vec<f64> =
            weights.iter().zip(levels).map(|(w, level)| w * root(level)).collect();
        let mut within = block.design.group_squares(&shares, levels)?;
        let known = [&own.variances[..], &own.means, block.design.shifts()];
        update(&mut within, known, |explained, [variance, mean, shift]| {
            let square = variance + (mean - shift).powi(2);
            if square - explained < CANCELLATION * square { -1.0 } else { square - explained }
        });
        Ok(within)
    }
}

/// What the solver needs to know of a sample before it starts.
pub struct Standardisation {
    /// One over each term's standard deviation, in each output; 0 for a constant term.
    pub inverse_scales: Arc<Vec<f64>>,
    /// The size of the null model's residuals, which is the unit of every gradient.
    pub spread: f64,
    /// The loss's curvature there.
    pub curvature: f64,
    /// The natural size of a coefficient.
    pub unit: f64,
    /// No gradient can be brought nearer to its aim than this.
    pub rounding: f64,
    pub is_quadratic: bool,
    /// Whether the loss can fall for ever along some direction.
    pub may_separate: bool,
    /// The intercept of each output, with centred terms.
    pub intercepts: Vec<f64>,
    /// Whether those are only where to start, so that the solver must give each a slot.
    pub fits_intercepts: bool,
    /// If y leaves some intercept no finite value, as when it lacks a class: a step on their way.
    pub endless_intercepts: Option<Vec<f64>>,
}

impl Standardisation {
    /// `means` are those of y's columns, whose deviations follow those of the terms.
    pub(super) fn new(
        source: &Source,
        mut deviations: Vec<f64>,
        means: &[f64],
        mean_offset: f64,
    ) -> Self {
        let (loss, of_y): (&dyn Loss, _) = (source.loss, deviations.split_off(source.n_terms));
        let mut start = loss.start(means, &of_y);
        let fits_intercepts = source.intercept && !loss.is_quadratic() && !loss.absorbs_intercept();
        let is_degenerate = !start.intercepts.iter().all(|intercept| intercept.is_finite());
        if is_degenerate {
            start.spread = if start.spread > 0.0 { start.spread } else { 1.0 };
        }
        let step = |own: &f64| if own.is_finite() { 0.0 } else { 2.0_f64.copysign(*own) };
        let endless_intercepts =
            (is_degenerate && fits_intercepts).then(|| start.intercepts.iter().map(step).collect());
        for own in start.intercepts.iter_mut().filter(|_| !loss.is_quadratic()) {
            let finite = if own.is_finite() { *own } else { FARTHEST_INTERCEPT.copysign(*own) };
            *own = if fits_intercepts { finite - mean_offset } else { 0.0 };
        }
        update(&mut deviations, [], |scale, []| if scale > 0.0 { scale.recip() } else { 0.0 });
        let n_outputs = loss.n_outputs();
        Self {
            inverse_scales: Arc::new(if n_outputs > 1 {
                deviations.repeat(n_outputs)
            } else {
                deviations
            }),
            spread: start.spread,
            curvature: start.curvature,
            unit: start.unit,
            rounding: 2.0 * start.rounding,
            is_quadratic: loss.is_quadratic(),
            may_separate: loss.link() != Link::Identity,
            intercepts: start.intercepts,
            fits_intercepts,
            endless_intercepts,
        }
    }

    /// The inverse scale of a term, or of an intercept.
    pub fn of(&self, term: usize) -> f64 {
        self.inverse_scales.get(term).copied().unwrap_or(1.0)
    }

    /// About the null model's loss.
    pub fn loss_unit(&self) -> f64 {
        self.spread * self.unit
    }

    /// The least curvature that a row counts as having. Any less would make a Hessian singular
    /// where some rows are fitted with certainty.
    pub(super) fn least_curvature(&self) -> f64 {
        1e-8 * self.curvature
    }
}

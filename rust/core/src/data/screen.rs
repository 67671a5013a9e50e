//! What a fit knows of the terms outside its working set: an estimate of each one's gradient, and
//! the gradient at which it would enter. Single precision is enough to pick the terms that deserve
//! an exact look, and halves the memory of the only arrays that grow with all the terms.

use rustc_hash::FxHashMap;

use super::Standardisation;
use crate::Result;
use crate::linalg::vectorised;
use crate::penalty::{Coordinate, TermPenalty, Ties};
use crate::runtime::memory::filled;

/// Covers the rounding of the scores.
const SLACK: f64 = 1.0 - 1e-6;
const BLOCK: usize = 256;
/// A term is likely to enter when its gradient is expected to reach this share of its entry.
pub const LIKELY_SHARE: f64 = 0.985;

#[derive(Default)]
pub(super) struct Screen {
    /// Inversely proportional to the gradient at which a term enters; 0 if it is not a candidate.
    inverse_entries: Vec<f32>,
    /// A term enters once `|gradient| * inverse_entries` passes this times a power of alpha.
    entry: f64,
    power: f64,
    spread: f64,
    /// The gradient, in units of the spread, at the last two alphas.
    pub gradient: Vec<f32>,
    earlier: Vec<f32>,
    alpha: f64,
    earlier_alpha: Option<f64>,
}

/// What the null model's gradient says of the path ahead.
#[derive(Default)]
pub struct Survey {
    /// The least alpha at which the null model is the solution.
    pub alpha_max: f64,
    pub largest_gradient: f64,
    pub least_factor: f64,
    /// The penalised term whose gradient is held to the least tolerance.
    pub strictest: Option<Coordinate>,
    /// The terms outside the working set that the penalty never sets to 0.
    pub smooth: Vec<usize>,
}

/// The worst violation that was found outside the working set, and the terms that should enter.
#[derive(Default)]
pub struct Check {
    pub violation: f64,
    pub violators: Vec<usize>,
}

impl Screen {
    /// From the null model's `gradient`. `inspect` may know a better largest alpha.
    pub fn start(
        &mut self,
        penalty: &TermPenalty,
        sample: &Standardisation,
        working: &[usize],
        gradient: &[f64],
        inspect: impl FnOnce(&[f64]) -> Option<f64>,
    ) -> Result<Survey> {
        let (shape, spread) = (penalty.penalty.shape(), sample.spread.max(f64::MIN_POSITIVE));
        let mut survey = Survey { least_factor: 1.0, ..Survey::default() };
        let mut entries = filled(0.0, gradient.len(), "The gradients of all terms")?;
        let (mut least_entry, mut largest_ratio, mut first_alpha) =
            (f64::INFINITY, 0.0_f64, 0.0_f64);
        for (term, entry) in entries.iter_mut().enumerate().filter(|e| penalty.is_penalised(e.0)) {
            let coordinate = penalty.coordinate(term);
            // What is left once kept terms explain everything is only rounding.
            let is_real =
                coordinate.may_follow(gradient[term]) && gradient[term].abs() > 1e-12 * spread;
            let size = if is_real { gradient[term].abs() } else { 0.0 };
            survey.largest_gradient = survey.largest_gradient.max(size);
            survey.least_factor = survey.least_factor.min(coordinate.factor);
            let strictness = |own: &Coordinate| own.factor.min(1.0) * own.unit;
            survey.strictest.take_if(|known| strictness(&coordinate) < strictness(known));
            survey.strictest.get_or_insert(coordinate);
            *entry = shape.entry(&coordinate, 1.0);
            if *entry > 0.0 {
                least_entry = least_entry.min(*entry);
                largest_ratio = largest_ratio.max(size / *entry);
            } else {
                survey.smooth.push(term);
                if is_real {
                    first_alpha =
                        first_alpha.max(shape.first_alpha(&coordinate, size, sample.curvature));
                }
            }
        }
        let power = shape.entry_power();
        let tied = (survey.largest_gradient > 0.0).then(|| inspect(gradient)).flatten();
        survey.alpha_max = tied.unwrap_or(largest_ratio.powf(power.recip()).max(first_alpha));
        survey.smooth.retain(|term| !working.contains(term));
        let inverse = |&entry: &f64| {
            if entry > 0.0 { ((least_entry / entry) as f32).max(1e-30) } else { 0.0 }
        };
        *self = Self {
            inverse_entries: entries.iter().map(inverse).collect(),
            entry: least_entry.min(f64::MAX) / spread,
            power,
            spread,
            gradient: filled(0.0, gradient.len(), "The gradients of all terms")?,
            earlier: filled(0.0, gradient.len(), "The gradients of all terms")?,
            alpha: survey.alpha_max,
            earlier_alpha: None,
        };
        self.observe(gradient);
        self.retire(working);
        Ok(survey)
    }

    /// Makes way for the gradient at `alpha`, which must be written next.
    pub fn advance(&mut self, alpha: f64) {
        if alpha != self.alpha {
            std::mem::swap(&mut self.gradient, &mut self.earlier);
            self.earlier_alpha = Some(std::mem::replace(&mut self.alpha, alpha));
        }
    }

    pub fn observe(&mut self, gradient: &[f64]) {
        let (out, scale) = (&mut self.gradient, self.spread.recip());
        vectorised(
            #[inline(always)]
            move || {
                out.iter_mut().zip(gradient).for_each(|(out, value)| *out = (value * scale) as f32)
            },
        );
    }

    /// Stops watching terms that have joined the working set.
    pub fn retire(&mut self, terms: &[usize]) {
        for &term in terms {
            self.inverse_entries.get_mut(term).into_iter().for_each(|inverse| *inverse = 0.0);
        }
    }

    pub fn has_candidates(&self) -> bool {
        self.inverse_entries.iter().any(|&inverse| inverse > 0.0)
    }

    fn threshold(&self, alpha: f64) -> f64 {
        self.entry * if self.power == 1.0 { alpha } else { alpha.powf(self.power) }
    }

    /// The terms that may have passed their entry if gradients are off by up to `margin`, with a
    /// score for each. `None` if there are more than `limit`.
    pub fn doubtful(
        &self,
        penalty: &TermPenalty,
        margin: f64,
        limit: usize,
    ) -> Option<Vec<(f32, usize)>> {
        let margin = (margin as f32).min(1e30);
        self.above(penalty, self.threshold(self.alpha) * SLACK, margin, 0.0, limit)
    }

    /// A strong rule (Tibshirani et al., 2012): the gradient is piecewise linear in alpha, and is
    /// carried on in a straight line.
    pub fn likely(
        &self,
        penalty: &TermPenalty,
        alpha: f64,
        share: f64,
        limit: usize,
    ) -> Vec<usize> {
        if alpha == self.alpha {
            return Vec::new();
        }
        best(spread_out(penalty, self.expected(penalty, alpha, share, 2.0)), limit)
    }

    /// The terms whose gradient is expected to reach `share` of its entry by `alpha`, on a line that
    /// is followed for `reach` times the last step at most.
    pub fn expected(
        &self,
        penalty: &TermPenalty,
        alpha: f64,
        share: f64,
        reach: f64,
    ) -> Vec<(f32, usize)> {
        let steps =
            self.earlier_alpha.map_or(0.0, |earlier| (alpha - self.alpha) / (self.alpha - earlier));
        let reach = if steps > 0.0 { steps.min(reach) } else { 0.0 };
        self.above(penalty, self.threshold(alpha) * share, 0.0, reach as f32, usize::MAX)
            .unwrap_or_default()
    }

    /// Checks the doubtful terms, the worst `at_once` first, by the gradients that `exact` gives.
    pub fn check(
        &mut self,
        penalty: &TermPenalty,
        mut doubtful: Vec<(f32, usize)>,
        (limit, at_once): (usize, usize),
        exact: &impl Fn(&[usize]) -> Result<Vec<f64>>,
    ) -> Result<Check> {
        if doubtful.len() > at_once && penalty.options.neighbourhoods.is_some() {
            let mut leaders = spread_out(penalty, doubtful.clone());
            leaders.sort_unstable_by(by_score);
            leaders.truncate(at_once);
            let check = self.check(penalty, leaders, (limit, at_once), exact)?;
            if !check.violators.is_empty() {
                return Ok(check);
            }
        }
        if doubtful.len() > at_once {
            doubtful.sort_unstable_by(by_score);
        }
        let mut violation = 0.0;
        for batch in doubtful.chunks(at_once) {
            let terms = penalty.with_companions(batch.iter().map(|pair| pair.1).collect());
            let gradient = exact(&terms)?;
            for (&term, value) in terms.iter().zip(&gradient) {
                self.gradient[term] = (value / self.spread) as f32;
            }
            let violations = penalty.violations_at_zero(&terms, &gradient, self.alpha);
            violation = violations.iter().copied().fold(violation, f64::max);
            if violation > 0.5 {
                let scored = violations.iter().map(|&own| own as f32).zip(terms);
                let scored = scored.filter(|pair| pair.0 > 0.0).collect();
                let violators = best(spread_out(penalty, scored), limit);
                return Ok(Check { violation, violators });
            }
        }
        Ok(Check { violation, violators: Vec::new() })
    }

    /// The check at `alpha`, where all terms have this gradient.
    pub fn check_exactly(
        &mut self,
        penalty: &TermPenalty,
        alpha: f64,
        gradient: &[f64],
        limit: usize,
    ) -> Result<Check> {
        self.advance(alpha);
        self.observe(gradient);
        let doubtful = self.doubtful(penalty, 0.0, usize::MAX).unwrap_or_default();
        let exact = |terms: &[usize]| Ok(terms.iter().map(|&term| gradient[term]).collect());
        self.check(penalty, doubtful, (limit, limit), &exact)
    }

    /// The largest gradient that a term's bounds let it follow, as a multiple of its entry.
    #[inline(always)]
    fn score(&self, penalty: &TermPenalty, term: usize, margin: f32, reach: f32) -> f32 {
        let ahead = self.gradient[term] + reach * (self.gradient[term] - self.earlier[term]);
        let (low, high) = penalty.bounds(term);
        let (up, down) =
            (if high > 0.0 { ahead } else { f32::MIN }, if low < 0.0 { -ahead } else { f32::MIN });
        (up.max(down) + margin).max(0.0) * self.inverse_entries[term]
    }

    fn above(
        &self,
        penalty: &TermPenalty,
        threshold: f64,
        margin: f32,
        reach: f32,
        limit: usize,
    ) -> Option<Vec<(f32, usize)>> {
        let threshold = threshold as f32;
        if let Ties::Groups(groups) = penalty.penalty.ties() {
            // A group goes by its first candidate, and counts against the limit by its size.
            let mut count = 0;
            let of_group = |members: &Vec<usize>| {
                let squares =
                    members.iter().map(|&term| self.score(penalty, term, margin, reach).powi(2));
                let score = squares.sum::<f32>().sqrt();
                let first = members
                    .iter()
                    .find(|&&term| score > threshold && self.inverse_entries[term] > 0.0)?;
                count += members.len();
                Some((score, *first))
            };
            let found = groups.all().iter().filter_map(of_group).collect();
            return (count <= limit).then_some(found);
        }
        let blocks = self
            .gradient
            .chunks(BLOCK)
            .zip(self.earlier.chunks(BLOCK))
            .zip(self.inverse_entries.chunks(BLOCK));
        let mut found = Vec::new();
        vectorised(
            #[inline(always)]
            || {
                for (block, ((now, earlier), inverse_entries)) in blocks.enumerate() {
                    let mut flags = [0_u8; BLOCK];
                    for (flag, ((now, earlier), inverse)) in
                        flags.iter_mut().zip(now.iter().zip(earlier).zip(inverse_entries))
                    {
                        let size = (now + reach * (now - earlier)).abs() + margin;
                        *flag = u8::from(size * inverse > threshold);
                    }
                    let words = flags.as_chunks::<16>().0.iter().enumerate();
                    let in_use = words.filter(|word| u128::from_ne_bytes(*word.1) != 0);
                    for k in in_use
                        .flat_map(|(word, _)| 16 * word..16 * word + 16)
                        .filter(|&k| flags[k] != 0)
                    {
                        let score = self.score(penalty, block * BLOCK + k, margin, reach);
                        if score > threshold {
                            found.push((score, block * BLOCK + k));
                        }
                    }
                    if found.len() > limit {
                        break;
                    }
                }
            },
        );
        (found.len() <= limit).then_some(found)
    }
}

/// The best term of each neighbourhood.
pub fn spread_out(penalty: &TermPenalty, scored: Vec<(f32, usize)>) -> Vec<(f32, usize)> {
    let Some(numbers) = penalty.options.neighbourhoods else { return scored };
    let mut leaders = FxHashMap::default();
    for own in scored {
        let leader =
            leaders.entry((numbers[own.1 % numbers.len()], own.1 / numbers.len())).or_insert(own);
        *leader = std::cmp::min_by(*leader, own, by_score);
    }
    leaders.into_values().collect()
}

/// The terms with the highest scores, at most `limit` of them, in the order of the terms.
pub fn best(mut scored: Vec<(f32, usize)>, limit: usize) -> Vec<usize> {
    if scored.len() > limit {
        scored.select_nth_unstable_by(limit, by_score);
        scored.truncate(limit);
    }
    let mut terms: Vec<usize> = scored.into_iter().map(|pair| pair.1).collect();
    terms.sort_unstable();
    terms
}

fn by_score(a: &(f32, usize), b: &(f32, usize)) -> std::cmp::Ordering {
    b.0.total_cmp(&a.0).then(a.1.cmp(&b.1))
}

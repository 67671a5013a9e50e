//! What a fit knows of the terms outside its working set: an estimate of each one's gradient, and
//! the gradient at which it would enter. Single precision is enough to pick the terms that deserve
//! an exact look, and halves the memory of the only arrays that grow with all the terms.

use super::working_set::WorkingSet;
use crate::Result;
use crate::error::filled;
use crate::linalg::vectorised;
use crate::penalty::Coupling;

/// Covers the rounding of the scores.
const SLACK: f64 = 1.0 - 1e-6;
const BLOCK: usize = 256;

pub struct Screen {
    /// Inversely proportional to the gradient at which a term enters; 0 if it is not a candidate.
    leverage: Vec<f32>,
    /// A term enters once `|gradient| * leverage` passes this times a power of alpha.
    entry: f64,
    power: f64,
    spread: f64,
    /// The gradient, in units of the spread, now and at the alpha before.
    pub gradient: Vec<f32>,
    earlier: Vec<f32>,
    earlier_alpha: Option<f64>,
}

/// What the null model's gradient says of the path ahead.
#[derive(Default)]
pub struct Outlook {
    /// The least alpha at which the null model is the solution.
    pub alpha_max: f64,
    pub largest_gradient: f64,
    pub least_factor: f64,
    /// The terms that the penalty never sets to 0.
    pub smooth: Vec<usize>,
}

impl Screen {
    pub fn new(set: &WorkingSet, gradient: &[f64]) -> Result<(Self, Outlook)> {
        let (shape, scales) = (set.settings.shape, set.sample.inverse_scales());
        let spread = set.sample.spread().max(f64::MIN_POSITIVE);
        let mut outlook = Outlook { least_factor: 1.0, ..Outlook::default() };
        let (mut entries, mut least_entry) =
            (filled(0.0, scales.len(), "the screen")?, f64::INFINITY);
        let (mut largest_ratio, mut crushing) = (0.0_f64, 0.0_f64);
        for (term, entry) in entries.iter_mut().enumerate().filter(|pair| scales[pair.0] > 0.0) {
            let coordinate = set.coordinate(term);
            if coordinate.factor == 0.0 || coordinate.factor == f64::INFINITY {
                continue;
            }
            let pull =
                if coordinate.may_follow(gradient[term]) { gradient[term].abs() } else { 0.0 };
            // What is left once kept terms explain everything is only rounding.
            let pull = if pull > 1e-12 * spread { pull } else { 0.0 };
            outlook.largest_gradient = outlook.largest_gradient.max(pull);
            outlook.least_factor = outlook.least_factor.min(coordinate.factor);
            *entry = shape.entry(&coordinate, 1.0);
            if *entry == 0.0 {
                outlook.smooth.push(term);
                crushing =
                    crushing.max(shape.crushing_alpha(&coordinate, pull) * f64::from(pull > 0.0));
            } else {
                least_entry = least_entry.min(*entry);
                largest_ratio = largest_ratio.max(pull / *entry);
            }
        }
        let power = shape.entry_power();
        outlook.alpha_max = largest_ratio.powf(power.recip()).max(crushing);
        let leverage = |&entry: &f64| {
            if entry > 0.0 { ((least_entry / entry) as f32).max(1e-30) } else { 0.0 }
        };
        let mut screen = Self {
            leverage: entries.iter().map(leverage).collect(),
            entry: least_entry.min(f64::MAX) / spread,
            power,
            spread,
            gradient: filled(0.0, scales.len(), "the screen")?,
            earlier: filled(0.0, scales.len(), "the screen")?,
            earlier_alpha: None,
        };
        screen.observe_all(gradient);
        screen.retire(&set.terms);
        Ok((screen, outlook))
    }

    pub fn observe_all(&mut self, gradient: &[f64]) {
        let (out, scale) = (&mut self.gradient, self.spread.recip());
        vectorised(
            #[inline(always)]
            move || {
                out.iter_mut().zip(gradient).for_each(|(out, value)| *out = (value * scale) as f32)
            },
        );
    }

    pub fn observe(&mut self, term: usize, gradient: f64) {
        self.gradient[term] = (gradient / self.spread) as f32;
    }

    /// Stops watching terms that have joined the working set.
    pub fn retire(&mut self, terms: &[usize]) {
        terms.iter().for_each(|&term| self.leverage[term] = 0.0);
    }

    fn threshold(&self, alpha: f64) -> f64 {
        self.entry * if self.power == 1.0 { alpha } else { alpha.powf(self.power) }
    }

    /// The terms that may have passed their entry if gradients are off by up to `margin`, with a
    /// score for each. `None` if there are more than `limit`.
    pub fn doubtful(
        &self,
        set: &WorkingSet,
        margin: f64,
        limit: usize,
    ) -> Option<Vec<(f32, usize)>> {
        let margin = (margin as f32).min(1e30);
        self.above(set, self.threshold(set.alpha) * SLACK, margin, 0.0, limit)
    }

    /// The terms that are likely to be in by the working set's new alpha. The gradient, which was
    /// observed at `solved`, is piecewise linear in alpha, and is carried on in a straight line.
    pub fn expected(&mut self, set: &WorkingSet, solved: f64, share: f64) -> Vec<(f32, usize)> {
        let reach =
            self.earlier_alpha.map_or(0.0, |earlier| (set.alpha - solved) / (solved - earlier));
        let reach = if reach > 0.0 { reach.min(2.0) } else { 0.0 };
        let found =
            self.above(set, self.threshold(set.alpha) * share, 0.0, reach as f32, usize::MAX);
        std::mem::swap(&mut self.gradient, &mut self.earlier);
        self.earlier_alpha = Some(solved);
        found.unwrap_or_default()
    }

    /// The most that a term's gradient may pull it from 0, given its bounds, times its leverage.
    #[inline(always)]
    fn score(&self, set: &WorkingSet, term: usize, margin: f32, reach: f32) -> f32 {
        let ahead = self.gradient[term] + reach * (self.gradient[term] - self.earlier[term]);
        let (low, high) = set.options.bounds(term);
        let (up, down) =
            (if high > 0.0 { ahead } else { f32::MIN }, if low < 0.0 { -ahead } else { f32::MIN });
        (up.max(down) + margin).max(0.0) * self.leverage[term]
    }

    fn above(
        &self,
        set: &WorkingSet,
        threshold: f64,
        margin: f32,
        reach: f32,
        limit: usize,
    ) -> Option<Vec<(f32, usize)>> {
        let threshold = threshold as f32;
        if let Coupling::Groups(groups) = set.options.coupling {
            // A group goes by its first candidate, and counts against the limit by its size.
            let mut count = 0;
            let of_group = |members: &Vec<usize>| {
                let squares =
                    members.iter().map(|&term| self.score(set, term, margin, reach).powi(2));
                let score = squares.sum::<f32>().sqrt();
                let first =
                    members.iter().find(|&&term| score > threshold && self.leverage[term] > 0.0)?;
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
            .zip(self.leverage.chunks(BLOCK));
        let mut found = Vec::new();
        vectorised(
            #[inline(always)]
            || {
                for (block, ((now, earlier), leverage)) in blocks.enumerate() {
                    let mut flags = [0_u8; BLOCK];
                    for (flag, ((now, earlier), leverage)) in
                        flags.iter_mut().zip(now.iter().zip(earlier).zip(leverage))
                    {
                        let size = (now + reach * (now - earlier)).abs() + margin;
                        *flag = u8::from(size * leverage > threshold);
                    }
                    let words = flags.as_chunks::<16>().0.iter().enumerate();
                    let in_use = words.filter(|word| u128::from_ne_bytes(*word.1) != 0);
                    for k in in_use
                        .flat_map(|(word, _)| 16 * word..16 * word + 16)
                        .filter(|&k| flags[k] != 0)
                    {
                        let score = self.score(set, block * BLOCK + k, margin, reach);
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

pub fn by_score(a: &(f32, usize), b: &(f32, usize)) -> std::cmp::Ordering {
    b.0.total_cmp(&a.0).then(a.1.cmp(&b.1))
}

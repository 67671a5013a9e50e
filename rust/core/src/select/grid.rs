//! Which alphas to solve.
//!
//! The automatic grid goes at least as far as glmnet's, and on for as long as the held-out loss
//! falls. Past a clear minimum its costly end is first *scouted*: a few folds solve it roughly and
//! in long steps, and the grid follows only if their loss turns down again.

use super::Track;
use crate::solver::NON_CONVEX_STEP;

const STRIDE: usize = 5;
/// It takes this many steps to fall by a factor of 100 with more terms than rows, else of 10,000.
const STEPS: f64 = 99.0;
/// Below this share of the largest alpha, gradients are lost in rounding.
const LEAST_ALPHA_SHARE: f64 = 1e-13;
/// A fit is saturated once its loss is this share of its loss on new rows.
const SATURATION: f64 = 1e-3;
/// Smaller models cost so little that the grid needs no scouts.
const COSTLY_SIZE: usize = 150;
/// A loss is still falling if the last so many steps have gained this share of it.
const FALL: (usize, f64) = (8, 1e-4);
const SCOUTS_STEP: f64 = 0.7;
/// Scouts report a loss that has turned down by the first share, to within the second of the best.
const PROMISING: (f64, f64) = (0.01, 0.1);
/// Among near copies, the step of the grid, and a rise of the loss that ends it.
const LONG_STEP: f64 = 0.8;
const CLEAR_RISE: f64 = 1.03;
/// Below each size, such a grid ends once so many steps have not gained this share of the loss.
const PATIENCE: [(usize, usize, f64); 4] =
    [(40, 6, 2e-4), (150, 3, 2e-4), (600, 2, 5e-4), (usize::MAX, 1, 1.5e-3)];

#[derive(Clone, Copy)]
pub enum Grid<'a> {
    /// From the largest to the smallest.
    Given(&'a [f64]),
    /// Down from the null model, and no further than `max_terms` selected terms.
    /// The source's terms may be a shortlist, beside which so many are unlisted.
    Automatic { max_terms: usize, n_unlisted: usize },
}

/// The tracks of some folds.
pub struct Curve<'a>(pub Vec<&'a Track>);

impl Curve<'_> {
    /// The weighted mean of a figure over the folds, and its standard error.
    pub fn summarise(&self, figure: impl Fn(&Track) -> f64) -> (f64, f64) {
        let total: f64 = self.0.iter().map(|fold| fold.weight).sum();
        let scored = self.0.iter().filter(|fold| fold.weight > 0.0);
        let folds = || scored.clone().map(|fold| (figure(fold), fold.weight / total));
        let mean: f64 = folds().map(|(value, share)| share * value).sum();
        let variance: f64 = folds().map(|(value, share)| share * (value - mean).powi(2)).sum();
        (mean, (variance / (self.0.len().max(2) - 1) as f64).sqrt())
    }

    /// The mean held-out loss at each of the first `count` alphas.
    pub fn means(&self, count: usize) -> Vec<f64> {
        (0..count).map(|index| self.summarise(|fold| fold.losses[index]).0).collect()
    }
}

/// The place of the first of the least values.
pub fn argmin(values: &[f64]) -> usize {
    (0..values.len()).reduce(|best, k| if values[k] < values[best] { k } else { best }).unwrap_or(0)
}

fn is_falling(losses: &[f64], (steps, share): (usize, f64)) -> bool {
    let (earlier, recent) = losses.split_at(losses.len().saturating_sub(steps));
    earlier.is_empty() || recent[argmin(recent)] < (1.0 - share) * earlier[argmin(earlier)]
}

pub enum Verdict {
    Continue,
    Complete,
    /// The place of the minimum so far, and the alphas that scouts should try.
    Scout(usize, Vec<f64>),
}

pub struct AutomaticGrid {
    pub alpha_max: f64,
    pub n_rows: usize,
    pub n_terms: usize,
    pub max_terms: usize,
    pub is_convex: bool,
    pub is_quadratic: bool,
    /// Whether terms are steps and ramps. Their held-out loss has one broad minimum, and each alpha
    /// past it costs more than all before.
    pub has_near_copies: bool,
    /// Whether terms were shortlisted with the help of held-out rows, which would mislead scouts.
    pub is_shortlist: bool,
}

impl AutomaticGrid {
    /// `tall` with more rows than terms, and else `wide`.
    fn by_shape(&self, tall: f64, wide: f64) -> f64 {
        if self.n_rows > self.n_terms { tall } else { wide }
    }

    fn span(&self) -> f64 {
        self.by_shape(1e-4, 1e-2)
    }

    /// The grid may end after each so many alphas.
    pub fn stride(&self) -> usize {
        if self.has_near_copies { 1 } else { STRIDE }
    }

    /// Every alpha that the grid may come to. A non-convex fit gets the steps of its warm starts.
    pub fn alphas(&self) -> Vec<f64> {
        let ratio = match (self.is_convex, self.has_near_copies) {
            (false, _) => NON_CONVEX_STEP,
            (true, true) => LONG_STEP,
            (true, false) => self.span().powf(STEPS.recip()),
        };
        let steps = LEAST_ALPHA_SHARE.log(ratio) as usize;
        let count = if self.alpha_max > 0.0 { steps.next_multiple_of(STRIDE) } else { 1 };
        (0..count).map(|index| self.alpha_max * ratio.powf(index as f64)).collect()
    }

    /// Whether the grid may end at the last of `alphas`. It goes at least as far as `goal`.
    pub fn judge(&self, alphas: &[f64], all_rows: &Track, curve: &Curve, goal: f64) -> Verdict {
        let (count, alpha) = (alphas.len(), alphas[alphas.len() - 1]);
        let (last, training) = (&all_rows.solutions[count - 1], &all_rows.training_losses[..count]);
        let has_folds = curve.0.iter().any(|fold| fold.weight > 0.0);
        let losses = if has_folds { curve.means(count) } else { training.to_vec() };
        let (best, size) = (argmin(&losses), last.terms.len());
        // What is left unexplained. For a likelihood, this little means that it has no maximum.
        let share = losses[best] / losses[0];
        let is_exact = share < if self.is_quadratic { 1e-20 } else { 1e-7 };
        let is_saturated = match has_folds {
            true => last.loss < SATURATION * losses[best],
            false => self.n_rows <= self.n_terms && 2 * size >= self.n_rows && share < SATURATION,
        };
        if last.saturated || size > self.max_terms || is_exact || is_saturated {
            return Verdict::Complete;
        }
        if self.has_near_copies && has_folds {
            // A small model costs little, so its loss gets every chance to turn down again.
            let patience = PATIENCE.iter().find(|own| size < own.0).unwrap_or(&PATIENCE[0]);
            let has_risen = losses[count - 1] > CLEAR_RISE * losses[best] && best + 2 < count;
            let goes_on = !has_risen && is_falling(&losses, (patience.1, patience.2));
            return if goes_on { Verdict::Continue } else { Verdict::Complete };
        }
        if alpha > goal || is_falling(&losses, FALL) {
            return Verdict::Continue;
        }
        // As a share of the least loss, a rise can be squared without overflow.
        let unit = losses[best].max(f64::MIN_POSITIVE);
        let (rise, error) =
            curve.summarise(|fold| (fold.losses[count - 1] - fold.losses[best]) / unit);
        let has_risen = has_folds && rise > (2.0 * error).max(FALL.1);
        if has_risen && self.is_shortlist {
            return Verdict::Complete;
        }
        // A curve that is level has yet to show that the gradients of noise are all that is left.
        let depth = match has_risen {
            true => alphas[best] * self.by_shape(1e-2, 0.3),
            false => self.alpha_max * (share / self.n_rows as f64).sqrt() * self.by_shape(0.1, 1.0),
        };
        // One giant term lifts the largest alpha, but not those at which the others matter.
        let top = self.alpha_max * self.by_shape((3.0 * share.sqrt()).min(1.0), 1.0);
        let end = (top * self.span()).min(depth);
        if alpha <= end * (1.0 + 1e-9) {
            return Verdict::Complete;
        }
        if !has_risen || size < COSTLY_SIZE.min(self.n_rows / 2) {
            return Verdict::Continue;
        }
        let steps = (end / alpha).log(SCOUTS_STEP).ceil() as i32;
        Verdict::Scout(best, (1..=steps).map(|step| alpha * SCOUTS_STEP.powi(step)).collect())
    }
}

/// The place in the scouts' losses that the grid should go on to, if any. `known` are their losses
/// on the grid, from its minimum on.
pub fn promising(known: &[f64], scouted: &[f64]) -> Option<usize> {
    let (mut peak, mut found) = (known.iter().copied().fold(0.0, f64::max), None::<usize>);
    for (place, &loss) in scouted.iter().enumerate() {
        let is_promising =
            loss < (1.0 - PROMISING.0) * peak && loss < (1.0 + PROMISING.1) * known[0];
        if is_promising && found.is_none_or(|best| loss < scouted[best]) {
            found = Some(place);
        }
        peak = peak.max(loss);
    }
    found
}

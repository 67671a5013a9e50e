//! Which alphas to solve.

/// An automatic grid is solved this many alphas at a time.
const STRIDE: usize = 5;
/// It takes this many steps to fall by a factor of 100 with more terms than rows, else of 10,000.
const STEPS: f64 = 99.0;
const LEAST_ALPHA_SHARE: f64 = 1e-6;
/// A fit is saturated once its loss is this share of its loss on new rows.
const SATURATION: f64 = 1e-3;
/// Smaller models cost so little that the grid goes on past a minimum, in case of a deeper one.
const COSTLY_SIZE: usize = 150;
const STEPS_PAST_MINIMUM: usize = 8;

pub enum Grid {
    /// From the largest to the smallest.
    Given(Vec<f64>),
    /// Down from the null model, and no further than `max_terms` selected terms.
    Automatic { max_terms: usize },
}

pub struct AutomaticGrid {
    pub alpha_max: f64,
    pub n_rows: usize,
    pub n_terms: usize,
    pub max_terms: usize,
}

/// What a grid needs to know of the solution on all rows at one alpha.
pub struct Point {
    pub size: usize,
    pub loss: f64,
    pub saturated: bool,
}

/// Each fold's mean loss at each alpha so far, and each fold's weight.
pub struct Curve<'a> {
    pub losses: Vec<&'a [f64]>,
    pub weights: Vec<f64>,
}

impl Curve<'_> {
    /// The weighted mean of a figure over the folds, and its standard error.
    fn summarise(&self, figure: impl Fn(&[f64]) -> f64) -> (f64, f64) {
        let total: f64 = self.weights.iter().sum();
        let folds =
            || self.losses.iter().zip(&self.weights).map(|(losses, w)| (figure(losses), w / total));
        let mean: f64 = folds().map(|(value, share)| share * value).sum();
        let variance: f64 = folds().map(|(value, share)| share * (value - mean).powi(2)).sum();
        (mean, (variance / (self.losses.len().max(2) - 1) as f64).sqrt())
    }

    /// The place and value of the least loss up to `last`, and whether it is clearly more there.
    pub fn minimum(&self, last: usize) -> (usize, f64, bool) {
        let means = (0..=last).map(|index| (index, self.summarise(|losses| losses[index]).0));
        let (best, least) = means.reduce(|a, b| if b.1 < a.1 { b } else { a }).unwrap_or_default();
        // As a share of the least loss, a rise can be squared without overflow.
        let unit = least.max(f64::MIN_POSITIVE);
        let (rise, error) = self.summarise(|losses| (losses[last] - losses[best]) / unit);
        (best, least, rise > 2.0 * error)
    }
}

impl AutomaticGrid {
    fn span(&self) -> f64 {
        if self.n_rows > self.n_terms { 1e-4 } else { 1e-2 }
    }

    fn longest(&self) -> usize {
        let steps = (LEAST_ALPHA_SHARE.log(self.span()) * STEPS).round() as usize;
        if self.alpha_max > 0.0 { (steps + 1).next_multiple_of(STRIDE) } else { 1 }
    }

    /// Every alpha that the grid may come to.
    pub fn alphas(&self) -> Vec<f64> {
        let alpha = |index: usize| self.alpha_max * self.span().powf(index as f64 / STEPS);
        (0..self.longest()).map(alpha).collect()
    }

    /// The numbers of alphas at which the grid may end.
    pub fn stops(&self) -> impl Iterator<Item = usize> + use<> {
        crate::runtime::pieces(self.longest(), STRIDE).map(|stride| stride.end)
    }

    pub fn is_complete(&self, path: &[Point], curve: &Curve) -> bool {
        let (last, Point { size, loss, saturated }) = (path.len() - 1, &path[path.len() - 1]);
        if path.len() == self.longest() || *saturated || *size > self.max_terms {
            return true;
        }
        if curve.losses.is_empty() {
            return self.n_rows <= self.n_terms && *loss < SATURATION * path[0].loss;
        }
        let (best, least, has_risen) = curve.minimum(last);
        let has_turned = has_risen && *size >= COSTLY_SIZE.min(self.n_rows / 2);
        let is_inside = last - best >= STEPS_PAST_MINIMUM;
        (is_inside && (has_turned || last as f64 >= STEPS)) || *loss < SATURATION * least
    }
}

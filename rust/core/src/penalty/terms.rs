//! A penalty as it falls on each term of one sample, and the accuracy that is asked of each.

use std::sync::Arc;

use super::outputs::Outputs;
use super::{Minimiser, Penalty, Shape, Ties};

const UNBOUNDED: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);

/// What the penalty needs to know of one coefficient.
#[derive(Clone, Copy, Debug)]
pub struct Coordinate {
    pub term: usize,
    pub factor: f64,
    pub unit: f64,
    pub low: f64,
    pub high: f64,
    /// Turns the coefficient into one in the units of its term.
    pub inverse_scale: f64,
    /// The curvature of the loss, by which a jump to another local minimum is judged. If it is
    /// infinite, a local minimum is all that is asked for.
    pub curvature: f64,
}

impl Coordinate {
    /// The allowed value that is nearest to `coef`.
    #[inline(always)]
    pub fn confine(&self, coef: f64) -> f64 {
        coef.max(self.low).min(self.high)
    }

    /// Whether the bounds let a coefficient of 0 follow this gradient.
    #[inline(always)]
    pub fn may_follow(&self, gradient: f64) -> bool {
        if gradient > 0.0 { self.high > 0.0 } else { self.low < 0.0 }
    }
}

/// `coef` within `(low, high)`, and put back on a bound that rescaling has moved it off.
pub fn settle(coef: f64, (low, high): (f64, f64)) -> f64 {
    let is_near = |bound: &f64| (coef - bound).abs() <= 1e-14 * coef.abs();
    [low, high].into_iter().find(is_near).unwrap_or(coef.max(low).min(high))
}

/// What the user asks of each term, in the units of the terms. `None` is the default for all.
#[derive(Clone, Copy, Default)]
pub struct TermOptions<'a> {
    /// 0 leaves a term unpenalised, and infinity leaves it out.
    pub factors: Option<&'a [f64]>,
    /// Positive numbers that multiply only the ridge part of the elastic net or of lava.
    pub ridge_factors: Option<&'a [f64]>,
    pub bounds: Option<(&'a [f64], &'a [f64])>,
    /// Whether the penalty acts on each coefficient times its term's standard deviation.
    pub standardize: bool,
    /// Terms with the same number are near copies, of which a round admits only the best.
    pub neighbourhoods: Option<&'a [u32]>,
}

/// A gradient may miss by `share` of the gradient at which its term enters, which has the units of
/// the data. That measure is kept between `floor` and `cap`, so that it serves at any alpha.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub share: f64,
    pub floor: f64,
    pub cap: f64,
    /// Stands in for the factor of an unpenalised term.
    pub least_factor: f64,
}

impl Tolerance {
    /// `largest_gradient` is that of the null model, and `spread` the size of its residuals.
    pub fn new(share: f64, largest_gradient: f64, spread: f64, least_factor: f64) -> Self {
        let rounding = spread * (1e-14 / share).max(1e-8);
        let floor = (1e-6 * largest_gradient).max(rounding).max(f64::MIN_POSITIVE / share);
        Self { share, floor, cap: largest_gradient.max(floor), least_factor }
    }

    /// This, allowing at least a miss of `rounding`.
    pub fn beyond(self, rounding: f64) -> Self {
        let floor = self.floor.max(rounding / self.share);
        Self { floor, cap: self.cap.max(floor), ..self }
    }

    /// One that allows every gradient to miss by `allowed`.
    pub fn absolute(share: f64, allowed: f64) -> Self {
        let floor = allowed.max(f64::MIN_POSITIVE) / share;
        Self { share, floor, cap: floor, least_factor: 1.0 }
    }
}

/// Numbers past the last term stand for intercepts, which are unpenalised and unbounded.
#[derive(Clone)]
pub struct TermPenalty<'a> {
    pub penalty: &'a dyn Penalty,
    pub options: TermOptions<'a>,
    /// One over each term's standard deviation; 0 for a constant term.
    pub inverse_scales: Arc<Vec<f64>>,
    /// See [`Coordinate::curvature`].
    pub curvature: f64,
    pub tolerance: Tolerance,
    /// How many outputs share one Hessian, which then runs over their distinct terms.
    pub n_sharing: usize,
}

impl<'a> TermPenalty<'a> {
    pub fn minimiser(&self) -> Box<dyn Minimiser + 'a> {
        match self.n_sharing {
            1 => self.penalty.minimiser(),
            count => Box::new(Outputs::new(self.penalty, self.n_terms() / count, count)),
        }
    }

    pub fn n_terms(&self) -> usize {
        self.inverse_scales.len()
    }

    #[inline(always)]
    pub fn bounds(&self, term: usize) -> (f64, f64) {
        let bounds = self.options.bounds.filter(|_| term < self.n_terms());
        bounds.map_or(UNBOUNDED, |(low, high)| (low[term], high[term]))
    }

    #[inline(always)]
    pub fn coordinate(&self, term: usize) -> Coordinate {
        let (inverse_scale, factor) = match self.inverse_scales.get(term) {
            Some(&scale) => (scale, self.options.factors.map_or(1.0, |factors| factors[term])),
            None => (1.0, 0.0),
        };
        let (mut low, mut high) = self.bounds(term);
        if self.options.bounds.is_some() {
            (low, high) = (low / inverse_scale, high / inverse_scale);
        }
        let unit = if self.options.standardize { 1.0 } else { inverse_scale };
        // This leaves `factor * unit` as it is, and multiplies `factor * unit^2` by the stretch.
        let (factor, unit) = match self.options.ridge_factors {
            Some(stretches) if factor > 0.0 => (factor / stretches[term], unit * stretches[term]),
            _ => (factor, unit),
        };
        Coordinate { term, factor, unit, low, high, inverse_scale, curvature: self.curvature }
    }

    /// Whether a term is one that the penalty acts on.
    pub fn is_penalised(&self, term: usize) -> bool {
        let factor = self.options.factors.map_or(1.0, |factors| factors[term]);
        self.inverse_scales[term] > 0.0 && factor > 0.0 && factor.is_finite()
    }

    /// How far this coordinate's gradient may be from the penalty's slope.
    #[inline]
    pub fn allowed(&self, coordinate: &Coordinate, alpha: f64) -> f64 {
        let Tolerance { share, floor, cap, least_factor } = self.tolerance;
        let factor = if coordinate.factor > 0.0 { coordinate.factor } else { least_factor };
        let entry =
            self.penalty.entry(&Coordinate { factor: factor.min(1.0), ..*coordinate }, alpha);
        // A smooth penalty has no entry, and is measured against the null gradient.
        let measure = if entry == 0.0 && alpha > 0.0 { 1e-3 * cap } else { entry };
        share * measure.min(cap).max(floor)
    }

    /// The distinct terms that enter together with `terms`, group by group.
    pub fn with_companions(&self, mut terms: Vec<usize>) -> Vec<usize> {
        let Ties::Groups(groups) = self.penalty.ties() else {
            terms.sort_unstable();
            terms.dedup();
            return terms;
        };
        terms.sort_by_key(|&term| groups.label(term));
        terms.dedup_by_key(|term| groups.label(*term));
        let members = terms.into_iter().flat_map(|term| groups.around(term)).copied();
        members.filter(|&term| self.is_penalised(term)).collect()
    }

    /// The violation of each of some terms at 0, listed as `with_companions` lists them.
    pub fn violations_at_zero(&self, terms: &[usize], gradient: &[f64], alpha: f64) -> Vec<f64> {
        let coordinates: Vec<Coordinate> =
            terms.iter().map(|&term| self.coordinate(term)).collect();
        let mut misses = match self.penalty.ties() {
            Ties::Groups(groups) => groups.misses_at_zero(&coordinates, gradient, alpha),
            _ => {
                let shape: Shape = self.penalty.shape();
                let miss = |(own, &gradient)| shape.miss(own, alpha, 0.0, gradient);
                coordinates.iter().zip(gradient).map(miss).collect()
            }
        };
        for (miss, coordinate) in misses.iter_mut().zip(&coordinates).filter(|pair| *pair.0 > 0.0) {
            *miss /= self.allowed(coordinate, alpha);
        }
        misses
    }
}

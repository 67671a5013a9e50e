//! The problem restricted to the terms that are, or may soon be, in the model.

use super::chain::snap;
use super::coupled::Descent;
use super::newton::Model;
use super::{Settings, Solution};
use crate::Result;
use crate::penalty::{Coordinate, Coupling, TermOptions, settle};
use crate::sample::Sample;

/// What is first added to the diagonal of a Gram matrix that has led uphill.
const LEAST_DAMPING: f64 = 1e-10;

/// A violation is measured against the gradient at which its term enters, which has the units of
/// the data. These limits on that measure keep it meaningful at extreme alphas.
#[derive(Clone, Copy)]
pub struct Yardstick {
    pub floor: f64,
    pub cap: f64,
    /// Stands in for the factor of an unpenalised term.
    pub least_factor: f64,
}

impl Yardstick {
    fn for_null_model(spread: f64, tolerance: f64) -> Self {
        let floor = Self::new(spread, spread, 1.0, tolerance).floor;
        Self { floor, cap: floor, least_factor: 1.0 }
    }

    /// `largest_gradient` is that of the null model, and `spread` that of the response.
    pub fn new(largest_gradient: f64, spread: f64, least_factor: f64, tolerance: f64) -> Self {
        let rounding = spread * (1e-14 / tolerance).max(1e-8);
        let floor = (1e-6 * largest_gradient).max(rounding).max(f64::MIN_POSITIVE / tolerance);
        Self { floor, cap: largest_gradient.max(floor), least_factor }
    }
}

#[derive(Clone)]
pub struct WorkingSet<'a> {
    pub sample: Sample<'a>,
    pub settings: Settings,
    pub options: TermOptions<'a>,
    pub yardstick: Yardstick,
    pub alpha: f64,

    /// These have an entry for each slot. Coefficients are those of the standardised terms.
    pub terms: Vec<usize>,
    pub coordinates: Vec<Coordinate>,
    pub tolerances: Vec<f64>,
    pub coefs: Vec<f64>,
    pub gradient: Vec<f64>,

    /// The solution at the alpha before the last one.
    earlier: Option<(f64, Vec<f64>)>,
    /// Where the path seems to lead at this alpha, for a solver that gains from it to take.
    pub guess: Option<Vec<f64>>,
    pub descent: Descent,
    /// Sweeps and Newton steps at this alpha.
    pub iterations: usize,
    /// Steps that a fresh Hessian might have saved.
    pub stale_steps: usize,
    pub hessian_scale: f64,
}

impl<'a> WorkingSet<'a> {
    pub fn new(
        sample: Sample<'a>,
        settings: Settings,
        options: TermOptions<'a>,
        alpha: f64,
    ) -> Self {
        Self {
            yardstick: Yardstick::for_null_model(sample.spread(), settings.tolerance),
            sample,
            settings,
            options,
            alpha,
            terms: Vec::new(),
            coordinates: Vec::new(),
            tolerances: Vec::new(),
            coefs: Vec::new(),
            gradient: Vec::new(),
            earlier: None,
            guess: None,
            descent: Descent::default(),
            iterations: 0,
            stale_steps: 0,
            hessian_scale: 1.0,
        }
    }

    #[inline(always)]
    pub fn coordinate(&self, term: usize) -> Coordinate {
        self.options.coordinate(term, self.sample.inverse_scales()[term], self.settings.standardize)
    }

    /// The violation that is allowed in this coordinate.
    #[inline]
    pub fn tolerance(&self, coordinate: &Coordinate) -> f64 {
        let Yardstick { floor, cap, least_factor } = self.yardstick;
        let factor = if coordinate.factor > 0.0 { coordinate.factor } else { least_factor };
        let unit = match self.options.coupling {
            Coupling::Chain { .. } => coordinate.unit.min(coordinate.inverse_scale),
            _ => coordinate.unit,
        };
        let entry = self
            .settings
            .shape
            .entry(&Coordinate { factor: factor.min(1.0), unit, ..*coordinate }, self.alpha);
        // A smooth penalty has no entry, and is measured against the null gradient.
        let measure = if entry == 0.0 && self.alpha > 0.0 { 1e-3 * cap } else { entry };
        self.settings.tolerance * measure.min(cap).max(floor)
    }

    /// Admits terms with a coefficient of 0.
    pub fn admit(&mut self, terms: &[usize]) -> Result<()> {
        self.gradient.extend(self.sample.gradient_of(terms)?);
        self.sample.admit(terms);
        self.terms.extend(terms);
        self.coefs.resize(self.terms.len(), 0.0);
        self.guess.iter_mut().for_each(|guess| guess.resize(self.terms.len(), 0.0));
        for &term in terms {
            let coordinate = self.coordinate(term);
            self.tolerances.push(self.tolerance(&coordinate));
            self.coordinates.push(coordinate);
        }
        Ok(())
    }

    pub fn move_to(&mut self, coefs: Vec<f64>) -> Result<()> {
        self.gradient = self.sample.evaluate(&coefs)?;
        self.coefs = coefs;
        Ok(())
    }

    /// Leaves a solved alpha for the next one.
    pub fn set_alpha(&mut self, alpha: f64) {
        let last = std::mem::replace(&mut self.alpha, alpha);
        self.guess =
            self.earlier.replace((last, self.coefs.clone())).and_then(|(before, mut old)| {
                let reach = (alpha - last) / (last - before);
                old.resize(self.coefs.len(), 0.0);
                for ((old, &coef), coordinate) in
                    old.iter_mut().zip(&self.coefs).zip(&self.coordinates)
                {
                    let ahead = coef + reach * (coef - *old);
                    *old = coordinate.confine(if ahead * coef > 0.0 { ahead } else { 0.0 });
                }
                (reach > 0.0 && reach < 4.0).then_some(old)
            });
        self.set_tolerances();
        self.iterations = 0;
    }

    pub fn set_tolerances(&mut self) {
        self.tolerances =
            self.coordinates.iter().map(|coordinate| self.tolerance(coordinate)).collect();
    }

    pub fn n_active(&self) -> usize {
        self.coefs.iter().filter(|&&coef| coef != 0.0).count()
    }

    pub fn is_exhausted(&self) -> bool {
        self.iterations >= self.settings.max_iterations
    }

    pub fn model(&self) -> Model<'_> {
        let Self { alpha, coordinates, tolerances, .. } = self;
        Model { shape: self.settings.shape, alpha: *alpha, coordinates, tolerances }
    }

    /// The worst violation in the working set, as a multiple of what is allowed.
    pub fn excess(&self) -> f64 {
        let slopes = self.coefficient_excess();
        let Sample::Rows(rows) = &self.sample else { return slopes };
        let intercept = Coordinate {
            factor: 0.0,
            unit: 1.0,
            low: f64::MIN,
            high: f64::MAX,
            inverse_scale: 1.0,
        };
        slopes.max(rows.imbalance.abs() / self.tolerance(&intercept))
    }

    /// Solves by covariance updates, and ends on a gradient that is computed afresh.
    pub fn solve(&mut self) -> Result<()> {
        if matches!(&self.sample, Sample::Rows(rows) if !rows.is_linear()) {
            return self.solve_glm();
        }
        let (mut damping, spread) = (LEAST_DAMPING, self.sample.spread());
        loop {
            let (loss, gradient) = (self.sample.loss(), self.gradient.clone());
            let coefs = self.minimise_model(gradient, 1.0)?;
            let before = std::mem::take(&mut self.coefs);
            self.move_to(coefs)?;
            let excess = self.excess();
            if excess <= 1.0 {
                return Ok(());
            }
            // Rounding can leave the Gram matrix of dependent terms with no minimum.
            let limit = (loss + self.model().value(&before)) * (1.0 + 1e-9) + 1e-9 * spread.powi(2);
            let is_sound = match self.options.coupling {
                Coupling::None => self.sample.loss() + self.model().value(&self.coefs) <= limit,
                _ => excess.is_finite(),
            };
            if !is_sound {
                self.move_to(before)?;
                self.descent.damp(damping);
                damping *= 100.0;
            }
            if self.is_exhausted() {
                return Ok(());
            }
        }
    }

    /// The minimum of the quadratic model that has this gradient at the present coefficients, to
    /// within `excess` times the tolerance.
    pub fn minimise_model(&mut self, mut gradient: Vec<f64>, excess: f64) -> Result<Vec<f64>> {
        let mut descent = std::mem::take(&mut self.descent);
        if descent.gram.size() < self.terms.len() {
            self.sample.extend(&mut descent.gram)?;
        }
        let mut coefs = self.coefs.clone();
        self.iterations += descent.minimise(self, (&mut coefs, &mut gradient), excess)?;
        (self.descent, self.guess) = (descent, None);
        Ok(coefs)
    }

    pub fn solution(&self) -> Solution {
        let size = self.n_active();
        let (mut terms, mut coefs) = (Vec::with_capacity(size), Vec::with_capacity(size));
        for (slot, coef) in self.coefs.iter().enumerate().filter(|pair| *pair.1 != 0.0) {
            terms.push(self.terms[slot]);
            coefs.push(coef * self.coordinates[slot].inverse_scale);
        }
        if let Coupling::Chain { .. } = self.options.coupling {
            snap(coefs.iter_mut());
        }
        if self.options.bounds.is_some() {
            // Equal neighbours stay equal: they all go to a bound that holds any of them.
            let mut terms = terms.iter();
            for run in coefs.chunk_by_mut(|a, b| {
                a == b && matches!(self.options.coupling, Coupling::Chain { .. })
            }) {
                let bounds = terms.by_ref().take(run.len()).map(|&term| self.options.bounds(term));
                run.fill(bounds.fold(run[0], settle));
            }
        }
        let (intercept, loss) = (self.sample.intercept(&self.coefs), 2.0 * self.sample.loss());
        Solution { terms, coefs, intercept, loss, ..Solution::default() }
    }
}

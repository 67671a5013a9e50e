//! The problem restricted to the terms that are, or may soon be, in the model.

use super::newton::Hessian;
use crate::Result;
use crate::data::{Data, Solution, Trial};
use crate::linalg::vector::{dot, largest};
use crate::penalty::{Coordinate, Minimiser, Slots, TermPenalty};

/// Beside a coefficient this many times its natural size, the data is lost in rounding.
const RUNAWAY: f64 = 1e12;

/// The vectors have an entry for each slot. Coefficients are those of the standardised terms.
pub struct WorkingSet<'a, D: Data> {
    pub penalty: TermPenalty<'a>,
    pub alpha: f64,
    pub coordinates: Vec<Coordinate>,
    pub tolerances: Vec<f64>,
    pub coefs: Vec<f64>,
    pub gradient: Vec<f64>,
    pub loss: f64,
    /// Sweeps and Newton steps at this alpha, and the most that are allowed.
    pub iterations: usize,
    pub max_iterations: usize,
    /// The solution at the alpha before the last one.
    earlier: Option<(f64, Vec<f64>)>,
    /// Where the path seems to lead at this alpha.
    pub guess: Option<Vec<f64>>,
    /// Whether steps may use single precision, whether the next will, and whether the last did.
    pub may_be_rough: bool,
    pub will_be_rough: bool,
    pub is_rough: bool,
    /// The slots that have been searched for twins.
    pub n_compared: usize,
    /// That of the next gradient step, and how many were affordable when they last failed.
    pub step_length: f64,
    pub failed_steps: usize,
    pub hessian: Hessian<D>,
    pub minimiser: Box<dyn Minimiser + 'a>,
}

impl<'a, D: Data> WorkingSet<'a, D> {
    pub fn new(penalty: TermPenalty<'a>, alpha: f64, max_iterations: usize) -> Self {
        Self {
            minimiser: penalty.minimiser(),
            penalty,
            alpha,
            coordinates: Vec::new(),
            tolerances: Vec::new(),
            coefs: Vec::new(),
            gradient: Vec::new(),
            loss: 0.0,
            iterations: 0,
            max_iterations,
            earlier: None,
            guess: None,
            may_be_rough: false,
            will_be_rough: false,
            is_rough: false,
            n_compared: 0,
            step_length: 1.0,
            failed_steps: 0,
            hessian: Hessian::default(),
        }
    }

    pub fn slots(&self) -> Slots<'_> {
        Slots { alpha: self.alpha, coordinates: &self.coordinates, tolerances: &self.tolerances }
    }

    /// Admits terms with a coefficient of 0.
    pub async fn admit(&mut self, data: &mut D, terms: &[usize]) -> Result<()> {
        self.gradient.extend(data.admit(terms).await?);
        for &term in terms {
            let coordinate = self.penalty.coordinate(term);
            self.tolerances.push(self.penalty.allowed(&coordinate, self.alpha));
            self.coordinates.push(coordinate);
        }
        self.coefs.resize(self.coordinates.len(), 0.0);
        self.guess.iter_mut().for_each(|guess| guess.resize(self.coordinates.len(), 0.0));
        Ok(())
    }

    /// Moves to `coefs`, which may lack the latest slots, and computes the gradient afresh.
    pub async fn move_to(&mut self, data: &mut D, mut coefs: Vec<f64>) -> Result<()> {
        coefs.resize(self.coordinates.len(), 0.0);
        self.loss = data.move_to(&coefs).await?;
        (self.gradient, self.coefs) = (data.gradient().await?, coefs);
        self.is_rough = self.will_be_rough;
        Ok(())
    }

    pub fn allow_rough(&mut self, data: &mut D, is_allowed: bool) {
        self.will_be_rough = data.allow_rough(is_allowed && self.may_be_rough);
    }

    /// Leaves a solved alpha for another, and guesses the solution there from the last two.
    pub fn set_alpha(&mut self, alpha: f64) {
        let last = std::mem::replace(&mut self.alpha, alpha);
        let earlier = self.earlier.replace((last, self.coefs.clone()));
        self.guess = earlier.and_then(|(before, mut old)| {
            let reach = (alpha - last) / (last - before);
            old.resize(self.coefs.len(), 0.0);
            for ((old, &coef), coordinate) in old.iter_mut().zip(&self.coefs).zip(&self.coordinates)
            {
                let ahead = coef + reach * (coef - *old);
                let may_cross = coordinate.factor == 0.0;
                *old =
                    coordinate.confine(if ahead * coef > 0.0 || may_cross { ahead } else { 0.0 });
            }
            (reach > 0.0 && reach < 4.0).then_some(old)
        });
        self.set_tolerances();
        self.iterations = 0;
    }

    pub fn set_tolerances(&mut self) {
        let allowed = |coordinate| self.penalty.allowed(coordinate, self.alpha);
        self.tolerances = self.coordinates.iter().map(allowed).collect();
    }

    pub fn n_active(&self) -> usize {
        self.coefs.iter().filter(|&&coef| coef != 0.0).count()
    }

    pub fn is_exhausted(&self) -> bool {
        self.iterations >= self.max_iterations
    }

    /// The worst violation among the slots.
    pub fn violation(&self, data: &D) -> f64 {
        let sample = data.standardisation();
        let terms = &self.coefs[if sample.fits_intercepts { sample.intercepts.len() } else { 0 }..];
        let has_run_away =
            self.penalty.options.bounds.is_none() && largest(terms) > RUNAWAY * sample.unit;
        if has_run_away || !dot(&self.coefs, &self.gradient).is_finite() {
            return f64::INFINITY;
        }
        self.penalty.penalty.violation(self.slots(), &self.coefs, &self.gradient)
    }

    pub fn trial(&self, violation: f64) -> Trial {
        let Self { alpha, loss, iterations, is_rough, .. } = *self;
        Trial { alpha, coefs: self.coefs.clone(), loss, violation, iterations, is_rough }
    }

    /// Some coefficients of the slots, in the units of the terms.
    pub fn in_own_units(&self, data: &D, coefs: &[f64]) -> Solution {
        let (sample, n_terms) = (data.standardisation(), self.penalty.n_terms());
        let mut solution =
            Solution { intercepts: sample.intercepts.clone(), ..Solution::default() };
        let per_output = n_terms / sample.intercepts.len();
        if sample.fits_intercepts {
            solution.intercepts.copy_from_slice(&coefs[..sample.intercepts.len()]);
        }
        for ((own, &coef), centre) in self.coordinates.iter().zip(coefs).zip(data.centres()) {
            if coef != 0.0 && own.term < n_terms {
                solution.terms.push(own.term);
                solution.coefs.push(coef * own.inverse_scale);
                solution.intercepts[own.term / per_output] -= centre * own.inverse_scale * coef;
            }
        }
        solution
    }

    pub fn solution(&self, data: &D, trial: &Trial) -> Solution {
        let mut solution = self.in_own_units(data, &trial.coefs);
        let bounds: Vec<_> = solution.terms.iter().map(|&term| self.penalty.bounds(term)).collect();
        self.penalty.penalty.settle(&mut solution.coefs, &bounds);
        let kkt = trial.violation * self.penalty.tolerance.share;
        Solution { loss: 2.0 * trial.loss, kkt, iterations: trial.iterations, ..solution }
    }
}

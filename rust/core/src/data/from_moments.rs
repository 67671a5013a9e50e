//! Least squares from the moments of all terms, which never looks at a row again.

use faer::Mat;

use super::screen::Screen;
use super::{Check, Covariances, Data, Source, Standardisation, Survey, Trial};
use crate::Result;
use crate::linalg::Gram;
use crate::linalg::vector::{add_scaled, multiply, update};
use crate::penalty::{Distinct, TermPenalty};
use crate::runtime::memory::filled;

pub struct FromMoments<'a> {
    covariances: Covariances<'a>,
    standardisation: Standardisation,
    terms: Vec<usize>,
    centres: Vec<f64>,
    distinct: Distinct,
    /// The correlations of all terms with each distinct term of the slots.
    columns: Vec<Vec<f64>>,
    /// The gradients of all terms with no coefficients, and at the present point.
    null_gradient: Vec<f64>,
    gradient: Vec<f64>,
    screen: Screen,
}

impl<'a> FromMoments<'a> {
    pub fn new(source: &'a Source, sample: usize) -> Result<Self> {
        let covariances = source.covariances(sample)?;
        let (deviations, means) =
            (covariances.deviations.clone(), &covariances.centres[source.n_terms..]);
        let mut data = Self {
            standardisation: Standardisation::new(source, deviations, means, 0.0),
            covariances,
            terms: Vec::new(),
            centres: Vec::new(),
            distinct: Distinct::default(),
            columns: Vec::new(),
            null_gradient: Vec::new(),
            gradient: Vec::new(),
            screen: Screen::default(),
        };
        for y in source.y_terms() {
            let own = data.column(y, 1.0)?;
            data.null_gradient.extend(own);
        }
        data.gradient.clone_from(&data.null_gradient);
        Ok(data)
    }

    /// The covariances of all standardised terms with `scale` times one variable.
    fn column(&self, variable: usize, scale: f64) -> Result<Vec<f64>> {
        let scales = &self.standardisation.inverse_scales[..self.n_terms()];
        let mut out = filled(0.0, scales.len(), "The working set's covariances")?;
        self.covariances.add_column(variable, scale, &mut out);
        multiply(&mut out, scales);
        Ok(out)
    }

    fn n_terms(&self) -> usize {
        self.covariances.centres.len() - self.standardisation.intercepts.len()
    }

    fn gradient_of(&self, terms: &[usize]) -> Vec<f64> {
        terms.iter().map(|&term| self.gradient[term]).collect()
    }
}

/// Half the mean squared error, from the gradients of the slots with no coefficients and at `coefs`.
pub(super) fn quadratic_loss(
    spread: f64,
    slots: impl Iterator<Item = (f64, f64)>,
    coefs: &[f64],
) -> f64 {
    let explained: f64 = slots.zip(coefs).map(|((null, now), coef)| coef * (null + now)).sum();
    0.5 * (spread * spread - explained).max(0.0)
}

impl Data for FromMoments<'_> {
    type Curvature = ();

    fn standardisation(&self) -> &Standardisation {
        &self.standardisation
    }

    fn centres(&self) -> &[f64] {
        &self.centres
    }

    async fn admit(&mut self, terms: &[usize]) -> Result<Vec<f64>> {
        for &number in terms {
            let term = number % self.n_terms();
            if self.distinct.push(number, self.n_terms()) {
                self.columns.push(self.column(term, self.standardisation.of(term))?);
            }
            self.centres.push(self.covariances.centres[term]);
        }
        self.terms.extend(terms);
        self.screen.retire(terms);
        Ok(self.gradient_of(terms))
    }

    async fn move_to(&mut self, coefs: &[f64]) -> Result<f64> {
        self.gradient.clone_from(&self.null_gradient);
        let (n_terms, n_outputs) = (self.n_terms(), self.standardisation.intercepts.len());
        let by_term = self.distinct.spread(coefs, n_outputs);
        let is_active = |&place: &usize| by_term.row(place).iter().any(|&coef| coef != 0.0);
        let active: Vec<usize> = (0..self.columns.len()).filter(is_active).collect();
        let (fours, rest) = active.as_chunks();
        for four in fours {
            let columns = four.map(|place| &self.columns[place][..]);
            for (output, gradient) in self.gradient.chunks_mut(n_terms).enumerate() {
                let [a, b, c, d] = four.map(|place| by_term[(place, output)]);
                update(gradient, columns, move |sum, [w, x, y, z]| {
                    sum - ((a * w + b * x) + (c * y + d * z))
                });
            }
        }
        for &place in rest {
            for (gradient, coef) in self.gradient.chunks_mut(n_terms).zip(by_term.row(place).iter())
            {
                add_scaled(gradient, -coef, &self.columns[place]);
            }
        }
        let slots = self.terms.iter().map(|&term| (self.null_gradient[term], self.gradient[term]));
        Ok(quadratic_loss(self.standardisation.spread, slots, coefs))
    }

    async fn gradient(&mut self) -> Result<Vec<f64>> {
        Ok(self.gradient_of(&self.terms))
    }

    fn curvature(&self) {}

    async fn extend(&mut self, hessian: &mut Gram, (): &()) -> Result<()> {
        let (old, size) = (hessian.size(), self.columns.len());
        let entry = |row: usize, other: usize| self.columns[old + row][self.distinct.terms[other]];
        hessian.append(Mat::from_fn(size - old, size, entry).as_ref())
    }

    async fn survey(
        &mut self,
        penalty: &TermPenalty<'_>,
        inspect: impl FnOnce(&[f64]) -> Option<f64> + Send,
    ) -> Result<Survey> {
        self.screen.start(penalty, &self.standardisation, &self.terms, &self.gradient, inspect)
    }

    fn likely(&self, penalty: &TermPenalty, alpha: f64, limit: usize) -> Vec<usize> {
        self.screen.likely(penalty, alpha, limit)
    }

    async fn check(
        &mut self,
        penalty: &TermPenalty<'_>,
        trials: &[Trial],
        limit: usize,
    ) -> Result<Vec<Check>> {
        Ok(vec![self.screen.check_exactly(penalty, trials[0].alpha, &self.gradient, limit)?])
    }
}

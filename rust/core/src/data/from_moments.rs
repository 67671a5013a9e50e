//! Least squares from the moments of all terms, which never looks at a row again.

use faer::Mat;

use super::screen::Screen;
use super::{Check, Covariances, Data, Source, Standardisation, Survey, Trial};
use crate::Result;
use crate::linalg::Gram;
use crate::linalg::vector::{add_scaled, multiply, update};
use crate::penalty::TermPenalty;
use crate::runtime::memory::filled;

pub struct FromMoments<'a> {
    covariances: Covariances<'a>,
    standardisation: Standardisation,
    terms: Vec<usize>,
    centres: Vec<f64>,
    /// The correlations of all terms with the term in each slot.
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
            columns: Vec::new(),
            null_gradient: Vec::new(),
            gradient: Vec::new(),
            screen: Screen::default(),
        };
        data.null_gradient = data.column(source.n_terms, 1.0)?;
        data.gradient.clone_from(&data.null_gradient);
        Ok(data)
    }

    /// The covariances of all standardised terms with `scale` times one variable.
    fn column(&self, variable: usize, scale: f64) -> Result<Vec<f64>> {
        let scales = &self.standardisation.inverse_scales;
        let mut out = filled(0.0, scales.len(), "The working set's covariances")?;
        self.covariances.add_column(variable, scale, &mut out);
        multiply(&mut out, scales);
        Ok(out)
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
        for &term in terms {
            self.columns.push(self.column(term, self.standardisation.of(term))?);
            self.centres.push(self.covariances.centres[term]);
        }
        self.terms.extend(terms);
        self.screen.retire(terms);
        Ok(self.gradient_of(terms))
    }

    async fn move_to(&mut self, coefs: &[f64]) -> Result<f64> {
        self.gradient.clone_from(&self.null_gradient);
        let mut active: Vec<_> = self.columns.iter().zip(coefs.iter().copied()).collect();
        active.retain(|pair| pair.1 != 0.0);
        let (fours, rest) = active.as_chunks();
        for &[a, b, c, d] in fours {
            update(&mut self.gradient, [a.0, b.0, c.0, d.0], move |sum, [w, x, y, z]| {
                sum - ((a.1 * w + b.1 * x) + (c.1 * y + d.1 * z))
            });
        }
        for &(column, coef) in rest {
            add_scaled(&mut self.gradient, -coef, column);
        }
        let slots = self.terms.iter().map(|&term| (self.null_gradient[term], self.gradient[term]));
        Ok(quadratic_loss(self.standardisation.spread, slots, coefs))
    }

    async fn gradient(&mut self) -> Result<Vec<f64>> {
        Ok(self.gradient_of(&self.terms))
    }

    fn curvature(&self) {}

    async fn extend(&mut self, hessian: &mut Gram, (): &()) -> Result<()> {
        let (old, size) = (hessian.size(), self.terms.len());
        let entry = |row: usize, column: usize| self.columns[old + row][self.terms[column]];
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

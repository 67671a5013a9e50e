//! Least squares from the moments of all terms, which never looks at a row again.

use faer::Mat;
use smallvec::smallvec;

use super::elimination::Elimination;
use super::screen::{LIKELY_SHARE, Screen};
use super::{Check, Covariances, Data, Source, Standardisation, Survey, Trial};
use crate::Result;
use crate::design::{Centred, Column, combine_each};
use crate::linalg::Gram;
use crate::linalg::vector::{dot, multiply, update};
use crate::penalty::{Distinct, Shape, Task, TermPenalty};
use crate::runtime::memory::{filled, require};

const CROWDED_SLOTS: usize = 300;
const CROWDED_SHARE: f64 = 0.85;

pub struct FromMoments<'a> {
    covariances: Covariances<'a>,
    standardisation: Standardisation,
    terms: Vec<usize>,
    centres: Vec<f64>,
    distinct: Distinct,
    /// The correlations of all terms with each distinct term of the slots; none for a level.
    columns: Vec<Vec<f64>>,
    /// If most terms are the levels of one factor. There is then one output.
    elimination: Option<Elimination>,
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
            elimination: covariances.has_factor().then(Elimination::new),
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

    /// Takes from the null gradient what these coefficients explain, column by column.
    fn subtract_columns<'c>(&'c mut self, coefs: &[f64]) -> Result<()> {
        let (n_terms, n_outputs) = (self.n_terms(), self.standardisation.intercepts.len());
        let by_term = self.distinct.spread(coefs, n_outputs);
        let stored =
            |own: &'c Vec<f64>| Centred { column: Column::Dense(smallvec![&own[..]]), centre: 0.0 };
        let coefs =
            Vec::from_iter((0..n_outputs).map(|output| by_term.col_as_slice(output).to_vec()));
        let mut outs = Vec::from_iter(self.gradient.chunks_mut(n_terms.max(1)));
        combine_each(&Vec::from_iter(self.columns.iter().map(stored)), &coefs, &mut outs)?;
        update(&mut self.gradient, [&self.null_gradient], |explained, [null]| null - explained);
        Ok(())
    }

    /// The same in one product, which for levels needs no columns.
    fn subtract_image(&mut self, coefs: &[f64]) {
        let scales = &self.standardisation.inverse_scales;
        let mut raw = vec![0.0; self.covariances.centres.len()];
        self.terms.iter().zip(coefs).for_each(|(&term, coef)| raw[term] = coef * scales[term]);
        let image = self.covariances.image(&raw);
        let known = [&self.null_gradient[..], &image, scales];
        update(&mut self.gradient, known, |_, [null, own, scale]| null - own * scale);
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

    fn are_twins(&self, slots: [usize; 2]) -> bool {
        if self.elimination.is_some() {
            return false;
        }
        let ([first, second], spread) =
            (slots.map(|slot| &self.columns[slot]), self.standardisation.spread);
        let (sign, [a, b]) =
            (dot(first, second).signum(), slots.map(|slot| self.null_gradient[self.terms[slot]]));
        let gaps = first.iter().zip(second).map(|(a, b)| a - sign * b);
        gaps.chain([(a - sign * b) / spread]).all(|gap| gap.abs() < super::TWINS_GAP)
    }

    fn gradients_per_newton_step(&self, _: bool) -> usize {
        let n_columns = self.columns.iter().filter(|column| !column.is_empty()).count();
        let (size, has_factor) = (self.terms.len(), self.elimination.is_some());
        let gradient = (n_columns + 8) * self.n_terms() + 30 * size;
        if has_factor { 3 * size * size / gradient } else { 0 }
    }

    async fn admit(&mut self, terms: &[usize]) -> Result<Vec<f64>> {
        for &number in terms {
            let term = number % self.n_terms();
            let (centre, scale) = (self.covariances.centres[term], self.standardisation.of(term));
            let is_level = self.covariances.is_level(term);
            if self.distinct.push(number, self.n_terms()) {
                self.columns.push(if is_level { Vec::new() } else { self.column(term, scale)? });
            }
            self.centres.push(centre);
            self.terms.push(number);
            if let Some(elimination) = &mut self.elimination {
                let correlation = |other: usize, slot: usize| self.columns[other][self.terms[slot]];
                elimination.push(is_level.then_some(centre * scale), correlation);
            }
        }
        self.screen.retire(terms);
        Ok(self.gradient_of(terms))
    }

    async fn move_to(&mut self, coefs: &[f64]) -> Result<f64> {
        match self.elimination {
            Some(_) => self.subtract_image(coefs),
            None => self.subtract_columns(coefs)?,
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
        require(8 * (size - old) * size, "The working set's Gram matrix")?;
        let mut rows = Mat::zeros(size, size - old);
        for (place, &term) in self.distinct.terms.iter().enumerate().skip(old) {
            let column = match &self.columns[place][..] {
                [] => &self.column(term, self.standardisation.of(term))?,
                known => known,
            };
            let entries = rows.col_as_slice_mut(place - old).iter_mut().zip(&self.distinct.terms);
            entries.for_each(|(entry, &other)| *entry = column[other]);
        }
        hessian.append(rows.transpose())
    }

    async fn descend(
        &mut self,
        shape: Shape,
        task: Task<'_>,
        coefs: &[f64],
        _: bool,
    ) -> Result<Option<(Vec<f64>, usize)>> {
        let gradient = self.gradient_of(&self.terms);
        let elimination = self.elimination.as_mut().filter(|own| own.pays());
        elimination.map(|own| own.minimise(shape, task, (coefs, &gradient))).transpose()
    }

    async fn survey(
        &mut self,
        penalty: &TermPenalty<'_>,
        inspect: impl FnOnce(&[f64]) -> Option<f64> + Send,
    ) -> Result<Survey> {
        self.screen.start(penalty, &self.standardisation, &self.terms, &self.gradient, inspect)
    }

    fn likely(&self, penalty: &TermPenalty, alpha: f64, limit: usize) -> Vec<usize> {
        // Once most terms are in, one that is missed costs more than several that come too early.
        let is_crowded = self.terms.len() > CROWDED_SLOTS.max(self.gradient.len() / 4)
            && self.distinct.terms.len() == self.terms.len();
        self.screen.likely(
            penalty,
            alpha,
            if is_crowded { CROWDED_SHARE } else { LIKELY_SHARE },
            limit,
        )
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

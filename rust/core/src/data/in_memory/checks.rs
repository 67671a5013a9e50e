//! The gradients of the terms outside the working set: bounded, scanned, or taken one by one.

use super::{Bound, InMemory};
use crate::Result;
use crate::block::Block;
use crate::data::{Check, Survey};
use crate::design::{Centred, dots};
use crate::linalg::vector::{add_scaled, multiply, sum};
use crate::penalty::TermPenalty;

impl InMemory<'_> {
    pub(super) async fn survey_terms(
        &mut self,
        penalty: &TermPenalty<'_>,
        inspect: impl FnOnce(&[f64]) -> Option<f64> + Send,
    ) -> Result<Survey> {
        let (residual, spread) = (self.balanced_residual(), self.standardisation.spread);
        let gradient = self.scan(&residual, false).await.0;
        let survey =
            self.screen.start(penalty, &self.standardisation, &self.terms, &gradient, inspect)?;
        if self.doubt_limit > 0 && spread > 0.0 {
            let bound = |_| Bound::new(&self.weighting.weights, spread);
            self.bounds = (0..self.block.loss.n_outputs()).map(bound).collect();
            self.anchor(&residual, 0.0);
        }
        Ok(survey)
    }

    pub(super) async fn check_terms(
        &mut self,
        penalty: &TermPenalty<'_>,
        alpha: f64,
        limit: usize,
    ) -> Result<Check> {
        let residual = self.balanced_residual();
        self.screen.advance(alpha);
        let mut doubtful = None;
        if self.scanned.is_none() && !self.bounds.is_empty() {
            let margin = self.estimate(&residual);
            doubtful = self.screen.doubtful(penalty, margin, self.doubt_limit);
        }
        let (mut scan, may_be_rough) =
            (None, self.rough_error.is_some() && !self.bounds.is_empty());
        if doubtful.is_none() {
            let (gradient, is_rough) = match self.scanned.take() {
                Some(gradient) => (gradient, false),
                None => self.scan(&residual, may_be_rough).await,
            };
            self.screen.observe(&gradient);
            let margin =
                self.anchor(&residual, self.rough_error.filter(|_| is_rough).unwrap_or(0.0));
            doubtful =
                self.screen.doubtful(penalty, if is_rough { margin } else { 0.0 }, usize::MAX);
            scan = Some((gradient, is_rough));
        }
        let (scales, is_centred) =
            (&self.standardisation.inverse_scales, self.weighting.has_intercept);
        let exact = |terms: &[usize]| match &scan {
            Some((gradient, false)) => Ok(terms.iter().map(|&term| gradient[term]).collect()),
            _ => gradient_of(self.block, scales, is_centred, &residual, terms),
        };
        let sizes = (limit, limit.max(self.doubt_limit));
        let check = self.screen.check(penalty, doubtful.unwrap_or_default(), sizes, &exact)?;
        scan.into_iter().for_each(|own| self.passes.recycle(own.0));
        Ok(check)
    }

    /// The residual, made to sum to 0 if there is an intercept. Terms then need no exact centres.
    pub(super) fn balanced_residual(&self) -> Vec<f64> {
        let mut residual = self.residual.clone();
        for own in residual
            .chunks_mut(self.block.n_rows())
            .filter(|_| self.standardisation.fits_intercepts)
        {
            add_scaled(own, -sum(own), &self.weighting.weights);
        }
        residual
    }

    /// The gradient of all terms, and whether it came from a rough scan.
    pub(super) async fn scan(&self, residual: &[f64], may_be_rough: bool) -> (Vec<f64>, bool) {
        let (mut sums, is_rough) =
            self.passes.scan(self.seat, residual.to_vec(), may_be_rough).await;
        let design = self.block.design;
        if !self.weighting.has_intercept {
            for (sums, own) in
                sums.chunks_mut(design.n_terms().max(1)).zip(residual.chunks(design.n_rows()))
            {
                add_scaled(sums, sum(own), design.shifts());
            }
        }
        multiply(&mut sums, &self.standardisation.inverse_scales);
        (sums, is_rough)
    }

    /// Tells the bounds of the scan that the screen has just observed. Returns its error.
    fn anchor(&mut self, residual: &[f64], error: f64) -> f64 {
        let (n_rows, n_terms) = (self.block.n_rows(), self.block.design.n_terms().max(1));
        let outputs = residual.chunks(n_rows).zip(self.screen.gradient.chunks(n_terms));
        let add =
            |(bound, (residual, gradient)): (&mut Bound, _)| bound.add(residual, gradient, error);
        self.bounds.iter_mut().zip(outputs).map(add).fold(0.0, f64::max)
    }

    /// Gives the screen an estimate of the gradient, and returns how far off it may be.
    fn estimate(&mut self, residual: &[f64]) -> f64 {
        let (n_rows, n_terms) = (self.block.n_rows(), self.block.design.n_terms().max(1));
        let outputs = residual.chunks(n_rows).zip(self.screen.gradient.chunks_mut(n_terms));
        let estimate =
            |(bound, (residual, gradient)): (&Bound, _)| bound.estimate(residual, gradient);
        self.bounds.iter().zip(outputs).map(estimate).fold(0.0, f64::max)
    }
}

/// The gradient of some terms, one by one, from a balanced residual.
fn gradient_of(
    block: &Block,
    scales: &[f64],
    is_centred: bool,
    residual: &[f64],
    terms: &[usize],
) -> Result<Vec<f64>> {
    let (design, mut gradient) = (block.design, Vec::with_capacity(terms.len()));
    let n_terms = design.n_terms();
    for run in terms.chunk_by(|a, b| a / n_terms == b / n_terms) {
        let own: Vec<usize> = run.iter().map(|term| term % n_terms).collect();
        design.require_columns(&own)?;
        let centred = |&term: &usize| Centred {
            column: design.column(term),
            centre: if is_centred { design.shifts()[term] } else { 0.0 },
        };
        let residual = &residual[run[0] / n_terms * design.n_rows()..][..design.n_rows()];
        gradient.extend(dots(&own.iter().map(centred).collect::<Vec<_>>(), residual, 0.0)?);
    }
    gradient.iter_mut().zip(terms).for_each(|(sum, &term)| *sum *= scales[term]);
    Ok(gradient)
}

//! A sample that works from the rows of the design.

use std::sync::Arc;

use faer::Mat;

use super::scales::invert;
use super::{Centring, Family, Response, Scales, Weighting};
use crate::design::{Centred, Column, Design, ROUGH_ERROR, combine, cross, dots, sparse_cross};
use crate::linalg::Gram;
use crate::linalg::vector::{self, add_scaled, dot, update};
use crate::{Result, runtime};

/// Past this, a rough scan's error would leave too many terms in doubt.
const LARGEST_ROUGH_SIZE: f64 = 16.0;
/// Rows that a model is sure of still count this much in its Hessian, as a share of the mean.
const VARIANCE_FLOOR: f64 = 1e-6;

#[derive(Clone)]
pub struct RowSample<'a> {
    pub design: &'a Design<'a>,
    pub response: Response<'a>,
    pub weighting: Arc<Weighting<'a>>,
    pub(super) inverse_scales: Arc<Vec<f64>>,
    pub(super) spread: f64,
    /// A rough scan's error in a gradient, per unit of the residual's norm. `None` if too large.
    pub rough_error: Option<f64>,
    /// The centred response for least squares, and else [`Family::saturated`].
    target: Arc<Vec<f64>>,

    /// The working set's columns, and one over their standard deviations.
    pub columns: Vec<Centred<'a>>,
    pub column_scales: Vec<f64>,
    /// The weights behind the Gram matrix, if they are not the sample's own.
    hessian: Option<Weighting<'a>>,
    /// The mean of each standardised column under `hessian`.
    pub hessian_means: Vec<f64>,

    /// The intercept that goes with centred terms.
    pub level: f64,
    /// The centred terms times their coefficients. Least squares has no use for it.
    pub predictor: Vec<f64>,
    /// The fitted means, likewise.
    means: Vec<f64>,
    /// Weight times error, made to sum to 0 if there is an intercept.
    pub residual: Vec<f64>,
    /// What the residual summed to before that: the gradient of the intercept.
    pub imbalance: f64,
    pub(super) loss: f64,
}

impl<'a> RowSample<'a> {
    pub fn new(
        design: &'a Design<'a>,
        response: Response<'a>,
        weighting: Weighting<'a>,
        scales: Scales,
    ) -> Self {
        let mut target = response.y.to_vec();
        let (mean, spread) = weighting.standardise(&mut target);
        let mut level = if weighting.is_centred() { response.family.link(mean) } else { 0.0 };
        if let (Some(offset), true) = (response.offset, weighting.is_centred()) {
            let weighted = || offset.iter().zip(&weighting.weights).filter(|pair| *pair.1 > 0.0);
            let top = weighted().fold(f64::NEG_INFINITY, |top, pair| top.max(*pair.0));
            level -= top + weighted().map(|(offset, w)| w * (offset - top).exp()).sum::<f64>().ln();
        }
        let in_range = scales.deviations.iter().all(|&scale| scale == 0.0 || scale > 1e-20);
        let is_rough =
            design.has_rough_scan() && scales.largest_size < LARGEST_ROUGH_SIZE && in_range;
        let is_linear = response.family == Family::LeastSquares;
        let mut sample = Self {
            design,
            response,
            weighting: Arc::new(weighting),
            inverse_scales: invert(scales.deviations),
            // An offset can leave something to explain in a constant count.
            spread: if spread > 0.0 || is_linear { spread } else { mean.max(1.0) },
            rough_error: is_rough.then_some(ROUGH_ERROR * scales.largest_size),
            target: Arc::new(if is_linear {
                target
            } else {
                response.family.saturated(response.y)
            }),
            columns: Vec::new(),
            column_scales: Vec::new(),
            hessian: None,
            hessian_means: Vec::new(),
            level,
            predictor: Vec::new(),
            means: Vec::new(),
            residual: vec![0.0; design.n_rows()],
            imbalance: 0.0,
            loss: 0.0,
        };
        sample.move_to(level, vec![0.0; design.n_rows()]);
        sample
    }

    pub fn is_linear(&self) -> bool {
        self.response.family == Family::LeastSquares
    }

    /// Whether weights and a mean are all there is to it, so that a sparse column stays sparse.
    pub fn is_diagonal(&self) -> bool {
        self.weighting.metric.is_none() && !matches!(self.weighting.centring, Centring::Levels(_))
    }

    pub fn loss(&self) -> f64 {
        self.loss
    }

    pub(super) fn admit(&mut self, terms: &[usize]) {
        for &term in terms {
            let column = self.design.column(term);
            self.columns.push(if self.weighting.is_centred() {
                Centred::on_mean(column, &self.weighting.weights)
            } else {
                Centred { column, centre: 0.0 }
            });
            self.column_scales.push(self.inverse_scales[term]);
        }
    }

    pub fn predictor_at(&self, coefs: &[f64]) -> Result<Vec<f64>> {
        let mut raw = coefs.to_vec();
        vector::multiply(&mut raw, &self.column_scales);
        let mut predictor = vec![0.0; self.design.n_rows()];
        combine(&self.columns, &raw, &mut predictor)?;
        Ok(predictor)
    }

    /// Recomputes the residual and the loss.
    pub fn move_to(&mut self, level: f64, mut predictor: Vec<f64>) {
        let weights = &self.weighting.weights;
        if self.is_linear() {
            let errors = &mut predictor;
            update(errors, [&self.target], |fitted, [target]| target - fitted);
            self.weighting.centre(errors);
            self.residual.copy_from_slice(errors);
            self.weighting.weigh(&mut self.residual);
            self.loss = 0.5 * dot(errors, &self.residual);
            return;
        }
        let Response { family, y, offset } = self.response;
        self.means.resize(weights.len(), 0.0);
        update(&mut self.means, [&predictor], move |_, [sum]| level + sum);
        offset.inspect(|offset| add_scaled(&mut self.means, 1.0, offset));
        family.deviances([y, &self.target], &mut self.means, &mut self.residual);
        // A row with no weight may have an infinite deviance.
        update(&mut self.residual, [weights], |own, [weight]| if weight > 0.0 { own } else { 0.0 });
        self.loss = 0.5 * dot(&self.residual, weights);
        update(&mut self.residual, [weights, y, &self.means], |_, [w, y, mean]| w * (y - mean));
        if self.weighting.is_centred() {
            self.imbalance = vector::sum(&self.residual);
            add_scaled(&mut self.residual, -self.imbalance, weights);
        }
        (self.level, self.predictor) = (level, predictor);
    }

    pub(super) fn evaluate(&mut self, coefs: &[f64]) -> Result<Vec<f64>> {
        self.move_to(self.level, self.predictor_at(coefs)?);
        self.working_gradient()
    }

    pub fn working_gradient(&self) -> Result<Vec<f64>> {
        let mut gradient = dots(&self.columns, &self.residual, 0.0)?;
        vector::multiply(&mut gradient, &self.column_scales);
        Ok(gradient)
    }

    pub(super) fn gradient_of(&self, terms: &[usize]) -> Result<Vec<f64>> {
        // The residual sums to 0, so any centre near the mean will do.
        let centre = |term: usize| {
            if self.weighting.is_centred() { self.design.shifts()[term] } else { 0.0 }
        };
        let centred =
            |&term: &usize| Centred { column: self.design.column(term), centre: centre(term) };
        let sums = dots(&terms.iter().map(centred).collect::<Vec<_>>(), &self.residual, 0.0)?;
        Ok(terms.iter().zip(sums).map(|(&term, sum)| sum * self.inverse_scales[term]).collect())
    }

    /// Turns a scan of the residual into the gradient of all terms.
    pub fn standardise_scan(&self, sums: &mut [f64]) {
        if !self.weighting.is_centred() {
            add_scaled(sums, vector::sum(&self.residual), self.design.shifts());
        }
        vector::multiply(sums, &self.inverse_scales);
    }

    pub(super) fn intercept(&self, coefs: &[f64]) -> f64 {
        let shifts = self.columns.iter().zip(&self.column_scales).zip(coefs);
        self.level - shifts.map(|((column, scale), coef)| column.centre * scale * coef).sum::<f64>()
    }

    /// The weights of the quadratic model of the loss.
    pub fn curvature(&self) -> &Weighting<'a> {
        self.hessian.as_ref().unwrap_or(&self.weighting)
    }

    /// The curvature of that model in the intercept.
    pub fn total_curvature(&self) -> f64 {
        self.hessian.as_ref().map_or(1.0, |hessian| hessian.total)
    }

    /// Takes the weights of the quadratic model from the present fit. Any Gram matrix is now void.
    pub fn refresh_hessian(&mut self) {
        let (family, weights) = (self.response.family, &self.weighting.weights);
        let mut variances: Vec<f64> =
            self.means.iter().map(|&mean| family.variance(mean)).collect();
        let floor = (VARIANCE_FLOOR * dot(&variances, weights)).max(1e-30 * self.spread);
        update(&mut variances, [weights], move |variance, [weight]| weight * variance.max(floor));
        self.hessian = Some(Weighting::new(variances, self.weighting.centring));
        self.hessian_means.clear();
    }

    pub(super) fn extend(&mut self, gram: &mut Gram) -> Result<()> {
        let at_once = ((1 << 22) / self.design.n_rows()).clamp(8, 96);
        let all_sparse = self.is_diagonal() && self.columns.iter().all(is_sparse);
        while gram.size() < self.columns.len() {
            runtime::checkpoint()?;
            let end = self.columns.len().min(gram.size() + if all_sparse { 512 } else { at_once });
            let mut rows = self.covariances(gram.size(), end)?;
            let total = self.total_curvature();
            for (slot, scale) in self.column_scales[..end].iter().enumerate() {
                let own_scales = &self.column_scales[gram.size()..end];
                let entries = rows.col_as_slice_mut(slot).iter_mut().zip(own_scales);
                entries.for_each(|(entry, own)| *entry = *entry * scale * own * total);
            }
            gram.append(rows.as_ref())?;
        }
        if let Some(hessian) = &self.hessian {
            let known = self.hessian_means.len();
            let mut means = dots(&self.columns[known..], &hessian.weights, 1.0)?;
            let centred = f64::from(hessian.is_centred());
            update(&mut means, [&self.column_scales[known..]], |mean, [scale]| {
                centred * mean * scale
            });
            self.hessian_means.extend(means);
        }
        Ok(())
    }

    /// The covariances of slots `start..end` with slots `0..end`.
    fn covariances(&self, start: usize, end: usize) -> Result<Mat<f64>> {
        let stays_sparse = |&slot: &usize| self.is_diagonal() && is_sparse(&self.columns[slot]);
        let (sparse, dense): (Vec<_>, Vec<_>) = (0..end).partition(stays_sparse);
        if sparse.is_empty() {
            return self.through_vectors(&dense[start..], &dense);
        }
        let [new_sparse, new_dense] =
            [&sparse, &dense].map(|all| &all[all.partition_point(|&s| s < start)..]);
        let mut out = Mat::zeros(end - start, end);
        let mut put = |new: &[usize], all: &[usize], block: faer::MatRef<f64>| {
            for (&column, values) in all.iter().zip(block.col_iter()) {
                new.iter()
                    .zip(values.iter())
                    .for_each(|(&row, &value)| out[(row - start, column)] = value);
            }
        };
        let all: Vec<usize> = (0..end).collect();
        put(new_dense, &all, self.through_vectors(new_dense, &all)?.as_ref());
        put(new_sparse, &sparse, self.between_sparse(new_sparse, &sparse).as_ref());
        if new_sparse.len() < dense.len() {
            put(new_sparse, &dense, self.through_vectors(new_sparse, &dense)?.as_ref());
        } else {
            put(new_sparse, &dense, self.through_vectors(&dense, new_sparse)?.transpose());
        }
        Ok(out)
    }

    /// Writes out, centres and weighs the columns of `few`; those of `many` then need none of it.
    fn through_vectors(&self, few: &[usize], many: &[usize]) -> Result<Mat<f64>> {
        if few.is_empty() {
            return Ok(Mat::zeros(0, many.len()));
        }
        let n_rows = self.design.n_rows();
        let mut vectors = vec![0.0; n_rows * few.len()];
        let size = runtime::task_size(n_rows);
        runtime::map(
            vectors.chunks_mut(size * n_rows).zip(few.chunks(size)),
            |(vectors, slots)| {
                for (vector, &slot) in vectors.chunks_mut(n_rows).zip(slots) {
                    self.columns[slot].fill(vector);
                    self.curvature().centre(vector);
                    self.curvature().weigh(vector);
                }
                Ok(())
            },
        )?;
        let columns: Vec<&Centred> = many.iter().map(|&slot| &self.columns[slot]).collect();
        cross(&columns, &vectors.chunks(n_rows).collect::<Vec<_>>())
    }

    fn between_sparse(&self, few: &[usize], many: &[usize]) -> Mat<f64> {
        let curvature = self.curvature();
        let nonzeros = |&slot: &usize| match self.columns[slot].column {
            Column::Sparse { rows, values } => (rows, values),
            Column::Dense(_) => unreachable!("only sparse slots are passed"),
        };
        let mean = |slot: &usize| match (&self.hessian, nonzeros(slot)) {
            (Some(hessian), (rows, values)) if hessian.is_centred() => {
                vector::gather_dot(rows, values, &hessian.weights)
            }
            _ => self.columns[*slot].centre,
        };
        let [new, all] = [few, many].map(|slots| slots.iter().map(nonzeros).collect::<Vec<_>>());
        let mut out = sparse_cross(&new, &all, &curvature.weights);
        let new_means: Vec<f64> = few.iter().map(mean).collect();
        for (column, slot) in many.iter().enumerate() {
            add_scaled(out.col_as_slice_mut(column), -mean(slot), &new_means);
        }
        out
    }
}

fn is_sparse(centred: &Centred) -> bool {
    matches!(centred.column, Column::Sparse { .. })
}

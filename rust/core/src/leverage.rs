//! Cluster scores with the bias of their own residuals taken out (Bell and McCaffrey, 2002).
//!
//! On a cluster's rows, let Q be the orthonormal regressors, H = Q Q', v an effect's influence and
//! e the residual, each times the root of the row's weight. Leaving the cluster out changes the
//! effect by `v' (I - H)^-1 e`, and `v' (I - H)^-1/2 e` has the variance of the true score. Both
//! are series in the powers of H or, where H is large, sums over its eigenvalues.

use faer::{Mat, MatRef, Side};

use crate::linalg::add_product;
use crate::linalg::vector::{add_scaled, dot};
use crate::{Error, Result, runtime};

/// Up to this trace of H, the series needs ten terms at most.
const LIGHT: f64 = 0.25;
/// The regressors fit a direction exactly if its eigenvalue is this near to 1.
const EXACT: f64 = 1e-8;

/// For one cluster and one effect.
#[derive(Clone, Copy, Default)]
pub struct Score {
    pub unbiased: f64,
    pub jackknife: f64,
    /// `v' v`
    pub size: f64,
    /// `v' (I - H)^-1 v`
    inflated: f64,
    /// `v' H v`
    explained: f64,
    /// The part of `size` that the regressors fit exactly, and that so leaves no residual.
    pub unseen: f64,
}

impl Score {
    /// Summed over the clusters, this bounds the variance of the sum of squared unbiased scores.
    pub fn noise(&self) -> f64 {
        self.size * self.size + self.inflated * self.explained
    }

    /// Adds the parts of v and e along an eigenvector of H, beyond their plain products.
    fn add_direction(&mut self, value: f64, influence: f64, error: f64) {
        if value > 1.0 - EXACT {
            self.unseen += influence * influence;
            return;
        }
        let inverse = (1.0 - value).recip();
        self.unbiased += (inverse.sqrt() - 1.0) * influence * error;
        self.jackknife += (inverse - 1.0) * influence * error;
        self.inflated += (inverse - 1.0) * influence * influence;
        self.explained += value * influence * influence;
    }
}

/// Rows that hold Q, then the influence of each effect, and last e.
#[derive(Clone, Copy)]
pub struct Layout {
    pub n_regressors: usize,
    pub n_effects: usize,
}

impl Layout {
    pub fn width(self) -> usize {
        self.n_regressors + self.n_effects + 1
    }

    /// The scores of each cluster and effect. `order` lists the rows, cluster by cluster.
    pub fn scores(self, values: &[f64], order: &[usize], ends: &[usize]) -> Result<Vec<Score>> {
        let size = runtime::task_size(16 * values.len() / ends.len().max(1));
        let parts = runtime::map(runtime::pieces(ends.len(), size), |clusters| {
            let (mut scores, mut rows) = (Vec::new(), Vec::new());
            for cluster in clusters {
                rows.clear();
                for &row in
                    &order[cluster.checked_sub(1).map_or(0, |last| ends[last])..ends[cluster]]
                {
                    rows.extend(&values[row * self.width()..][..self.width()]);
                }
                self.add_cluster(&rows, &mut scores)?;
            }
            Ok(scores)
        })?;
        Ok(parts.concat())
    }

    fn add_cluster(self, values: &[f64], out: &mut Vec<Score>) -> Result<()> {
        let (k, last, first) = (self.n_regressors, self.width() - 1, out.len());
        let rows = || values.chunks(self.width());
        for effect in k..last {
            let plain = rows().map(|row| row[effect] * row[last]).sum();
            let size = rows().map(|row| row[effect] * row[effect]).sum();
            out.push(Score {
                unbiased: plain,
                jackknife: plain,
                size,
                inflated: size,
                ..Score::default()
            });
        }
        let (scores, trace) =
            (&mut out[first..], rows().map(|row| dot(&row[..k], &row[..k])).sum());
        if values.len() == self.width() {
            let each = scores.iter_mut().zip(&values[k..last]);
            each.for_each(|(score, &own)| score.add_direction(trace, own, values[last]));
        } else if trace <= LIGHT {
            (k..last)
                .zip(scores)
                .for_each(|(effect, score)| self.add_series(values, effect, score));
        } else {
            self.add_eigenvalues(values, scores)?;
        }
        Ok(())
    }

    fn add_series(self, values: &[f64], effect: usize, score: &mut Score) {
        let (k, rows) = (self.n_regressors, || values.chunks(self.width()));
        let (mut power, mut share) = (Vec::from_iter(rows().map(|row| row[effect])), 1.0);
        for degree in 1..=12 {
            let mut image = vec![0.0; k];
            rows().zip(&power).for_each(|(row, &own)| add_scaled(&mut image, own, &row[..k]));
            let (mut with_error, mut with_influence) = (0.0, 0.0);
            for (row, own) in rows().zip(&mut power) {
                *own = dot(&row[..k], &image);
                with_error += *own * row[self.width() - 1];
                with_influence += *own * row[effect];
            }
            share *= 1.0 - 0.5 / f64::from(degree);
            score.unbiased += share * with_error;
            score.jackknife += with_error;
            score.inflated += with_influence;
            score.explained += if degree == 1 { with_influence } else { 0.0 };
            if dot(&power, &power) <= 1e-14 * score.size {
                break;
            }
        }
    }

    /// From the smaller of Q Q' and Q' Q.
    fn add_eigenvalues(self, values: &[f64], scores: &mut [Score]) -> Result<()> {
        runtime::checkpoint()?;
        let (k, n_rows) = (self.n_regressors, values.len() / self.width());
        let (regressors, others) =
            MatRef::from_row_major_slice(values, n_rows, self.width()).split_at_col(k);
        let product = |left: MatRef<f64>, right: MatRef<f64>| {
            let mut out = Mat::zeros(left.nrows(), right.ncols());
            add_product(out.as_mut(), left, right);
            out
        };
        let (square, others) = match n_rows > k {
            true => (
                product(regressors.transpose(), regressors),
                product(regressors.transpose(), others),
            ),
            false => (product(regressors, regressors.transpose()), others.to_owned()),
        };
        let eigen = square
            .self_adjoint_eigen(Side::Lower)
            .map_err(|_| Error::Invalid("a cluster's leverage is not finite"))?;
        let parts = product(eigen.U().transpose(), others.as_ref());
        for (&value, parts) in eigen.S().column_vector().iter().zip(parts.row_iter()) {
            let scale = if n_rows > k { value.max(1e-14).sqrt().recip() } else { 1.0 };
            for (effect, score) in scores.iter_mut().enumerate() {
                score.add_direction(value, scale * parts[effect], scale * parts[self.n_effects]);
            }
        }
        Ok(())
    }
}

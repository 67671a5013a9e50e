//! A least-squares sample that works from moments alone. Their last column is the response.

use std::borrow::Cow;
use std::sync::Arc;

use faer::Mat;

use super::Moments;
use super::scales::invert;
use super::weighting::{is_constant, is_in_range};
use crate::linalg::Gram;
use crate::linalg::vector::{add_scaled, multiply, update};
use crate::{Error, Result};

#[derive(Clone)]
pub struct MomentSample<'a> {
    /// Each part of the sample, its share of the weight, and its means less the centres.
    parts: Vec<(Cow<'a, Moments>, f64, Vec<f64>)>,
    weight: f64,
    centres: Vec<f64>,
    pub(super) inverse_scales: Arc<Vec<f64>>,
    pub(super) spread: f64,
    terms: Vec<usize>,
    /// The correlations of all terms with each term of the working set.
    columns: Vec<Vec<f64>>,
    null_gradient: Vec<f64>,
    /// The gradient of all terms at the last evaluation.
    pub gradient: Vec<f64>,
    pub(super) loss: f64,
}

impl<'a> MomentSample<'a> {
    /// The union of `parts`. Its Gram matrix is merged column by column, as terms are admitted.
    pub fn new(mut parts: Vec<Cow<'a, Moments>>, intercept: bool) -> Result<Self> {
        parts.retain(|part| part.weight > 0.0);
        let first = parts.first().ok_or(Error::Invalid("a training set has no weight"))?;
        let (size, weight) = (first.size(), parts.iter().map(|part| part.weight).sum::<f64>());
        let mut means = first.means.clone();
        for part in &parts {
            let share = part.weight / weight;
            update(&mut means, [&part.means, &first.means], |sum, [own, first]| {
                sum + share * (own - first)
            });
        }
        let centres = if intercept { means.clone() } else { vec![0.0; size] };
        let gaps =
            |part: &Moments| part.means.iter().zip(&centres).map(|(own, all)| own - all).collect();
        let described = |part: Cow<'a, Moments>| {
            let (share, gaps) = (part.weight / weight, gaps(&part));
            (part, share, gaps)
        };
        let parts: Vec<(Cow<Moments>, f64, Vec<f64>)> = parts.into_iter().map(described).collect();
        let deviation = |term: usize| {
            let of_part = |(part, share, gaps): &(Cow<Moments>, f64, Vec<f64>)| {
                part.column(term)[term] / weight + share * gaps[term].powi(2)
            };
            let variance: f64 = parts.iter().map(of_part).sum();
            let mean_square = variance + centres[term].powi(2);
            if !is_in_range(means[term], mean_square) {
                return Err(Error::Magnitude { term });
            }
            Ok(if is_constant(variance, mean_square) { 0.0 } else { variance.sqrt() })
        };
        let mut deviations = (0..size).map(deviation).collect::<Result<Vec<f64>>>()?;
        let spread = deviations.pop().ok_or(Error::Invalid("the moments lack a response"))?;
        let mut sample = Self {
            parts,
            weight,
            centres,
            inverse_scales: invert(deviations),
            spread,
            terms: Vec::new(),
            columns: Vec::new(),
            null_gradient: Vec::new(),
            gradient: Vec::new(),
            loss: 0.0,
        };
        sample.null_gradient = sample.covariances(size - 1, f64::from(spread > 0.0));
        sample.evaluate(&[])?;
        Ok(sample)
    }

    /// The covariances of all standardised terms with `scale` times one column.
    fn covariances(&self, column: usize, scale: f64) -> Vec<f64> {
        let mut out = vec![0.0; self.inverse_scales.len()];
        for (part, share, gaps) in &self.parts {
            let (within, between) = (scale / self.weight, scale * share * gaps[column]);
            update(&mut out, [part.column(column), gaps], move |sum, [product, gap]| {
                sum + within * product + between * gap
            });
        }
        multiply(&mut out, &self.inverse_scales);
        out
    }

    pub(super) fn admit(&mut self, terms: &[usize]) {
        for &term in terms {
            self.terms.push(term);
            self.columns.push(self.covariances(term, self.inverse_scales[term]));
        }
    }

    pub(super) fn evaluate(&mut self, coefs: &[f64]) -> Result<Vec<f64>> {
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
        let gain =
            |(&term, coef): (&usize, &f64)| coef * (self.null_gradient[term] + self.gradient[term]);
        let explained: f64 = self.terms.iter().zip(coefs).map(gain).sum();
        self.loss = 0.5 * (self.spread.powi(2) - explained).max(0.0);
        self.gradient_of(&self.terms)
    }

    pub(super) fn gradient_of(&self, terms: &[usize]) -> Result<Vec<f64>> {
        Ok(terms.iter().map(|&term| self.gradient[term]).collect())
    }

    pub(super) fn extend(&mut self, gram: &mut Gram) -> Result<()> {
        let (old, size) = (gram.size(), self.terms.len());
        gram.append(
            Mat::from_fn(size - old, size, |i, j| self.columns[old + i][self.terms[j]]).as_ref(),
        )
    }

    pub(super) fn intercept(&self, coefs: &[f64]) -> f64 {
        let shift =
            |(&term, coef): (&usize, &f64)| self.centres[term] * self.inverse_scales[term] * coef;
        self.centres[self.centres.len() - 1] - self.terms.iter().zip(coefs).map(shift).sum::<f64>()
    }
}

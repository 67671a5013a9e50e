//! How a stepwise search holds the directions of its models. Entry `n_terms` of a vector is y's.

use crate::Result;
use crate::data::{Scales, Source, Weighting};
use crate::design::{Design, Pass};
use crate::linalg::vector::{add_scaled, centred_dot, dot, multiply};
use crate::runtime::{self, memory};

/// One sample's centres, and its symmetric matrix of covariances.
pub(super) struct Matrix {
    centres: Vec<f64>,
    entries: Vec<f64>,
}

/// One sample's rows, and its centred y.
pub(super) struct Rows<'a> {
    weighting: Weighting<'a>,
    scales: Scales,
    y: Vec<f64>,
}

pub(super) enum Space<'a> {
    /// A direction is its covariances with the terms and y, so it needs no scan.
    Moments(Vec<Matrix>),
    /// A direction is its value on each row.
    Rows(&'a Design<'a>, Vec<Rows<'a>>),
}

/// A sample with nothing in its model.
pub(super) struct Start {
    pub centres: Vec<f64>,
    pub variances: Vec<f64>,
    /// With y.
    pub covariances: Vec<f64>,
}

impl Matrix {
    fn row(&self, index: usize) -> &[f64] {
        &self.entries[index * self.centres.len()..][..self.centres.len()]
    }

    fn start(&self) -> Start {
        let size = self.centres.len();
        Start {
            centres: self.centres.clone(),
            variances: self.entries.iter().copied().step_by(size + 1).collect(),
            covariances: self.row(size - 1).to_vec(),
        }
    }
}

impl<'a> Space<'a> {
    pub fn new(source: &Source<'a>, samples: &[usize]) -> Result<Self> {
        let all: Vec<usize> = (0..=source.n_terms).collect();
        let Some(block) = source.blocks.resident().filter(|_| source.cells.is_empty()) else {
            let of_sample = |&sample: &usize| {
                let covariances = source.covariances(sample)?;
                Ok(Matrix { entries: covariances.matrix(&all)?, centres: covariances.centres })
            };
            return Ok(Self::Moments(samples.iter().map(of_sample).collect::<Result<_>>()?));
        };
        let each = 64 * (source.n_terms + 4 * block.n_rows());
        memory::require(each.saturating_mul(samples.len()), "The searches of all folds")?;
        let rows =
            runtime::map(samples.iter().zip(source.scales(samples)?), |(&sample, scales)| {
                let (weighting, y) =
                    (Weighting::new(block, sample, &scales, source.intercept), source.n_terms);
                let y = weighting.centred(block.y, scales.centres[y], scales.deviations[y])?;
                Ok(Rows { weighting, scales, y })
            })?;
        Ok(Self::Rows(block.design, rows))
    }

    pub fn starts(&self) -> Result<Vec<Start>> {
        let samples = match self {
            Self::Moments(samples) => return Ok(samples.iter().map(Matrix::start).collect()),
            Self::Rows(_, samples) => samples,
        };
        let scans = self.scan(samples.iter().map(|own| own.y.clone()).enumerate().collect())?;
        let start = |(Rows { scales, .. }, covariances): (&Rows, _)| Start {
            centres: scales.centres.clone(),
            variances: scales.deviations.iter().map(|own| own * own).collect(),
            covariances,
        };
        Ok(samples.iter().zip(scans).map(start).collect())
    }

    /// A term's loadings on an orthonormal `basis`, what is left of it, and the variance of that.
    pub fn orthogonalise(
        &self,
        sample: usize,
        basis: &[Vec<f64>],
        term: usize,
    ) -> Result<(Vec<f64>, Vec<f64>, f64)> {
        match self {
            Self::Moments(samples) => {
                let mut left = samples[sample].row(term).to_vec();
                basis.iter().for_each(|own| add_scaled(&mut left, -own[term], own));
                let variance = left[term];
                Ok((basis.iter().map(|own| own[term]).collect(), left, variance))
            }
            Self::Rows(design, samples) => {
                let Rows { weighting, scales, .. } = &samples[sample];
                let mut left = memory::filled(0.0, design.n_rows(), "The selected terms")?;
                design.fill(term, &mut left);
                let mut left =
                    weighting.centred(&left, scales.centres[term], scales.deviations[term])?;
                let mut loadings = vec![0.0; basis.len()];
                // The second pass restores the orthogonality that rounding takes from the first.
                for _ in 0..2 {
                    let mut weighted = left.clone();
                    multiply(&mut weighted, &weighting.weights);
                    for (own, loading) in basis.iter().zip(&mut loadings) {
                        let overlap = dot(own, &weighted);
                        add_scaled(&mut left, -overlap, own);
                        *loading += overlap;
                    }
                }
                weighting.centre(&mut left)?;
                let variance = centred_dot([&left, &left], 0.0, &weighting.weights);
                Ok((loadings, left, variance))
            }
        }
    }

    /// The covariances with the terms and y of directions, each of which names its sample.
    pub fn scan(&self, mut directions: Vec<(usize, Vec<f64>)>) -> Result<Vec<Vec<f64>>> {
        let Self::Rows(design, samples) = self else {
            return Ok(directions.into_iter().map(|pair| pair.1).collect());
        };
        directions
            .iter_mut()
            .for_each(|(sample, own)| multiply(own, &samples[*sample].weighting.weights));
        let vectors: Vec<&[f64]> = directions.iter().map(|pair| &pair.1[..]).collect();
        let mut scans = design.scan(&vectors, Pass::Values)?;
        for (scan, (sample, vector)) in scans.iter_mut().zip(&directions) {
            if !samples[*sample].weighting.has_intercept {
                add_scaled(scan, vector.iter().sum(), design.shifts());
            }
            scan.push(dot(vector, &samples[*sample].y));
        }
        Ok(scans)
    }
}

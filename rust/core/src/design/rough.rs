//! Copies of dense columns in single precision, which all samples share.
//!
//! They halve the traffic and the arithmetic of whatever need not be exact: a Hessian that only
//! preconditions, and the small changes that Newton's early steps make.

use std::sync::{Arc, Mutex};

use faer::Mat;
use rustc_hash::FxHashMap;

use super::{Centred, Column, Design};
use crate::Result;
use crate::linalg::cross::{LEFTS_AT_ONCE, RIGHTS_AT_ONCE, add_cross_of};
use crate::linalg::vector::{dot, largest, sum, update};
use crate::linalg::{Wide, vectorised};
use crate::runtime::{self, pieces, task_size};

const PER_LINE: usize = size_of::<Wide>() / size_of::<f32>();
/// Ten columns of this many cache lines stay in the nearest cache.
const LINES_AT_ONCE: usize = 63;
const VECTORS_AT_ONCE: usize = 96;
/// Sizes beyond this, either way, could overflow or vanish in single precision.
const RANGE: f64 = 1e15;

/// A column less its plain mean, padded with zeros.
pub struct RoughColumn {
    lines: Box<[Wide]>,
    mean: f64,
    /// Its root mean square, which its rounding is relative to.
    size: f64,
}

#[derive(Default)]
pub(super) struct RoughColumns(Mutex<FxHashMap<usize, Arc<RoughColumn>>>);

impl Design<'_> {
    /// The rough copy of a dense term, if rounding is small beside its `deviation`.
    pub fn rough<'c>(
        &self,
        term: usize,
        exact: &Centred<'c>,
        deviation: f64,
    ) -> Option<Centred<'c>> {
        let known = || self.rough.0.lock().expect("no holder panics");
        let found = known().get(&term).cloned();
        let copy = found.unwrap_or_else(|| {
            let mut values = vec![0.0; self.n_rows()];
            Centred { column: exact.column.clone(), centre: 0.0 }.fill(&mut values);
            let mean = sum(&values) / values.len() as f64;
            update(&mut values, [], move |value, []| value - mean);
            let size = (dot(&values, &values) / values.len() as f64).sqrt();
            let copy = Arc::new(RoughColumn { lines: narrowed(&values, 1.0).into(), mean, size });
            Arc::clone(known().entry(term).or_insert(copy))
        });
        let is_sound = (RANGE.recip()..RANGE.min(16.0 * deviation)).contains(&copy.size);
        is_sound.then(|| Centred { centre: exact.centre - copy.mean, column: Column::Rough(copy) })
    }
}

impl RoughColumn {
    pub(super) fn values(&self) -> &[f32] {
        bytemuck::cast_slice(&self.lines)
    }
}

fn narrowed(values: &[f64], scale: f64) -> Vec<Wide> {
    let mut lines = vec![Wide::default(); values.len().div_ceil(PER_LINE)];
    let out: &mut [f32] = bytemuck::cast_slice_mut(&mut lines);
    vectorised(
        #[inline(always)]
        move || out.iter_mut().zip(values).for_each(|(out, value)| *out = (value * scale) as f32),
    );
    lines
}

/// `out += columns @ coefs`, on the rows from `start` on.
pub(super) fn add_combination(columns: &[(&RoughColumn, f64)], start: usize, out: &mut [f64]) {
    let Some(first) = columns.first() else { return };
    let scale = columns.iter().fold(0.0, |most: f64, own| most.max(own.0.size * own.1.abs()));
    let mut sums = vec![0.0_f32; out.len()];
    for some in columns.chunks(8) {
        let eight: [_; 8] = std::array::from_fn(|k| some.get(k).copied().unwrap_or((first.0, 0.0)));
        let coefs = eight.map(|own| (own.1 / scale) as f32);
        let parts = eight.map(|own| &own.0.values()[start..]);
        let sums = &mut sums[..];
        vectorised(
            #[inline(always)]
            move || {
                let [a, b, c, d, e, f, g, h] = parts.map(|part| &part[..sums.len()]);
                for k in 0..sums.len() {
                    let low =
                        (coefs[0] * a[k] + coefs[1] * b[k]) + (coefs[2] * c[k] + coefs[3] * d[k]);
                    let high =
                        (coefs[4] * e[k] + coefs[5] * f[k]) + (coefs[6] * g[k] + coefs[7] * h[k]);
                    sums[k] += low + high;
                }
            },
        );
    }
    out.iter_mut().zip(sums).for_each(|(out, sum)| *out += scale * f64::from(sum));
}

/// `vectors @ columns`
pub(super) fn cross(columns: &[&RoughColumn], vectors: &[&[f64]]) -> Result<Mat<f64>> {
    let mut out = Mat::zeros(vectors.len(), columns.len());
    for some in pieces(vectors.len(), VECTORS_AT_ONCE).filter(|_| !columns.is_empty()) {
        let narrow = |vector: &&[f64]| {
            let size = largest(vector).max(1e-300);
            (narrowed(vector, size.recip()), size)
        };
        let (lines, sizes): (Vec<_>, Vec<_>) = vectors[some.clone()].iter().map(narrow).unzip();
        let width = task_size(lines[0].len() * lines.len().max(4)).next_multiple_of(LEFTS_AT_ONCE);
        let parts = runtime::map(columns.chunks(width), |columns| products(columns, &lines))?;
        for (group, sums) in parts.concat().chunks(padded(lines.len())).enumerate() {
            for column in group * LEFTS_AT_ONCE..columns.len().min((group + 1) * LEFTS_AT_ONCE) {
                let own = out.col_as_slice_mut(column)[some.clone()].iter_mut().zip(sums);
                own.zip(&sizes)
                    .for_each(|((out, sums), size)| *out = size * sums[column % LEFTS_AT_ONCE]);
            }
        }
    }
    Ok(out)
}

fn padded(n_vectors: usize) -> usize {
    if n_vectors > 1 { n_vectors.next_multiple_of(RIGHTS_AT_ONCE) } else { 1 }
}

/// For each few columns, their products with each vector.
fn products(columns: &[&RoughColumn], vectors: &[Vec<Wide>]) -> Result<Vec<[f64; LEFTS_AT_ONCE]>> {
    let (count, length) = (padded(vectors.len()), vectors[0].len());
    let mut sums = vec![[0.0; LEFTS_AT_ONCE]; columns.len().div_ceil(LEFTS_AT_ONCE) * count];
    // One vector stays in cache at any length that the columns need to stream well.
    let height = length.div_ceil(length.div_ceil(LINES_AT_ONCE * if count == 1 { 8 } else { 1 }));
    for lines in pieces(length, height) {
        runtime::checkpoint()?;
        for (some, sums) in columns.chunks(LEFTS_AT_ONCE).zip(sums.chunks_mut(count)) {
            let lefts = std::array::from_fn(|k| &some[k.min(some.len() - 1)].lines[lines.clone()]);
            if let [only] = vectors {
                add_cross_of::<f32, 1>(lefts, [&only[lines.clone()]], sums);
                continue;
            }
            for (own, sums) in vectors.chunks(RIGHTS_AT_ONCE).zip(sums.chunks_mut(RIGHTS_AT_ONCE)) {
                let rights = std::array::from_fn(|k| &own[k.min(own.len() - 1)][lines.clone()]);
                add_cross_of::<f32, RIGHTS_AT_ONCE>(lefts, rights, sums);
            }
        }
    }
    Ok(sums)
}

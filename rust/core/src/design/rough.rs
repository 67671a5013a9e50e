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
use crate::linalg::vector::{dot, largest, update};
use crate::linalg::{Wide, vectorised};
use crate::runtime::{self, pieces, task_size};

const PER_LINE: usize = size_of::<Wide>() / size_of::<f32>();
/// Ten columns of this many cache lines stay in the nearest cache.
pub(super) const LINES_AT_ONCE: usize = 63;
const ROWS_AT_ONCE: usize = 256;
const VECTORS_AT_ONCE: usize = 96;
/// Sizes beyond this, either way, could overflow or vanish in single precision.
const RANGE: f64 = 1e15;

/// A column less a typical value, padded with zeros.
pub struct RoughColumn {
    pub(super) lines: Box<[Wide]>,
    shift: f64,
    /// Its root mean square, which its rounding is relative to.
    pub(super) size: f64,
}

#[derive(Default)]
pub(super) struct RoughColumns(Mutex<FxHashMap<usize, Arc<RoughColumn>>>);

impl Design<'_> {
    /// The rough copy of a dense term, if rounding is small beside its `deviation`.
    pub fn rough<'c>(&self, term: usize, exact: &Centred, deviation: f64) -> Option<Centred<'c>> {
        let copy = self.rough_copies(&[term]).remove(0);
        let is_sound = (RANGE.recip()..RANGE.min(16.0 * deviation)).contains(&copy.size);
        is_sound.then(|| Centred { centre: exact.centre - copy.shift, column: Column::Rough(copy) })
    }

    /// Those that are new are made together, a few rows at a time, as rows may be stored together.
    pub(super) fn rough_copies(&self, terms: &[usize]) -> Vec<Arc<RoughColumn>> {
        let known = || self.rough.0.lock().expect("no holder panics");
        let is_new = |term: &&usize| !known().contains_key(term);
        let blank = |&term: &usize| {
            let lines = vec![Wide::default(); self.n_rows().div_ceil(PER_LINE)].into();
            (term, RoughColumn { lines, shift: self.typical_value(term), size: 0.0 })
        };
        let mut new: Vec<_> = terms.iter().filter(is_new).map(blank).collect();
        let mut buffer = [0.0; ROWS_AT_ONCE];
        for rows in pieces(self.n_rows(), ROWS_AT_ONCE) {
            for (term, copy) in &mut new {
                let (values, shift) = (&mut buffer[..rows.len()], copy.shift);
                self.atoms.product(self.atoms_of(*term), rows.clone(), values);
                update(values, [], move |value, []| value - shift);
                copy.size += dot(values, values);
                narrow(values, 1.0, &mut copy.lines[rows.start / PER_LINE..]);
            }
        }
        let mut known = known();
        for (term, copy) in new {
            let size = (copy.size / self.n_rows() as f64).sqrt();
            known.entry(term).or_insert(Arc::new(RoughColumn { size, ..copy }));
        }
        terms.iter().map(|term| Arc::clone(&known[term])).collect()
    }
}

impl RoughColumn {
    pub(super) fn is_in_range(&self) -> bool {
        self.size < RANGE
    }

    pub(super) fn values(&self) -> &[f32] {
        bytemuck::cast_slice(&self.lines)
    }
}

fn narrow(values: &[f64], scale: f64, lines: &mut [Wide]) {
    let out: &mut [f32] = bytemuck::cast_slice_mut(lines);
    vectorised(
        #[inline(always)]
        move || out.iter_mut().zip(values).for_each(|(out, value)| *out = (value * scale) as f32),
    );
}

pub(super) fn narrowed(values: &[f64], scale: f64) -> Vec<Wide> {
    let mut lines = vec![Wide::default(); values.len().div_ceil(PER_LINE)];
    narrow(values, scale, &mut lines);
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
    vectorised(
        #[inline(always)]
        || out.iter_mut().zip(&sums).for_each(|(out, &sum)| *out += scale * f64::from(sum)),
    );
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
        let width = task_size(lines[0].len() * lines.len().max(12)).next_multiple_of(LEFTS_AT_ONCE);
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
    let height = length.div_ceil(length.div_ceil(LINES_AT_ONCE * (8 / count).max(1)));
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

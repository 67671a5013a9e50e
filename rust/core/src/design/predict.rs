//! Linear combinations of terms on chosen rows, with the limits that keep them sane.
//!
//! A curved term is held within its limits. A straight one never is. The sum is then held within
//! limits of its own, which move outward by whatever straight terms add beyond their ranges.

use faer::{MatMut, MatRef};
use serde::{Deserialize, Serialize};

use super::coded::Surfaces;
use super::{Column, Design, Limits};
use crate::Result;
use crate::linalg::add_product;
use crate::linalg::vector::{add_scaled, update};
use crate::runtime::{self, task_size};

const BUFFER_SIZE: usize = 1 << 16;
const ROWS_AT_ONCE: usize = 8192;

/// A term as a prediction uses it: held within `limits`, and then less `centre`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Term {
    pub index: usize,
    pub centre: f64,
    pub limits: Limits,
    /// The training range of a straight term.
    pub range: Limits,
}

impl Term {
    pub fn plain(index: usize) -> Self {
        Self { index, centre: 0.0, limits: Limits::NONE, range: Limits::NONE }
    }
}

impl Design<'_> {
    /// `out += terms[rows] @ coefs`, row by row, for sorted, distinct rows. `coefs` is laid out term
    /// by term, with a number for each sum. Sum k is then held within `limits[k % limits.len()]`.
    pub fn predict(
        &self,
        rows: &[u32],
        (terms, coefs): (&[Term], &[f64]),
        limits: &[Limits],
        out: &mut [f64],
    ) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let with_coefs = terms.iter().zip(coefs.chunks(out.len() / rows.len()));
        let (sparse, dense): (Vec<_>, Vec<_>) = with_coefs.partition(|e| self.is_sparse(e.0.index));
        let is_bounded = |term: &Term| self.is_coded(term.index) && term.limits == Limits::NONE;
        let (coded, dense): (Vec<_>, Vec<_>) = dense.into_iter().partition(|e| is_bounded(e.0));
        self.add_coded(rows, &coded, out)?;
        if !dense.is_empty() {
            let terms: Vec<Term> = dense.iter().map(|entry| *entry.0).collect();
            let coefs: Vec<f64> = dense.iter().flat_map(|entry| entry.1).copied().collect();
            self.add_dense(rows, &terms, &coefs, out)?;
        }
        self.add_sparse(rows, &sparse, out);
        if !limits.is_empty() {
            self.hold_sums(rows, (terms, coefs), limits, out);
        }
        Ok(())
    }

    fn add_coded(&self, rows: &[u32], terms: &[(&Term, &[f64])], out: &mut [f64]) -> Result<()> {
        let n_sums = out.len() / rows.len();
        for sum in (0..n_sums).filter(|_| !terms.is_empty()) {
            let own = terms.iter().map(|(term, coefs)| (self.coded(term.index), coefs[sum]));
            let surfaces = Surfaces::new(own.collect(), rows.len());
            let centre: f64 = terms.iter().map(|(term, coefs)| term.centre * coefs[sum]).sum();
            let size = task_size(surfaces.cost()).max(ROWS_AT_ONCE);
            runtime::map(rows.chunks(size).zip(out.chunks_mut(size * n_sums)), |(rows, out)| {
                surfaces.add_at(rows, &mut out[sum..], n_sums);
                out[sum..].iter_mut().step_by(n_sums).for_each(|out| *out -= centre);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn add_dense(
        &self,
        rows: &[u32],
        terms: &[Term],
        coefs: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let (n_sums, width) = (out.len() / rows.len(), terms.len());
        let coefs = MatRef::from_column_major_slice(coefs, n_sums, width);
        let is_in_rows =
            |term: &Term| term.limits == Limits::NONE && self.place_in_rows(term.index).is_some();
        let is_copied = |term: &Term| !self.atoms.needs_copy(self.atoms_of(term.index)[0]);
        let by_row = terms.iter().all(is_in_rows)
            && !(rows.len() == self.n_rows() && terms.iter().all(is_copied));
        let reader = by_row
            .then(|| self.row_reader(&terms.iter().map(|term| term.index).collect::<Vec<_>>()));
        let centres: Vec<f64> = terms.iter().map(|term| term.centre).collect();
        let is_centred = centres.iter().any(|&centre| centre != 0.0);
        let height =
            (BUFFER_SIZE / width).clamp(if by_row { 8 } else { 256 }, 4096).min(rows.len());
        let size = task_size(width).next_multiple_of(height);
        runtime::map(rows.chunks(size).zip(out.chunks_mut(size * n_sums)), |(rows, out)| {
            let mut buffer = vec![0.0; height * width];
            for (rows, out) in rows.chunks(height).zip(out.chunks_mut(height * n_sums)) {
                let buffer = &mut buffer[..rows.len() * width];
                let values = if let Some(reader) = &reader {
                    reader.read(rows, buffer, width);
                    for row in buffer.chunks_mut(width).filter(|_| is_centred) {
                        add_scaled(row, -1.0, &centres);
                    }
                    MatRef::from_column_major_slice(buffer, width, rows.len())
                } else {
                    for (&term, column) in terms.iter().zip(buffer.chunks_mut(rows.len())) {
                        self.gather(term.index, rows, column);
                        if term.limits != Limits::NONE || is_centred {
                            update(column, [], move |z, []| term.limits.hold(z) - term.centre);
                        }
                    }
                    MatRef::from_row_major_slice(buffer, width, rows.len())
                };
                let out = MatMut::from_column_major_slice_mut(out, n_sums, rows.len());
                add_product(out, coefs, values);
            }
            Ok(())
        })?;
        Ok(())
    }

    fn add_sparse(&self, rows: &[u32], terms: &[(&Term, &[f64])], out: &mut [f64]) {
        if terms.is_empty() {
            return;
        }
        let (n_sums, first, last) = (out.len() / rows.len(), rows[0], rows[rows.len() - 1]);
        let mut positions = vec![u32::MAX; (last - first) as usize + 1];
        (0..).zip(rows).for_each(|(position, &row)| positions[(row - first) as usize] = position);
        let mut at_zero = vec![0.0; n_sums];
        for &(term, coefs) in terms {
            let Column::Sparse { rows, values } = self.column(term.index) else { continue };
            let (held_zero, start) = (term.limits.hold(0.0), rows.partition_point(|&r| r < first));
            add_scaled(&mut at_zero, held_zero - term.centre, coefs);
            for (&row, &value) in rows.iter().zip(values).skip(start).take_while(|e| *e.0 <= last) {
                let start = positions[(row - first) as usize] as usize * n_sums;
                if let Some(out) = out.get_mut(start..start + n_sums) {
                    let change = term.limits.hold(value) - held_zero;
                    out.iter_mut().zip(coefs).for_each(|(out, coef)| *out += change * coef);
                }
            }
        }
        if at_zero.iter().any(|&value| value != 0.0) {
            out.iter_mut().zip(at_zero.iter().cycle()).for_each(|(out, value)| *out += value);
        }
    }

    fn hold_sums(
        &self,
        rows: &[u32],
        (terms, coefs): (&[Term], &[f64]),
        limits: &[Limits],
        out: &mut [f64],
    ) {
        let n_sums = out.len() / rows.len();
        let is_outside = |sums: &[f64]| {
            sums.iter().zip(limits.iter().cycle()).any(|(&sum, limits)| limits.hold(sum) != sum)
        };
        let outside = rows.iter().zip(out.chunks_mut(n_sums)).filter(|pair| is_outside(pair.1));
        let (rows, sums): (Vec<u32>, Vec<_>) = outside.unzip();
        if rows.is_empty() {
            return;
        }
        let (mut beyond, mut values) = (vec![0.0; rows.len() * n_sums], vec![0.0; rows.len()]);
        let with_coefs = terms.iter().zip(coefs.chunks(n_sums));
        for (term, coefs) in with_coefs.filter(|pair| pair.0.range != Limits::NONE) {
            self.gather(term.index, &rows, &mut values);
            for (&value, beyond) in values.iter().zip(beyond.chunks_mut(n_sums)) {
                if value != term.range.hold(value) {
                    add_scaled(beyond, value - term.range.hold(value), coefs);
                }
            }
        }
        let each = sums.into_iter().flatten().zip(beyond).zip(limits.iter().cycle());
        for ((sum, beyond), Limits { low, high }) in each {
            *sum = Limits { low: low + beyond.min(0.0), high: high + beyond.max(0.0) }.hold(*sum);
        }
    }
}

//! Terms that are numbered but not listed, and their sums against a vector, a tile at a time.

use std::borrow::Cow;
use std::ops::Range;

use faer::{Mat, MatRef};

use crate::design::{Design, NO_ATOM};
use crate::error::ensure;
use crate::linalg::{add_product, vectorised};
use crate::runtime::memory::{filled, reserved};
use crate::{Result, runtime};

/// A sum in single precision goes over this many rows before it joins the others.
pub const ROWS_AT_ONCE: usize = 2048;
const TILE_LEFTS: usize = 384;
const TILE_RIGHTS: usize = 1024;
/// A half's square is at least this unless it is 0, so that no term vanishes by underflow.
const LEAST_SQUARE: f32 = 1e-15;

/// A row of atoms for each term, padded with [`NO_ATOM`].
pub struct Table {
    pub atoms: Vec<u32>,
    pub width: usize,
}

impl Table {
    fn len(&self) -> usize {
        self.atoms.len() / self.width
    }

    fn row(&self, term: usize) -> impl Iterator<Item = u32> {
        self.atoms[term * self.width..][..self.width].iter().copied().filter(|&own| own != NO_ATOM)
    }
}

/// Each left term times the right ones from its start on, numbered in that order.
pub struct Family {
    left: Table,
    right: Table,
    starts: Vec<usize>,
    /// The number of each left's first term, and then the count of all.
    firsts: Vec<u64>,
    /// The lefts by their starts, so that a tile wastes little.
    order: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Power {
    First,
    Square,
}

impl Family {
    pub fn new(left: Table, right: Table, starts: Vec<usize>) -> Result<Self> {
        let is_sound = left.width * right.width > 0
            && starts.len() == left.len()
            && starts.iter().all(|&start| start <= right.len());
        ensure(is_sound, "each left term needs a start among the right ones")?;
        let mut firsts = vec![0];
        for start in &starts {
            firsts.push(firsts[firsts.len() - 1] + (right.len() - start) as u64);
        }
        let mut order = Vec::from_iter(0..starts.len());
        order.sort_by_key(|&left| starts[left]);
        Ok(Self { left, right, starts, firsts, order })
    }

    pub fn n_terms(&self) -> u64 {
        self.firsts[self.starts.len()]
    }

    pub(super) fn degree(&self) -> usize {
        self.left.width + self.right.width
    }

    pub(super) fn has_atoms_below(&self, count: usize) -> bool {
        let mut atoms = self.left.atoms.iter().chain(&self.right.atoms);
        atoms.all(|&atom| atom == NO_ATOM || (atom as usize) < count)
    }

    pub(super) fn start(&self, left: usize) -> usize {
        self.starts[left]
    }

    pub(super) fn number(&self, left: usize, right: usize) -> u64 {
        self.firsts[left] + (right - self.starts[left]) as u64
    }

    pub(super) fn atoms_of(&self, number: u64) -> impl Iterator<Item = u32> {
        let left = self.firsts.partition_point(|&first| first <= number) - 1;
        let right = self.starts[left] + (number - self.firsts[left]) as usize;
        self.left.row(left).chain(self.right.row(right))
    }

    /// The lefts of each row of tiles.
    pub(super) fn strips(&self) -> impl Iterator<Item = &[usize]> {
        self.order.chunks(TILE_LEFTS)
    }

    /// The rights that some left of a strip needs.
    pub(super) fn rights(&self, strip: &[usize]) -> Range<usize> {
        self.starts[strip[0]]..self.right.len()
    }

    pub(super) fn tiles(&self, strip: &[usize]) -> impl Iterator<Item = Range<usize>> {
        let all = self.rights(strip);
        runtime::pieces(all.len(), TILE_RIGHTS)
            .map(move |own| all.start + own.start..all.start + own.end)
    }

    /// Rights by lefts: `vector @ term ** power`
    pub(super) fn sums(
        &self,
        atoms: &Atoms,
        (lefts, rights): (&[usize], &Range<usize>),
        vector: &[f32],
        power: Power,
    ) -> Result<Mat<f32>> {
        let mut sums = Mat::zeros(rights.len(), lefts.len());
        let mut buffer = Vec::new();
        for rows in runtime::pieces(atoms.n_rows, ROWS_AT_ONCE) {
            runtime::checkpoint()?;
            buffer.resize(rows.len() * (lefts.len() + rights.len()), 0.0);
            let (first, second) = buffer.split_at_mut(rows.len() * lefts.len());
            for (column, &left) in first.chunks_mut(rows.len()).zip(lefts) {
                atoms.product(self.left.row(left), &rows, power, column);
                multiply(column, &vector[rows.clone()]);
            }
            for (column, right) in second.chunks_mut(rows.len()).zip(rights.clone()) {
                atoms.product(self.right.row(right), &rows, power, column);
            }
            add_product(
                sums.as_mut(),
                MatRef::from_row_major_slice(second, rights.len(), rows.len()),
                MatRef::from_column_major_slice(first, rows.len(), lefts.len()),
            );
        }
        Ok(sums)
    }
}

/// Columns in single precision, each divided by its root mean square.
#[derive(Clone)]
pub(super) struct Atoms {
    pub n_rows: usize,
    values: Vec<f32>,
}

impl Atoms {
    pub fn of(design: &Design, rows: &[usize]) -> Result<Self> {
        let n_rows = design.n_rows();
        let mut values = filled(0.0, n_rows * design.n_terms(), "A copy of the inputs")?;
        runtime::map(values.chunks_mut(n_rows).enumerate(), |(atom, out)| {
            let mut column = vec![0.0; n_rows];
            design.fill(atom, &mut column);
            let square: f64 = rows.iter().map(|&row| column[row] * column[row]).sum();
            let size = (square / rows.len() as f64).sqrt().max(f64::MIN_POSITIVE);
            rows.iter().for_each(|&row| out[row] = (column[row] / size) as f32);
            Ok(())
        })?;
        Ok(Self { n_rows, values })
    }

    /// On some distinct, sorted rows.
    pub fn on(&self, rows: &[usize]) -> Result<Cow<'_, Self>> {
        if rows.len() == self.n_rows {
            return Ok(Cow::Borrowed(self));
        }
        let columns = self.values.chunks(self.n_rows);
        let mut values = reserved(columns.len() * rows.len(), "A copy of the inputs")?;
        columns.for_each(|column| values.extend(rows.iter().map(|&row| column[row])));
        Ok(Cow::Owned(Self { n_rows: rows.len(), values }))
    }

    /// `out[:] = prod(atoms[rows]) ** power`
    pub fn product(
        &self,
        mut atoms: impl Iterator<Item = u32>,
        rows: &Range<usize>,
        power: Power,
        out: &mut [f32],
    ) {
        let column = |atom: u32| &self.values[atom as usize * self.n_rows..][rows.clone()];
        match atoms.next() {
            Some(first) => out.copy_from_slice(column(first)),
            None => out.fill(1.0),
        }
        atoms.for_each(|atom| multiply(out, column(atom)));
        if power == Power::Square {
            let square = |z: f32| if z == 0.0 { 0.0 } else { (z * z).max(LEAST_SQUARE) };
            vectorised(
                #[inline(always)]
                || out.iter_mut().for_each(|z| *z = square(*z)),
            );
        }
    }
}

fn multiply(out: &mut [f32], factors: &[f32]) {
    vectorised(
        #[inline(always)]
        || out.iter_mut().zip(factors).for_each(|(out, factor)| *out *= factor),
    );
}

/// `weights @ column ** 2`
pub(super) fn weighted_square(column: &[f32], weights: &[f32]) -> f32 {
    vectorised(
        #[inline(always)]
        || {
            let ((wide, rest), (wide_weights, rest_weights)) =
                (column.as_chunks::<64>(), weights.as_chunks::<64>());
            let mut sums = [0.0; 64];
            for (z, w) in wide.iter().zip(wide_weights) {
                (0..64).for_each(|k| sums[k] += w[k] * z[k] * z[k]);
            }
            sums.iter_mut().zip(rest).zip(rest_weights).for_each(|((sum, z), w)| *sum += w * z * z);
            sums.iter().sum()
        },
    )
}

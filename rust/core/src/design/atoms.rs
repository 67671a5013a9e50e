//! Atoms: the stored columns whose products are the terms. They are borrowed from the caller.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::OnceLock;

use super::Column;
use super::coded::{CodedAtom, CodedColumn};
use crate::Result;
use crate::error::ensure;
use crate::linalg::vectorised;
use crate::runtime::memory::require;
use crate::runtime::{self, pieces, task_size};

const ROWS_AT_ONCE: usize = 128;

#[derive(Clone, Copy)]
pub enum Values<'a> {
    Single(&'a [f32]),
    Double(&'a [f64]),
}

/// Evaluates `$body` with `$slice` bound to the values in their own precision.
macro_rules! with_values {
    ($values:expr, $slice:ident => $body:expr) => {
        match $values {
            $crate::design::Values::Single($slice) => $body,
            $crate::design::Values::Double($slice) => $body,
        }
    };
}
pub(super) use with_values;

#[inline(always)]
pub(super) fn widen(value: impl Into<f64>) -> f64 {
    value.into()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    ByRow,
    ByColumn,
}

/// A contiguous matrix of dense atoms.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub values: Values<'a>,
    pub n_columns: usize,
    pub order: Order,
}

impl Block<'_> {
    pub fn size(&self) -> usize {
        with_values!(self.values, values => values.len())
    }
}

/// Sparse atoms in compressed columns, with each column's rows strictly increasing.
#[derive(Clone, Copy, Default)]
pub struct SparseColumns<'a> {
    pub starts: &'a [i64],
    pub rows: &'a [u32],
    pub values: &'a [f64],
}

#[derive(Clone, Default)]
pub struct Nonzeros<'a> {
    pub rows: Cow<'a, [u32]>,
    pub values: Cow<'a, [f64]>,
}

impl<'a> Nonzeros<'a> {
    pub(super) fn borrowed((rows, values): (&'a [u32], &'a [f64])) -> Self {
        Self { rows: rows.into(), values: values.into() }
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, f64)> + '_ {
        self.rows.iter().map(|&row| row as usize).zip(self.values.iter().copied())
    }

    /// The product of two sparse columns, at the cost of the shorter one.
    pub(super) fn times(&self, other: &Nonzeros) -> Nonzeros<'static> {
        if self.rows.len() > other.rows.len() {
            return other.times(self);
        }
        let (mut rows, mut values, mut at) = (Vec::new(), Vec::new(), 0);
        for (&row, value) in self.rows.iter().zip(self.values.iter()) {
            at += gallop(&other.rows[at..], row);
            if other.rows.get(at) == Some(&row) {
                rows.push(row);
                values.push(value * other.values[at]);
            }
        }
        Nonzeros { rows: rows.into(), values: values.into() }
    }
}

/// How many of the sorted `rows` are below `row`; quick when that is few.
pub(super) fn gallop(rows: &[u32], row: u32) -> usize {
    let mut reach = 1;
    while rows.get(reach).is_some_and(|&ahead| ahead < row) {
        reach *= 2;
    }
    rows[..rows.len().min(reach)].partition_point(|&ahead| ahead < row)
}

/// Dense atoms come first, block by block; sparse ones follow, and then coded ones.
pub struct Atoms<'a> {
    pub(super) n_rows: usize,
    pub(super) blocks: Vec<Block<'a>>,
    /// The block and column of each dense atom.
    pub(super) places: Vec<(u32, u32)>,
    /// Contiguous copies of the columns that are read again and again, where a block has none.
    copies: Vec<OnceLock<Box<[f64]>>>,
    sparse: SparseColumns<'a>,
    pub(super) coded: Vec<CodedAtom<'a>>,
}

impl<'a> Atoms<'a> {
    pub fn new(n_rows: usize, blocks: Vec<Block<'a>>, sparse: SparseColumns<'a>) -> Result<Self> {
        ensure(u32::try_from(n_rows).is_ok(), "a design has at most 2^32 - 1 rows")?;
        let mut places = Vec::new();
        for (index, block) in blocks.iter().enumerate() {
            ensure(block.size() == n_rows * block.n_columns, "a dense block has the wrong shape")?;
            places.extend((0..block.n_columns as u32).map(|column| (index as u32, column)));
        }
        let well_formed = sparse.starts.windows(2).all(|ends| {
            sparse.rows.get(ends[0] as usize..ends[1] as usize).is_some_and(|rows| {
                let pairs = rows.iter().zip(rows.iter().skip(1));
                pairs.fold(true, |sorted, (a, b)| sorted & (a < b))
                    && rows.last().is_none_or(|&row| (row as usize) < n_rows)
            })
        });
        ensure(well_formed && sparse.rows.len() == sparse.values.len(), "malformed sparse atoms")?;
        let copies = vec![OnceLock::new(); places.len()];
        Ok(Self { n_rows, blocks, places, copies, sparse, coded: Vec::new() })
    }

    pub fn with_coded(self, columns: &[CodedColumn<'a>]) -> Result<Self> {
        Ok(Self { coded: CodedAtom::all_of(columns, self.n_rows)?, ..self })
    }

    #[inline(always)]
    pub(super) fn first_coded(&self) -> usize {
        self.n_dense() + self.n_sparse()
    }

    pub(super) fn n_dense(&self) -> usize {
        self.places.len()
    }

    pub(super) fn n_sparse(&self) -> usize {
        self.sparse.starts.len().saturating_sub(1)
    }

    /// A dense atom's values, where its first one lies in them, and the step between its rows.
    pub(super) fn locate(&self, atom: u32) -> (Values<'_>, usize, usize) {
        let (block, column) = self.places[atom as usize];
        let block = self.blocks[block as usize];
        match (block.order, self.copies[atom as usize].get()) {
            (Order::ByRow, Some(copy)) => (Values::Double(copy), 0, 1),
            (Order::ByRow, None) => (block.values, column as usize, block.n_columns),
            (Order::ByColumn, _) => (block.values, column as usize * self.n_rows, 1),
        }
    }

    /// A dense atom as one slice, copied on first use if it is not stored as one.
    pub(super) fn dense(&self, atom: u32) -> &[f64] {
        match self.locate(atom) {
            (Values::Double(values), first, 1) => &values[first..][..self.n_rows],
            _ => self.copies[atom as usize].get_or_init(|| self.copied(&[atom]).remove(0)),
        }
    }

    /// A few rows of all at a time, since rows may be stored together.
    fn copied(&self, atoms: &[u32]) -> Vec<Box<[f64]>> {
        let mut copies: Vec<Box<[f64]>> =
            atoms.iter().map(|_| vec![0.0; self.n_rows].into()).collect();
        for rows in pieces(self.n_rows, ROWS_AT_ONCE) {
            for (&atom, copy) in atoms.iter().zip(&mut copies) {
                self.read(atom, rows.clone(), &mut copy[rows.clone()], |_, value| value);
            }
        }
        copies
    }

    /// Makes in parallel the copies that [`Self::dense`] would make of these atoms.
    pub(super) fn copy(&self, mut atoms: Vec<u32>) -> Result<()> {
        atoms.retain(|&atom| self.needs_copy(atom));
        atoms.sort_unstable();
        atoms.dedup();
        require(8 * self.n_rows * atoms.len(), "Copies of the columns in use")?;
        let size = task_size(16 * self.n_rows).max(atoms.len().div_ceil(8).min(8));
        runtime::map(atoms.chunks(size), |atoms| {
            for (&atom, copy) in atoms.iter().zip(self.copied(atoms)) {
                self.copies[atom as usize].get_or_init(|| copy);
            }
            Ok(())
        })?;
        Ok(())
    }

    pub(super) fn needs_copy(&self, atom: u32) -> bool {
        !matches!(self.locate(atom), (Values::Double(_), _, 1))
            && self.copies[atom as usize].get().is_none()
    }

    pub(super) fn column(&self, atom: u32) -> Column<'_> {
        if (atom as usize) < self.n_dense() {
            return Column::Dense([self.dense(atom)].into_iter().collect());
        }
        let (rows, values) = self.sparse(atom);
        Column::Sparse { rows, values }
    }

    /// `out[:] = merge(out, atom[rows])`, with no lasting copy.
    pub(super) fn read(
        &self,
        atom: u32,
        rows: Range<usize>,
        out: &mut [f64],
        merge: impl Fn(f64, f64) -> f64,
    ) {
        if let Some(place) = (atom as usize).checked_sub(self.first_coded()) {
            return self.coded[place].read(rows, out, merge);
        }
        match self.locate(atom) {
            (values, first, 1) => with_values!(values, values => vectorised(
                #[inline(always)]
                || {
                    for (out, &value) in out.iter_mut().zip(&values[first..][rows]) {
                        *out = merge(*out, widen(value));
                    }
                }
            )),
            _ => self.gather(atom, rows, out, merge),
        }
    }

    /// As [`Self::read`], for any rows.
    pub(super) fn gather(
        &self,
        atom: u32,
        rows: impl Iterator<Item = usize>,
        out: &mut [f64],
        merge: impl Fn(f64, f64) -> f64,
    ) {
        if let Some(place) = (atom as usize).checked_sub(self.first_coded()) {
            let atom = &self.coded[place];
            return out
                .iter_mut()
                .zip(rows)
                .for_each(|(out, row)| *out = merge(*out, atom.at(row)));
        }
        let (values, first, step) = self.locate(atom);
        with_values!(values, values => {
            for (out, row) in out.iter_mut().zip(rows) {
                *out = merge(*out, widen(values[first + row * step]));
            }
        });
    }

    pub(super) fn sparse(&self, atom: u32) -> (&'a [u32], &'a [f64]) {
        let ends = &self.sparse.starts[atom as usize - self.n_dense()..];
        let span = ends[0] as usize..ends[1] as usize;
        (&self.sparse.rows[span.clone()], &self.sparse.values[span])
    }

    /// Splits sorted atoms into the dense ones and the sparse ones.
    pub(super) fn split<'t>(&self, atoms: &'t [u32]) -> (&'t [u32], &'t [u32]) {
        atoms.split_at(atoms.partition_point(|&atom| (atom as usize) < self.n_dense()))
    }

    /// The product of sorted atoms, at least one of them sparse.
    pub(super) fn nonzeros(&self, atoms: &[u32]) -> Nonzeros<'a> {
        let (dense, sparse) = self.split(atoms);
        let columns = sparse.iter().map(|&atom| Nonzeros::borrowed(self.sparse(atom)));
        let mut product = columns.reduce(|product, next| product.times(&next)).unwrap_or_default();
        for &atom in dense {
            let rows = product.rows.iter().map(|&row| row as usize);
            self.gather(atom, rows, product.values.to_mut(), |value, factor| value * factor);
        }
        product
    }

    /// `out[:] = product of the dense atoms on these rows`
    pub(super) fn product(&self, atoms: &[u32], rows: Range<usize>, out: &mut [f64]) {
        self.read(atoms[0], rows.clone(), out, |_, value| value);
        for &atom in &atoms[1..] {
            self.read(atom, rows.clone(), out, |product, value| product * value);
        }
    }
}

//! Writes out the halves of dense products, a block of rows at a time, for their scan.

use std::ops::Range;

use super::Design;
use crate::linalg::cross::Real;
use crate::linalg::vector::update;
use crate::linalg::{Wide, vectorised};

/// A few columns this long fit in the nearest cache, and spread over all its sets.
const MOST_LINES: usize = 63;

/// The rows, cut into blocks of equal height.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    pub count: usize,
    /// The cache lines that one column of a block takes.
    pub lines: usize,
    height: usize,
    n_rows: usize,
}

impl Blocks {
    pub fn of<T: Real>(design: &Design) -> Self {
        let (n_rows, per_line) = (design.n_rows(), size_of::<Wide>() / size_of::<T>());
        let lines = n_rows.div_ceil(n_rows.div_ceil(MOST_LINES * per_line) * per_line);
        let height = lines * per_line;
        Self { count: n_rows.div_ceil(height), lines, height, n_rows }
    }

    pub fn rows(&self, block: usize) -> Range<usize> {
        block * self.height..self.n_rows.min((block + 1) * self.height)
    }
}

pub(super) struct Halves<'a> {
    pub design: &'a Design<'a>,
    pub squared: bool,
}

impl Halves<'_> {
    /// Fills each of `columns` with a half on `rows`, times any `weights`, and then with zeros.
    pub fn write<'c, T: Real>(
        &self,
        halves: &[Vec<u32>],
        rows: Range<usize>,
        weights: Option<&[f64]>,
        columns: impl Iterator<Item = &'c mut [Wide]>,
    ) {
        let mut scratch = Vec::new();
        for (column, atoms) in columns.zip(halves) {
            let values = self.evaluate(atoms, rows.clone(), &mut scratch);
            let (out, padding) = bytemuck::cast_slice_mut::<_, T>(column).split_at_mut(rows.len());
            bytemuck::fill_zeroes(padding);
            let pairs = out.iter_mut().zip(values);
            vectorised(
                #[inline(always)]
                || match weights {
                    None => pairs.for_each(|(out, &value)| *out = T::narrow(value)),
                    Some(weights) => {
                        for ((out, value), weight) in pairs.zip(&weights[rows.clone()]) {
                            *out = T::narrow(value * weight);
                        }
                    }
                },
            );
        }
    }

    fn evaluate<'s>(
        &'s self,
        atoms: &[u32],
        rows: Range<usize>,
        out: &'s mut Vec<f64>,
    ) -> &'s [f64] {
        let of_atom = |atom: u32| &self.design.atoms.dense(atom)[rows.clone()];
        if let ([atom], false) = (atoms, self.squared) {
            return of_atom(*atom);
        }
        out.resize(rows.len(), 0.0);
        let first = of_atom(atoms[0]);
        match atoms {
            [_, second, ..] => update(out, [first, of_atom(*second)], |_, [a, b]| a * b),
            _ => update(out, [first], |_, [value]| value * value),
        }
        for &atom in atoms.iter().skip(2) {
            update(out, [of_atom(atom)], |product, [value]| product * value);
        }
        if self.squared && atoms.len() > 1 {
            update(out, [], |value, []| value * value);
        }
        out
    }
}

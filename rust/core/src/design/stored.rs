//! The scan of dense terms that are read one by one: stored columns, and scattered products.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::atoms::{Values, with_values};
use super::rough::{self, RoughColumn};
use super::scan::{Pass, place};
use super::{Centred, Column, Design, NO_ATOM, Order, cross};
use crate::Result;
use crate::linalg::vector::add_scaled;
use crate::linalg::{scan_columns, scan_rows};
use crate::runtime::memory::require;
use crate::runtime::{self, pieces};

const TILE_WIDTH: usize = 2048;
const TILE_SIZE: usize = 1 << 18;
/// A shorter tile of a row-major block would spend its time on its sums.
const LEAST_TILE_HEIGHT: usize = 512;
/// The rows of the vectors that stay in cache while columns pass.
const TILE_HEIGHT: usize = 4096;
/// Fewer doubles than this stay in cache anyway, and more would take too much memory to copy.
const COPIED_VALUES: Range<usize> = 1 << 20..1 << 26;
const COPIED_AT_ONCE: usize = 32;

/// Some stored terms, and their rough copies once a scan has made those.
type Copied = (Vec<usize>, OnceLock<Vec<Arc<RoughColumn>>>);

pub(super) struct StoredTerms {
    by_row: Vec<RowBlock>,
    by_column: Vec<u32>,
    products: Vec<u32>,
    /// All stored terms, if rough scans of them pay.
    copied: Vec<Copied>,
}

/// A row-major block, enough of whose columns are terms to read it whole.
struct RowBlock {
    block: usize,
    /// The term of each column, or `NO_ATOM`.
    terms: Vec<u32>,
    shifts: Vec<f64>,
}

impl StoredTerms {
    pub fn new(design: &Design, terms: Vec<u32>, products: Vec<u32>, shifts: &mut [f64]) -> Self {
        let blocks = &design.atoms.blocks;
        let mut in_block: Vec<Vec<u32>> = vec![Vec::new(); blocks.len()];
        let mut by_column = Vec::new();
        let is_double = blocks.iter().all(|block| matches!(block.values, Values::Double(_)));
        let pays = is_double && COPIED_VALUES.contains(&(terms.len() * design.n_rows()));
        let listed = |some: &[u32]| (some.iter().map(|&k| k as usize).collect(), OnceLock::new());
        let copied = terms.chunks(COPIED_AT_ONCE).filter(|_| pays).map(listed).collect();
        for term in terms {
            let atom = design.atoms_of(term as usize)[0];
            shifts[term as usize] = design.typical_value(term as usize);
            let (block, column) = design.atoms.places[atom as usize];
            let (layout, owners) = (blocks[block as usize], &mut in_block[block as usize]);
            if layout.order == Order::ByRow && layout.n_columns > 1 {
                owners.resize(layout.n_columns, NO_ATOM);
                if owners[column as usize] == NO_ATOM {
                    owners[column as usize] = term;
                    continue;
                }
            }
            by_column.push(term);
        }
        let mut by_row = Vec::new();
        for (block, terms) in in_block.into_iter().enumerate().filter(|pair| !pair.1.is_empty()) {
            let used = terms.iter().filter(|&&term| term != NO_ATOM);
            if used.clone().count() * 16 < terms.len() {
                by_column.extend(used);
            } else {
                let shift = |&term: &u32| shifts.get(term as usize).copied().unwrap_or(0.0);
                by_row.push(RowBlock { block, shifts: terms.iter().map(shift).collect(), terms });
            }
        }
        Self { by_row, by_column, products, copied }
    }

    pub fn has_rough_scan(&self) -> bool {
        !self.copied.is_empty()
    }

    /// Returns whether there was room for the copies, and all were in range.
    fn scan_copies(
        &self,
        design: &Design,
        vectors: &[&[f64]],
        out: &mut [Vec<f64>],
    ) -> Result<bool> {
        let missing = Vec::from_iter(self.copied.iter().filter(|own| own.1.get().is_none()));
        let bytes = 4 * COPIED_AT_ONCE * design.n_rows();
        if !self.has_rough_scan() || require(missing.len() * bytes, "").is_err() {
            return Ok(false);
        }
        runtime::map(missing, |(terms, own)| Ok(own.get_or_init(|| design.rough_copies(terms))))?;
        let copies = self.copied.iter().filter_map(|own| own.1.get()).flatten();
        let copies: Vec<&RoughColumn> = copies.map(|own| &**own).collect();
        if !copies.iter().all(|copy| copy.is_in_range()) {
            return Ok(false);
        }
        for (out, sums) in out.iter_mut().zip(rough::cross(&copies, vectors)?.row_iter()) {
            let terms = self.copied.iter().flat_map(|own| &own.0);
            terms.zip(sums.iter()).for_each(|(&term, &sum)| out[term] = sum);
        }
        Ok(true)
    }

    pub fn scan(
        &self,
        design: &Design,
        vectors: &[&[f64]],
        pass: Pass,
        out: &mut [Vec<f64>],
    ) -> Result<()> {
        let squared = pass == Pass::Squares;
        if pass != Pass::Rough || !self.scan_copies(design, vectors, out)? {
            for block in &self.by_row {
                block.scan(design, vectors, squared, out)?;
            }
            self.scan_by_column(design, vectors, squared, out)?;
        }
        let column = |&term: &u32| {
            let atoms = design.atoms_of(term as usize).iter().map(|&atom| design.atoms.dense(atom));
            let factors = atoms.clone().chain(atoms.filter(|_| squared));
            Centred { column: Column::Dense(factors.collect()), centre: 0.0 }
        };
        let columns: Vec<Centred> = self.products.iter().map(column).collect();
        let sums = cross(&columns.iter().collect::<Vec<_>>(), vectors)?;
        for (out, sums) in out.iter_mut().zip(sums.row_iter()) {
            place(out, &self.products, sums.iter().copied());
        }
        Ok(())
    }

    fn scan_by_column(
        &self,
        design: &Design,
        vectors: &[&[f64]],
        squared: bool,
        out: &mut [Vec<f64>],
    ) -> Result<()> {
        let (n_rows, shifts) = (design.n_rows(), design.shifts());
        let width = (TILE_SIZE / n_rows).max(8).next_multiple_of(4);
        let results = runtime::map(self.by_column.chunks(width), |terms| {
            // Each precision has a kernel of its own.
            let (mut singles, mut doubles, mut order) =
                (Vec::new(), Vec::new(), [Vec::new(), Vec::new()]);
            for &term in terms {
                let (atom, shift) = (design.atoms_of(term as usize)[0], shifts[term as usize]);
                if let (Values::Single(values), first, 1) = design.atoms.locate(atom) {
                    singles.push((&values[first..][..n_rows], shift));
                    order[0].push(term);
                } else {
                    doubles.push((design.atoms.dense(atom), shift));
                    order[1].push(term);
                }
            }
            let sums =
                [sum_columns(&singles, vectors, squared), sum_columns(&doubles, vectors, squared)];
            Ok((order.concat(), sums.concat()))
        })?;
        for (terms, sums) in results {
            for (vector, out) in out.iter_mut().enumerate() {
                place(out, &terms, sums.iter().copied().skip(vector).step_by(vectors.len()));
            }
        }
        Ok(())
    }
}

/// [`scan_columns`], a tile of rows at a time.
fn sum_columns<T: Copy + Into<f64>>(
    columns: &[(&[T], f64)],
    vectors: &[&[f64]],
    squared: bool,
) -> Vec<f64> {
    let mut sums = vec![0.0; columns.len() * vectors.len()];
    for rows in pieces(vectors[0].len(), TILE_HEIGHT).filter(|_| !columns.is_empty()) {
        let columns: Vec<_> =
            columns.iter().map(|&(column, shift)| (&column[rows.clone()], shift)).collect();
        let vectors: Vec<_> = vectors.iter().map(|vector| &vector[rows.clone()]).collect();
        add_scaled(&mut sums, 1.0, &scan_columns(&columns, &vectors, squared));
    }
    sums
}

impl RowBlock {
    fn scan(
        &self,
        design: &Design,
        vectors: &[&[f64]],
        squared: bool,
        out: &mut [Vec<f64>],
    ) -> Result<()> {
        let block = design.atoms.blocks[self.block];
        let height = (TILE_SIZE / block.n_columns.min(TILE_WIDTH))
            .max(design.n_rows() / 32)
            .max(LEAST_TILE_HEIGHT);
        let strips = runtime::map(pieces(block.n_columns, TILE_WIDTH), |columns| {
            let tiles = runtime::map(pieces(design.n_rows(), height), |rows| {
                let first = rows.start * block.n_columns + columns.start;
                let parts: Vec<&[f64]> = vectors.iter().map(|v| &v[rows.clone()]).collect();
                let shifts = &self.shifts[columns.clone()];
                Ok(with_values!(block.values, values => {
                    scan_rows((&values[first..], block.n_columns), shifts, &parts, squared)
                }))
            })?;
            let total = tiles.into_iter().reduce(|mut total, tile| {
                total.iter_mut().zip(&tile).for_each(|(total, tile)| add_scaled(total, 1.0, tile));
                total
            });
            Ok((columns, total.unwrap_or_default()))
        })?;
        for (columns, sums) in strips {
            for (out, sums) in out.iter_mut().zip(sums) {
                let owned =
                    self.terms[columns.clone()].iter().zip(sums).filter(|e| *e.0 != NO_ATOM);
                owned.for_each(|(&term, sum)| out[term as usize] = sum);
            }
        }
        Ok(())
    }
}

impl Design<'_> {
    /// A dense term's median on three rows: near its mean where that matters, and deaf to an outlier.
    pub(super) fn typical_value(&self, term: usize) -> f64 {
        let (n_rows, mut values) = (self.n_rows(), [1.0_f64; 3]);
        let rows = [n_rows / 7, n_rows / 2, n_rows * 5 / 6].into_iter().take(3 * n_rows);
        for &atom in self.atoms_of(term) {
            self.atoms.gather(atom, rows.clone(), &mut values, |product, value| product * value);
        }
        let [a, b, c] = values;
        a.max(b).min(a.min(b).max(c))
    }
}

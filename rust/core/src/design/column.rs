//! Operations on a list of columns, such as a working set. Dense products are formed a few hundred
//! rows at a time, so that their atoms stay in cache.

use std::ops::Range;
use std::sync::Arc;

use faer::{Mat, MatRef};
use smallvec::SmallVec;

use super::coded::{Coded, Surfaces};
use super::histograms::sums_of;
use super::rough::{self, RoughColumn};
use super::several::cross_few;
use crate::Result;
use crate::linalg::vector::{self, centred_dot, gather_dot, scatter_add, update};
use crate::linalg::{Lanes, Wide, add_product, vectorised};
use crate::runtime::{self, pieces, task_size};

const ROWS_AT_ONCE: usize = 512;
const COLUMNS_AT_ONCE: usize = 48;
/// With fewer vectors than this, a matrix product would not earn its packing.
const VECTORS_FOR_PRODUCT: usize = 13;
/// Against many vectors, a histogram costs as much as this many terms of a matrix product.
const TERMS_PER_HISTOGRAM: usize = 3;

#[derive(Clone)]
pub enum Column<'a> {
    /// The product of these atoms.
    Dense(SmallVec<[&'a [f64]; 2]>),
    Sparse {
        rows: &'a [u32],
        values: &'a [f64],
    },
    Coded(Coded<'a>),
    Rough(Arc<RoughColumn>),
}

/// `column - centre`
#[derive(Clone)]
pub struct Centred<'a> {
    pub column: Column<'a>,
    pub centre: f64,
}

/// A dense column on some rows, as one slice or as a product of two.
enum Part<'a> {
    Plain(&'a [f64]),
    Pair(&'a [f64], &'a [f64]),
}

impl<'a> Part<'a> {
    #[inline]
    fn of(atoms: &[&'a [f64]], rows: Range<usize>, scratch: &'a mut Vec<f64>) -> Self {
        match atoms {
            [only] => Self::Plain(&only[rows]),
            [a, b] => Self::Pair(&a[rows.clone()], &b[rows]),
            [a, b, middle @ .., last] => {
                scratch.resize(rows.len(), 0.0);
                update(scratch, [&a[rows.clone()], &b[rows.clone()]], |_, [a, b]| a * b);
                middle.iter().for_each(|atom| vector::multiply(scratch, &atom[rows.clone()]));
                Self::Pair(scratch, &last[rows])
            }
            [] => unreachable!("a term has an atom"),
        }
    }

    /// `out[:] = merge(out, self)`
    #[inline(always)]
    fn merge_into(&self, out: &mut [f64], merge: impl Fn(f64, f64) -> f64) {
        match *self {
            Self::Plain(a) => update(out, [a], move |out, [a]| merge(out, a)),
            Self::Pair(a, b) => update(out, [a, b], move |out, [a, b]| merge(out, a * b)),
        }
    }

    fn centred_dot(&self, centre: f64, vector: &[f64]) -> f64 {
        match *self {
            Self::Plain(a) => centred_dot([a], centre, vector),
            Self::Pair(a, b) => centred_dot([a, b], centre, vector),
        }
    }
}

impl Column<'_> {
    /// Under `weights`, which sum to 1.
    pub fn mean(&self, weights: &[f64]) -> f64 {
        match self {
            Self::Sparse { rows, values } => gather_dot(rows, values, weights),
            Self::Dense(atoms) => {
                let mut scratch = Vec::new();
                let whole = Part::of(atoms, 0..weights.len(), &mut scratch);
                let first = whole.centred_dot(0.0, weights);
                first + whole.centred_dot(first, weights)
            }
            Self::Coded(term) => coded_dot(term, weights),
            Self::Rough(_) => unreachable!("a copy is made of a centred column"),
        }
    }
}

impl Centred<'_> {
    /// `out[:] = self`
    pub fn fill(&self, out: &mut [f64]) {
        match &self.column {
            Column::Sparse { rows, values } => {
                out.fill(-self.centre);
                scatter_add(out, 1.0, rows, values);
            }
            _ => self.fill_dense(0..out.len(), out, &mut Vec::new()),
        }
    }

    pub(super) fn fill_dense(&self, rows: Range<usize>, out: &mut [f64], scratch: &mut Vec<f64>) {
        let centre = self.centre;
        match &self.column {
            Column::Dense(atoms) => {
                Part::of(atoms, rows, scratch).merge_into(out, move |_, value| value - centre);
            }
            Column::Coded(Coded(only, None)) => only.read(rows, out, move |_, a| a - centre),
            Column::Coded(Coded(first, Some(second))) => {
                first.read(rows.clone(), out, |_, a| a);
                second.read(rows, out, move |a, b| a * b - centre);
            }
            Column::Rough(copy) => {
                let pairs = out.iter_mut().zip(&copy.values()[rows]);
                vectorised(
                    #[inline(always)]
                    move || pairs.for_each(|(out, &value)| *out = f64::from(value) - centre),
                );
            }
            Column::Sparse { .. } => {}
        }
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self.column, Column::Sparse { .. })
    }

    /// How many numbers an operation on this column reads.
    pub fn length(&self) -> usize {
        match &self.column {
            Column::Dense(atoms) => atoms[0].len(),
            Column::Sparse { rows, .. } => rows.len(),
            Column::Coded(term) => term.0.codes.len(),
            Column::Rough(copy) => copy.values().len(),
        }
    }
}

fn coded_dot(term: &Coded, vector: &[f64]) -> f64 {
    let mut buffer = [0.0; ROWS_AT_ONCE];
    let of_block = |rows: Range<usize>| {
        term.fill(rows.clone(), &mut buffer[..rows.len()]);
        vector::dot(&buffer[..rows.len()], &vector[rows])
    };
    pieces(vector.len(), ROWS_AT_ONCE).map(of_block).sum()
}

/// The slots and terms of the coded columns of which at least `fewest` gain from a histogram.
fn by_histogram<'a, 'c: 'a>(
    columns: impl Iterator<Item = &'a Centred<'c>>,
    fewest: usize,
) -> (Vec<usize>, Vec<Coded<'c>>) {
    let coded = |(slot, centred): (usize, &Centred<'c>)| match centred.column {
        Column::Coded(term) => Some((slot, term)),
        _ => None,
    };
    let mut all: Vec<_> = columns.enumerate().filter_map(coded).collect();
    all.sort_unstable_by_key(|(slot, term)| (term.key(), *slot));
    let gains = |alike: &&[(usize, Coded)]| {
        alike.len() >= fewest && alike[0].1.prefers_cells(alike.len(), alike[0].1.0.codes.len())
    };
    all.chunk_by(|a, b| a.1.key() == b.1.key()).filter(gains).flatten().copied().unzip()
}

fn rough_copies<'a, 'c: 'a>(
    columns: impl Iterator<Item = &'a Centred<'c>>,
) -> (Vec<usize>, Vec<&'a RoughColumn>) {
    let copy = |(slot, centred): (usize, &'a Centred)| match &centred.column {
        Column::Rough(copy) => Some((slot, &**copy)),
        _ => None,
    };
    columns.enumerate().filter_map(copy).unzip()
}

/// Products share their atoms, and gain from short blocks. Stored columns stream best in long ones.
fn block_height(columns: &[Centred]) -> usize {
    let is_product =
        |centred: &&Centred| matches!(&centred.column, Column::Dense(atoms) if atoms.len() > 1);
    if columns.iter().filter(is_product).count() * 2 > columns.len() {
        ROWS_AT_ONCE
    } else {
        4 * ROWS_AT_ONCE
    }
}

/// `out += columns @ coefs`
pub fn add_combination(columns: &[Centred], coefs: &[f64], out: &mut [f64]) -> Result<()> {
    let (mut stored, mut products) = (Vec::with_capacity(coefs.len()), Vec::new());
    let (mut constant, mut coded, mut copies) = (0.0, Vec::new(), Vec::new());
    for (centred, &coef) in columns.iter().zip(coefs).filter(|pair| *pair.1 != 0.0) {
        match &centred.column {
            Column::Dense(atoms) if atoms.len() == 1 => stored.push((atoms, centred.centre, coef)),
            Column::Dense(atoms) => products.push((atoms, centred.centre, coef)),
            Column::Sparse { rows, values } => {
                scatter_add(out, coef, rows, values);
                constant -= coef * centred.centre;
            }
            Column::Coded(term) => {
                coded.push((*term, coef));
                constant -= coef * centred.centre;
            }
            Column::Rough(copy) => {
                copies.push((&**copy, coef));
                constant -= coef * centred.centre;
            }
        }
    }
    let (height, surfaces) = (block_height(columns), Surfaces::new(coded, out.len()));
    let cost = stored.len() + products.len() + copies.len() / 2 + surfaces.cost();
    let size = task_size(cost).next_multiple_of(height);
    runtime::map(out.chunks_mut(size).enumerate(), |(task, out)| {
        let mut scratch = Vec::new();
        for (block, out) in out.chunks_mut(height).enumerate() {
            let start = task * size + block * height;
            update(out, [], move |out, []| out + constant);
            surfaces.add_to(start..start + out.len(), out, &mut scratch);
            rough::add_combination(&copies, start, out);
            // Four streams at a time draw more from memory than one.
            for &[a, b, c, d] in stored.as_chunks().0 {
                let parts = [a, b, c, d].map(|(atoms, ..)| &atoms[0][start..]);
                update(out, parts, move |out, [w, x, y, z]| {
                    out + ((a.2 * (w - a.1) + b.2 * (x - b.1))
                        + (c.2 * (y - c.1) + d.2 * (z - d.1)))
                });
            }
            for &(atoms, centre, coef) in stored.as_chunks::<4>().1.iter().chain(&products) {
                let part = Part::of(atoms, start..start + out.len(), &mut scratch);
                part.merge_into(out, move |out, value| out + coef * (value - centre));
            }
        }
        Ok(())
    })?;
    Ok(())
}

/// `columns.T @ vector`, given `total = vector.sum()`.
pub fn dots(columns: &[Centred], vector: &[f64], total: f64) -> Result<Vec<f64>> {
    let (mut out, mut dense) = (vec![0.0; columns.len()], Vec::with_capacity(columns.len()));
    let ((slots, terms), mut is_done) = (by_histogram(columns.iter(), 2), vec![false; out.len()]);
    for (&slot, sum) in slots.iter().zip(sums_of(&terms, vector)?) {
        (out[slot], is_done[slot]) = (sum - columns[slot].centre * total, true);
    }
    let (slots, copies) = rough_copies(columns.iter());
    for (&slot, sum) in slots.iter().zip(rough::cross(&copies, &[vector])?.row(0).iter()) {
        out[slot] = sum - columns[slot].centre * total;
    }
    for (slot, centred) in columns.iter().enumerate().filter(|e| !is_done[e.0]) {
        match &centred.column {
            Column::Rough(_) => {}
            Column::Coded(term) => out[slot] = coded_dot(term, vector) - centred.centre * total,
            Column::Dense(atoms) => dense.push((slot, atoms, centred.centre)),
            Column::Sparse { rows, values } => {
                out[slot] = gather_dot(rows, values, vector) - centred.centre * total;
            }
        }
    }
    if dense.is_empty() {
        return Ok(out);
    }
    let height = block_height(columns);
    let size = task_size(dense.len()).next_multiple_of(height);
    // Backwards, because the columns that `combine` read last are the likeliest to be in cache.
    let partial = runtime::map(pieces(vector.len(), size), |task| {
        let (mut sums, mut scratch) = (vec![0.0; dense.len()], Vec::new());
        for block in pieces(task.len(), height) {
            let rows = task.start + block.start..task.start + block.end;
            for (sum, &(_, atoms, centre)) in sums.iter_mut().zip(&dense).rev() {
                let part = Part::of(atoms, rows.clone(), &mut scratch);
                *sum += part.centred_dot(centre, &vector[rows.clone()]);
            }
        }
        Ok(sums)
    })?;
    for sums in partial {
        dense.iter().zip(sums).for_each(|(&(slot, ..), sum)| out[slot] += sum);
    }
    Ok(out)
}

/// `vectors @ columns`
pub fn cross(columns: &[&Centred], vectors: &[&[f64]]) -> Result<Mat<f64>> {
    let mut out = Mat::zeros(vectors.len(), columns.len());
    let (slots, terms) = by_histogram(columns.iter().copied(), TERMS_PER_HISTOGRAM);
    let (mut is_left, mut rows) = (vec![true; columns.len()], Vec::new());
    slots.iter().for_each(|&slot| is_left[slot] = false);
    let (copied, copies) = rough_copies(columns.iter().copied());
    let totals: Vec<f64> = vectors.iter().map(|own| vector::sum(own)).collect();
    for (&slot, sums) in copied.iter().zip(rough::cross(&copies, vectors)?.col_iter()) {
        out.col_mut(slot).copy_from(sums);
        vector::add_scaled(out.col_as_slice_mut(slot), -columns[slot].centre, &totals);
        is_left[slot] = false;
    }
    for some in pieces(vectors.len(), Wide::COUNT).filter(|_| !slots.is_empty()) {
        Wide::interleave(&vectors[some.clone()], &mut rows);
        for (&slot, sums) in slots.iter().zip(sums_of(&terms, &rows)?) {
            for ((index, sum), total) in some.clone().zip(sums.0).zip(&totals[some.clone()]) {
                out[(index, slot)] = sum - columns[slot].centre * total;
            }
        }
    }
    let left = (0..columns.len()).filter(|&slot| is_left[slot]);
    let (mut singly, dense): (Vec<_>, Vec<_>) = left.partition(|&slot| columns[slot].is_sparse());
    if vectors.len() < 2 {
        singly.extend(&dense);
    } else if !dense.is_empty() {
        let kernel = if vectors.len() < VECTORS_FOR_PRODUCT { cross_few } else { cross_dense };
        let product =
            kernel(&dense.iter().map(|&slot| columns[slot]).collect::<Vec<_>>(), vectors)?;
        dense
            .iter()
            .zip(product.col_iter())
            .for_each(|(&slot, sums)| out.col_mut(slot).copy_from(sums));
    }
    if !singly.is_empty() {
        let chosen: Vec<Centred> = singly.iter().map(|&slot| columns[slot].clone()).collect();
        for (index, (vector, &total)) in vectors.iter().zip(&totals).enumerate() {
            let sums = dots(&chosen, vector, total)?;
            singly.iter().zip(sums).for_each(|(&slot, sum)| out[(index, slot)] = sum);
        }
    }
    Ok(out)
}

/// As [`cross`], for dense columns, by matrix products.
fn cross_dense(all: &[&Centred], vectors: &[&[f64]]) -> Result<Mat<f64>> {
    let n_columns = all.len();
    let (n_rows, n_vectors) = (vectors[0].len(), vectors.len());
    // Tasks split the rows as well as the columns, so that tall and wide inputs both have many.
    let height = n_rows.div_ceil(8).next_multiple_of(2 * ROWS_AT_ONCE);
    let width = task_size(height.min(n_rows)).max(4 * n_vectors).next_multiple_of(COLUMNS_AT_ONCE);
    let tiles: Vec<_> = pieces(n_rows, height)
        .flat_map(|rows| pieces(n_columns, width).map(move |columns| (rows.clone(), columns)))
        .collect();
    let partial = runtime::map(&tiles, |(tile_rows, columns)| {
        let mut sums = Mat::zeros(n_vectors, columns.len());
        let mut buffer = Mat::zeros(ROWS_AT_ONCE.min(n_rows), COLUMNS_AT_ONCE.min(columns.len()));
        let (mut scratch, mut packed) = (Vec::new(), Vec::new());
        for block in pieces(tile_rows.len(), ROWS_AT_ONCE) {
            runtime::checkpoint()?;
            let rows = tile_rows.start + block.start..tile_rows.start + block.end;
            packed.resize(rows.len() * n_vectors, 0.0);
            for (index, vector) in vectors.iter().enumerate() {
                let places = packed[index..].iter_mut().step_by(n_vectors);
                places.zip(&vector[rows.clone()]).for_each(|(place, &value)| *place = value);
            }
            for group in pieces(columns.len(), COLUMNS_AT_ONCE) {
                for (k, column) in all[columns.clone()][group.clone()].iter().enumerate() {
                    column.fill_dense(
                        rows.clone(),
                        &mut buffer.col_as_slice_mut(k)[..rows.len()],
                        &mut scratch,
                    );
                }
                add_product(
                    sums.subcols_mut(group.start, group.len()),
                    MatRef::from_column_major_slice(&packed, n_vectors, rows.len()),
                    buffer.submatrix(0, 0, rows.len(), group.len()),
                );
            }
        }
        Ok(sums)
    })?;
    let mut out = Mat::zeros(n_vectors, n_columns);
    for ((_, columns), sums) in tiles.iter().zip(partial) {
        let mut part = out.subcols_mut(columns.start, columns.len());
        part += sums;
    }
    Ok(out)
}

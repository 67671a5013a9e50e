//! Coded atoms: functions of a column's bin, which takes one byte a row. Steps, ramps and levels
//! are such. A sum of their products over one pair of columns is one table, looked up once a row.

use std::ops::Range;

use crate::error::ensure;
use crate::linalg::vector::add_scaled;
use crate::linalg::vectorised;
use crate::{Result, runtime};

pub(super) const MOST_BINS: usize = 256;
/// A look-up costs about as much as this many cells of a table.
const CELLS_PER_ROW: usize = 5;

/// Each row's bin, and for each atom in turn its value in every bin.
#[derive(Clone, Copy)]
pub struct CodedColumn<'a> {
    pub codes: &'a [u8],
    pub n_bins: usize,
    pub tables: &'a [f64],
}

/// An atom has one value before its window of bins, and one after it.
#[derive(Clone, Copy)]
pub struct CodedAtom<'a> {
    pub column: u32,
    pub codes: &'a [u8],
    pub table: &'a [f64],
    pub window: (u16, u16),
}

/// One atom, or the product of two.
#[derive(Clone, Copy)]
pub struct Coded<'a>(pub &'a CodedAtom<'a>, pub Option<&'a CodedAtom<'a>>);

impl<'a> CodedAtom<'a> {
    pub(super) fn all_of(columns: &[CodedColumn<'a>], n_rows: usize) -> Result<Vec<Self>> {
        let mut atoms = Vec::new();
        for (column, &CodedColumn { codes, n_bins, tables }) in (0..).zip(columns) {
            let is_sound = (1..=MOST_BINS).contains(&n_bins)
                && tables.len() % n_bins == 0
                && codes.len() == n_rows
                && usize::from(codes.iter().fold(0, |most, &code| most.max(code))) < n_bins;
            ensure(is_sound, "malformed coded atoms")?;
            atoms.extend(tables.chunks(n_bins).map(|table| {
                let start = table.iter().take_while(|&&value| value == table[0]).count();
                let last = table[n_bins - 1];
                let end = n_bins - table[start..].iter().rev().take_while(|&&v| v == last).count();
                Self { column, codes, table, window: (start as u16, end as u16) }
            }));
        }
        Ok(atoms)
    }

    #[inline(always)]
    pub fn ends(&self) -> (f64, f64) {
        (self.table[0], self.table[self.table.len() - 1])
    }

    #[inline(always)]
    pub fn at(&self, row: usize) -> f64 {
        self.table[usize::from(self.codes[row])]
    }

    /// `out[:] = merge(out, self[rows])`. A step or a level needs no look-up.
    #[inline(always)]
    pub fn read(&self, rows: Range<usize>, out: &mut [f64], merge: impl Fn(f64, f64) -> f64) {
        let (codes, (start, end), (low, high)) = (&self.codes[rows], self.window, self.ends());
        vectorised(
            #[inline(always)]
            || {
                let each = out.iter_mut().zip(codes);
                if end - start > 1 {
                    return each.for_each(|(out, &k)| *out = merge(*out, self.table[k as usize]));
                }
                let inside = self.table.get(usize::from(start)).copied().unwrap_or(high);
                for (out, &code) in each {
                    let rest = if u16::from(code) == start { inside } else { high };
                    *out = merge(*out, if u16::from(code) < start { low } else { rest });
                }
            },
        );
    }
}

impl Coded<'_> {
    /// The columns that it reads. Terms with the same key share a table, or a histogram.
    pub fn key(&self) -> (u32, Option<u32>) {
        (self.0.column, self.1.map(|atom| atom.column))
    }

    /// The bins of each of those columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.0.table.len(), self.1.map_or(1, |atom| atom.table.len()))
    }

    pub fn fill(&self, rows: Range<usize>, out: &mut [f64]) {
        self.0.read(rows.clone(), out, |_, value| value);
        if let Some(second) = self.1 {
            second.read(rows, out, |product, value| product * value);
        }
    }

    /// `visit(place, cell)` for each of some rows, where cells are numbered along the second column.
    #[inline(always)]
    pub fn for_cells(
        &self,
        rows: impl Iterator<Item = usize>,
        mut visit: impl FnMut(usize, usize),
    ) {
        let (first, width) = (self.0.codes, self.shape().1);
        match self.1 {
            None => rows.enumerate().for_each(|(k, row)| visit(k, usize::from(first[row]))),
            Some(second) => rows.enumerate().for_each(|(k, row)| {
                visit(k, usize::from(first[row]) * width + usize::from(second.codes[row]));
            }),
        }
    }

    /// Whether `count` terms like this are quicker through the cells than one by one on `n_rows`.
    pub fn prefers_cells(&self, count: usize, n_rows: usize) -> bool {
        let (height, width) = self.shape();
        CELLS_PER_ROW * n_rows * (count - 1) > height * width * (count + 2)
    }
}

/// A linear combination of coded terms.
pub struct Surfaces<'a> {
    tables: Vec<(Coded<'a>, Vec<f64>)>,
    others: Vec<(Coded<'a>, f64)>,
}

impl<'a> Surfaces<'a> {
    /// For use on about `n_rows`.
    pub fn new(mut terms: Vec<(Coded<'a>, f64)>, n_rows: usize) -> Self {
        terms.retain(|pair| pair.1 != 0.0);
        terms.sort_by_key(|pair| pair.0.key());
        let (mut tables, mut others) = (Vec::new(), Vec::new());
        for alike in terms.chunk_by(|a, b| a.0.key() == b.0.key()) {
            let (first, (height, width)) = (alike[0].0, alike[0].0.shape());
            if !first.prefers_cells(alike.len(), n_rows) {
                others.extend(alike);
                continue;
            }
            let mut cells = vec![0.0; height * width];
            for &(Coded(a, b), coef) in alike {
                let Some(b) = b else {
                    add_scaled(&mut cells, coef, a.table);
                    continue;
                };
                vectorised(
                    #[inline(always)]
                    || {
                        for (line, &a) in
                            cells.chunks_mut(width).zip(a.table).filter(|e| *e.1 != 0.0)
                        {
                            line.iter_mut().zip(b.table).for_each(|(sum, b)| *sum += coef * a * b);
                        }
                    },
                );
            }
            tables.push((first, cells));
        }
        Self { tables, others }
    }

    /// About how many numbers are read for each row.
    pub fn cost(&self) -> usize {
        2 * (self.tables.len() + self.others.len())
    }

    /// `out += self[rows]`
    pub fn add_to(&self, rows: Range<usize>, out: &mut [f64], scratch: &mut Vec<f64>) {
        for (term, cells) in &self.tables {
            term.for_cells(rows.clone(), |place, cell| out[place] += cells[cell]);
        }
        scratch.resize(out.len(), 0.0);
        for (term, coef) in &self.others {
            term.fill(rows.clone(), scratch);
            add_scaled(out, *coef, scratch);
        }
    }

    /// `out[::stride] += self[rows]`
    pub fn add_at(&self, rows: &[u32], out: &mut [f64], stride: usize) {
        let wanted = || rows.iter().map(|&row| row as usize);
        for (term, cells) in &self.tables {
            term.for_cells(wanted(), |place, cell| out[place * stride] += cells[cell]);
        }
        for (Coded(a, b), coef) in &self.others {
            for (out, row) in out.iter_mut().step_by(stride).zip(wanted()) {
                *out += coef * a.at(row) * b.map_or(1.0, |b| b.at(row));
            }
        }
    }
}

/// For each value, how many of fewer than 256 sorted `cuts` lie below it.
pub fn bin_codes(values: &[f64], cuts: &[f64]) -> Result<Vec<u8>> {
    ensure(cuts.len() < MOST_BINS, "a column has at most 256 bins")?;
    let (mut codes, size) = (vec![0; values.len()], runtime::task_size(8));
    runtime::map(codes.chunks_mut(size).zip(values.chunks(size)), |(codes, values)| {
        count_below(cuts, values, codes);
        Ok(())
    })?;
    Ok(codes)
}

/// How many of the sorted cuts lie below each value.
pub(super) fn count_below(cuts: &[f64], values: &[f64], codes: &mut [u8]) {
    let mut padded = [f64::INFINITY; MOST_BINS];
    padded[..cuts.len()].copy_from_slice(cuts);
    codes.fill(0);
    // Step by step over many values, so that no search waits on its own last step.
    for (codes, values) in codes.chunks_mut(64).zip(values.chunks(64)) {
        for step in (0..usize::BITS - cuts.len().leading_zeros()).rev().map(|k| 1_u8 << k) {
            for (code, &value) in codes.iter_mut().zip(values) {
                *code |= step * u8::from(padded[usize::from(*code | (step - 1))] < value);
            }
        }
    }
}

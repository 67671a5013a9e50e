//! Sums of vectors against coded terms.
//!
//! For two columns, those of all products are `A' H B`, where H is the histogram of the vector over
//! their cells, and A and B hold the atoms' values by bin. Running sums from both ends take care of
//! an atom's level stretches, so a step costs one look-up, and an empty term gets exactly 0.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Design;
use super::coded::{Coded, CodedAtom};
use crate::Result;
use crate::linalg::{Lanes, Wide, already_vectorised, vectorised};
use crate::runtime::memory::filled;
use crate::runtime::{self, pieces};

/// Histograms of so many cells in all, and so many rows, stay in a core's cache together.
const CELLS_AT_ONCE: usize = 8000;
const ROWS_AT_ONCE: usize = 256;
/// Where many rows share a cell, each addition waits for the last, unless others come between.
const PAIRS_AT_ONCE: usize = 4;

/// Room for the work on a few pairs of columns.
#[derive(Default)]
struct Sums<L> {
    cells: Vec<L>,
    /// For each bin of the first column, the sum of the lines before it, and from it on.
    before: Vec<L>,
    after: Vec<L>,
    /// One atom of the first column against each bin of the second, and its running sums.
    line: Vec<L>,
    left: Vec<L>,
    right: Vec<L>,
}

impl<L: Lanes> Sums<L> {
    /// `emit(k, rows @ term(k))` for each k of some runs, whose terms read the same columns.
    #[inline(always)]
    fn of<'a, const SQUARED: bool>(
        &mut self,
        rows: &[L],
        runs: &[Range<usize>],
        term: impl Fn(usize) -> Coded<'a>,
        mut emit: impl FnMut(usize, L),
    ) {
        let size = |run: &Range<usize>| term(run.start).shape().0 * term(run.start).shape().1;
        let mut cells = std::mem::take(&mut self.cells);
        cells.clear();
        cells.resize(runs.iter().map(size).sum(), L::default());
        let mut counters = [const { Counter([0; ROWS_AT_ONCE]) }; PAIRS_AT_ONCE];
        for block in pieces(rows.len(), ROWS_AT_ONCE) {
            let (mut start, values) = (0, &rows[block.clone()]);
            let mut aim = |counter: &mut Counter, run: &Range<usize>| {
                counter.locate(term(run.start), block.clone(), start);
                start += size(run);
            };
            let (groups, rest) = runs.as_chunks::<PAIRS_AT_ONCE>();
            for group in groups {
                counters.iter_mut().zip(group).for_each(|(own, run)| aim(own, run));
                count(&counters, values, &mut cells);
            }
            for run in rest {
                aim(&mut counters[0], run);
                count(std::array::from_ref(&counters[0]), values, &mut cells);
            }
        }
        let mut start = 0;
        for run in runs {
            let (own, width) = (&cells[start..start + size(run)], term(run.start).shape().1);
            start += own.len();
            running_sums(own, width, &mut self.before, &mut self.after);
            let mut last: *const CodedAtom = std::ptr::null();
            for k in run.clone() {
                let Coded(first, second) = term(k);
                if !std::ptr::eq(first, last) {
                    last = first;
                    self.take_line::<SQUARED>(first, own, width);
                }
                emit(
                    k,
                    if let Some(atom) = second {
                        self.along::<SQUARED>(atom)
                    } else {
                        self.line[0]
                    },
                );
                already_vectorised();
            }
        }
        self.cells = cells;
    }

    #[inline(always)]
    fn take_line<const SQUARED: bool>(&mut self, atom: &CodedAtom, cells: &[L], width: usize) {
        let ((low, high), (start, end)) =
            (atom.ends(), (atom.window.0 as usize, atom.window.1 as usize));
        let (low, high) = (power::<L, SQUARED>(low), power::<L, SQUARED>(high));
        self.line.resize(width, L::default());
        let ends = self.before[start * width..].iter().zip(&self.after[end * width..]);
        for (sum, (&before, &after)) in self.line.iter_mut().zip(ends) {
            *sum = low * before + high * after;
            already_vectorised();
        }
        for bin in start..end {
            let value = power::<L, SQUARED>(atom.table[bin]);
            for (sum, &cell) in self.line.iter_mut().zip(&cells[bin * width..]) {
                *sum += value * cell;
                already_vectorised();
            }
        }
        running_sums(&self.line, 1, &mut self.left, &mut self.right);
    }

    #[inline(always)]
    fn along<const SQUARED: bool>(&self, atom: &CodedAtom) -> L {
        let ((low, high), (start, end)) =
            (atom.ends(), (atom.window.0 as usize, atom.window.1 as usize));
        let mut sum = power::<L, SQUARED>(low) * self.left[start]
            + power::<L, SQUARED>(high) * self.right[end];
        for (&value, &cell) in atom.table[start..end].iter().zip(&self.line[start..end]) {
            sum += power::<L, SQUARED>(value) * cell;
            already_vectorised();
        }
        sum
    }
}

#[inline(always)]
fn power<L: Lanes, const SQUARED: bool>(value: f64) -> L {
    L::splat(if SQUARED { value * value } else { value })
}

/// The cell of each row of a block, among the cells of several histograms.
struct Counter([u32; ROWS_AT_ONCE]);

impl Counter {
    #[inline(always)]
    fn locate(&mut self, term: Coded, rows: Range<usize>, start: usize) {
        let (first, width) = (&term.0.codes[rows.clone()], term.shape().1 as u32);
        // With one column, the second's codes count for nothing.
        let (second, mask) = term.1.map_or((first, 0), |atom| (&atom.codes[rows], u8::MAX));
        vectorised(
            #[inline(always)]
            || {
                for ((cell, &a), &b) in self.0.iter_mut().zip(first).zip(second) {
                    *cell = start as u32 + u32::from(a) * width + u32::from(b & mask);
                }
            },
        );
    }
}

#[inline(always)]
fn count<L: Lanes, const N: usize>(counters: &[Counter; N], values: &[L], cells: &mut [L]) {
    for (row, &value) in (0..ROWS_AT_ONCE).zip(values) {
        for counter in counters {
            cells[counter.0[row] as usize] += value;
        }
        already_vectorised();
    }
}

/// For each line of `width` cells and one more: the sum of the lines before it, and of the others.
#[inline(always)]
fn running_sums<L: Lanes>(cells: &[L], width: usize, before: &mut Vec<L>, after: &mut Vec<L>) {
    let size = cells.len();
    before.resize(before.len().max(size + width), L::default());
    after.resize(after.len().max(size + width), L::default());
    let (before, after) = (&mut before[..size + width], &mut after[..size + width]);
    before[..width].fill(L::default());
    after[size..].fill(L::default());
    for (k, back) in (0..size).zip((0..size).rev()) {
        before[k + width] = before[k] + cells[k];
        after[back] = after[back + width] + cells[back];
        already_vectorised();
    }
}

/// The runs of terms with the same columns, in groups that make a task each.
fn tasks<'a>(
    count: usize,
    n_rows: usize,
    term: impl Fn(usize) -> Coded<'a>,
) -> Vec<Vec<Vec<Range<usize>>>> {
    let (mut tasks, mut start) = (vec![vec![Vec::new()]], 0);
    let (mut n_cells, mut n_runs, mut work) = (0, 0, 0);
    for end in (1..=count).filter(|&end| end == count || term(end).key() != term(end - 1).key()) {
        let (height, width) = term(start).shape();
        if (n_cells > CELLS_AT_ONCE || work > runtime::task_size(1)) && n_runs % PAIRS_AT_ONCE == 0
        {
            if work > runtime::task_size(4) {
                tasks.push(Vec::new());
                work = 0;
            }
            tasks.last_mut().expect("there is one").push(Vec::new());
            n_cells = 0;
        }
        tasks.last_mut().and_then(|task| task.last_mut()).expect("there is one").push(start..end);
        n_cells += height * width + 32;
        work += n_rows + 4 * height * width + 4 * (end - start);
        (start, n_runs) = (end, n_runs + 1);
    }
    tasks
}

/// `rows @ term` for each of some terms, which are in the order of their keys.
pub fn sums_of<L: Lanes>(terms: &[Coded], rows: &[L]) -> Result<Vec<L>> {
    if terms.is_empty() {
        return Ok(Vec::new());
    }
    let parts = runtime::map(tasks(terms.len(), rows.len(), |k| terms[k]), |task| {
        let (mut sums, mut out) = (Sums::default(), Vec::new());
        vectorised(
            #[inline(always)]
            || {
                for runs in &task {
                    sums.of::<false>(rows, runs, |k| terms[k], |_, sum| out.push(sum));
                }
            },
        );
        Ok(out)
    })?;
    Ok(parts.concat())
}

/// The plan of a scan.
pub(super) struct CodedTerms {
    /// In an order in which those of each pair of columns are together.
    pub terms: Vec<u32>,
    tasks: Vec<Vec<Vec<Range<usize>>>>,
    /// Whether that is their own order, so that tasks can write their results in place.
    is_ascending: bool,
}

impl CodedTerms {
    pub fn new(design: &Design, mut terms: Vec<u32>) -> Self {
        let mut ranks = FxHashMap::default();
        let mut order = |&term: &u32| {
            let next = ranks.len();
            let rank = *ranks.entry(design.coded(term as usize).key()).or_insert(next);
            (rank, design.atoms_of(term as usize)[0])
        };
        // Within a pair, any order is right, and this one is quickest.
        let is_ascending = terms.iter().map(|term| order(term).0).is_sorted();
        if !is_ascending {
            terms.sort_by_cached_key(order);
        }
        let tasks = tasks(terms.len(), design.n_rows(), |k| design.coded(terms[k] as usize));
        Self { terms, tasks, is_ascending }
    }

    pub fn scan(
        &self,
        design: &Design,
        vectors: &[&[f64]],
        squared: bool,
        out: &mut [Vec<f64>],
    ) -> Result<()> {
        if self.terms.is_empty() {
            return Ok(());
        }
        for (vectors, out) in vectors.chunks(Wide::COUNT).zip(out.chunks_mut(Wide::COUNT)) {
            let mut apart = Vec::new();
            for _ in out.iter().filter(|_| !self.is_ascending) {
                apart.push(filled(0.0, self.terms.len(), "A scan of all terms")?);
            }
            let target = if self.is_ascending { &mut *out } else { &mut apart };
            if let [vector] = vectors {
                self.scan_lanes(design, vector, squared, target)?;
            } else {
                let mut rows =
                    filled(Wide::default(), design.n_rows(), "The residuals of all folds")?;
                Wide::interleave(vectors, &mut rows);
                self.scan_lanes(design, &rows, squared, target)?;
            }
            out.iter_mut()
                .zip(apart)
                .for_each(|(out, sums)| super::scan::place(out, &self.terms, sums));
        }
        Ok(())
    }

    fn scan_lanes<L: Lanes>(
        &self,
        design: &Design,
        rows: &[L],
        squared: bool,
        out: &mut [Vec<f64>],
    ) -> Result<()> {
        let place = |k: usize| if self.is_ascending { self.terms[k] as usize } else { k };
        let mut rests: Vec<&mut [f64]> = out.iter_mut().map(Vec::as_mut_slice).collect();
        let mut shares = Vec::new();
        for task in self.tasks.iter().rev() {
            let start = place(task[0][0].start);
            let tails = rests.iter_mut().filter_map(|rest| rest.split_off_mut(start..));
            shares.push((task, start, tails.collect::<Vec<_>>()));
        }
        runtime::map(shares, |(task, start, mut out)| {
            let mut sums = Sums::default();
            let term = |k: usize| design.coded(self.terms[k] as usize);
            let mut emit = |k: usize, sum: L| {
                let at = place(k) - start;
                out.iter_mut().zip(sum.lanes()).for_each(|(out, &sum)| out[at] = sum);
            };
            vectorised(
                #[inline(always)]
                || {
                    for runs in task {
                        match squared {
                            true => sums.of::<true>(rows, runs, term, &mut emit),
                            false => sums.of::<false>(rows, runs, term, &mut emit),
                        }
                    }
                },
            );
            Ok(())
        })?;
        Ok(())
    }
}

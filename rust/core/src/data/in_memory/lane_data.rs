//! The columns and row weights of a batch, laid out for sweeps with residual updates.

use rustc_hash::FxHashMap;

use crate::design::{Centred, Column};
use crate::linalg::Lanes;

/// Past this many distinct weights, a table of them would not stay in the nearest cache.
const MOST_PATTERNS: usize = 128;

/// The union of the working sets' columns.
#[derive(Default)]
pub struct Columns<'a> {
    list: Vec<Stored<'a>>,
    /// The sparse ones' nonzeros, in the order of a sweep.
    rows: Vec<u32>,
    values: Vec<f64>,
    all_rows: Vec<u32>,
}

enum Stored<'a> {
    Sparse(std::ops::Range<usize>),
    Dense(Box<Centred<'a>>),
}

impl<'a> Columns<'a> {
    pub fn push(&mut self, centred: &Centred<'a>) {
        self.list.push(match centred.column {
            Column::Sparse { rows, values } => {
                self.rows.extend(rows);
                self.values.extend(values);
                Stored::Sparse(self.rows.len() - rows.len()..self.rows.len())
            }
            _ => {
                self.all_rows.extend(self.all_rows.len() as u32..centred.length() as u32);
                Stored::Dense(Box::new(centred.clone()))
            }
        });
    }

    /// What has been subtracted from the values of a column.
    pub fn shift(&self, index: usize) -> f64 {
        if let Stored::Dense(centred) = &self.list[index] { centred.centre } else { 0.0 }
    }

    #[inline(always)]
    pub fn get<'s>(&'s self, index: usize, scratch: &'s mut Vec<f64>) -> (&'s [u32], &'s [f64]) {
        match &self.list[index] {
            Stored::Sparse(span) => (&self.rows[span.clone()], &self.values[span.clone()]),
            Stored::Dense(centred) => {
                scratch.resize(self.all_rows.len(), 0.0);
                centred.fill(scratch);
                (&self.all_rows, scratch)
            }
        }
    }
}

/// Each row's weight in each lane. Unweighted folds have only a few patterns of those, and looking
/// them up halves a sweep's traffic.
#[derive(Default)]
pub struct RowWeights<L> {
    pub patterns: Vec<L>,
    pub pattern_of: Vec<u32>,
}

impl<L: Lanes> RowWeights<L> {
    pub fn new(by_row: Vec<L>) -> Self {
        let (mut patterns, mut numbers) = (Vec::new(), FxHashMap::default());
        let number = |weights: &L| {
            let number = *numbers
                .entry(bytemuck::cast_slice::<f64, u64>(weights.lanes()).to_vec())
                .or_insert_with(|| {
                    patterns.push(*weights);
                    patterns.len() as u32 - 1
                });
            (patterns.len() <= MOST_PATTERNS).then_some(number)
        };
        match by_row.iter().map(number).collect() {
            Some(pattern_of) => Self { patterns, pattern_of },
            None => Self { pattern_of: (0..by_row.len() as u32).collect(), patterns: by_row },
        }
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = L> + '_ {
        self.pattern_of.iter().map(|&pattern| self.patterns[pattern as usize])
    }

    #[inline(always)]
    pub fn of(&self, row: u32) -> L {
        self.patterns[self.pattern_of[row as usize] as usize]
    }
}

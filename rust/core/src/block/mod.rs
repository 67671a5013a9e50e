//! A block of rows, and the questions that can be asked of one.
//!
//! Every answer merges with that of another block. A table in memory is one block, and a stream is
//! many, so the same code serves both. A *sample* is a fold's training rows or, if its number is
//! past the last fold, all rows.

mod cells;
mod columns;
mod factor_moments;
mod moments;
mod questions;
mod sparse_moments;
mod spreads;
mod variables;

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

pub use cells::{Cells, add_by_level, add_effects};
pub use columns::Columns;
pub use moments::Moments;
pub use questions::{Answer, Model, Question};
use serde::{Deserialize, Serialize};
pub use spreads::{Spreads, is_constant, is_in_range};
pub use variables::Variables;

use crate::Result;
use crate::design::Design;
use crate::error::ensure;
use crate::loss::{Loss, Objective};

/// Rows are sorted and distinct in `test`. They may repeat in `train`, which defaults to the rest.
#[derive(Clone, Copy)]
pub struct Split<'a> {
    pub test: &'a [u32],
    pub train: Option<&'a [u32]>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Subset {
    Sample(usize),
    HeldOut(usize),
}

/// Where a question names terms, the columns of y count on from the last one.
pub struct Block<'a> {
    pub design: &'a Design<'a>,
    pub loss: &'a dyn Loss,
    /// Column by column.
    pub y: &'a [f64],
    pub weights: &'a [f64],
    /// A column for each output. A quadratic loss has none: it is taken from y.
    pub offset: Option<&'a [f64]>,
    /// For each absorbed factor, each row's level. Levels are numbered across the factors.
    pub levels: &'a [&'a [u32]],
    pub n_levels: usize,
    pub splits: &'a [Split<'a>],
    objective: OnceLock<Arc<dyn Objective>>,
}

impl<'a> Block<'a> {
    pub fn new(design: &'a Design, loss: &'a dyn Loss, y: &'a [f64], weights: &'a [f64]) -> Self {
        let objective = OnceLock::new();
        Self {
            design,
            loss,
            y,
            weights,
            offset: None,
            levels: &[],
            n_levels: 0,
            splits: &[],
            objective,
        }
    }

    pub fn validate(&self) -> Result<()> {
        let n_rows = self.n_rows();
        let mut lengths = self.levels.iter().map(|own| own.len()).chain([self.weights.len()]);
        let has_y = n_rows > 0
            && self.y.len() == n_rows * self.loss.n_outputs()
            && self.offset.is_none_or(|offset| offset.len() == self.y.len());
        ensure(
            has_y && lengths.all(|own| own == n_rows),
            "each vector needs a value for each row",
        )?;
        let is_known = |&level: &u32| (level as usize) < self.n_levels;
        ensure(self.levels.iter().copied().flatten().all(is_known), "a level does not exist")?;
        let is_valid = |split: &Split| {
            let mut rows = split.test.iter().chain(split.train.unwrap_or_default());
            split.test.is_sorted_by(|a, b| a < b) && rows.all(|&row| (row as usize) < n_rows)
        };
        ensure(self.splits.iter().all(is_valid), "a split lists rows that do not exist")
    }

    pub fn n_rows(&self) -> usize {
        self.design.n_rows()
    }

    pub fn y_columns(&self) -> std::slice::Chunks<'a, f64> {
        self.y.chunks(self.n_rows())
    }

    pub fn objective(&self) -> &Arc<dyn Objective> {
        self.objective.get_or_init(|| self.loss.given(self.y).into())
    }

    /// The weight of each row in a sample.
    pub fn weights_in(&self, sample: usize) -> Cow<'a, [f64]> {
        let Some(split) = self.splits.get(sample) else { return self.weights.into() };
        let mut weights = self.weights.to_vec();
        match split.train {
            None => split.test.iter().for_each(|&row| weights[row as usize] = 0.0),
            Some(train) => {
                weights.fill(0.0);
                train.iter().for_each(|&row| weights[row as usize] += self.weights[row as usize]);
            }
        }
        weights.into()
    }

    /// The rows of a subset that have weight, and those weights.
    pub fn rows_in(&self, subset: Subset) -> (Vec<u32>, Vec<f64>) {
        let has_weight = |&(_, weight): &(u32, f64)| weight > 0.0;
        match subset {
            Subset::Sample(sample) => {
                (0..).zip(self.weights_in(sample).iter().copied()).filter(has_weight).unzip()
            }
            Subset::HeldOut(fold) => {
                let weighted = |&row: &u32| (row, self.weights[row as usize]);
                self.splits[fold].test.iter().map(weighted).filter(has_weight).unzip()
            }
        }
    }
}

/// Whatever holds the rows.
pub trait Blocks: Sync {
    /// One pass, which answers each question for all blocks together.
    fn ask(&self, questions: Vec<Question>) -> Result<Vec<Answer>>;

    /// The only block, if it stays in memory.
    fn resident(&self) -> Option<&Block<'_>> {
        None
    }

    fn has_rows(&self) -> bool {
        true
    }
}

/// For a regression that is known by its moments alone.
pub struct NoRows;

impl Blocks for NoRows {
    fn ask(&self, _: Vec<Question>) -> Result<Vec<Answer>> {
        Err(crate::Error::Invalid("there are no rows to ask"))
    }

    fn has_rows(&self) -> bool {
        false
    }
}

impl Blocks for Block<'_> {
    fn ask(&self, questions: Vec<Question>) -> Result<Vec<Answer>> {
        self.answer(&questions)
    }

    fn resident(&self) -> Option<&Block<'_>> {
        Some(self)
    }
}

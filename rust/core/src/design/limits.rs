//! The ranges within which terms are held when predicting.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Centred, Column, Design};
use crate::Result;
use crate::runtime::{self, task_size};

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub low: f64,
    pub high: f64,
}

impl Limits {
    pub const NONE: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };
    pub const EMPTY: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY };

    /// Widened by `share` of its width on each side.
    pub fn widened(self, share: f64) -> Self {
        let margin = if share > 0.0 { share * (self.high - self.low) } else { 0.0 };
        Self { low: self.low - margin, high: self.high + margin }
    }

    /// Widened to hold `value`, unless that is NaN.
    #[inline(always)]
    pub fn including(self, value: f64) -> Self {
        Self {
            low: if value < self.low { value } else { self.low },
            high: if value > self.high { value } else { self.high },
        }
    }

    /// The range of the values that have weight.
    pub fn of(values: &[f64], weights: &[f64]) -> Self {
        let masked = values.iter().zip(weights).map(|(&z, &w)| if w > 0.0 { z } else { f64::NAN });
        masked.fold(Self::EMPTY, Self::including)
    }

    #[inline(always)]
    pub fn hold(self, value: f64) -> f64 {
        value.max(self.low).min(self.high)
    }
}

/// How an atom, or a term, depends on the inputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Growth {
    /// It is 0 or 1.
    Indicator,
    /// Beyond the training range it is a straight line in one number, which may go on for ever.
    Straight,
    Curved,
}

impl Design<'_> {
    /// The atoms of a term that are not indicators.
    fn numbers_in(&self, term: usize) -> impl Iterator<Item = u32> {
        let is_number = |atom: &u32| self.growths.get(*atom as usize) != Some(&Growth::Indicator);
        self.atoms_of(term).iter().copied().filter(is_number)
    }

    pub fn growth(&self, term: usize) -> Growth {
        let mut numbers = self.numbers_in(term);
        match (numbers.next(), numbers.next()) {
            (None, _) => Growth::Indicator,
            (Some(atom), None) => *self.growths.get(atom as usize).unwrap_or(&Growth::Straight),
            _ => Growth::Curved,
        }
    }

    /// The range of each term over the rows that have weight. A line within a group gets the range
    /// that it would have if any row could be in that group.
    pub fn ranges(&self, terms: &[usize], weights: &[f64]) -> Result<Vec<Limits>> {
        let subject = |&term: &usize| match (self.growth(term), self.numbers_in(term).next()) {
            (Growth::Straight, Some(number)) if self.atoms_of(term).len() > 1 => {
                Subject::Line(number)
            }
            (Growth::Indicator, _) => Subject::Indicator,
            _ => Subject::Term(term),
        };
        // The lines of all groups share one range.
        let subjects = Vec::from_iter(terms.iter().map(subject));
        let distinct = Vec::from_iter(BTreeSet::from_iter(subjects.iter().copied()));
        let n_weighted = weights.iter().filter(|&&weight| weight > 0.0).count();
        let parts = runtime::map(distinct.chunks(task_size(self.n_rows()).max(16)), |some| {
            let mut buffer = Vec::new();
            let mut range = |column: Column| match column {
                Column::Sparse { rows, values } => {
                    let weighted = rows.iter().zip(values).filter(|e| weights[*e.0 as usize] > 0.0);
                    let zero = (weighted.clone().count() < n_weighted).then_some(0.0);
                    let values = weighted.map(|entry| *entry.1).chain(zero);
                    values.fold(Limits::EMPTY, Limits::including)
                }
                column => {
                    buffer.resize(self.n_rows(), 0.0);
                    Centred { column, centre: 0.0 }.fill(&mut buffer);
                    Limits::of(&buffer, weights)
                }
            };
            let of_subject = |subject: &Subject| match *subject {
                Subject::Line(number) => range(self.atoms.column(number)).including(0.0),
                Subject::Indicator => Limits::NONE,
                Subject::Term(term) => range(self.column(term)),
            };
            Ok(Vec::from_iter(some.iter().map(of_subject)))
        })?;
        let ranges = parts.concat();
        Ok(subjects
            .iter()
            .map(|own| ranges[distinct.partition_point(|other| other < own)])
            .collect())
    }
}

/// What decides the range of a term.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Indicator,
    /// One atom, within some group.
    Line(u32),
    Term(usize),
}

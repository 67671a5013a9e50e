//! The moments of variables of which most are the levels of one factor.
//!
//! No two levels share a row, so their products with each other follow from their means. Only the
//! other variables need columns.

use super::{Block, Moments, Variables};
use crate::linalg::vector::sum;
use crate::runtime::memory::filled;
use crate::{Result, runtime};

const ROWS_AT_ONCE: usize = 1024;
const NO_LEVEL: u32 = u32::MAX;

/// Plain terms, split into levels and others.
pub(super) struct Factor<'a> {
    size: usize,
    /// The place of each of `others` among all the variables.
    places: &'a [usize],
    pub others: Variables,
    level_of: Vec<u32>,
}

impl<'a> Factor<'a> {
    pub fn of(block: &Block, variables: &Variables, places: &'a [usize]) -> Self {
        let mut level_of = vec![NO_LEVEL; block.n_rows()];
        for (place, term) in variables.terms.iter().enumerate() {
            if places.binary_search(&place).is_err() {
                let rows = block.design.nonzeros(term.index).rows;
                rows.iter().for_each(|&row| level_of[row as usize] = place as u32);
            }
        }
        let others = Variables::of_terms(places.iter().map(|&place| variables.terms[place].index));
        Self { size: variables.count(), places, others, level_of }
    }

    /// The moments of all variables on some rows, given those of the others.
    pub fn complete(
        &self,
        block: &Block,
        rows: &[u32],
        weights: &[f64],
        others: &Moments,
    ) -> Result<Moments> {
        let (width, reader) = (others.size(), self.others.on(block));
        let mut all = Moments::empty_beside(self.size, Some(self.places.to_vec()))?;
        let mut crosses = filled(0.0, self.size * width, "The sums within levels")?;
        let mut unlisted = 0.0;
        for rows in rows.chunks(ROWS_AT_ONCE) {
            runtime::checkpoint()?;
            for (&row, values) in rows.iter().zip(reader.values(rows)?.chunks(width)) {
                let (level, weight) = (self.level_of[row as usize], weights[row as usize]);
                if level == NO_LEVEL {
                    unlisted += weight;
                } else if weight > 0.0 {
                    all.means[level as usize] += weight;
                    let sums = crosses[level as usize * width..].iter_mut();
                    for (sum, (value, mean)) in sums.zip(values.iter().zip(&others.means)) {
                        *sum += weight * (value - mean);
                    }
                }
            }
        }
        // Summed in this way, the share of a level that has all the rows is exactly 1.
        let total = (sum(&all.means) + unlisted).max(f64::MIN_POSITIVE);
        all.means.iter_mut().for_each(|share| *share /= total);
        for (own, column) in all.products.chunks_mut(self.size).enumerate() {
            let sums = crosses[own..].iter().step_by(width);
            column.iter_mut().zip(sums).for_each(|(entry, &sum)| *entry = sum);
            self.places.iter().zip(&*others.column(own)).for_each(|(&k, &own)| column[k] = own);
            all.means[self.places[own]] = others.means[own];
        }
        Ok(Moments { weight: others.weight, ..all })
    }
}

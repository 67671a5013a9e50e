//! The moments of variables of which many are mostly 0, at the cost of their nonzeros.
//!
//! Such a term has a small mean beside its spread, so its raw products can be centred afterwards.

use super::{Block, Moments, Variables};
use crate::design::{Column, SparseRows};
use crate::linalg::vector::add_scaled;
use crate::{Result, runtime};

/// The largest share of the weight on a term's nonzeros, and the fewest such terms, that pay.
const DENSEST: f64 = 0.15;
const FEWEST_TERMS: usize = 12;
const ROWS_AT_ONCE: usize = 1024;

/// Variables, split into the sparse and the dense.
pub(super) struct Mixed {
    /// The place of each among all the variables.
    sparse: Vec<usize>,
    places: Vec<usize>,
    pub dense: Variables,
    by_row: SparseRows,
    constants: Vec<f64>,
}

impl Mixed {
    /// `None` unless the variables are plain terms, and enough of them are sparse.
    pub fn of(block: &Block, variables: &Variables, weights: &[f64]) -> Result<Option<Self>> {
        let Variables { terms, coefs: None, constants, effects, .. } = variables else {
            return Ok(None);
        };
        let is_stored = |&place: &usize| {
            terms[place].index < block.design.n_terms()
                && block.design.is_sparse(terms[place].index)
        };
        let stored: Vec<usize> = (0..terms.len()).filter(is_stored).collect();
        if stored.len() < FEWEST_TERMS || !effects.is_empty() {
            return Ok(None);
        }
        block.design.require_columns(&Vec::from_iter(stored.iter().map(|&k| terms[k].index)))?;
        let (total, mut columns, mut sparse) =
            (weights.iter().sum::<f64>(), Vec::new(), Vec::new());
        for place in stored {
            let Column::Sparse { rows, values } = block.design.column(terms[place].index) else {
                continue;
            };
            if rows.iter().map(|&row| weights[row as usize]).sum::<f64>() <= DENSEST * total {
                columns.push((place as u32, rows, values));
                sparse.push(place);
            }
        }
        if sparse.len() < FEWEST_TERMS {
            return Ok(None);
        }
        let places: Vec<usize> =
            (0..terms.len()).filter(|k| sparse.binary_search(k).is_err()).collect();
        let dense = Variables {
            constants: places.iter().map(|&place| constants[place]).collect(),
            ..Variables::of_terms(places.iter().map(|&place| terms[place].index))
        };
        let by_row = SparseRows::of(block.n_rows(), columns.into_iter());
        Ok(Some(Self { sparse, places, dense, by_row, constants: constants.clone() }))
    }

    /// The moments of all variables on some rows, given those of the dense ones.
    pub fn complete(
        &self,
        block: &Block,
        rows: &[u32],
        weights: &[f64],
        dense: &Moments,
    ) -> Result<Moments> {
        let (size, width, reader) = (self.constants.len(), dense.size(), self.dense.on(block));
        let mut all = Moments { weight: dense.weight, ..Moments::empty(size)? };
        let (mut sums, mut crosses) = (vec![0.0; size], vec![0.0; size * width]);
        for rows in rows.chunks(ROWS_AT_ONCE) {
            runtime::checkpoint()?;
            let mut values = reader.values(rows)?;
            for (place, &row) in rows.iter().enumerate().filter(|e| weights[*e.1 as usize] > 0.0) {
                let (values, entries) =
                    (&mut values[place * width..][..width], self.by_row.row(row));
                values.iter_mut().zip(&dense.means).for_each(|(value, mean)| *value -= mean);
                for &(own, value) in entries {
                    let (own, weighted) = (own as usize, value * weights[row as usize]);
                    let (products, crosses) =
                        (&mut all.products[own * size..], &mut crosses[own * width..]);
                    sums[own] += weighted;
                    entries.iter().for_each(|&(other, z)| products[other as usize] += weighted * z);
                    crosses.iter_mut().zip(&*values).for_each(|(sum, z)| *sum += weighted * z);
                }
            }
        }
        for &own in self.sparse.iter().filter(|_| dense.weight > 0.0) {
            let (mean, products) =
                (sums[own] / dense.weight, &mut all.products[own * size..][..size]);
            let square = products[own];
            add_scaled(products, -mean, &sums);
            // A term can be constant on a few rows, and must then be exactly so.
            products[own] *= f64::from(products[own] > 1e-13 * square);
            all.means[own] = mean + self.constants[own];
            for (&place, &cross) in self.places.iter().zip(&crosses[own * width..]) {
                (all.products[own * size + place], all.products[place * size + own]) =
                    (cross, cross);
            }
        }
        for (own, &place) in self.places.iter().enumerate() {
            all.means[place] = dense.means[own];
            let entries = self.places.iter().zip(dense.column(own).into_owned());
            entries.for_each(|(&other, product)| all.products[place * size + other] = product);
        }
        Ok(all)
    }
}

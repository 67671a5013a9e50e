//! The intercept and the centred terms of a path, and their products with many vectors.

use std::ops::Range;

use faer::{Mat, MatMut, MatRef};

use crate::design::{Column, Design, RowReader};
use crate::linalg::add_product;
use crate::linalg::vector::{add_scaled, dot};

const VECTORS_AT_ONCE: usize = 48;

/// Slot 0 is the intercept. The terms follow as they enter the path, so early vectors are short.
pub struct Slots<'a> {
    /// The slots of the dense terms, their centres and their reader.
    dense: Vec<usize>,
    dense_centres: Vec<f64>,
    reader: RowReader<'a>,
    /// The same for the sparse ones, with the rows and values of each.
    sparse: Vec<usize>,
    sparse_centres: Vec<f64>,
    nonzeros: Vec<(&'a [u32], &'a [f64])>,
}

/// Some vectors over the slots, as columns.
pub struct Panel {
    /// The intercept, which takes the centres of the sparse terms too, and the dense terms.
    dense: Mat<f64>,
    /// A row for each sparse term.
    sparse: Vec<f64>,
}

/// The slots on some consecutive rows.
pub struct Tile {
    n_rows: usize,
    /// Row by row: a 1, and the centred dense terms.
    dense: Vec<f64>,
    /// The place among the sparse terms, the row and the value of each nonzero, by term.
    sparse: Vec<(usize, usize, f64)>,
}

impl<'a> Slots<'a> {
    pub fn new(design: &'a Design, terms: &[usize], centres: &[f64]) -> Self {
        let (sparse, dense): (Vec<_>, Vec<_>) =
            (1..=terms.len()).partition(|&slot| design.is_sparse(terms[slot - 1]));
        let [dense_centres, sparse_centres] =
            [&dense, &sparse].map(|slots| slots.iter().map(|slot| centres[slot - 1]).collect());
        let reader = design.row_reader(&Vec::from_iter(dense.iter().map(|slot| terms[slot - 1])));
        let nonzeros = |slot: &usize| match design.column(terms[slot - 1]) {
            Column::Sparse { rows, values } => (rows, values),
            _ => unreachable!("a sparse term has a sparse column"),
        };
        let nonzeros = sparse.iter().map(nonzeros).collect();
        Self { dense, dense_centres, reader, sparse, sparse_centres, nonzeros }
    }

    /// Vectors that end early are 0 from there on.
    pub fn panels(&self, vectors: &[&[f64]]) -> Vec<Panel> {
        vectors.chunks(VECTORS_AT_ONCE).map(|some| self.panel(some)).collect()
    }

    fn panel(&self, vectors: &[&[f64]]) -> Panel {
        let height = vectors.iter().map(|own| own.len()).max().unwrap_or(0);
        let [dense, sparse] = [&self.dense, &self.sparse]
            .map(|slots| &slots[..slots.partition_point(|&slot| slot < height)]);
        let mut panel = Panel {
            dense: Mat::zeros(1 + dense.len(), vectors.len()),
            sparse: vec![0.0; sparse.len() * vectors.len()],
        };
        for (k, vector) in vectors.iter().enumerate() {
            let entry = |&slot: &usize| vector.get(slot).copied().unwrap_or(0.0);
            let (own, column) =
                (Vec::from_iter(sparse.iter().map(entry)), panel.dense.col_as_slice_mut(k));
            column[0] = entry(&0) - dot(&self.sparse_centres[..own.len()], &own);
            column[1..].iter_mut().zip(dense).for_each(|(out, slot)| *out = entry(slot));
            let places = panel.sparse.iter_mut().skip(k).step_by(vectors.len());
            places.zip(own).for_each(|(out, value)| *out = value);
        }
        panel
    }

    pub fn tile(&self, rows: Range<usize>) -> Tile {
        let (width, wanted) = (1 + self.dense.len(), rows.start as u32..rows.end as u32);
        let mut dense = vec![1.0; width * rows.len()];
        self.reader.read(&Vec::from_iter(wanted.clone()), &mut dense[1..], width);
        dense
            .chunks_mut(width)
            .for_each(|row| add_scaled(&mut row[1..], -1.0, &self.dense_centres));
        let mut sparse = Vec::new();
        for (place, (stored, values)) in self.nonzeros.iter().enumerate() {
            let first = stored.partition_point(|&row| row < wanted.start);
            let own = stored[first..].iter().zip(&values[first..]);
            let own = own.take_while(|(row, _)| **row < wanted.end);
            sparse.extend(own.map(|(&row, &value)| (place, row as usize - rows.start, value)));
        }
        Tile { n_rows: rows.len(), dense, sparse }
    }
}

impl Tile {
    /// Gives `visit` the product with each vector of the panels, in order.
    pub fn products(&self, panels: &[Panel], mut visit: impl FnMut(&[f64])) {
        let n_rows = self.n_rows;
        let terms = MatRef::from_row_major_slice(&self.dense, n_rows, self.dense.len() / n_rows);
        let (mut out, mut by_row) = (Vec::new(), Vec::new());
        for Panel { dense, sparse } in panels {
            let (height, width) = dense.shape();
            out.clear();
            out.resize(n_rows * width, 0.0);
            let mut product = MatMut::from_column_major_slice_mut(&mut out, n_rows, width);
            if !sparse.is_empty() {
                by_row.clear();
                by_row.resize(n_rows * width, 0.0);
                let own = self.sparse.iter().take_while(|entry| entry.0 * width < sparse.len());
                for &(place, row, value) in own {
                    add_scaled(
                        &mut by_row[row * width..][..width],
                        value,
                        &sparse[place * width..],
                    );
                }
                product.copy_from(MatRef::from_row_major_slice(&by_row, n_rows, width));
            }
            add_product(product, terms.subcols(0, height), dense.as_ref());
            out.chunks(n_rows).for_each(&mut visit);
        }
    }
}

//! Random designs, each with its terms written out by plain loops.

use fastrand::Rng;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use riata_core::design::{Atoms, Block, Design, NO_ATOM, Order, SparseColumns, Values};

#[derive(Clone, Copy, Debug)]
pub struct BlockRecipe {
    n_columns: usize,
    by_row: bool,
    single: bool,
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub n_rows: usize,
    pub blocks: Vec<BlockRecipe>,
    pub n_sparse: usize,
    pub density: f64,
    pub degree: usize,
    /// About how many terms are kept, of all the products up to that degree.
    pub n_terms: usize,
    /// The share of atoms that are constant, repeated, badly scaled and so on.
    pub degenerate: f64,
    pub seed: u64,
}

pub fn recipes(most_rows: usize, most_terms: usize) -> impl Strategy<Value = Recipe> {
    let block = (1..20_usize, any::<bool>(), any::<bool>())
        .prop_map(|(n_columns, by_row, single)| BlockRecipe { n_columns, by_row, single });
    let rows = prop_oneof![4..20_usize, 20..most_rows];
    let sparse = (prop_oneof![Just(0), 1..20_usize], select(&[0.03, 0.3, 1.0]));
    let terms = (1..=3_usize, 1..most_terms);
    (rows, vec(block, 0..3), sparse, terms, select(&[0.0, 0.2, 0.8]), any::<u64>()).prop_map(
        |(n_rows, blocks, (n_sparse, density), (degree, n_terms), degenerate, seed)| {
            let n_sparse = n_sparse.max(usize::from(blocks.is_empty()));
            Recipe { n_rows, blocks, n_sparse, density, degree, n_terms, degenerate, seed }
        },
    )
}

pub fn noise(length: usize, rng: &mut Rng) -> Vec<f64> {
    (0..length).map(|_| 2.0 * (rng.f64() - rng.f64())).collect()
}

/// The arrays that a design borrows.
#[derive(Default)]
pub struct Storage {
    n_rows: usize,
    blocks: Vec<(BlockRecipe, Vec<f64>, Vec<f32>)>,
    sparse: (Vec<i64>, Vec<u32>, Vec<f64>),
    table: Vec<u32>,
    degree: usize,
    /// Each term's values.
    pub columns: Vec<Vec<f64>>,
}

impl Recipe {
    fn atom(&self, earlier: &[Vec<f64>], rng: &mut Rng) -> Vec<f64> {
        let fresh = noise(self.n_rows, rng);
        if rng.f64() >= self.degenerate {
            return fresh;
        }
        let (kind, spike) = (rng.u8(..9), rng.usize(..self.n_rows));
        let other = rng.choice(earlier).unwrap_or(&fresh);
        let value = |row: usize| match kind {
            0 => 0.0,
            1 => 0.3,
            2 => -2.0 * other[row],
            3 => other[row] * (1.0 + 0.01 * fresh[row]),
            4 => f64::from(fresh[row] > 0.0),
            5 => f64::from(row == spike),
            6 => fresh[row] + 1e4,
            7 => fresh[row] * 1e-6,
            _ => fresh[row] * 1e6,
        };
        (0..self.n_rows).map(value).collect()
    }

    fn terms(&self, n_atoms: u32, rng: &mut Rng) -> Vec<Vec<u32>> {
        let mut terms: Vec<Vec<u32>> = (0..n_atoms).map(|atom| vec![atom]).collect();
        let mut next = 0;
        while let Some(term) = terms.get(next).filter(|term| term.len() < self.degree).cloned() {
            terms.extend((term[term.len() - 1]..n_atoms).map(|atom| [&term[..], &[atom]].concat()));
            next += 1;
        }
        let share = self.n_terms as f64 / terms.len() as f64;
        terms.retain(|term| term == &[0] || rng.f64() < share);
        terms
    }

    pub fn build(&self, rng: &mut Rng) -> Storage {
        let Self { n_rows, degree, .. } = *self;
        let (mut storage, mut atoms) = (Storage { n_rows, degree, ..Storage::default() }, vec![]);
        for &block in &self.blocks {
            let mut values = vec![0.0; n_rows * block.n_columns];
            for j in 0..block.n_columns {
                let mut atom = self.atom(&atoms, rng);
                for (i, value) in atom.iter_mut().enumerate() {
                    *value = if block.single { f64::from(*value as f32) } else { *value };
                    values[if block.by_row { i * block.n_columns + j } else { j * n_rows + i }] =
                        *value;
                }
                atoms.push(atom);
            }
            let single = values.iter().map(|&value| value as f32).collect();
            storage.blocks.push((block, values, single));
        }
        let (starts, rows, values) = &mut storage.sparse;
        starts.push(0);
        for _ in 0..self.n_sparse {
            let mut atom = self.atom(&atoms, rng);
            for (row, value) in (0..).zip(&mut atom) {
                if rng.f64() < self.density {
                    rows.push(row);
                    values.push(*value);
                } else {
                    *value = 0.0;
                }
            }
            starts.push(rows.len() as i64);
            atoms.push(atom);
        }
        for mut term in self.terms(atoms.len() as u32, rng) {
            let product = |row: usize| term.iter().map(|&atom| atoms[atom as usize][row]).product();
            storage.columns.push((0..n_rows).map(product).collect());
            term.resize(degree, NO_ATOM);
            storage.table.extend(term);
        }
        storage
    }
}

impl Storage {
    pub fn design(&self) -> Design<'_> {
        let blocks = self.blocks.iter().map(|(block, double, single)| Block {
            values: if block.single { Values::Single(single) } else { Values::Double(double) },
            n_columns: block.n_columns,
            order: if block.by_row { Order::ByRow } else { Order::ByColumn },
        });
        let (starts, rows, values) = &self.sparse;
        let sparse = SparseColumns { starts, rows, values };
        let atoms = Atoms::new(self.n_rows, blocks.collect(), sparse).unwrap();
        Design::new(atoms, &self.table, self.degree).unwrap()
    }
}

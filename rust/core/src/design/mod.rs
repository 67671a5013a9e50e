//! The design: terms that are products of atoms, and the few block operations that the solver
//! needs from it. Nothing outside this module sees how the data is stored.

mod atoms;
mod coded;
mod column;
mod curves;
mod grouped;
mod halves;
mod histograms;
mod limits;
mod merged;
mod parts;
mod predict;
mod products;
mod rough;
mod rough_hessian;
mod rows;
mod scan;
mod several;
mod sparse;
mod stored;
mod whole;

use std::sync::OnceLock;

pub use atoms::{Atoms, Block, Nonzeros, Order, SparseColumns, Values};
pub use coded::{CodedColumn, bin_codes};
pub use column::{Centred, Column, add_combination, cross, dots};
pub use curves::Curve;
pub use limits::{Growth, Limits};
pub use predict::Term;
pub use products::ROUGH_ERROR;
pub use rough_hessian::weighted_cross;
pub use rows::RowReader;
pub use scan::Pass;
pub use several::combine_each;
pub use sparse::{SparseRows, sparse_cross};
pub use whole::{multiply, non_finite_columns};

use crate::error::ensure;
use crate::runtime::memory::{filled, require, reserved};
use crate::{Result, runtime};

/// Pads a term that has fewer atoms than the table is wide.
pub const NO_ATOM: u32 = u32::MAX;

pub struct Design<'a> {
    atoms: Atoms<'a>,
    /// A row of sorted atoms for each term.
    table: Vec<u32>,
    max_degree: usize,
    /// That of each atom; they are straight if it is not given.
    growths: Vec<Growth>,
    plan: OnceLock<scan::Plan>,
    /// The nonzeros of the sparse products that have been in a working set.
    sparse_products: OnceLock<Vec<OnceLock<Box<Nonzeros<'static>>>>>,
    rough: rough::RoughColumns,
}

impl<'a> Design<'a> {
    /// `table` has `max_degree` entries for each term: its atoms, then [`NO_ATOM`].
    pub fn new(atoms: Atoms<'a>, table: &[u32], max_degree: usize) -> Result<Self> {
        let max_degree = max_degree.max(1);
        let mut sorted = reserved(table.len(), "The table of terms")?;
        sorted.extend_from_slice(table);
        let known = |&atom: &u32| (atom as usize) < atoms.first_coded() + atoms.coded.len();
        let is_coded =
            |atom: &u32| (atoms.first_coded()..NO_ATOM as usize).contains(&(*atom as usize));
        for term in sorted.chunks_mut(max_degree) {
            term.sort_unstable();
            let valid = known(&term[0]) && term.iter().all(|atom| known(atom) || *atom == NO_ATOM);
            ensure(valid, "a term names an atom that does not exist")?;
            let is_pair = is_coded(&term[0]) && term.get(2).is_none_or(|&atom| atom == NO_ATOM);
            ensure(is_pair || !term.iter().any(is_coded), "coded atoms go alone or in pairs")?;
        }
        let (growths, plan, sparse_products, rough) = Default::default();
        Ok(Self { atoms, table: sorted, max_degree, growths, plan, sparse_products, rough })
    }

    pub fn with_growths(self, growths: Vec<Growth>) -> Self {
        Self { growths, ..self }
    }

    pub fn n_rows(&self) -> usize {
        self.atoms.n_rows
    }

    pub fn n_terms(&self) -> usize {
        self.table.len() / self.max_degree
    }

    #[inline]
    fn atoms_of(&self, term: usize) -> &[u32] {
        let padded = &self.table[term * self.max_degree..][..self.max_degree];
        &padded[..padded.iter().take_while(|&&atom| atom != NO_ATOM).count()]
    }

    #[inline]
    pub fn is_sparse(&self, term: usize) -> bool {
        let sparse = self.atoms.n_dense()..self.atoms.first_coded();
        self.atoms_of(term).last().is_some_and(|&atom| sparse.contains(&(atom as usize)))
    }

    #[inline]
    fn is_coded(&self, term: usize) -> bool {
        self.table[term * self.max_degree] as usize >= self.atoms.first_coded()
    }

    #[inline(always)]
    fn coded(&self, term: usize) -> coded::Coded<'_> {
        let (atoms, first) =
            (&self.table[term * self.max_degree..][..self.max_degree], self.atoms.first_coded());
        let second = atoms.get(1).and_then(|&atom| self.atoms.coded.get(atom as usize - first));
        coded::Coded(&self.atoms.coded[atoms[0] as usize - first], second)
    }

    /// A term in the form that suits repeated use. What it takes to build that form is kept.
    pub fn column(&self, term: usize) -> Column<'_> {
        match *self.atoms_of(term) {
            _ if self.is_coded(term) => Column::Coded(self.coded(term)),
            ref atoms if !self.is_sparse(term) => {
                Column::Dense(atoms.iter().map(|&atom| self.atoms.dense(atom)).collect())
            }
            [atom] => self.atoms.column(atom),
            ref atoms => {
                let kept =
                    self.sparse_products.get_or_init(|| vec![OnceLock::new(); self.n_terms()]);
                let Nonzeros { rows, values } = &**kept[term].get_or_init(|| {
                    let Nonzeros { rows, values } = self.atoms.nonzeros(atoms);
                    let (rows, values) = (rows.into_owned().into(), values.into_owned().into());
                    Box::new(Nonzeros { rows, values })
                });
                Column::Sparse { rows, values }
            }
        }
    }

    /// Claims the memory that [`Self::column`] may keep for these terms, and copies their atoms.
    pub fn require_columns(&self, terms: &[usize]) -> Result<()> {
        let (mut dense_atoms, mut n_nonzeros) = (Vec::new(), 0);
        for &term in terms.iter().filter(|&&term| !self.is_coded(term)) {
            let (dense, sparse) = self.atoms.split(self.atoms_of(term));
            let shortest = sparse.iter().map(|&atom| self.atoms.sparse(atom).0.len()).min();
            dense_atoms.extend(dense.iter().filter(|_| sparse.is_empty()));
            n_nonzeros += shortest.unwrap_or(0);
        }
        require(12 * n_nonzeros, "Copies of the columns in use")?;
        self.atoms.copy(dense_atoms)
    }

    /// `out[:] = Z[:, term]`
    pub fn fill(&self, term: usize, out: &mut [f64]) {
        if self.is_sparse(term) {
            out.fill(0.0);
            self.nonzeros(term).iter().for_each(|(row, value)| out[row] = value);
        } else {
            self.atoms.product(self.atoms_of(term), 0..self.n_rows(), out);
        }
    }

    /// `Z[:, terms]`, column by column.
    pub fn columns(&self, terms: &[usize]) -> Result<Vec<f64>> {
        let n_rows = self.n_rows().max(1);
        let mut out = filled(0.0, self.n_rows() * terms.len(), "The stored terms")?;
        let size = runtime::task_size(n_rows);
        runtime::map(out.chunks_mut(size * n_rows).zip(terms.chunks(size)), |(out, terms)| {
            out.chunks_mut(n_rows).zip(terms).for_each(|(out, &term)| self.fill(term, out));
            Ok(())
        })?;
        Ok(out)
    }

    /// The stored entries of a sparse term, or the nonzero ones of a dense term.
    pub fn nonzeros(&self, term: usize) -> Nonzeros<'a> {
        if self.is_sparse(term) {
            return self.atoms.nonzeros(self.atoms_of(term));
        }
        let mut column = vec![0.0; self.n_rows()];
        self.fill(term, &mut column);
        let (rows, values): (Vec<_>, Vec<_>) = (0..).zip(column).filter(|e| e.1 != 0.0).unzip();
        Nonzeros { rows: rows.into(), values: values.into() }
    }
}

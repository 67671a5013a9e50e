//! The scan: every term against a few vectors. A plan gives each term to the kernel that suits it.

use std::sync::OnceLock;

use super::histograms::CodedTerms;
use super::products::Products;
use super::sparse::SparseTerms;
use super::stored::StoredTerms;
use super::{Design, Order};
use crate::Result;
use crate::runtime::memory::filled;

/// A stored design of this size stays in a core's own cache.
const CACHED_VALUES: usize = 1 << 16;

/// A scan of fewer terms costs less than the passes that would avoid it.
const FEW_TERMS: usize = 100;
const MOST_KEPT_SUMS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// `vectors @ (Z - shifts)`
    Values,
    /// `vectors @ (Z - shifts) ** 2`
    Squares,
    /// As `Values`, with dense terms in single precision: see [`super::ROUGH_ERROR`].
    Rough,
}

/// One result over all terms for each of some vectors.
type Scans = Vec<Vec<f64>>;

pub(super) struct Plan {
    stored: StoredTerms,
    products: Products,
    sparse: SparseTerms,
    coded: CodedTerms,
    shifts: Vec<f64>,
    sums_and_squares: OnceLock<(Vec<f64>, [Scans; 2])>,
}

impl Design<'_> {
    fn plan(&self) -> &Plan {
        self.plan.get_or_init(|| {
            let (mut stored, mut products, mut sparse) = (Vec::new(), Vec::new(), Vec::new());
            let mut coded = Vec::new();
            for term in 0..self.n_terms() {
                match self.atoms_of(term).len() {
                    _ if self.is_coded(term) => coded.push(term as u32),
                    _ if self.is_sparse(term) => sparse.push(term as u32),
                    1 => stored.push(term as u32),
                    _ => products.push(term as u32),
                }
            }
            let (products, scattered) = Products::new(self, &products);
            let mut shifts = vec![0.0; self.n_terms()];
            let stored = StoredTerms::new(self, stored, scattered, &mut shifts);
            let (sparse, coded) = (SparseTerms::new(self, &sparse), CodedTerms::new(self, coded));
            Plan { stored, products, sparse, coded, shifts, sums_and_squares: OnceLock::new() }
        })
    }

    /// What a scan subtracts from each term, so that a large mean costs it no precision.
    pub fn shifts(&self) -> &[f64] {
        &self.plan().shifts
    }

    pub fn scan(&self, vectors: &[&[f64]], pass: Pass) -> Result<Scans> {
        let mut out = vec![Vec::new(); vectors.len()];
        self.scan_into(vectors, pass, &mut out)?;
        Ok(out)
    }

    /// The scans of values and of squares. Those of one vector are kept, since rules that fit again
    /// and again ask for the same.
    pub fn sums_and_squares(&self, vectors: &[&[f64]]) -> Result<[Scans; 2]> {
        let kept = &self.plan().sums_and_squares;
        if let Some((_, known)) = kept.get().filter(|own| vectors == [&own.0[..]]) {
            return Ok(known.clone());
        }
        let both = [self.scan(vectors, Pass::Values)?, self.scan(vectors, Pass::Squares)?];
        if let [only] = vectors
            && self.n_terms() <= MOST_KEPT_SUMS
        {
            kept.get_or_init(|| (only.to_vec(), both.clone()));
        }
        Ok(both)
    }

    pub fn scan_into(&self, vectors: &[&[f64]], pass: Pass, out: &mut [Vec<f64>]) -> Result<()> {
        for sums in out.iter_mut().filter(|sums| sums.len() != self.n_terms()) {
            *sums = filled(0.0, self.n_terms(), "A scan of all terms")?;
        }
        if vectors.is_empty() || self.n_rows() == 0 {
            return Ok(());
        }
        let plan = self.plan();
        plan.stored.scan(self, vectors, pass, out)?;
        for (vector, out) in vectors.iter().zip(out.iter_mut()) {
            plan.products.scan(self, vector, pass, out)?;
        }
        plan.coded.scan(self, vectors, pass == Pass::Squares, out)?;
        plan.sparse.scan(self, vectors, pass == Pass::Squares, out)
    }

    /// Whether a scan is mostly arithmetic on dense products, rather than traffic to memory.
    pub fn scan_is_arithmetic(&self) -> bool {
        self.plan().products.n_terms * 2 > self.n_terms()
    }

    /// Whether a scan waits on memory, so that serving several vectors at once saves time.
    pub fn scan_is_traffic(&self) -> bool {
        let (dense_terms, sparse_work) = self.dense_terms_and_sparse_work();
        let is_cached = sparse_work == 0 && dense_terms * self.n_rows() <= CACHED_VALUES;
        !self.scan_is_arithmetic() && !is_cached
    }

    /// Whether [`Pass::Rough`] is quicker than [`Pass::Values`], and free of overflow.
    pub fn has_rough_scan(&self) -> bool {
        match self.scan_is_arithmetic() {
            true => self.plan().products.fits_single_precision(self),
            false => self.plan().stored.has_rough_scan(),
        }
    }

    /// How many terms are dense, and the numbers that a scan of the others reads.
    pub fn dense_terms_and_sparse_work(&self) -> (usize, usize) {
        let sparse = &self.plan().sparse;
        (self.n_terms() - sparse.n_terms, sparse.work)
    }

    /// How many terms cost as much, one by one, as a share of a scan that serves `n_vectors`.
    pub fn terms_worth_a_scan(&self, n_vectors: usize) -> usize {
        let (dense_terms, sparse_work) = self.dense_terms_and_sparse_work();
        if self.scan_is_arithmetic() {
            return dense_terms / 32;
        }
        let is_by_histograms = 2 * self.plan().coded.terms.len() > self.n_terms();
        if is_by_histograms || (!self.scan_is_traffic() && dense_terms < FEW_TERMS) {
            return 0;
        }
        let by_row = self.atoms.blocks.iter().any(|block| block.order == Order::ByRow);
        // Avoiding a scan takes a few passes over the rows and the terms, so it must cost more.
        let is_costly = sparse_work >= 16 * (self.n_rows() + self.n_terms());
        let sparse_terms = if is_costly { self.n_terms() - dense_terms } else { 0 };
        dense_terms / (if by_row { 8 } else { 4 } * (2 + n_vectors)) + sparse_terms / 48
    }
}

/// `out[terms] = sums`
pub(super) fn place(out: &mut [f64], terms: &[u32], sums: impl IntoIterator<Item = f64>) {
    terms.iter().zip(sums).for_each(|(&term, sum)| out[term as usize] = sum);
}

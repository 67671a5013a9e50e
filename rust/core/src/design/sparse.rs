//! The scan of terms with a sparse atom. It costs what their nonzeros cost, and serves up to eight
//! vectors at once, side by side in lanes.
//!
//! A term is a sparse prefix times either dense atoms or one more sparse atom. The second kind is
//! summed for all of a prefix's terms together, by walking the prefix's rows of the sparse atoms.

use std::ops::Range;

use pulp::Simd;
use rustc_hash::FxHashMap;

use super::merged::MergedRows;
use super::scan::place;
use super::{Atoms, Design, Nonzeros};
use crate::Result;
use crate::linalg::vector::gather_lanes;
use crate::linalg::{Lanes, Wide, with_simd};
use crate::runtime;

const WORK_PER_TASK: usize = 1 << 16;
/// Limits the results that wait to be put in their places.
const TASKS_AT_ONCE: usize = 32;

pub(super) struct SparseTerms {
    pub n_terms: usize,
    /// The numbers that one scan reads.
    pub work: usize,
    /// The prefixes that are products. A prefix's number is its atom, or counts on from the last atom.
    prefixes: Vec<Nonzeros<'static>>,
    families: Vec<Family>,
    /// The terms, family by family.
    terms: Vec<u32>,
    /// Runs of families.
    tasks: Vec<Range<usize>>,
    by_row: SparseRows,
    /// If there are any, they stand in for the rows in all of the above.
    merged: Option<MergedRows>,
}

struct Family {
    prefix: u32,
    terms: Range<usize>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Alone,
    TimesDense,
    TimesSparse,
}

/// Some of the sparse atoms, row by row.
#[derive(Default)]
pub struct SparseRows {
    starts: Vec<usize>,
    entries: Vec<(u32, f64)>,
}

impl SparseRows {
    pub fn of<'c>(
        n_rows: usize,
        columns: impl Iterator<Item = (u32, &'c [u32], &'c [f64])> + Clone,
    ) -> Self {
        let mut starts = vec![0; n_rows + 2];
        columns.clone().flat_map(|column| column.1).for_each(|&row| starts[row as usize + 2] += 1);
        (2..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
        let mut entries = vec![(0, 0.0); starts[n_rows + 1]];
        for (label, rows, values) in columns {
            for (&row, &value) in rows.iter().zip(values) {
                entries[starts[row as usize + 1]] = (label, value);
                starts[row as usize + 1] += 1;
            }
        }
        Self { starts, entries }
    }

    #[inline(always)]
    pub fn row(&self, row: u32) -> &[(u32, f64)] {
        &self.entries[self.starts[row as usize]..self.starts[row as usize + 1]]
    }
}

/// A sparse atom, on the merged rows if there are any.
#[inline(always)]
fn sparse_atom<'a>(
    atoms: &'a Atoms,
    merged: Option<&'a MergedRows>,
    atom: u32,
) -> (&'a [u32], &'a [f64]) {
    let own = merged.map(|merged| &merged.atoms[atom as usize - atoms.n_dense()]);
    own.map_or_else(|| atoms.sparse(atom), |own| (&own.rows, &own.values))
}

impl SparseTerms {
    pub fn new(design: &Design, terms: &[u32]) -> Self {
        let atoms = &design.atoms;
        let n_atoms = atoms.n_dense() + atoms.n_sparse();
        let (mut prefixes, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut is_last = vec![false; if terms.is_empty() { 0 } else { n_atoms }];
        let of_terms = || terms.iter().map(|&term| design.atoms_of(term as usize));
        let may_merge = of_terms().any(|own| own.len() > 1)
            && of_terms().all(|own| atoms.split(own).0.is_empty());
        let merged = may_merge.then(|| MergedRows::of(atoms)).flatten();
        let column = |atom: u32| sparse_atom(atoms, merged.as_ref(), atom);
        let classify = |&term: &u32| {
            let (kind, prefix) = match atoms.split(design.atoms_of(term as usize)) {
                ([], [prefix @ .., last]) if !prefix.is_empty() => {
                    is_last[*last as usize] = true;
                    (Kind::TimesSparse, prefix)
                }
                ([], prefix) => (Kind::Alone, prefix),
                (_, prefix) => (Kind::TimesDense, prefix),
            };
            let number = match prefix {
                [atom] => *atom,
                _ => *numbers.entry(prefix).or_insert_with(|| {
                    let mut factors = prefix.iter().map(|&atom| Nonzeros::borrowed(column(atom)));
                    let pair = factors
                        .next()
                        .unwrap_or_default()
                        .times(&factors.next().unwrap_or_default());
                    prefixes.push(factors.fold(pair, |product, next| product.times(&next)));
                    (n_atoms + prefixes.len() - 1) as u32
                }),
            };
            (kind, number, term)
        };
        let mut classified: Vec<(Kind, u32, u32)> = terms.iter().map(classify).collect();
        classified.sort();

        let lasts = (0..is_last.len() as u32).filter(|&atom| is_last[atom as usize]);
        let lasts = lasts.map(|atom| (atom, column(atom).0, column(atom).1));
        let n_rows = merged.as_ref().map_or(design.n_rows(), |merged| merged.n_cells);
        let by_row = SparseRows::of(n_rows * usize::from(is_last.contains(&true)), lasts);
        let mut plan = Self {
            n_terms: terms.len(),
            work: 0,
            prefixes,
            families: Vec::new(),
            terms: classified.iter().map(|entry| entry.2).collect(),
            tasks: Vec::new(),
            by_row,
            merged,
        };
        let (mut start, mut task_work) = (0, WORK_PER_TASK);
        for members in classified.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let (kind, prefix, _) = members[0];
            let rows = plan.prefix(design, prefix).0;
            let work = members.len()
                + match kind {
                    Kind::TimesSparse => rows.iter().map(|&row| plan.by_row.row(row).len()).sum(),
                    _ => rows.len() * members.len(),
                };
            if task_work >= WORK_PER_TASK {
                plan.tasks.push(plan.families.len()..plan.families.len());
                task_work = 0;
            }
            plan.families.push(Family { prefix, terms: start..start + members.len(), kind });
            plan.tasks.last_mut().expect("one was pushed").end += 1;
            (start, task_work, plan.work) =
                (start + members.len(), task_work + work, plan.work + work);
        }
        plan
    }

    #[inline(always)]
    fn prefix<'s>(&'s self, design: &'s Design, number: u32) -> (&'s [u32], &'s [f64]) {
        match (number as usize).checked_sub(design.atoms.n_dense() + design.atoms.n_sparse()) {
            Some(product) => (&self.prefixes[product].rows, &self.prefixes[product].values),
            None => sparse_atom(&design.atoms, self.merged.as_ref(), number),
        }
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
            if let Some(merged) = &self.merged {
                self.scan_lanes(design, &merged.sums::<Wide>(vectors), squared, out)?;
            } else if let [only] = vectors {
                self.scan_lanes::<f64>(design, only, squared, out)?;
            } else {
                let mut side_by_side = Vec::new();
                Wide::interleave(vectors, &mut side_by_side);
                self.scan_lanes(design, &side_by_side, squared, out)?;
            }
        }
        Ok(())
    }

    fn scan_lanes<L: Lanes>(
        &self,
        design: &Design,
        vector: &[L],
        squared: bool,
        out: &mut [Vec<f64>],
    ) -> Result<()> {
        let sum_task = |task: &Range<usize>| {
            let families = &self.families[task.clone()];
            let terms = families[0].terms.start..families[families.len() - 1].terms.end;
            let sums =
                with_simd!(simd => self.sum_families(simd, design, families, vector, squared));
            Ok((terms, sums))
        };
        for wave in self.tasks.chunks(TASKS_AT_ONCE) {
            for (terms, sums) in runtime::map(wave, sum_task)? {
                for (terms, sums) in self.terms[terms].chunks(256).zip(sums.chunks(256)) {
                    for (lane, out) in out.iter_mut().enumerate() {
                        place(out, terms, sums.iter().map(|sum| sum.lanes()[lane]));
                    }
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn sum_families<L: Lanes>(
        &self,
        simd: impl Simd,
        design: &Design,
        families: &[Family],
        vector: &[L],
        squared: bool,
    ) -> Vec<L> {
        let mut sums = Vec::with_capacity(families.iter().map(|family| family.terms.len()).sum());
        let (mut product, mut positions) = (Vec::new(), Vec::new());
        let power = |value: f64| if squared { value * value } else { value };
        for family in families {
            let (rows, values) = self.prefix(design, family.prefix);
            let terms = &self.terms[family.terms.clone()];
            match family.kind {
                Kind::Alone if !squared => {
                    sums.extend(std::iter::repeat_n(
                        gather_lanes(simd, rows, values, vector),
                        terms.len(),
                    ));
                }
                Kind::Alone | Kind::TimesDense => {
                    for &term in terms {
                        values.clone_into(&mut product);
                        for &atom in design.atoms.split(design.atoms_of(term as usize)).0 {
                            let dense = design.atoms.dense(atom);
                            product
                                .iter_mut()
                                .zip(rows)
                                .for_each(|(z, &row)| *z *= dense[row as usize]);
                        }
                        product.iter_mut().for_each(|value| *value = power(*value));
                        sums.push(gather_lanes(simd, rows, &product, vector));
                    }
                }
                Kind::TimesSparse => {
                    // Position 0 takes the atoms that are not paired with this prefix.
                    positions.resize(design.atoms.n_dense() + design.atoms.n_sparse(), 0);
                    let last =
                        |term: u32| *design.atoms_of(term as usize).last().unwrap_or(&0) as usize;
                    (1..).zip(terms).for_each(|(position, &term)| positions[last(term)] = position);
                    let mut paired = vec![L::default(); terms.len() + 1];
                    for (&row, &value) in rows.iter().zip(values) {
                        let weighted = L::splat(power(value)) * vector[row as usize];
                        for &(atom, other) in self.by_row.row(row) {
                            paired[positions[atom as usize] as usize] +=
                                weighted * L::splat(power(other));
                        }
                    }
                    sums.extend(terms.iter().map(|&term| paired[positions[last(term)] as usize]));
                    terms.iter().for_each(|&term| positions[last(term)] = 0_u32);
                }
            }
        }
        sums
    }
}

/// `new.T @ (weights[:, None] * all)` for sparse columns, at the cost of the rows that they share.
pub fn sparse_cross(
    new: &[(&[u32], &[f64])],
    all: &[(&[u32], &[f64])],
    weights: &[f64],
) -> faer::Mat<f64> {
    let labelled = new.iter().enumerate().map(|(k, &(rows, values))| (k as u32, rows, values));
    let by_row = SparseRows::of(weights.len(), labelled);
    // Most rows hold no new column, and a bit for each stays in cache where `starts` would not.
    let mut in_use = vec![0_u64; weights.len().div_ceil(64)];
    new.iter()
        .flat_map(|column| column.0)
        .for_each(|&row| in_use[row as usize / 64] |= 1 << (row % 64));
    let mut out = faer::Mat::zeros(new.len(), all.len());
    for (slot, &(rows, values)) in all.iter().enumerate() {
        let sums = out.col_as_slice_mut(slot);
        for (&row, value) in rows.iter().zip(values) {
            if in_use[row as usize / 64] >> (row % 64) & 1 == 1 {
                let weighted = value * weights[row as usize];
                by_row.row(row).iter().for_each(|&(k, other)| sums[k as usize] += weighted * other);
            }
        }
    }
    out
}

//! A Cholesky factor of some rows and columns of a matrix, kept up to date as slots come and go.
//!
//! A slot that leaves turns its row into a row of the identity, a hole, so that nothing moves.

use faer::Mat;
use smallvec::SmallVec;

use super::cross::{LEFTS_AT_ONCE, RIGHTS_AT_ONCE, add_cross_of};
use super::panel::{
    HEIGHT, SOLVED_AT_ONCE, Strip, Triangle, combine, subtract_combinations, subtract_dots,
};
use super::vectorised;
use crate::Result;
use crate::runtime::{self, checkpoint, pieces, task_size};

/// In a Gram matrix, a term that others explain up to this share of its variance depends on them.
pub const DEPENDENT: f64 = 1e-11;
const APPENDED_AT_ONCE: usize = 48;

/// A vector over the rows of a factor, which is 0 before its `first` strip.
#[derive(Default)]
pub struct Rows {
    strips: Vec<Strip>,
    first: usize,
}

impl Rows {
    pub fn values(&self) -> &[f64] {
        bytemuck::cast_slice(&self.strips)
    }

    /// Gives `visit` the dot products in the lower triangle, from the row `first` on.
    pub fn products(all: &[Self], first: usize, mut visit: impl FnMut(usize, usize, f64)) {
        for rows in (first..all.len()).step_by(RIGHTS_AT_ONCE) {
            let rows = rows..all.len().min(rows + RIGHTS_AT_ONCE);
            for columns in pieces(rows.end, LEFTS_AT_ONCE) {
                let start = |some: &[Self]| some.iter().map(|own| own.first).min().unwrap_or(0);
                let start = start(&all[rows.clone()]).max(start(&all[columns.clone()]));
                let lines =
                    |k: usize| bytemuck::cast_slice(&all[k.min(rows.end - 1)].strips[start..]);
                let lefts = std::array::from_fn(|k| lines(columns.start + k));
                let mut sums = [[0.0; LEFTS_AT_ONCE]; RIGHTS_AT_ONCE];
                let rights = std::array::from_fn(|k| lines(rows.start + k));
                add_cross_of::<f64, RIGHTS_AT_ONCE>(lefts, rights, &mut sums);
                for (row, sums) in rows.clone().zip(sums) {
                    let lower = columns.clone().zip(sums).take_while(|own| own.0 <= row);
                    lower.for_each(|(column, sum)| visit(row, column, sum));
                }
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct Cholesky {
    lower: Triangle,
    /// The slot in each row; `None` in a hole.
    slots: Vec<Option<usize>>,
}

impl Cholesky {
    pub fn members(&self) -> impl Iterator<Item = usize> + '_ {
        self.slots.iter().flatten().copied()
    }

    /// Each member's row, and its slot.
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.slots.iter().enumerate().filter_map(|(row, slot)| Some((row, (*slot)?)))
    }

    /// With the holes.
    pub fn n_rows(&self) -> usize {
        self.slots.len()
    }

    /// A vector over the rows, from its value for each member.
    pub fn by_row(&self, value: impl Fn(usize) -> f64) -> Rows {
        let mut strips = vec![Strip::default(); self.slots.len().div_ceil(HEIGHT)];
        let rows = bytemuck::cast_slice_mut(&mut strips).iter_mut().zip(&self.slots);
        rows.for_each(|(out, member): (&mut f64, _)| *out = member.map_or(0.0, &value));
        Rows { strips, first: 0 }
    }

    /// The column of the identity for one row.
    pub fn unit(&self, row: usize) -> Rows {
        let mut strips = vec![Strip::default(); self.slots.len().div_ceil(HEIGHT)];
        strips[row / HEIGHT].values_mut()[row % HEIGHT] = 1.0;
        Rows { strips, first: row / HEIGHT }
    }

    /// Adds slots of the matrix that `entry` gives. Returns those that it leaves out because they
    /// depend on the members.
    pub fn append(
        &mut self,
        entry: impl Fn(usize, usize) -> f64,
        entrants: &[usize],
    ) -> Result<Vec<usize>> {
        let mut dependent = Vec::new();
        for batch in entrants.chunks(APPENDED_AT_ONCE) {
            checkpoint()?;
            let column = |&slot: &usize| self.by_row(|member| entry(slot, member));
            let mut solved: Vec<Rows> = batch.iter().map(column).collect();
            self.forward(&mut solved);
            dependent.extend(self.append_solved(&entry, batch, &solved)?);
        }
        Ok(dependent)
    }

    /// The same, given [`Self::forward`] of the entrants' columns.
    pub fn append_solved(
        &mut self,
        entry: impl Fn(usize, usize) -> f64,
        batch: &[usize],
        solved: &[Rows],
    ) -> Result<Vec<usize>> {
        let (old, mut accepted, mut dependent) = (self.slots.len(), Vec::new(), Vec::new());
        let mut schur = Mat::from_fn(batch.len(), batch.len(), |i, j| entry(batch[i], batch[j]));
        Rows::products(solved, 0, |row, column, product| schur[(row, column)] -= product);
        for (k, &slot) in batch.iter().enumerate() {
            if schur[(k, k)] <= DEPENDENT * entry(slot, slot) {
                dependent.push(slot);
                continue;
            }
            eliminate(&mut schur, k);
            accepted.push(k);
            self.slots.push(Some(slot));
        }
        self.lower.grow(self.slots.len())?;
        let mut row = old;
        while row < self.slots.len() {
            let own = &accepted[row - old..accepted.len().min(row - old + HEIGHT - row % HEIGHT)];
            let own: SmallVec<[&[f64]; HEIGHT]> = own.iter().map(|&k| solved[k].values()).collect();
            for (column, strip) in self.lower.panels[row / HEIGHT][..old].iter_mut().enumerate() {
                let values = strip.values_mut()[row % HEIGHT..].iter_mut();
                values.zip(&own).for_each(|(value, solved)| *value = solved[column]);
            }
            row += own.len();
        }
        for (i, &k) in accepted.iter().enumerate() {
            (0..=i).for_each(|j| self.lower.set(old + i, old + j, schur[(k, accepted[j])]));
        }
        Ok(dependent)
    }

    /// `solve(L, vector)` for each.
    pub fn forward(&self, vectors: &mut [Rows]) {
        let size =
            vectors.len().div_ceil(runtime::n_threads()).max(task_size(self.n_rows().pow(2) / 4));
        let size = size.next_multiple_of(SOLVED_AT_ONCE).max(2 * SOLVED_AT_ONCE);
        runtime::spread(vectors.chunks_mut(size).collect(), |some| self.forward_in_one_pass(some));
    }

    fn forward_in_one_pass(&self, vectors: &mut [Rows]) {
        for (start, panel) in self.panels() {
            for some in vectors.chunks_mut(SOLVED_AT_ONCE) {
                let first = some.iter().map(|own| own.first * HEIGHT).min().unwrap_or(0);
                if first > start {
                    continue;
                }
                let own = |k: usize| &some[k.min(some.len() - 1)];
                let mut local = std::array::from_fn(|k| own(k).strips[start / HEIGHT]);
                let known = std::array::from_fn(|k| &own(k).values()[first..start]);
                subtract_combinations(&mut local, &panel[first..start], known, some.len());
                for (own, solved) in some.iter_mut().zip(forward(&panel[start..], local)) {
                    own.strips[start / HEIGHT] = solved;
                }
            }
        }
    }

    /// Each panel's first row, and its strips as far as the last row in use.
    fn panels(&self) -> impl DoubleEndedIterator<Item = (usize, &[Strip])> {
        let size = self.slots.len();
        let in_use = self.lower.panels[..size.div_ceil(HEIGHT)].iter().enumerate();
        in_use.map(move |(index, panel)| (index * HEIGHT, &panel[..panel.len().min(size)]))
    }

    /// Drops the members for which `leaves` holds.
    pub fn remove(&mut self, leaves: impl Fn(usize) -> bool) -> Result<()> {
        let (size, mut holes) = (self.slots.len(), Vec::new());
        for (row, slot) in self.slots.iter_mut().enumerate().rev() {
            holes.extend(slot.take_if(|slot| leaves(*slot)).map(|_| (row, Vec::new())));
        }
        // A panel stays in cache while all the holes above it are made.
        for panel in &mut self.lower.panels {
            let end = panel.len();
            for (row, rotations) in holes.iter_mut().filter(|hole| hole.0 < end) {
                vectorised(
                    #[inline(always)]
                    || make_hole(panel, (*row, size), rotations),
                );
            }
        }
        if self.slots.len() - self.members().count() > 8 + self.slots.len() / 12 {
            self.close_holes()?;
        }
        Ok(())
    }

    fn close_holes(&mut self) -> Result<()> {
        let kept: Vec<usize> = (0..self.slots.len()).filter(|&k| self.slots[k].is_some()).collect();
        let mut packed = Triangle::default();
        packed.grow(kept.len())?;
        for (panel, rows) in packed.panels.iter_mut().zip(kept.chunks(HEIGHT)) {
            // Rows that stay together are copied together.
            let mut offset = 0;
            for run in rows.chunk_by(|&a, &b| b == a + 1 && b % HEIGHT != 0) {
                let (source, first) = (&self.lower.panels[run[0] / HEIGHT], run[0] % HEIGHT);
                for (strip, &column) in
                    panel.iter_mut().zip(kept.iter().take_while(|&&c| c < source.len()))
                {
                    strip.values_mut()[offset..][..run.len()]
                        .copy_from_slice(&source[column].values()[first..][..run.len()]);
                }
                offset += run.len();
            }
        }
        self.lower = packed;
        self.slots.retain(Option::is_some);
        Ok(())
    }

    /// Solves the members' system. Both vectors are by slot; the result is 0 for other slots.
    pub fn solve(&self, right: &[f64]) -> Vec<f64> {
        let mut work: Vec<f64> = self.slots.iter().map(|s| s.map_or(0.0, |s| right[s])).collect();
        for (start, panel) in self.panels() {
            let mut local = Strip::load(&work[start..]);
            local.add_scaled(-1.0, &combine(panel, &work[..start]));
            forward(&panel[start..], [local])[0].store(&mut work[start..]);
        }
        self.backward(work, right.len())
    }

    /// `solve(L.T, work)`, by slot.
    pub fn backward(&self, mut work: Vec<f64>, n_slots: usize) -> Vec<f64> {
        for (start, panel) in self.panels().rev() {
            let solved = backward(&panel[start..], &work[start..]);
            solved.store(&mut work[start..]);
            subtract_dots(&mut work[..start], panel, &solved);
        }
        let mut out = vec![0.0; n_slots];
        for (slot, value) in self.slots.iter().zip(work) {
            if let Some(slot) = slot {
                out[*slot] = value;
            }
        }
        out
    }
}

/// One step of a right-looking factorisation of the lower triangle.
fn eliminate(matrix: &mut Mat<f64>, pivot: usize) {
    let root = matrix[(pivot, pivot)].sqrt();
    matrix.col_as_slice_mut(pivot)[pivot..].iter_mut().for_each(|value| *value /= root);
    let column: SmallVec<[f64; 64]> = matrix.col_as_slice(pivot).into();
    for later in pivot + 1..column.len() {
        for (value, along) in matrix.col_as_slice_mut(later).iter_mut().zip(&column).skip(later) {
            *value -= along * column[later];
        }
    }
}

/// One panel's part in rotating a row's column into the columns after it, and clearing both.
#[inline(always)]
fn make_hole(panel: &mut [Strip], (row, size): (usize, usize), rotations: &mut Vec<(f64, f64)>) {
    let (start, end) = (panel.len() - HEIGHT, panel.len().min(size));
    if row >= start {
        panel[..=row].iter_mut().for_each(|strip| strip.values_mut()[row - start] = 0.0);
    }
    let mut spike = std::mem::take(&mut panel[row]);
    for (strip, &rotation) in panel[row + 1..].iter_mut().zip(&*rotations) {
        strip.rotate(&mut spike, rotation);
    }
    let mut spike = std::hint::black_box(spike);
    for (column, strip) in panel[..end].iter_mut().enumerate().skip(start.max(row + 1)) {
        let (pivot, extra) = (strip.values()[column - start], spike.values()[column - start]);
        let inverse = (pivot * pivot + extra * extra).sqrt().recip();
        rotations.push((pivot * inverse, extra * inverse));
        strip.rotate(&mut spike, (pivot * inverse, extra * inverse));
    }
    if row >= start {
        panel[row].values_mut()[row - start] = 1.0;
    }
}

/// `solve(block, right)` for each right side, and the diagonal block of a panel.
fn forward<const N: usize>(block: &[Strip], mut rights: [Strip; N]) -> [Strip; N] {
    vectorised(
        #[inline(always)]
        || {
            let mut solved = [Strip::default(); N];
            for (k, strip) in block.iter().enumerate() {
                let inverse = strip.values()[k].recip();
                for (right, solved) in rights.iter_mut().zip(&mut solved) {
                    let value = right.values()[k] * inverse;
                    right.add_scaled(-value, strip);
                    solved.values_mut()[k] = value;
                }
            }
            solved
        },
    )
}

/// `solve(block.T, right)`
fn backward(block: &[Strip], right: &[f64]) -> Strip {
    let mut work = Strip::load(right);
    let work_values = work.values_mut();
    for (k, strip) in block.iter().enumerate().rev() {
        let value = work_values[k] * strip.values()[k].recip();
        work_values[k] = value;
        for (earlier, strip) in work_values.iter_mut().zip(&block[..k]) {
            *earlier -= value * strip.values()[k];
        }
    }
    work
}

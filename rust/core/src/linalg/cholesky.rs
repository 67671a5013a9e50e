//! A Cholesky factor of some rows and columns of a matrix, kept up to date as slots come and go.
//!
//! A slot that leaves turns its row into a row of the identity, a hole, so that nothing moves.

use faer::{Mat, MatMut, MatRef};
use smallvec::SmallVec;

use super::panel::{HEIGHT, Strip, Triangle, as_matrix, combine, subtract_dots};
use super::{Lanes, Wide, already_vectorised, subtract_product, vectorised};
use crate::Result;
use crate::runtime::checkpoint;

/// In a Gram matrix, a term that others explain up to this share of its variance depends on them.
pub const DEPENDENT: f64 = 1e-11;
const APPENDED_AT_ONCE: usize = 48;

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
            let (old, width) = (self.slots.len(), batch.len().next_multiple_of(Wide::COUNT));
            let rows = self.solve_rows(&entry, batch);
            let rows: &[f64] = bytemuck::cast_slice(&rows);
            let solved = MatRef::from_column_major_slice(&rows[..width * old], width, old)
                .subrows(0, batch.len());
            let mut schur =
                Mat::from_fn(batch.len(), batch.len(), |i, j| entry(batch[i], batch[j]));
            subtract_product(schur.as_mut(), solved, solved.transpose());
            let mut accepted = Vec::new();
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
                let own =
                    &accepted[row - old..accepted.len().min(row - old + HEIGHT - row % HEIGHT)];
                for (strip, solved) in
                    self.lower.panels[row / HEIGHT][..old].iter_mut().zip(rows.chunks(width))
                {
                    strip.values_mut()[row % HEIGHT..]
                        .iter_mut()
                        .zip(own)
                        .for_each(|(value, &k)| *value = solved[k]);
                }
                row += own.len();
            }
            for (i, &k) in accepted.iter().enumerate() {
                (0..=i).for_each(|j| self.lower.set(old + i, old + j, schur[(k, accepted[j])]));
            }
        }
        Ok(dependent)
    }

    /// `solve(L, M[members, batch])`, row by row, so that the batch lies along vector lanes.
    fn solve_rows(&self, entry: impl Fn(usize, usize) -> f64, batch: &[usize]) -> Vec<Wide> {
        let width = batch.len().next_multiple_of(Wide::COUNT);
        let groups = width / Wide::COUNT;
        let mut solved = vec![Wide::default(); groups * self.slots.len().next_multiple_of(HEIGHT)];
        for (row, member) in
            bytemuck::cast_slice_mut::<_, f64>(&mut solved).chunks_mut(width).zip(&self.slots)
        {
            if let Some(member) = *member {
                row.iter_mut().zip(batch).for_each(|(value, &slot)| *value = entry(slot, member));
            }
        }
        for (start, panel) in self.panels() {
            let (above, below) = solved.split_at_mut(groups * start);
            let block = &mut below[..groups * HEIGHT];
            subtract_product(
                MatMut::from_column_major_slice_mut(bytemuck::cast_slice_mut(block), width, HEIGHT),
                MatRef::from_column_major_slice(bytemuck::cast_slice(above), width, start),
                as_matrix(&panel[..start]).transpose(),
            );
            vectorised(
                #[inline(always)]
                || {
                    for (k, strip) in panel[start..].iter().enumerate() {
                        let inverse = Wide::splat(strip.values()[k].recip());
                        for group in 0..groups {
                            let value = block[k * groups + group] * inverse;
                            block[k * groups + group] = value;
                            for later in k + 1..HEIGHT {
                                block[later * groups + group] -=
                                    Wide::splat(strip.values()[later]) * value;
                                already_vectorised();
                            }
                        }
                    }
                },
            );
        }
        solved
    }

    /// Each panel's first row, and its strips as far as the last row in use.
    fn panels(&self) -> impl DoubleEndedIterator<Item = (usize, &[Strip])> {
        let size = self.slots.len();
        let in_use = self.lower.panels[..size.div_ceil(HEIGHT)].iter().enumerate();
        in_use.map(move |(index, panel)| (index * HEIGHT, &panel[..panel.len().min(size)]))
    }

    /// Drops the members for which `leaves` holds.
    pub fn remove(&mut self, leaves: impl Fn(usize) -> bool) -> Result<()> {
        for row in (0..self.slots.len()).rev() {
            if self.slots[row].is_some_and(&leaves) {
                self.slots[row] = None;
                vectorised(
                    #[inline(always)]
                    || self.make_hole(row),
                );
            }
        }
        if self.slots.len() - self.members().count() > 8 + self.slots.len() / 12 {
            self.close_holes()?;
        }
        Ok(())
    }

    /// Rotates the row's column into the columns after it, then clears both.
    #[inline(always)]
    fn make_hole(&mut self, row: usize) {
        let size = self.slots.len();
        for column in 0..=row {
            self.lower.set(row, column, 0.0);
        }
        let mut rotations = Vec::with_capacity(size - row);
        for panel in &mut self.lower.panels[row / HEIGHT..] {
            let (start, end) = (panel.len() - HEIGHT, panel.len().min(size));
            let mut spike = std::mem::take(&mut panel[row]);
            for (strip, &rotation) in panel[row + 1..].iter_mut().zip(&rotations) {
                strip.rotate(&mut spike, rotation);
            }
            let mut spike = std::hint::black_box(spike);
            for (column, strip) in panel[..end].iter_mut().enumerate().skip(start.max(row + 1)) {
                let (pivot, extra) =
                    (strip.values()[column - start], spike.values()[column - start]);
                let inverse = (pivot * pivot + extra * extra).sqrt().recip();
                rotations.push((pivot * inverse, extra * inverse));
                strip.rotate(&mut spike, (pivot * inverse, extra * inverse));
            }
        }
        self.lower.set(row, row, 1.0);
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
            forward(&panel[start..], local).store(&mut work[start..]);
        }
        for (start, panel) in self.panels().rev() {
            let solved = backward(&panel[start..], &work[start..]);
            solved.store(&mut work[start..]);
            subtract_dots(&mut work[..start], panel, &solved);
        }
        let mut out = vec![0.0; right.len()];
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

/// `solve(block, right)`, for the diagonal block of a panel.
fn forward(block: &[Strip], mut right: Strip) -> Strip {
    vectorised(
        #[inline(always)]
        || {
            let mut solved = Strip::default();
            for (k, strip) in block.iter().enumerate() {
                let value = right.values()[k] * strip.values()[k].recip();
                right.add_scaled(-value, strip);
                solved.values_mut()[k] = value;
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

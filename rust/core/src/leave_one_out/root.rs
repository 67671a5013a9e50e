//! A square root B of the inverse of a Hessian, kept up to date as slots come and go.
//!
//! Each slot that comes adds some `v v'` to `B B'`, and each that goes takes one away. So a row's
//! `z' B B' z` is a running sum of the squares of `z' v`, and needs no solve of its own.

use faer::{Mat, MatRef};

use crate::Result;
use crate::linalg::vector::{add_scaled, dot};
use crate::linalg::{DEPENDENT, add_product, subtract_product};
use crate::runtime::checkpoint;

const SLOTS_AT_ONCE: usize = 64;

/// `sign * vector @ vector.T`. The vector ends at the last slot that has been a member.
pub struct Change {
    pub sign: f64,
    pub vector: Vec<f64>,
}

pub struct InverseRoot<'a> {
    /// Symmetric.
    hessian: MatRef<'a, f64>,
    /// What is added to its diagonal.
    ridges: Vec<f64>,
    /// A row for each slot, which is 0 unless it is a member.
    root: Mat<f64>,
    /// The rows and columns of `root` that are in use.
    height: usize,
    width: usize,
    is_member: Vec<bool>,
    pub changes: Vec<Change>,
    /// The sum over the members of the share by which the ridge shrinks each.
    pub shrinkage: f64,
}

impl<'a> InverseRoot<'a> {
    pub fn new(hessian: MatRef<'a, f64>, ridges: Vec<f64>) -> Self {
        let size = hessian.nrows();
        let (root, is_member) = (Mat::zeros(size, size), vec![false; size]);
        let changes = Vec::new();
        Self { hessian, ridges, root, height: 0, width: 0, is_member, changes, shrinkage: 0.0 }
    }

    /// The members that have no ridge, and those that have one.
    pub fn n_members(&self) -> (f64, f64) {
        let ridges = || self.ridges.iter().zip(&self.is_member).filter(|pair| *pair.1);
        let n_ridged = ridges().filter(|pair| *pair.0 > 0.0).count();
        ((ridges().count() - n_ridged) as f64, n_ridged as f64)
    }

    /// Makes the wanted slots the members, but for any that depend on the others. No member
    /// may lie past the end of `is_wanted`.
    pub fn move_to(&mut self, is_wanted: &[bool]) -> Result<()> {
        let differing = (0..is_wanted.len()).filter(|&k| is_wanted[k] != self.is_member[k]);
        let (coming, going): (Vec<_>, Vec<_>) = differing.partition(|&slot| is_wanted[slot]);
        for slots in going.chunks(SLOTS_AT_ONCE) {
            checkpoint()?;
            self.remove(slots);
        }
        for slots in coming.chunks(SLOTS_AT_ONCE) {
            checkpoint()?;
            self.append(slots);
        }
        Ok(())
    }

    /// A new column is what the members leave of a slot, scaled to a curvature of 1.
    fn append(&mut self, slots: &[usize]) {
        self.height = self.height.max(slots[slots.len() - 1] + 1);
        let (height, count) = (self.height, slots.len());
        let root = self.root.submatrix(0, 0, height, self.width);
        let between = Mat::from_fn(height, count, |row, k| self.hessian[(row, slots[k])]);
        let mut explained = Mat::zeros(self.width, count);
        add_product(explained.as_mut(), root.transpose(), between.as_ref());
        let mut schur = Mat::from_fn(count, count, |i, k| between[(slots[i], k)]);
        (0..count).for_each(|k| schur[(k, k)] += self.ridges[slots[k]]);
        let floors = Vec::from_iter((0..count).map(|k| DEPENDENT * schur[(k, k)]));
        subtract_product(schur.as_mut(), explained.transpose(), explained.as_ref());
        let mut vectors = Mat::zeros(height, count);
        subtract_product(vectors.as_mut(), root, explained.as_ref());
        // Each accepted slot's column of the Cholesky factor of `schur`.
        let (first, mut factor) = (self.changes.len(), Vec::<Vec<f64>>::new());
        for (k, &slot) in slots.iter().enumerate() {
            let mut column = schur.col_as_slice(k).to_vec();
            let mut vector = vectors.col_as_slice(k).to_vec();
            vector[slot] = 1.0;
            for (earlier, change) in factor.iter().zip(&self.changes[first..]) {
                add_scaled(&mut column, -earlier[k], earlier);
                add_scaled(&mut vector, -earlier[k], &change.vector);
            }
            if column[k] <= floors[k] {
                continue;
            }
            let scale = column[k].sqrt().recip();
            column.iter_mut().chain(&mut vector).for_each(|value| *value *= scale);
            factor.push(column);
            if self.width == self.root.ncols() {
                self.root.resize_with(self.root.nrows(), self.width * 5 / 4 + 8, |_, _| 0.0);
            }
            self.root.col_as_slice_mut(self.width)[..height].copy_from_slice(&vector);
            (self.width, self.is_member[slot]) = (self.width + 1, true);
            self.record(1.0, vector);
        }
    }

    /// Takes out of every row its projection on the rows of these slots.
    fn remove(&mut self, slots: &[usize]) {
        let mut root = self.root.submatrix_mut(0, 0, self.height, self.width);
        let mut basis = Vec::with_capacity(self.width * slots.len());
        for &slot in slots {
            let mut row = Vec::from_iter(root.as_ref().row(slot).iter().copied());
            for earlier in basis.chunks(self.width) {
                let along = dot(&row, earlier);
                add_scaled(&mut row, -along, earlier);
            }
            let scale = dot(&row, &row).sqrt().recip();
            basis.extend(row.iter().map(|value| value * scale));
        }
        let basis = MatRef::from_column_major_slice(&basis, self.width, slots.len());
        let mut vectors = Mat::zeros(self.height, slots.len());
        add_product(vectors.as_mut(), root.as_ref(), basis);
        subtract_product(root.as_mut(), vectors.as_ref(), basis.transpose());
        for (k, &slot) in slots.iter().enumerate() {
            self.root.row_mut(slot).fill(0.0);
            self.is_member[slot] = false;
            self.record(-1.0, vectors.col_as_slice(k).to_vec());
        }
    }

    fn record(&mut self, sign: f64, vector: Vec<f64>) {
        let shares = vector.iter().zip(&self.ridges).map(|(value, ridge)| ridge * value * value);
        self.shrinkage += sign * shares.sum::<f64>();
        self.changes.push(Change { sign, vector });
    }
}

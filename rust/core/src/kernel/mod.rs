//! Kernel-weighted means, in memory linear in the number of points.
//!
//! At a target t, point i has the mass `w_i prod_j K((x_ij - t_j) / h_j)`, with `K(0) = 1`. Points
//! are sorted by their first coordinate, so each target works outwards from its own place, a block
//! at a time, until nothing further can count. Gaussian masses are kept relative to the kernel at
//! the nearest point so far, so they cannot all underflow.

use std::ops::Range;

use crate::error::ensure;
use crate::linalg::elementary::decay;
use crate::linalg::vector::{any_below, dot, sum, update};
use crate::{Result, runtime};

const BLOCK: usize = 256;
/// The log of a share of the mass that is lost in rounding.
const NEGLIGIBLE: f64 = -37.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Kernel {
    Gaussian,
    Uniform,
    Epanechnikov,
    Triangular,
}

pub struct Smoother<'a> {
    pub kernel: Kernel,
    /// One coordinate after another, the first in ascending order.
    pub points: &'a [f64],
    pub widths: &'a [f64],
    pub weights: &'a [f64],
    pub values: &'a [f64],
}

/// The mass around one target and its sum of values, both over `exp(-nearest / 2)`.
struct Sums {
    mass: f64,
    values: f64,
    nearest: f64,
}

impl Smoother<'_> {
    /// The mean (NaN without neighbours) and the mass at each row of `targets`. With `leave_out`,
    /// target i does not see point i.
    pub fn means(&self, targets: &[f64], leave_out: bool) -> Result<Vec<(f64, f64)>> {
        let (n_points, n_columns) = (self.weights.len(), self.widths.len());
        ensure(
            n_points * n_columns > 0
                && self.points.len() == n_points * n_columns
                && self.values.len() == n_points
                && targets.len().is_multiple_of(n_columns),
            "the points, widths, weights, values and targets differ in size",
        )?;
        let lightest = self.weights.iter().copied().fold(f64::INFINITY, f64::min);
        let reach = 2.0 * ((sum(self.weights) / lightest).ln() - NEGLIGIBLE);
        let size = runtime::task_size(self.points.len());
        let parts = runtime::map(runtime::pieces(targets.len() / n_columns, size), |rows| {
            let mean = |row: usize| {
                let target = &targets[row * n_columns..][..n_columns];
                self.mean(target, leave_out.then_some(row), reach)
            };
            Ok(rows.map(mean).collect::<Vec<_>>())
        })?;
        Ok(parts.concat())
    }

    /// A Gaussian ignores points whose squared distance is `reach` more than the nearest one's.
    fn mean(&self, target: &[f64], left_out: Option<usize>, reach: f64) -> (f64, f64) {
        let n_points = self.weights.len();
        let is_gaussian = self.kernel == Kernel::Gaussian;
        let nearest = if is_gaussian { f64::MAX } else { 0.0 };
        let mut sums = Sums { mass: 0.0, values: 0.0, nearest };
        let mut scratch = [0.0; BLOCK];
        let mut visit = |block: usize| {
            let rows = block * BLOCK..n_points.min((block + 1) * BLOCK);
            let closest = target[0].max(self.points[rows.start]).min(self.points[rows.end - 1]);
            let gap = (closest - target[0]).abs() / self.widths[0];
            if gap * gap > if is_gaussian { sums.nearest + reach } else { 1.0 } {
                return false;
            }
            let masses = &mut scratch[..rows.len()];
            let own = left_out.filter(|row| rows.contains(row)).map(|row| row - rows.start);
            if is_gaussian {
                self.gaussian_masses(masses, &rows, target, own, &mut sums);
            } else {
                self.compact_masses(masses, &rows, target, own);
            }
            sums.mass += sum(masses);
            sums.values += dot(masses, &self.values[rows]);
            true
        };
        let place = self.points[..n_points].partition_point(|&x| x < target[0]) / BLOCK;
        (place..n_points.div_ceil(BLOCK)).all(&mut visit);
        (0..place).rev().all(&mut visit);
        (sums.values / sums.mass, sums.mass * (-0.5 * sums.nearest).exp())
    }

    /// Each coordinate of some points, with the target's own and the width.
    fn coordinates(
        &self,
        rows: &Range<usize>,
        target: &[f64],
    ) -> impl Iterator<Item = (&[f64], f64, f64)> {
        let columns = self.points.chunks(self.weights.len()).zip(target).zip(self.widths);
        columns.map(|((column, &centre), &width)| (&column[rows.clone()], centre, width))
    }

    fn gaussian_masses(
        &self,
        out: &mut [f64],
        rows: &Range<usize>,
        target: &[f64],
        own: Option<usize>,
        sums: &mut Sums,
    ) {
        out.fill(0.0);
        for (column, centre, width) in self.coordinates(rows, target) {
            let inverse = width.recip();
            update(out, [column], move |total, [x]| total + ((x - centre) * inverse).powi(2));
        }
        if let Some(own) = own {
            out[own] = f64::INFINITY;
        }
        // The test vectorises, and a nearer point is rare after the first block.
        let before = sums.nearest;
        if any_below(out, before) {
            sums.nearest = out.iter().copied().fold(before, f64::min);
            let shrinkage = decay(0.5 * (before - sums.nearest));
            sums.mass *= shrinkage;
            sums.values *= shrinkage;
        }
        let nearest = sums.nearest;
        update(
            out,
            [&self.weights[rows.clone()]],
            #[inline(always)]
            move |distance, [weight]| weight * decay(0.5 * (distance - nearest)),
        );
    }

    fn compact_masses(
        &self,
        out: &mut [f64],
        rows: &Range<usize>,
        target: &[f64],
        own: Option<usize>,
    ) {
        out.copy_from_slice(&self.weights[rows.clone()]);
        for (column, centre, width) in self.coordinates(rows, target) {
            // Subtracting before scaling leaves exactly 0 for a point on the window's edge.
            let inverse = width.recip();
            let inside = move |x: f64| (width - (x - centre).abs()).max(0.0) * inverse;
            match self.kernel {
                Kernel::Uniform => {
                    update(out, [column], move |mass, [x]| if inside(x) > 0.0 { mass } else { 0.0 })
                }
                Kernel::Triangular => update(out, [column], move |mass, [x]| mass * inside(x)),
                _ => update(out, [column], move |mass, [x]| mass * inside(x) * (2.0 - inside(x))),
            }
        }
        if let Some(own) = own {
            out[own] = 0.0;
        }
    }
}

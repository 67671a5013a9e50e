//! Centred moments of a set of rows. They merge without loss, so one pass serves every fold.
//!
//! Two sets with weights `a` and `b`, whose means differ by `d`, merge to the sum of their centred
//! products plus `d d' a b / (a + b)`. Nothing is ever subtracted: one outlier would spoil it.

use faer::MatRef;

use crate::Result;
use crate::design::Design;
use crate::error::filled;
use crate::linalg::add_lower_square;
use crate::linalg::vector::{add_scaled, update};
use crate::runtime::{self, pieces};

const ROWS_AT_ONCE: usize = 255;
const STRETCH_SIZE: usize = 1 << 16;
/// Cells are split into parts until there are this many tasks.
const LEAST_TASKS: usize = 8;

#[derive(Clone)]
pub struct Moments {
    pub weight: f64,
    pub means: Vec<f64>,
    /// Weighted sums of products of deviations from the means: a symmetric matrix.
    pub products: Vec<f64>,
}

impl Moments {
    fn empty(size: usize) -> Result<Self> {
        let products = filled(0.0, size * size, "the Gram matrix of all terms")?;
        Ok(Self { weight: 0.0, means: vec![0.0; size], products })
    }

    pub fn size(&self) -> usize {
        self.means.len()
    }

    pub fn column(&self, index: usize) -> &[f64] {
        &self.products[index * self.size()..][..self.size()]
    }

    /// The moments of `terms` followed by `extras`, for each of `cells`, which list sorted rows.
    pub fn of_cells(
        design: &Design,
        terms: &[usize],
        extras: &[&[f64]],
        weights: &[f64],
        cells: &[&[u32]],
    ) -> Result<Vec<Self>> {
        let (size, reader) = (terms.len() + extras.len(), design.row_reader(terms));
        let n_chunks =
            cells.iter().map(|cell| cell.len()).max().unwrap_or(0).div_ceil(4 * ROWS_AT_ONCE);
        let n_parts = LEAST_TASKS.div_ceil(cells.len().max(1)).min(n_chunks).max(1);
        let new_task = |_| Ok((Self::empty(size)?, Vec::new()));
        let mut tasks = runtime::map(0..cells.len() * n_parts, new_task)?;
        // All tasks take their rows from one stretch at a time, which is then read from memory once.
        // It is short enough to stay in cache, yet gives each task enough rows for a matrix product.
        let per_task =
            (STRETCH_SIZE / (size * tasks.len()).max(1)).clamp(ROWS_AT_ONCE, 64 * ROWS_AT_ONCE);
        let stretch = tasks.len() * per_task;
        for span in pieces(design.n_rows(), stretch) {
            runtime::map(tasks.iter_mut().enumerate(), |(task, (moments, buffer))| {
                let cell = cells[task / n_parts];
                let [start, end] =
                    [span.start, span.end].map(|e| cell.partition_point(|&r| (r as usize) < e));
                let part = cell[start..end]
                    .chunks((end - start).div_ceil(n_parts).max(1))
                    .nth(task % n_parts);
                let weighted =
                    part.unwrap_or_default().iter().filter(|&&row| weights[row as usize] > 0.0);
                let rows: Vec<u32> = weighted.copied().collect();
                for rows in rows
                    .chunks(rows.len().div_ceil(rows.len().div_ceil(ROWS_AT_ONCE).max(1)).max(1))
                {
                    moments.add_rows(rows, weights, buffer, |values, stride| {
                        reader.read(rows, values, stride);
                        for (&row, values) in rows.iter().zip(values.chunks_mut(stride)) {
                            let own = values[terms.len()..].iter_mut().zip(extras);
                            own.for_each(|(value, extra)| *value = extra[row as usize]);
                        }
                    });
                }
                Ok(())
            })?;
        }
        let mut parts = tasks.into_iter().map(|task| task.0);
        let by_cell: Vec<Vec<Self>> =
            cells.iter().map(|_| parts.by_ref().take(n_parts).collect()).collect();
        runtime::map(by_cell, |parts| {
            let merged = parts.into_iter().reduce(|total, part| total.merged(&part));
            Ok(merged.expect("a cell has a part").mirrored())
        })
    }

    /// Adds to the lower triangle the rows that `read(values, stride)` writes.
    fn add_rows(
        &mut self,
        rows: &[u32],
        weights: &[f64],
        buffer: &mut Vec<f64>,
        read: impl FnOnce(&mut [f64], usize),
    ) {
        let (size, stride) = (self.size(), (self.size().div_ceil(8) | 1) * 8);
        buffer.resize(buffer.len().max((rows.len() + 1) * stride + 8), 0.0);
        let aligned = buffer.as_ptr().align_offset(64).min(8);
        let block = &mut buffer[aligned..][..(rows.len() + 1) * stride];
        let (values, link) = block.split_at_mut(rows.len() * stride);
        read(values, stride);
        let weight: f64 = rows.iter().map(|&row| weights[row as usize]).sum();
        // Measured from the first row, the mean of a constant is exact.
        let (first, mut means) = (values[..size].to_vec(), vec![0.0; size]);
        for (&row, values) in rows.iter().zip(values.chunks(stride)) {
            let share = weights[row as usize] / weight;
            update(&mut means, [values, &first], move |sum, [value, first]| {
                sum + share * (value - first)
            });
        }
        add_scaled(&mut means, 1.0, &first);
        for (&row, values) in rows.iter().zip(values.chunks_mut(stride)) {
            let root = weights[row as usize].sqrt();
            update(&mut values[..size], [&means], move |value, [mean]| root * (value - mean));
        }
        link[..size].copy_from_slice(&self.absorb_means(weight, &means));
        let factor =
            MatRef::from_column_major_slice(block, stride, rows.len() + 1).subrows(0, size);
        add_lower_square(
            faer::MatMut::from_column_major_slice_mut(&mut self.products, size, size),
            factor,
        );
    }

    /// Merges in another set's weight and means. Returns the vector whose outer product is due.
    fn absorb_means(&mut self, weight: f64, means: &[f64]) -> Vec<f64> {
        let share = if weight > 0.0 { weight / (self.weight + weight) } else { 0.0 };
        let mut gaps: Vec<f64> =
            means.iter().zip(&self.means).map(|(new, old)| new - old).collect();
        add_scaled(&mut self.means, share, &gaps);
        let root = (self.weight * share).sqrt();
        gaps.iter_mut().for_each(|gap| *gap *= root);
        self.weight += weight;
        gaps
    }

    pub fn merged(mut self, other: &Self) -> Self {
        let gaps = self.absorb_means(other.weight, &other.means);
        for (index, column) in self.products.chunks_mut(gaps.len().max(1)).enumerate() {
            let own = gaps[index];
            update(column, [other.column(index), &gaps], move |sum, [other, gap]| {
                sum + other + own * gap
            });
        }
        self
    }

    fn mirrored(mut self) -> Self {
        let size = self.size();
        for block in pieces(size, 32) {
            for column in block.start..size {
                for row in block.start..block.end.min(column) {
                    self.products[column * size + row] = self.products[row * size + column];
                }
            }
        }
        self
    }
}

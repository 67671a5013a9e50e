//! Centred moments of a set of rows. They merge without loss, so one pass serves every fold.
//!
//! Two sets with weights `a` and `b`, whose means differ by `d`, merge to the sum of their centred
//! products plus `d d' a b / (a + b)` (Chan, Golub and LeVeque, 1979).
//! Nothing is ever subtracted: one outlier would spoil it.

use std::borrow::Cow;

use faer::MatRef;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::linalg::add_lower_square;
use crate::linalg::vector::{add_scaled, dot, update};
use crate::runtime::memory::filled;
use crate::runtime::{self, pieces};

const ROWS_AT_ONCE: usize = 255;
const STRETCH_SIZE: usize = 1 << 16;
/// Cells are split into parts until there are this many tasks.
const LEAST_TASKS: usize = 8;
const LARGEST_SHARED: usize = 1 << 25;

#[derive(Clone, Serialize, Deserialize)]
pub struct Moments {
    pub weight: f64,
    pub means: Vec<f64>,
    /// Weighted sums of products of deviations from the means: columns of a symmetric matrix.
    pub products: Vec<f64>,
    /// The variables that have columns, if the rest are the levels of one factor.
    pub beside_factor: Option<Vec<usize>>,
}

impl Moments {
    pub(super) fn empty(size: usize) -> Result<Self> {
        Self::empty_beside(size, None)
    }

    pub(super) fn empty_beside(size: usize, beside_factor: Option<Vec<usize>>) -> Result<Self> {
        let n_columns = beside_factor.as_ref().map_or(size, Vec::len);
        let products = filled(0.0, size * n_columns, "The Gram matrices of the terms")?;
        Ok(Self { weight: 0.0, means: vec![0.0; size], products, beside_factor })
    }

    pub fn size(&self) -> usize {
        self.means.len()
    }

    /// The variables that have columns, and those.
    fn stored(&self) -> impl Iterator<Item = (usize, &[f64])> {
        let variable = |place| self.beside_factor.as_ref().map_or(place, |own| own[place]);
        self.products.chunks(self.size().max(1)).enumerate().map(move |e| (variable(e.0), e.1))
    }

    fn place(&self, variable: usize) -> Option<usize> {
        self.beside_factor.as_ref().map_or(Some(variable), |own| own.binary_search(&variable).ok())
    }

    pub fn is_level(&self, variable: usize) -> bool {
        self.place(variable).is_none()
    }

    pub fn column(&self, variable: usize) -> Cow<'_, [f64]> {
        if let Some(place) = self.place(variable) {
            return self.products[place * self.size()..][..self.size()].into();
        }
        let own = self.weight * self.means[variable];
        let mut column: Vec<f64> = self.means.iter().map(|mean| -own * mean).collect();
        column[variable] += own;
        self.stored().for_each(|(other, products)| column[other] = products[variable]);
        column.into()
    }

    pub fn diagonal(&self) -> Vec<f64> {
        let mut squares: Vec<f64> =
            self.means.iter().map(|m| self.weight * m * (1.0 - m)).collect();
        self.stored().for_each(|(variable, column)| squares[variable] = column[variable]);
        squares
    }

    /// The matrix times a combination of all the variables.
    pub fn image(&self, combination: &[f64]) -> Vec<f64> {
        let mut image = vec![0.0; self.size()];
        if let Some(others) = &self.beside_factor {
            let mut levels = combination.to_vec();
            others.iter().for_each(|&other| levels[other] = 0.0);
            let (weight, mean) = (self.weight, dot(&levels, &self.means));
            update(&mut image, [&self.means, &levels], move |_, [share, own]| {
                weight * share * (own - mean)
            });
            self.stored().for_each(|(other, column)| image[other] = dot(column, &levels));
        }
        for (variable, column) in self.stored().filter(|own| combination[own.0] != 0.0) {
            add_scaled(&mut image, combination[variable], column);
        }
        image
    }

    /// The moments of `size` variables on each of `cells`, which list sorted rows.
    /// `read(rows, values, stride)` writes the variables of each row, `stride` apart.
    pub fn of_cells(
        size: usize,
        read: impl Fn(&[u32], &mut [f64], usize) -> Result<()> + Sync,
        weights: &[f64],
        cells: &[&[u32]],
    ) -> Result<Vec<Self>> {
        let n_chunks =
            cells.iter().map(|cell| cell.len()).max().unwrap_or(0).div_ceil(4 * ROWS_AT_ONCE);
        // Each task has a matrix of its own, so large ones are worth fewer tasks.
        let n_tasks = (LARGEST_SHARED / (size * size).max(1)).clamp(2, LEAST_TASKS);
        let n_parts = n_tasks.div_ceil(cells.len().max(1)).min(n_chunks).max(1);
        let new_task = |_| Ok((Self::empty(size)?, Vec::new()));
        let mut tasks = runtime::map(0..cells.len() * n_parts, new_task)?;
        // All tasks take their rows from one stretch at a time, which is then read from memory once.
        // It is short enough to stay in cache, yet gives each task enough rows for a matrix product.
        let per_task =
            (STRETCH_SIZE / (size * tasks.len()).max(1)).clamp(ROWS_AT_ONCE, 64 * ROWS_AT_ONCE);
        let stretch = tasks.len() * per_task;
        for span in pieces(weights.len(), stretch) {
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
                    runtime::checkpoint()?;
                    moments.add_rows(rows, weights, buffer, &read)?;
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

    /// Adds to the lower triangle the rows that `read` writes.
    fn add_rows(
        &mut self,
        rows: &[u32],
        weights: &[f64],
        buffer: &mut Vec<f64>,
        read: impl Fn(&[u32], &mut [f64], usize) -> Result<()>,
    ) -> Result<()> {
        let (size, stride) = (self.size(), (self.size().div_ceil(8) | 1) * 8);
        buffer.resize(buffer.len().max((rows.len() + 1) * stride + 8), 0.0);
        let aligned = buffer.as_ptr().align_offset(64).min(8);
        let block = &mut buffer[aligned..][..(rows.len() + 1) * stride];
        let (values, link) = block.split_at_mut(rows.len() * stride);
        read(rows, values, stride)?;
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
        link[..size]
            .copy_from_slice(&merge_means((&mut self.weight, &mut self.means), (weight, &means)));
        let factor =
            MatRef::from_column_major_slice(block, stride, rows.len() + 1).subrows(0, size);
        add_lower_square(
            faer::MatMut::from_column_major_slice_mut(&mut self.products, size, size),
            factor,
        );
        Ok(())
    }

    pub fn merged(mut self, other: &Self) -> Self {
        let gaps = merge_means((&mut self.weight, &mut self.means), (other.weight, &other.means));
        let columns = self.products.chunks_mut(gaps.len().max(1));
        for (column, (variable, other)) in columns.zip(other.stored()) {
            let own = gaps[variable];
            update(column, [other, &gaps], move |sum, [other, gap]| sum + other + own * gap);
        }
        self
    }

    /// The moments of some of the variables, and then of one combination of them all.
    pub fn transformed(&self, chosen: &[usize], combination: &[f64]) -> Result<Self> {
        let (image, size) = (self.image(combination), chosen.len() + 1);
        let others = (0..size).filter(|&k| chosen.get(k).is_none_or(|&own| !self.is_level(own)));
        let others = Vec::from_iter(others);
        let mut out = Self::empty_beside(size, (others.len() < size).then(|| others.clone()))?;
        for (column, place) in out.products.chunks_mut(size).zip(others) {
            let (whole, last) = match chosen.get(place) {
                Some(&variable) => (self.column(variable), image[variable]),
                None => (image[..].into(), dot(&image, combination).max(0.0)),
            };
            column.iter_mut().zip(chosen).for_each(|(entry, &row)| *entry = whole[row]);
            column[size - 1] = last;
        }
        let means = chosen.iter().map(|&variable| self.means[variable]);
        out.means = means.chain([dot(&self.means, combination)]).collect();
        Ok(Self { weight: self.weight, ..out })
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

/// Merges another set's weight and means into the first. Returns the vector whose outer product
/// the sums of products gain.
pub(super) fn merge_means(own: (&mut f64, &mut [f64]), (weight, means): (f64, &[f64])) -> Vec<f64> {
    let (total, merged) = own;
    let share = if weight > 0.0 { weight / (*total + weight) } else { 0.0 };
    let mut gaps: Vec<f64> = means.iter().zip(&*merged).map(|(new, old)| new - old).collect();
    add_scaled(merged, share, &gaps);
    let root = (*total * share).sqrt();
    gaps.iter_mut().for_each(|gap| *gap *= root);
    *total += weight;
    gaps
}

//! A Cholesky factorisation that finds the rank. LAPACK has one, but it cannot be interrupted.

use faer::{Mat, MatMut};

use super::subtract_product;
use super::vector::add_scaled;
use crate::{Result, runtime};

const PANEL: usize = 64;
const COLUMNS_PER_TASK: usize = 256;

/// Takes the column with the largest pivot, for as long as some pivot is above its own floor. Returns
/// the order of the columns and the rank, and leaves the factor in the leading lower triangle of
/// `matrix`, which is symmetric.
pub fn pivoted_cholesky(matrix: &mut [f64], floors: &[f64]) -> Result<(Vec<usize>, usize)> {
    let size = floors.len();
    let mut order: Vec<usize> = (0..size).collect();
    let mut pivots: Vec<f64> = matrix.iter().copied().step_by(size + 1).collect();
    for panel in runtime::pieces(size, PANEL) {
        for rank in panel.clone() {
            let candidates = (rank..size).filter(|&k| pivots[k] > floors[order[k]]);
            let Some(best) = candidates.reduce(|a, b| if pivots[b] > pivots[a] { b } else { a })
            else {
                return Ok((order, rank));
            };
            order.swap(rank, best);
            pivots.swap(rank, best);
            matrix.chunks_mut(size).for_each(|column| column.swap(rank, best));
            (0..size).for_each(|row| matrix.swap(rank * size + row, best * size + row));
            let (done, rest) = matrix.split_at_mut(rank * size);
            let (column, root) = (&mut rest[rank..size], pivots[rank].sqrt());
            for earlier in done.chunks(size).skip(panel.start) {
                add_scaled(column, -earlier[rank], &earlier[rank..]);
            }
            for (value, pivot) in column.iter_mut().zip(&mut pivots[rank..]) {
                *value /= root;
                *pivot -= *value * *value;
            }
            column[0] = root;
        }
        let (done, rest) = matrix.split_at_mut(panel.end * size);
        let left = size - panel.end;
        let factor =
            Mat::from_fn(left, panel.len(), |i, j| done[(panel.start + j) * size + panel.end + i]);
        runtime::map(rest.chunks_mut(COLUMNS_PER_TASK * size).enumerate(), |(task, columns)| {
            let (first, count) = (task * COLUMNS_PER_TASK, columns.len() / size);
            let out = MatMut::from_column_major_slice_mut(columns, size, count)
                .subrows_mut(panel.end, left);
            subtract_product(out, factor.as_ref(), factor.subrows(first, count).transpose());
            Ok(())
        })?;
    }
    Ok((order, size))
}

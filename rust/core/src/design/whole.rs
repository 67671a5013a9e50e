//! Passes over whole blocks, which need no design and run at the speed of memory.

use super::atoms::with_values;
use super::{Block, Order};
use crate::error::ensure;
use crate::linalg::vector::largest;
use crate::linalg::{scan_columns, scan_rows};
use crate::{Result, runtime};

const VALUES_AT_ONCE: usize = 1 << 16;
const TILE_HEIGHT: usize = 4096;

/// `~isfinite(hstack(blocks)).all(axis=0)`
pub fn non_finite_columns(blocks: &[Block]) -> Result<Vec<bool>> {
    Ok(runtime::map(blocks, of_block)?.concat())
}

fn of_block(block: &Block) -> Result<Vec<bool>> {
    let mut flags = vec![false; block.n_columns];
    with_values!(block.values, values => {
        let n_rows = values.len() / block.n_columns.max(1);
        let is_sound = runtime::map(values.chunks(VALUES_AT_ONCE), |part| Ok(largest(part).is_finite()))?;
        for (part, _) in runtime::pieces(values.len(), VALUES_AT_ONCE).zip(is_sound).filter(|e| !e.1) {
            for place in part.filter(|&place| !values[place].is_finite()) {
                flags[match block.order {
                    Order::ByRow => place % block.n_columns,
                    Order::ByColumn => place / n_rows,
                }] = true;
            }
        }
    });
    Ok(flags)
}

/// `block @ coefs.T`, row by row. Every value counts, so a NaN or infinity anywhere spoils its row.
pub fn multiply(block: &Block, coefs: &[f64]) -> Result<Vec<f64>> {
    let width = block.n_columns;
    let has_all = width > 0 && !coefs.is_empty() && coefs.len().is_multiple_of(width);
    ensure(has_all, "each column needs a coefficient")?;
    let outputs: Vec<&[f64]> = coefs.chunks(width).collect();
    let parts = with_values!(block.values, values => match block.order {
        Order::ByRow => by_row(values, &outputs),
        Order::ByColumn => by_column(values, &outputs),
    });
    Ok(parts?.concat())
}

fn by_row<T: Copy + Into<f64> + Sync>(values: &[T], outputs: &[&[f64]]) -> Result<Vec<Vec<f64>>> {
    let width = outputs[0].len();
    let height = VALUES_AT_ONCE.div_ceil(width).next_multiple_of(4);
    runtime::map(values.chunks(height * width), |values| {
        let rows: Vec<_> = values.chunks(width).map(|row| (row, 0.0)).collect();
        Ok(scan_columns(&rows, outputs, false))
    })
}

fn by_column<T: Copy + Into<f64> + Sync>(
    values: &[T],
    outputs: &[&[f64]],
) -> Result<Vec<Vec<f64>>> {
    let (n_columns, n_rows) = (outputs[0].len(), values.len() / outputs[0].len());
    runtime::map(runtime::pieces(n_rows, TILE_HEIGHT), |rows| {
        let (zeros, width) = (vec![0.0; rows.len()], runtime::task_size(rows.len()));
        let tiles = runtime::map(runtime::pieces(n_columns, width), |columns| {
            let tile = (&values[columns.start * n_rows + rows.start..], n_rows);
            let coefs: Vec<&[f64]> = outputs.iter().map(|own| &own[columns.clone()]).collect();
            Ok(scan_rows(tile, &zeros, &coefs, false))
        })?;
        let mut sums = vec![0.0; rows.len() * outputs.len()];
        for (output, own) in tiles.iter().flat_map(|tile| tile.iter().enumerate()) {
            let places = sums[output..].iter_mut().step_by(outputs.len());
            places.zip(own).for_each(|(sum, part)| *sum += part);
        }
        Ok(sums)
    })
}

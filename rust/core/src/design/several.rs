//! Operations on a list of columns for several vectors at once, which read each column only once.

use std::ops::Range;

use faer::Mat;

use super::{Centred, Column, add_combination};
use crate::Result;
use crate::linalg::vector::add_scaled;
use crate::linalg::{ROWS_IN_STEP, SUMS_AT_ONCE, add_combinations, scan_columns};
use crate::runtime::{self, pieces, task_size};

const ROWS_AT_ONCE: usize = 1024;
/// Memory serves about this many streams well.
const COLUMNS_AT_ONCE: usize = 8;

/// Some columns and their centres on some rows, each `length` long. Any values past those rows
/// are arbitrary.
fn on_rows<'s>(
    columns: &'s [&Centred],
    (rows, length): (Range<usize>, usize),
    scratch: &'s mut Vec<f64>,
) -> Vec<(&'s [f64], f64)> {
    let stored = |place: usize| match &columns[place].column {
        Column::Dense(atoms) if atoms.len() == 1 && length == rows.len() => Some(atoms[0]),
        _ => None,
    };
    for (place, column) in columns.iter().enumerate().filter(|own| stored(own.0).is_none()) {
        scratch.resize(scratch.len().max(columns.len() * length), 0.0);
        column.fill_dense(rows.clone(), &mut scratch[place * length..][..rows.len()], &mut vec![]);
    }
    let of_column = |place: usize| match stored(place) {
        Some(values) => (&values[rows.clone()], columns[place].centre),
        None => (&scratch[place * length..][..length], 0.0),
    };
    (0..columns.len()).map(of_column).collect()
}

/// `outs[k][:] = columns @ coefs[k]`
pub fn combine_each(
    columns: &[Centred],
    coefs: &[Vec<f64>],
    outs: &mut [&mut [f64]],
) -> Result<()> {
    let is_shared =
        |slot: usize| matches!(columns[slot].column, Column::Dense(_)) && coefs.len() > 1;
    for (coefs, out) in coefs.iter().zip(outs.iter_mut()) {
        let others = (0..columns.len()).map(|slot| if is_shared(slot) { 0.0 } else { coefs[slot] });
        out.fill(0.0);
        add_combination(columns, &Vec::from_iter(others), out)?;
    }
    let is_used = |&slot: &usize| is_shared(slot) && coefs.iter().any(|own| own[slot] != 0.0);
    let slots = Vec::from_iter((0..columns.len()).filter(is_used));
    if slots.is_empty() {
        return Ok(());
    }
    let by_slot = |some: &[Vec<f64>]| {
        Vec::from_iter(
            slots
                .iter()
                .map(|&slot| std::array::from_fn(|k| some.get(k).map_or(0.0, |own| own[slot]))),
        )
    };
    let coefs = Vec::from_iter(coefs.chunks(SUMS_AT_ONCE).map(by_slot));
    let columns = Vec::from_iter(slots.iter().map(|&slot| &columns[slot]));
    let height = task_size(2 * columns.len()).next_multiple_of(ROWS_AT_ONCE);
    let mut tasks: Vec<_> = pieces(outs[0].len(), height).map(|own| (own, vec![])).collect();
    for out in outs {
        tasks.iter_mut().zip(out.chunks_mut(height)).for_each(|(task, own)| task.1.push(own));
    }
    runtime::map(tasks, |(rows, mut outs)| {
        add_dense(&columns, &coefs, rows, &mut outs);
        Ok(())
    })?;
    Ok(())
}

/// `outs[k] += columns[rows] @ hstack(coefs)[:, k]`
fn add_dense(
    columns: &[&Centred],
    coefs: &[Vec<[f64; SUMS_AT_ONCE]>],
    rows: Range<usize>,
    outs: &mut [&mut [f64]],
) {
    let (mut sums, mut scratch) = (Vec::new(), Vec::new());
    let whole = rows.len() - rows.len() % ROWS_IN_STEP;
    for block in
        pieces(whole, ROWS_AT_ONCE).chain((whole < rows.len()).then_some(whole..rows.len()))
    {
        let length = block.len().next_multiple_of(ROWS_IN_STEP);
        // Sums that lay a whole number of pages apart would evict each other.
        let stride = length + ROWS_IN_STEP;
        sums.clear();
        sums.resize(coefs.len() * SUMS_AT_ONCE * stride, 0.0);
        let own = (rows.start + block.start..rows.start + block.end, length);
        for some in pieces(columns.len(), COLUMNS_AT_ONCE) {
            let values = on_rows(&columns[some.clone()], own.clone(), &mut scratch);
            for (coefs, sums) in coefs.iter().zip(sums.chunks_mut(SUMS_AT_ONCE * stride)) {
                add_combinations(&values, &coefs[some.clone()], sums);
            }
        }
        for (out, sums) in outs.iter_mut().zip(sums.chunks(stride)) {
            add_scaled(&mut out[block.clone()], 1.0, sums);
        }
    }
}

/// `vectors @ columns`, for a few vectors and columns that are not sparse.
pub(super) fn cross_few(all: &[&Centred], vectors: &[&[f64]]) -> Result<Mat<f64>> {
    let (n_rows, count) = (vectors[0].len(), vectors.len());
    let height = n_rows.div_ceil(8).next_multiple_of(2 * ROWS_AT_ONCE);
    let width = task_size(2 * height.min(n_rows)).next_multiple_of(COLUMNS_AT_ONCE);
    let parts = runtime::map(all.chunks(width), |columns| {
        let tiles = runtime::map(pieces(n_rows, height), |tile| {
            let (mut sums, mut scratch) = (vec![0.0; columns.len() * count], Vec::new());
            for block in pieces(tile.len(), 2 * ROWS_AT_ONCE) {
                let rows = tile.start + block.start..tile.start + block.end;
                let vectors: Vec<_> = vectors.iter().map(|own| &own[rows.clone()]).collect();
                let groups = columns.chunks(COLUMNS_AT_ONCE);
                for (some, sums) in groups.zip(sums.chunks_mut(COLUMNS_AT_ONCE * count)) {
                    let some = on_rows(some, (rows.clone(), rows.len()), &mut scratch);
                    add_scaled(sums, 1.0, &scan_columns(&some, &vectors, false));
                }
            }
            Ok(sums)
        })?;
        let mut total = vec![0.0; columns.len() * count];
        tiles.iter().for_each(|sums| add_scaled(&mut total, 1.0, sums));
        Ok(total)
    })?;
    Ok(faer::MatRef::from_column_major_slice(&parts.concat(), count, all.len()).to_owned())
}

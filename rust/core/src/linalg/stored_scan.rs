//! Scans of a stored matrix. They are bound by memory, so one pass serves all the vectors. A matrix
//! product would do, but could not subtract the shifts without a copy.

use pulp::Simd;

use super::vector::cut_to;
use super::{Lanes, Wide, with_simd};

const ROWS_AT_ONCE: usize = 8;
const COLUMNS_AT_ONCE: usize = 4;
pub const SUMS_AT_ONCE: usize = 6;
/// Two of the widest vectors.
pub const ROWS_IN_STEP: usize = 16;

/// `vectors @ (X[:, :len(shifts)] - shifts) ** (1 + squared)`, where row `i` of `X` starts at
/// `values[i * stride]`.
pub fn scan_rows<T: Copy + Into<f64>>(
    (values, stride): (&[T], usize),
    shifts: &[f64],
    vectors: &[&[f64]],
    squared: bool,
) -> Vec<Vec<f64>> {
    with_simd!(simd => scan_with(simd, (values, stride), shifts, vectors, squared))
}

#[inline(always)]
fn scan_with<T: Copy + Into<f64>>(
    simd: impl Simd,
    (values, stride): (&[T], usize),
    shifts: &[f64],
    vectors: &[&[f64]],
    squared: bool,
) -> Vec<Vec<f64>> {
    let (n_rows, width) = (vectors[0].len(), shifts.len());
    let shifts: Vec<Wide> = shifts.chunks(8).map(padded).collect();
    let mut sums = vec![Wide::default(); width.div_ceil(8) * vectors.len()];
    let mut weights = vec![[0.0; ROWS_AT_ONCE]; vectors.len()];
    for first in (0..n_rows).step_by(ROWS_AT_ONCE) {
        // Past the end, the last row is read again with no weight.
        let rows: [&[T]; ROWS_AT_ONCE] =
            std::array::from_fn(|k| &values[(first + k).min(n_rows - 1) * stride..][..width]);
        for (weights, vector) in weights.iter_mut().zip(vectors) {
            *weights = std::array::from_fn(|k| vector.get(first + k).copied().unwrap_or(0.0));
        }
        let (whole, last) = sums.split_at_mut(width / 8 * vectors.len());
        let blocks = rows.map(|row| &row.as_chunks::<8>().0[..width / 8]);
        for (block, sums) in whole.chunks_exact_mut(vectors.len()).enumerate() {
            let mut tile = [Wide::default(); ROWS_AT_ONCE];
            for k in 0..ROWS_AT_ONCE {
                tile[k] = Wide::from_fn(|lane| blocks[k][block][lane].into());
            }
            add_tile(simd, sums, (tile, shifts[block]), &weights, squared);
        }
        if !last.is_empty() {
            let tile = rows.map(|row| padded(row.as_chunks::<8>().1));
            add_tile(simd, last, (tile, shifts[width / 8]), &weights, squared);
        }
    }
    let of_vector =
        |v: usize| (0..width).map(|j| sums[j / 8 * vectors.len() + v].0[j % 8]).collect();
    (0..vectors.len()).map(of_vector).collect()
}

#[inline(always)]
fn add_tile(
    simd: impl Simd,
    sums: &mut [Wide],
    (mut tile, shift): ([Wide; ROWS_AT_ONCE], Wide),
    weights: &[[f64; ROWS_AT_ONCE]],
    squared: bool,
) {
    for value in &mut tile {
        value.add_fused(simd, shift, Wide::splat(-1.0));
    }
    if squared {
        for value in &mut tile {
            let shifted = std::mem::take(value);
            value.add_fused(simd, shifted, shifted);
        }
    }
    for (sum, weights) in sums.iter_mut().zip(weights) {
        let mut total = *sum;
        for k in 0..ROWS_AT_ONCE {
            total.add_fused(simd, tile[k], Wide::splat(weights[k]));
        }
        *sum = total;
    }
}

/// `(column - shift) ** (1 + squared) @ vector`, for each column and, within that, each vector.
pub fn scan_columns<T: Copy + Into<f64>>(
    columns: &[(&[T], f64)],
    vectors: &[&[f64]],
    squared: bool,
) -> Vec<f64> {
    let mut sums = vec![0.0; columns.len().next_multiple_of(COLUMNS_AT_ONCE) * vectors.len()];
    let at_once = if with_simd!(simd => register_count(simd)) >= 32 { 6 } else { 3 };
    for (group, sums) in
        columns.chunks(COLUMNS_AT_ONCE).zip(sums.chunks_mut(COLUMNS_AT_ONCE * vectors.len()))
    {
        let group = std::array::from_fn(|k| group[k.min(group.len() - 1)]);
        for (part, some) in vectors.chunks(at_once).enumerate() {
            let out = (&mut sums[at_once * part..], vectors.len());
            match *some {
                [a, b, c, d, e, ..] => {
                    let six = [a, b, c, d, e, some[some.len() - 1]];
                    with_simd!(simd => add_dots(simd, group, six, squared, out, some.len()));
                }
                [a, b, c, d] => {
                    with_simd!(simd => add_dots(simd, group, [a, b, c, d], squared, out, 4))
                }
                [a, b, c] => with_simd!(simd => add_dots(simd, group, [a, b, c], squared, out, 3)),
                [a, b] => with_simd!(simd => add_dots(simd, group, [a, b], squared, out, 2)),
                _ => with_simd!(simd => add_dots(simd, group, [some[0]], squared, out, 1)),
            }
        }
    }
    sums.truncate(columns.len() * vectors.len());
    sums
}

#[inline(always)]
fn add_dots<S: Simd, T: Copy + Into<f64>, const N: usize>(
    simd: S,
    columns: [(&[T], f64); COLUMNS_AT_ONCE],
    vectors: [&[f64]; N],
    squared: bool,
    (out, stride): (&mut [f64], usize),
    count: usize,
) {
    let whole = vectors[0].len() / 8;
    let blocks = cut_to(columns.map(|column| column.0.as_chunks::<8>().0), whole);
    let vector_blocks = cut_to(vectors.map(|vector| vector.as_chunks::<8>().0), whole);
    let mut sums = [[Wide::default(); N]; COLUMNS_AT_ONCE];
    for block in 0..whole {
        for k in 0..COLUMNS_AT_ONCE {
            let mut value = Wide::from_fn(|lane| blocks[k][block][lane].into());
            value -= Wide::splat(columns[k].1);
            if squared {
                let shifted = std::mem::take(&mut value);
                value.add_fused(simd, shifted, shifted);
            }
            for v in 0..N {
                sums[k][v].add_fused(simd, value, Wide(vector_blocks[v][block]));
            }
        }
    }
    for (k, (column, shift)) in columns.into_iter().enumerate() {
        for v in (0..N).filter(|&v| v < count) {
            let mut sum = 0.0;
            for &part in S::as_simd_f64s(&sums[k][v].0).0 {
                sum += simd.reduce_sum_f64s(part);
            }
            for (&value, weight) in column[8 * whole..].iter().zip(&vectors[v][8 * whole..]) {
                let shifted = value.into() - shift;
                sum += weight * if squared { shifted * shifted } else { shifted };
            }
            out[k * stride + v] = sum;
        }
    }
}

/// `sums[k] += (columns - shifts) @ coefs[:, k]`, for sums that lie end to end. Their length, and
/// that of the columns, are multiples of [`ROWS_IN_STEP`].
pub fn add_combinations(
    columns: &[(&[f64], f64)],
    coefs: &[[f64; SUMS_AT_ONCE]],
    sums: &mut [f64],
) {
    with_simd!(simd => add_combinations_with(simd, columns, coefs, sums));
}

#[inline(always)]
fn add_combinations_with<S: Simd>(
    simd: S,
    columns: &[(&[f64], f64)],
    coefs: &[[f64; SUMS_AT_ONCE]],
    sums: &mut [f64],
) {
    let sums = S::as_mut_simd_f64s(sums).0.as_chunks_mut::<2>().0;
    let stride = sums.len() / SUMS_AT_ONCE;
    for step in 0..S::as_simd_f64s(columns[0].0).0.len() / 2 {
        let mut tile = [sums[step]; SUMS_AT_ONCE];
        for k in 1..SUMS_AT_ONCE {
            tile[k] = sums[k * stride + step];
        }
        for (&(column, shift), coefs) in columns.iter().zip(coefs) {
            let [a, b] = S::as_simd_f64s(column).0.as_chunks().0[step];
            let shift = simd.splat_f64s(shift);
            let (a, b) = (simd.sub_f64s(a, shift), simd.sub_f64s(b, shift));
            for k in 0..SUMS_AT_ONCE {
                let (coef, [first, second]) = (simd.splat_f64s(coefs[k]), tile[k]);
                tile[k] =
                    [simd.mul_add_e_f64s(a, coef, first), simd.mul_add_e_f64s(b, coef, second)];
            }
        }
        for k in 0..SUMS_AT_ONCE {
            sums[k * stride + step] = tile[k];
        }
    }
}

fn register_count<S: Simd>(_: S) -> usize {
    S::REGISTER_COUNT
}

fn padded<T: Copy + Into<f64>>(values: &[T]) -> Wide {
    Wide::from_fn(|lane| values.get(lane).map_or(0.0, |&value| value.into()))
}

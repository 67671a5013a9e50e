//! Kernels on dense vectors. Each comment gives the NumPy expression that it equals.

use pulp::Simd;

use super::{Lanes, vectorised, with_simd};

/// `(prod(factors) - centre) @ vector`
pub fn centred_dot<const N: usize>(factors: [&[f64]; N], centre: f64, vector: &[f64]) -> f64 {
    with_simd!(simd => centred_dot_with(simd, factors, centre, vector))
}

#[inline(always)]
fn centred_dot_with<S: Simd, const N: usize>(
    simd: S,
    factors: [&[f64]; N],
    shift: f64,
    whole: &[f64],
) -> f64 {
    let (vector, tail) = S::as_simd_f64s(whole);
    let factors = factors.map(|factor| S::as_simd_f64s(&factor[..whole.len()]));
    let (centre, one) = (simd.splat_f64s(shift), simd.splat_f64s(1.0));
    let mut sums = [simd.splat_f64s(0.0); 4];
    let (blocks, rest) = vector.as_chunks::<4>();
    let factor_blocks = factors.map(|factor| factor.0[..vector.len()].as_chunks::<4>());
    for (block, values) in blocks.iter().enumerate() {
        for k in 0..4 {
            let mut product = one;
            for factor in factor_blocks {
                product = simd.mul_f64s(product, factor.0[block][k]);
            }
            sums[k] = simd.mul_add_e_f64s(simd.sub_f64s(product, centre), values[k], sums[k]);
        }
    }
    for (k, &value) in rest.iter().enumerate() {
        let mut product = one;
        for factor in factor_blocks {
            product = simd.mul_f64s(product, factor.1[k]);
        }
        sums[0] = simd.mul_add_e_f64s(simd.sub_f64s(product, centre), value, sums[0]);
    }
    let [a, b, c, d] = sums;
    let mut sum = simd.reduce_sum_f64s(simd.add_f64s(simd.add_f64s(a, b), simd.add_f64s(c, d)));
    for (k, value) in tail.iter().enumerate() {
        sum += (factors.iter().map(|factor| factor.1[k]).product::<f64>() - shift) * value;
    }
    sum
}

/// `out[:] = change(out, *vectors)`
#[inline(always)]
pub fn update<const N: usize>(
    out: &mut [f64],
    vectors: [&[f64]; N],
    change: impl Fn(f64, [f64; N]) -> f64,
) {
    vectorised(
        #[inline(always)]
        || {
            let vectors = cut_to(vectors, out.len());
            for (k, value) in out.iter_mut().enumerate() {
                *value = change(*value, std::array::from_fn(|v| vectors[v][k]));
            }
        },
    );
}

/// The first items of each. Unlike `map` this is always inlined, so later indexing needs no checks.
#[inline(always)]
pub(super) fn cut_to<T, const N: usize>(mut slices: [&[T]; N], length: usize) -> [&[T]; N] {
    for slice in &mut slices {
        *slice = &slice[..length];
    }
    slices
}

/// `a.sum()`
pub fn sum(a: &[f64]) -> f64 {
    centred_dot([], 0.0, a)
}

/// `a @ b`
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    centred_dot([a], 0.0, b)
}

/// `out += scale * a`
pub fn add_scaled(out: &mut [f64], scale: f64, a: &[f64]) {
    update(out, [a], move |out, [a]| out + scale * a);
}

/// `out *= a`
pub fn multiply(out: &mut [f64], a: &[f64]) {
    update(out, [a], |out, [a]| out * a);
}

/// `(a < limit).any()`
pub fn any_below(a: &[f64], limit: f64) -> bool {
    vectorised(
        #[inline(always)]
        || a.iter().fold(false, |found, &value| found | (value < limit)),
    )
}

/// `abs(a).max(initial=0)`
pub fn largest(a: &[impl Copy + Into<f64>]) -> f64 {
    // The bits of sizes sort as they do, with NaN last, and integers can be compared in any order.
    f64::from_bits(vectorised(
        #[inline(always)]
        || a.iter().fold(0, |most, &value| value.into().abs().to_bits().max(most)),
    ))
}

/// `values @ vector[rows]`
pub fn gather_dot(rows: &[u32], values: &[f64], vector: &[f64]) -> f64 {
    gather_lanes(pulp::Scalar, rows, values, vector)
}

/// [`gather_dot`] in every lane.
#[inline(always)]
pub fn gather_lanes<L: Lanes>(simd: impl Simd, rows: &[u32], values: &[f64], vector: &[L]) -> L {
    /// Within a larger function, scalar sums end up in memory rather than in registers.
    #[inline(never)]
    fn apart<L: Lanes>(rows: &[u32], values: &[f64], vector: &[L]) -> L {
        gather(pulp::Scalar, rows, values, vector)
    }
    if L::COUNT == 1 { apart(rows, values, vector) } else { gather(simd, rows, values, vector) }
}

#[inline(always)]
fn gather<L: Lanes>(simd: impl Simd, rows: &[u32], values: &[f64], vector: &[L]) -> L {
    let ((row_pairs, last_row), (value_pairs, last_value)) = (rows.as_chunks(), values.as_chunks());
    let (mut even, mut odd) = (L::default(), L::default());
    for (&[first, second], &[a, b]) in row_pairs.iter().zip(value_pairs) {
        even.add_fused(simd, L::splat(a), vector[first as usize]);
        odd.add_fused(simd, L::splat(b), vector[second as usize]);
    }
    if let ([row], [value]) = (last_row, last_value) {
        even.add_fused(simd, L::splat(*value), vector[*row as usize]);
    }
    even.add_fused(simd, odd, L::splat(1.0));
    even
}

/// `out[rows] += scale * values`
#[inline(always)]
pub fn scatter_add<L: Lanes>(out: &mut [L], scale: L, rows: &[u32], values: &[f64]) {
    for (&row, &value) in rows.iter().zip(values) {
        out[row as usize] += scale * L::splat(value);
    }
}

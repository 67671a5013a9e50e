//! An exponential and a logarithm with no branches or calls, so that loops over them vectorise.
//!
//! `exp(-x) = 2^k exp(r)`, for the whole k that leaves `|r| <= ln(2) / 2`, where Taylor's series
//! reaches double precision in 13 terms. `ln(z) = 2 atanh(s)` with `s = (z - 1) / (z + 1)`, whose
//! series takes under 12 once z, or half of it, is within a factor of `sqrt(2)` of 1.

use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

/// Beyond this the result is 0, which keeps slow subnormal numbers out of later products.
const LARGEST: f64 = 600.0;
/// Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
const ROUNDER: f64 = (3u64 << 51) as f64 + 1023.0;
/// After its first term.
const EXP_SERIES: [f64; 12] = {
    let (mut series, mut power) = ([1.0; 12], 1);
    while power < series.len() {
        series[power] = series[power - 1] / (power + 1) as f64;
        power += 1;
    }
    series
};
const ATANH_SERIES: [f64; 12] = {
    let (mut series, mut power) = ([2.0; 12], 1);
    while power < series.len() {
        series[power] /= (2 * power + 1) as f64;
        power += 1;
    }
    series
};

/// `exp(-x)`, for x of at least -600.
#[inline(always)]
pub fn decay(x: f64) -> f64 {
    let rounded = ROUNDER - x * LOG2_E;
    let rest = (ROUNDER - rounded) * LN_2 - x;
    let value =
        (1.0 + rest * polynomial(EXP_SERIES, rest)) * f64::from_bits(rounded.to_bits() << 52);
    if x < LARGEST { value } else { 0.0 }
}

/// `ln(1 + x)`, for x from 0 to 1.
#[inline(always)]
pub fn ln_1p(x: f64) -> f64 {
    let (base, log) = if x > SQRT_2 - 1.0 { (1.0, LN_2) } else { (0.0, 0.0) };
    let ratio = (x - base) / (x + (2.0 + base));
    // Smaller ratios add nothing to the series, and their powers would be subnormal.
    log + ratio * polynomial(ATANH_SERIES, (ratio * ratio).max(1e-24))
}

/// By Estrin's scheme, whose chains are short enough for the processor to overlap several rows.
#[inline(always)]
fn polynomial([a, b, c, d, e, f, g, h, i, j, k, l]: [f64; 12], x: f64) -> f64 {
    let (square, fourth) = (x * x, (x * x) * (x * x));
    let low = (a + b * x) + (c + d * x) * square;
    let middle = (e + f * x) + (g + h * x) * square;
    let high = (i + j * x) + (k + l * x) * square;
    (low + middle * fourth) + high * (fourth * fourth)
}

/// `ln(1 + exp(x))`
#[inline(always)]
pub fn softplus(x: f64) -> f64 {
    ln_1p(decay(x.abs())) + x.max(0.0)
}

#[test]
fn ln_1p_equals_the_library_logarithm() {
    for x in (0..20_000).map(|step| (f64::from(step) * -0.001_7).exp()).chain([1e-250]) {
        assert!((ln_1p(x) / x.ln_1p() - 1.0).abs() < 1e-15, "at {x}");
    }
    assert_eq!(ln_1p(0.0), 0.0);
}

#[test]
fn decay_equals_the_library_exponential() {
    for x in (-60_000..60_000).map(|step| f64::from(step) * 0.009_999) {
        assert!((decay(x) / (-x).exp() - 1.0).abs() < 1e-15 * (1.0 + x.abs()), "at {x}");
    }
    assert_eq!([0.0, 1e3, f64::MAX, f64::INFINITY].map(decay), [1.0, 0.0, 0.0, 0.0]);
}

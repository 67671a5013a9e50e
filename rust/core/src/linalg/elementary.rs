//! An exponential and a logarithm with no branches or calls, so that loops over them vectorise.
//!
//! `exp(-x) = 2^k exp(r)`, for the whole k that leaves `|r| <= ln(2) / 2`, where Taylor's series
//! reaches double precision in 13 terms. `ln(1 + x) = 2 atanh(s)` with `s = x / (2 + x)`, whose
//! series in `s^2 <= 1 / 9` takes 16.

use std::f64::consts::{LN_2, LOG2_E};

/// Beyond this the result is 0, which keeps slow subnormal numbers out of later products.
const LARGEST: f64 = 600.0;
/// Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
const ROUNDER: f64 = (3u64 << 51) as f64 + 1023.0;
const SERIES: [f64; 13] = {
    let (mut series, mut power) = ([1.0; 13], 1);
    while power < series.len() {
        series[power] = series[power - 1] / power as f64;
        power += 1;
    }
    series
};

/// `exp(-x)`, for x of at least -600.
#[inline(always)]
pub fn decay(x: f64) -> f64 {
    let rounded = ROUNDER - x * LOG2_E;
    let rest = (ROUNDER - rounded) * LN_2 - x;
    // The odd and even powers are two chains that run side by side.
    let (square, mut even, mut odd) = (rest * rest, SERIES[12], 0.0);
    for pair in (0..6).rev() {
        even = even * square + SERIES[2 * pair];
        odd = odd * square + SERIES[2 * pair + 1];
    }
    let value = (even + odd * rest) * f64::from_bits(rounded.to_bits() << 52);
    if x < LARGEST { value } else { 0.0 }
}

/// `ln(1 + x)`, for x from 0 to 1.
#[inline(always)]
pub fn ln_1p(x: f64) -> f64 {
    let ratio = x / (2.0 + x);
    // Smaller ratios add nothing to the series, and their powers would be subnormal.
    let square = ratio.max(1e-15).powi(2);
    let (fourth, mut even, mut odd) = (square * square, 0.0, 0.0);
    for pair in (0..8).rev() {
        even = even * fourth + 2.0 / f64::from(4 * pair + 1);
        odd = odd * fourth + 2.0 / f64::from(4 * pair + 3);
    }
    ratio * (even + odd * square)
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

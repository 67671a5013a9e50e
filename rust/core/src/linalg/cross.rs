//! The dot products of a few columns with a few others, with all the sums in registers.
//!
//! A matrix product would need one side transposed first, which for columns that are made on the
//! fly costs a third as much again.

use bytemuck::Pod;
use pulp::Simd;

use super::{Wide, with_simd};

pub const LEFTS_AT_ONCE: usize = 4;
pub const RIGHTS_AT_ONCE: usize = 6;
/// A sum is carried on in double precision after this many terms.
const LONGEST_SUM: usize = 256;

pub trait Real: Pod + Send + Sync {
    type Vector<S: Simd>: Pod;
    fn narrow(value: f64) -> Self;
    fn add_product<S: Simd>(simd: S, factors: [Self::Vector<S>; 2], sum: &mut Self::Vector<S>);
    fn total<S: Simd>(simd: S, sum: Self::Vector<S>) -> f64;
}

macro_rules! real {
    ($real:ty, $vector:ident, $mul_add:ident, $reduce:ident) => {
        impl Real for $real {
            type Vector<S: Simd> = S::$vector;

            #[inline(always)]
            fn narrow(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn add_product<S: Simd>(simd: S, [a, b]: [S::$vector; 2], sum: &mut S::$vector) {
                *sum = simd.$mul_add(a, b, *sum);
            }

            #[inline(always)]
            fn total<S: Simd>(simd: S, sum: S::$vector) -> f64 {
                simd.$reduce(sum).into()
            }
        }
    };
}
real!(f32, f32s, mul_add_e_f32s, reduce_sum_f32s);
real!(f64, f64s, mul_add_e_f64s, reduce_sum_f64s);

/// `out[j][i] += lefts[i] @ rights[j]`. Each side holds its columns end to end, as `T`.
pub fn add_cross<T: Real>(lefts: &[Wide], rights: &[Wide], out: &mut [[f64; LEFTS_AT_ONCE]]) {
    let length = lefts.len() / LEFTS_AT_ONCE;
    let lefts = std::array::from_fn(|i| &lefts[i * length..][..length]);
    let rights = std::array::from_fn(|j| &rights[j * length..][..length]);
    add_cross_of::<T, RIGHTS_AT_ONCE>(lefts, rights, out);
}

/// The same for columns that lie apart. `N` is 1 or [`RIGHTS_AT_ONCE`].
pub fn add_cross_of<T: Real, const N: usize>(
    lefts: [&[Wide]; LEFTS_AT_ONCE],
    rights: [&[Wide]; N],
    out: &mut [[f64; LEFTS_AT_ONCE]],
) {
    with_simd!(simd => add_cross_with::<T, _, N>(simd, lefts, rights, out));
}

#[inline(always)]
fn add_cross_with<T: Real, S: Simd, const N: usize>(
    simd: S,
    lefts: [&[Wide]; LEFTS_AT_ONCE],
    rights: [&[Wide]; N],
    out: &mut [[f64; LEFTS_AT_ONCE]],
) {
    let length = size_of_val(lefts[0]) / size_of::<T::Vector<S>>();
    for start in (0..length).step_by(LONGEST_SUM) {
        let count = LONGEST_SUM.min(length - start);
        let left = |i: usize| &bytemuck::cast_slice::<_, T::Vector<S>>(lefts[i])[start..][..count];
        let right =
            |j: usize| &bytemuck::cast_slice::<_, T::Vector<S>>(rights[j % N])[start..][..count];
        let lefts = [left(0), left(1), left(2), left(3)];
        if N == 1 {
            add_block::<T, S, 1>(simd, lefts, [right(0)], out);
        } else if S::REGISTER_COUNT >= 32 {
            let rights = [right(0), right(1), right(2), right(3), right(4), right(5)];
            add_block::<T, S, 6>(simd, lefts, rights, out);
        } else {
            add_block::<T, S, 3>(simd, lefts, [right(0), right(1), right(2)], out);
            add_block::<T, S, 3>(simd, lefts, [right(3), right(4), right(5)], &mut out[3..]);
        }
    }
}

#[inline(always)]
fn add_block<T: Real, S: Simd, const N: usize>(
    simd: S,
    lefts: [&[T::Vector<S>]; LEFTS_AT_ONCE],
    rights: [&[T::Vector<S>]; N],
    out: &mut [[f64; LEFTS_AT_ONCE]],
) {
    let out = &mut out[..N];
    let mut sums = [[bytemuck::Zeroable::zeroed(); LEFTS_AT_ONCE]; N];
    for k in 0..lefts[0].len() {
        for i in 0..LEFTS_AT_ONCE {
            for j in 0..N {
                T::add_product(simd, [lefts[i][k], rights[j][k]], &mut sums[j][i]);
            }
        }
    }
    for j in 0..N {
        for i in 0..LEFTS_AT_ONCE {
            out[j][i] += T::total(simd, sums[j][i]);
        }
    }
}

//! Eight numbers side by side, and the run-time choice of the instructions that work on them.

use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};

use pulp::{Arch, Simd};

#[cfg(test)]
thread_local! {
    pub(super) static FORCED: std::cell::Cell<Option<Arch>> = const { std::cell::Cell::new(None) };
}

#[inline]
pub fn arch() -> Arch {
    #[cfg(test)]
    if let Some(forced) = FORCED.get() {
        return forced;
    }
    Arch::new()
}

/// Runs `kernel`, compiled for the widest instructions that this processor has. Only code that is
/// inlined into it gains, so kernels and all that they call are `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<T>(kernel: impl FnOnce() -> T) -> T {
    arch().dispatch(kernel)
}

/// The bound makes `kernel` a closure that can only be called once. Any other kind is called
/// through a shim that may not be inlined, and then misses the wide instructions.
#[inline(always)]
pub fn under<T>(simd: impl Simd, kernel: impl FnOnce() -> T) -> T {
    simd.vectorize(kernel)
}

/// As [`vectorised`], for a body that spells out its instructions through the token `$simd`. Sums
/// need that: the compiler makes a poor job of them.
macro_rules! with_simd {
    ($simd:ident => $body:expr) => {
        match $crate::linalg::arch() {
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V4($simd) => $crate::linalg::under(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            pulp::Arch::V3($simd) => $crate::linalg::under(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon($simd) => $crate::linalg::under(
                $simd,
                #[inline(always)]
                || $body,
            ),
            _ => {
                let $simd = pulp::Scalar;
                $body
            }
        }
    };
}
pub(crate) use with_simd;

/// Goes in a loop over [`Lanes`] that the compiler would otherwise vectorise a second time, across
/// its iterations, with slow gathers.
#[inline(always)]
pub fn already_vectorised() {
    std::hint::black_box(());
}

/// One number for each of several problems that are solved together.
pub trait Lanes:
    Copy
    + Default
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + AddAssign
    + SubAssign
{
    const COUNT: usize;
    fn lanes(&self) -> &[f64];
    fn lanes_mut(&mut self) -> &mut [f64];

    #[inline(always)]
    fn from_fn(mut lane: impl FnMut(usize) -> f64) -> Self {
        let mut out = Self::default();
        for k in 0..Self::COUNT {
            out.lanes_mut()[k] = lane(k);
        }
        out
    }

    #[inline(always)]
    fn splat(value: f64) -> Self {
        Self::from_fn(|_| value)
    }

    #[inline(always)]
    fn zip(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self::from_fn(|k| combine(self.lanes()[k], other.lanes()[k]))
    }

    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        self.zip(other, |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        self.zip(other, |a, b| if a < b { a } else { b })
    }

    #[inline(always)]
    fn magnitude(self) -> Self {
        self.zip(self, |a, _| a.abs())
    }

    #[inline(always)]
    fn largest<S: Simd>(self, simd: S) -> f64 {
        match S::as_simd_f64s(self.lanes()) {
            ([first, others @ ..], _) => {
                let mut most = *first;
                for &other in others {
                    most = simd.max_f64s(most, other);
                }
                simd.reduce_max_f64s(most)
            }
            ([], only) => only[0],
        }
    }

    /// `self += left * right`, in one instruction where there is one.
    #[inline(always)]
    fn add_fused<S: Simd>(&mut self, simd: S, left: Self, right: Self) {
        let (left, right) = (S::as_simd_f64s(left.lanes()), S::as_simd_f64s(right.lanes()));
        let (sums, rest) = S::as_mut_simd_f64s(self.lanes_mut());
        for (k, sum) in sums.iter_mut().enumerate() {
            *sum = simd.mul_add_e_f64s(left.0[k], right.0[k], *sum);
        }
        for (k, sum) in rest.iter_mut().enumerate() {
            *sum += left.1[k] * right.1[k];
        }
    }

    /// Lays vectors side by side, one to a lane.
    fn interleave(vectors: &[&[f64]], out: &mut Vec<Self>) {
        out.resize(vectors[0].len(), Self::default());
        if let Ok(all) = <[&[f64]; 8]>::try_from(vectors) {
            let all = all.map(|vector| &vector[..out.len()]);
            return (0..out.len()).for_each(|row| out[row] = Self::from_fn(|k| all[k][row]));
        }
        for (block, rows) in out.chunks_mut(256).enumerate() {
            for (lane, vector) in vectors.iter().enumerate() {
                for (row, &value) in rows.iter_mut().zip(&vector[block * 256..]) {
                    row.lanes_mut()[lane] = value;
                }
            }
        }
    }
}

impl Lanes for f64 {
    const COUNT: usize = 1;

    #[inline(always)]
    fn lanes(&self) -> &[f64] {
        std::slice::from_ref(self)
    }

    #[inline(always)]
    fn lanes_mut(&mut self) -> &mut [f64] {
        std::slice::from_mut(self)
    }
}

/// One AVX-512 register, two of AVX2 or four of NEON; and one cache line.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Wide(pub [f64; 8]);

impl Lanes for Wide {
    const COUNT: usize = 8;

    #[inline(always)]
    fn lanes(&self) -> &[f64] {
        &self.0
    }

    #[inline(always)]
    fn lanes_mut(&mut self) -> &mut [f64] {
        &mut self.0
    }
}

macro_rules! elementwise {
    ($($name:ident $method:ident $operator:tt),*) => {$(
        impl $name for Wide {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.zip(other, |a, b| a $operator b)
            }
        }
    )*};
}
elementwise!(Add add +, Sub sub -, Mul mul *, Div div /);

impl AddAssign for Wide {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Wide {
    #[inline(always)]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

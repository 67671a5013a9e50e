//! A lower triangle that grows without moving. It is kept in panels of 32 rows, each stored column
//! by column up to the end of its diagonal block, so that every kernel streams through memory.

use pulp::Simd;

use super::vector::cut_to;
use super::{Lanes, Wide, with_simd};
use crate::Result;
use crate::runtime::memory::filled;

pub const HEIGHT: usize = 32;
pub const SOLVED_AT_ONCE: usize = 6;

/// The part of one column that lies in one panel.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Strip([Wide; HEIGHT / 8]);

impl Strip {
    /// The first values of `vector`, padded with zeros.
    #[inline(always)]
    pub fn load(vector: &[f64]) -> Self {
        let mut strip = Self::default();
        let length = vector.len().min(HEIGHT);
        strip.values_mut()[..length].copy_from_slice(&vector[..length]);
        strip
    }

    #[inline(always)]
    pub fn store(&self, vector: &mut [f64]) {
        let length = vector.len().min(HEIGHT);
        vector[..length].copy_from_slice(&self.values()[..length]);
    }

    #[inline(always)]
    pub fn values(&self) -> &[f64; HEIGHT] {
        bytemuck::cast_ref(self)
    }

    #[inline(always)]
    pub fn values_mut(&mut self) -> &mut [f64; HEIGHT] {
        bytemuck::cast_mut(self)
    }

    #[inline(always)]
    pub fn add_scaled(&mut self, scale: f64, other: &Self) {
        for k in 0..HEIGHT / 8 {
            self.0[k] += Wide::splat(scale) * other.0[k];
        }
    }

    #[inline(always)]
    fn dot<S: Simd>(&self, simd: S, other: &Self) -> f64 {
        let (own, other) = (S::as_simd_f64s(self.values()).0, S::as_simd_f64s(other.values()).0);
        let mut sum = simd.mul_f64s(own[0], other[0]);
        for k in 1..own.len() {
            sum = simd.mul_add_e_f64s(own[k], other[k], sum);
        }
        simd.reduce_sum_f64s(sum)
    }

    /// Applies a Givens rotation to the pair `(self, other)`.
    #[inline(always)]
    pub fn rotate(&mut self, other: &mut Self, (cosine, sine): (f64, f64)) {
        let (cosine, sine) = (Wide::splat(cosine), Wide::splat(sine));
        for k in 0..HEIGHT / 8 {
            let (a, b) = (self.0[k], other.0[k]);
            (self.0[k], other.0[k]) = (cosine * a + sine * b, cosine * b - sine * a);
        }
    }
}

/// `strips @ vector`, with strips as columns. It is kept out of line so that the sums stay in
/// registers, which they would not if the caller went on to index them.
#[inline(never)]
pub fn combine(strips: &[Strip], vector: &[f64]) -> Strip {
    super::vectorised(
        #[inline(always)]
        || {
            let mut sum = Strip::default();
            for (strip, &scale) in strips.iter().zip(vector) {
                sum.add_scaled(scale, strip);
            }
            sum
        },
    )
}

/// `out -= strips.T @ vector`
pub fn subtract_dots(out: &mut [f64], strips: &[Strip], vector: &Strip) {
    let vector = *vector;
    with_simd!(simd => for (out, strip) in out.iter_mut().zip(strips) {
        *out -= strip.dot(simd, &vector);
    });
}

/// `out += strips.T @ local`, and in the same pass `strips @ vector`.
pub fn multiply_both_ways(
    strips: &[Strip],
    vector: &[f64],
    local: Strip,
    out: &mut [f64],
) -> Strip {
    with_simd!(simd => {
        let mut sum = Strip::default();
        for ((strip, &scale), out) in strips.iter().zip(vector).zip(out) {
            for k in 0..HEIGHT / 8 {
                sum.0[k].add_fused(simd, Wide::splat(scale), strip.0[k]);
            }
            *out += strip.dot(simd, &local);
        }
        sum
    })
}

/// `outs[k] -= strips @ vectors[k]`, for at least the first `count`.
pub fn subtract_combinations(
    outs: &mut [Strip; SOLVED_AT_ONCE],
    strips: &[Strip],
    vectors: [&[f64]; SOLVED_AT_ONCE],
    count: usize,
) {
    let [a, b, c, d, ..] = vectors;
    match count {
        5.. => with_simd!(simd => subtract_each(simd, outs, strips, vectors)),
        3.. => with_simd!(simd => subtract_each(simd, outs, strips, [a, b, c, d])),
        _ => with_simd!(simd => subtract_each(simd, outs, strips, [a, b])),
    }
}

#[inline(always)]
fn subtract_each<S: Simd, const N: usize>(
    simd: S,
    outs: &mut [Strip],
    strips: &[Strip],
    vectors: [&[f64]; N],
) {
    match 4 * N + 5 <= S::REGISTER_COUNT {
        true => subtract_tiles::<S, N, 4>(simd, outs, strips, vectors),
        false => subtract_tiles::<S, N, 2>(simd, outs, strips, vectors),
    }
}

/// The sums of a tile, which is `PARTS` registers high, stay in registers.
#[inline(always)]
fn subtract_tiles<S: Simd, const N: usize, const PARTS: usize>(
    simd: S,
    outs: &mut [Strip],
    strips: &[Strip],
    vectors: [&[f64]; N],
) {
    let vectors = cut_to(vectors, strips.len());
    for tile in 0..size_of::<Strip>() / size_of::<[S::f64s; PARTS]>() {
        let mut sums = [[simd.splat_f64s(0.0); PARTS]; N];
        for column in 0..strips.len() {
            let values: [S::f64s; PARTS] =
                S::as_simd_f64s(strips[column].values()).0.as_chunks().0[tile];
            for k in 0..N {
                let scale = simd.splat_f64s(vectors[k][column]);
                for part in 0..PARTS {
                    sums[k][part] = simd.mul_add_e_f64s(values[part], scale, sums[k][part]);
                }
            }
        }
        for k in 0..N {
            let out = &mut S::as_mut_simd_f64s(outs[k].values_mut()).0[PARTS * tile..][..PARTS];
            for part in 0..PARTS {
                out[part] = simd.sub_f64s(out[part], sums[k][part]);
            }
        }
    }
}

#[derive(Clone, Default)]
pub struct Triangle {
    pub panels: Vec<Vec<Strip>>,
    pub size: usize,
}

impl Triangle {
    /// Adds rows of zeros.
    pub fn grow(&mut self, size: usize) -> Result<()> {
        while self.panels.len() * HEIGHT < size {
            let width = (self.panels.len() + 1) * HEIGHT;
            self.panels.push(filled(Strip::default(), width, "The working set's Gram matrix")?);
        }
        self.size = size;
        Ok(())
    }

    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.panels[row / HEIGHT][column].values()[row % HEIGHT]
    }

    #[inline(always)]
    pub fn set(&mut self, row: usize, column: usize, value: f64) {
        self.panels[row / HEIGHT][column].values_mut()[row % HEIGHT] = value;
    }
}

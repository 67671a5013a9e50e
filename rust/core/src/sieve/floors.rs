//! Lower bounds on the deviations of a family's terms, which hold in every sample so far.
//!
//! A bound takes one byte: the leading bits of a float, so that it is rounded down. With very many
//! terms, a run of neighbours shares one.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Family;
use crate::Result;
use crate::linalg::vectorised;
use crate::runtime::memory::filled;

const MOST_BYTES: u64 = 1 << 28;
/// With less of its mean square as variance, a term's bounds would be lost in rounding.
pub const LEAST_SHARE: f32 = 0.01;
/// Code 0 stands for this, and each 16 codes double it.
const LEAST: f32 = 1.0 / 4096.0;
const DROPPED_BITS: u32 = 19;
const AT_ONCE: usize = 16;

/// The least that a term's deviation can be, from its mean square and the part of that which `rank`
/// columns explain. It is infinite if the term is 0 in every row, and 0 if there is no telling.
#[inline(always)]
pub fn least_deviation(square: f32, explained: f32, rank: usize, rounding: f32) -> f32 {
    let variance = square * (1.0 - rounding * (1.0 + 2.1 * (rank as f32).sqrt())) - explained;
    let is_clear = variance >= LEAST_SHARE * square && variance >= LEAST * LEAST;
    match square {
        0.0 => f32::INFINITY,
        _ if is_clear && square < f32::INFINITY => variance.sqrt(),
        _ => 0.0,
    }
}

#[inline(always)]
fn encode(deviation: f32) -> u8 {
    (deviation.to_bits().wrapping_sub(LEAST.to_bits()) >> DROPPED_BITS).min(255) as u8
}

#[inline(always)]
fn decode(code: u8) -> f32 {
    f32::from_bits(LEAST.to_bits() + (u32::from(code) << DROPPED_BITS))
}

pub struct Floors {
    strips: Vec<Strip>,
    n_doubtful: Arc<AtomicUsize>,
}

/// Those of a row of tiles, left by left.
pub struct Strip {
    codes: Vec<u8>,
    first_right: usize,
    per_left: usize,
    /// The log of the length of a run.
    shift: u32,
    /// The terms of the whole family that have had no bound.
    n_doubtful: Arc<AtomicUsize>,
}

impl Floors {
    /// `n_terms` counts those of all families.
    pub fn new(family: &Family, n_terms: u64) -> Result<Self> {
        let shift = n_terms.div_ceil(MOST_BYTES).next_power_of_two().ilog2();
        let n_doubtful = Arc::new(AtomicUsize::new(0));
        let of_strip = |strip: &[usize]| {
            let rights = family.rights(strip);
            let per_left = rights.len().div_ceil(1 << shift);
            let codes = filled(u8::MAX, strip.len() * per_left, "The scales of all terms")?;
            let n_doubtful = Arc::clone(&n_doubtful);
            Ok(Strip { codes, first_right: rights.start, per_left, shift, n_doubtful })
        };
        Ok(Self { strips: family.strips().map(of_strip).collect::<Result<_>>()?, n_doubtful })
    }

    pub fn strips(&self) -> &[Strip] {
        &self.strips
    }

    pub fn strips_mut(&mut self) -> &mut [Strip] {
        &mut self.strips
    }

    pub fn take_n_doubtful(&self) -> usize {
        self.n_doubtful.swap(0, Relaxed)
    }
}

impl Strip {
    pub fn n_doubtful(&self) -> usize {
        self.n_doubtful.load(Relaxed)
    }

    fn span(&self, place: usize, rights: &Range<usize>) -> Range<usize> {
        let at = |right: usize| place * self.per_left + ((right - self.first_right) >> self.shift);
        at(rights.start)..at(rights.end - 1) + 1
    }

    /// Takes in the deviations of one left times some rights. Returns the rights from `start` on
    /// that have none.
    pub fn lower(
        &mut self,
        place: usize,
        rights: &Range<usize>,
        start: usize,
        deviations: impl Iterator<Item = f32>,
    ) -> Vec<usize> {
        let (span, shift) = (self.span(place, rights), self.shift);
        let (codes, mut least) = (&mut self.codes[span], vec![0.0; rights.len()]);
        let has_doubts = vectorised(
            #[inline(always)]
            || {
                least.iter_mut().zip(deviations).for_each(|(out, own)| *out = own);
                least
                    .iter_mut()
                    .take(start.saturating_sub(rights.start))
                    .for_each(|z| *z = f32::MAX);
                if shift == 0 {
                    codes.iter_mut().zip(&least).for_each(|(a, &b)| *a = encode(b).min(*a));
                } else {
                    for (code, run) in codes.iter_mut().zip(least.chunks(1 << shift)) {
                        *code = run.iter().fold(*code, |code, &own| encode(own).min(code));
                    }
                }
                least.iter().fold(false, |any, &own| any | (own == 0.0))
            },
        );
        let doubtful = rights.clone().zip(least).take_while(|_| has_doubts);
        let doubtful: Vec<_> = doubtful.filter(|own| own.1 == 0.0).map(|own| own.0).collect();
        if has_doubts {
            self.n_doubtful.fetch_add(doubtful.len(), Relaxed);
        }
        doubtful
    }

    /// Those of one left's `sums` over some rights that pass `bar` times their floors, as
    /// multiples of those.
    pub fn above(
        &self,
        place: usize,
        rights: &Range<usize>,
        sums: &[f32],
        bar: f32,
    ) -> Vec<(f32, usize)> {
        let (mut codes, mut found) = (&self.codes[self.span(place, rights)], Vec::new());
        let repeated: Vec<u8>;
        if self.shift > 0 {
            repeated = (0..sums.len()).map(|k| codes[k >> self.shift]).collect();
            codes = &repeated;
        }
        let is_above = |(sum, &code): (&f32, &u8)| sum.abs() > bar * decode(code);
        vectorised(
            #[inline(always)]
            || {
                let runs = sums.chunks(AT_ONCE).zip(codes.chunks(AT_ONCE));
                for ((sums, codes), first) in runs.zip(rights.clone().step_by(AT_ONCE)) {
                    if sums.iter().zip(codes).fold(false, |any, own| any | is_above(own)) {
                        let own = sums.iter().zip(codes).zip(first..).filter(|e| is_above(e.0));
                        found.extend(own.map(|((sum, &code), k)| (sum.abs() / decode(code), k)));
                    }
                }
            },
        );
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sieve::Table;

    #[test]
    fn a_run_of_terms_shares_its_least_deviation() {
        let table = |count: u32| Table { atoms: (0..count).collect(), width: 1 };
        let family = Family::new(table(1), table(7), vec![0]).unwrap();
        let mut floors = Floors::new(&family, 4 * MOST_BYTES).unwrap();
        let deviations = [1.0, 0.51, 0.0, 3.0, 2.0, f32::INFINITY, 4.0];
        let strip = &mut floors.strips_mut()[0];
        assert_eq!(strip.lower(0, &(0..7), 0, deviations.into_iter()), [2]);
        let sums = [0.4, -0.6, 0.0, 0.0, 1.9, 0.0, 3.0];
        assert_eq!(strip.above(0, &(0..7), &sums, 1.0), [(1.2, 1), (1.5, 6)]);
    }
}

//! Bounds on the gradients of terms that are too many to list.
//!
//! The terms are generated a tile at a time, in single precision, and every bound allows for the
//! rounding. A scan keeps only the leading terms, and one number that bounds all the others.

mod family;
mod floors;
mod leaders;

pub use family::{Family, Table};

use faer::{Mat, MatRef};

use crate::design::Design;
use crate::error::ensure;
use crate::linalg::add_product;
use crate::linalg::vector::largest;
use crate::runtime::memory::{filled, reserved};
use crate::{Result, runtime};
use family::{Atoms, Power, ROWS_AT_ONCE};
use floors::{Floors, LEAST_SHARE, least_deviation};
use leaders::Leaders;

const TERMS_AT_ONCE: usize = 64;

/// The rows of a sample, and vectors over those.
pub struct Measure<'a> {
    pub rows: &'a [usize],
    /// They sum to 1.
    pub weights: &'a [f64],
    /// The weights times orthonormal columns. A term's deviation is what those leave of it.
    pub basis: &'a [&'a [f64]],
}

pub struct Sieve {
    atoms: Atoms,
    families: Vec<(Family, Floors)>,
}

impl Sieve {
    /// The terms of `design` are the atoms of the families. Only `rows` may be in a sample.
    pub fn new(design: &Design, rows: &[usize], families: Vec<Family>) -> Result<Self> {
        let is_known = families.iter().all(|own| own.has_atoms_below(design.n_terms()));
        ensure(is_known, "a term names an atom that does not exist")?;
        let n_terms = families.iter().map(Family::n_terms).sum();
        let with_floors = |own: Family| Floors::new(&own, n_terms).map(|floors| (own, floors));
        let families = families.into_iter().map(with_floors).collect::<Result<_>>()?;
        Ok(Self { atoms: Atoms::of(design, rows)?, families })
    }

    pub fn n_rows(&self) -> usize {
        self.atoms.n_rows
    }

    pub fn families(&self) -> impl Iterator<Item = &Family> {
        self.families.iter().map(|own| &own.0)
    }

    /// A sum over the rows is within this share of the sum of its terms' sizes.
    fn rounding(&self) -> f32 {
        let degree = self.families().map(Family::degree).max().unwrap_or(0);
        let additions = self.n_rows().min(ROWS_AT_ONCE) + self.n_rows().div_ceil(ROWS_AT_ONCE);
        (additions + 4 * degree + 8) as f32 * f32::EPSILON / 2.0
    }

    /// How far a standardised gradient may be off, per unit of the residual's norm.
    pub fn error(&self) -> f64 {
        f64::from(self.rounding() / LEAST_SHARE.sqrt())
    }

    /// Makes later scans valid for a sample. Returns the terms that it cannot bound there, since
    /// they are nearly constant; `None` if there are over `limit`.
    pub fn admit(
        &mut self,
        own: usize,
        sample: &Measure,
        limit: usize,
    ) -> Result<Option<Vec<u64>>> {
        let (atoms, rounding) = (self.atoms.on(sample.rows)?, self.rounding());
        let (family, floors) = &mut self.families[own];
        let (weights, basis) = (narrowed(sample.weights, 1.0), sample.basis.iter());
        let basis: Vec<_> = basis.map(|own| narrowed(own, 1.0)).collect();
        let doubtful =
            runtime::map(family.strips().zip(floors.strips_mut()), |(strip, floors)| {
                let mut doubtful = Vec::new();
                for rights in family.tiles(strip) {
                    if floors.n_doubtful() > limit {
                        break;
                    }
                    let sums = |vector, power| family.sums(&atoms, (strip, &rights), vector, power);
                    let squares = sums(&weights, Power::Square)?;
                    let mut explained = Mat::zeros(rights.len(), strip.len());
                    for vector in &basis {
                        let slopes = sums(vector, Power::First)?;
                        faer::zip!(&mut explained, &slopes)
                            .for_each(|faer::unzip!(a, b)| *a += b * b);
                    }
                    for (place, &left) in strip.iter().enumerate() {
                        let own =
                            squares.col_as_slice(place).iter().zip(explained.col_as_slice(place));
                        let least =
                            own.map(|(&a, &b)| least_deviation(a, b, basis.len(), rounding));
                        let found = floors.lower(place, &rights, family.start(left), least);
                        doubtful.extend(found.into_iter().map(|right| family.number(left, right)));
                    }
                }
                Ok(doubtful)
            })?;
        Ok((floors.take_n_doubtful() <= limit).then(|| doubtful.concat()))
    }

    /// About `count` terms whose standardised gradients may be the largest, in order, and a bound
    /// on those of the others. `residual` is weighted, and orthogonal to the sample's basis.
    pub fn leading(
        &self,
        own: usize,
        (rows, residual): (&[usize], &[f64]),
        count: usize,
    ) -> Result<(Vec<u64>, f64)> {
        let ((family, floors), atoms) = (&self.families[own], self.atoms.on(rows)?);
        let (size, leaders) = (largest(residual).max(1e-300), Leaders::new(count));
        let vector = narrowed(residual, size.recip());
        runtime::map(family.strips().zip(floors.strips()), |(strip, floors)| {
            for rights in family.tiles(strip) {
                let sums = family.sums(&atoms, (strip, &rights), &vector, Power::First)?;
                let (bar, mut found) = (leaders.bar(), Vec::new());
                for (place, &left) in strip.iter().enumerate() {
                    let own = floors.above(place, &rights, sums.col_as_slice(place), bar);
                    let own = own.into_iter().filter(|own| own.1 >= family.start(left));
                    found.extend(own.map(|(score, right)| (score, family.number(left, right))));
                }
                leaders.offer(found);
            }
            Ok(())
        })?;
        let (numbers, bar) = leaders.finish();
        Ok((numbers, f64::from(bar) * size))
    }

    /// Terms by residuals: the most that each standardised gradient can be, but for
    /// [`Self::error`].
    pub fn gradients(
        &self,
        own: usize,
        numbers: &[u64],
        sample: &Measure,
        residuals: &[&[f64]],
    ) -> Result<Vec<f32>> {
        let (family, atoms) = (&self.families[own].0, self.atoms.on(sample.rows)?);
        let sizes: Vec<f64> = residuals.iter().map(|own| largest(own).max(1e-300)).collect();
        let mut vectors = reserved(atoms.n_rows * (sample.basis.len() + sizes.len()), "Residuals")?;
        vectors.extend(sample.basis.iter().flat_map(|own| narrowed(own, 1.0)));
        vectors.extend(residuals.iter().zip(&sizes).flat_map(|(own, &k)| narrowed(own, k.recip())));
        let (rank, weights) = (sample.basis.len(), narrowed(sample.weights, 1.0));
        let vectors = MatRef::from_column_major_slice(&vectors, atoms.n_rows, rank + sizes.len());
        let mut out = filled(0.0, numbers.len() * sizes.len(), "The gradients of leading terms")?;
        let size = runtime::task_size(atoms.n_rows).next_multiple_of(4 * TERMS_AT_ONCE);
        runtime::map(
            numbers.chunks(size).zip(out.chunks_mut(size * sizes.len())),
            |(all, out)| {
                let mut columns = vec![0.0; TERMS_AT_ONCE * ROWS_AT_ONCE.min(atoms.n_rows)];
                let mut out = out.chunks_mut(sizes.len());
                for numbers in all.chunks(TERMS_AT_ONCE) {
                    let mut sums = Mat::<f32>::zeros(vectors.ncols(), numbers.len());
                    let mut squares = vec![0.0; numbers.len()];
                    for rows in runtime::pieces(atoms.n_rows, ROWS_AT_ONCE) {
                        let columns = &mut columns[..rows.len() * numbers.len()];
                        let each = columns.chunks_mut(rows.len()).zip(numbers).zip(&mut squares);
                        for ((column, &number), square) in each {
                            atoms.product(family.atoms_of(number), &rows, Power::First, column);
                            *square += family::weighted_square(column, &weights[rows.clone()]);
                        }
                        let columns =
                            MatRef::from_column_major_slice(columns, rows.len(), numbers.len());
                        let own = vectors.subrows(rows.start, rows.len());
                        add_product(sums.as_mut(), own.transpose(), columns);
                    }
                    for ((place, &square), out) in squares.iter().enumerate().zip(&mut out) {
                        let (slopes, gradients) = sums.col_as_slice(place).split_at(rank);
                        let explained = slopes.iter().map(|slope| slope * slope).sum();
                        let least = least_deviation(square, explained, rank, self.rounding());
                        for ((out, gradient), &size) in out.iter_mut().zip(gradients).zip(&sizes) {
                            let bound = (f64::from(gradient.abs() / least) * size) as f32;
                            *out = if bound.is_nan() { f32::INFINITY } else { bound };
                        }
                    }
                }
                Ok(())
            },
        )?;
        Ok(out)
    }
}

fn narrowed(values: &[f64], scale: f64) -> Vec<f32> {
    values.iter().map(|value| (value * scale) as f32).collect()
}

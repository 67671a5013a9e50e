//! The columns of a working set on one block: their sum, their gradient and their Hessian.

use std::ops::Range;

use faer::{Mat, MatRef};

use crate::design::{Centred, Column, Design, combine, cross, dots, sparse_cross};
use crate::linalg::vector::{add_scaled, gather_dot, sum};
use crate::loss::Curvature;
use crate::{Result, runtime};

/// Takes the fixed effects out of the column in a slot.
pub type Projection<'p> = &'p (dyn Fn(usize, &mut [f64]) -> Result<()> + Sync);

/// Output k's coefficient on term j is numbered `k * n_terms + j`, and the intercepts follow.
pub struct Columns<'a> {
    design: &'a Design<'a>,
    by_output: Vec<Vec<Centred<'a>>>,
    /// The output of each slot, and its place among that output's columns.
    places: Vec<(usize, usize)>,
}

impl<'a> Columns<'a> {
    pub fn new(design: &'a Design<'a>, n_outputs: usize) -> Self {
        Self { design, by_output: vec![Vec::new(); n_outputs], places: Vec::new() }
    }

    /// Adds a slot, whose column `centred` is to centre.
    pub fn push(&mut self, number: usize, centred: impl FnOnce(Column<'a>) -> Centred<'a>) {
        let n_terms = self.design.n_terms();
        let (output, column) = match number.checked_sub(self.by_output.len() * n_terms) {
            Some(output) => (
                output,
                Centred { column: Column::Sparse { rows: &[], values: &[] }, centre: -1.0 },
            ),
            None => (number / n_terms, centred(self.design.column(number % n_terms))),
        };
        self.places.push((output, self.by_output[output].len()));
        self.by_output[output].push(column);
    }

    pub fn size(&self) -> usize {
        self.places.len()
    }

    pub fn get(&self, slot: usize) -> &Centred<'a> {
        let (output, place) = self.places[slot];
        &self.by_output[output][place]
    }

    /// `out[:] = columns @ coefs`, in each output.
    pub fn combine(&self, coefs: &[f64], out: &mut [f64]) -> Result<()> {
        let mut by_output = vec![Vec::new(); self.by_output.len()];
        self.places.iter().zip(coefs).for_each(|(place, &coef)| by_output[place.0].push(coef));
        let outputs =
            self.by_output.iter().zip(by_output).zip(out.chunks_mut(self.design.n_rows()));
        outputs.into_iter().try_for_each(|((columns, coefs), out)| combine(columns, &coefs, out))
    }

    /// `columns[first:].T @ residual`
    pub fn dots(&self, first: usize, residual: &[f64]) -> Result<Vec<f64>> {
        let mut by_output = Vec::new();
        for (output, residual) in residual.chunks(self.design.n_rows()).enumerate() {
            let columns = &self.by_output[output];
            let count = self.places[first..].iter().filter(|place| place.0 == output).count();
            by_output.push(
                dots(&columns[columns.len() - count..], residual, sum(residual))?.into_iter(),
            );
        }
        Ok(self.places[first..].iter().filter_map(|place| by_output[place.0].next()).collect())
    }

    /// How many rows of the Hessian to compute at a time.
    pub fn rows_at_once(&self, is_projected: bool) -> usize {
        if !is_projected && (0..self.size()).all(|slot| self.get(slot).is_sparse()) {
            return 512;
        }
        ((1 << 22) / (self.design.n_rows() * self.by_output.len())).clamp(8, 96)
    }

    /// The Hessian's rows for the slots in `new`, as far as the end of those.
    pub fn hessian(
        &self,
        new: Range<usize>,
        curvature: &Curvature,
        projection: Option<Projection>,
    ) -> Result<Mat<f64>> {
        let weigh = Weigher { columns: self, curvature, projection };
        let all: Vec<usize> = (0..new.end).collect();
        let (Curvature::Diagonal(weights), None, 1) = (curvature, projection, self.by_output.len())
        else {
            return weigh.cross(&all[new], &all);
        };
        let (sparse, dense): (Vec<_>, Vec<_>) =
            all.iter().partition(|&&slot| self.get(slot).is_sparse());
        if sparse.iter().all(|&slot| self.get(slot).length() == 0) && !dense.is_empty() {
            return weigh.cross(&all[new], &all);
        }
        let [new_sparse, new_dense] =
            [&sparse, &dense].map(|slots| &slots[slots.partition_point(|&s| s < new.start)..]);
        let mut out = Mat::zeros(new.len(), new.end);
        let mut put = |rows: &[usize], columns: &[usize], block: MatRef<f64>| {
            for (&column, values) in columns.iter().zip(block.col_iter()) {
                for (&row, &value) in rows.iter().zip(values.iter()) {
                    out[(row - new.start, column)] = value;
                }
            }
        };
        put(new_dense, &all, weigh.cross(new_dense, &all)?.as_ref());
        put(new_sparse, &sparse, self.between_sparse(new_sparse, &sparse, weights).as_ref());
        if new_sparse.len() < dense.len() {
            put(new_sparse, &dense, weigh.cross(new_sparse, &dense)?.as_ref());
        } else {
            for some in dense.chunks(self.rows_at_once(true)) {
                put(new_sparse, some, weigh.cross(some, new_sparse)?.transpose());
            }
        }
        Ok(out)
    }

    /// The products of the nonzeros, corrected for the centres.
    fn between_sparse(&self, few: &[usize], many: &[usize], weights: &[f64]) -> Mat<f64> {
        let nonzeros = |&slot: &usize| match self.get(slot).column {
            Column::Sparse { rows, values } => (rows, values),
            _ => unreachable!("only sparse slots are passed"),
        };
        let [new, all] = [few, many].map(|slots| slots.iter().map(nonzeros).collect::<Vec<_>>());
        let (mut out, total) = (sparse_cross(&new, &all, weights), sum(weights));
        let centres: Vec<f64> = few.iter().map(|&slot| self.get(slot).centre).collect();
        let sum_of = |&(rows, values): &(&[u32], &[f64])| gather_dot(rows, values, weights);
        let sums: Vec<f64> = new.iter().map(sum_of).collect();
        for (column, (&slot, nonzeros)) in many.iter().zip(&all).enumerate() {
            let centre = self.get(slot).centre;
            add_scaled(out.col_as_slice_mut(column), -centre, &sums);
            add_scaled(out.col_as_slice_mut(column), centre * total - sum_of(nonzeros), &centres);
        }
        out
    }
}

struct Weigher<'w, 'a> {
    columns: &'w Columns<'a>,
    curvature: &'w Curvature,
    projection: Option<Projection<'w>>,
}

impl Weigher<'_, '_> {
    /// Writes out, projects and weighs the columns of `few`; those of `many` then need none of it.
    fn cross(&self, few: &[usize], many: &[usize]) -> Result<Mat<f64>> {
        let Columns { design, by_output, places } = self.columns;
        let (n_rows, length) = (design.n_rows(), design.n_rows() * by_output.len());
        let (mut vectors, size) = (vec![0.0; length * few.len()], runtime::task_size(length));
        runtime::map(
            vectors.chunks_mut(size * length).zip(few.chunks(size)),
            |(vectors, slots)| {
                vectors
                    .chunks_mut(length)
                    .zip(slots)
                    .try_for_each(|(out, &slot)| self.image(slot, out))
            },
        )?;
        let mut out = Mat::zeros(few.len(), many.len());
        for output in (0..by_output.len()).filter(|_| !few.is_empty()) {
            let own: Vec<usize> =
                (0..many.len()).filter(|&k| places[many[k]].0 == output).collect();
            let columns: Vec<&Centred> = own.iter().map(|&k| self.columns.get(many[k])).collect();
            let parts: Vec<&[f64]> =
                vectors.chunks(length).map(|vector| &vector[output * n_rows..][..n_rows]).collect();
            let sums = cross(&columns, &parts)?;
            if by_output.len() == 1 {
                return Ok(sums);
            }
            own.iter().zip(sums.col_iter()).for_each(|(&k, sums)| out.col_mut(k).copy_from(sums));
        }
        Ok(out)
    }

    fn image(&self, slot: usize, out: &mut [f64]) -> Result<()> {
        let (n_rows, output) = (self.columns.design.n_rows(), self.columns.places[slot].0);
        let own = &mut out[output * n_rows..][..n_rows];
        self.columns.get(slot).fill(own);
        self.projection.map_or(Ok(()), |project| project(slot, own))?;
        match self.curvature {
            Curvature::Diagonal(_) => self.curvature.apply(own),
            Curvature::Operator(operator) => operator(output, &Vec::from(own), out),
        }
        Ok(())
    }
}

//! The columns of a working set on one block: their sum, their gradient and their Hessian.

use std::ops::Range;

use faer::{Mat, MatRef};

use crate::design::{
    Centred, Column, Design, add_combination, combine_each, cross, dots, sparse_cross,
    weighted_cross,
};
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

    /// The slots of one output, in order.
    fn slots_of(&self, output: usize) -> impl Iterator<Item = usize> + Clone {
        (0..self.size()).filter(move |&slot| self.places[slot].0 == output)
    }

    /// [`Self::combine`] for several sets of coefficients.
    pub fn combine_each(&self, coefs: &[Vec<f64>]) -> Result<Vec<Vec<f64>>> {
        let n_rows = self.design.n_rows();
        let mut all: Vec<_> =
            coefs.iter().map(|_| vec![0.0; n_rows * self.by_output.len()]).collect();
        let mut outs: Vec<Vec<&mut [f64]>> = self.by_output.iter().map(|_| Vec::new()).collect();
        for own in &mut all {
            outs.iter_mut().zip(own.chunks_mut(n_rows)).for_each(|(outs, own)| outs.push(own));
        }
        runtime::map(outs.iter_mut().enumerate(), |(output, outs)| {
            let own = |all: &Vec<f64>| self.slots_of(output).map(|slot| all[slot]).collect();
            let own: Vec<Vec<f64>> = coefs.iter().map(own).collect();
            combine_each(&self.by_output[output], &own, outs)
        })?;
        Ok(all)
    }

    /// [`Self::dots`] of all slots for several residuals.
    pub fn dots_each(&self, residuals: &[Vec<f64>]) -> Result<Vec<Vec<f64>>> {
        let (n_rows, mut all) =
            (self.design.n_rows(), vec![vec![0.0; self.size()]; residuals.len()]);
        for (output, columns) in self.by_output.iter().enumerate() {
            let vectors = residuals.iter().map(|own| &own[output * n_rows..][..n_rows]);
            let sums = cross(&Vec::from_iter(columns), &Vec::from_iter(vectors))?;
            for (slot, sums) in self.slots_of(output).zip(sums.col_iter()) {
                all.iter_mut().zip(sums.iter()).for_each(|(own, &sum)| own[slot] = sum);
            }
        }
        Ok(all)
    }

    /// `out[:] = columns @ coefs`, in each output.
    pub fn combine(&self, coefs: &[f64], out: &mut [f64]) -> Result<()> {
        out.fill(0.0);
        self.add_combination(coefs, out)
    }

    pub fn add_combination(&self, coefs: &[f64], out: &mut [f64]) -> Result<()> {
        let mut by_output = vec![Vec::new(); self.by_output.len()];
        self.places.iter().zip(coefs).for_each(|(place, &coef)| by_output[place.0].push(coef));
        let outputs =
            self.by_output.iter().zip(by_output).zip(out.chunks_mut(self.design.n_rows()));
        outputs
            .into_iter()
            .try_for_each(|((columns, coefs), out)| add_combination(columns, &coefs, out))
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
            return 512 * self.by_output.len();
        }
        ((1 << 22) / self.design.n_rows()).clamp(8, 96) * self.by_output.len()
    }

    /// The Hessian's rows for the slots in `new`, as far as the end of those.
    pub fn hessian(
        &self,
        new: Range<usize>,
        curvature: &Curvature,
        projection: Option<Projection>,
    ) -> Result<Mat<f64>> {
        let (all, n_outputs) = (Vec::from_iter(0..new.end), self.by_output.len());
        if n_outputs == 1 {
            return Weigher { columns: self, curvature, projection }.between(&all[new], &all);
        }
        let mut out = Mat::zeros(new.len(), new.end);
        let pairs = (0..n_outputs).flat_map(|k| (0..n_outputs).map(move |other| (k, other)));
        for (output, other) in pairs {
            let [few, many] = [(new.clone(), output), (0..new.end, other)].map(|(slots, own)| {
                Vec::from_iter(slots.filter(|&slot| self.places[slot].0 == own))
            });
            // Only the lower triangle is read.
            let many = &many[..many.partition_point(|slot| Some(slot) <= few.last())];
            let own = (!many.is_empty()).then(|| curvature.between(output, other)).flatten();
            if let Some(curvature) = &own {
                let block = Weigher { columns: self, curvature, projection }.between(&few, many)?;
                put(&mut out, (&few, new.start), many, block.as_ref());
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
    /// The Hessian between some slots of one output and some of another.
    fn between(&self, few: &[usize], many: &[usize]) -> Result<Mat<f64>> {
        let (Curvature::Diagonal(weights), None) = (self.curvature, self.projection) else {
            return self.cross(few, many);
        };
        let columns =
            [few, many].map(|own| Vec::from_iter(own.iter().map(|&k| self.columns.get(k))));
        let ends: Vec<usize> = few.iter().map(|&own| many.partition_point(|&k| k <= own)).collect();
        if let Some(products) = weighted_cross([&columns[0], &columns[1]], &ends, weights)? {
            return Ok(products);
        }
        let kinds = |slots: &[usize]| -> (Vec<usize>, Vec<usize>) {
            (0..slots.len()).partition(|&place| self.columns.get(slots[place]).is_sparse())
        };
        let ((few_sparse, few_dense), (sparse, dense)) = (kinds(few), kinds(many));
        if !dense.is_empty() && sparse.iter().all(|&k| self.columns.get(many[k]).length() == 0) {
            return self.cross(few, many);
        }
        let of =
            |slots: &[usize], places: &[usize]| Vec::from_iter(places.iter().map(|&k| slots[k]));
        let (mut out, all) = (Mat::zeros(few.len(), many.len()), Vec::from_iter(0..many.len()));
        let (new_sparse, rows) = (of(few, &few_sparse), (&few_sparse[..], 0));
        put(&mut out, (&few_dense, 0), &all, self.cross(&of(few, &few_dense), many)?.as_ref());
        let products = self.columns.between_sparse(&new_sparse, &of(many, &sparse), weights);
        put(&mut out, rows, &sparse, products.as_ref());
        if new_sparse.len() < dense.len() {
            put(&mut out, rows, &dense, self.cross(&new_sparse, &of(many, &dense))?.as_ref());
        } else {
            for some in dense.chunks(self.columns.rows_at_once(true)) {
                put(&mut out, rows, some, self.cross(&of(many, some), &new_sparse)?.transpose());
            }
        }
        Ok(out)
    }

    /// Writes out, projects and weighs the columns of `few`; those of `many` then need none of it.
    fn cross(&self, few: &[usize], many: &[usize]) -> Result<Mat<f64>> {
        if few.is_empty() {
            return Ok(Mat::zeros(0, many.len()));
        }
        let n_rows = self.columns.design.n_rows();
        let (mut vectors, size) = (vec![0.0; n_rows * few.len()], runtime::task_size(n_rows));
        runtime::map(
            vectors.chunks_mut(size * n_rows).zip(few.chunks(size)),
            |(vectors, slots)| {
                for (out, &slot) in vectors.chunks_mut(n_rows).zip(slots) {
                    self.columns.get(slot).fill(out);
                    self.projection.map_or(Ok(()), |project| project(slot, out))?;
                    self.curvature.apply(out);
                }
                Ok(())
            },
        )?;
        let columns: Vec<&Centred> = many.iter().map(|&slot| self.columns.get(slot)).collect();
        cross(&columns, &Vec::from_iter(vectors.chunks(n_rows)))
    }
}

/// `out[rows - first, columns] = block`
fn put(
    out: &mut Mat<f64>,
    (rows, first): (&[usize], usize),
    columns: &[usize],
    block: MatRef<f64>,
) {
    for (&column, values) in columns.iter().zip(block.col_iter()) {
        for (&row, &value) in rows.iter().zip(values.iter()) {
            out[(row - first, column)] = value;
        }
    }
}

//! What can be asked of a block, and how the answers of two blocks merge.

use std::ops::Range;
use std::sync::Arc;

use faer::{MatMut, MatRef};
use serde::{Deserialize, Serialize};

use super::cells::gathered;
use super::factor_moments::Factor;
use super::sparse_moments::Mixed;
use super::{Block, Cells, Columns, Moments, Spreads, Subset, Variables};
use crate::design::{Centred, Growth, Limits, Pass};
use crate::linalg::add_product;
use crate::linalg::vector::{add_scaled, sum, update};
use crate::runtime::memory::filled;
use crate::runtime::pieces;
use crate::{Result, runtime};

const PREDICTIONS_AT_ONCE: usize = 1 << 22;

/// A linear predictor over the slots of a working set, numbered as in [`Columns`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Model {
    pub sample: usize,
    pub slots: Vec<usize>,
    pub centres: Vec<f64>,
    /// In the units of the terms.
    pub coefs: Vec<f64>,
}

/// Sums are weighted, and not divided by the total weight.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// The [`Spreads`] of each of these samples.
    Spreads(Vec<usize>),
    /// The moments on the held-out rows of each list of folds or, with none, on the sample.
    /// `beside_factor` is as in [`Moments`].
    Moments {
        variables: Variables,
        beside_factor: Option<Vec<usize>>,
        sample: usize,
        folds: Vec<Vec<usize>>,
    },
    /// The range of each term, and then that of the linear predictor which would fit each output.
    Ranges { terms: Vec<usize>, sample: usize },
    /// The absorbed levels that occur.
    Cells(Subset),
    /// The sum of each variable within each level, level by level.
    LevelSums(Variables, Subset),
    /// The sum of squares of each variable.
    Squares(Variables, Subset),
    /// For each variable, the sum of its product with every term less its centre.
    Scan { variables: Variables, sample: usize, centres: Arc<Vec<f64>> },
    /// The loss, and the gradient of the slots or, given `centres`, of all terms in each output.
    Gradient { model: Model, centres: Option<Arc<Vec<f64>>> },
    /// The Hessian's rows from slot `first` on, column by column, with `effects` added to those
    /// slots. No row of the data has less curvature than `floor`.
    Hessian { model: Model, first: usize, effects: Vec<f64>, floor: f64 },
    /// The weight of a fold's held-out rows, and the loss of each linear predictor there. Rows at
    /// which `undefined` is over 1 in size are left out.
    HeldOut { predictors: Variables, fold: usize, undefined: Option<Variables> },
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    Sums(Vec<f64>),
    /// With whether each is that of a curved term.
    Ranges(Vec<(Limits, bool)>),
    Spreads(Vec<Spreads>),
    Moments(Vec<Moments>),
    Cells(Cells),
}

macro_rules! unwrappers {
    ($($method:ident: $variant:ident($content:ty)),*) => {$(
        pub fn $method(self) -> $content {
            let Self::$variant(content) = self else { unreachable!("a question has one kind of answer") };
            content
        }
    )*};
}

impl Answer {
    unwrappers!(
        sums: Sums(Vec<f64>),
        ranges: Ranges(Vec<(Limits, bool)>),
        spreads: Spreads(Vec<Spreads>),
        moments: Moments(Vec<Moments>),
        cells: Cells(Cells)
    );

    pub fn merged(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Sums(a), Self::Sums(b)) => Self::Sums(pairwise(a, b, |a, b| a + b)),
            (Self::Ranges(a), Self::Ranges(b)) => {
                Self::Ranges(pairwise(a, b, |(a, curved), (b, _)| {
                    (Limits { low: a.low.min(b.low), high: a.high.max(b.high) }, curved)
                }))
            }
            (Self::Spreads(a), Self::Spreads(b)) => Self::Spreads(pairwise(a, b, Spreads::merged)),
            (Self::Moments(a), Self::Moments(b)) => Self::Moments(pairwise(a, b, Moments::merged)),
            (Self::Cells(a), Self::Cells(b)) => Self::Cells(a.merged(b)),
            _ => unreachable!("a question has one kind of answer"),
        }
    }
}

fn pairwise<T: Clone>(first: &[T], second: &[T], merge: impl Fn(T, &T) -> T) -> Vec<T> {
    first.iter().cloned().zip(second).map(|(a, b)| merge(a, b)).collect()
}

impl Block<'_> {
    pub fn answer(&self, questions: &[Question]) -> Result<Vec<Answer>> {
        runtime::map(questions, |question| {
            Ok(match question {
                Question::Spreads(samples) => Answer::Spreads(Spreads::of(self, samples)?),
                Question::Moments { variables, beside_factor, sample, folds } => {
                    let others = beside_factor.as_deref();
                    Answer::Moments(self.moments((variables, others), *sample, folds)?)
                }
                Question::Ranges { terms, sample } => Answer::Ranges(self.ranges(terms, *sample)?),
                Question::Cells(subset) => Answer::Cells(Cells::of(self, *subset)),
                Question::LevelSums(variables, subset) => {
                    Answer::Sums(self.level_sums(variables, *subset)?)
                }
                Question::Squares(variables, subset) => {
                    Answer::Sums(self.squares(variables, *subset)?)
                }
                Question::Scan { variables, sample, centres } => {
                    Answer::Sums(self.scan_variables(variables, *sample, centres)?)
                }
                Question::Gradient { model, centres } => {
                    Answer::Sums(self.gradient(model, centres.as_deref())?)
                }
                Question::Hessian { model, first, effects, floor } => {
                    Answer::Sums(self.hessian(model, *first, effects, *floor)?)
                }
                Question::HeldOut { predictors, fold, undefined } => {
                    Answer::Sums(self.held_out(predictors, *fold, undefined.as_ref())?)
                }
            })
        })
    }

    fn moments(
        &self,
        (variables, beside_factor): (&Variables, Option<&[usize]>),
        sample: usize,
        folds: &[Vec<usize>],
    ) -> Result<Vec<Moments>> {
        let sorted_rows = |folds: &Vec<usize>| {
            let mut rows =
                folds.iter().map(|&fold| self.splits[fold].test).collect::<Vec<_>>().concat();
            rows.sort_unstable();
            rows
        };
        let mut cells: Vec<Vec<u32>> = folds.iter().map(sorted_rows).collect();
        if cells.is_empty() {
            cells.push((0..self.n_rows() as u32).collect());
        }
        let (weights, cells) =
            (self.weights_in(sample), Vec::from_iter(cells.iter().map(Vec::as_slice)));
        let factor = beside_factor.map(|others| Factor::of(self, variables, others));
        let variables = factor.as_ref().map_or(variables, |own| &own.others);
        let mixed = Mixed::of(self, variables, &weights)?;
        let variables = mixed.as_ref().map_or(variables, |own| &own.dense);
        let reader = variables.on(self);
        let read = |rows: &[u32], out: &mut [f64], stride| reader.read(rows, out, stride);
        let dense = Moments::of_cells(variables.count(), read, &weights, &cells)?;
        runtime::map(cells.iter().zip(dense), |(rows, mut own)| {
            if let Some(mixed) = &mixed {
                own = mixed.complete(self, rows, &weights, &own)?;
            }
            match &factor {
                Some(factor) => factor.complete(self, rows, &weights, &own),
                None => Ok(own),
            }
        })
    }

    fn ranges(&self, terms: &[usize], sample: usize) -> Result<Vec<(Limits, bool)>> {
        self.design.require_columns(terms)?;
        let (weights, link) = (self.weights_in(sample), self.loss.link());
        let is_curved = terms.iter().map(|&term| self.design.growth(term) == Growth::Curved);
        let of_output = |y: &[f64]| {
            if !self.loss.limits_predictions() {
                return Limits::NONE;
            }
            let Some(offset) = self.offset else {
                let Limits { low, high } = Limits::of(y, &weights);
                return if low > high {
                    Limits::EMPTY
                } else {
                    Limits { low: link.of(low), high: link.of(high) }
                };
            };
            let fitting: Vec<f64> =
                y.iter().zip(offset).map(|(&y, own)| link.of(y) - own).collect();
            Limits::of(&fitting, &weights)
        };
        let outputs = self.y_columns().map(|y| (of_output(y), false));
        Ok(self.design.ranges(terms, &weights)?.into_iter().zip(is_curved).chain(outputs).collect())
    }

    /// Gives `visit` a subset's rows, a stretch at a time, with their weights and their variables.
    fn visit(
        &self,
        variables: &Variables,
        (rows, weights): (Vec<u32>, Vec<f64>),
        mut visit: impl FnMut(&[u32], &[f64], &[f64]),
    ) -> Result<()> {
        let (reader, rows) =
            (variables.on(self), if variables.count() > 0 { &rows[..] } else { &[] });
        for (rows, weights) in rows.chunks(reader.stretch()).zip(weights.chunks(reader.stretch())) {
            runtime::checkpoint()?;
            visit(rows, weights, &reader.values(rows)?);
        }
        Ok(())
    }

    fn level_sums(&self, variables: &Variables, subset: Subset) -> Result<Vec<f64>> {
        let count = variables.count();
        let mut sums = filled(0.0, self.n_levels * count, "Sums within the absorbed levels")?;
        // A path has more predictors than terms, and its sums follow from theirs.
        if let Some(terms) = variables.centred_terms().filter(|own| own.count() + 1 < count) {
            let one =
                Variables { coefs: Some(Vec::new()), constants: vec![1.0], ..Variables::default() };
            let coefs = variables.coefs.as_deref().unwrap_or_default();
            for (coefs, parts) in [(coefs, terms), (&variables.constants, one)] {
                let own = self.level_sums(&parts, subset)?;
                add_product(
                    MatMut::from_column_major_slice_mut(&mut sums, count, self.n_levels),
                    MatRef::from_column_major_slice(coefs, count, parts.count()),
                    MatRef::from_column_major_slice(&own, parts.count(), self.n_levels),
                );
            }
            return Ok(sums);
        }
        self.visit(variables, self.rows_in(subset), |rows, weights, values| {
            for levels in self.levels {
                for ((&row, &weight), values) in rows.iter().zip(weights).zip(values.chunks(count))
                {
                    let own = &mut sums[levels[row as usize] as usize * count..][..count];
                    own.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
                }
            }
        })?;
        Ok(sums)
    }

    fn squares(&self, variables: &Variables, subset: Subset) -> Result<Vec<f64>> {
        let mut sums = vec![0.0; variables.count()];
        self.visit(variables, self.rows_in(subset), |_, weights, values| {
            for (&weight, values) in weights.iter().zip(values.chunks(variables.count())) {
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value * value);
            }
        })?;
        Ok(sums)
    }

    fn scan_variables(
        &self,
        variables: &Variables,
        sample: usize,
        centres: &[f64],
    ) -> Result<Vec<f64>> {
        let (n_rows, count) = (self.n_rows(), variables.count());
        let mut vectors = filled(0.0, n_rows * count, "The residuals of a scan")?;
        self.visit(variables, self.rows_in(Subset::Sample(sample)), |rows, weights, values| {
            for ((&row, weight), values) in rows.iter().zip(weights).zip(values.chunks(count)) {
                let places = vectors[row as usize..].iter_mut().step_by(n_rows);
                places.zip(values).for_each(|(place, value)| *place = weight * value);
            }
        })?;
        self.scan(&vectors, centres)
    }

    /// `vectors @ (Z - centres)`, for vectors that lie end to end.
    fn scan(&self, vectors: &[f64], centres: &[f64]) -> Result<Vec<f64>> {
        let vectors: Vec<&[f64]> = vectors.chunks(self.n_rows()).collect();
        let mut scans = self.design.scan(&vectors, Pass::Values)?;
        for (scan, total) in scans.iter_mut().zip(vectors.iter().map(|vector| sum(vector))) {
            update(scan, [self.design.shifts(), centres], move |sum, [shift, centre]| {
                sum + total * (shift - centre)
            });
        }
        Ok(scans.concat())
    }

    /// A model's columns, and its linear predictor with the offset.
    fn fitted(&self, model: &Model) -> Result<(Columns<'_>, Vec<f64>)> {
        let mut columns = Columns::new(self.design, self.loss.n_outputs());
        for (&number, &centre) in model.slots.iter().zip(&model.centres) {
            columns.push(number, |column| Centred { column, centre });
        }
        let mut predictor = vec![0.0; self.n_rows() * self.loss.n_outputs()];
        columns.combine(&model.coefs, &mut predictor)?;
        self.add_offset(&mut predictor);
        Ok((columns, predictor))
    }

    pub fn add_offset(&self, predictor: &mut [f64]) {
        if let Some(offset) = self.offset {
            add_scaled(predictor, 1.0, offset);
        }
    }

    fn gradient(&self, model: &Model, centres: Option<&Vec<f64>>) -> Result<Vec<f64>> {
        let ((columns, predictor), weights) = (self.fitted(model)?, self.weights_in(model.sample));
        let mut residual = vec![0.0; predictor.len()];
        let loss = self.objective().evaluate(&weights, &predictor, &mut residual);
        let gradient = match centres {
            Some(centres) => self.scan(&residual, centres)?,
            None => columns.dots(0, &residual)?,
        };
        Ok([&[loss], &gradient[..]].concat())
    }

    fn hessian(
        &self,
        model: &Model,
        first: usize,
        effects: &[f64],
        floor: f64,
    ) -> Result<Vec<f64>> {
        let (columns, predictor) = self.fitted(model)?;
        let weights = Arc::new(self.weights_in(model.sample).into_owned());
        let curvature = self.objective().curvature(&weights, &predictor, floor);
        let (n_new, is_projected) = (columns.size() - first, !effects.is_empty());
        let project = |slot: usize, values: &mut [f64]| {
            let own: Vec<f64> = effects[slot - first..].iter().step_by(n_new).copied().collect();
            super::add_effects(values, 1.0, self.levels, &own);
            Ok(())
        };
        let mut out = filled(0.0, n_new * columns.size(), "The working set's Hessian")?;
        for new in pieces(n_new, columns.rows_at_once(is_projected)) {
            let slots = first + new.start..first + new.end;
            let rows = columns.hessian(slots, &curvature, is_projected.then_some(&project))?;
            for (slot, out) in out.chunks_mut(n_new).take(rows.ncols()).enumerate() {
                out[new.clone()].copy_from_slice(rows.col_as_slice(slot));
            }
        }
        Ok(out)
    }

    fn held_out(
        &self,
        predictors: &Variables,
        fold: usize,
        undefined: Option<&Variables>,
    ) -> Result<Vec<f64>> {
        let (mut rows, mut weights) = self.rows_in(Subset::HeldOut(fold));
        if let Some(undefined) = undefined {
            let sizes = undefined.on(self).values(&rows)?;
            // Of several classes, a row's loss stays finite unless its own falls behind.
            let is_defined = sizes.chunks(undefined.count()).zip(rows.clone()).map(|(own, row)| {
                let shares =
                    own.iter().zip(self.y_columns()).map(|(size, y)| size * y[row as usize]);
                match own {
                    [only] => only.abs() <= 1.0,
                    _ => own.iter().copied().fold(f64::MIN, f64::max) - shares.sum::<f64>() <= 1.0,
                }
            });
            let each = rows.into_iter().zip(weights).zip(is_defined);
            (rows, weights) = each.filter(|pair| pair.1).map(|pair| pair.0).unzip();
        }
        if !self.loss.is_row_wise() {
            return self.added_losses(predictors, fold, (rows, weights));
        }
        let (count, n_outputs) = (predictors.count(), self.loss.n_outputs());
        let mut sums = vec![0.0; 1 + count / n_outputs];
        sums[0] = sum(&weights);
        self.visit(predictors, (rows, weights), |rows, weights, values| {
            let on_rows = |columns: &[f64]| -> Vec<f64> {
                columns.chunks(self.n_rows()).flat_map(|own| gathered(own, rows)).collect()
            };
            let (y, offset) = (on_rows(self.y), self.offset.map(on_rows));
            let (objective, mut predictor) =
                (self.loss.given(&y), vec![0.0; rows.len() * n_outputs]);
            let mut residual = predictor.clone();
            for (model, total) in sums[1..].iter_mut().enumerate() {
                for (output, own) in predictor.chunks_mut(rows.len()).enumerate() {
                    let values = values[model * n_outputs + output..].iter().step_by(count);
                    own.iter_mut().zip(values).for_each(|(own, &value)| *own = value);
                }
                offset.iter().for_each(|offset| add_scaled(&mut predictor, 1.0, offset));
                *total += objective.evaluate(weights, &predictor, &mut residual);
            }
        })?;
        Ok(sums)
    }

    /// The weight of some rows, and what they add to the loss of a sample at each linear predictor.
    fn added_losses(
        &self,
        predictors: &Variables,
        sample: usize,
        (rows, weights): (Vec<u32>, Vec<f64>),
    ) -> Result<Vec<f64>> {
        let (training, mut sums) = (self.weights_in(sample), vec![sum(&weights)]);
        let (mut both, mut residual) = (training.to_vec(), vec![0.0; self.n_rows()]);
        rows.iter().zip(weights).for_each(|(&row, weight)| both[row as usize] = weight);
        let [with, without] = [(); 2].map(|()| self.loss.given(self.y));
        let at_once = (PREDICTIONS_AT_ONCE / self.n_rows()).max(1);
        for some in pieces(predictors.count(), at_once) {
            for predictor in self.predictors(predictors, some)? {
                sums.push(
                    with.evaluate(&both, &predictor, &mut residual)
                        - without.evaluate(&training, &predictor, &mut residual),
                );
            }
        }
        Ok(sums)
    }

    /// Some linear predictors on all rows, with the offset, and with no limits on their sums.
    pub fn predictors(&self, all: &Variables, some: Range<usize>) -> Result<Vec<Vec<f64>>> {
        let own = Variables { limits: Vec::new(), ..all.some(some.clone()) };
        let values = own.on(self).values(&Vec::from_iter(0..self.n_rows() as u32))?;
        let of_model = |model: usize| {
            let mut own: Vec<f64> = values[model..].iter().step_by(some.len()).copied().collect();
            self.add_offset(&mut own);
            own
        };
        Ok((0..some.len()).map(of_model).collect())
    }
}

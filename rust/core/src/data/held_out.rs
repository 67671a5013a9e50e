//! The loss of a fold's solutions on its held-out rows.
//!
//! Predictions are those that a separate fit on the training rows would make. A level that has no
//! fixed effect there gets the one that fits its held-out rows best. If it has only one such row,
//! that row says nothing, and is not scored. Nor is any row, if the fixed effects alone fit the
//! training rows exactly.
//!
//! A loss that couples rows is scored by what the held-out rows add to that of the training rows
//! (Verweij and van Houwelingen, 1993).

use std::ops::Range;

use faer::{Mat, MatRef};
use rustc_hash::FxHashMap;

use super::{FixedEffects, Solution, Source, predictors};
use crate::Result;
use crate::block::{Answer, Cells, Moments, Question, Subset, Variables};
use crate::design::{Limits, Term};
use crate::linalg::add_product;
use crate::linalg::vector::{add_scaled, update};

/// A loss under this share of the squares that it is a difference of is taken from the rows.
const CANCELLATION: f64 = 1e-9;
/// Early solutions have few terms, so in memory it is quicker to score a few at a time.
const MODELS_AT_ONCE: usize = 32;
/// Up to this many terms, the ranges of all cost a stream less than a pass for each few.
const MOST_STREAMED_RANGES: usize = 5000;

#[derive(Default)]
pub struct Scorer {
    /// The fold; or the sample of all rows, which has only limits.
    fold: usize,
    /// A direction along which the training loss falls for ever. Rows that it moves have no
    /// prediction.
    undefined: Option<Variables>,
    terms: FxHashMap<usize, Term>,
    limits: Vec<Limits>,
    effects: Option<HeldOutEffects>,
    /// Of the rows that are scored; known after the first losses.
    pub weight: f64,
}

struct HeldOutEffects {
    /// `None` if no held-out level is among the training rows, or if all are.
    trained: Option<FixedEffects>,
    new: Option<FixedEffects>,
    weight: f64,
}

impl HeldOutEffects {
    fn new(training: &Cells, held_out: &Cells, n_levels: usize) -> Result<Self> {
        let (mut is_trained, mut counts) = (vec![false; n_levels], vec![0_u32; n_levels]);
        training.levels.iter().flatten().for_each(|&level| is_trained[level as usize] = true);
        for (&level, &count) in
            held_out.levels.iter().flat_map(|own| own.iter().zip(&held_out.counts))
        {
            counts[level as usize] = counts[level as usize].saturating_add(count);
        }
        let is_alone = |level: u32| !is_trained[level as usize] && counts[level as usize] == 1;
        let n_effects = is_trained.iter().filter(|&&own| own).count() + 1 - training.levels.len();
        let has_fit =
            training.counts.iter().map(|&count| count as usize).sum::<usize>() > n_effects;
        let is_scored =
            |&cell: &usize| has_fit && !held_out.levels.iter().any(|own| is_alone(own[cell]));
        let holds =
            |trained: bool| (0..n_levels).any(|k| counts[k] > 0 && is_trained[k] == trained);
        let new = || FixedEffects::new(held_out, n_levels, |level| !is_trained[level]);
        Ok(Self {
            trained: holds(true)
                .then(|| FixedEffects::new(training, n_levels, |_| true))
                .transpose()?,
            new: holds(false).then(new).transpose()?,
            weight: (0..held_out.weights.len())
                .filter(is_scored)
                .map(|k| held_out.weights[k])
                .sum(),
        })
    }
}

impl Scorer {
    pub fn new(fold: usize, undefined: Option<Variables>) -> Self {
        Self { fold, undefined, ..Self::default() }
    }

    /// Gives each set of predictors the limits that `extrapolate` sets on its scorer's sample.
    pub fn limit(source: &Source, sets: &mut [(&mut Self, &mut Variables)]) -> Result<()> {
        let Some(share) = source.extrapolate else { return Ok(()) };
        let unknown = |(scorer, predictors): &(&mut Self, &mut Variables)| {
            let terms = predictors.terms.iter().map(|term| term.index);
            let mut terms: Vec<usize> =
                terms.filter(|term| !scorer.terms.contains_key(term)).collect();
            let is_cheap =
                source.blocks.resident().is_none() && source.n_terms <= MOST_STREAMED_RANGES;
            if is_cheap && scorer.limits.is_empty() && scorer.fold < source.n_folds {
                terms = (0..source.n_terms).collect();
            }
            (scorer.limits.is_empty() || !terms.is_empty()).then_some((terms, scorer.fold))
        };
        let unknown: Vec<_> = sets.iter().map(unknown).collect();
        let questions = unknown.iter().flatten().cloned();
        let questions = questions.map(|(terms, sample)| Question::Ranges { terms, sample });
        let mut answers = source.ask(questions)?.into_iter().map(Answer::ranges);
        for ((scorer, predictors), unknown) in sets.iter_mut().zip(unknown) {
            if let Some(((terms, _), mut ranges)) =
                unknown.and_then(|own| Some((own, answers.next()?)))
            {
                let widened = |(range, _): (Limits, bool)| {
                    let limits = source.loss.link().widened(range, share);
                    // With no intercept, the null model predicts 0 wherever y lies.
                    if source.intercept { limits } else { limits.including(0.0) }
                };
                scorer.limits = ranges.drain(terms.len()..).map(widened).collect();
                for (index, (range, is_curved)) in terms.into_iter().zip(ranges) {
                    let mut term = Term::plain(index);
                    *(if is_curved { &mut term.limits } else { &mut term.range }) =
                        if is_curved { range.widened(share) } else { range };
                    scorer.terms.insert(index, term);
                }
            }
            predictors.terms.iter_mut().for_each(|term| *term = scorer.terms[&term.index]);
            predictors.limits.clone_from(&scorer.limits);
        }
        Ok(())
    }
}

/// For each fold, the mean squared error or mean deviance of each of its linear predictors.
pub fn score(source: &Source, folds: &mut [(&mut Scorer, Variables)]) -> Result<Vec<Vec<f64>>> {
    find_levels(source, folds)?;
    let mut all: Vec<Vec<f64>> = Vec::new();
    let mut by_rows = Vec::new();
    for (place, (scorer, predictors)) in folds.iter_mut().enumerate() {
        let cell = source.cell_of(scorer.fold).filter(|_| source.extrapolate.is_none());
        let sums = cell.and_then(|cell| from_moments(cell, predictors, source.y_terms()));
        match cell.zip(sums) {
            Some((cell, sums)) => all.push(scorer.means(cell.weight, &sums)),
            None => {
                all.push(Vec::new());
                by_rows.push((place, &mut **scorer, &*predictors));
            }
        }
    }
    let mut at_once = source.variables_per_pass(by_rows.len());
    if source.blocks.resident().is_some() {
        at_once = at_once.min(MODELS_AT_ONCE);
    }
    let count = by_rows.iter().map(|fold| fold.2.count()).max().unwrap_or(0);
    for chosen in crate::runtime::pieces(count, at_once.next_multiple_of(source.loss.n_outputs())) {
        let mut variables: Vec<Variables> =
            by_rows.iter().map(|fold| fold.2.some(chosen.clone())).collect();
        let scorers = by_rows.iter_mut().map(|fold| &mut *fold.1);
        let losses = from_rows(source, &mut scorers.zip(&mut variables).collect::<Vec<_>>())?;
        by_rows.iter().zip(losses).for_each(|(fold, losses)| all[fold.0].extend(losses));
    }
    Ok(all)
}

impl Scorer {
    /// From the held-out weight and the sums of deviances. A loss that is NaN never wins.
    fn means(&mut self, weight: f64, sums: &[f64]) -> Vec<f64> {
        self.weight = self.effects.as_ref().map_or(weight, |effects| effects.weight.min(weight));
        let mean = |&sum: &f64| match sum {
            _ if self.weight == 0.0 => 0.0,
            _ if sum.is_nan() => f64::INFINITY,
            _ => sum / self.weight,
        };
        sums.iter().map(mean).collect()
    }
}

fn find_levels(source: &Source, folds: &mut [(&mut Scorer, Variables)]) -> Result<()> {
    let has_levels = source.n_levels > 0 && source.loss.is_quadratic();
    let is_new = |fold: &&mut (&mut Scorer, Variables)| has_levels && fold.0.effects.is_none();
    let new: Vec<_> = folds.iter_mut().filter(is_new).collect();
    let subsets =
        new.iter().flat_map(|own| [Subset::Sample(own.0.fold), Subset::HeldOut(own.0.fold)]);
    let cells: Vec<Cells> =
        source.ask(subsets.map(Question::Cells))?.into_iter().map(Answer::cells).collect();
    for (fold, [training, held_out]) in new.into_iter().zip(cells.as_chunks().0) {
        fold.0.effects = Some(HeldOutEffects::new(training, held_out, source.n_levels)?);
    }
    Ok(())
}

/// Some linear predictors of a fold, with the limits and fixed effects of its held-out rows.
pub fn held_out_predictors(source: &Source, fold: usize, own: Variables) -> Result<Variables> {
    let folds = &mut [(&mut Scorer::new(fold, None), own)];
    find_levels(source, folds)?;
    let [(scorer, own)] = folds;
    complete(source, &mut [(scorer, own)])?;
    Ok(std::mem::take(own))
}

fn complete(source: &Source, sets: &mut [(&mut Scorer, &mut Variables)]) -> Result<()> {
    Scorer::limit(source, sets)?;
    for is_new in [false, true] {
        let mut fitted = Vec::new();
        for (scorer, predictors) in sets.iter_mut() {
            let Some(own) = &scorer.effects else { continue };
            let (effects, subset) = match is_new {
                false => (&own.trained, Subset::Sample(scorer.fold)),
                true => (&own.new, Subset::HeldOut(scorer.fold)),
            };
            fitted.extend(effects.as_ref().map(|effects| (&mut **predictors, effects, subset)));
        }
        source.fit_effects(&mut fitted)?;
    }
    Ok(())
}

fn from_rows(source: &Source, sets: &mut [(&mut Scorer, &mut Variables)]) -> Result<Vec<Vec<f64>>> {
    complete(source, sets)?;
    let question = |(scorer, predictors): &mut (&mut Scorer, &mut Variables)| Question::HeldOut {
        predictors: std::mem::take(*predictors),
        fold: scorer.fold,
        undefined: scorer.undefined.clone(),
    };
    let answers = source.ask(sets.iter_mut().map(question))?;
    let of_fold = |((scorer, _), answer): (&mut (&mut Scorer, &mut Variables), Answer)| {
        let sums = answer.sums();
        scorer.means(sums[0], &sums[1..].iter().map(|half| 2.0 * half).collect::<Vec<_>>())
    };
    Ok(sets.iter_mut().zip(answers).map(of_fold).collect())
}

/// The sums of squared errors, unless one of them has lost too many digits.
fn from_moments(cell: &Moments, predictors: &Variables, y: Range<usize>) -> Option<Vec<f64>> {
    let (count, mut coefs) = (predictors.count(), Vec::new());
    let columns = Vec::from_iter(y.clone().chain(predictors.terms.iter().map(|term| term.index)));
    for output in 0..y.len() {
        coefs.extend((0..count).map(|model| -f64::from(model % y.len() == output)));
    }
    coefs.extend(predictors.coefs.as_ref()?);
    let images =
        images(cell, &columns, MatRef::from_column_major_slice(&coefs, count, columns.len()));
    let (squares, mut biases) = (cell.diagonal(), predictors.constants.clone());
    let (mut sums, mut sizes) = (vec![0.0; count], vec![0.0; count]);
    for (k, (&column, coefs)) in columns.iter().zip(coefs.chunks(count.max(1))).enumerate() {
        update(&mut sums, [coefs, images.col_as_slice(k)], |sum, [coef, image]| sum + coef * image);
        update(&mut sizes, [coefs], |size, [coef]| size + coef * coef * squares[column]);
        add_scaled(&mut biases, cell.means[column], coefs);
    }
    let is_precise = sums.iter().zip(sizes).all(|(&sum, size)| sum >= CANCELLATION * size);
    update(&mut sums, [&biases], |within, [bias]| within + cell.weight * bias * bias);
    is_precise.then(|| sums.chunks(y.len()).map(|outputs| outputs.iter().sum()).collect())
}

/// `coefs` times the products of some variables, wherever `coefs` is not 0.
fn images(cell: &Moments, variables: &[usize], coefs: MatRef<f64>) -> Mat<f64> {
    let mut images = Mat::zeros(coefs.nrows(), variables.len());
    if cell.beside_factor.is_none() {
        let columns: Vec<_> = variables.iter().map(|&variable| cell.column(variable)).collect();
        let products = Mat::from_fn(columns.len(), columns.len(), |i, j| columns[j][variables[i]]);
        // Early models use only the first of the terms.
        for models in crate::runtime::pieces(coefs.nrows(), MODELS_AT_ONCE) {
            let own = coefs.subrows(models.start, models.len());
            let is_used = |column: faer::ColRef<f64>| column.iter().any(|&coef| coef != 0.0);
            let size = (0..own.ncols()).rfind(|&k| is_used(own.col(k))).map_or(0, |last| last + 1);
            let out = images.submatrix_mut(models.start, 0, models.len(), size);
            add_product(out, own.subcols(0, size), products.submatrix(0, 0, size, size));
        }
        return images;
    }
    let mut combination = vec![0.0; cell.size()];
    for (coefs, out) in coefs.row_iter().zip(images.row_iter_mut()) {
        variables.iter().zip(coefs.iter()).for_each(|(&own, &coef)| combination[own] = coef);
        let image = cell.image(&combination);
        out.iter_mut().zip(variables).for_each(|(out, &own)| *out = image[own]);
    }
    images
}

impl Source<'_> {
    /// Takes from the rows those training losses on all rows that moments give imprecisely.
    pub fn refine_losses(&self, path: &mut [Solution]) -> Result<()> {
        let weight: f64 = self.cells.iter().map(|cell| cell.weight).sum();
        let of_y = |cell: &Moments| self.y_terms().map(|y| cell.column(y)[y]).sum::<f64>();
        let squares: f64 = self.cells.iter().map(of_y).sum();
        let first = path.iter().position(|own| own.loss * weight < CANCELLATION * squares);
        // Moments that stand for no rows have nothing more to give.
        let Some(first) = first.filter(|_| self.blocks.has_rows()) else { return Ok(()) };
        let (subset, effects) =
            (Subset::Sample(self.n_folds), self.fixed_effects(&[self.n_folds])?);
        for solutions in path[first..].chunks_mut(self.variables_per_pass(1)) {
            let mut errors = self.errors(&predictors(solutions, self.n_terms));
            if let Some(effects) = effects.first() {
                self.absorb(&mut [(&mut errors, &**effects, subset)])?;
            }
            let squares = self.ask_one(Question::Squares(errors, subset))?.sums();
            for (own, outputs) in solutions.iter_mut().zip(squares.chunks(self.loss.n_outputs())) {
                own.loss = outputs.iter().sum::<f64>() / weight;
            }
        }
        Ok(())
    }
}

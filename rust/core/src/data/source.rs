//! A regression's rows and folds, and the fixed effects that are taken out of its variables.

use std::borrow::Cow;
use std::sync::Arc;

use super::FixedEffects;
use crate::block::{Answer, Block, Blocks, Moments, Question, Subset, Variables};
use crate::design::Term;
use crate::loss::Loss;
use crate::{Error, Result};

/// The most sums within levels that one pass gathers.
const MOST_LEVEL_SUMS: usize = 1 << 23;

/// Sample k trains fold k, and sample `n_folds` is all rows.
pub struct Source<'a> {
    pub blocks: &'a dyn Blocks,
    pub loss: &'a dyn Loss,
    /// Those with weight.
    pub n_rows: usize,
    pub n_terms: usize,
    pub n_folds: usize,
    /// The absorbed levels of all factors; 0 if there are none.
    pub n_levels: usize,
    pub intercept: bool,
    /// Whether each sample's moments are the merger of those of the other folds' held-out rows.
    pub folds_merge: bool,
    /// By what share of their width curved terms, and predictions, may pass their training ranges.
    pub extrapolate: Option<f64>,
    /// The moments of all terms and y, if they are known: on the held-out rows of each fold or run
    /// of folds, or with no folds on all rows.
    pub cells: Cow<'a, [Moments]>,
    /// Those of all rows, if they are known.
    pub effects: Option<Arc<FixedEffects>>,
}

/// A fold's training rows, or all rows, in the source that has them.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub source: &'a Source<'a>,
    /// Its number in that source, and among the samples of all sources.
    pub own: usize,
    pub number: usize,
}

impl<'a> Sample<'a> {
    /// The folds of each source, and then all rows of the last.
    pub fn all(sources: &'a [Source<'a>]) -> Vec<Self> {
        let folds =
            sources.iter().flat_map(|source| (0..source.n_folds).map(move |own| (source, own)));
        let all = folds.chain(sources.last().map(|source| (source, source.n_folds)));
        all.enumerate().map(|(number, (source, own))| Self { source, own, number }).collect()
    }

    pub fn is_fold(&self) -> bool {
        self.own < self.source.n_folds
    }
}

impl<'a> Source<'a> {
    /// A block in memory, with an intercept and no limits on predictions.
    pub fn of(block: &'a Block<'a>) -> Self {
        Self {
            blocks: block,
            loss: block.loss,
            n_rows: block.weights.iter().filter(|&&weight| weight > 0.0).count(),
            n_terms: block.design.n_terms(),
            n_folds: block.splits.len(),
            n_levels: block.n_levels,
            intercept: true,
            folds_merge: block.splits.is_empty(),
            extrapolate: None,
            cells: Cow::default(),
            effects: None,
        }
    }

    /// How many alphas to solve before they are scored, which on a stream takes a pass.
    pub fn alphas_at_once(&self, least: usize) -> usize {
        match self.blocks.resident() {
            None if !self.cells.is_empty() && self.extrapolate.is_some() => 20 * least,
            None if self.loss.is_quadratic() => 2 * least,
            _ => least,
        }
    }

    /// One pass, unless there is nothing to ask.
    pub fn ask(&self, questions: impl IntoIterator<Item = Question>) -> Result<Vec<Answer>> {
        let questions: Vec<Question> = questions.into_iter().collect();
        if questions.is_empty() { Ok(Vec::new()) } else { self.blocks.ask(questions) }
    }

    pub fn ask_one(&self, question: Question) -> Result<Answer> {
        Ok(self.ask([question])?.remove(0))
    }

    /// The columns of y for a quadratic loss, numbered as terms.
    pub fn y_terms(&self) -> std::ops::Range<usize> {
        self.n_terms..self.n_terms + self.loss.n_outputs()
    }

    /// Each sample's fixed effects, ready to be fitted to any variable; nothing if there are none.
    pub fn fixed_effects(&self, samples: &[usize]) -> Result<Vec<Arc<FixedEffects>>> {
        if let Some(known) = self.effects.as_ref().filter(|_| samples == [self.n_folds]) {
            return Ok(vec![Arc::clone(known)]);
        }
        let samples = samples.iter().filter(|_| self.n_levels > 0);
        let cells = self.ask(samples.map(|&sample| Question::Cells(Subset::Sample(sample))))?;
        let solve = |own: Answer| FixedEffects::new(&own.cells(), self.n_levels, |_| true);
        crate::runtime::map(cells, |own| solve(own).map(Arc::new))
    }

    /// For how many variables each of `n_samples` may gather sums within levels in one pass.
    pub(super) fn variables_per_pass(&self, n_samples: usize) -> usize {
        (MOST_LEVEL_SUMS / (self.n_levels * n_samples).max(1)).max(1)
    }

    /// Subtracts from each set of variables their least-squares fixed effects on a subset. Returns,
    /// for each variable, its weighted sum and the sum of squares that the effects explain.
    pub fn absorb(
        &self,
        sets: &mut [(&mut Variables, &FixedEffects, Subset)],
    ) -> Result<Vec<Vec<(f64, f64)>>> {
        let questions = sets.iter().map(|set| Question::LevelSums(set.0.clone(), set.2));
        let answers = self.ask(questions)?;
        crate::runtime::map(sets.iter_mut().zip(answers), |((variables, effects, _), sums)| {
            effects.subtract(variables, &sums.sums())
        })
    }

    /// y less each of some linear predictors, which have no limits on their sums.
    pub fn errors(&self, predictors: &Variables) -> Variables {
        let negated = |values: &[f64]| values.iter().map(|value| -value).collect::<Vec<f64>>();
        let mut coefs = negated(predictors.coefs.as_deref().unwrap_or_default());
        let n_outputs = self.loss.n_outputs();
        for output in 0..n_outputs {
            coefs.extend((0..predictors.count()).map(|k| f64::from(k % n_outputs == output)));
        }
        Variables {
            terms: predictors
                .terms
                .iter()
                .copied()
                .chain(self.y_terms().map(Term::plain))
                .collect(),
            coefs: Some(coefs),
            constants: negated(&predictors.constants),
            effects: negated(&predictors.effects),
            limits: Vec::new(),
        }
    }

    /// Level by level, the fixed effects that a loss fits for itself at each linear predictor.
    pub fn own_effects(&self, predictors: &Variables) -> Result<Vec<f64>> {
        let block = self.blocks.resident().ok_or(Error::Invalid("this loss needs all rows"))?;
        let (objective, count) = (block.loss.given(block.y), predictors.count());
        let mut all = vec![0.0; self.n_levels * count];
        for model in 0..count {
            let own = objective
                .effects(block.weights, &block.predictors(predictors, model..model + 1)?[0])?;
            all[model..].iter_mut().step_by(count).zip(own).for_each(|(out, effect)| *out = effect);
        }
        Ok(all)
    }

    /// Adds to each set of linear predictors the fixed effects that fit y best on a subset.
    pub fn fit_effects(&self, sets: &mut [(&mut Variables, &FixedEffects, Subset)]) -> Result<()> {
        let mut errors: Vec<Variables> = sets.iter().map(|set| self.errors(set.0)).collect();
        let of_errors = errors.iter_mut().zip(&*sets).map(|(errors, set)| (errors, set.1, set.2));
        self.absorb(&mut of_errors.collect::<Vec<_>>())?;
        for ((predictors, ..), errors) in sets.iter_mut().zip(errors) {
            predictors.effects = errors.effects.iter().map(|effect| -effect).collect();
        }
        Ok(())
    }
}

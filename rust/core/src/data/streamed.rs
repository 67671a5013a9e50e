//! A sample of a stream. Every question about rows takes a pass, which all samples share.
//!
//! Least squares keeps the working set's Gram matrix, so it needs a pass only to admit terms and to
//! check the others. It solves several alphas before each check (Qian et al., 2020).

use std::sync::Arc;

use faer::{Mat, MatRef};

use super::from_moments::quadratic_loss;
use super::screen::{self, Screen, best, spread_out};
use super::{Check, Data, FixedEffects, Pass, Source, Standardisation, Survey, Trial};
use crate::Result;
use crate::block::{Answer, Model, Question, Subset, Variables};
use crate::design::Term;
use crate::linalg::Gram;
use crate::linalg::vector::{multiply, update};
use crate::penalty::{Distinct, TermPenalty};
use crate::runtime::memory::require;
use crate::runtime::queue::Queue;

const MOST_LOOKAHEAD: usize = 10;
/// The most gradients that one pass gathers.
const MOST_GRADIENTS: usize = 1 << 23;
/// A pass costs as much as a Hessian of this many terms, so so many may always be admitted.
const FREELY_ADMITTED: usize = 300;
/// The strong rule is this generous, since a term that it misses costs two passes.
const LIKELY_SHARE: f64 = 0.9;

pub struct Streamed<'a> {
    source: &'a Source<'a>,
    queue: Arc<Queue<Question, Answer>>,
    seat: usize,
    lookahead: usize,
    standardisation: Standardisation,
    weight: f64,
    /// Of all terms, and then of y.
    centres: Arc<Vec<f64>>,
    effects: Option<Arc<FixedEffects>>,
    /// The present point, and its coefficients in the solver's units.
    model: Model,
    coefs: Vec<f64>,
    gradient: Vec<f64>,
    /// The gradient of all terms at the present point, if it is known.
    scanned: Option<Vec<f64>>,
    /// For least squares: the gradient of all terms with no coefficients, and the Gram matrix of
    /// the slots' distinct terms.
    null_gradient: Vec<f64>,
    distinct: Distinct,
    gram: Gram,
    screen: Screen,
}

impl<'a> Streamed<'a> {
    pub fn open(source: &'a Source<'a>, samples: &[usize]) -> Result<(Vec<Self>, Pass<'a>)> {
        let (queue, count) = (Arc::new(Queue::new(samples.len())), source.loss.n_outputs());
        let (size, most) = (
            source.n_terms * samples.len() * count,
            source.variables_per_pass(samples.len() * count),
        );
        let most = most.min(MOST_GRADIENTS / size.max(1));
        let lookahead = if source.loss.is_quadratic() { most.clamp(1, MOST_LOOKAHEAD) } else { 1 };
        require(size * (64 + 32 * lookahead), "The gradients of all terms in all folds")?;
        let of_sample = |(seat, (&sample, scales)): (usize, (&usize, super::Scales))| Self {
            source,
            queue: Arc::clone(&queue),
            seat,
            lookahead,
            standardisation: Standardisation::new(
                source,
                scales.deviations,
                &scales.centres[source.n_terms..],
                scales.mean_offset,
            ),
            weight: scales.weight,
            centres: scales.centres.into(),
            effects: scales.effects,
            model: Model { sample, slots: Vec::new(), centres: Vec::new(), coefs: Vec::new() },
            coefs: Vec::new(),
            gradient: Vec::new(),
            scanned: None,
            null_gradient: Vec::new(),
            distinct: Distinct::default(),
            gram: Gram::default(),
            screen: Screen::default(),
        };
        let data = samples.iter().zip(source.scales(samples)?).enumerate().map(of_sample).collect();
        Ok((data, Arc::new(move || queue.serve(|_, asked| source.ask(asked)).map(drop))))
    }

    /// The sums that a question gives, as means.
    async fn ask(&self, question: Question) -> Vec<f64> {
        let (mut sums, weight) = (self.queue.ask(self.seat, question).await.sums(), self.weight);
        update(&mut sums, [], move |sum, []| sum / weight);
        sums
    }

    /// Variables less their fixed effects, if there are any.
    async fn absorbed(&self, mut variables: Variables) -> Result<Variables> {
        if let Some(effects) = &self.effects {
            let question =
                Question::LevelSums(variables.clone(), Subset::Sample(self.model.sample));
            effects.subtract(&mut variables, &self.queue.ask(self.seat, question).await.sums())?;
        }
        Ok(variables)
    }

    fn slot_scales(&self) -> Vec<f64> {
        self.model.slots.iter().map(|&term| self.standardisation.of(term)).collect()
    }

    /// The gradient of all terms at each of some points: for least squares any, else the present.
    async fn scan(&self, points: &[&[f64]]) -> Result<Vec<Vec<f64>>> {
        let (centres, scales) = (Arc::clone(&self.centres), &self.standardisation.inverse_scales);
        let sums = if self.standardisation.is_quadratic {
            let variables = self.absorbed(self.errors(points)).await?;
            self.ask(Question::Scan { variables, sample: self.model.sample, centres }).await
        } else {
            let question = Question::Gradient { model: self.model.clone(), centres: Some(centres) };
            self.ask(question).await.split_off(1)
        };
        let mut gradients: Vec<Vec<f64>> =
            sums.chunks(scales.len().max(1)).map(<[f64]>::to_vec).collect();
        gradients.resize(points.len(), Vec::new());
        gradients.iter_mut().for_each(|gradient| multiply(gradient, scales));
        Ok(gradients)
    }

    /// Centred y less the fit, in each output at each point.
    fn errors(&self, points: &[&[f64]]) -> Variables {
        let centred = |index: usize| Term { centre: self.centres[index], ..Term::plain(index) };
        let (n_outputs, mut terms, mut coefs) = (self.source.loss.n_outputs(), vec![], vec![]);
        let by_term: Vec<_> =
            points.iter().map(|own| self.distinct.spread(own, n_outputs)).collect();
        for (place, &term) in self.distinct.terms.iter().enumerate() {
            let own = by_term.iter().flat_map(|own| (0..n_outputs).map(move |k| own[(place, k)]));
            if own.clone().any(|coef| coef != 0.0) {
                terms.push(centred(term));
                coefs.extend(own.map(|coef| -coef * self.standardisation.of(term)));
            }
        }
        let (count, varies) = (points.len() * n_outputs, self.standardisation.spread > 0.0);
        for (output, y) in self.source.y_terms().enumerate() {
            terms.push(centred(y));
            coefs.extend((0..count).map(|own| f64::from(varies && own % n_outputs == output)));
        }
        Variables { terms, coefs: Some(coefs), constants: vec![0.0; count], ..Variables::default() }
    }

    fn centres_of(&self, slots: &[usize]) -> Vec<f64> {
        let (n_terms, n_coefs) = (self.source.n_terms, self.standardisation.inverse_scales.len());
        slots.iter().map(|&k| if k < n_coefs { self.centres[k % n_terms] } else { 0.0 }).collect()
    }

    /// Grows `hessian` over some slots, at these coefficients in the units of the terms.
    async fn grow(&self, hessian: &mut Gram, slots: &[usize], coefs: &[f64]) -> Result<()> {
        let scales: Vec<f64> = slots.iter().map(|&term| self.standardisation.of(term)).collect();
        while hessian.size() < scales.len() {
            let first = hessian.size();
            let end = scales
                .len()
                .min(first.saturating_add(self.source.variables_per_pass(self.source.n_folds + 1)));
            let (slots, centres) = (slots[..end].to_vec(), self.centres_of(&slots[..end]));
            let constants = centres[first..].iter().map(|centre| -centre).collect();
            let new =
                Variables { constants, ..Variables::of_terms(slots[first..].iter().copied()) };
            let effects = self.absorbed(new).await?.effects;
            let coefs = (0..end).map(|slot| coefs.get(slot).copied().unwrap_or(0.0)).collect();
            let model = Model { sample: self.model.sample, slots, centres, coefs };
            let floor = self.standardisation.least_curvature();
            let rows = self.ask(Question::Hessian { model, first, effects, floor }).await;
            let rows = MatRef::from_column_major_slice(&rows, end - first, end);
            let entry = |row: usize, column: usize| {
                rows[(row, column)] * scales[first + row] * scales[column]
            };
            hessian.append(Mat::from_fn(end - first, end, entry).as_ref())?;
        }
        Ok(())
    }

    /// Recomputes the gradient at the present point, and returns the loss.
    async fn evaluate(&mut self) -> f64 {
        if self.standardisation.is_quadratic {
            let null = self.model.slots.iter().map(|&term| self.null_gradient[term]);
            let by_term = self.distinct.spread(&self.coefs, self.source.loss.n_outputs());
            let of_output = |output| self.gram.multiply(by_term.col_as_slice(output));
            let explained: Vec<Vec<f64>> = (0..by_term.ncols()).map(of_output).collect();
            let explained = self.distinct.places.iter().map(|&(term, k)| explained[k][term]);
            self.gradient = null.clone().zip(explained).map(|(null, own)| null - own).collect();
            let slots = null.zip(self.gradient.iter().copied());
            return quadratic_loss(self.standardisation.spread, slots, &self.coefs);
        }
        let mut sums =
            self.ask(Question::Gradient { model: self.model.clone(), centres: None }).await;
        let scales = self.slot_scales();
        self.gradient = sums.split_off(1);
        multiply(&mut self.gradient, &scales);
        sums[0]
    }
}

impl Data for Streamed<'_> {
    /// The coefficients, in the units of the terms.
    type Curvature = Vec<f64>;

    fn standardisation(&self) -> &Standardisation {
        &self.standardisation
    }

    fn centres(&self) -> &[f64] {
        &self.model.centres
    }

    fn lookahead(&self) -> usize {
        self.lookahead
    }

    async fn admit(&mut self, terms: &[usize]) -> Result<Vec<f64>> {
        let (first, n_terms) = (self.coefs.len(), self.source.n_terms);
        self.model.centres.extend(self.centres_of(terms));
        self.model.slots.extend(terms);
        self.model.coefs.resize(first + terms.len(), 0.0);
        self.coefs.resize(first + terms.len(), 0.0);
        self.screen.retire(terms);
        if self.standardisation.is_quadratic {
            if self.null_gradient.is_empty() {
                self.null_gradient = self.scan(&[&[]]).await?.remove(0);
            }
            terms.iter().for_each(|&term| _ = self.distinct.push(term, n_terms));
            let mut gram = std::mem::take(&mut self.gram);
            self.grow(&mut gram, &self.distinct.terms, &[]).await?;
            self.gram = gram;
        }
        match &self.scanned {
            Some(all) => self.gradient.extend(terms.iter().map(|&term| all[term])),
            None => drop(self.evaluate().await),
        }
        Ok(self.gradient[first..].to_vec())
    }

    async fn move_to(&mut self, coefs: &[f64]) -> Result<f64> {
        (self.coefs, self.model.coefs, self.scanned) = (coefs.to_vec(), self.slot_scales(), None);
        multiply(&mut self.model.coefs, coefs);
        Ok(self.evaluate().await)
    }

    async fn gradient(&mut self) -> Result<Vec<f64>> {
        Ok(self.gradient.clone())
    }

    fn curvature(&self) -> Vec<f64> {
        self.model.coefs.clone()
    }

    async fn extend(&mut self, hessian: &mut Gram, at: &Vec<f64>) -> Result<()> {
        if !self.standardisation.is_quadratic {
            return self.grow(hessian, &self.model.slots, at).await;
        }
        let (old, size) = (hessian.size(), self.gram.size());
        hessian.append(Mat::from_fn(size - old, size, |i, j| self.gram.get(old + i, j)).as_ref())
    }

    async fn survey(
        &mut self,
        penalty: &TermPenalty<'_>,
        inspect: impl FnOnce(&[f64]) -> Option<f64> + Send,
    ) -> Result<Survey> {
        let gradient =
            match self.standardisation.is_quadratic && self.coefs.iter().all(|&coef| coef == 0.0) {
                true => self.null_gradient.clone(),
                false => self.scan(&[&self.coefs]).await?.remove(0),
            };
        let survey = self.screen.start(
            penalty,
            &self.standardisation,
            &self.model.slots,
            &gradient,
            inspect,
        );
        self.scanned = Some(gradient);
        survey
    }

    fn likely(&self, penalty: &TermPenalty, alpha: f64, limit: usize) -> Vec<usize> {
        // The order of admission steers a non-convex fit, which should not depend on the stream.
        if !penalty.penalty.shape().is_convex() {
            return self.screen.likely(penalty, alpha, screen::LIKELY_SHARE, limit);
        }
        let share = if penalty.n_terms() <= FREELY_ADMITTED { 0.0 } else { LIKELY_SHARE };
        let expected = self.screen.expected(penalty, alpha, share, 2.0 * self.lookahead as f64);
        best(spread_out(penalty, expected), limit.max(FREELY_ADMITTED))
    }

    async fn check(
        &mut self,
        penalty: &TermPenalty<'_>,
        trials: &[Trial],
        limit: usize,
    ) -> Result<Vec<Check>> {
        if !self.screen.has_candidates() {
            return Ok(trials.iter().map(|_| Check::default()).collect());
        }
        let points: Vec<&[f64]> = trials.iter().map(|trial| &trial.coefs[..]).collect();
        let mut gradients = self.scan(&points).await?;
        let check = |(trial, gradient): (&Trial, &Vec<f64>)| {
            self.screen.check_exactly(penalty, trial.alpha, gradient, limit)
        };
        let checks = trials.iter().zip(&gradients).map(check).collect();
        self.scanned = gradients.pop();
        checks
    }
}

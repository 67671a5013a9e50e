//! A sample whose rows are in memory, where it can keep its columns and its residual.

mod bound;
mod checks;
mod descent;
mod lane_data;
mod passes;
mod rough;
mod sweeps;

use std::sync::Arc;

use bound::Bound;
use passes::{Passes, Work};
use rough::{RIDGE, Rough};

use super::screen::{LIKELY_SHARE, Screen};
use super::{
    Check, Data, Measured, Pass, Scales, Source, Standardisation, Survey, Trial, Weighting,
};
use crate::block::{Block, Columns};
use crate::design::{Centred, ROUGH_ERROR};
use crate::linalg::vector::{add_scaled, dot, multiply, sum, update};
use crate::linalg::{Gram, Lanes, Wide};
use crate::loss::{Curvature, Objective};
use crate::penalty::{Distinct, Shape, Task, TermPenalty};
use crate::runtime::memory::{expect_scratch, require};
use crate::{Result, runtime};

/// Past this, a rough scan's error would leave too many terms in doubt.
const LARGEST_ROUGH_SIZE: f64 = 16.0;
/// What a sample keeps for each row and for each term, and what it may take besides for a moment.
const BYTES_PER_ROW: usize = 96;
const BYTES_PER_TERM: usize = 48;
const SCRATCH_PER_ROW: usize = 128;

pub struct InMemory<'a> {
    block: &'a Block<'a>,
    objective: Arc<dyn Objective>,
    weighting: Weighting<'a>,
    standardisation: Standardisation,
    /// For a quadratic loss: centred y, and the curvature.
    quadratic: Option<(Vec<f64>, Curvature)>,

    terms: Vec<usize>,
    columns: Columns<'a>,
    centres: Vec<f64>,
    scales: Vec<f64>,
    work: Work,
    /// If the outputs share a Hessian: their distinct terms, and the columns of those.
    shared: Option<(Distinct, Columns<'a>)>,

    rough: Rough<'a>,
    is_rough: bool,

    /// The linear predictor with its offset; for a quadratic loss, the errors.
    predictor: Vec<f64>,
    residual: Vec<f64>,
    /// The last result of residual updates, and its linear predictor.
    swept: Option<(Vec<f64>, Vec<f64>)>,
    /// Whether residual updates led to the present point. A scan then costs no more than the
    /// gradient of the working set, and is kept.
    is_swept: bool,
    scanned: Option<Vec<f64>>,

    passes: Arc<Passes<'a>>,
    seat: usize,
    screen: Screen,
    /// One for each output, unless scans are too cheap to avoid.
    bounds: Vec<Bound>,
    /// The most doubtful terms that are cheaper to check one by one than by a scan.
    doubt_limit: usize,
    /// A rough scan's error in a gradient, per unit of the residual's norm. `None` if too large.
    rough_error: Option<f64>,
}

impl<'a> InMemory<'a> {
    /// How many samples gain from sharing their passes.
    pub fn batch_size(block: &Block, n_samples: usize) -> usize {
        let is_dense = block.design.dense_terms_and_sparse_work().1 == 0;
        match block.design.scan_is_traffic() {
            false => 1,
            // Newton steps then cost more than scans, and a lone batch would wait for its slowest.
            true if is_dense && !block.loss.is_quadratic() => {
                Wide::COUNT.min(n_samples.div_ceil(2))
            }
            true => Wide::COUNT,
        }
    }

    /// Fails unless there is room for this many samples at once.
    pub fn require_room(block: &Block, n_samples: usize) -> Result<()> {
        let n_outputs = block.loss.n_outputs();
        let (n_rows, n_terms) = (n_outputs * block.n_rows(), n_outputs * block.design.n_terms());
        expect_scratch(SCRATCH_PER_ROW * n_rows + 16 * n_terms, "The rows of a fit")?;
        let each = BYTES_PER_ROW * n_rows + BYTES_PER_TERM * n_terms;
        require(each.saturating_mul(n_samples), "The rows and terms of all folds")
    }

    pub fn open(
        source: &Source,
        block: &'a Block<'a>,
        samples: &[usize],
    ) -> Result<(Vec<Self>, Pass<'a>)> {
        let scales = source.scales(samples)?;
        let weighting = |(&sample, own)| Weighting::new(block, sample, own, source.intercept);
        let weightings: Vec<Weighting> = samples.iter().zip(&scales).map(weighting).collect();
        let weights = weightings.iter().map(|own| Arc::clone(&own.weights)).collect();
        let passes = Arc::new(Passes::new(block.design, weights));
        let each = weightings.into_iter().zip(scales).enumerate();
        let data = runtime::map(each, |(seat, (weighting, scales))| {
            Self::new(source, block, weighting, scales, (Arc::clone(&passes), seat))
        })?;
        Ok((data, Arc::new(move || passes.serve())))
    }

    fn new(
        source: &Source,
        block: &'a Block<'a>,
        weighting: Weighting<'a>,
        scales: Scales,
        (passes, seat): (Arc<Passes<'a>>, usize),
    ) -> Result<Self> {
        let (design, Scales { centres, deviations, .. }) = (block.design, &scales);
        let mut quadratic = None;
        if block.loss.is_quadratic() {
            let centred = |(y, k): (&[f64], usize)| weighting.centred(y, centres[k], deviations[k]);
            let y =
                block.y_columns().zip(source.y_terms()).map(centred).collect::<Result<Vec<_>>>()?;
            quadratic =
                Some((y.concat(), block.objective().curvature(&weighting.weights, &[], 0.0)));
        }
        let in_range = deviations[..source.n_terms].iter().all(|&own| own == 0.0 || own > 1e-20);
        let is_rough =
            design.has_rough_scan() && scales.largest_size < LARGEST_ROUGH_SIZE && in_range;
        let (means, n_outputs) = (&scales.centres[source.n_terms..], block.loss.n_outputs());
        Ok(Self {
            block,
            // A loss that couples rows may remember where it last was, which differs by sample.
            objective: match block.loss.is_row_wise() {
                true => Arc::clone(block.objective()),
                false => block.loss.given(block.y).into(),
            },
            weighting,
            standardisation: Standardisation::new(
                source,
                scales.deviations,
                means,
                scales.mean_offset,
            ),
            quadratic,
            terms: Vec::new(),
            columns: Columns::new(design, n_outputs),
            centres: Vec::new(),
            scales: Vec::new(),
            work: Work::default(),
            rough: Rough::new(design, n_outputs),
            is_rough: false,
            shared: (n_outputs > 1 && block.loss.is_quadratic())
                .then(|| (Distinct::default(), Columns::new(design, 1))),
            predictor: vec![0.0; n_outputs * block.n_rows()],
            residual: vec![0.0; n_outputs * block.n_rows()],
            swept: None,
            is_swept: false,
            scanned: None,
            doubt_limit: design.terms_worth_a_scan(passes.n_seats()),
            passes,
            seat,
            screen: Screen::default(),
            bounds: Vec::new(),
            rough_error: is_rough.then_some(ROUGH_ERROR * scales.largest_size),
        })
    }
}

impl Data for InMemory<'_> {
    type Curvature = Curvature;

    fn standardisation(&self) -> &Standardisation {
        &self.standardisation
    }

    fn centres(&self) -> &[f64] {
        &self.centres
    }

    fn allow_rough(&mut self, is_allowed: bool) -> bool {
        let slots = (&self.terms[..], &self.scales[..]);
        self.is_rough = is_allowed && self.rough.follow(self.block.design, &self.columns, slots);
        self.is_rough
    }

    fn remember(&mut self) {
        self.rough.remembered.push(self.residual.clone());
    }

    fn measure(&mut self, points: &[&[f64]]) -> Result<Vec<Measured>> {
        let raw = |coefs: &&[f64]| {
            let own = coefs.iter().chain(std::iter::repeat(&0.0));
            own.zip(&self.scales).map(|(coef, scale)| coef * scale).collect()
        };
        let mut predictors = self.columns.combine_each(&Vec::from_iter(points.iter().map(raw)))?;
        let (mut residuals, weights) =
            (std::mem::take(&mut self.rough.remembered), &self.weighting.weights);
        let mut measured = Vec::new();
        for (predictor, rough) in predictors.iter_mut().zip(&mut residuals) {
            self.block.add_offset(predictor);
            let loss = self.objective.evaluate(weights, predictor, &mut self.residual);
            let mut drift = 0.0_f64;
            for (errors, exact) in
                rough.chunks_mut(weights.len()).zip(self.residual.chunks(weights.len()))
            {
                update(errors, [exact, weights], |own, [exact, weight]| {
                    if weight > 0.0 { (own - exact).powi(2) / weight } else { 0.0 }
                });
                drift = drift.max(sum(errors).sqrt());
            }
            rough.copy_from_slice(&self.residual);
            measured.push(Measured { loss, gradient: Vec::new(), drift });
        }
        for (own, mut gradient) in measured.iter_mut().zip(self.columns.dots_each(&residuals)?) {
            multiply(&mut gradient, &self.scales);
            own.gradient = gradient;
        }
        self.predictor = predictors.pop().unwrap_or_default();
        self.rough.coefs = points.last().map(|own| own.to_vec()).unwrap_or_default();
        self.rough.known = residuals.pop().zip(measured.last().map(|own| own.gradient.clone()));
        Ok(measured)
    }

    fn are_twins(&self, slots: [usize; 2]) -> bool {
        let weights = &self.weighting.weights;
        let [mut first, second] = slots.map(|slot| {
            let mut values = vec![0.0; weights.len()];
            self.columns.get(slot).fill(&mut values);
            update(&mut values, [weights], |z, [weight]| z * weight.sqrt() * self.scales[slot]);
            values
        });
        let sign = dot(&first, &second).signum();
        add_scaled(&mut first, -sign, &second);
        let outputs = slots.map(|slot| self.terms[slot] / self.block.design.n_terms());
        outputs[0] == outputs[1] && dot(&first, &first).sqrt() < super::TWINS_GAP
    }

    fn gradients_per_newton_step(&self, is_costly: bool) -> usize {
        self.work.gradients_per_newton_step(self.residual.len(), is_costly)
    }

    async fn admit(&mut self, terms: &[usize]) -> Result<Vec<f64>> {
        let (first, design, weighting) = (self.terms.len(), self.block.design, &self.weighting);
        let n_coefs = self.standardisation.inverse_scales.len();
        let own = terms.iter().filter(|&&term| term < n_coefs);
        design.require_columns(&own.map(|term| term % design.n_terms()).collect::<Vec<_>>())?;
        let centre = |&term: &usize| match weighting.has_intercept && term < n_coefs {
            true => design.column(term % design.n_terms()).mean(&weighting.weights),
            false => 0.0,
        };
        let size = runtime::task_size(4 * design.n_rows());
        let centres =
            runtime::map(terms.chunks(size), |some| Ok(Vec::from_iter(some.iter().map(centre))))?;
        for (&term, centre) in terms.iter().zip(centres.concat()) {
            self.columns.push(term, |column| Centred { column, centre });
            let column = self.columns.get(self.centres.len());
            self.work.add(column);
            if let Some((distinct, columns)) = &mut self.shared
                && distinct.push(term, design.n_terms())
            {
                columns.push(term % design.n_terms(), |_| column.clone());
            }
            self.centres.push(column.centre);
            self.scales.push(self.standardisation.of(term));
        }
        self.terms.extend(terms);
        self.screen.retire(terms);
        let mut gradient = self.columns.dots(first, &self.residual)?;
        multiply(&mut gradient, &self.scales[first..]);
        self.rough.known.take_if(|known| known.0 != self.residual);
        self.rough.known.iter_mut().for_each(|known| known.1.extend(&gradient));
        Ok(gradient)
    }

    async fn move_to(&mut self, coefs: &[f64]) -> Result<f64> {
        let swept = self.swept.take().filter(|swept| swept.0 == coefs);
        (self.is_swept, self.scanned) = (swept.is_some(), None);
        if let Some((_, predictor)) = swept {
            self.predictor = predictor;
            self.block.add_offset(&mut self.predictor);
        } else if self.is_rough {
            self.rough.shift(coefs, &self.scales, &mut self.predictor)?;
        } else {
            let mut raw = coefs.to_vec();
            multiply(&mut raw, &self.scales);
            self.columns.combine(&raw, &mut self.predictor)?;
            self.block.add_offset(&mut self.predictor);
        }
        let Some((y, curvature)) = &self.quadratic else {
            coefs.clone_into(&mut self.rough.coefs);
            let weights = &self.weighting.weights;
            return Ok(self.objective.evaluate(weights, &self.predictor, &mut self.residual));
        };
        update(&mut self.predictor, [y], |fitted, [y]| y - fitted);
        let n_rows = self.block.n_rows();
        for (errors, residual) in
            self.predictor.chunks_mut(n_rows).zip(self.residual.chunks_mut(n_rows))
        {
            self.weighting.centre(errors)?;
            residual.copy_from_slice(errors);
            curvature.apply(residual);
        }
        Ok(0.5 * dot(&self.predictor, &self.residual))
    }

    async fn gradient(&mut self) -> Result<Vec<f64>> {
        if !self.is_swept {
            if self.is_rough
                && let Some(gradient) = self.rough.gradient(&self.residual, &self.scales)?
            {
                return Ok(gradient);
            }
            let mut gradient = self.columns.dots(0, &self.residual)?;
            multiply(&mut gradient, &self.scales);
            if self.rough.columns.size() > 0 {
                self.rough.known = Some((self.residual.clone(), gradient.clone()));
            }
            return Ok(gradient);
        }
        let all = self.scan(&self.balanced_residual(), false).await.0;
        let of_slot = |&term: &usize| all.get(term).copied().unwrap_or_else(|| sum(&self.residual));
        let gradient = self.terms.iter().map(of_slot).collect();
        self.scanned = Some(all);
        Ok(gradient)
    }

    fn curvature(&self) -> Curvature {
        let (weights, floor) = (&self.weighting.weights, self.standardisation.least_curvature());
        self.objective.curvature(weights, &self.predictor, floor)
    }

    async fn extend(&mut self, hessian: &mut Gram, at: &Curvature) -> Result<()> {
        let project = |_, values: &mut [f64]| self.weighting.centre(values);
        let is_projected = self.weighting.effects.is_some() && self.quadratic.is_some();
        let (terms, columns) = match &self.shared {
            Some((distinct, columns)) => (&distinct.terms, columns),
            None => (&self.terms, if self.is_rough { &self.rough.columns } else { &self.columns }),
        };
        let scales: Vec<f64> = terms.iter().map(|&term| self.standardisation.of(term)).collect();
        while hessian.size() < terms.len() {
            runtime::checkpoint()?;
            let end = terms.len().min(hessian.size() + columns.rows_at_once(is_projected));
            let new = hessian.size()..end;
            require(16 * new.len() * new.end, "The working set's Gram matrix")?;
            let mut rows = columns.hessian(new.clone(), at, is_projected.then_some(&project))?;
            for (slot, &scale) in scales[..new.end].iter().enumerate() {
                let own = [&scales[new.clone()]];
                update(rows.col_as_slice_mut(slot), own, move |entry, [own]| entry * scale * own);
            }
            for slot in new.clone().filter(|_| self.is_rough) {
                rows[(slot - new.start, slot)] *= 1.0 + RIDGE;
            }
            hessian.append(rows.as_ref())?;
        }
        Ok(())
    }

    async fn descend(
        &mut self,
        shape: Shape,
        task: Task<'_>,
        coefs: &[f64],
        may_sweep: bool,
    ) -> Result<Option<(Vec<f64>, usize)>> {
        let is_plain = self.weighting.effects.is_none() && self.block.loss.n_outputs() == 1;
        if !(may_sweep && is_plain && self.passes.may_sweep(self.work)) {
            return Ok(None);
        }
        Ok(self.update_residuals(shape, task, coefs).await)
    }

    async fn survey(
        &mut self,
        penalty: &TermPenalty<'_>,
        inspect: impl FnOnce(&[f64]) -> Option<f64> + Send,
    ) -> Result<Survey> {
        self.survey_terms(penalty, inspect).await
    }

    fn likely(&self, penalty: &TermPenalty, alpha: f64, limit: usize) -> Vec<usize> {
        self.screen.likely(penalty, alpha, LIKELY_SHARE, limit)
    }

    async fn check(
        &mut self,
        penalty: &TermPenalty<'_>,
        trials: &[Trial],
        limit: usize,
    ) -> Result<Vec<Check>> {
        Ok(vec![self.check_terms(penalty, trials[0].alpha, limit).await?])
    }
}

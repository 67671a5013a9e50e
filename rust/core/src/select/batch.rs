//! Samples that go down the alphas together, and share their passes.

use super::{Job, Track};
use crate::data::{
    Data, FromMoments, InMemory, Pass, Sample, Scorer, Solution, Source, Streamed, predictors,
    score,
};
use crate::penalty::TermOptions;
use crate::runtime::queue::join;
use crate::solver::{Path, Separation};
use crate::{Result, runtime};

/// The paths of a batch, whatever their kind of data.
trait Paths: Send {
    fn solve(&mut self, alphas: &[f64]) -> Result<Vec<Vec<Solution>>>;
    fn start(&self, member: usize) -> (f64, Option<&Separation>);
    fn inverse_scales(&self, member: usize) -> &[f64];
}

impl<D: Data> Paths for (Vec<Path<'_, D>>, Pass<'_>) {
    fn solve(&mut self, alphas: &[f64]) -> Result<Vec<Vec<Solution>>> {
        join(self.0.iter_mut().map(|path| path.solve(alphas)), &*self.1)
    }

    fn start(&self, member: usize) -> (f64, Option<&Separation>) {
        (self.0[member].alpha_max, self.0[member].separation.as_ref())
    }

    fn inverse_scales(&self, member: usize) -> &[f64] {
        &self.0[member].data().standardisation().inverse_scales
    }
}

fn start<'a, D: Data + 'a>(
    (data, pass): (Vec<D>, Pass<'a>),
    samples: &[Sample],
    job: &Job<'a>,
) -> Result<Box<dyn Paths + 'a>> {
    let start = |(data, sample): (D, &Sample)| {
        let factors = job.fold_factors.get(sample.number).copied().or(job.options.factors);
        Path::start(data, job.penalty, TermOptions { factors, ..job.options }, job.settings)
    };
    Ok(Box::new((join(data.into_iter().zip(samples).map(start), &*pass)?, pass)))
}

pub struct Batch<'a> {
    source: &'a Source<'a>,
    paths: Box<dyn Paths + 'a>,
    /// `None` for all rows.
    scorers: Vec<Option<Scorer>>,
    pub tracks: Vec<Track>,
    keep_folds: bool,
}

impl<'a> Batch<'a> {
    /// Splits samples into the fewest batches, of nearly equal size.
    pub fn split<'s>(samples: &'s [Sample<'a>]) -> impl Iterator<Item = &'s [Sample<'a>]> {
        samples.chunk_by(|a, b| std::ptr::eq(a.source, b.source)).flat_map(|samples| {
            let size = match samples[0].source.blocks.resident() {
                None => samples.len(),
                Some(_) if !samples[0].source.cells.is_empty() => 1,
                Some(block) => InMemory::batch_size(block, samples.len()),
            };
            let count = samples.len().div_ceil(size);
            let edge = move |batch: usize| (batch * samples.len()).div_ceil(count);
            (0..count).map(move |batch| &samples[edge(batch)..edge(batch + 1)])
        })
    }

    /// Fits the null model of each of some samples, which have one source.
    pub fn new(samples: &[Sample<'a>], job: &Job<'a>) -> Result<Self> {
        let (source, own) =
            (samples[0].source, Vec::from_iter(samples.iter().map(|sample| sample.own)));
        let paths = match source.blocks.resident() {
            _ if !source.cells.is_empty() => {
                let data = runtime::map(&own, |&sample| FromMoments::new(source, sample))?;
                start((data, std::sync::Arc::new(|| Ok(()))), samples, job)?
            }
            Some(block) => start(InMemory::open(source, block, &own)?, samples, job)?,
            None => start(Streamed::open(source, &own)?, samples, job)?,
        };
        let (mut scorers, mut tracks) = (Vec::new(), Vec::new());
        for (member, sample) in samples.iter().enumerate() {
            let separation = paths.start(member).1;
            let direction =
                |own: &Separation| predictors(std::slice::from_ref(&own.direction), source.n_terms);
            scorers
                .push(sample.is_fold().then(|| Scorer::new(sample.own, separation.map(direction))));
            tracks.push(Track {
                separating: separation.map(|own| own.terms.clone()),
                ..Track::default()
            });
        }
        Ok(Self { source, paths, scorers, tracks, keep_folds: job.keep_folds })
    }

    /// That of its last sample.
    pub fn alpha_max(&self) -> f64 {
        self.paths.start(self.tracks.len() - 1).0
    }

    /// Solves and scores further alphas.
    pub fn advance(&mut self, alphas: &[f64]) -> Result<()> {
        let solved = self.paths.solve(alphas)?;
        let each = self.scorers.iter_mut().zip(&solved);
        let (each, n_terms) =
            (each.filter_map(|(scorer, own)| Some((scorer.as_mut()?, own))), self.source.n_terms);
        let mut folds = runtime::map(each, |(scorer, own)| Ok((scorer, predictors(own, n_terms))))?;
        let mut losses = score(self.source, &mut folds)?.into_iter();
        for ((track, scorer), solutions) in self.tracks.iter_mut().zip(&self.scorers).zip(solved) {
            track.kkt.extend(solutions.iter().map(|solution| solution.kkt));
            track.training_losses.extend(solutions.iter().map(|solution| solution.loss));
            if let Some(scorer) = scorer {
                track.losses.extend(losses.next().unwrap_or_default());
                track.weight = scorer.weight;
            }
            if scorer.is_none() || self.keep_folds {
                track.solutions.extend(solutions);
            }
        }
        Ok(())
    }

    /// The tracks as far as `count` alphas.
    pub fn finish(mut self, count: usize) -> Result<Vec<Track>> {
        for (member, track) in self.tracks.iter_mut().enumerate() {
            track.truncate(count);
            if self.scorers[member].is_none() {
                self.source.refine_losses(&mut track.solutions)?;
                let scales = self.paths.inverse_scales(member);
                let mut is_used = vec![false; scales.len()];
                track.solutions.iter().flat_map(|own| &own.terms).for_each(|&k| is_used[k] = true);
                let used = scales.iter().zip(is_used).filter(|pair| pair.1);
                track.deviations = used.map(|pair| pair.0.recip()).collect();
            }
        }
        Ok(self.tracks)
    }
}

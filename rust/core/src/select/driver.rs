//! Runs the fit on all rows and on each fold, in parallel batches.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::grid::{AutomaticGrid, Curve, Point};
use super::held_out::HeldOut;
use super::{Grid, Job, Source};
use crate::error::ensure;
use crate::penalty::{Coupling, TermOptions};
use crate::solver::{Batch, Fit, Solution};
use crate::{Result, runtime};

/// With more folds than this, they are not all kept in memory to steer an automatic grid.
const MOST_FOLDS_IN_STEP: usize = 31;

/// What became of one sample.
#[derive(Default)]
pub struct Track {
    /// Empty for a fold, unless the job keeps them.
    pub solutions: Vec<Solution>,
    /// The violation at each alpha.
    pub kkt: Vec<f64>,
    /// A fold's mean held-out loss at each alpha, and its held-out weight.
    pub losses: Vec<f64>,
    pub weight: f64,
    /// The standard deviation of each term that `solutions` use, in order. Empty for a fold.
    pub deviations: Vec<f64>,
}

pub struct Outcome {
    pub alphas: Vec<f64>,
    pub path: Vec<Solution>,
    /// See [`Track::deviations`].
    pub deviations: Vec<f64>,
    pub folds: Vec<Track>,
}

/// A batch, and for each of its fits the record and, if it is a fold, the scorer.
struct Group<'a> {
    batch: Batch<'a>,
    tracks: Vec<(Track, Option<HeldOut>)>,
}

impl<'a> Group<'a> {
    fn new(source: &'a Source<'a>, job: &Job<'a>, samples: Range<usize>) -> Result<Self> {
        let options = |sample: usize| TermOptions {
            factors: job.fold_factors.get(sample).copied().or(job.options.factors),
            ..job.options
        };
        let members =
            source.samples(samples.clone())?.into_iter().zip(samples.clone().map(options));
        let track = |sample: usize| {
            let scorer = (sample < source.n_folds()).then(|| HeldOut::new(sample));
            let weight = scorer.as_ref().map_or(0.0, |scorer| scorer.weight(source));
            (Track { weight, ..Track::default() }, scorer)
        };
        Ok(Self {
            batch: Batch::new(members.collect(), job.settings)?,
            tracks: samples.map(track).collect(),
        })
    }

    fn advance(&mut self, source: &Source, job: &Job, alphas: &[f64]) -> Result<()> {
        self.batch.advance(alphas)?;
        runtime::map(
            self.batch.fits.iter_mut().zip(&mut self.tracks),
            |(fit, (track, scorer))| {
                let solutions = std::mem::take(&mut fit.solutions);
                track.kkt.extend(solutions.iter().map(|solution| solution.kkt));
                if let Some(scorer) = scorer {
                    track.losses.extend(scorer.score(source, &solutions)?);
                }
                if scorer.is_none() || job.keep_folds {
                    track.solutions.extend(solutions);
                }
                Ok(())
            },
        )?;
        Ok(())
    }

    fn finish(self) -> Vec<Track> {
        let finish = |((track, scorer), fit): ((Track, Option<HeldOut>), &Fit)| {
            if scorer.is_some() {
                return track;
            }
            let used: FxHashSet<_> = track.solutions.iter().flat_map(|own| &own.terms).collect();
            let mut used = Vec::from_iter(used);
            used.sort_unstable();
            Track { deviations: used.iter().map(|&&term| fit.deviation(term)).collect(), ..track }
        };
        self.tracks.into_iter().zip(&self.batch.fits).map(finish).collect()
    }
}

/// Splits samples into the fewest batches, of nearly equal size.
fn batches(source: &Source, samples: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let count = samples.len().div_ceil(source.batch_size());
    let edge = move |batch: usize| samples.start + (batch * samples.len()).div_ceil(count);
    (0..count).map(move |batch| edge(batch)..edge(batch + 1))
}

/// Only as many batches as there are threads are in memory at a time.
fn solve_given<'a>(
    source: &'a Source<'a>,
    job: &Job<'a>,
    samples: Range<usize>,
    alphas: &[f64],
) -> Result<Vec<Track>> {
    runtime::expect_steps(alphas.len() * (source.n_folds() + 1));
    let tracks = runtime::map(batches(source, samples), |samples| {
        let mut group = Group::new(source, job, samples)?;
        group.advance(source, job, alphas)?;
        Ok(group.finish())
    })?;
    Ok(tracks.into_iter().flatten().collect())
}

/// Whether the grid may end, given the tracks of some folds and then of all rows.
fn is_complete<'t>(grid: &AutomaticGrid, tracks: impl Iterator<Item = &'t Track>) -> bool {
    let mut tracks: Vec<&Track> = tracks.collect();
    let point =
        |own: &Solution| Point { size: own.terms.len(), loss: own.loss, saturated: own.saturated };
    let path: Vec<Point> =
        tracks.pop().expect("all rows are a sample").solutions.iter().map(point).collect();
    let losses = tracks.iter().map(|track| &track.losses[..]).collect();
    grid.is_complete(
        &path,
        &Curve { losses, weights: tracks.iter().map(|track| track.weight).collect() },
    )
}

/// The last few folds steer the grid, and the others follow. If all together would have gone on,
/// the grid runs to the end of the path on all rows instead.
fn solve_steered<'a>(
    source: &'a Source<'a>,
    job: &Job<'a>,
    max_terms: usize,
) -> Result<(Vec<f64>, Vec<Track>)> {
    let n_folds = source.n_folds();
    let mut n_following = n_folds.saturating_sub(MOST_FOLDS_IN_STEP);
    loop {
        let (grid, alphas, steering) =
            solve_automatic(source, job, n_following..n_folds + 1, max_terms)?;
        let mut tracks = solve_given(source, job, 0..n_following, &alphas)?;
        tracks.extend(steering);
        if n_following == n_folds || is_complete(&grid, tracks.iter()) {
            return Ok((alphas, tracks));
        }
        n_following = n_folds;
    }
}

/// Moves all of `samples`, the last of which is all rows, down the grid together until it ends.
fn solve_automatic<'a>(
    source: &'a Source<'a>,
    job: &Job<'a>,
    samples: Range<usize>,
    max_terms: usize,
) -> Result<(AutomaticGrid, Vec<f64>, Vec<Track>)> {
    let mut groups =
        runtime::map(batches(source, samples), |samples| Group::new(source, job, samples))?;
    let alpha_max =
        groups.iter().flat_map(|group| &group.batch.fits).last().map_or(0.0, |fit| fit.alpha_max);
    let grid =
        AutomaticGrid { alpha_max, n_rows: source.n_rows, n_terms: source.n_terms(), max_terms };
    let mut alphas = grid.alphas();
    for count in grid.stops() {
        runtime::expect_steps(count.max(100) * (source.n_folds() + 1));
        runtime::map(&mut groups, |group| group.advance(source, job, &alphas[..count]))?;
        if is_complete(&grid, groups.iter().flat_map(|group| &group.tracks).map(|pair| &pair.0)) {
            alphas.truncate(count);
            break;
        }
    }
    Ok((grid, alphas, groups.into_iter().flat_map(Group::finish).collect()))
}

pub fn fit_paths<'a>(source: &'a Source<'a>, job: &Job<'a>) -> Result<Outcome> {
    let (n_folds, (low, high)) = (source.n_folds(), job.options.bounds.unzip());
    let mut by_term = job
        .fold_factors
        .iter()
        .copied()
        .chain([job.options.factors, low, high].into_iter().flatten());
    ensure(
        by_term.all(|values| values.len() == source.n_terms()),
        "each term needs a factor and bounds",
    )?;
    if let Coupling::Groups(groups) = job.options.coupling {
        ensure(groups.labels().len() == source.n_terms(), "each term needs a group")?;
    }
    ensure([0, n_folds].contains(&job.fold_factors.len()), "each fold needs its factors")?;
    let (alphas, mut folds) = match job.grid {
        Grid::Given(ref alphas) => {
            let is_valid = alphas.is_sorted_by(|a, b| a >= b)
                && alphas.iter().all(|a| (0.0..1e140).contains(a));
            ensure(is_valid, "alphas must fall, and lie between 0 and 1e140")?;
            (alphas.clone(), solve_given(source, job, 0..n_folds + 1, alphas)?)
        }
        Grid::Automatic { max_terms } => solve_steered(source, job, max_terms)?,
    };
    let Track { solutions: path, deviations, .. } = folds.pop().expect("all rows are a sample");
    Ok(Outcome { alphas, path, deviations, folds })
}

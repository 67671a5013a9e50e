//! Runs the stepwise search on every sample, as far as the choice of size needs it.

use super::space::Space;
use super::stepwise::Stepwise;
use crate::data::{Sample, Scorer, Solution, Source, predictors, score};
use crate::select::{Curve, Outcome, Track, argmin};
use crate::{Result, runtime};

/// An automatic search goes this far, and a quarter of its size, past the best model.
const STEPS_PAST_MINIMUM: usize = 15;
/// A search from moments costs so little that it goes at least this far, in case of a deeper minimum.
const CHEAP_SIZE: usize = 100;

pub struct Search<'a> {
    pub kept: &'a [usize],
    /// Whether terms may be dropped too.
    pub exchanges: bool,
    pub max_size: usize,
    /// What a criterion adds to `n log(MSE)` at each size, if one is to choose. With folds, they do.
    pub costs: Option<&'a [f64]>,
}

/// The model of each size from 0, which stands in for alpha, and each fold's held-out losses.
pub fn stepwise_paths(sources: &[Source], search: &Search) -> Result<Outcome> {
    let samples = Sample::all(sources);
    let mut runs = Vec::new();
    for samples in samples.chunk_by(|a, b| std::ptr::eq(a.source, b.source)) {
        let own: Vec<usize> = samples.iter().map(|sample| sample.own).collect();
        let space = Space::new(samples[0].source, &own)?;
        runs.push((Stepwise::new(&space, search.kept, search.exchanges)?, space, samples));
    }
    let source = samples[samples.len() - 1].source;
    let least = if source.cells.is_empty() { 0 } else { CHEAP_SIZE };
    let mut scorers: Vec<Scorer> =
        samples.iter().map(|sample| Scorer::new(sample.own, None)).collect();
    let mut tracks: Vec<Track> = samples.iter().map(|_| Track::default()).collect();
    let (mut count, mut best) = (0, 0);
    loop {
        let wanted = (best + best / 4 + STEPS_PAST_MINIMUM).max(least).min(search.max_size) + 1;
        for (searches, space, samples) in &mut runs {
            for (sample, models) in samples.iter().zip(searches.advance(space, wanted)?) {
                tracks[sample.number].solutions.extend(models);
            }
        }
        let (all_rows, folds) = tracks.split_last_mut().expect("all rows are a sample");
        let sizes = std::mem::replace(&mut count, all_rows.solutions.len())..count;
        // A fold that has run out of independent terms stays at its largest model.
        let at_sizes = |own: &Track| {
            Vec::from_iter(
                sizes.clone().map(|k| own.solutions[k.min(own.solutions.len() - 1)].clone()),
            )
        };
        let models: Vec<Vec<Solution>> = folds.iter().map(at_sizes).collect();
        let mut each = scorers
            .iter_mut()
            .zip(&models)
            .map(|(scorer, own)| (scorer, predictors(own, source.n_terms)));
        let mut losses = Vec::new();
        for (_, _, samples) in &runs {
            let mut own: Vec<_> = each.by_ref().take(samples.len()).collect();
            losses.extend(score(samples[0].source, &mut own)?);
        }
        for ((fold, losses), scorer) in folds.iter_mut().zip(losses).zip(&scorers) {
            fold.losses.extend(losses);
            (fold.kkt, fold.weight) = (vec![0.0; count], scorer.weight);
        }
        runtime::finish_steps(sizes.len());
        let criterion =
            |(own, cost): (&Solution, &f64)| source.n_rows as f64 * own.loss.ln() + cost;
        best = match search.costs {
            _ if !folds.is_empty() => argmin(&Curve(folds.iter().collect()).means(count)),
            Some(costs) => {
                argmin(&all_rows.solutions.iter().zip(costs).map(criterion).collect::<Vec<_>>())
            }
            None => count,
        };
        if count < wanted || count > search.max_size || count > best + best / 4 + STEPS_PAST_MINIMUM
        {
            break;
        }
    }
    let all_rows = tracks.pop().expect("all rows are a sample");
    tracks.iter_mut().for_each(|fold| fold.solutions.clear());
    Ok(Outcome { alphas: (0..count).map(|size| size as f64).collect(), folds: tracks, all_rows })
}

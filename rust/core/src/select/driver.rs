//! Runs the paths on all rows and on each fold, in parallel batches.

use super::batch::Batch;
use super::grid::{AutomaticGrid, Curve, Verdict, promising};
use super::{Grid, Job, Outcome, Track};
use crate::data::{InMemory, Sample, Source};
use crate::error::ensure;
use crate::penalty::Ties;
use crate::solver::Settings;
use crate::{Result, runtime};

/// With more folds than this, they are not all kept in memory to steer an automatic grid.
const MOST_FOLDS_IN_STEP: usize = 32;
/// Scouts hold out at least so many rows between them, and are this accurate.
const SCOUTS_ROWS: usize = 400;
const SCOUTS_TOLERANCE: f64 = 0.05;
/// They stop once their training loss is this share of the least held-out loss.
const SCOUTS_SATURATION: f64 = 0.01;

/// The last source has the sample of all rows. Folds that learn their own terms have one each.
pub fn fit_paths<'a>(sources: &'a [Source<'a>], job: &Job<'a>) -> Result<Outcome> {
    let samples = Sample::all(sources);
    validate(&samples, job)?;
    let (alphas, mut folds) = match job.grid {
        Grid::Given(alphas) => (alphas.to_vec(), solve_given(&samples, job, alphas)?),
        Grid::Automatic { max_terms, n_unlisted } => {
            solve_steered(&samples, job, (max_terms, n_unlisted))?
        }
    };
    let all_rows = folds.pop().expect("all rows are a sample");
    Ok(Outcome { alphas, folds, all_rows })
}

fn validate(samples: &[Sample], job: &Job) -> Result<()> {
    let (source, (low, high)) = (samples[0].source, job.options.bounds.unzip());
    let n_coefs = source.n_terms * source.loss.n_outputs();
    let by_term = [job.options.factors, job.options.ridge_factors, low, high].into_iter().flatten();
    let has_all = by_term.chain(job.fold_factors.iter().copied()).all(|own| own.len() == n_coefs);
    let has_groups = !matches!(job.penalty.ties(), Ties::Groups(own) if own.n_terms() != n_coefs);
    let has_numbers = job.options.neighbourhoods.is_none_or(|own| own.len() == source.n_terms);
    ensure(has_all && has_groups && has_numbers, "each term needs a factor, bounds and a group")?;
    ensure(
        [0, samples.len() - 1].contains(&job.fold_factors.len()),
        "each fold needs its factors",
    )?;
    let Grid::Given(alphas) = job.grid else { return Ok(()) };
    let is_valid =
        alphas.is_sorted_by(|a, b| a >= b) && alphas.iter().all(|a| (0.0..1e140).contains(a));
    ensure(is_valid, "alphas must fall, and lie between 0 and 1e140")
}

/// Fails at once unless there is room for `n_batches` of the samples' batches.
fn require_room(samples: &[Sample], n_batches: usize) -> Result<()> {
    let count = Batch::split(samples).take(n_batches).map(<[Sample]>::len).sum();
    let source =
        samples.first().map(|sample| sample.source).filter(|source| source.cells.is_empty());
    source
        .and_then(|source| source.blocks.resident())
        .map_or(Ok(()), |block| InMemory::require_room(block, count))
}

/// Only as many batches as there are threads are in memory at a time.
fn solve_given<'a>(samples: &[Sample<'a>], job: &Job<'a>, alphas: &[f64]) -> Result<Vec<Track>> {
    runtime::expect_steps(alphas.len() * samples.len());
    require_room(samples, runtime::n_threads())?;
    let tracks = runtime::map(Batch::split(samples), |samples| {
        let mut batch = Batch::new(samples, job)?;
        batch.advance(alphas)?;
        batch.finish(alphas.len())
    })?;
    Ok(tracks.into_iter().flatten().collect())
}

fn start<'a>(samples: &[Sample<'a>], job: &Job<'a>) -> Result<Vec<Batch<'a>>> {
    require_room(samples, usize::MAX)?;
    runtime::map(Batch::split(samples), |samples| Batch::new(samples, job))
}

fn tracks<'b>(batches: &'b [Batch]) -> Vec<&'b Track> {
    batches.iter().flat_map(|batch| &batch.tracks).collect()
}

/// The last few folds steer the grid, and the others follow. If all together would have gone on,
/// the grid runs to the end of the path on all rows instead.
fn solve_steered<'a>(
    samples: &[Sample<'a>],
    job: &Job<'a>,
    sizes: (usize, usize),
) -> Result<(Vec<f64>, Vec<Track>)> {
    let n_folds = samples.len() - 1;
    let mut n_following = n_folds.saturating_sub(MOST_FOLDS_IN_STEP);
    loop {
        let (following, steering) = samples.split_at(n_following);
        let (grid, alphas, steered) = solve_automatic(steering, job, sizes)?;
        let mut tracks = solve_given(following, job, &alphas)?;
        tracks.extend(steered);
        let is_final = [0, n_folds].contains(&n_following);
        if is_final
            || next_goal(&grid, samples, job, &alphas, tracks.iter().collect(), f64::INFINITY)?
                .is_none()
        {
            return Ok((alphas, tracks));
        }
        n_following = n_folds;
    }
}

/// Moves the samples, the last of which is all rows, down the grid together until it ends.
fn solve_automatic<'a>(
    samples: &[Sample<'a>],
    job: &Job<'a>,
    (max_terms, n_unlisted): (usize, usize),
) -> Result<(AutomaticGrid, Vec<f64>, Vec<Track>)> {
    let (mut batches, source) = (start(samples, job)?, samples[samples.len() - 1].source);
    let grid = AutomaticGrid {
        alpha_max: batches.last().map_or(0.0, Batch::alpha_max),
        n_rows: source.n_rows,
        n_terms: source.n_terms + n_unlisted,
        is_shortlist: n_unlisted > 0,
        max_terms,
        is_convex: job.penalty.shape().is_convex(),
        is_quadratic: source.loss.is_quadratic(),
        has_near_copies: job.options.neighbourhoods.is_some(),
    };
    let (mut alphas, mut n_solved, mut goal) = (grid.alphas(), 0, f64::INFINITY);
    for stride in runtime::pieces(alphas.len(), grid.stride()) {
        if stride.end > n_solved {
            let next = &alphas
                [n_solved..alphas.len().min(n_solved + source.alphas_at_once(grid.stride()))];
            n_solved += next.len();
            runtime::expect_steps(n_solved.max(100) * samples.len());
            runtime::map(&mut batches, |batch| batch.advance(next))?;
        }
        let Some(next) =
            next_goal(&grid, samples, job, &alphas[..stride.end], tracks(&batches), goal)?
        else {
            alphas.truncate(stride.end);
            break;
        };
        goal = next;
    }
    let tracks = runtime::map(batches, |batch| batch.finish(alphas.len()))?;
    Ok((grid, alphas, tracks.into_iter().flatten().collect()))
}

/// The alpha that the grid must at least go on to, or `None` if it ends at the last of `alphas`.
fn next_goal<'a>(
    grid: &AutomaticGrid,
    samples: &[Sample<'a>],
    job: &Job<'a>,
    alphas: &[f64],
    mut tracks: Vec<&Track>,
    goal: f64,
) -> Result<Option<f64>> {
    let all_rows = tracks.pop().expect("all rows are a sample");
    let (best, tail) = match grid.judge(alphas, all_rows, &Curve(tracks.clone()), goal) {
        Verdict::Continue => return Ok(Some(goal)),
        Verdict::Complete => return Ok(None),
        Verdict::Scout(best, tail) => (best, tail),
    };
    // The last folds are the largest windows in time.
    let n_scouts = (SCOUTS_ROWS * tracks.len()).div_ceil(grid.n_rows).max(2).min(tracks.len());
    let scouts = tracks.len() - n_scouts..tracks.len();
    let known = Curve(tracks[scouts.clone()].to_vec()).means(alphas.len()).split_off(best);
    let scouted = scout(&samples[scouts], job, &tail, known[0])?;
    Ok(promising(&known, &scouted).map(|place| tail[place]))
}

/// The rough held-out loss of some folds at each alpha, as far as they are not saturated.
fn scout<'a>(
    samples: &[Sample<'a>],
    job: &Job<'a>,
    alphas: &[f64],
    least: f64,
) -> Result<Vec<f64>> {
    let tolerance = job.settings.tolerance.max(SCOUTS_TOLERANCE);
    let job =
        &Job { settings: Settings { tolerance, ..job.settings }, keep_folds: false, ..job.clone() };
    let mut losses = Vec::new();
    if samples.len() > MOST_FOLDS_IN_STEP {
        return Ok(Curve(solve_given(samples, job, alphas)?.iter().collect()).means(alphas.len()));
    }
    let mut batches = start(samples, job)?;
    for next in alphas.chunks(samples[0].source.alphas_at_once(1)) {
        runtime::map(&mut batches, |batch| batch.advance(next))?;
        let curve = Curve(tracks(&batches));
        losses = curve.means(losses.len() + next.len());
        if curve.summarise(|fold| fold.training_losses[losses.len() - 1]).0
            < SCOUTS_SATURATION * least
        {
            break;
        }
    }
    Ok(losses)
}

//! Fits the terms that are in at any alpha, and finds out whether that fit exists.
//!
//! If unpenalised terms separate the rows, the loss falls for ever along some direction. Each gain
//! in accuracy then moves the coefficients a further step along it, where a fit that exists would
//! have stopped moving.

use super::Settings;
use super::working_set::WorkingSet;
use crate::Result;
use crate::data::{Data, Solution};
use crate::linalg::vector::largest;
use crate::penalty::{Penalty, TermOptions, TermPenalty, Ties, Tolerance};

/// Holds every penalised coefficient where its bounds put it.
const ENDLESS_ALPHA: f64 = 1e150;
/// The two accuracies that are compared, as shares of the spread.
const ACCURACIES: [f64; 2] = [1e-5, 1e-8];
/// How many times the step between them the loss is probed at, on each side.
const PROBE: f64 = 3.0;

pub struct Separation {
    /// The terms along which the loss falls for ever. With none, it is the intercept.
    pub terms: Vec<usize>,
    /// A step along them that changes the linear predictor of a separated row by more than 1.
    pub direction: Solution,
}

pub(super) async fn fit<'a, D: Data>(
    data: &mut D,
    penalty: &'a dyn Penalty,
    options: TermOptions<'a>,
    settings: Settings,
) -> Result<(WorkingSet<'a, D>, Option<Separation>)> {
    let (sample, share) = (data.standardisation(), settings.tolerance);
    let (spread, shape) = (sample.spread, penalty.shape());
    let curvature = match shape {
        _ if sample.is_quadratic => 1.0,
        crate::penalty::Shape::Bridge { .. } => sample.curvature,
        _ => f64::INFINITY,
    };
    let finest =
        Tolerance::absolute(share, share * Tolerance::new(share, spread, spread, 1.0).floor)
            .beyond(sample.rounding);
    let inverse_scales = sample.inverse_scales.clone();
    let n_sharing = if sample.is_quadratic { sample.intercepts.len() } else { 1 };
    let penalty =
        TermPenalty { penalty, options, inverse_scales, curvature, tolerance: finest, n_sharing };
    let n_intercepts = if sample.fits_intercepts { sample.intercepts.len() } else { 0 };
    let mut start = sample.intercepts[..n_intercepts].to_vec();
    let mut terms: Vec<usize> = (penalty.n_terms()..).take(n_intercepts).collect();
    terms.extend(always_in(&penalty));
    let mut set = WorkingSet::new(penalty, ENDLESS_ALPHA, settings.max_iterations);
    set.admit(data, &terms).await?;
    start.extend(set.coordinates[n_intercepts..].iter().map(|own| own.confine(0.0)));
    set.move_to(data, start).await?;

    let has_free_terms = set.coordinates[n_intercepts..].iter().any(|own| own.factor == 0.0);
    let mut separation = None;
    if let Some(intercepts) = data.standardisation().endless_intercepts.clone() {
        let direction = Solution { intercepts, ..Solution::default() };
        separation = Some(Separation { terms: Vec::new(), direction });
    } else if has_free_terms && data.standardisation().may_separate {
        separation = find_separation(&mut set, data).await?;
    }
    // The classes that are there still have a fit.
    if separation.as_ref().is_none_or(|own| own.terms.is_empty() && n_intercepts > 1) {
        set.penalty.tolerance = finest;
        set.set_tolerances();
        set.solve(data, false).await?;
    }
    Ok((set, separation))
}

/// The penalised terms that can never be left out, and then the unpenalised ones.
fn always_in(penalty: &TermPenalty) -> Vec<usize> {
    let (options, is_tied) = (penalty.options, matches!(penalty.penalty.ties(), Ties::All));
    if options.factors.is_none() && options.bounds.is_none() && !is_tied {
        return Vec::new();
    }
    let usable = || (0..penalty.n_terms()).filter(|&term| penalty.inverse_scales[term] > 0.0);
    let is_forced = |&term: &usize| {
        penalty.is_penalised(term) && (is_tied || penalty.coordinate(term).confine(0.0) != 0.0)
    };
    let mut terms = penalty.with_companions(usable().filter(is_forced).collect());
    terms.extend(usable().filter(|&term| penalty.coordinate(term).factor == 0.0));
    terms
}

async fn find_separation<D: Data>(
    set: &mut WorkingSet<'_, D>,
    data: &mut D,
) -> Result<Option<Separation>> {
    let (spread, unit) = (data.standardisation().spread, data.standardisation().loss_unit());
    let mut step = Vec::new();
    for accuracy in ACCURACIES {
        step.clone_from(&set.coefs);
        set.penalty.tolerance = Tolerance::absolute(set.penalty.tolerance.share, accuracy * spread);
        set.set_tolerances();
        set.solve(data, false).await?;
    }
    for ((step, coef), own) in step.iter_mut().zip(&set.coefs).zip(&set.coordinates) {
        let is_free = own.confine(f64::INFINITY.copysign(coef - *step)).is_infinite();
        *step = if is_free { coef - *step } else { 0.0 };
    }
    if largest(&step) < 1e-4 {
        return Ok(None);
    }
    let mut rises = Vec::new();
    for length in [PROBE, -PROBE, 0.0] {
        let probe: Vec<f64> =
            set.coefs.iter().zip(&step).map(|(coef, step)| coef + length * step).collect();
        rises.push(data.move_to(&probe).await? - set.loss);
    }
    let (ahead, behind) = (rises[0], rises[1]);
    if !(behind > 1e-8 * unit && ahead < (1e-4 * behind).min(1e-6 * unit)) {
        return Ok(None);
    }
    let leads = set.coordinates.iter().zip(&step).filter(|(own, change)| {
        own.term < set.penalty.n_terms() && change.abs() > 1e-3 * largest(&step)
    });
    let terms = leads.map(|(own, _)| own.term).collect();
    Ok(Some(Separation { terms, direction: set.in_own_units(data, &step) }))
}

//! Every solution, on all rows and on each fold, meets optimality conditions that are worked out
//! here from the stored columns, with none of the solver's code.

use fastrand::Rng;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestCaseResult;
use riata_core::block::{Block, Split};
use riata_core::data::{Solution, Source};
use riata_core::loss;
use riata_core::penalty::{Shape, TermOptions};
use riata_core::select::{Grid, Job, fit_paths};
use riata_core::solver::Settings;

use crate::designs::{Recipe, noise, recipes};
use crate::dot;

const TOLERANCE: f64 = 1e-4;
/// As a share of the response's size, on the scale of a standardised term.
const FAINT_PENALTY: f64 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Squared,
    Logistic,
    Poisson,
}

#[derive(Clone, Copy, Debug)]
struct Options {
    family: Family,
    shape: Shape,
    /// 0 is no intercept, 1 is an intercept, and more are fixed effects.
    n_levels: usize,
    n_folds: usize,
    standardize: bool,
    weighted: bool,
    has_factors: bool,
    has_bounds: bool,
    automatic_grid: bool,
}

fn options() -> impl Strategy<Value = Options> {
    let net = || select(&[1.0, 0.5, 0.0]).prop_map(|l1_ratio| Shape::ElasticNet { l1_ratio });
    let concave = select(&[Shape::Mcp { gamma: 3.0 }, Shape::Scad { gamma: 3.7 }]);
    let model = prop_oneof![
        2 => (Just(Family::Squared), prop_oneof![Just(Shape::LASSO), net(), concave], 0..4_usize),
        1 => (select(&[Family::Logistic, Family::Poisson]), net(), 0..2_usize),
    ];
    (model, select(&[0, 2, 3, 10]), any::<[bool; 5]>()).prop_map(|(model, n_folds, switches)| {
        let (family, shape, n_levels) = model;
        let [standardize, weighted, has_factors, has_bounds, automatic_grid] = switches;
        Options {
            family,
            shape,
            n_levels,
            n_folds,
            standardize,
            weighted,
            has_factors,
            has_bounds,
            automatic_grid,
        }
    })
}

struct Problem<'a> {
    options: Options,
    columns: &'a [Vec<f64>],
    y: Vec<f64>,
    weights: Vec<f64>,
    factors: Vec<f64>,
    bounds: (Vec<f64>, Vec<f64>),
}

impl<'a> Problem<'a> {
    fn draw(options: Options, columns: &'a [Vec<f64>], rng: &mut Rng) -> Self {
        let mut y = noise(columns[0].len(), rng);
        for _ in 0..rng.usize(..6) {
            let column = &columns[rng.usize(..columns.len())];
            let size = column.iter().fold(f64::MIN_POSITIVE, |most, z| z.abs().max(most));
            y.iter_mut().zip(column).for_each(|(y, z)| *y += 3.0 * z / size);
        }
        let mut weights: Vec<f64> = y.iter().map(|_| (3.0 * rng.f64() - 0.5).max(0.0)).collect();
        // With these four rows, every training fold has weight on two different outcomes.
        y[..4].copy_from_slice(&[-1.0, -1.0, 1.0, 1.0]);
        weights[..if options.weighted { 4 } else { y.len() }].fill(1.0);
        match options.family {
            Family::Squared => {}
            Family::Logistic => y.iter_mut().for_each(|y| *y = f64::from(*y > 0.0)),
            Family::Poisson => y.iter_mut().for_each(|y| *y = y.max(0.0).round()),
        }

        // An unpenalised term could separate the outcomes of a GLM, which then has no optimum.
        let least = if options.family == Family::Squared { 0.0 } else { 0.1 };
        let factor = |_| match rng.u8(..20) {
            _ if !options.has_factors => 1.0,
            0 => least,
            1 => f64::INFINITY,
            _ => 0.5 + 1.5 * rng.f64(),
        };
        let factors = columns.iter().map(factor).collect();
        let mut limits = |sign: f64| -> Vec<f64> {
            let sizes = &[f64::INFINITY, 0.0, 0.2][..if options.has_bounds { 3 } else { 1 }];
            columns.iter().map(|_| sign * sizes[rng.usize(..sizes.len())]).collect()
        };
        Self { options, columns, y, weights, factors, bounds: (limits(-1.0), limits(1.0)) }
    }

    /// `values`, less their weighted mean within each level.
    fn centred(&self, values: &[f64], weights: &[f64]) -> Vec<f64> {
        let (mut out, n_levels) = (values.to_vec(), self.options.n_levels);
        for level in 0..n_levels {
            let rows = || (level..values.len()).step_by(n_levels);
            let total = rows().map(|i| weights[i]).sum::<f64>().max(f64::MIN_POSITIVE);
            let mean = rows().map(|i| weights[i] * values[i]).sum::<f64>() / total;
            rows().for_each(|i| out[i] -= mean);
        }
        out
    }

    /// The residuals, and the size of the numbers that were added up to give them.
    fn residuals(&self, solution: &Solution) -> (Vec<f64>, f64) {
        let (mut predictor, mut size) = (vec![solution.intercepts[0]; self.y.len()], 0.0);
        for (&term, coef) in solution.terms.iter().zip(&solution.coefs) {
            predictor.iter_mut().zip(&self.columns[term]).for_each(|(eta, z)| *eta += coef * z);
            size += self.columns[term].iter().fold(0.0, |most, z| (coef * z).abs().max(most));
        }
        let mean = |eta: f64| match self.options.family {
            Family::Squared => eta,
            Family::Logistic => 1.0 / (1.0 + (-eta).exp()),
            // A row with no weight may be far outside the range of the others.
            Family::Poisson => eta.min(300.0).exp(),
        };
        (self.y.iter().zip(predictor).map(|(y, eta)| y - mean(eta)).collect(), size)
    }

    fn check(&self, weights: &[f64], alphas: &[f64], path: &[Solution]) -> TestCaseResult {
        prop_assert_eq!(path.len(), alphas.len());
        let total: f64 = weights.iter().sum();
        let weigh = |values: &[f64]| -> Vec<f64> {
            values.iter().zip(weights).map(|(value, weight)| value * weight / total).collect()
        };
        let norm = |values: &[f64]| dot(&weigh(values), values).sqrt();
        let centred: Vec<_> = self.columns.iter().map(|z| self.centred(z, weights)).collect();
        let deviations: Vec<f64> = centred.iter().map(|z| norm(z)).collect();
        let is_constant = |term: usize| deviations[term] <= 1e-13 * norm(&self.columns[term]);
        let is_out: Vec<bool> =
            (0..centred.len()).map(|j| is_constant(j) || self.factors[j].is_infinite()).collect();
        let unit =
            |term: usize| if self.options.standardize { 1.0 } else { 1.0 / deviations[term] };
        let least_unit = (0..centred.len()).map(unit).fold(f64::INFINITY, f64::min);
        // No gradient of the null model is larger.
        let spread = norm(&self.y).max(1.0);
        // The tolerance is a share of the gradient at which a term enters. A ridge penalty has
        // none, and takes a thousandth of the null model's gradient.
        let is_ridge = self.options.shape == Shape::ElasticNet { l1_ratio: 0.0 };
        let slack =
            |entry: f64| TOLERANCE * if is_ridge { 1e-3 * spread } else { entry.min(spread) };

        for (&alpha, solution) in alphas.iter().zip(path) {
            if solution.kkt > TOLERANCE {
                // The solver has said that it failed. It may, where rounding rivals the penalty.
                let is_faint = alpha * least_unit <= FAINT_PENALTY * spread;
                prop_assert!(is_faint, "kkt is {} at alpha {alpha}", solution.kkt);
                continue;
            }
            let (residuals, size) = self.residuals(solution);
            let (residuals, rounding) = (weigh(&residuals), 1e-9 * spread + 1e-13 * size);
            let mean: f64 = residuals.iter().sum();
            let allowed = slack(alpha) + rounding;
            prop_assert!(
                self.options.n_levels != 1 || mean.abs() <= allowed,
                "mean residual {mean}"
            );

            let mut coefs = vec![0.0; centred.len()];
            solution.terms.iter().zip(&solution.coefs).for_each(|(&term, &c)| coefs[term] = c);
            for (term, &coef) in coefs.iter().enumerate() {
                if is_out[term] {
                    prop_assert_eq!(coef, 0.0, "term {} is constant or left out", term);
                    continue;
                }
                let (low, high) = (self.bounds.0[term], self.bounds.1[term]);
                prop_assert!((low * (1.0 + 1e-14)..=high * (1.0 + 1e-14)).contains(&coef));
                // Slopes are with respect to the coefficient of the standardised term.
                let (deviation, factor, unit) = (deviations[term], self.factors[term], unit(term));
                let gradient = dot(&centred[term], &residuals) / deviation;
                let t = unit * deviation * coef.abs();
                let slope = unit * penalty_slope(self.options.shape, alpha * factor, t);
                let gain_up = gradient - if coef < 0.0 { -slope } else { slope };
                let gain_down = -gradient - if coef > 0.0 { -slope } else { slope };
                let violation = f64::max(
                    if coef < high * (1.0 - 1e-14) { gain_up } else { 0.0 },
                    if coef > low * (1.0 - 1e-14) { gain_down } else { 0.0 },
                );
                let strength = alpha * if factor > 0.0 { factor.min(1.0) } else { 1.0 };
                let allowed = slack(strength * unit) + rounding;
                prop_assert!(
                    violation <= allowed,
                    "term {term} at alpha {alpha}: coefficient {coef}, deviation {deviation}, \
                     factor {factor}, violation {violation}, allowed {allowed}"
                );
            }
        }
        Ok(())
    }
}

fn penalty_slope(shape: Shape, strength: f64, t: f64) -> f64 {
    match shape {
        Shape::ElasticNet { l1_ratio } => strength * (l1_ratio + (1.0 - l1_ratio) * t),
        Shape::Mcp { gamma } => (strength - t / gamma).max(0.0),
        Shape::Scad { gamma } => ((gamma * strength - t) / (gamma - 1.0)).clamp(0.0, strength),
        _ => unreachable!("no other shape is drawn"),
    }
}

fn check_paths(recipe: &Recipe, options: Options) -> TestCaseResult {
    let rng = &mut Rng::with_seed(recipe.seed);
    let (storage, n_rows) = (recipe.build(rng), recipe.n_rows as u32);
    let problem = Problem::draw(options, &storage.columns, rng);
    let n_folds = options.n_folds.min(recipe.n_rows);
    let folds: Vec<Vec<u32>> =
        (0..n_folds as u32).map(|fold| (fold..n_rows).step_by(n_folds).collect()).collect();
    let levels: Vec<u32> = (0..n_rows).map(|row| row % options.n_levels.max(1) as u32).collect();
    let (design, factors) = (storage.design(), [&levels[..]]);
    let name = format!("{:?}", options.family).to_lowercase();
    let loss = loss::named(&name, if name == "squared" { &[1.0] } else { &[] })?;
    let splits: Vec<Split> = folds.iter().map(|test| Split { test, train: None }).collect();
    let mut block = Block::new(&design, &*loss, &problem.y, &problem.weights);
    block.splits = &splits;
    if options.n_levels > 1 {
        (block.levels, block.n_levels) = (&factors, options.n_levels);
    }
    let (intercept, folds_merge) = (options.n_levels > 0, options.n_levels < 2);
    let source = Source { intercept, folds_merge, ..Source::of(&block) };
    let job = Job {
        settings: Settings { tolerance: TOLERANCE, ..Settings::default() },
        grid: if options.automatic_grid {
            Grid::Automatic { max_terms: usize::MAX, n_unlisted: 0 }
        } else {
            Grid::Given(&[1.0, 0.3, 0.25, 0.01])
        },
        options: TermOptions {
            neighbourhoods: None,
            ridge_factors: None,
            factors: options.has_factors.then_some(&problem.factors),
            bounds: options.has_bounds.then_some((&problem.bounds.0, &problem.bounds.1)),
            standardize: options.standardize,
        },
        keep_folds: true,
        ..Job::new(&options.shape)
    };
    let cells = if source.prefers_moments() { source.read_cells(None)? } else { Vec::new() };
    let outcome = fit_paths(&[Source { cells: cells.into(), ..source }], &job)?;

    problem.check(&problem.weights, &outcome.alphas, &outcome.all_rows.solutions)?;
    prop_assert_eq!(outcome.folds.len(), folds.len());
    for (fold, held_out) in outcome.folds.iter().zip(&folds) {
        let mut weights = problem.weights.clone();
        held_out.iter().for_each(|&row| weights[row as usize] = 0.0);
        problem.check(&weights, &outcome.alphas, &fold.solutions)?;
    }
    Ok(())
}

/// Draws that have found a fault: level means left by rounding, and a null model that diverged.
#[test]
fn regressions() -> TestCaseResult {
    let recipe = |n_sparse, density, n_terms, seed| Recipe {
        n_rows: 5,
        blocks: Vec::new(),
        n_sparse,
        density,
        degree: 2,
        n_terms,
        degenerate: 0.8,
        seed,
    };
    let fixed_effects = Options {
        family: Family::Squared,
        shape: Shape::LASSO,
        n_levels: 3,
        n_folds: 0,
        standardize: true,
        weighted: true,
        has_factors: false,
        has_bounds: true,
        automatic_grid: true,
    };
    check_paths(&recipe(1, 0.3, 132, 1060001503866395113), fixed_effects)?;
    let many_unpenalised = Options {
        family: Family::Squared,
        shape: Shape::Mcp { gamma: 3.0 },
        n_levels: 1,
        n_folds: 3,
        standardize: false,
        weighted: false,
        has_factors: true,
        has_bounds: false,
        automatic_grid: false,
    };
    check_paths(&recipe(11, 1.0, 99, 16407440728876797727), many_unpenalised)
}

proptest! {
    #![proptest_config(crate::config())]

    #[test]
    fn every_solution_is_optimal(recipe in recipes(100, 150), options in options()) {
        check_paths(&recipe, options)?;
    }
}

//! Paths and cross-validation.

use numpy::PyArray1;
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use riata_core::data::{Solution, predictors};
use riata_core::penalty::{Fused, Groups, Penalty, Shape, TermOptions};
use riata_core::select::{self, Grid, Job, Outcome};
use riata_core::solver::Settings;

use crate::arrays::{Given, Matrix, Vector, matrix, optional};
use crate::source::{Source, run};

/// About the least work in a path, in passes over the design.
const PASSES_IN_PATH: usize = 16;

/// `riata.penalties.Penalty`.
#[derive(FromPyObject)]
struct PenaltyName<'py> {
    name: String,
    parameters: Vec<f64>,
    groups: Option<Given<'py, u32>>,
}

impl PenaltyName<'_> {
    fn penalty(&self, n_terms: usize) -> PyResult<Box<dyn Penalty>> {
        Ok(match (self.name.as_str(), &self.parameters[..], optional(&self.groups)?) {
            ("elastic net", &[l1_ratio], _) => Box::new(Shape::ElasticNet { l1_ratio }),
            ("lava", &[ridge], _) => Box::new(Shape::Lava { ridge }),
            ("MCP", &[gamma], _) => Box::new(Shape::Mcp { gamma }),
            ("SCAD", &[gamma], _) => Box::new(Shape::Scad { gamma }),
            ("bridge", &[q], _) => Box::new(Shape::Bridge { q }),
            ("fused", &[l1_ratio], _) => Box::new(Fused { l1_ratio, n_terms }),
            ("group", [], Some(labels)) => Box::new(Groups::new(labels)),
            (name, ..) => {
                return Err(PyValueError::new_err(format!("unknown to the engine: {name}")));
            }
        })
    }
}

/// `riata.solvers.Request`.
#[derive(FromPyObject)]
pub struct Request<'py> {
    penalty: PenaltyName<'py>,
    square_root: bool,
    standardize: bool,
    post: bool,
    tol: f64,
    max_iter: usize,
    alphas: Option<Given<'py>>,
    max_terms: Option<usize>,
    n_unlisted: usize,
    factors: Option<Given<'py>>,
    ridge_factors: Option<Given<'py>>,
    bounds: Option<(Given<'py>, Given<'py>)>,
    fold_factors: Vec<Given<'py>>,
    neighbourhoods: Option<Given<'py, u32>>,
    keep_folds: bool,
    progress: Option<Py<PyAny>>,
}

#[pyfunction]
pub fn fit_paths<'py>(
    py: Python<'py>,
    sources: Vec<Bound<Source>>,
    n_samples: usize,
    request: Request,
) -> PyResult<Bound<'py, PyDict>> {
    let Request {
        square_root,
        standardize,
        post,
        keep_folds,
        tol: tolerance,
        max_iter: max_iterations,
        ..
    } = request;
    let penalty = request.penalty.penalty(sources[0].get().n_terms())?;
    let fold_factors = request.fold_factors.iter();
    let fold_factors = fold_factors.map(Given::as_slice).collect::<Result<Vec<_>, _>>()?;
    let bounds = match &request.bounds {
        Some((low, high)) => Some((low.as_slice()?, high.as_slice()?)),
        None => None,
    };
    let (factors, neighbourhoods) =
        (optional(&request.factors)?, optional(&request.neighbourhoods)?);
    let ridge_factors = optional(&request.ridge_factors)?;
    let options = TermOptions { factors, ridge_factors, bounds, standardize, neighbourhoods };
    let max_terms = request.max_terms.unwrap_or(usize::MAX);
    let automatic = Grid::Automatic { max_terms, n_unlisted: request.n_unlisted };
    let grid = optional(&request.alphas)?.map_or(automatic, Grid::Given);
    let settings = Settings { square_root, post, tolerance, max_iterations };
    let work = (PASSES_IN_PATH * n_samples, request.progress.as_ref());
    let outcome = run(py, &Vec::from_iter(sources.iter().map(Bound::get)), work, |sources| {
        let (penalty, fold_factors) = (&*penalty, &fold_factors[..]);
        let job = Job { penalty, options, fold_factors, settings, grid, keep_folds };
        select::fit_paths(&sources, &job)
    })?;
    let answer = report(py, &outcome)?;
    let paths: Vec<_> = outcome.folds.into_iter().map(|fold| fold.solutions).collect();
    answer.set_item("folds", (keep_folds && !paths.is_empty()).then_some(FoldPaths(paths)))?;
    Ok(answer)
}

/// The folds' solutions, of which Python will seldom want more than those at one alpha.
#[pyclass(frozen, module = "riata._core")]
pub struct FoldPaths(Vec<Vec<Solution>>);

#[pymethods]
impl FoldPaths {
    fn at<'py>(&self, py: Python<'py>, index: usize, n_terms: usize) -> PyResult<Predictors<'py>> {
        let solutions: Option<Vec<_>> = self.0.iter().map(|own| own.get(index).cloned()).collect();
        as_arrays(py, &solutions.ok_or(PyIndexError::new_err("no such alpha"))?, n_terms)
    }

    fn of<'py>(&self, py: Python<'py>, fold: usize, n_terms: usize) -> PyResult<Predictors<'py>> {
        as_arrays(py, self.0.get(fold).ok_or(PyIndexError::new_err("no such fold"))?, n_terms)
    }
}

type Predictors<'py> = (Vector<'py, i64>, Matrix<'py>, Vector<'py>);

fn as_arrays<'py>(py: Python<'py>, own: &[Solution], n_terms: usize) -> PyResult<Predictors<'py>> {
    let own = predictors(own, n_terms);
    let terms = PyArray1::from_iter(py, own.terms.iter().map(|term| term.index as i64));
    let coefs = matrix(py, own.coefs.unwrap_or_default(), [own.terms.len(), own.constants.len()])?;
    Ok((terms, coefs, PyArray1::from_vec(py, own.constants)))
}

pub fn report<'py>(
    py: Python<'py>,
    Outcome { alphas, folds, all_rows }: &Outcome,
) -> PyResult<Bound<'py, PyDict>> {
    let (out, shape) = (PyDict::new(py), [folds.len(), alphas.len()]);
    out.set_item("alphas", PyArray1::from_slice(py, alphas))?;
    out.set_item("deviations", PyArray1::from_slice(py, &all_rows.deviations))?;
    out.set_item(
        "fold_losses",
        matrix(py, folds.iter().flat_map(|own| own.losses.clone()).collect(), shape)?,
    )?;
    out.set_item(
        "fold_kkt",
        matrix(py, folds.iter().flat_map(|own| own.kkt.clone()).collect(), shape)?,
    )?;
    out.set_item("fold_weights", PyArray1::from_iter(py, folds.iter().map(|own| own.weight)))?;
    let separating = folds.iter().chain([all_rows]).enumerate();
    out.set_item(
        "separating",
        Vec::from_iter(separating.filter_map(|(k, own)| Some((k, own.separating.as_ref()?)))),
    )?;
    add_path(&out, &all_rows.solutions)?;
    Ok(out)
}

fn add_path(out: &Bound<PyDict>, solutions: &[Solution]) -> PyResult<()> {
    let (py, each) = (out.py(), || solutions.iter());
    let (mut starts, mut entries) = (vec![0], Vec::new());
    for solution in solutions {
        let start = entries.len();
        entries.extend(solution.terms.iter().zip(&solution.coefs));
        entries[start..].sort_unstable_by_key(|entry| *entry.0);
        starts.push(entries.len() as i64);
    }
    out.set_item("starts", PyArray1::from_vec(py, starts))?;
    out.set_item("terms", PyArray1::from_iter(py, entries.iter().map(|entry| *entry.0 as i32)))?;
    out.set_item("coefs", PyArray1::from_iter(py, entries.iter().map(|entry| *entry.1)))?;
    out.set_item(
        "intercepts",
        PyArray1::from_iter(py, each().flat_map(|own| own.intercepts.iter().copied())),
    )?;
    out.set_item("losses", PyArray1::from_iter(py, each().map(|own| own.loss)))?;
    out.set_item("kkt", PyArray1::from_iter(py, each().map(|own| own.kkt)))?;
    out.set_item("iterations", PyArray1::from_iter(py, each().map(|own| own.iterations as i64)))?;
    out.set_item("saturated", PyArray1::from_iter(py, each().map(|own| own.saturated)))
}

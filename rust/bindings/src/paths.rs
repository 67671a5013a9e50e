//! Paths and cross-validation. Requests arrive as the dataclasses of `riata.engine`.

use faer::MatRef;
use numpy::{Element, PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use riata_core::penalty::{Coupling, Groups, Shape, TermOptions};
use riata_core::sample::{Family, Response};
use riata_core::select::{Data, Grid, Job, Outcome, Source, Split, fit_paths};
use riata_core::solver::{Settings, Solution};

use crate::design::{Design, centring};
use crate::execute::Execution;
use crate::moments::{GivenMoments, from_arrays};

/// About the least work in a path, in passes over the design.
const PASSES_IN_PATH: usize = 16;

pub type Given<'py, T = f64> = PyReadonlyArray1<'py, T>;

#[derive(FromPyObject)]
pub struct Rows<'py> {
    design: Bound<'py, Design>,
    family: String,
    y: Given<'py>,
    offset: Option<Given<'py>>,
    weights: Given<'py>,
    intercept: bool,
    levels: Option<Given<'py, u32>>,
    metric: Option<PyReadonlyArray2<'py, f64>>,
    held: Option<(Given<'py, bool>, f64)>,
}

#[derive(FromPyObject)]
pub struct Request<'py> {
    penalty: (String, f64),
    square_root: bool,
    standardize: bool,
    post: bool,
    tol: f64,
    max_iter: usize,
    alphas: Option<Given<'py>>,
    max_terms: Option<usize>,
    factors: Option<Given<'py>>,
    bounds: Option<(Given<'py>, Given<'py>)>,
    fold_factors: Vec<Given<'py>>,
    groups: Option<Given<'py, u32>>,
    keep_folds: bool,
    progress: Option<Py<PyAny>>,
}

fn optional<'a, T: Element>(array: &'a Option<Given<T>>) -> PyResult<Option<&'a [T]>> {
    Ok(array.as_ref().map(|array| array.as_slice()).transpose()?)
}

fn unknown<T>(name: &str) -> PyResult<T> {
    Err(PyValueError::new_err(format!("unknown to the engine: {name}")))
}

pub fn shape((name, parameter): &(String, f64)) -> PyResult<Shape> {
    Ok(match (name.as_str(), *parameter) {
        ("elastic net", l1_ratio) => Shape::ElasticNet { l1_ratio },
        ("group" | "fused", _) => Shape::LASSO,
        ("lava", ridge) => Shape::Lava { ridge },
        ("mcp", gamma) => Shape::Mcp { gamma },
        ("scad", gamma) => Shape::Scad { gamma },
        ("bridge", q) => Shape::Bridge { q },
        (name, _) => return unknown(name),
    })
}

impl Request<'_> {
    fn groups(&self) -> PyResult<Groups<'_>> {
        Ok(Groups::new(optional(&self.groups)?.unwrap_or_default()))
    }

    fn job<'a>(&'a self, groups: &'a Groups) -> PyResult<Job<'a>> {
        let coupling = match (self.penalty.0.as_str(), self.penalty.1) {
            ("group", _) => Coupling::Groups(groups),
            ("fused", l1_ratio) => Coupling::Chain { l1_ratio },
            _ => Coupling::None,
        };
        let shape = shape(&self.penalty)?;
        let Self {
            square_root, standardize, post, tol: tolerance, max_iter: max_iterations, ..
        } = *self;
        let automatic = Grid::Automatic { max_terms: self.max_terms.unwrap_or(usize::MAX) };
        let bounds = match &self.bounds {
            Some((low, high)) => Some((low.as_slice()?, high.as_slice()?)),
            None => None,
        };
        Ok(Job {
            settings: Settings { shape, square_root, standardize, post, tolerance, max_iterations },
            grid: optional(&self.alphas)?.map_or(automatic, |alphas| Grid::Given(alphas.to_vec())),
            options: TermOptions { factors: optional(&self.factors)?, bounds, coupling },
            fold_factors: self
                .fold_factors
                .iter()
                .map(|f| f.as_slice())
                .collect::<Result<_, _>>()?,
            keep_folds: self.keep_folds,
        })
    }
}

#[pyfunction]
pub fn fit_rows<'py>(
    py: Python<'py>,
    rows: Rows,
    splits: Vec<(Given<u32>, Option<Given<u32>>)>,
    request: Request,
) -> PyResult<Bound<'py, PyDict>> {
    let family = match rows.family.as_str() {
        "least squares" => Family::LeastSquares,
        "logistic" => Family::Logistic,
        "poisson" => Family::Poisson,
        name => return unknown(name),
    };
    let mut data = Data {
        design: &rows.design.get().inner,
        response: Response { family, y: rows.y.as_slice()?, offset: optional(&rows.offset)? },
        weights: rows.weights.as_slice()?,
        centring: centring(rows.intercept, optional(&rows.levels)?),
        metric: None,
        splits: Vec::new(),
        held: None,
    };
    if let Some(metric) = &rows.metric {
        data.metric = Some(MatRef::from_column_major_slice(
            metric.as_slice()?,
            metric.shape()[0],
            metric.shape()[1],
        ));
    }
    if let Some((is_held, share)) = &rows.held {
        data.held = Some((is_held.as_slice()?, *share));
    }
    for (test, train) in &splits {
        data.splits.push(Split { test: test.as_slice()?, train: optional(train)? });
    }
    let groups = request.groups()?;
    let job = request.job(&groups)?;
    let passes = PASSES_IN_PATH * (splits.len() + 1);
    let execution = rows.design.get().execution(data.design.n_terms() * passes);
    let execution = Execution { progress: request.progress.as_ref(), ..execution };
    let outcome = execution.run(py, || fit_paths(&Source::of_rows(data)?, &job))?;
    report(py, &outcome)
}

#[pyfunction]
pub fn fit_moments<'py>(
    py: Python<'py>,
    cells: Vec<GivenMoments>,
    intercept: bool,
    n_rows: usize,
    request: Request,
    threads: usize,
) -> PyResult<Bound<'py, PyDict>> {
    let (cells, groups) =
        (cells.iter().map(from_arrays).collect::<PyResult<_>>()?, request.groups()?);
    let job = request.job(&groups)?;
    let execution = Execution { threads, work: usize::MAX, progress: request.progress.as_ref() };
    report(
        py,
        &execution.run(py, || fit_paths(&Source::of_moments(cells, intercept, n_rows)?, &job))?,
    )
}

fn report<'py>(py: Python<'py>, outcome: &Outcome) -> PyResult<Bound<'py, PyDict>> {
    let (out, folds) = (PyDict::new(py), &outcome.folds);
    out.set_item("alphas", PyArray1::from_slice(py, &outcome.alphas))?;
    out.set_item("path", path(py, &outcome.path)?)?;
    out.set_item("deviations", PyArray1::from_slice(py, &outcome.deviations))?;
    let kept = folds.iter().filter(|fold| !fold.solutions.is_empty());
    out.set_item(
        "fold_paths",
        kept.map(|fold| path(py, &fold.solutions)).collect::<PyResult<Vec<_>>>()?,
    )?;
    out.set_item(
        "fold_losses",
        PyArray1::from_iter(py, folds.iter().flat_map(|fold| fold.losses.clone())),
    )?;
    out.set_item(
        "fold_kkt",
        PyArray1::from_iter(py, folds.iter().flat_map(|fold| fold.kkt.clone())),
    )?;
    out.set_item("fold_weights", PyArray1::from_iter(py, folds.iter().map(|fold| fold.weight)))?;
    Ok(out)
}

fn path<'py>(py: Python<'py>, solutions: &[Solution]) -> PyResult<Bound<'py, PyDict>> {
    let (out, each) = (PyDict::new(py), || solutions.iter());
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
    out.set_item("intercepts", PyArray1::from_iter(py, each().map(|s| s.intercept)))?;
    out.set_item("losses", PyArray1::from_iter(py, each().map(|s| s.loss)))?;
    out.set_item("kkt", PyArray1::from_iter(py, each().map(|s| s.kkt)))?;
    out.set_item("iterations", PyArray1::from_iter(py, each().map(|s| s.iterations as i64)))?;
    out.set_item("saturated", PyArray1::from_iter(py, each().map(|s| s.saturated)))?;
    Ok(out)
}

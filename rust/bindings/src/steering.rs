//! The solver's rules for following a path, for a stream, whose path is led from Python.

use numpy::{PyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use riata_core::penalty::{Coordinate, TermOptions};
use riata_core::select::{AutomaticGrid, Curve, Point};
use riata_core::solver;

use crate::design::Vector;
use crate::paths::{Given, shape};

#[pyfunction]
pub fn entries<'py>(
    py: Python<'py>,
    penalty: (String, f64),
    strengths: Given,
    units: Given,
) -> PyResult<Vector<'py>> {
    let (shape, plain) = (shape(&penalty)?, TermOptions::default().coordinate(0, 1.0, true));
    let entry = |(&strength, &unit)| shape.entry(&Coordinate { unit, ..plain }, strength);
    Ok(PyArray1::from_iter(py, strengths.as_array().iter().zip(units.as_array()).map(entry)))
}

#[pyfunction]
pub fn hidden_alphas(
    penalty: (String, f64),
    alpha_max: f64,
    solved: f64,
    wanted: f64,
) -> PyResult<Vec<f64>> {
    Ok(solver::hidden_alphas(shape(&penalty)?, alpha_max, solved, wanted).collect())
}

/// The parts of `riata.engine.Paths` that make up its curve.
#[derive(FromPyObject)]
pub struct Folds<'py> {
    fold_losses: PyReadonlyArray2<'py, f64>,
    fold_weights: Given<'py>,
}

impl Folds<'_> {
    fn with_curve<T>(&self, read: impl FnOnce(&Curve) -> T) -> T {
        let rows: Vec<_> =
            self.fold_losses.as_array().outer_iter().map(|row| row.to_vec()).collect();
        let weights = self.fold_weights.as_array().to_vec();
        read(&Curve { losses: rows.iter().map(Vec::as_slice).collect(), weights })
    }
}

#[pyfunction]
pub fn curve_minimum(paths: Folds) -> (usize, f64, bool) {
    paths.with_curve(|curve| curve.minimum(curve.losses[0].len() - 1))
}

#[pyclass(frozen, module = "riata._core")]
pub struct Grid(AutomaticGrid);

#[pymethods]
impl Grid {
    #[new]
    fn new(alpha_max: f64, n_rows: usize, n_terms: usize, max_terms: usize) -> Self {
        Self(AutomaticGrid { alpha_max, n_rows, n_terms, max_terms })
    }

    fn alphas<'py>(&self, py: Python<'py>) -> Vector<'py> {
        PyArray1::from_vec(py, self.0.alphas())
    }

    fn end(&self, points: Vec<(usize, f64, bool)>, paths: Folds) -> Option<usize> {
        let point = |(size, loss, saturated)| Point { size, loss, saturated };
        let path: Vec<Point> = points.into_iter().map(point).collect();
        let mut stops = self.0.stops().take_while(|&count| count <= path.len());
        paths.with_curve(|curve| stops.find(|&count| self.0.is_complete(&path[..count], curve)))
    }
}

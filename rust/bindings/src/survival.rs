//! The risk sets of survival data.

use std::sync::Arc;

use numpy::{PyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use riata_core::{loss, runtime};

use crate::arrays::{Given, Matrix, Vector, matrix};
use crate::execute::{Execution, exception};

#[pyclass(frozen, module = "riata._core")]
pub struct RiskSets(pub Arc<loss::RiskSets>);

#[pymethods]
impl RiskSets {
    #[new]
    fn new(starts: Given, stops: Given, events: Given<bool>, strata: Given<u32>) -> PyResult<Self> {
        let (starts, stops) = (starts.as_slice()?, stops.as_slice()?);
        let sets = loss::RiskSets::new(starts, stops, events.as_slice()?, strata.as_slice()?);
        Ok(Self(Arc::new(sets.map_err(exception)?)))
    }

    fn times<'py>(&self, py: Python<'py>) -> Vector<'py> {
        PyArray1::from_slice(py, &self.0.times)
    }

    fn concordance<'py>(
        &self,
        py: Python<'py>,
        weights: Given,
        risks: PyReadonlyArray2<f64>,
        threads: usize,
    ) -> PyResult<Matrix<'py>> {
        let (n_rows, [count, length]) = (self.0.n_rows(), [0, 1].map(|axis| risks.shape()[axis]));
        if !risks.is_c_contiguous() || n_rows == 0 || [weights.len(), length] != [n_rows; 2] {
            return Err(PyValueError::new_err("each row needs a weight and its risks"));
        }
        let (weights, risks) = (weights.as_slice()?, risks.as_slice()?);
        let each = |own| Ok(<[f64; 2]>::from(self.0.concordance(weights, own)));
        let execution = Execution { threads, work: 256 * risks.len(), progress: None };
        let sums = execution.run(py, || runtime::map(risks.chunks(n_rows), each))?;
        matrix(py, sums.concat(), [count, 2])
    }
}

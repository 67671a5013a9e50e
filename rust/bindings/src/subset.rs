//! Best subsets and stepwise selection, for all the samples of a fit at once.

use numpy::PyReadonlyArray2;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use riata_core::subset::Search;
use riata_core::{runtime, subset};

use crate::arrays::{Given, by_row, optional};
use crate::execute::Execution;
use crate::paths::report;
use crate::source::{Source, run};

#[pyfunction]
pub fn best_subsets(
    py: Python,
    triangles: Vec<PyReadonlyArray2<f64>>,
    largest: usize,
    threads: usize,
    progress: Option<Py<PyAny>>,
) -> PyResult<Vec<Vec<u64>>> {
    let triangles: Vec<Vec<f64>> = triangles.iter().map(by_row).collect();
    // No search visits more nodes than there are subsets.
    let nodes = |triangle: &Vec<f64>| 2_usize.saturating_pow(triangle.len().isqrt() as u32);
    let work = triangles.iter().map(nodes).fold(0, usize::saturating_add).saturating_mul(8);
    Execution { threads, work, progress: progress.as_ref() }.run(py, || {
        runtime::expect_steps(triangles.len());
        runtime::map(&triangles, |triangle| {
            subset::best_subsets(triangle, largest).inspect(|_| runtime::finish_steps(1))
        })
    })
}

#[pyfunction]
pub fn stepwise_paths<'py>(
    py: Python<'py>,
    sources: Vec<Bound<Source>>,
    kept: Vec<usize>,
    exchanges: bool,
    max_size: usize,
    costs: Option<Given>,
    progress: Option<Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let search = Search { kept: &kept, exchanges, max_size, costs: optional(&costs)? };
    let sources = Vec::from_iter(sources.iter().map(Bound::get));
    let job = |sources: Vec<riata_core::data::Source>| subset::stepwise_paths(&sources, &search);
    report(py, &run(py, &sources, (16, progress.as_ref()), job)?)
}

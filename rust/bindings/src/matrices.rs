//! Work on whole dense matrices.

use numpy::{PyArray1, PyReadonlyArray2, PyReadwriteArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use riata_core::design::{self, Block};
use riata_core::leverage::{Layout, Score};

use crate::arrays::{Given, Index, Matrix, Vector, matrix};
use crate::design::{DenseBlock, lend_blocks};
use crate::execute::Execution;

fn execution(blocks: &[Block], threads: usize) -> Execution<'static> {
    Execution { threads, work: blocks.iter().map(Block::size).sum(), progress: None }
}

#[pyfunction]
pub fn non_finite_columns<'py>(
    py: Python<'py>,
    dense: Vec<DenseBlock>,
    threads: usize,
) -> PyResult<Vector<'py, bool>> {
    let mut owners = Vec::new();
    let blocks = lend_blocks(&dense, &mut owners)?;
    let flags = execution(&blocks, threads).run(py, || design::non_finite_columns(&blocks))?;
    Ok(PyArray1::from_vec(py, flags))
}

#[pyfunction]
pub fn multiply<'py>(
    py: Python<'py>,
    block: DenseBlock,
    coefs: Given,
    threads: usize,
) -> PyResult<Vector<'py>> {
    let (mut owners, coefs) = (Vec::new(), coefs.as_slice()?);
    let blocks = lend_blocks(&[block], &mut owners)?;
    let product = execution(&blocks, threads).run(py, || design::multiply(&blocks[0], coefs))?;
    Ok(PyArray1::from_vec(py, product))
}

#[pyfunction]
pub fn pivoted_cholesky<'py>(
    py: Python<'py>,
    mut matrix: PyReadwriteArray2<f64>,
    floors: Given,
    threads: usize,
) -> PyResult<Vector<'py, i64>> {
    let (matrix, floors) = (matrix.as_slice_mut()?, floors.as_slice()?);
    if matrix.len() != floors.len().pow(2) {
        return Err(PyValueError::new_err("each column of a square matrix needs a floor"));
    }
    let execution =
        Execution { threads, work: floors.len().saturating_pow(3) / 64, progress: None };
    let (order, rank) =
        execution.run(py, || riata_core::linalg::pivoted_cholesky(matrix, floors))?;
    Ok(PyArray1::from_iter(py, order[..rank].iter().map(|&column| column as i64)))
}

#[pyfunction]
pub fn cluster_scores<'py>(
    py: Python<'py>,
    values: PyReadonlyArray2<f64>,
    n_effects: usize,
    order: Index,
    ends: Index,
    threads: usize,
) -> PyResult<Matrix<'py>> {
    let [n_rows, width] = [0, 1].map(|axis| values.shape()[axis]);
    let order = order.below(n_rows)?;
    let ends = ends.below(order.len() + 1)?;
    if !(values.is_c_contiguous() && width > n_effects && ends.is_sorted()) {
        return Err(PyValueError::new_err("the rows of the clusters are malformed"));
    }
    let (layout, values) =
        (Layout { n_regressors: width - n_effects - 1, n_effects }, values.as_slice()?);
    let execution = Execution { threads, work: 16 * values.len(), progress: None };
    let scores = execution.run(py, || layout.scores(values, &order, &ends))?;
    let fields = |own: &Score| [own.unbiased, own.jackknife, own.size, own.noise(), own.unseen];
    matrix(py, scores.iter().flat_map(fields).collect(), [scores.len(), 5])
}

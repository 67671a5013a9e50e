//! Work on whole dense matrices.

use numpy::{PyArray1, PyReadwriteArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use riata_core::design::{self, Block};

use crate::arrays::{Given, Vector};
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

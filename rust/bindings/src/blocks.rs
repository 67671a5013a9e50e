//! Passes over whole dense blocks.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use riata_core::design::{self, Block};

use crate::design::{DenseBlock, Vector, lend_blocks};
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
    coefs: PyReadonlyArray1<f64>,
    threads: usize,
) -> PyResult<Vector<'py>> {
    let (mut owners, coefs) = (Vec::new(), coefs.as_slice()?);
    let blocks = lend_blocks(&[block], &mut owners)?;
    let product = execution(&blocks, threads).run(py, || design::multiply(&blocks[0], coefs))?;
    Ok(PyArray1::from_vec(py, product))
}

//! Approximate leave-one-out along a path.

use faer::MatRef;
use numpy::{PyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;
use riata_core::leave_one_out::{Estimate, Path};

use crate::arrays::{Given, Index, Vector, by_row};
use crate::block::Block;

/// `riata.rules.leave_one_out.Slots`.
#[derive(FromPyObject)]
pub struct Slots<'py> {
    terms: Index<'py>,
    centres: Given<'py>,
    alphas: Given<'py>,
    coefs: Given<'py>,
    is_free: Given<'py, bool>,
    ridges: Given<'py>,
    covariances: Option<PyReadonlyArray2<'py, f64>>,
}

#[pyfunction]
pub fn leave_one_out<'py>(
    py: Python<'py>,
    block: &Block,
    slots: Slots,
    most_drift: f64,
    least_slack: f64,
) -> PyResult<(Vector<'py>, Vector<'py>)> {
    let terms = slots.terms.below(block.design().inner.n_terms())?;
    let covariances =
        slots.covariances.as_ref().map(|own| (by_row(own), own.shape()[0], own.shape()[1]));
    let path = Path {
        terms: &terms,
        centres: slots.centres.as_slice()?,
        alphas: slots.alphas.as_slice()?,
        coefs: slots.coefs.as_slice()?,
        is_free: slots.is_free.as_slice()?,
        ridges: slots.ridges.as_slice()?,
        covariances: (covariances.as_ref())
            .map(|(own, n, m)| MatRef::from_row_major_slice(own, *n, *m).transpose()),
        most_drift,
        least_slack,
    };
    let (rows, execution) = (block.inner(), block.design().execution(path.coefs.len()));
    let Estimate { losses, dof } =
        execution.run(py, || riata_core::leave_one_out::leave_one_out(&rows, &path))?;
    Ok((PyArray1::from_vec(py, losses), PyArray1::from_vec(py, dof)))
}

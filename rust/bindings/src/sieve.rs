//! Bounds on the gradients of generated terms.

use numpy::{PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use riata_core::sieve::{self, Family, Table};

use crate::arrays::{Given, Index, Vector};
use crate::design::Design;
use crate::execute::{Execution, exception};

type Terms<'py> = PyReadonlyArray2<'py, i32>;

/// `riata.data.shortlist.SieveScale`.
#[derive(FromPyObject)]
struct Measure<'py> {
    rows: Index<'py>,
    weights: Given<'py>,
    basis: Vec<Given<'py>>,
}

#[pyclass(module = "riata._core")]
pub struct Sieve {
    inner: sieve::Sieve,
    execution: Execution<'static>,
}

fn slices<'a>(vectors: &'a [Given], length: usize) -> PyResult<Vec<&'a [f64]>> {
    let checked = |own: &'a Given| own.as_slice().ok().filter(|own| own.len() == length);
    let all: Option<_> = vectors.iter().map(checked).collect();
    all.ok_or_else(|| PyValueError::new_err("a vector needs one value for each row"))
}

fn numbers(py: Python, numbers: Vec<u64>) -> Vector<i64> {
    PyArray1::from_iter(py, numbers.into_iter().map(|number| number as i64))
}

impl Measure<'_> {
    fn with<T>(
        &self,
        n_rows: usize,
        job: impl FnOnce(&sieve::Measure) -> PyResult<T>,
    ) -> PyResult<T> {
        let rows = &self.rows.below(n_rows)?;
        let weights = slices(std::slice::from_ref(&self.weights), rows.len())?[0];
        job(&sieve::Measure { rows, weights, basis: &slices(&self.basis, rows.len())? })
    }
}

impl Sieve {
    fn n_terms(&self, family: usize) -> PyResult<u64> {
        let own = self.inner.families().nth(family);
        own.map(Family::n_terms).ok_or_else(|| PyIndexError::new_err("no such family"))
    }
}

#[pymethods]
impl Sieve {
    #[new]
    fn new(
        py: Python,
        atoms: &Design,
        rows: Index,
        families: Vec<(Terms, Terms, Index)>,
    ) -> PyResult<Self> {
        let table = |own: &Terms| Table {
            atoms: own.as_array().iter().map(|&atom| atom as u32).collect(),
            width: own.shape()[1],
        };
        let family = |(left, right, starts): &(Terms, Terms, Index)| {
            Family::new(table(left), table(right), starts.below(usize::MAX)?).map_err(exception)
        };
        let families = families.iter().map(family).collect::<PyResult<_>>()?;
        let (rows, execution) = (rows.below(atoms.inner.n_rows())?, atoms.execution(usize::MAX));
        let inner = execution.run(py, || sieve::Sieve::new(&atoms.inner, &rows, families))?;
        Ok(Self { inner, execution })
    }

    #[getter]
    fn error(&self) -> f64 {
        self.inner.error()
    }

    fn admit<'py>(
        &mut self,
        py: Python<'py>,
        family: usize,
        sample: Measure,
        limit: usize,
    ) -> PyResult<Option<Vector<'py, i64>>> {
        self.n_terms(family)?;
        let found = sample.with(self.inner.n_rows(), |own| {
            self.execution.run(py, || self.inner.admit(family, own, limit))
        })?;
        Ok(found.map(|found| numbers(py, found)))
    }

    fn leading<'py>(
        &self,
        py: Python<'py>,
        family: usize,
        rows: Index,
        residual: Given,
        count: usize,
    ) -> PyResult<(Vector<'py, i64>, f64)> {
        self.n_terms(family)?;
        let rows = rows.below(self.inner.n_rows())?;
        let own = (&rows[..], slices(std::slice::from_ref(&residual), rows.len())?[0]);
        let (found, bound) = self.execution.run(py, || self.inner.leading(family, own, count))?;
        Ok((numbers(py, found), bound))
    }

    fn gradients<'py>(
        &self,
        py: Python<'py>,
        family: usize,
        terms: Index,
        sample: Measure,
        residuals: Vec<Given>,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let terms = terms.below(self.n_terms(family)? as usize)?;
        let terms = Vec::from_iter(terms.into_iter().map(|term| term as u64));
        let bounds = sample.with(self.inner.n_rows(), |own| {
            let residuals = slices(&residuals, own.rows.len())?;
            self.execution.run(py, || self.inner.gradients(family, &terms, own, &residuals))
        })?;
        PyArray1::from_vec(py, bounds).reshape([terms.len(), residuals.len()])
    }
}

//! The design as a Python object that keeps the caller's arrays alive.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use numpy::{
    Element, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray, PyReadonlyArray1,
    PyReadonlyArray2, PyUntypedArrayMethods, ndarray::Dimension,
};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use riata_core::design::{self, Atoms, Block, Limits, Order, Pass, SparseColumns, Values};
use riata_core::sample::{Centring, Moments, Scales, Weighting};

use crate::execute::{Execution, exception};
use crate::moments::{MomentArrays, to_arrays};

pub type Vector<'py, T = f64> = Bound<'py, PyArray1<T>>;
type Matrix<'py> = Bound<'py, PyArray2<f64>>;

#[derive(FromPyObject)]
pub enum DenseBlock<'py> {
    Double(PyReadonlyArray2<'py, f64>),
    Single(PyReadonlyArray2<'py, f32>),
}

type SparseArrays<'py> =
    (PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, f64>);

#[pyclass(frozen, module = "riata._core")]
pub struct Design {
    /// Borrows from `_arrays`, so it is declared first, to be dropped first.
    pub inner: design::Design<'static>,
    _arrays: Vec<Py<PyAny>>,
    threads: AtomicUsize,
}

/// An array's values, for as long as `owners` lives.
fn lend<T: Element, D: Dimension>(
    array: &PyReadonlyArray<T, D>,
    owners: &mut Vec<Py<PyAny>>,
) -> PyResult<&'static [T]> {
    let values = array.as_slice()?;
    owners.push(array.as_any().clone().unbind());
    // SAFETY: `as_slice` has checked that the values are contiguous and aligned. The design holds
    // `owners` until after its last use of them, and NumPy does not move an array that has owners.
    Ok(unsafe { std::slice::from_raw_parts(values.as_ptr(), values.len()) })
}

fn lend_block<T: Element>(
    array: &PyReadonlyArray2<T>,
    owners: &mut Vec<Py<PyAny>>,
    wrap: fn(&'static [T]) -> Values<'static>,
) -> PyResult<Block<'static>> {
    let is_by_column = array.is_fortran_contiguous() && array.shape()[0] != 1;
    let order = if is_by_column { Order::ByColumn } else { Order::ByRow };
    Ok(Block { values: wrap(lend(array, owners)?), n_columns: array.shape()[1], order })
}

pub fn lend_blocks(
    dense: &[DenseBlock],
    owners: &mut Vec<Py<PyAny>>,
) -> PyResult<Vec<Block<'static>>> {
    let block = |block: &DenseBlock| match block {
        DenseBlock::Double(array) => lend_block(array, owners, Values::Double),
        DenseBlock::Single(array) => lend_block(array, owners, Values::Single),
    };
    dense.iter().map(block).collect()
}

pub fn centring(intercept: bool, levels: Option<&[u32]>) -> Centring<'_> {
    levels.map_or(if intercept { Centring::Mean } else { Centring::None }, Centring::Levels)
}

impl Design {
    /// For a job that reads `n_terms` terms.
    pub fn execution(&self, n_terms: usize) -> Execution<'static> {
        let work = self.inner.n_rows().saturating_mul(n_terms);
        Execution { threads: self.threads.load(Relaxed), work, progress: None }
    }

    fn terms(&self, index: &PyReadonlyArray1<i64>) -> PyResult<Vec<usize>> {
        let checked =
            |&term: &i64| usize::try_from(term).ok().filter(|&term| term < self.inner.n_terms());
        let terms: Option<Vec<usize>> = index.as_array().iter().map(checked).collect();
        terms.ok_or_else(|| PyIndexError::new_err("no such term"))
    }

    pub fn by_row<'a, T: Element>(&self, vector: &'a PyReadonlyArray1<T>) -> PyResult<&'a [T]> {
        let values = Some(vector.as_slice()?).filter(|values| values.len() == self.inner.n_rows());
        values.ok_or_else(|| PyValueError::new_err("a vector needs one value for each row"))
    }

    pub fn each_by_row<'a>(
        &self,
        vectors: &'a [PyReadonlyArray1<f64>],
    ) -> PyResult<Vec<&'a [f64]>> {
        vectors.iter().map(|vector| self.by_row(vector)).collect()
    }
}

#[pymethods]
impl Design {
    #[new]
    fn new(
        n_rows: usize,
        dense: Vec<DenseBlock>,
        sparse: Option<SparseArrays>,
        terms: PyReadonlyArray2<i32>,
    ) -> PyResult<Self> {
        let mut owners = Vec::new();
        let blocks = lend_blocks(&dense, &mut owners)?;
        let mut columns = SparseColumns::default();
        if let Some((starts, rows, values)) = &sparse {
            columns.starts = lend(starts, &mut owners)?;
            columns.rows = bytemuck::cast_slice(lend(rows, &mut owners)?);
            columns.values = lend(values, &mut owners)?;
        }
        if !terms.is_c_contiguous() {
            return Err(PyValueError::new_err("the table of terms must be C-contiguous"));
        }
        let atoms = Atoms::new(n_rows, blocks, columns).map_err(exception)?;
        let table = bytemuck::cast_slice(terms.as_slice()?);
        let inner = design::Design::new(atoms, table, terms.shape()[1]).map_err(exception)?;
        Ok(Self { inner, _arrays: owners, threads: AtomicUsize::new(1) })
    }

    #[getter]
    fn n_rows(&self) -> usize {
        self.inner.n_rows()
    }

    #[getter]
    fn n_terms(&self) -> usize {
        self.inner.n_terms()
    }

    fn use_threads(&self, threads: usize) {
        self.threads.store(threads, Relaxed);
    }

    fn shifts<'py>(&self, py: Python<'py>) -> Vector<'py> {
        PyArray1::from_slice(py, self.inner.shifts())
    }

    fn columns<'py>(&self, py: Python<'py>, index: PyReadonlyArray1<i64>) -> PyResult<Matrix<'py>> {
        let terms = self.terms(&index)?;
        let values = self.execution(terms.len()).run(py, || self.inner.columns(&terms))?;
        let shape = [self.inner.n_rows(), terms.len()];
        PyArray1::from_vec(py, values)
            .reshape_with_order(shape, numpy::npyffi::NPY_ORDER::NPY_FORTRANORDER)
    }

    fn sparse_columns<'py>(
        &self,
        py: Python<'py>,
        index: PyReadonlyArray1<i64>,
    ) -> PyResult<(Vector<'py, i64>, Vector<'py, i32>, Vector<'py>)> {
        let terms = self.terms(&index)?;
        let (starts, rows, values) = self.execution(terms.len()).run(py, || {
            let (mut starts, mut rows, mut values) = (vec![0], Vec::new(), Vec::new());
            for &term in &terms {
                riata_core::runtime::checkpoint()?;
                let nonzeros = self.inner.nonzeros(term);
                rows.extend(nonzeros.rows.iter().map(|&row| row as i32));
                values.extend_from_slice(&nonzeros.values);
                starts.push(rows.len() as i64);
            }
            Ok((starts, rows, values))
        })?;
        Ok((
            PyArray1::from_vec(py, starts),
            PyArray1::from_vec(py, rows),
            PyArray1::from_vec(py, values),
        ))
    }

    #[pyo3(signature = (vectors, squared = false, rough = false))]
    fn scan<'py>(
        &self,
        py: Python<'py>,
        vectors: Vec<PyReadonlyArray1<f64>>,
        squared: bool,
        rough: bool,
    ) -> PyResult<Vec<Vector<'py>>> {
        let (vectors, pass) = (
            self.each_by_row(&vectors)?,
            if squared {
                Pass::Squares
            } else if rough {
                Pass::Rough
            } else {
                Pass::Values
            },
        );
        let sums = self
            .execution(self.n_terms() * vectors.len())
            .run(py, || self.inner.scan(&vectors, pass))?;
        Ok(sums.into_iter().map(|sums| PyArray1::from_vec(py, sums)).collect())
    }

    fn group_squares<'py>(
        &self,
        py: Python<'py>,
        vector: PyReadonlyArray1<f64>,
        groups: PyReadonlyArray1<u32>,
    ) -> PyResult<Vector<'py>> {
        let (vector, groups) = (self.by_row(&vector)?, self.by_row(&groups)?);
        let squares =
            self.execution(self.n_terms()).run(py, || self.inner.group_squares(vector, groups))?;
        Ok(PyArray1::from_vec(py, squares))
    }

    fn scales<'py>(
        &self,
        py: Python<'py>,
        weights: PyReadonlyArray1<f64>,
        intercept: bool,
        levels: Option<PyReadonlyArray1<u32>>,
    ) -> PyResult<(Vector<'py>, Vector<'py>)> {
        let levels = levels.as_ref().map(|levels| self.by_row(levels)).transpose()?;
        let weighting =
            Weighting::new(self.by_row(&weights)?.to_vec(), centring(intercept, levels));
        let job = || Ok(Scales::of(&self.inner, &[&weighting])?.remove(0));
        let Scales { means, deviations, .. } = self.execution(self.n_terms()).run(py, job)?;
        Ok((PyArray1::from_vec(py, means), PyArray1::from_vec(py, deviations)))
    }

    fn ranges<'py>(
        &self,
        py: Python<'py>,
        index: PyReadonlyArray1<i64>,
        weights: PyReadonlyArray1<f64>,
    ) -> PyResult<(Vector<'py>, Vector<'py>)> {
        let (terms, weights) = (self.terms(&index)?, self.by_row(&weights)?);
        let ranges = self.execution(terms.len()).run(py, || self.inner.ranges(&terms, weights))?;
        let (low, high) = ranges.iter().map(|range| (range.low, range.high)).unzip();
        Ok((PyArray1::from_vec(py, low), PyArray1::from_vec(py, high)))
    }

    #[pyo3(signature = (index, coefs, limits = None))]
    fn predict<'py>(
        &self,
        py: Python<'py>,
        index: PyReadonlyArray1<i64>,
        coefs: PyReadonlyArray2<f64>,
        limits: Option<PyReadonlyArray2<f64>>,
    ) -> PyResult<Matrix<'py>> {
        let (terms, n_models) = (self.terms(&index)?, coefs.shape()[1]);
        if coefs.shape()[0] != terms.len()
            || limits.as_ref().is_some_and(|l| l.shape() != [terms.len(), 2])
        {
            return Err(PyValueError::new_err("each term needs its coefficients and limits"));
        }
        let limits = limits.as_ref().map(|limits| limits.as_array());
        let limits_of =
            |k| limits.map_or(Limits::NONE, |l| Limits { low: l[[k, 0]], high: l[[k, 1]] });
        let terms: Vec<_> =
            terms.into_iter().enumerate().map(|(k, term)| (term, limits_of(k))).collect();
        let coefs: Vec<f64> = coefs.as_array().iter().copied().collect();
        let rows: Vec<u32> = (0..self.n_rows() as u32).collect();
        let job = || self.inner.predict(&rows, &terms, &coefs, n_models);
        PyArray1::from_vec(py, self.execution(terms.len()).run(py, job)?)
            .reshape([rows.len(), n_models])
    }

    fn moments<'py>(
        &self,
        py: Python<'py>,
        index: PyReadonlyArray1<i64>,
        extras: Vec<PyReadonlyArray1<f64>>,
        weights: PyReadonlyArray1<f64>,
        cells: Vec<PyReadonlyArray1<u32>>,
    ) -> PyResult<Vec<MomentArrays<'py>>> {
        let (terms, extras, weights) =
            (self.terms(&index)?, self.each_by_row(&extras)?, self.by_row(&weights)?);
        let cells = cells.iter().map(|cell| cell.as_slice()).collect::<Result<Vec<_>, _>>()?;
        let job = || Moments::of_cells(&self.inner, &terms, &extras, weights, &cells);
        self.execution(terms.len().pow(2))
            .run(py, job)?
            .into_iter()
            .map(|cell| to_arrays(py, cell))
            .collect()
    }
}

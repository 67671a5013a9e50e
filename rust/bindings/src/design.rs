//! The design as a Python object that keeps the caller's arrays alive.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use numpy::{
    Element, PyArray1, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray1,
    PyReadwriteArray2, PyUntypedArrayMethods,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use riata_core::design::{
    self, Atoms, Block, CodedColumn, Growth, Order, Pass, SparseColumns, Values,
};
use riata_core::runtime::{self, memory};

use crate::arrays::{Given, Index, Matrix, Variables, Vector, lend};
use crate::execute::{Execution, exception};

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

impl Design {
    /// For a job that reads `n_terms` terms.
    pub fn execution(&self, n_terms: usize) -> Execution<'static> {
        let work = self.inner.n_rows().saturating_mul(n_terms);
        Execution { threads: self.threads.load(Relaxed), work, progress: None }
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
        coded: Vec<(PyReadonlyArray1<u8>, PyReadonlyArray2<f64>)>,
        terms: PyReadonlyArray2<i32>,
        growths: Given<u8>,
    ) -> PyResult<Self> {
        let mut owners = Vec::new();
        let blocks = lend_blocks(&dense, &mut owners)?;
        let mut columns = SparseColumns::default();
        if let Some((starts, rows, values)) = &sparse {
            columns.starts = lend(starts, &mut owners)?;
            columns.rows = bytemuck::cast_slice(lend(rows, &mut owners)?);
            columns.values = lend(values, &mut owners)?;
        }
        if !(terms.is_c_contiguous() && coded.iter().all(|own| own.1.is_c_contiguous())) {
            return Err(PyValueError::new_err("tables must be C-contiguous"));
        }
        let mut binned = Vec::new();
        for (codes, tables) in &coded {
            let (codes, n_bins) = (lend(codes, &mut owners)?, tables.shape()[1]);
            binned.push(CodedColumn { codes, n_bins, tables: lend(tables, &mut owners)? });
        }
        let atoms = Atoms::new(n_rows, blocks, columns).and_then(|own| own.with_coded(&binned));
        let atoms = atoms.map_err(exception)?;
        let table = bytemuck::cast_slice(terms.as_slice()?);
        let inner = design::Design::new(atoms, table, terms.shape()[1]).map_err(exception)?;
        let growth = |&code: &u8| {
            [Growth::Indicator, Growth::Straight, Growth::Curved][usize::from(code.min(2))]
        };
        let inner = inner.with_growths(growths.as_slice()?.iter().map(growth).collect());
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

    fn dense_terms_and_sparse_work(&self) -> (usize, usize) {
        self.inner.dense_terms_and_sparse_work()
    }

    fn use_threads(&self, threads: usize) {
        self.threads.store(threads, Relaxed);
    }

    fn shifts<'py>(&self, py: Python<'py>) -> Vector<'py> {
        PyArray1::from_slice(py, self.inner.shifts())
    }

    fn columns<'py>(&self, py: Python<'py>, index: Index) -> PyResult<Matrix<'py>> {
        let terms = index.below(self.n_terms())?;
        let values = self.execution(terms.len()).run(py, || self.inner.columns(&terms))?;
        let shape = [self.inner.n_rows(), terms.len()];
        PyArray1::from_vec(py, values)
            .reshape_with_order(shape, numpy::npyffi::NPY_ORDER::NPY_FORTRANORDER)
    }

    fn sparse_columns<'py>(
        &self,
        py: Python<'py>,
        index: Index,
    ) -> PyResult<(Vector<'py, i64>, Vector<'py, i32>, Vector<'py>)> {
        let terms = index.below(self.n_terms())?;
        let (starts, rows, values) = self.execution(terms.len()).run(py, || {
            let (mut starts, mut rows, mut values) = (vec![0], Vec::new(), Vec::new());
            for &term in &terms {
                runtime::checkpoint()?;
                let nonzeros = self.inner.nonzeros(term);
                if rows.len() + nonzeros.rows.len() > rows.capacity() {
                    memory::require(24 * (rows.len() + nonzeros.rows.len()), "The stored terms")?;
                }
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

    fn mean_sizes<'py>(
        &self,
        py: Python<'py>,
        sample: (Index, Given),
        coefs: Given,
        ends: Index,
        constants: Given,
    ) -> PyResult<Vector<'py>> {
        let (rows, weights) = sample;
        let rows = Vec::from_iter(rows.below(self.n_rows())?.into_iter().map(|row| row as u32));
        let (weights, coefs) = (self.by_row(&weights)?, coefs.as_slice()?);
        let ends = ends.below(self.n_terms().min(coefs.len()) + 1)?;
        if !(rows.is_sorted_by(|a, b| a < b) && ends.is_sorted()) {
            return Err(PyValueError::new_err("rows and ends must be sorted"));
        }
        let ranges = [0].iter().chain(&ends).zip(&ends).map(|(&start, &end)| start..end);
        let parts: Vec<_> = ranges.zip(constants.as_slice()?.iter().copied()).collect();
        let job = || self.inner.mean_sizes((&rows, weights), coefs, &parts);
        Ok(PyArray1::from_vec(py, self.execution(self.n_terms()).run(py, job)?))
    }

    fn add_curves(
        &self,
        py: Python,
        curves: Vec<(Given, Given)>,
        mut out: PyReadwriteArray1<f64>,
    ) -> PyResult<()> {
        let (mut each, out) = (Vec::new(), out.as_slice_mut()?);
        for (breaks, coefs) in &curves {
            each.push(design::Curve { breaks: breaks.as_slice()?, coefs: coefs.as_slice()? });
        }
        self.execution(8 * each.len()).run(py, || self.inner.add_curves(&each, out))
    }

    fn predict(
        &self,
        py: Python,
        predictors: Variables,
        mut out: PyReadwriteArray2<f64>,
    ) -> PyResult<()> {
        let own = predictors.read(self.n_terms(), 0)?;
        if !out.is_c_contiguous() || out.shape() != [self.n_rows(), own.count()] {
            return Err(PyValueError::new_err("each row needs a place for each prediction"));
        }
        let (out, rows) = (out.as_slice_mut()?, Vec::from_iter(0..self.n_rows() as u32));
        let terms = (&own.terms[..], own.coefs.as_deref().unwrap_or_default());
        self.execution(own.terms.len())
            .run(py, || self.inner.predict(&rows, terms, &own.limits, out))
    }
}

#[pyfunction]
pub fn bin_codes<'py>(
    py: Python<'py>,
    values: Given,
    cuts: Given,
    threads: usize,
) -> PyResult<Vector<'py, u8>> {
    let (values, cuts) = (values.as_slice()?, cuts.as_slice()?);
    let execution = Execution { threads, work: 8 * values.len(), progress: None };
    Ok(PyArray1::from_vec(py, execution.run(py, || design::bin_codes(values, cuts))?))
}

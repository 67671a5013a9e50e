//! NumPy's arrays as the core takes and gives them.

use numpy::ndarray::Dimension;
use numpy::{
    Element, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray, PyReadonlyArray1,
    PyReadonlyArray2, PyUntypedArrayMethods,
};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use riata_core::block;
use riata_core::design::{Limits, Term};

pub type Given<'py, T = f64> = PyReadonlyArray1<'py, T>;
pub type Vector<'py, T = f64> = Bound<'py, PyArray1<T>>;
pub type Matrix<'py> = Bound<'py, PyArray2<f64>>;

/// An array's values, for as long as `owners` lives.
pub fn lend<T: Element, D: Dimension>(
    array: &PyReadonlyArray<T, D>,
    owners: &mut Vec<Py<PyAny>>,
) -> PyResult<&'static [T]> {
    let values = array.as_slice()?;
    owners.push(array.as_any().clone().unbind());
    // SAFETY: `as_slice` has checked that the values are contiguous and aligned. The caller holds
    // `owners` until after its last use of them, and NumPy does not move an array that has owners.
    Ok(unsafe { std::slice::from_raw_parts(values.as_ptr(), values.len()) })
}

pub fn optional<'a, T: Element>(array: &'a Option<Given<T>>) -> PyResult<Option<&'a [T]>> {
    Ok(array.as_ref().map(|array| array.as_slice()).transpose()?)
}

pub fn matrix(py: Python, by_row: Vec<f64>, shape: [usize; 2]) -> PyResult<Matrix> {
    PyArray1::from_vec(py, by_row).reshape(shape)
}

pub fn by_row(matrix: &PyReadonlyArray2<f64>) -> Vec<f64> {
    match matrix.as_slice() {
        Ok(values) if matrix.is_c_contiguous() => values.to_vec(),
        _ => matrix.as_array().iter().copied().collect(),
    }
}

/// Numbers below `count`, of either of the widths that are NumPy's default somewhere.
#[derive(FromPyObject)]
pub enum Index<'py> {
    Long(Given<'py, i64>),
    Short(Given<'py, i32>),
}

impl Index<'_> {
    pub fn below(&self, count: usize) -> PyResult<Vec<usize>> {
        let checked = |term: i64| usize::try_from(term).ok().filter(|&term| term < count);
        let terms: Option<Vec<usize>> = match self {
            Self::Long(own) => own.as_array().iter().map(|&term| checked(term)).collect(),
            Self::Short(own) => own.as_array().iter().map(|&term| checked(term.into())).collect(),
        };
        terms.ok_or_else(|| PyIndexError::new_err("no such term"))
    }
}

/// `riata.data.variables.Variables`.
#[derive(FromPyObject)]
pub struct Variables<'py> {
    terms: Index<'py>,
    coefs: Option<PyReadonlyArray2<'py, f64>>,
    constants: Given<'py>,
    centres: Option<Given<'py>>,
    effects: Option<PyReadonlyArray2<'py, f64>>,
    limits: Option<PyReadonlyArray2<'py, f64>>,
    sum_limits: Option<PyReadonlyArray2<'py, f64>>,
}

impl Variables<'_> {
    /// Over `n_terms`, which count the columns of y.
    pub fn read(&self, n_terms: usize, n_levels: usize) -> PyResult<block::Variables> {
        let mut terms: Vec<Term> =
            self.terms.below(n_terms)?.into_iter().map(Term::plain).collect();
        let (size, count) = (terms.len(), self.constants.len());
        let has = |matrix: &Option<PyReadonlyArray2<f64>>, shape: [usize; 2]| {
            matrix.as_ref().is_none_or(|matrix| matrix.shape() == shape)
        };
        let is_sound = has(&self.coefs, [size, count])
            && (self.coefs.is_some() || size == count)
            && self.centres.as_ref().is_none_or(|centres| centres.len() == size)
            && has(&self.effects, [n_levels, count])
            && has(&self.limits, [size, 4]);
        if !is_sound {
            return Err(PyValueError::new_err("the parts of some variables differ in shape"));
        }
        let pairs = |matrix: &Option<PyReadonlyArray2<f64>>| -> Vec<Limits> {
            let values = matrix.as_ref().map(by_row).unwrap_or_default();
            values.as_chunks().0.iter().map(|&[low, high]| Limits { low, high }).collect()
        };
        for (term, &[limits, range]) in terms.iter_mut().zip(pairs(&self.limits).as_chunks().0) {
            (term.limits, term.range) = (limits, range);
        }
        for (term, &centre) in terms.iter_mut().zip(optional(&self.centres)?.unwrap_or_default()) {
            term.centre = centre;
        }
        Ok(block::Variables {
            terms,
            coefs: self.coefs.as_ref().map(by_row),
            constants: self.constants.as_array().to_vec(),
            effects: self.effects.as_ref().map(by_row).unwrap_or_default(),
            limits: pairs(&self.sum_limits),
        })
    }
}

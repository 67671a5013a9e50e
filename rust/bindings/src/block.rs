//! A block of rows as a Python object, and the questions and answers that travel to and from one.

use std::sync::Arc;

use numpy::{PyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyType};
use riata_core::block::{self, Answer, Question, Split};
use riata_core::data::AbsorbedCounts;
use riata_core::loss::{self, Cox, Loss, Metric};

use crate::arrays::{Given, Index, Matrix, Variables, Vector, lend, matrix};
use crate::design::Design;
use crate::execute::exception;
use crate::survival::RiskSets;

/// `riata.losses.Loss`.
#[derive(FromPyObject)]
pub struct LossName {
    name: String,
    parameters: Vec<f64>,
}

impl LossName {
    pub fn loss(&self) -> PyResult<Arc<dyn Loss>> {
        loss::named(&self.name, &self.parameters).map_err(exception)
    }
}

#[pyfunction]
pub fn inverse_link<'py>(
    py: Python<'py>,
    loss: LossName,
    predictor: Given,
) -> PyResult<Vector<'py>> {
    let mut values = predictor.as_array().to_vec();
    loss.loss()?.link().invert(&mut values);
    Ok(PyArray1::from_vec(py, values))
}

#[pyclass(frozen, module = "riata._core")]
pub struct Block {
    design: Py<Design>,
    pub loss: Arc<dyn Loss>,
    y: &'static [f64],
    weights: &'static [f64],
    offset: Option<&'static [f64]>,
    levels: Vec<&'static [u32]>,
    n_levels: usize,
    splits: Vec<Split<'static>>,
    _arrays: Vec<Py<PyAny>>,
}

/// `riata.data.rows.Rows`.
#[derive(FromPyObject)]
struct Rows<'py> {
    design: Py<Design>,
    loss: LossName,
    y: PyReadonlyArray2<'py, f64>,
    weights: Given<'py>,
    offset: Option<PyReadonlyArray2<'py, f64>>,
    levels: Vec<Given<'py, u32>>,
    n_levels: usize,
    metric: Option<PyReadonlyArray2<'py, f64>>,
    risk_sets: Option<Py<RiskSets>>,
}

impl Block {
    pub fn inner(&self) -> block::Block<'_> {
        let mut block = block::Block::new(&self.design().inner, &*self.loss, self.y, self.weights);
        (block.offset, block.levels) = (self.offset, &self.levels);
        (block.n_levels, block.splits) = (self.n_levels, &self.splits);
        block
    }

    /// The linear predictor with its offset, and the weighted residual there.
    fn evaluate(&self, block: &block::Block, predictor: &Given) -> PyResult<(Vec<f64>, Vec<f64>)> {
        let mut predictor = predictor.as_array().to_vec();
        if predictor.len() != block.y.len() {
            return Err(PyValueError::new_err("each output needs a value for each row"));
        }
        block.add_offset(&mut predictor);
        let (weights, mut residual) = (Arc::new(self.weights.to_vec()), predictor.clone());
        block.objective().evaluate(&weights, &predictor, &mut residual);
        Ok((predictor, residual))
    }

    pub fn design(&self) -> &Design {
        self.design.get()
    }
}

#[pymethods]
impl Block {
    #[new]
    fn new(rows: Rows, splits: Vec<(Given<u32>, Option<Given<u32>>)>) -> PyResult<Self> {
        let mut owners = Vec::new();
        let mut split = |(test, train): &(Given<u32>, Option<Given<u32>>)| {
            let train = train.as_ref().map(|train| lend(train, &mut owners)).transpose()?;
            Ok(Split { test: lend(test, &mut owners)?, train })
        };
        let splits = splits.iter().map(&mut split).collect::<PyResult<_>>()?;
        let has_metric =
            rows.metric.as_ref().is_none_or(|own| own.shape() == [rows.weights.len(); 2]);
        let sets = rows.risk_sets.as_ref().map(|own| Arc::clone(&own.get().0));
        let is_by_column =
            rows.offset.iter().chain([&rows.y]).all(|own| own.is_fortran_contiguous());
        let has_sets = sets.as_ref().is_none_or(|own| own.n_rows() == rows.weights.len());
        if !(is_by_column && has_metric && has_sets) {
            return Err(PyValueError::new_err("the parts of a block differ in shape or order"));
        }
        let n_levels = rows.n_levels;
        let plain: Arc<dyn Loss> = match sets {
            Some(sets) => Arc::new(Cox { sets, is_efron: rows.loss.parameters == [1.0] }),
            None => rows.loss.loss()?,
        };
        let block = Self {
            loss: match &rows.metric {
                Some(metric) => Arc::new(Metric(metric.as_slice()?.to_vec().into())),
                None if n_levels > 0 && !plain.is_quadratic() => {
                    let levels = rows.levels.iter().map(|own| own.as_array().to_vec()).collect();
                    Arc::new(AbsorbedCounts { poisson: plain, levels: Arc::new(levels), n_levels })
                }
                None => plain,
            },
            y: lend(&rows.y, &mut owners)?,
            weights: lend(&rows.weights, &mut owners)?,
            offset: rows.offset.map(|offset| lend(&offset, &mut owners)).transpose()?,
            levels: rows
                .levels
                .iter()
                .map(|own| lend(own, &mut owners))
                .collect::<PyResult<_>>()?,
            n_levels,
            splits,
            design: rows.design,
            _arrays: owners,
        };
        block.inner().validate().map_err(exception)?;
        Ok(block)
    }

    fn answer(&self, py: Python, questions: &Questions) -> PyResult<Answers> {
        let (block, design) = (self.inner(), self.design());
        let execution = design.execution(design.inner.n_terms().saturating_mul(16));
        execution.run(py, || block.answer(&questions.0)).map(Answers)
    }

    #[pyo3(signature = (variables, rows=None))]
    fn values<'py>(
        &self,
        py: Python<'py>,
        variables: Variables,
        rows: Option<Index>,
    ) -> PyResult<Matrix<'py>> {
        let block = self.inner();
        let variables =
            variables.read(block.design.n_terms() + block.y_columns().len(), self.n_levels)?;
        let rows: Vec<u32> = match rows {
            Some(rows) => rows.below(block.n_rows())?.into_iter().map(|row| row as u32).collect(),
            None => (0..block.n_rows() as u32).collect(),
        };
        if !rows.is_sorted_by(|a, b| a < b) {
            return Err(PyValueError::new_err("rows must be sorted and distinct"));
        }
        let execution = self.design().execution(variables.terms.len());
        let values = execution.run(py, || variables.on(&block).values(&rows))?;
        matrix(py, values, [rows.len(), variables.count()])
    }

    fn derivatives<'py>(
        &self,
        py: Python<'py>,
        predictor: Given,
        output: usize,
    ) -> PyResult<[Vector<'py>; 2]> {
        let (block, weights) = (self.inner(), Arc::new(self.weights.to_vec()));
        let (predictor, residual) = self.evaluate(&block, &predictor)?;
        if output >= self.loss.n_outputs() {
            return Err(PyValueError::new_err("no such output"));
        }
        let curvature = block.objective().curvature(&weights, &predictor, 0.0).diagonal(output);
        let curvature = curvature.ok_or(PyValueError::new_err("this loss couples its rows"))?;
        let unweighted = |values: &[f64]| {
            let each = values.iter().zip(self.weights);
            PyArray1::from_iter(py, each.map(|(own, &w)| if w > 0.0 { own / w } else { 0.0 }))
        };
        Ok([unweighted(&residual[output * weights.len()..]), unweighted(&curvature)])
    }

    fn residuals<'py>(&self, py: Python<'py>, predictor: Given) -> PyResult<Vector<'py>> {
        Ok(PyArray1::from_vec(py, self.evaluate(&self.inner(), &predictor)?.1))
    }

    fn own_effects<'py>(&self, py: Python<'py>, predictor: Given) -> PyResult<Vector<'py>> {
        let (block, mut predictor) = (self.inner(), self.design().by_row(&predictor)?.to_vec());
        block.add_offset(&mut predictor);
        let effects = block.objective().effects(self.weights, &predictor).map_err(exception)?;
        Ok(PyArray1::from_vec(py, effects))
    }
}

/// A class that Python only passes on, and pickles when a pass runs on a cluster.
macro_rules! parcel {
    ($name:ident($content:ty) { $($methods:tt)* }) => {
        #[pyclass(frozen, module = "riata._core")]
        pub struct $name(pub Vec<$content>);

        #[pymethods]
        impl $name {
            #[new]
            fn new(bytes: &[u8]) -> PyResult<Self> {
                postcard::from_bytes(bytes).map(Self).map_err(|error| PyValueError::new_err(error.to_string()))
            }

            fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyType>, (Bound<'py, PyBytes>,))> {
                let bytes = postcard::to_allocvec(&self.0).map_err(|error| PyValueError::new_err(error.to_string()))?;
                Ok((py.get_type::<Self>(), (PyBytes::new(py, &bytes),)))
            }

            $($methods)*
        }
    };
}

parcel!(Questions(Question) {});
parcel!(Answers(Answer) {
    fn merged(&self, py: Python, other: &Self) -> Self {
        py.detach(|| Self(self.0.iter().zip(&other.0).map(|(a, b)| a.merged(b)).collect()))
    }
});

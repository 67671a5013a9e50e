//! A regression's rows, in memory or behind a Python function that makes a pass over a stream.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use numpy::{PyArray1, PyReadonlyArray2, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use riata_core::block::{self, Answer, Blocks, Moments, NoRows, Question, Subset};
use riata_core::data::{self, Covariances, FixedEffects, Scorer};
use riata_core::loss::Loss;
use riata_core::{Error, Result, runtime};

use crate::arrays::{Given, Index, Matrix, Variables, Vector, by_row, matrix};
use crate::block::{Answers, Block, LossName, Questions};
use crate::execute::{Execution, exception};

/// The moments of all terms and y on each fold's held-out rows, or on all rows.
#[pyclass(frozen, module = "riata._core")]
pub struct Cells(Vec<Moments>);

#[pymethods]
impl Cells {
    #[new]
    fn new(covariances: PyReadonlyArray2<f64>) -> PyResult<Self> {
        let (size, products) = (covariances.shape()[0], by_row(&covariances));
        if size == 0 || products.len() != size * size {
            return Err(PyValueError::new_err("covariances must be a square matrix"));
        }
        let means = vec![0.0; size];
        Ok(Self(vec![Moments { weight: 1.0, means, products, beside_factor: None }]))
    }

    fn pooled(&self, py: Python, without: Option<usize>) -> Self {
        let mut others =
            self.0.iter().enumerate().filter(|cell| Some(cell.0) != without).map(|cell| cell.1);
        py.detach(|| {
            Self(
                others
                    .next()
                    .cloned()
                    .map(|first| others.fold(first, Moments::merged))
                    .into_iter()
                    .collect(),
            )
        })
    }

    fn transformed(&self, terms: Index, response: Given) -> PyResult<Self> {
        let (terms, response) = (terms.below(response.len())?, response.as_slice()?);
        if self.0.iter().any(|cell| cell.size() != response.len()) {
            return Err(PyValueError::new_err(
                "the response needs a coefficient for each variable",
            ));
        }
        self.0
            .iter()
            .map(|cell| cell.transformed(&terms, response))
            .collect::<Result<_>>()
            .map(Self)
            .map_err(exception)
    }
}

#[pyclass(frozen, module = "riata._core")]
pub struct Effects(Arc<FixedEffects>);

#[pymethods]
impl Effects {
    fn solve<'py>(&self, py: Python<'py>, sums: Given) -> PyResult<Vector<'py>> {
        if sums.len() != self.0.inverse_weights().len() {
            return Err(PyValueError::new_err("each level needs a sum"));
        }
        Ok(PyArray1::from_vec(py, self.0.solve(sums.as_slice()?).map_err(exception)?))
    }
}

/// Each pass runs on the thread that Python called from.
struct Stream {
    pass: Arc<Py<PyAny>>,
    raised: Mutex<Option<PyErr>>,
}

impl Blocks for Stream {
    fn ask(&self, questions: Vec<Question>) -> Result<Vec<Answer>> {
        let pass = Arc::clone(&self.pass);
        let answers = runtime::on_caller(move || {
            Python::attach(|py| {
                let answers =
                    pass.bind(py).call1((Questions(questions),))?.cast_into::<Answers>()?;
                Ok(answers.get().0.clone())
            })
        })?;
        answers.map_err(|error| {
            *self.raised.lock().expect("no holder panics") = Some(error);
            Error::Interrupted
        })
    }
}

enum Rows {
    Memory(Py<Block>),
    Stream(Stream),
    None,
}

/// `riata.data.engine.Facts`.
#[derive(FromPyObject)]
struct Facts {
    n_rows: usize,
    n_terms: usize,
    n_folds: usize,
    n_levels: usize,
    intercept: bool,
    folds_merge: bool,
    extrapolate: Option<f64>,
    cells: Option<Py<Cells>>,
    effects: Option<Py<Effects>>,
    threads: usize,
}

#[pyclass(frozen, module = "riata._core")]
pub struct Source {
    rows: Rows,
    loss: Arc<dyn Loss>,
    facts: Facts,
}

/// Runs a job on some sources, which reads each term about `passes` times.
pub fn run<T: Send>(
    py: Python,
    sources: &[&Source],
    (passes, progress): (usize, Option<&Py<PyAny>>),
    job: impl for<'a> FnOnce(Vec<data::Source<'a>>) -> Result<T> + Send,
) -> PyResult<T> {
    let Facts { n_rows, n_terms, threads, .. } = sources[0].facts;
    let work = n_rows.saturating_mul(n_terms.max(1)).saturating_mul(passes);
    let result = Execution { threads, work, progress }.run(py, || {
        let blocks: Vec<Option<block::Block>> = sources.iter().map(|own| own.block()).collect();
        job(sources.iter().zip(&blocks).map(|(own, block)| own.inner(block.as_ref())).collect())
    });
    let raised = |source: &&Source| match &source.rows {
        Rows::Stream(stream) => stream.raised.lock().expect("no holder panics").take(),
        _ => None,
    };
    sources.iter().find_map(raised).map_or(result, Err)
}

impl Source {
    fn block(&self) -> Option<block::Block<'_>> {
        if let Rows::Memory(block) = &self.rows { Some(block.get().inner()) } else { None }
    }

    fn inner<'a>(&'a self, block: Option<&'a block::Block<'a>>) -> data::Source<'a> {
        let Facts {
            n_rows, n_terms, n_folds, n_levels, intercept, folds_merge, extrapolate, ..
        } = self.facts;
        data::Source {
            blocks: match (&self.rows, block) {
                (_, Some(block)) => block,
                (Rows::Stream(stream), _) => stream,
                _ => &NoRows,
            },
            loss: &*self.loss,
            n_rows,
            n_terms,
            n_folds,
            n_levels,
            intercept,
            folds_merge,
            extrapolate,
            cells: self
                .facts
                .cells
                .as_ref()
                .map_or(Cow::default(), |cells| Cow::Borrowed(&cells.get().0)),
            effects: self.facts.effects.as_ref().map(|effects| Arc::clone(&effects.get().0)),
        }
    }

    fn run<T: Send>(
        &self,
        py: Python,
        passes: usize,
        job: impl FnOnce(&data::Source) -> Result<T> + Send,
    ) -> PyResult<T> {
        run(py, &[self], (passes, None), |sources| job(&sources[0]))
    }

    pub fn n_terms(&self) -> usize {
        self.facts.n_terms
    }

    /// The terms, and the columns of y.
    fn n_variables(&self) -> usize {
        self.facts.n_terms + self.loss.n_outputs()
    }

    fn read(&self, variables: &Variables) -> PyResult<block::Variables> {
        variables.read(self.n_variables(), self.facts.n_levels)
    }

    fn model(&self, model: &Model) -> PyResult<block::Model> {
        let slots = model.slots.below((self.facts.n_terms + 1) * self.loss.n_outputs())?;
        let [centres, coefs] = [&model.centres, &model.coefs].map(|own| own.as_array().to_vec());
        if [centres.len(), coefs.len()] != [slots.len(); 2] {
            return Err(PyValueError::new_err("each slot needs a centre and a coefficient"));
        }
        Ok(block::Model { sample: self.facts.n_folds, slots, centres, coefs })
    }
}

/// `riata.data.derivatives.Model`.
#[derive(FromPyObject)]
struct Model<'py> {
    slots: Index<'py>,
    centres: Given<'py>,
    coefs: Given<'py>,
}

fn limits_of<'py>(py: Python<'py>, own: &block::Variables) -> PyResult<(Matrix<'py>, Matrix<'py>)> {
    let of_terms = own.terms.iter().flat_map(|term| [term.limits, term.range]);
    let of_terms = of_terms.flat_map(|limits| [limits.low, limits.high]).collect();
    let of_sums = own.limits.iter().flat_map(|limits| [limits.low, limits.high]).collect();
    Ok((matrix(py, of_terms, [own.terms.len(), 4])?, matrix(py, of_sums, [own.limits.len(), 2])?))
}

fn centred_matrix(covariances: &Covariances, chosen: &[usize]) -> Result<(Vec<f64>, Vec<f64>)> {
    Ok((chosen.iter().map(|&own| covariances.centres[own]).collect(), covariances.matrix(chosen)?))
}

fn with_matrix(py: Python, (centres, entries): (Vec<f64>, Vec<f64>)) -> PyResult<(Vector, Matrix)> {
    let shape = [centres.len(); 2];
    Ok((PyArray1::from_vec(py, centres), matrix(py, entries, shape)?))
}

#[pymethods]
impl Source {
    #[new]
    fn new(rows: Option<Bound<PyAny>>, loss: LossName, facts: Facts) -> PyResult<Self> {
        let (rows, loss) = match rows.map(|rows| rows.cast_into::<Block>()) {
            Some(Ok(block)) => {
                (Rows::Memory(block.clone().unbind()), Arc::clone(&block.get().loss))
            }
            Some(Err(other)) => {
                let pass = Arc::new(other.into_inner().unbind());
                (Rows::Stream(Stream { pass, raised: Mutex::default() }), loss.loss()?)
            }
            None => (Rows::None, loss.loss()?),
        };
        Ok(Self { rows, loss, facts })
    }

    fn prefers_moments(&self) -> bool {
        self.inner(self.block().as_ref()).prefers_moments()
    }

    fn read_cells(&self, py: Python, beside_factor: Option<Index>) -> PyResult<Cells> {
        let others = beside_factor.map(|terms| terms.below(self.facts.n_terms)).transpose()?;
        self.run(py, self.facts.n_terms, |source| source.read_cells(others)).map(Cells)
    }

    fn fixed_effects(&self, py: Python) -> PyResult<Option<Effects>> {
        Ok(self.run(py, 1, |source| source.fixed_effects(&[source.n_folds]))?.pop().map(Effects))
    }

    fn scales<'py>(&self, py: Python<'py>) -> PyResult<(f64, Vector<'py>, Vector<'py>)> {
        let (weight, centres, deviations) = self.run(py, 2, |source| {
            if !source.cells.is_empty() {
                let own = source.covariances(source.n_folds)?;
                return Ok((own.weight, own.centres, own.deviations));
            }
            let own = source.scales(&[source.n_folds])?.remove(0);
            Ok((own.weight, own.centres, own.deviations))
        })?;
        Ok((weight, PyArray1::from_vec(py, centres), PyArray1::from_vec(py, deviations)))
    }

    fn covariances<'py>(
        &self,
        py: Python<'py>,
        sample: usize,
        terms: Index,
    ) -> PyResult<(Vector<'py>, Matrix<'py>)> {
        let terms = terms.below(self.n_variables())?;
        let result = self.run(py, terms.len(), |source| {
            if !source.cells.is_empty() {
                return centred_matrix(&source.covariances(sample)?, &terms);
            }
            let own =
                source.covariances_of(block::Variables::of_terms(terms.iter().copied()), sample)?;
            centred_matrix(&own, &Vec::from_iter(0..terms.len()))
        })?;
        with_matrix(py, result)
    }

    fn covariances_of<'py>(
        &self,
        py: Python<'py>,
        variables: Variables,
    ) -> PyResult<(Vector<'py>, Matrix<'py>)> {
        let variables = self.read(&variables)?;
        let all = Vec::from_iter(0..variables.count());
        let job = |source: &data::Source| {
            centred_matrix(&source.covariances_of(variables, source.n_folds)?, &all)
        };
        with_matrix(py, self.run(py, all.len(), job)?)
    }

    fn scan<'py>(
        &self,
        py: Python<'py>,
        variables: Variables,
        centres: Given,
        weight: f64,
    ) -> PyResult<Matrix<'py>> {
        let (variables, centres) = (self.read(&variables)?, centres.as_array().to_vec());
        let shape = [variables.count(), self.facts.n_terms];
        matrix(py, self.run(py, shape[0], |source| source.scan(variables, centres, weight))?, shape)
    }

    fn effects<'py>(
        &self,
        py: Python<'py>,
        variables: Variables,
        of_fit: bool,
    ) -> PyResult<Matrix<'py>> {
        let mut variables = self.read(&variables)?;
        self.run(py, variables.count(), |source| {
            if of_fit && !source.loss.is_quadratic() {
                return source.own_effects(&variables).map(|own| variables.effects = own);
            }
            let effects = source.fixed_effects(&[source.n_folds])?;
            let sets = effects.iter().map(|own| &**own).zip([&mut variables]);
            let mut sets: Vec<_> =
                sets.map(|(effects, own)| (own, effects, Subset::Sample(source.n_folds))).collect();
            if of_fit { source.fit_effects(&mut sets) } else { source.absorb(&mut sets).map(drop) }
        })?;
        matrix(py, variables.effects, [self.facts.n_levels, variables.constants.len()])
    }

    fn limits<'py>(&self, py: Python<'py>, terms: Index) -> PyResult<(Matrix<'py>, Matrix<'py>)> {
        let mut own = block::Variables::of_terms(terms.below(self.facts.n_terms)?);
        self.run(py, 1, |source| {
            Scorer::limit(source, &mut [(&mut Scorer::new(source.n_folds, None), &mut own)])
        })?;
        limits_of(py, &own)
    }

    fn held_out<'py>(
        &self,
        py: Python<'py>,
        fold: usize,
        predictors: Variables,
    ) -> PyResult<((Matrix<'py>, Matrix<'py>), Matrix<'py>)> {
        let own = self.read(&predictors)?;
        let own =
            self.run(py, own.count(), |source| data::held_out_predictors(source, fold, own))?;
        let (limits, count) = (limits_of(py, &own)?, own.count());
        let n_levels = own.effects.len() / count.max(1);
        Ok((limits, matrix(py, own.effects, [n_levels, count])?))
    }

    fn gradient<'py>(
        &self,
        py: Python<'py>,
        model: Model,
        centres: Given,
    ) -> PyResult<Vector<'py>> {
        let (model, centres) = (self.model(&model)?, centres.as_array().to_vec());
        if centres.len() != self.n_variables() {
            return Err(PyValueError::new_err("each term needs a centre"));
        }
        let question = Question::Gradient { model, centres: Some(centres.into()) };
        Ok(PyArray1::from_slice(py, &self.run(py, 2, |own| own.ask_one(question))?.sums()[1..]))
    }

    fn hessian<'py>(&self, py: Python<'py>, model: Model) -> PyResult<Matrix<'py>> {
        let (model, size) = (self.model(&model)?, model.coefs.len());
        let question = Question::Hessian { model, first: 0, effects: Vec::new(), floor: 0.0 };
        matrix(py, self.run(py, size, |source| source.ask_one(question))?.sums(), [size; 2])
    }

    fn score<'py>(
        &self,
        py: Python<'py>,
        fold: usize,
        predictors: Variables,
    ) -> PyResult<(Vector<'py>, f64)> {
        let (predictors, mut scorer) = (self.read(&predictors)?, Scorer::new(fold, None));
        let mut losses = self.run(py, predictors.count(), |source| {
            data::score(source, &mut [(&mut scorer, predictors)])
        })?;
        Ok((PyArray1::from_vec(py, losses.remove(0)), scorer.weight))
    }
}

//! Runs core jobs without the GIL, and turns their failures into ordinary exceptions.

use std::sync::{Arc, OnceLock};

use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use riata_core::{Error, Result, runtime};

/// A job of fewer operations than this is over before threads could start.
const LEAST_THREADED_WORK: usize = 1 << 19;

#[derive(Clone, Copy)]
pub struct Execution<'a> {
    pub threads: usize,
    /// Roughly the job's operations.
    pub work: usize,
    /// Called now and then with the steps done and their total.
    pub progress: Option<&'a Py<PyAny>>,
}

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        Error::Memory { .. } => PyMemoryError::new_err(message),
        Error::Magnitude { .. } | Error::Invalid(_) => PyValueError::new_err(message),
        Error::Panic | Error::Threads(_) => PyRuntimeError::new_err(message),
    }
}

impl Execution<'_> {
    pub fn run<T: Send>(self, py: Python, job: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
        let progress = self.progress.map(|progress| progress.clone_ref(py));
        let raised = Arc::new(OnceLock::new());
        let shared = Arc::clone(&raised);
        // Signals reach only the thread that Python called from, so that one polls.
        let poll = move |done, total| {
            let report = |py: Python| {
                py.check_signals()?;
                progress.as_ref().map(|progress| progress.call1(py, (done, total))).transpose()
            };
            Python::attach(report).map_err(|error| shared.set(error)).is_ok()
        };
        let threads = if self.work < LEAST_THREADED_WORK { 1 } else { self.threads };
        let result = py.detach(|| runtime::run(threads, job, poll));
        raised.get().map_or_else(|| result.map_err(exception), |error| Err(error.clone_ref(py)))
    }
}

#[pyfunction]
pub fn has_memory(n_bytes: usize) -> bool {
    runtime::memory::require(n_bytes, "").is_ok()
}

#[pyfunction]
pub fn count_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

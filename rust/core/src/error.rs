//! What can go wrong. Failing to converge is a status of a solution, not an error.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("interrupted")]
    Interrupted,
    #[error("{what} needs {:.1} GB, which could not be allocated", *.bytes as f64 / 1e9)]
    Memory { what: &'static str, bytes: usize },
    #[error("the values of term {term} lie outside 1e-140 to 1e140 in size; rescale its inputs")]
    Magnitude { term: usize },
    #[error("{0}")]
    Invalid(&'static str),
    #[error("internal error in riata; please report it")]
    Panic,
    #[error("could not start threads: {0}")]
    Threads(#[from] rayon::ThreadPoolBuildError),
}

pub type Result<T> = std::result::Result<T, Error>;

pub fn ensure(condition: bool, problem: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid(problem)) }
}

/// An empty vector with room for `length` items. A plain allocation would abort on failure.
pub fn reserved<T>(length: usize, what: &'static str) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let bytes = length.saturating_mul(size_of::<T>());
    items.try_reserve_exact(length).map_err(|_| Error::Memory { what, bytes })?;
    Ok(items)
}

pub fn filled<T: Clone>(value: T, length: usize, what: &'static str) -> Result<Vec<T>> {
    let mut items = reserved(length, what)?;
    items.resize(length, value);
    Ok(items)
}

//! What can go wrong. Failing to converge is a status of a solution, not an error.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("interrupted")]
    Interrupted,
    #[error("{what} would need about {} MB of memory, which is not available", bytes / 1_000_000)]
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

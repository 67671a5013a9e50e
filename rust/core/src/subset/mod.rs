//! Least squares on subsets of the terms, found exactly or greedily.

mod best;
mod node;
mod paths;
mod space;
mod stepwise;

pub use best::best_subsets;
pub use paths::{Search, stepwise_paths};

//! `riata._core`: arrays in, arrays out, threads and errors. `_core.pyi` documents each name.

mod arrays;
mod block;
mod design;
mod execute;
mod kernel;
mod leave_one_out;
mod matrices;
mod paths;
mod sieve;
mod source;
mod subset;
mod survival;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::block::{Answers, Block, Questions, inverse_link};
    #[pymodule_export]
    use crate::design::{Design, bin_codes};
    #[pymodule_export]
    use crate::execute::{count_cores, has_memory};
    #[pymodule_export]
    use crate::kernel::kernel_means;
    #[pymodule_export]
    use crate::leave_one_out::leave_one_out;
    #[pymodule_export]
    use crate::matrices::{cluster_scores, multiply, non_finite_columns, pivoted_cholesky};
    #[pymodule_export]
    use crate::paths::{FoldPaths, fit_paths};
    #[pymodule_export]
    use crate::sieve::Sieve;
    #[pymodule_export]
    use crate::source::{Cells, Effects, Source};
    #[pymodule_export]
    use crate::subset::{best_subsets, stepwise_paths};
    #[pymodule_export]
    use crate::survival::RiskSets;
}

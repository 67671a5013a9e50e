//! `riata._core`: arrays in, arrays out, threads and errors. `_core.pyi` documents each name.

mod blocks;
mod design;
mod execute;
mod kernel;
mod moments;
mod paths;
mod steering;
mod subset;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::blocks::{multiply, non_finite_columns};
    #[pymodule_export]
    use crate::design::Design;
    #[pymodule_export]
    use crate::execute::count_cores;
    #[pymodule_export]
    use crate::kernel::kernel_means;
    #[pymodule_export]
    use crate::moments::merge_moments;
    #[pymodule_export]
    use crate::paths::{fit_moments, fit_rows};
    #[pymodule_export]
    use crate::steering::{Grid, curve_minimum, entries, hidden_alphas};
    #[pymodule_export]
    use crate::subset::{Stepwise, best_subsets};
}

//! SIMD kernels and factorisations. Matrix products come from faer, always sequential: callers
//! split the work themselves.

mod cholesky;
pub mod cross;
pub mod elementary;
mod gram;
mod lanes;
mod panel;
mod pivoted;
mod square;
mod stored_scan;
pub mod vector;

pub use cholesky::{Cholesky, DEPENDENT, Rows};
pub use gram::Gram;
pub use lanes::{Lanes, Wide, already_vectorised, vectorised};
pub(crate) use lanes::{arch, under, with_simd};
pub use pivoted::pivoted_cholesky;
pub use square::Square;
pub use stored_scan::{ROWS_IN_STEP, SUMS_AT_ONCE, add_combinations, scan_columns, scan_rows};

use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par};

/// `out += left @ right`
pub fn add_product<T: ComplexField + From<f32>>(out: MatMut<T>, left: MatRef<T>, right: MatRef<T>) {
    faer::linalg::matmul::matmul(out, Accum::Add, left, right, T::from(1.0), Par::Seq);
}

/// `out -= left @ right`
pub fn subtract_product(out: MatMut<f64>, left: MatRef<f64>, right: MatRef<f64>) {
    faer::linalg::matmul::matmul(out, Accum::Add, left, right, -1.0, Par::Seq);
}

/// `out += tril(factor @ factor.T)`
pub fn add_lower_square(out: MatMut<f64>, factor: MatRef<f64>) {
    use faer::linalg::matmul::triangular::{BlockStructure::*, matmul};
    let right = factor.transpose();
    matmul(
        out,
        TriangularLower,
        Accum::Add,
        factor,
        Rectangular,
        right,
        Rectangular,
        1.0,
        Par::Seq,
    );
}

/// Solves a small positive definite system by elimination. A singular one gives non-finite values.
pub fn solve_small<const N: usize>(mut matrix: [[f64; N]; N], mut right: [f64; N]) -> [f64; N] {
    for pivot in 0..N {
        let pivot_row = matrix[pivot];
        for row in (0..N).filter(|&row| row != pivot) {
            let ratio = matrix[row][pivot] / pivot_row[pivot];
            matrix[row] = std::array::from_fn(|k| matrix[row][k] - ratio * pivot_row[k]);
            right[row] -= ratio * right[pivot];
        }
    }
    std::array::from_fn(|k| right[k] / matrix[k][k])
}

/// The steps between two of Anderson's extrapolations.
pub const ANDERSON_MEMORY: usize = 5;

/// The shares, which sum to 1, in which some steps best cancel. `product` gives their dot products.
pub fn anderson_shares(product: impl Fn(usize, usize) -> f64) -> Option<[f64; ANDERSON_MEMORY]> {
    let entry =
        |i: usize, j: usize| product(i.max(j), i.min(j)) * (1.0 + 1e-10 * f64::from(i == j));
    let matrix = std::array::from_fn(|i| std::array::from_fn(|j| entry(i, j)));
    let solved = solve_small(matrix, [1.0; ANDERSON_MEMORY]);
    let total: f64 = solved.iter().sum();
    total.is_normal().then(|| solved.map(|share| share / total))
}

#[cfg(test)]
mod tests;

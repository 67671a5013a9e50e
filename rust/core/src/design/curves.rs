//! Piecewise polynomials of single terms. A prediction sums a column's splines into one of these.

use super::Design;
use super::coded::{MOST_BINS, count_below};
use crate::error::ensure;
use crate::{Result, runtime};

const ROWS_AT_ONCE: usize = 1024;

/// It is constant beyond its outer breaks.
pub struct Curve<'a> {
    pub breaks: &'a [f64],
    /// For each piece, from the highest power down, in the share of the way across it.
    pub coefs: &'a [f64],
}

impl Design<'_> {
    /// `out += sum(curves[k](Z[:, k]))`
    pub fn add_curves(&self, curves: &[Curve], out: &mut [f64]) -> Result<()> {
        let is_sound = |own: &Curve| {
            (2..=MOST_BINS).contains(&own.breaks.len())
                && own.coefs.len().is_multiple_of(own.breaks.len() - 1)
        };
        let has_all = curves.len() == self.n_terms() && out.len() == self.n_rows();
        ensure(has_all && curves.iter().all(is_sound), "each term needs a curve")?;
        let size = runtime::task_size(8 * curves.len()).next_multiple_of(ROWS_AT_ONCE);
        runtime::map(out.chunks_mut(size).enumerate(), |(task, out)| {
            let (mut values, mut pieces) = ([0.0; ROWS_AT_ONCE], [0; ROWS_AT_ONCE]);
            for (block, out) in out.chunks_mut(ROWS_AT_ONCE).enumerate() {
                let first = (task * size + block * ROWS_AT_ONCE) as u32;
                let rows = Vec::from_iter(first..first + out.len() as u32);
                let (values, pieces) = (&mut values[..out.len()], &mut pieces[..out.len()]);
                for (term, &Curve { breaks, coefs }) in curves.iter().enumerate() {
                    self.gather(term, &rows, values);
                    count_below(&breaks[1..breaks.len() - 1], values, pieces);
                    let order = coefs.len() / (breaks.len() - 1);
                    for ((out, value), &piece) in out.iter_mut().zip(&*values).zip(&*pieces) {
                        let (low, high) = (breaks[piece as usize], breaks[piece as usize + 1]);
                        let share = ((value - low) / (high - low)).clamp(0.0, 1.0);
                        let own = &coefs[piece as usize * order..][..order];
                        *out += own.iter().fold(0.0, |sum, coef| sum * share + coef);
                    }
                }
            }
            Ok(())
        })?;
        Ok(())
    }
}

//! Of two equal terms, the lasso gives the first the coefficient.
//!
//! Rounding would choose either, and a rough Hessian would let both in. So the second gets twice the
//! penalty. It then stays at 0, where under its true penalty it is as near optimal as the first.

use super::working_set::WorkingSet;
use crate::data::Data;
use crate::penalty::{Coordinate, Shape, Ties};

/// The data compares the terms whose correlation is within this of 1, in each kind of Hessian.
const EXACT_DOUBT: f64 = 1e-10;
const ROUGH_DOUBT: f64 = 3e-5;

impl<D: Data> WorkingSet<'_, D> {
    /// For the slots that the Hessian has for the first time.
    pub(super) fn discourage_twins(&mut self, data: &D) {
        let (penalty, matrix) = (self.penalty.penalty, &self.hessian.matrix);
        let is_lasso = penalty.shape() == Shape::LASSO && matches!(penalty.ties(), Ties::None);
        if !is_lasso || self.penalty.n_sharing > 1 {
            return;
        }
        let share = 1.0 - if self.will_be_rough { ROUGH_DOUBT } else { EXACT_DOUBT };
        for slot in std::mem::replace(&mut self.n_compared, matrix.size())..matrix.size() {
            let (own, mut column) = (self.coordinates[slot], vec![0.0; matrix.size()]);
            matrix.subtract_column(&mut column, -1.0, slot);
            let is_twin = |(first, other): (usize, &Coordinate)| {
                column[first].abs() > share * column[slot]
                    && (other.factor * other.unit / (own.factor * own.unit) - 1.0).abs() < 1e-13
                    && (other.low.is_infinite() && other.high.is_infinite())
                    && data.are_twins([first, slot])
            };
            if self.coordinates[..slot].iter().enumerate().any(is_twin) {
                self.coordinates[slot].factor *= 2.0;
            }
        }
    }
}

//! The unpenalised refit of the selected terms (Belloni and Chernozhukov, 2013). It is the same
//! solver at alpha 0, with every other term held at 0, so a term that depends on the others drops
//! out.

use super::working_set::WorkingSet;
use crate::Result;
use crate::data::{Data, Solution, Trial};
use crate::penalty::{Coordinate, Shape, TermPenalty};

/// A likelihood that is still rising after this many steps has no maximum.
const MOST_ITERATIONS: usize = 500;
/// A refit's violations are measured against this share of the null model's gradient. That is an
/// aim: it has failed only if it misses a hundredfold.
const MEASURE: f64 = 1e-4;
const REPORTED_SHARE: f64 = 1e-2;

pub struct Refit<'a, D: Data> {
    set: WorkingSet<'a, D>,
    /// The slots that were last refitted, and the result.
    last: Option<(Vec<usize>, Trial)>,
}

impl<'a, D: Data> Refit<'a, D> {
    pub fn new(penalised: &WorkingSet<'a, D>) -> Self {
        let mut penalty = TermPenalty { penalty: &Shape::LASSO, ..penalised.penalty.clone() };
        penalty.tolerance.floor = penalty.tolerance.floor.max(MEASURE * penalty.tolerance.cap);
        Self { set: WorkingSet::new(penalty, 0.0, MOST_ITERATIONS), last: None }
    }

    /// The refit of each trial of the `penalised` working set, which is left as it was.
    pub async fn of(
        &mut self,
        data: &mut D,
        penalised: &mut WorkingSet<'a, D>,
        trials: &[Trial],
    ) -> Result<Vec<Solution>> {
        // A quadratic loss has one Hessian, so the refit borrows it.
        let borrows = data.standardisation().is_quadratic
            && penalised.hessian.matrix.size() > self.set.hessian.matrix.size();
        if borrows {
            std::mem::swap(&mut self.set.hessian, &mut penalised.hessian);
        }
        let mut solutions = Vec::new();
        for trial in trials {
            let refit = self.refit(data, &penalised.coordinates, trial).await?;
            let violation = trial.violation.max(REPORTED_SHARE * refit.violation);
            solutions.push(
                self.set
                    .solution(data, &Trial { violation, iterations: trial.iterations, ..refit }),
            );
        }
        if borrows {
            std::mem::swap(&mut self.set.hessian, &mut penalised.hessian);
        }
        data.move_to(&penalised.coefs).await?;
        Ok(solutions)
    }

    async fn refit(
        &mut self,
        data: &mut D,
        coordinates: &[Coordinate],
        trial: &Trial,
    ) -> Result<Trial> {
        let is_free = |&slot: &usize| trial.coefs[slot] != 0.0 || coordinates[slot].factor == 0.0;
        let free: Vec<usize> = (0..trial.coefs.len()).filter(is_free).collect();
        if let Some((_, refit)) = self.last.as_ref().filter(|last| last.0 == free) {
            return Ok(refit.clone());
        }
        let (set, at_zero) =
            (&mut self.set, |own: &Coordinate| Coordinate { low: 0.0, high: 0.0, ..*own });
        set.coordinates = coordinates.iter().map(at_zero).collect();
        free.iter().for_each(|&slot| set.coordinates[slot] = coordinates[slot]);
        set.set_tolerances();
        set.iterations = 0;
        set.move_to(data, trial.coefs.clone()).await?;
        let violation = set.solve(data, false).await?;
        Ok(self.last.insert((free, set.trial(violation))).1.clone())
    }
}

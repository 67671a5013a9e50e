//! The group lasso on a working set's Gram matrix.
//!
//! Block updates let groups in and out. On the groups that are in, the objective is smooth, and
//! conjugate gradients finish it. Their preconditioner is a factor of the Hessian in which a
//! group's block is renewed only once the group has moved far from where that block was taken.

use std::ops::Range;

use super::conjugate::Conjugate;
use super::group::{self, norm, run_violation, weight};
use super::separable::ENTRY_SHARE;
use super::{Groups, Minimiser, Point, Slots, Task};
use crate::Result;
use crate::linalg::vector::{add_scaled, dot};
use crate::linalg::{Cholesky, Gram};
use crate::runtime::checkpoint;

/// Now and then every group gets a block update, which makes progress whatever holds Newton back.
const STEPS_PER_FULL_SWEEP: usize = 25;
const PROXIMAL_STEPS: usize = 3;
/// A group's block is renewed once the group has moved by this multiple of its size.
const DRIFT: f64 = 1.5;

/// A working set, and the runs of its slots that are groups.
struct GroupModel<'a> {
    slots: Slots<'a>,
    runs: Vec<Range<usize>>,
}

impl GroupModel<'_> {
    /// For each slot: whether it is free, its run's start, and `alpha / norm` of its group.
    fn faces(&self, coefs: &[f64]) -> Vec<Face> {
        let mut faces = Vec::with_capacity(coefs.len());
        for run in &self.runs {
            let size = norm(&self.slots.coordinates[run.clone()], &coefs[run.clone()]);
            faces.extend(run.clone().map(|slot| {
                let (coordinate, coef) = (&self.slots.coordinates[slot], coefs[slot]);
                let is_free =
                    (size > 0.0 || coef != 0.0) && coef > coordinate.low && coef < coordinate.high;
                let ridge = if size > 0.0 {
                    self.slots.alpha * weight(coordinate).powi(2) / size
                } else {
                    0.0
                };
                let radial =
                    if size > 0.0 { ridge.sqrt() * weight(coordinate) * coef / size } else { 0.0 };
                Face { is_free, start: run.start, ridge, radial }
            }));
        }
        faces
    }
}

/// Within a group, the penalty's Hessian is `diag(ridge) - outer(radial, radial)`, and its slope
/// is `ridge * coef`.
struct Face {
    is_free: bool,
    start: usize,
    ridge: f64,
    radial: f64,
}

pub struct GroupDescent<'a> {
    groups: &'a Groups,
    factor: Cholesky,
    /// For each slot in the factor, the coefficient and the alpha that it went in with.
    taken_at: Vec<Option<(f64, f64)>>,
}

impl Minimiser for GroupDescent<'_> {
    fn minimise(&mut self, gram: &Gram, task: Task, (coefs, gradient): Point) -> Result<usize> {
        let Task { slots, guess, goal, budget } = task;
        let groups = &GroupModel { slots, runs: self.groups.runs(slots.coordinates) };
        if let Some(guess) = guess {
            let ahead: Vec<f64> = guess.iter().zip(&*coefs).map(|(to, from)| to - from).collect();
            search(gram, groups, (coefs, gradient), &ahead);
        }
        self.taken_at.resize(coefs.len(), None);
        let mut conjugate = None;
        for iteration in 1..=budget {
            checkpoint()?;
            let moved =
                self.sweep(gram, groups, (coefs, gradient), iteration % STEPS_PER_FULL_SWEEP == 0)?;
            let faces = groups.faces(coefs);
            if self.update_factor(gram, groups, &faces, coefs)? | moved {
                conjugate = None;
            }
            let reduced = |slot: usize| {
                if faces[slot].is_free {
                    gradient[slot] - faces[slot].ridge * coefs[slot]
                } else {
                    0.0
                }
            };
            let reduced: Vec<f64> = (0..coefs.len()).map(reduced).collect();
            conjugate = Conjugate::after(conjugate, &self.factor, reduced);
            if let Some(Conjugate { direction, .. }) = &conjugate {
                search(gram, groups, (coefs, gradient), direction);
            }
            if groups
                .runs
                .iter()
                .all(|run| run_violation(slots, run, coefs, gradient) <= 0.7 * goal)
            {
                return Ok(iteration);
            }
        }
        Ok(budget)
    }
}

impl<'a> GroupDescent<'a> {
    pub fn new(groups: &'a Groups) -> Self {
        Self { groups, factor: Cholesky::default(), taken_at: Vec::new() }
    }

    /// Updates each group that should leave, or that the factor cannot move as it should. Returns
    /// whether there was one.
    fn sweep(
        &self,
        gram: &Gram,
        groups: &GroupModel,
        (coefs, gradient): Point,
        is_full: bool,
    ) -> Result<bool> {
        let (Slots { alpha, coordinates, .. }, mut moved) = (groups.slots, false);
        for run in &groups.runs {
            checkpoint()?;
            let (members, old) = (&coordinates[run.clone()], coefs[run.clone()].to_vec());
            let is_in = old.iter().any(|&coef| coef != 0.0);
            // Newton steps cannot turn a group that is nearer to 0 than to where it belongs.
            let unmet: f64 =
                group::misses(members, alpha, &old, &gradient[run.clone()]).map(|v| v * v).sum();
            let is_beyond_newton = is_full
                || unmet > dot(&old, &old)
                || run.clone().any(|slot| self.taken_at[slot].is_none());
            let is_stuck = is_beyond_newton
                && (is_in || run_violation(groups.slots, run, coefs, gradient) > ENTRY_SHARE)
                && unmet > 0.0;
            if !is_in && !is_stuck {
                continue;
            }
            let gradient_at = |new: &[f64]| -> Vec<f64> {
                let fall = |row| {
                    run.clone()
                        .zip(new.iter().zip(&old))
                        .map(|(slot, (new, old))| gram.get(row, slot) * (new - old))
                        .sum::<f64>()
                };
                run.clone().map(|row| gradient[row] - fall(row)).collect()
            };
            let mut new = vec![0.0; run.len()];
            let may_leave = members.iter().all(|c| c.confine(0.0) == 0.0 && c.factor > 0.0);
            if !(may_leave && group::entry_alpha(members, &gradient_at(&new)) <= alpha) {
                if !is_stuck {
                    continue;
                }
                let row_sum = |row| run.clone().map(|slot| gram.get(row, slot).abs()).sum::<f64>();
                let step = run.clone().map(row_sum).fold(0.0, f64::max).recip();
                new.clone_from(&old);
                for _ in 0..PROXIMAL_STEPS.min(run.len()) {
                    let there = gradient_at(&new);
                    add_scaled(&mut new, step, &there);
                    group::shrink(members, step * alpha, &mut new);
                }
            }
            for (slot, new) in run.clone().zip(new) {
                gram.subtract_column(gradient, new - coefs[slot], slot);
                (coefs[slot], moved) = (new, true);
            }
        }
        Ok(moved)
    }

    /// Returns whether the factor changed.
    fn update_factor(
        &mut self,
        gram: &Gram,
        groups: &GroupModel,
        faces: &[Face],
        coefs: &[f64],
    ) -> Result<bool> {
        let (alpha, mut changed) = (groups.slots.alpha, false);
        let mut entrants = Vec::new();
        for run in &groups.runs {
            let (mut drift, mut size, mut is_stale) = (0.0, 0.0, false);
            for slot in run.clone() {
                is_stale |= faces[slot].is_free != self.taken_at[slot].is_some();
                if let Some((coef, then)) = self.taken_at[slot].filter(|_| run.len() > 1) {
                    drift += (coefs[slot] * then - coef * alpha).powi(2);
                    size += (coef * alpha).powi(2).min((coefs[slot] * then).powi(2));
                }
            }
            if is_stale || drift > DRIFT.powi(2) * size {
                self.taken_at[run.clone()].fill(None);
                entrants.extend(run.clone().filter(|&slot| faces[slot].is_free));
                changed = true;
            }
        }
        // Taking out many slots costs more than starting again.
        let leaving = self.factor.members().filter(|&slot| self.taken_at[slot].is_none()).count();
        if leaving * 8 > self.factor.members().count() {
            self.factor = Cholesky::default();
            entrants = (0..coefs.len()).filter(|&slot| faces[slot].is_free).collect();
            // Small groups go stale soonest, and are cheapest to renew at the end.
            entrants.sort_by(|&a, &b| {
                faces[faces[a].start].ridge.total_cmp(&faces[faces[b].start].ridge)
            });
        }
        self.factor.remove(|slot| self.taken_at[slot].is_none())?;
        entrants.iter().for_each(|&slot| self.taken_at[slot] = Some((coefs[slot], alpha)));
        let hessian = |a: usize, b: usize| {
            let own = if faces[a].start == faces[b].start {
                faces[a].radial * faces[b].radial
            } else {
                0.0
            };
            // A little of the radial curvature is left in, which keeps dependent groups apart.
            gram.get(a, b) + (if a == b { faces[a].ridge } else { 0.0 } - (1.0 - 1e-6) * own)
        };
        self.factor
            .append(hessian, &entrants)?
            .into_iter()
            .for_each(|slot| self.taken_at[slot] = None);
        Ok(changed)
    }
}

/// Minimises along `direction`, as far as the first bound, by bisection on the slope.
fn search(gram: &Gram, groups: &GroupModel, (coefs, gradient): Point, direction: &[f64]) {
    let Slots { alpha, coordinates, .. } = groups.slots;
    let image = gram.multiply(direction);
    let (descent, curvature) = (dot(direction, gradient), dot(direction, &image));
    // Each group's squared norm is a quadratic in the length.
    let quadratic = |run: &Range<usize>| {
        let terms = run.clone().map(|slot| {
            (weight(&coordinates[slot]) * coefs[slot], weight(&coordinates[slot]) * direction[slot])
        });
        terms.fold([0.0; 3], |[a, b, c], (at, along)| {
            [a + at * at, b + at * along, c + along * along]
        })
    };
    let norms: Vec<[f64; 3]> =
        groups.runs.iter().map(quadratic).filter(|norm| norm[2] > 0.0).collect();
    let slope = |length: f64| {
        let of_group = |&[a, b, c]: &[f64; 3]| {
            (b + length * c) / (a + length * (2.0 * b + length * c)).max(1e-30 * a).sqrt()
        };
        length * curvature - descent + alpha * norms.iter().map(of_group).sum::<f64>()
    };
    let room = |slot: usize| {
        (coordinates[slot].confine(f64::INFINITY.copysign(direction[slot])) - coefs[slot])
            / direction[slot]
    };
    let reach =
        (0..coefs.len()).filter(|&slot| direction[slot] != 0.0).map(room).fold(4.0, f64::min);
    let (mut low, mut high) = (0.0, reach);
    if slope(0.0) >= 0.0 {
        return;
    }
    while high - low > 1e-4 * high && slope(high) > 0.0 {
        let middle = f64::midpoint(low, high);
        *(if slope(middle) < 0.0 { &mut low } else { &mut high }) = middle;
    }
    let length = if slope(high) > 0.0 { low } else { high };
    let moved = |slot: usize| {
        let is_at_bound = direction[slot] != 0.0 && room(slot) <= length;
        coordinates[slot].confine(if is_at_bound {
            f64::INFINITY.copysign(direction[slot])
        } else {
            coefs[slot] + length * direction[slot]
        })
    };
    let next: Vec<f64> = (0..coefs.len()).map(moved).collect();
    coefs.copy_from_slice(&next);
    add_scaled(gradient, -length, &image);
}

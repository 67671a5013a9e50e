//! Block updates of groups that span the outputs of least squares, on the Gram matrix that those
//! share. A sweep then costs one matrix product. Anderson's method speeds the sweeps up (Bertrand
//! and Massias, 2021).

use std::ops::Range;

use faer::Mat;

use super::outputs::Distinct;
use super::separable::ENTRY_SHARE;
use super::{Groups, Penalty, Point, Slots, Task, group};
use crate::Result;
use crate::linalg::vector::{add_scaled, dot};
use crate::linalg::{ANDERSON_MEMORY, Gram, Square, anderson_shares};
use crate::runtime::checkpoint;

/// Past this many slots, a matrix of all of them is too large to fall back on.
const MOST_SLOTS: usize = 12_000;

pub struct GroupSweeps<'a> {
    groups: &'a Groups,
    n_outputs: usize,
    gram: Square,
    /// The sweeps that have been made at the last alpha.
    spent: (f64, usize),
}

/// A run of slots, the range of terms that holds theirs, and one over a bound on their curvature.
struct Run {
    slots: Range<usize>,
    terms: Range<usize>,
    step: f64,
}

/// The quadratic model: a point, and the gradient there as terms by outputs.
struct Model<'m> {
    gram: &'m Square,
    distinct: &'m Distinct,
    slots: Slots<'m>,
    origin: Vec<f64>,
    gradient: Mat<f64>,
}

impl<'a> GroupSweeps<'a> {
    pub fn new(groups: &'a Groups, n_outputs: usize) -> Self {
        Self { groups, n_outputs, gram: Square::default(), spent: (f64::NAN, 0) }
    }

    /// As [`super::Minimiser::minimise`], or `None` once Newton steps would be quicker.
    pub fn minimise(
        &mut self,
        shared: &Gram,
        distinct: &Distinct,
        task: Task,
        (coefs, gradient): Point,
    ) -> Result<Option<usize>> {
        let slots = task.slots;
        self.gram.follow(shared)?;
        let model = Model {
            gram: &self.gram,
            distinct,
            slots,
            origin: coefs.to_vec(),
            gradient: distinct.spread(gradient, self.n_outputs),
        };
        let runs: Vec<Run> = self
            .groups
            .runs(slots.coordinates)
            .into_iter()
            .map(|run| model.run(shared, run))
            .collect();
        let first = gradient.to_vec();
        let objective = |coefs: &[f64], gradient: &[f64]| {
            let each = coefs.iter().zip(&model.origin).zip(gradient.iter().zip(&first));
            let fall: f64 = each.map(|((to, from), (now, then))| (to - from) * (now + then)).sum();
            self.groups.value(slots, coefs) - 0.5 * fall
        };
        let (mut count, mut proposal) = (0, task.guess.map(<[f64]>::to_vec));
        let spent = if self.spent.0 == slots.alpha { self.spent.1 } else { 0 };
        // A factor of all slots costs about as much as this many sweeps.
        let patience = 10 * self.n_outputs + coefs.len() * self.n_outputs / 20;
        loop {
            if let Some(proposal) = proposal {
                let there = model.gradient_at(&proposal);
                if objective(&proposal, &there) < objective(coefs, gradient) {
                    coefs.copy_from_slice(&proposal);
                    gradient.copy_from_slice(&there);
                }
            }
            let is_solved = self.groups.violation(slots, coefs, gradient) <= 0.7 * task.goal;
            if is_solved || count >= task.budget {
                self.spent = (slots.alpha, spent + count);
                return Ok(Some(count.max(1)));
            }
            if spent + count > patience && coefs.len() <= MOST_SLOTS {
                return Ok(None);
            }
            let mut history = vec![coefs.to_vec()];
            for _ in 0..ANDERSON_MEMORY {
                checkpoint()?;
                count += 1;
                if model.sweep(&runs, coefs) <= task.goal {
                    break;
                }
                history.push(coefs.to_vec());
            }
            gradient.copy_from_slice(&model.gradient_at(coefs));
            proposal = (history.len() > ANDERSON_MEMORY)
                .then(|| extrapolated(&history, &runs, slots))
                .flatten();
        }
    }
}

impl Model<'_> {
    fn run(&self, shared: &Gram, slots: Range<usize>) -> Run {
        let mut own: Vec<usize> = self.distinct.places[slots.clone()].iter().map(|e| e.0).collect();
        own.sort_unstable();
        own.dedup();
        let row_sum = |&row: &usize| own.iter().map(|&k| shared.get(k, row).abs()).sum::<f64>();
        let step = own.iter().map(row_sum).fold(0.0, f64::max).recip();
        Run { slots, terms: own[0]..own[own.len() - 1] + 1, step }
    }

    fn changes(&self, coefs: &[f64]) -> Mat<f64> {
        let mut changes = coefs.to_vec();
        add_scaled(&mut changes, -1.0, &self.origin);
        self.distinct.spread(&changes, self.gradient.ncols())
    }

    fn gradient_at(&self, coefs: &[f64]) -> Vec<f64> {
        let all =
            self.gram.remainder(0..self.gradient.nrows(), &self.gradient, &self.changes(coefs));
        self.distinct.places.iter().map(|&(term, output)| all.get(term, output)).collect()
    }

    /// Returns about the worst violation that it met.
    fn sweep(&self, mut runs: &[Run], coefs: &mut [f64]) -> f64 {
        let (mut changes, mut targets, mut own) = (self.changes(coefs), Vec::new(), Vec::new());
        let mut worst = 0.0;
        while let Some(leading) = runs.first() {
            let mut gradient = self.gram.remainder(leading.terms.clone(), &self.gradient, &changes);
            let some;
            (some, runs) =
                runs.split_at(runs.iter().take_while(|run| gradient.holds(&run.terms)).count());
            for Run { slots, step, .. } in some {
                let (places, old) =
                    (&self.distinct.places[slots.clone()], &mut coefs[slots.clone()]);
                let (members, allowed) =
                    (&self.slots.coordinates[slots.clone()], &self.slots.tolerances[slots.clone()]);
                own.clear();
                own.extend(places.iter().map(|&(term, output)| gradient.get(term, output)));
                if old.iter().all(|&coef| coef == 0.0) {
                    let mut each = group::misses(members, self.slots.alpha, old, &own).zip(allowed);
                    if each.all(|(miss, allowed)| miss <= ENTRY_SHARE * allowed) {
                        continue;
                    }
                }
                targets.clear();
                targets.extend(old.iter().zip(&own).map(|(coef, own)| coef + step * own));
                group::shrink(members, step * self.slots.alpha, &mut targets);
                for (((coef, target), &place), allowed) in
                    old.iter_mut().zip(&mut targets).zip(places).zip(allowed)
                {
                    *target -= std::mem::replace(coef, *target);
                    changes[place] += *target;
                    if target.abs() > worst * step * allowed {
                        worst = target.abs() / (step * allowed);
                    }
                }
                self.gram
                    .update(&mut gradient, places.iter().copied().zip(targets.iter().copied()));
            }
        }
        worst
    }
}

/// Where some sweeps seem to lead. A group that the last left at 0 stays there.
fn extrapolated(history: &[Vec<f64>], runs: &[Run], slots: Slots) -> Option<Vec<f64>> {
    let step = |pair: &[Vec<f64>]| pair[1].iter().zip(&pair[0]).map(|(a, b)| a - b).collect();
    let steps: Vec<Vec<f64>> = history.windows(2).map(step).collect();
    let shares = anderson_shares(|i, j| dot(&steps[i], &steps[j]))?;
    let (last, mut out) = (&history[history.len() - 1], vec![0.0; history[0].len()]);
    for (share, point) in shares.into_iter().zip(&history[1..]) {
        add_scaled(&mut out, share, point);
    }
    for run in runs.iter().filter(|run| last[run.slots.clone()].iter().all(|&coef| coef == 0.0)) {
        out[run.slots.clone()].fill(0.0);
    }
    out.iter_mut().zip(slots.coordinates).for_each(|(coef, own)| *coef = own.confine(*coef));
    Some(out)
}

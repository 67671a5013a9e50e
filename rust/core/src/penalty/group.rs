//! The group lasso (Yuan and Lin, 2006): `alpha * norm(weight * coef)` for each group, where a coefficient's weight is
//! its factor times its unit. The caller folds the root of the group's size into the factors.

use std::ops::Range;

use super::group_descent::GroupDescent;
use super::{Coordinate, Minimiser, Penalty, Slots, TermPenalty, Ties};

/// The terms of each group.
pub struct Groups {
    labels: Vec<u32>,
    members: Vec<Vec<usize>>,
}

impl Groups {
    pub fn new(labels: &[u32]) -> Self {
        let mut members =
            vec![Vec::new(); labels.iter().max().map_or(0, |&last| last as usize + 1)];
        labels.iter().enumerate().for_each(|(term, &label)| members[label as usize].push(term));
        Self { labels: labels.to_vec(), members }
    }

    pub fn n_terms(&self) -> usize {
        self.labels.len()
    }

    pub fn label(&self, term: usize) -> u32 {
        self.labels[term]
    }

    pub fn all(&self) -> &[Vec<usize>] {
        &self.members
    }

    /// The terms that share a group with `term`, itself included.
    pub fn around(&self, term: usize) -> &[usize] {
        &self.members[self.labels[term] as usize]
    }

    /// A group enters as a run of slots. An unpenalised slot is a run of its own.
    pub(super) fn runs(&self, coordinates: &[Coordinate]) -> Vec<Range<usize>> {
        let is_same = |a: &Coordinate, b: &Coordinate| {
            a.factor > 0.0 && b.factor > 0.0 && self.label(a.term) == self.label(b.term)
        };
        let mut end = 0;
        let span = |run: &[Coordinate]| {
            end += run.len();
            end - run.len()..end
        };
        coordinates.chunk_by(is_same).map(span).collect()
    }

    pub(super) fn misses_at_zero(
        &self,
        own: &[Coordinate],
        gradient: &[f64],
        alpha: f64,
    ) -> Vec<f64> {
        let zeros = vec![0.0; own.len()];
        let of_run = |run: Range<usize>| misses(&own[run.clone()], alpha, &zeros, &gradient[run]);
        self.runs(own).into_iter().flat_map(of_run).collect()
    }
}

impl Penalty for Groups {
    fn ties(&self) -> Ties<'_> {
        Ties::Groups(self)
    }

    fn value(&self, Slots { alpha, coordinates, .. }: Slots, coefs: &[f64]) -> f64 {
        let of_run = |run: Range<usize>| norm(&coordinates[run.clone()], &coefs[run]);
        alpha * self.runs(coordinates).into_iter().map(of_run).sum::<f64>()
    }

    fn violation(&self, slots: Slots, coefs: &[f64], gradient: &[f64]) -> f64 {
        let of_run = |run: &Range<usize>| run_violation(slots, run, coefs, gradient);
        self.runs(slots.coordinates).iter().map(of_run).fold(0.0, f64::max)
    }

    fn shrink(&self, slots: Slots, length: f64, targets: &mut [f64]) -> bool {
        for run in self.runs(slots.coordinates) {
            shrink(&slots.coordinates[run.clone()], length * slots.alpha, &mut targets[run]);
        }
        true
    }

    fn alpha_max(&self, terms: &TermPenalty, _: Slots, _: &[f64], gradient: &[f64]) -> Option<f64> {
        let of_group = |members: &Vec<usize>| {
            let penalised = members.iter().filter(|&&term| terms.is_penalised(term));
            let (group, gradient): (Vec<_>, Vec<_>) =
                penalised.map(|&term| (terms.coordinate(term), gradient[term])).unzip();
            entry_alpha(&group, &gradient)
        };
        Some(self.members.iter().map(of_group).fold(0.0, f64::max))
    }

    fn minimiser(&self) -> Box<dyn Minimiser + '_> {
        Box::new(GroupDescent::new(self))
    }
}

pub fn run_violation(slots: Slots, run: &Range<usize>, coefs: &[f64], gradient: &[f64]) -> f64 {
    let own = &slots.coordinates[run.clone()];
    misses(own, slots.alpha, &coefs[run.clone()], &gradient[run.clone()])
        .zip(&slots.tolerances[run.clone()])
        .map(|(miss, allowed)| miss / allowed)
        .fold(0.0, f64::max)
}

pub fn weight(coordinate: &Coordinate) -> f64 {
    coordinate.factor * coordinate.unit
}

pub fn norm(group: &[Coordinate], coefs: &[f64]) -> f64 {
    group.iter().zip(coefs).map(|(c, coef)| (weight(c) * coef).powi(2)).sum::<f64>().sqrt()
}

/// The alpha below which a group of zeros with this gradient starts to move.
pub fn entry_alpha(group: &[Coordinate], gradient: &[f64]) -> f64 {
    let movable = group.iter().zip(gradient).filter(|(c, gradient)| c.may_follow(**gradient));
    movable.map(|(c, gradient)| (gradient / weight(c)).powi(2)).sum::<f64>().sqrt()
}

/// How far each coefficient is from optimal, in the units of its gradient.
pub fn misses<'a>(
    group: &'a [Coordinate],
    alpha: f64,
    coefs: &'a [f64],
    gradient: &'a [f64],
) -> impl Iterator<Item = f64> + 'a {
    let size = norm(group, coefs);
    let unmet = if size == 0.0 && weight(&group[0]) > 0.0 {
        (1.0 - alpha / entry_alpha(group, gradient)).max(0.0)
    } else {
        1.0
    };
    group.iter().zip(coefs).zip(gradient).map(move |((c, &coef), gradient)| {
        let slope = if size == 0.0 { 0.0 } else { alpha * weight(c).powi(2) * coef / size };
        let reduced = unmet * gradient - slope;
        if (reduced > 0.0 && coef < c.high) || (reduced < 0.0 && coef > c.low) {
            reduced.abs()
        } else {
            0.0
        }
    })
}

/// Turns targets into the allowed coefficients that minimise `norm(coefs - targets) ** 2 / 2` plus
/// the penalty. Given their norm, each is its target shrunk and confined; bisection finds that norm.
pub fn shrink(group: &[Coordinate], alpha: f64, targets: &mut [f64]) {
    let first = weight(&group[0]);
    if group.iter().all(|c| weight(c) == first && c.low.is_infinite() && c.high.is_infinite()) {
        let share =
            if first > 0.0 { 1.0 - alpha * first * first / norm(group, targets) } else { 1.0 };
        return targets.iter_mut().for_each(|target| *target *= share.max(0.0));
    }
    let at = |size: f64| -> Vec<f64> {
        let shrunk = |(c, target): (&Coordinate, &f64)| {
            c.confine(target * size / (size + alpha * weight(c).powi(2)))
        };
        group.iter().zip(&*targets).map(shrunk).collect()
    };
    let confined: Vec<f64> =
        group.iter().zip(&*targets).map(|(c, &target)| c.confine(target)).collect();
    let (mut low, mut high) = (0.0, norm(group, &confined));
    if alpha * first == 0.0 || high == 0.0 {
        return targets.copy_from_slice(&confined);
    }
    let stays_out = entry_alpha(group, targets) <= alpha && norm(group, &at(0.0)) == 0.0;
    for _ in (0..60).filter(|_| !stays_out) {
        let middle = f64::midpoint(low, high);
        *(if norm(group, &at(middle)) > middle { &mut low } else { &mut high }) = middle;
    }
    let shrunk = at(if stays_out { 0.0 } else { high });
    targets.copy_from_slice(&shrunk);
}

//! Where a working set's work depends on how the penalty couples its coefficients.

use super::blocks::{Blocks, GroupModel, search};
use super::chain::{Chain, ChainModel};
use super::newton::{Model, Newton, Point};
use super::working_set::WorkingSet;
use crate::Result;
use crate::linalg::Gram;
use crate::linalg::vector::{dot, largest};
use crate::penalty::{Coordinate, Coupling, Groups, group};

/// Beside a coefficient this many times its natural size, the data is lost in rounding.
const RUNAWAY: f64 = 1e12;

/// After this many sweeps and steps on the Gram matrix, the data is consulted again.
const UNCHECKED_STEPS: usize = 100;

/// A working set's Gram matrix, and what the one solver that its penalty uses keeps beside it.
#[derive(Clone, Default)]
pub struct Descent {
    pub gram: Gram,
    newton: Newton,
    blocks: Blocks,
    chain: Chain,
}

impl Descent {
    /// Shortens later steps. Gradients come from the data, so the solution stays what it was.
    pub fn damp(&mut self, damping: f64) {
        self.gram.add_to_diagonal(damping);
        *self = Self { gram: std::mem::take(&mut self.gram), ..Self::default() };
    }

    /// Moves `point` until its violation is within `excess` times the tolerance. Returns the sweeps
    /// and steps taken.
    pub fn minimise(&mut self, set: &WorkingSet, point: Point, excess: f64) -> Result<usize> {
        let model = set.model();
        let budget =
            set.settings.max_iterations.saturating_sub(set.iterations).min(UNCHECKED_STEPS);
        match set.options.coupling {
            Coupling::None => self.newton.minimise(&self.gram, &model, point, excess, budget),
            Coupling::Groups(groups) => {
                let (groups, (coefs, gradient)) = (set.group_model(groups), point);
                if let Some(guess) = &set.guess {
                    let ahead: Vec<f64> =
                        guess.iter().zip(&*coefs).map(|(guess, coef)| guess - coef).collect();
                    search(&self.gram, &groups, (coefs, gradient), &ahead);
                }
                self.blocks.minimise(&self.gram, &groups, (coefs, gradient), budget)
            }
            Coupling::Chain { l1_ratio } => {
                self.chain.minimise(&self.gram, &ChainModel::new(&model, l1_ratio), point, budget)
            }
        }
    }
}

impl WorkingSet<'_> {
    fn group_model(&self, groups: &Groups) -> GroupModel<'_> {
        let label = |slot: usize| {
            (self.coordinates[slot].factor > 0.0).then(|| groups.labels()[self.terms[slot]])
        };
        let size = self.terms.len();
        let is_start = |&slot: &usize| {
            slot == 0 || slot == size || label(slot).is_none() || label(slot) != label(slot - 1)
        };
        let starts: Vec<usize> = (0..=size).filter(is_start).collect();
        GroupModel {
            model: self.model(),
            runs: starts.windows(2).map(|pair| pair[0]..pair[1]).collect(),
        }
    }

    /// The worst violation among the coefficients, as a multiple of what is allowed.
    pub fn coefficient_excess(&self) -> f64 {
        let (coefs, gradient) = (&self.coefs, &self.gradient);
        let has_run_away =
            self.options.bounds.is_none() && largest(coefs) > RUNAWAY * self.sample.natural_size();
        match self.options.coupling {
            _ if !dot(coefs, gradient).is_finite() || has_run_away => f64::INFINITY,
            Coupling::None => self.model().excess(coefs, gradient),
            Coupling::Groups(groups) => self.group_model(groups).excess(coefs, gradient),
            Coupling::Chain { l1_ratio } => {
                ChainModel::new(&self.model(), l1_ratio).excess(coefs, gradient)
            }
        }
    }

    /// Whether a term is one that the penalty acts on.
    pub fn is_penalised(&self, term: usize) -> bool {
        let factor = self.options.factor(term);
        self.sample.inverse_scales()[term] > 0.0 && factor > 0.0 && factor.is_finite()
    }

    /// The terms that enter together with penalised `terms`, group by group.
    pub fn with_companions(&self, mut terms: Vec<usize>) -> Vec<usize> {
        let Coupling::Groups(groups) = self.options.coupling else { return terms };
        terms.sort_by_key(|&term| groups.labels()[term]);
        terms.dedup_by_key(|term| groups.labels()[*term]);
        let members = terms.into_iter().flat_map(|term| groups.around(term)).copied();
        members.filter(|&term| self.is_penalised(term)).collect()
    }

    /// For terms outside the working set, as `with_companions` lists them: the violation of each,
    /// as a multiple of what is allowed.
    pub fn outside_excesses(&self, terms: &[usize], gradient: &[f64]) -> Vec<f64> {
        let coordinates: Vec<Coordinate> =
            terms.iter().map(|&term| self.coordinate(term)).collect();
        let mut violations = Vec::with_capacity(terms.len());
        if let Coupling::Groups(groups) = self.options.coupling {
            for members in terms.chunk_by(|&a, &b| groups.labels()[a] == groups.labels()[b]) {
                let (run, zeros) =
                    (violations.len()..violations.len() + members.len(), vec![0.0; members.len()]);
                violations.extend(group::violations(
                    &coordinates[run.clone()],
                    self.alpha,
                    &zeros,
                    &gradient[run],
                ));
            }
        } else {
            let alone = |(c, &gradient): (&Coordinate, &f64)| {
                self.settings.shape.violation(c, self.alpha, 0.0, gradient)
            };
            violations.extend(coordinates.iter().zip(gradient).map(alone));
        }
        let relative = |(violation, c): (f64, &Coordinate)| {
            if violation > 0.0 { violation / self.tolerance(c) } else { 0.0 }
        };
        violations.into_iter().zip(&coordinates).map(relative).collect()
    }

    /// The least alpha at which the null model, with this gradient of all terms, is the solution.
    /// `None` if the terms enter one by one.
    pub fn coupled_alpha_max(&self, gradient: &[f64]) -> Option<f64> {
        match self.options.coupling {
            Coupling::None => None,
            Coupling::Groups(groups) => {
                let of_group = |members: &Vec<usize>| {
                    let penalised = members.iter().filter(|&&term| self.is_penalised(term));
                    let (group, gradient): (Vec<_>, Vec<_>) =
                        penalised.map(|&term| (self.coordinate(term), gradient[term])).unzip();
                    group::entry_alpha(&group, &gradient)
                };
                Some(groups.all().iter().map(of_group).fold(0.0, f64::max))
            }
            Coupling::Chain { l1_ratio } => {
                let stands = |alpha| {
                    ChainModel::new(&Model { alpha, ..self.model() }, l1_ratio)
                        .excess(&self.coefs, &self.gradient)
                        <= 1.0
                };
                let pulls =
                    self.coordinates.iter().zip(&self.gradient).filter(|pair| pair.0.factor > 0.0);
                let enough = |(c, gradient): (&Coordinate, &f64)| {
                    gradient.abs()
                        / if l1_ratio > 0.0 {
                            l1_ratio * c.factor * c.unit
                        } else {
                            c.inverse_scale
                        }
                };
                let (mut low, mut high) = (0.0, pulls.map(enough).sum::<f64>());
                for _ in 0..60 {
                    let middle = f64::midpoint(low, high);
                    *(if stands(middle) { &mut high } else { &mut low }) = middle;
                }
                Some(if low > 0.0 { high } else { 0.0 })
            }
        }
    }
}

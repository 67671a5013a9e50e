//! Least squares with several outputs, which share one Gram matrix over their distinct terms.
//!
//! Unless groups tie them, the outputs are separate problems, each with its own minimiser. Groups
//! get block updates on the shared matrix for as long as those converge quickly. After that, they
//! are one problem with a slot for every coefficient.

use faer::Mat;
use rustc_hash::FxHashMap;

use super::group_sweeps::GroupSweeps;
use super::{Minimiser, Penalty, Point, Slots, Task, Ties};
use crate::linalg::Gram;
use crate::runtime::memory::require;
use crate::{Result, runtime};

/// The distinct terms of some slots, in the order in which they came.
#[derive(Default)]
pub struct Distinct {
    known: FxHashMap<usize, usize>,
    pub terms: Vec<usize>,
    /// For each slot, its place among those terms and its output.
    pub places: Vec<(usize, usize)>,
}

impl Distinct {
    /// Adds a slot for coefficient `number`. Returns whether its term is new.
    pub fn push(&mut self, number: usize, n_terms: usize) -> bool {
        let (term, count) = (number % n_terms, self.terms.len());
        let place = *self.known.entry(term).or_insert(count);
        self.terms.extend((place == count).then_some(term));
        self.places.push((place, number / n_terms));
        place == count
    }

    /// The values of the slots as a matrix of terms by outputs.
    pub fn spread(&self, values: &[f64], n_outputs: usize) -> Mat<f64> {
        let mut out = Mat::zeros(self.terms.len(), n_outputs);
        self.places.iter().zip(values).for_each(|(&place, &value)| out[place] = value);
        out
    }
}

struct Part<'a> {
    slots: Vec<usize>,
    gram: Gram,
    minimiser: Box<dyn Minimiser + 'a>,
}

pub struct Outputs<'a> {
    n_terms: usize,
    n_outputs: usize,
    distinct: Distinct,
    parts: Vec<Part<'a>>,
    sweeps: Option<GroupSweeps<'a>>,
}

impl<'a> Outputs<'a> {
    pub fn new(penalty: &'a dyn Penalty, n_terms: usize, n_outputs: usize) -> Self {
        let sweeps = match penalty.ties() {
            Ties::Groups(groups) => Some(GroupSweeps::new(groups, n_outputs)),
            _ => None,
        };
        let part =
            |_| Part { slots: Vec::new(), gram: Gram::default(), minimiser: penalty.minimiser() };
        let parts = (0..if sweeps.is_some() { 1 } else { n_outputs }).map(part).collect();
        Self { n_terms, n_outputs, distinct: Distinct::default(), parts, sweeps }
    }
}

impl Minimiser for Outputs<'_> {
    fn minimise(&mut self, shared: &Gram, task: Task, (coefs, gradient): Point) -> Result<usize> {
        let is_tied = self.parts.len() < self.n_outputs;
        for slot in self.distinct.places.len()..coefs.len() {
            let number = task.slots.coordinates[slot].term;
            self.distinct.push(number, self.n_terms);
            self.parts[if is_tied { 0 } else { number / self.n_terms }].slots.push(slot);
        }
        if let Some(sweeps) = &mut self.sweeps {
            match sweeps.minimise(shared, &self.distinct, task, (coefs, gradient))? {
                Some(count) => return Ok(count),
                None => self.sweeps = None,
            }
        }
        let (places, point) = (&self.distinct.places, (&*coefs, &*gradient));
        let results = runtime::map(&mut self.parts, |part| {
            part.grow(shared, places)?;
            let (mut coefs, mut gradient) = (part.own(point.0), part.own(point.1));
            let (coordinates, tolerances) =
                (&part.own(task.slots.coordinates), &part.own(task.slots.tolerances));
            let guess = task.guess.map(|guess| part.own(guess));
            let slots = Slots { coordinates, tolerances, ..task.slots };
            let task = Task { slots, guess: guess.as_deref(), ..task };
            let count = match coefs.len() {
                0 => 1,
                _ => part.minimiser.minimise(&part.gram, task, (&mut coefs, &mut gradient))?,
            };
            Ok((count, coefs, gradient))
        })?;
        for (part, (_, own_coefs, own_gradient)) in self.parts.iter().zip(&results) {
            for (place, &slot) in part.slots.iter().enumerate() {
                (coefs[slot], gradient[slot]) = (own_coefs[place], own_gradient[place]);
            }
        }
        Ok(results.iter().map(|result| result.0).max().unwrap_or(1))
    }
}

impl Part<'_> {
    fn own<T: Copy>(&self, values: &[T]) -> Vec<T> {
        self.slots.iter().map(|&slot| values[slot]).collect()
    }

    fn grow(&mut self, shared: &Gram, places: &[(usize, usize)]) -> Result<()> {
        let (old, own) = (self.gram.size(), self.own(places));
        require(16 * (own.len() - old) * own.len(), "The working set's Gram matrix")?;
        let entry = |row: usize, column: usize| match (own[old + row], own[column]) {
            ((first, output), (second, other)) if output == other => shared.get(first, second),
            _ => 0.0,
        };
        self.gram.append(Mat::from_fn(own.len() - old, own.len(), entry).as_ref())
    }
}

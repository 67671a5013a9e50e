//! The passes that up to eight samples in memory share: scans, and sweeps of residual updates.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::sweeps::{Descent, Sweeps, Swept};
use crate::Result;
use crate::design::{Centred, Design, Pass};
use crate::linalg::Wide;
use crate::runtime::memory::require;
use crate::runtime::queue::Queue;

/// Below this many terms, covariance updates are cheap whatever the columns.
const SMALL_WORKING_SET: usize = 96;
/// So many dense columns do not slow residual updates much.
const FEW_DENSE: usize = 8;
/// Past this many, a batch's Gram matrices and factors would take over 2 GB.
const LARGEST_GRAM_ENTRIES: usize = 1 << 28;

/// Rough copies of stored terms cost several scans, so they wait for this many. Folds go down a whole
/// path, but a lone sample may be about to end at its one alpha.
const EXACT_SCANS_OF_FOLDS: usize = 3;
const EXACT_SCANS_ALONE: usize = 16;

/// A working set's size, and the numbers in its dense and its sparse columns.
#[derive(Clone, Copy, Default)]
pub struct Work {
    size: usize,
    dense: usize,
    sparse: usize,
}

impl Work {
    pub fn gradients_per_newton_step(self, n_rows: usize, is_costly: bool) -> usize {
        let is_sparse = self.dense <= n_rows * (FEW_DENSE + self.size / 50);
        let gradient = self.dense / 2 + 3 * self.sparse + 4 * n_rows + 30 * self.size;
        let per_entry = if is_costly { 12 } else { 3 * usize::from(is_sparse) };
        per_entry * self.size * self.size / gradient
    }

    pub fn add(&mut self, column: &Centred) {
        self.size += 1;
        *(if column.is_sparse() { &mut self.sparse } else { &mut self.dense }) += column.length();
    }
}

#[derive(Default)]
enum Updates<'a> {
    #[default]
    Covariance,
    Residual(Box<Sweeps<'a, f64>>),
    ResidualInLanes(Box<Sweeps<'a, Wide>>),
}

#[derive(Default)]
struct Choice<'a> {
    updates: Updates<'a>,
    /// A moving average of the residual sweeps in a round.
    recent_sweeps: Option<f64>,
}

pub struct Passes<'a> {
    design: &'a Design<'a>,
    /// Those of each seat's sample.
    weights: Vec<Arc<Vec<f64>>>,
    /// Vectors end to end, and whether their scan may be, or was, rough.
    scans: Queue<(Vec<f64>, bool), (Vec<f64>, bool)>,
    n_scans: AtomicUsize,
    descents: Queue<Descent, Option<Swept>>,
    choice: Mutex<Choice<'a>>,
    /// The results of earlier scans, whose pages need no faults.
    spare: Mutex<Vec<Vec<f64>>>,
}

impl<'a> Passes<'a> {
    pub fn new(design: &'a Design<'a>, weights: Vec<Arc<Vec<f64>>>) -> Self {
        let (scans, descents) = (Queue::new(weights.len()), Queue::new(weights.len()));
        let (n_scans, choice, spare) = Default::default();
        Self { design, weights, scans, n_scans, descents, choice, spare }
    }

    pub fn n_seats(&self) -> usize {
        self.weights.len()
    }

    pub async fn scan(
        &self,
        seat: usize,
        vectors: Vec<f64>,
        may_be_rough: bool,
    ) -> (Vec<f64>, bool) {
        self.scans.ask(seat, (vectors, may_be_rough)).await
    }

    pub fn recycle(&self, scan: Vec<f64>) {
        self.spare.lock().expect("no holder panics").push(scan);
    }

    /// `None` if covariance updates would be cheaper.
    pub async fn descend(&self, seat: usize, descent: Descent) -> Option<Swept> {
        self.descents.ask(seat, descent).await
    }

    /// Whether it is worth asking [`Self::descend`].
    pub fn may_sweep(&self, work: Work) -> bool {
        let choice = self.choice.lock().expect("no holder panics");
        !matches!(choice.updates, Updates::Covariance) || self.prefers_sweeps(&choice, work)
    }

    /// Scans go first, so that as many lanes as possible are full when it comes to a sweep.
    pub fn serve(&self) -> Result<()> {
        if !self.scans.serve(|_, asked| self.serve_scans(&asked))? {
            self.descents.serve(|seats, asked| self.serve_descents(seats, &asked))?;
        }
        Ok(())
    }

    fn serve_scans(&self, asked: &[(Vec<f64>, bool)]) -> Result<Vec<(Vec<f64>, bool)>> {
        let wait = if self.n_seats() > 1 { EXACT_SCANS_OF_FOLDS } else { EXACT_SCANS_ALONE };
        let pays = self.n_scans.fetch_add(1, Relaxed) >= wait || self.design.scan_is_arithmetic();
        let (n_rows, is_rough) = (self.design.n_rows(), pays && asked.iter().all(|own| own.1));
        let vectors: Vec<&[f64]> = asked.iter().flat_map(|own| own.0.chunks(n_rows)).collect();
        let pass = if is_rough { Pass::Rough } else { Pass::Values };
        let mut scans = std::mem::take(&mut *self.spare.lock().expect("no holder panics"));
        scans.resize(vectors.len(), Vec::new());
        self.design.scan_into(&vectors, pass, &mut scans)?;
        let mut scans = scans.into_iter();
        let answer = |own: &(Vec<f64>, bool)| {
            let outputs = scans.by_ref().take(own.0.len() / n_rows);
            let joined = outputs.reduce(|mut first, next| {
                first.extend(next);
                first
            });
            (joined.unwrap_or_default(), is_rough)
        };
        Ok(asked.iter().map(answer).collect())
    }

    fn serve_descents(&self, seats: &[usize], asked: &[Descent]) -> Result<Vec<Option<Swept>>> {
        let choice = &mut *self.choice.lock().expect("no holder panics");
        let largest = asked.iter().map(|own| own.work).max_by_key(|work| work.size);
        if !self.prefers_sweeps(choice, largest.unwrap_or_default()) {
            choice.updates = Updates::Covariance;
        } else if matches!(choice.updates, Updates::Covariance) {
            let in_lanes = self.n_seats() > 1;
            require(
                if in_lanes { 200 } else { 32 } * self.design.n_rows(),
                "The residuals of all folds",
            )?;
            choice.updates = match in_lanes {
                true => Updates::ResidualInLanes(Box::default()),
                false => Updates::Residual(Box::default()),
            };
        }
        let lanes: Vec<(usize, &Descent)> = seats.iter().copied().zip(asked).collect();
        let swept = match &mut choice.updates {
            Updates::Covariance => return Ok(asked.iter().map(|_| None).collect()),
            Updates::Residual(sweeps) => sweeps.descend(self.design, &self.weights, &lanes)?,
            Updates::ResidualInLanes(sweeps) => {
                sweeps.descend(self.design, &self.weights, &lanes)?
            }
        };
        choice.recent_sweeps =
            Some(choice.recent_sweeps.unwrap_or(8.0).midpoint(swept[0].n_sweeps as f64));
        Ok(swept.into_iter().map(Some).collect())
    }

    /// Costs are rough nanoseconds for one alpha. The present kind stays unless it is clearly worse.
    fn prefers_sweeps(&self, choice: &Choice, Work { size, dense, sparse }: Work) -> bool {
        let (n_seats, is_sweeping) =
            (self.n_seats(), !matches!(choice.updates, Updates::Covariance));
        if size < SMALL_WORKING_SET {
            return is_sweeping;
        }
        let (dense, sparse) = (dense as f64, sparse as f64);
        let covariance = n_seats as f64 * (0.4 * dense + 3.0 * sparse + 3.0 * (size * size) as f64);
        let lane_bytes = if n_seats > 1 { 64 } else { 8 } * self.design.n_rows();
        let per_nonzero = if lane_bytes > 1 << 22 { 5.0 } else { 1.5 };
        // Until it has been seen, dense columns are taken to be far more alike than sparse ones.
        let is_dense = dense > sparse.max((FEW_DENSE * self.design.n_rows()) as f64);
        let sweeps = choice.recent_sweeps.unwrap_or(if is_dense { 50.0 } else { 8.0 });
        let residual = (sweeps + 3.0) * (per_nonzero * (dense + sparse) + 20.0 * size as f64);
        size * size * n_seats > LARGEST_GRAM_ENTRIES
            || residual < covariance * if is_sweeping { 2.0 } else { 1.0 }
    }
}

//! Threads, cancellation and progress.
//!
//! A job on several threads has a pool to itself, which then waits for the next job. It is not
//! rayon's global pool, which hangs in a forked child. Work is split by the shape of the data and
//! merged in order, so no result depends on the thread count.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Takes the steps done and their total, and returns whether the job is to go on.
type Poll = Box<dyn Fn(usize, usize) -> bool>;

#[derive(Default)]
struct Monitor {
    cancelled: AtomicBool,
    done: AtomicUsize,
    total: AtomicUsize,
}

impl Monitor {
    fn report(&self, poll: &Poll) {
        let (done, total) = (self.done.load(Relaxed), self.total.load(Relaxed));
        if !self.cancelled.load(Relaxed) && !poll(done, total) {
            self.cancelled.store(true, Relaxed);
        }
    }
}

thread_local! {
    static MONITOR: RefCell<Option<Arc<Monitor>>> = const { RefCell::new(None) };
    /// For a job on the calling thread: its poll, and when that is next due.
    static POLL: Cell<Option<(Poll, Instant)>> = const { Cell::new(None) };
}

fn with_monitor<T>(read: impl FnOnce(&Monitor) -> T) -> Option<T> {
    MONITOR.with_borrow(|monitor| monitor.as_deref().map(read))
}

struct Workers {
    pool: rayon::ThreadPool,
    monitor: Arc<Monitor>,
    process: u32,
}

/// Never waited for, since a fork may have left it locked.
static IDLE: Mutex<Option<Workers>> = Mutex::new(None);

impl Workers {
    /// Starting threads takes as long as a small fit, so the idle ones are preferred.
    fn hire(threads: usize) -> Result<Self> {
        let process = std::process::id();
        match IDLE.try_lock().ok().and_then(|mut idle| idle.take()) {
            // A forked child has none of these threads, and may hang in telling them to end.
            Some(inherited) if inherited.process != process => std::mem::forget(inherited),
            Some(idle) if idle.pool.current_num_threads() == threads => return Ok(idle),
            _ => {}
        }
        let monitor = Arc::new(Monitor::default());
        let shared = Arc::clone(&monitor);
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .start_handler(move |_| MONITOR.set(Some(Arc::clone(&shared))))
            .build()?;
        Ok(Self { pool, monitor, process })
    }

    fn run<T: Send>(self, job: impl FnOnce() -> Result<T> + Send, poll: Poll) -> Result<T> {
        let mut result = Err(Error::Interrupted);
        self.pool.in_place_scope(|scope| {
            let (running, finished) = mpsc::channel::<()>();
            scope.spawn(|_| {
                result = job();
                drop(running);
            });
            while finished.recv_timeout(POLL_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                self.monitor.report(&poll);
            }
        });
        self.monitor.cancelled.store(false, Relaxed);
        self.monitor.done.store(0, Relaxed);
        self.monitor.total.store(0, Relaxed);
        if let Ok(mut idle) = IDLE.try_lock() {
            idle.get_or_insert(self);
        }
        result
    }
}

/// Runs `job` on `threads` threads. Now and then the calling thread gives `poll` the steps done and
/// their total, and cancels the job once `poll` returns false.
pub fn run<T: Send>(
    threads: usize,
    job: impl FnOnce() -> Result<T> + Send,
    poll: impl Fn(usize, usize) -> bool + 'static,
) -> Result<T> {
    let job = || catch_unwind(AssertUnwindSafe(job)).unwrap_or(Err(Error::Panic));
    if threads > 1 {
        return Workers::hire(threads)?.run(job, Box::new(poll));
    }
    // This job may have been started by the poll of another.
    let outer = MONITOR.replace(Some(Arc::default()));
    POLL.set(Some((Box::new(poll), Instant::now() + POLL_INTERVAL)));
    let result = job();
    POLL.set(None);
    MONITOR.set(outer);
    result
}

/// Fails once the job has been cancelled.
pub fn checkpoint() -> Result<()> {
    if let Some((poll, mut due)) = POLL.take() {
        if Instant::now() >= due {
            MONITOR.with_borrow(Option::clone).inspect(|monitor| monitor.report(&poll));
            due = Instant::now() + POLL_INTERVAL;
        }
        POLL.set(Some((poll, due)));
    }
    match with_monitor(|monitor| monitor.cancelled.load(Relaxed)) {
        Some(true) => Err(Error::Interrupted),
        _ => Ok(()),
    }
}

pub fn expect_steps(total: usize) {
    with_monitor(|monitor| monitor.total.fetch_max(total, Relaxed));
}

pub fn finish_step() {
    with_monitor(|monitor| monitor.done.fetch_add(1, Relaxed));
}

/// Maps in order: in parallel inside a pool, and else on the calling thread.
pub fn map<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    task: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let items = items.into_iter();
    let checked = |item| checkpoint().and_then(|()| task(item));
    if items.size_hint().1 != Some(1) && rayon::current_thread_index().is_some() {
        items.collect::<Vec<I>>().into_par_iter().with_max_len(1).map(checked).collect()
    } else {
        items.map(checked).collect()
    }
}

/// `0..length` in consecutive pieces of `size`.
pub fn pieces(length: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let size = size.max(1);
    (0..length).step_by(size).map(move |start| start..length.min(start + size))
}

/// How many items, each of `cost` operations, make a task worth handing to another thread.
pub fn task_size(cost: usize) -> usize {
    (1usize << 19).div_ceil(cost.max(1))
}

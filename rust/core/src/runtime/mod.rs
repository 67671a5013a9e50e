//! Threads, cancellation, progress and memory.
//!
//! A job on several threads has a pool to itself, which then waits for the next job. It is not
//! rayon's global pool, which hangs in a forked child. Work is split by the shape of the data and
//! merged in order, so no result depends on the thread count.

pub mod memory;
pub mod queue;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rayon::prelude::*;

use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const STACK_BYTES: usize = 4 << 20;

/// Takes the steps done and their total, and returns whether the job is to go on.
type Poll = Box<dyn Fn(usize, usize) -> bool>;

/// Work for the thread that started a job. `None` says that the job is over.
type Errand = Option<Box<dyn FnOnce() + Send>>;

#[derive(Default)]
struct Monitor {
    cancelled: AtomicBool,
    done: AtomicUsize,
    total: AtomicUsize,
    /// The bytes that the job's passing allocations may take at any time.
    scratch: AtomicUsize,
    caller: Mutex<Option<mpsc::Sender<Errand>>>,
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
        memory::require(threads * STACK_BYTES, "Starting threads")?;
        let monitor = Arc::new(Monitor::default());
        let shared = Arc::clone(&monitor);
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .start_handler(move |_| MONITOR.set(Some(Arc::clone(&shared))))
            .build()?;
        // One at a time, so that each sees what the others have taken.
        let turn = Mutex::new(());
        let prepared = pool.broadcast(|_| (turn.lock(), memory::prepare_thread()).1);
        prepared.into_iter().collect::<Result<()>>()?;
        Ok(Self { pool, monitor, process })
    }

    fn run<T: Send>(self, job: impl FnOnce() -> Result<T> + Send, poll: Poll) -> Result<T> {
        let mut result = Err(Error::Interrupted);
        let (caller, errands) = mpsc::channel();
        *self.monitor.caller.lock().expect("no holder panics") = Some(caller.clone());
        self.pool.in_place_scope(|scope| {
            scope.spawn(|_| {
                result = job();
                caller.send(None).expect("the caller is waiting");
            });
            loop {
                match errands.recv_timeout(POLL_INTERVAL) {
                    Ok(None) => return,
                    Ok(Some(errand)) => errand(),
                    Err(_) => {}
                }
                self.monitor.report(&poll);
            }
        });
        self.monitor.cancelled.store(false, Relaxed);
        for count in [&self.monitor.done, &self.monitor.total, &self.monitor.scratch] {
            count.store(0, Relaxed);
        }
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
    memory::prepare_thread()?;
    // This job may have been started by the poll of another, or by an errand for it.
    let outer_monitor = MONITOR.replace(Some(Arc::default()));
    let outer_poll = POLL.replace(Some((Box::new(poll), Instant::now() + POLL_INTERVAL)));
    let result = job();
    POLL.set(outer_poll);
    MONITOR.set(outer_monitor);
    result
}

/// Runs `errand` on the thread that started the job, to which a stream's reader may be tied.
pub fn on_caller<T: Send + 'static>(errand: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let caller = with_monitor(|monitor| monitor.caller.lock().expect("no holder panics").clone());
    let Some(caller) = caller.flatten() else { return Ok(errand()) };
    let (sender, result) = mpsc::channel();
    caller.send(Some(Box::new(move || drop(sender.send(errand()))))).map_err(|_| Error::Panic)?;
    result.recv().map_err(|_| Error::Panic)
}

/// How many of the job's tasks may be running at once.
pub fn n_threads() -> usize {
    rayon::current_thread_index().map_or(1, |_| rayon::current_num_threads())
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

pub fn finish_steps(count: usize) {
    with_monitor(|monitor| monitor.done.fetch_add(count, Relaxed));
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

/// The same for short tasks that cannot fail.
pub fn spread<I: Send, T: Send>(items: Vec<I>, task: impl Fn(I) -> T + Send + Sync) -> Vec<T> {
    match items.len() > 1 && rayon::current_thread_index().is_some() {
        true => items.into_par_iter().with_max_len(1).map(task).collect(),
        false => items.into_iter().map(task).collect(),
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

//! Refuses work that would not fit in memory.
//!
//! A failed allocation aborts a Rust program, and a container kills one that passes its limit. So
//! whatever grows with the problem is claimed here first, and each check leaves room for the
//! allocations that come and go in between.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use faer::{Accum, Mat, Par};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use super::{n_threads, with_monitor};
use crate::{Error, Result};

/// Asking the system takes a few hundred microseconds, so small claims add up to this first.
const CHECKED_EVERY: usize = 16 << 20;
/// Room for each thread's buffers that do not grow with the problem, and for unchecked claims.
const HEADROOM: usize = 48 << 20;

static UNCHECKED: AtomicUsize = AtomicUsize::new(0);

/// What this process could still fill: the least that the machine or its control group leaves.
fn available() -> Option<u64> {
    let (mut system, process) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, nothing);
    // A group's own figure for free memory counts cached files as used.
    let in_group = system.process(process)?.cgroup_limits();
    let in_group = in_group.map_or(u64::MAX, |group| group.total_memory.saturating_sub(group.rss));
    Some(in_group.min(system.available_memory() + system.free_swap()))
}

/// Whether a limit on address space allows this much more. The pages are never touched.
fn can_map(bytes: usize) -> bool {
    let mut probe = Vec::<u8>::new();
    std::hint::black_box(probe.try_reserve_exact(bytes).map(|()| probe)).is_ok()
}

/// Fails unless there is room for `bytes` more, for `what`.
pub fn require(bytes: usize, what: &'static str) -> Result<()> {
    let unchecked = UNCHECKED.fetch_add(bytes.min(CHECKED_EVERY), Relaxed);
    if bytes.saturating_add(unchecked) < CHECKED_EVERY {
        return Ok(());
    }
    let scratch = with_monitor(|monitor| monitor.scratch.load(Relaxed)).unwrap_or(0);
    let bytes = bytes.saturating_add(n_threads().saturating_mul(scratch.saturating_add(HEADROOM)));
    if !can_map(bytes) || available().is_some_and(|available| available < bytes as u64) {
        return Err(Error::Memory { what, bytes });
    }
    UNCHECKED.store(0, Relaxed);
    Ok(())
}

/// Makes every later check in this job leave room for each thread to take `bytes` for a while.
pub fn expect_scratch(bytes: usize, what: &'static str) -> Result<()> {
    let earlier = with_monitor(|monitor| monitor.scratch.fetch_max(bytes, Relaxed));
    require(bytes.saturating_sub(earlier.unwrap_or(0)), what)
}

/// An empty vector with room for `length` items.
pub fn reserved<T>(length: usize, what: &'static str) -> Result<Vec<T>> {
    let (mut items, bytes) = (Vec::new(), length.saturating_mul(size_of::<T>()));
    require(bytes, what)?;
    items.try_reserve_exact(length).map_err(|_| Error::Memory { what, bytes })?;
    Ok(items)
}

pub fn filled<T: Clone>(value: T, length: usize, what: &'static str) -> Result<Vec<T>> {
    let mut items = reserved(length, what)?;
    items.resize(length, value);
    Ok(items)
}

/// At a thread's first matrix product, faer maps twice the L3 cache for it, and aborts if it
/// cannot. This makes that happen now, when it is known to succeed.
pub(super) fn prepare_thread() -> Result<()> {
    thread_local!(static IS_PREPARED: Cell<bool> = const { Cell::new(false) });
    if IS_PREPARED.get() {
        return Ok(());
    }
    let bytes = 2 * gemm_common::cache::CACHE_INFO[2].cache_bytes + HEADROOM;
    if !can_map(bytes) {
        return Err(Error::Memory { what: "A thread's buffer for matrix products", bytes });
    }
    let (factor, mut product) = (Mat::<f64>::zeros(24, 24), Mat::zeros(24, 24));
    faer::linalg::matmul::matmul(&mut product, Accum::Add, &factor, &factor, 1.0, Par::Seq);
    IS_PREPARED.set(true);
    Ok(())
}

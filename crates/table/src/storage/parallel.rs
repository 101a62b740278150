//! Works on many files at once, since on a network most of the time goes to waiting.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{Scope, ScopedJoinHandle};

use super::calls::StorageCall;
use super::listings::Listings;
use crate::limits::{PLANNER_STACK_BYTES, REQUESTS_AT_ONCE};
use crate::{Error, Result};

/// Starts a thread that shares this one's listings.
fn start<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    let thread = std::thread::Builder::new().name(StorageCall::PLANNER_THREADS.to_owned());
    let listings = Listings::current();
    thread.stack_size(PLANNER_STACK_BYTES).spawn_scoped(scope, || listings.during(work))
}

fn outcome<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Does two things that each wait for a network, at once.
pub fn both<A, B: Send>(first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    std::thread::scope(|scope| {
        let thread = start(scope, &second);
        (first(), thread.map_or_else(|_| second(), outcome))
    })
}

/// Has `open` look at each file, with a share of the CPUs. The first failure, in the order of the files,
/// is the one that is given. More are open at once if they `are_remote`.
pub fn in_parallel<File: Sync, Opened: Send>(
    files: &[File],
    are_remote: bool,
    open: impl Fn(&File, usize) -> Result<Opened> + Sync,
) -> Result<Vec<Opened>> {
    let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
    let threads = if are_remote { REQUESTS_AT_ONCE } else { cpus.clamp(4, REQUESTS_AT_ONCE) };
    let (threads, next) = (threads.min(files.len()), AtomicUsize::new(0));
    let work = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let opened = turns.map_while(|index| {
            let opened = open(files.get(index)?, cpus.div_ceil(threads));
            next.fetch_max(if opened.is_err() { files.len() } else { 0 }, Ordering::Relaxed);
            Some((index, opened))
        });
        Vec::from_iter(opened)
    };
    std::thread::scope(|scope| {
        let running = (0..threads).map(|_| start(scope, work));
        let running = running.collect::<io::Result<Vec<_>>>().map_err(Error::internal)?;
        BTreeMap::from_iter(running.into_iter().flat_map(outcome)).into_values().collect()
    })
}

/// Calls `look` for each file: in turn, or at once if they `are_remote`.
pub fn look_at_each<File: Sync, Found: Send>(
    files: &[File],
    are_remote: bool,
    look: impl Fn(&File) -> Found + Sync,
) -> Vec<Found> {
    let is_worth_threads = are_remote && files.len() > 1;
    let at_once = is_worth_threads.then(|| in_parallel(files, true, |file, _| Ok(look(file))).ok());
    at_once.flatten().unwrap_or_else(|| files.iter().map(look).collect())
}

//! What the tests with real processes share.

pub mod certificates;
pub mod cluster;
pub mod double;
pub mod network;
mod parquet_file;
pub mod peer;
pub mod process;
pub mod sample;
pub mod simulation;
pub mod tables;

use std::io::Write;
use std::time::{Duration, Instant};

/// Only a hang takes this long.
pub const HANG: Duration = Duration::from_secs(180);

/// The pause between two looks at a condition.
pub const POLL: Duration = Duration::from_millis(5);

/// Polls until `look` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < HANG, "gave up waiting for {what}");
        std::thread::sleep(POLL);
    }
}

/// Polls until `holds` does.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// `long` under `scripts/test --long`, and otherwise `quick`.
pub fn scale<T>(quick: T, long: T) -> T {
    if std::env::var_os("OVERHAND_TEST_LONG").is_some() { long } else { quick }
}

/// Says that a test is skipped, past the harness's capture of output. If the variable
/// `OVERHAND_TEST_ALLOWED_SKIPS` names a list, a test that is not on it fails instead.
pub fn skip(why: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or_default();
    if let Some(path) = std::env::var_os("OVERHAND_TEST_ALLOWED_SKIPS") {
        let list = std::fs::read_to_string(path).unwrap();
        let mut allowed = list.lines().filter_map(|line| line.split_once(' '));
        let is_allowed = allowed.any(|(name, reason)| test.starts_with(name) && reason == why);
        assert!(is_allowed, "this test may not be skipped here: {why}");
    }
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {why}");
}

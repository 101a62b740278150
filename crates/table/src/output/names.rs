//! The names by which the writers of parts and their committer know each other's work.

use std::path::{Path, PathBuf};

/// Each attempt has a file of its own, so one that comes late can spoil nothing.
pub fn attempt_path(attempts: &Path, partition: u32, attempt: u64) -> PathBuf {
    attempts.join(format!("part-{partition}.attempt-{attempt}"))
}

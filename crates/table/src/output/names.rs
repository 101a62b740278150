//! The names by which the writers of parts and their committer know each other's work.

pub const PART: &str = "part-";
pub const RECEIPTS: &str = "receipts-";

/// Each attempt has a file of its own, so one that comes late can spoil nothing.
pub fn attempt_name(partition: u32, attempt: u64) -> String {
    format!("{PART}{partition}.attempt-{attempt}")
}

/// The start of the names of a plan's files of receipts.
pub fn receipts_name(plan_id: u64) -> String {
    format!("{RECEIPTS}{plan_id:016x}-")
}

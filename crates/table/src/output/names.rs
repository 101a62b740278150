//! The names by which the writers of parts and their committer know each other's work.

pub const PART: &str = "part-";
pub const RECEIPTS: &str = "receipts-";
/// An empty file has the seed that was chosen for the job, after this.
pub const SEED: &str = "seed-";

/// Each attempt has files of its own, so one that comes late can spoil nothing.
pub fn attempt_name(partition: u32, attempt: u64, file: usize) -> String {
    match file {
        0 => format!("{PART}{partition}.attempt-{attempt}"),
        _ => format!("{PART}{partition}-{file}.attempt-{attempt}"),
    }
}

/// The start of the names of a job's files of receipts.
pub fn receipts_name(plan_id: u64) -> String {
    format!("{RECEIPTS}{plan_id:016x}-")
}

/// And of those of one stage, which so many others come before.
pub fn stage_receipts_name((plan_id, level): (u64, u32)) -> String {
    format!("{}{level}-", receipts_name(plan_id))
}

/// The file that tells of a job's result, once its parts have left for the output.
pub fn result_name(plan_id: u64) -> String {
    format!("result-{plan_id:016x}")
}

/// A number with as many zeros before it as make all below `count` sort as text.
pub fn padded(number: usize, count: usize) -> String {
    let digits = count.saturating_sub(1).to_string().len().max(5);
    format!("{number:0digits$}")
}

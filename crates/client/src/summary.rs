//! What a finished table job reports.

use std::collections::BTreeMap;
use std::path::PathBuf;

use overhand_comm::CommInfo;
use overhand_job::request::Committed;
use overhand_protocol::overview::JobView;
use overhand_protocol::table_job::Ending;
use overhand_protocol::{JobId, JobState, JobStatus};
use overhand_table::{Engine, bad_rows_path};
use serde::Serialize;

use crate::HotKey;

/// A finished table job. It serializes to the JSON that `--json` prints.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The job's id on its scheduler.
    pub job: JobId,
    /// Always done.
    pub state: JobState,
    /// The folder that was made.
    pub output: PathBuf,
    /// The rows written.
    pub rows: u64,
    /// The rows of text that were left out as unreadable.
    pub bad_rows: u64,
    /// The file beside the output that holds those rows, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad_rows_file: Option<PathBuf>,
    /// The rows that were left out because an earlier one had their key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicates_dropped: Option<u64>,
    /// That of a random order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// The folders of a lake that were written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folders: Option<usize>,
    /// The parts written.
    pub partitions: usize,
    /// Those of them that were finished before a crash or a restart, and were not written again.
    pub partitions_resumed: usize,
    /// The workers that took part to the end.
    pub workers: usize,
    /// From the start of planning to the appearance of the output.
    pub seconds: f64,
    /// The seconds of each phase.
    pub phases: BTreeMap<String, f64>,
    /// The rows of the largest part.
    pub largest_partition_rows: u64,
    /// The key that makes the largest part far larger than the others, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hot_key: Option<HotKey>,
    /// An estimate of the input's decoded size.
    pub bytes_read: u64,
    /// The input that workers have read, over its size. It is 1 unless something was lost.
    pub input_passes: f64,
    /// `ucx`, `tcp`, `tls` or `mixed`: what carried the shards. If none left its worker, what
    /// the workers use to reach the scheduler.
    pub transport: String,
    /// Shards that went from one worker to another.
    pub bytes_sent: u64,
    /// The part of them that was sent because of a loss.
    pub bytes_resent: u64,
    /// The bytes sent, by the UCX lanes or the other transport that carried them.
    pub bytes_by_lane: BTreeMap<String, u64>,
    /// Why links used TCP instead of UCX.
    pub fallbacks: Vec<Fallback>,
    /// What workers wrote to their spill folders for want of memory, after compression.
    pub bytes_spilled: u64,
    /// The workers that were lost during the job.
    pub workers_lost: u32,
    /// The engine that was asked for.
    pub engine: Engine,
    /// The batches that GPUs cut into shards.
    pub gpu_batches: u64,
    /// Why batches took the CPU's path under the GPU engine.
    pub cpu_paths: Vec<CpuPath>,
    /// The workers' GPUs, if none of them did anything.
    pub gpus_idle: usize,
    /// A merge's left side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left: Option<SideCounts>,
    /// A merge's right side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub right: Option<SideCounts>,
}

/// The rows of one side of a merge.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct SideCounts {
    /// All of them.
    pub rows: u64,
    /// Those with no partner, whether or not the merge keeps them.
    pub unmatched_rows: u64,
    /// Those of the unmatched that have a null in a key.
    pub null_key_rows: u64,
}

/// One reason for which links used TCP instead of UCX.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Fallback {
    /// The reason.
    pub reason: String,
    /// The shards that those links carried.
    pub bytes: u64,
}

/// One reason for which batches that were meant for a GPU took the CPU's path.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CpuPath {
    /// The reason.
    pub reason: String,
    /// The batches.
    pub batches: u64,
}

impl Summary {
    pub(crate) fn new(
        view: JobView,
        ending: &Ending,
        committed: Committed,
        own: &CommInfo,
    ) -> Self {
        let JobStatus { id, state, phases, workers, gpus, workers_lost, mut traffic, .. } =
            view.status;
        let Committed { output, counts, bad_rows, .. } = committed;
        let (of_rounds, mut phases) = (phases, BTreeMap::new());
        for phase in of_rounds {
            *phases.entry(phase.name).or_default() += phase.seconds;
        }
        phases.insert("plan".to_owned(), ending.plan_seconds);
        phases.insert("commit".to_owned(), ending.commit_seconds);
        if traffic.transports.is_empty() {
            traffic.transports.insert(own.transport.clone());
            traffic.fallbacks.extend(own.fallback.clone().map(|reason| (reason, 0)));
        }
        let [left, right] = [0, 1].map(|side| {
            let counts = SideCounts {
                rows: counts.rows[side],
                unmatched_rows: counts.unmatched[side],
                null_key_rows: counts.null_keys[side],
            };
            (view.kind == "merge").then_some(counts)
        });
        Self {
            left,
            right,
            job: id,
            state,
            rows: committed.rows,
            duplicates_dropped: committed.duplicates_dropped,
            seed: committed.seed,
            folders: committed.folders,
            bad_rows,
            bad_rows_file: (bad_rows > 0).then(|| bad_rows_path(&output)),
            output,
            partitions: committed.parts as usize,
            partitions_resumed: committed.parts_resumed as usize,
            // A job that only had to commit has had no round, and one worker.
            workers: workers.max(1),
            seconds: view.seconds,
            phases,
            largest_partition_rows: committed.largest_part_rows,
            hot_key: committed.hot_key,
            bytes_read: committed.input_bytes,
            input_passes: ending.input_passes,
            transport: if traffic.transports.len() > 1 {
                "mixed".to_owned()
            } else {
                traffic.transports.into_iter().collect()
            },
            bytes_sent: traffic.bytes_sent,
            bytes_resent: traffic.bytes_resent,
            bytes_by_lane: traffic.bytes_by_lane,
            fallbacks: traffic
                .fallbacks
                .into_iter()
                .map(|(reason, bytes)| Fallback { reason, bytes })
                .collect(),
            bytes_spilled: traffic.bytes_spilled,
            engine: committed.engine,
            gpu_batches: traffic.gpu_batches,
            cpu_paths: traffic
                .cpu_batches
                .into_iter()
                .map(|(reason, batches)| CpuPath { reason, batches })
                .collect(),
            gpus_idle: if traffic.gpu_batches == 0 { gpus } else { 0 },
            workers_lost,
        }
    }
}

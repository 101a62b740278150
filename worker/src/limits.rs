//! The worker's limits, each with its reason, and the division of its memory.

use std::time::Duration;

/// The program itself, its comms and UCX.
const BASE_BYTES: u64 = 48 << 20;
/// A thread's reader with its batches, or its writer with a row group.
const THREAD_BYTES: u64 = 64 << 20;
/// How long a peer is dialled. In a storm of connections, a handshake can take many seconds.
pub const DIAL_PATIENCE: Duration = Duration::from_secs(60);
/// Requests that one comm may have unanswered. A peer has a few for each of its threads.
pub const MAX_OPEN_REQUESTS: usize = 1 << 16;
/// One fetch asks for at most this many results, or [`FETCH_BYTES`].
pub const FETCH_RESULTS: usize = 4096;
/// See [`FETCH_RESULTS`].
pub const FETCH_BYTES: u64 = 32 << 20;
/// How long scattered data waits for the scheduler's word of its job, and how often it looks.
pub const JOB_WAIT: Duration = Duration::from_secs(10);
/// See [`JOB_WAIT`].
pub const JOB_POLL: Duration = Duration::from_millis(1);
/// The pause before a worker that was turned away or cut off dials its scheduler again.
pub const REJOIN_PAUSE: Duration = Duration::from_millis(200);
/// The launcher's first pause before it restarts a worker. It doubles up to [`LONGEST_RESTART`].
pub const FIRST_RESTART: Duration = Duration::from_millis(250);
/// A worker that has lived this long starts again from the shortest pause.
pub const LONGEST_RESTART: Duration = Duration::from_secs(30);

/// How a worker's memory limit is shared out.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// Shards on their way in.
    pub credit_bytes: u64,
    /// Unused buffers.
    pub pool_bytes: u64,
    /// Shards and results. More than this is spilled.
    pub store_bytes: u64,
}

impl Budget {
    pub fn new(limit_bytes: u64, threads: usize) -> Self {
        let share = (limit_bytes / 32).clamp(4 << 20, 256 << 20);
        let rest =
            limit_bytes.saturating_sub(BASE_BYTES + THREAD_BYTES * threads as u64 + 2 * share);
        // Buffers are rounded up, and the allocator keeps some of what is freed.
        Self { credit_bytes: share, pool_bytes: share, store_bytes: rest / 4 * 3 }
    }
}

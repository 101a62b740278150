//! The worker's limits, each with its reason.

use std::time::Duration;

/// A UCX worker of its own, and the pages that are touched of the peer's.
pub const SHARED_MEMORY_COMM_BYTES: u64 = 5 << 20;
/// A smaller frame is copied sooner than its owner would answer where it lies.
pub const MIN_SHARED_FRAME_BYTES: usize = 64 << 10;
/// A host has 4,096 segments of shared memory by default, for all its workers and for UCX.
pub const MAX_SLABS: usize = 32;
/// A slab holds many frames. It takes memory only as it is filled.
pub const MIN_SLAB_BYTES: usize = 32 << 20;
/// An unused slab is kept for this long, so that the next job finds its pages.
pub const IDLE_SLAB: Duration = Duration::from_secs(10);
/// With less, a sort or a join would pass over its rows too often.
pub const MIN_SCRATCH_BYTES: usize = 16 << 20;
/// An exchange lists this many spilled shards in memory, and a few for each partition.
pub const LISTED_SHARDS: usize = 1 << 14;
/// See [`LISTED_SHARDS`].
pub const LISTED_SHARDS_PER_PARTITION: usize = 8;
/// A hand-over lists the shards of this many partitions at a time.
pub const PARTITIONS_HANDED_AT_ONCE: usize = 64;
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
/// An assemble has at most this many files open that wait for the disk.
pub const PARTS_SYNCED_AT_ONCE: usize = 8;
/// A result that is spilled or streamed is kept, and may be fetched, in parts of this size.
pub const RESULT_PART_BYTES: usize = 1 << 20;
/// A comm that neither worker has used for this long is closed. The next job then waits for a handshake.
pub const IDLE_LINK: Duration = Duration::from_secs(300);
/// A reply waits this long for room, and then goes without: a frozen peer may be sitting on all of it.
pub const OUTGOING_WAIT: Duration = Duration::from_secs(5);
/// Shorter waits are part of any healthy job, and `status` does not show them.
pub const NOTABLE_WAIT: Duration = Duration::from_secs(1);
/// The oldest few calls to storage show what hangs.
pub const MAX_SLOW_CALLS: usize = 4;
/// A Python interpreter may take the worker's memory limit, or this: pandas and pyarrow alone take 150 MiB.
pub const MIN_INTERPRETER_BYTES: u64 = 1 << 30;
/// It remembers this many functions.
pub const PYTHON_FUNCTION_SLOTS: usize = 64;
/// A table in GPU memory is cut this much at a time. With less, the two waits for each batch would
/// take longer than its kernels.
pub const DEVICE_BATCH_BYTES: usize = 256 << 20;
/// Half of what a message may have. A larger result on a GPU is fetched in parts, by way of the host.
pub const MAX_DEVICE_FETCH_BYTES: usize = 8 << 30;

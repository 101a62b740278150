//! Divides a worker's memory limit among its uses.

/// The program itself, its threads and UCX.
const BASE_BYTES: u64 = 36 << 20;
/// A reader with its batches, or a writer with its row group.
const TASK_BYTES: u64 = 64 << 20;
/// So many parts at once fill a quick link.
const MAX_UPLOAD_BYTES: u64 = 256 << 20;

/// How a worker's memory limit is shared out.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// The limit itself.
    pub limit_bytes: u64,
    /// Shards and results on their way in.
    pub incoming_bytes: u64,
    /// Unused buffers.
    pub pool_bytes: u64,
    /// Readers, writers, sorts and joins. A task waits until its share is free.
    pub working_bytes: u64,
    /// Shards and results that are kept. More than this is spilled.
    pub kept_bytes: u64,
    /// Even when nothing is kept, there is no room for the allocator to hold on to what tasks free.
    pub is_tight: bool,
}

impl Budget {
    /// For a worker with so many compute `threads`.
    pub fn new(limit_bytes: u64, threads: usize) -> Self {
        let share = (limit_bytes / 32).clamp(4 << 20, 256 << 20);
        // Buffers are rounded up, and the allocator keeps some of what is freed.
        let usable = limit_bytes.saturating_sub(BASE_BYTES + 2 * share) / 4 * 3;
        let tasks = TASK_BYTES * (threads as u64 + 1);
        let working_bytes = tasks.clamp(usable / 4, usable / 3 * 2);
        Self {
            limit_bytes,
            incoming_bytes: share,
            pool_bytes: share,
            working_bytes,
            kept_bytes: usable - working_bytes,
            is_tight: usable < 4 * tasks,
        }
    }

    /// What may be on its way to an object store. A job that writes to one takes it from what is kept.
    pub fn upload_bytes(&self) -> u64 {
        (self.kept_bytes / 2).min(MAX_UPLOAD_BYTES)
    }

    /// How much a worker may have kept and still take frames in shared memory, and how much of that it
    /// may make for others. Such memory is freed only a slab at a time, which a full worker cannot wait for.
    pub fn shared_bytes(&self) -> u64 {
        if self.is_tight { 0 } else { self.kept_bytes / 2 }
    }
}

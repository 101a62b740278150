//! The GPU layer's limits, each with its reason.

use std::time::Duration;

/// The threads of each block. The kernels have the same number.
pub const THREADS: usize = 256;
/// The rows that a block sorts in its shared memory. The kernels have the same number.
pub const TILE_ROWS: usize = 2048;
/// Each warp counts so many partitions in shared memory, and more take several passes. The kernels
/// have the same number.
pub const WINDOW_PARTITIONS: usize = 1024;
/// What one block of the `copy` kernel moves. A few hundred such blocks fill a GPU.
pub const COPY_BLOCK_BYTES: usize = 128 << 10;
/// Pinned pages cannot be swapped. Past this many chunks, a comm stages in ordinary memory.
pub const PINNED_CHUNKS: usize = 32;
/// The size of a chunk that a comm stages.
pub const PINNED_CHUNK_BYTES: usize = 1 << 20;
/// The pinned memory of a stream, through which it copies from and to ordinary memory.
pub const BOUNCE_BYTES: usize = 2 << 20;
/// An upload fills so much of that at a time, while the GPU fetches what came before.
pub const BOUNCE_STEP_BYTES: usize = 512 << 10;
/// Each buffer starts and ends at a multiple of this, as the driver's own do.
pub const GRAIN_BYTES: usize = 256;
/// The driver maps memory in pages of this size.
pub const PAGE_BYTES: usize = 2 << 20;
/// Each peer maps each slab once, which takes milliseconds.
pub const MAX_SLABS: usize = 12;
/// The first slab has one part in this many of the limit. Each later one doubles the pool.
pub const FIRST_SLAB_SHARE: usize = 32;
/// Or this much, if the limit allows.
pub const MIN_FIRST_SLAB_BYTES: usize = 64 << 20;
/// On a device that others have filled, a slab may shrink to one part in this many of the first.
pub const LEAST_SLAB_SHARE: usize = 16;
/// For so long after the driver has refused a slab, the pool counts on no more. Others may free theirs.
pub const REFUSAL_LIFE: Duration = Duration::from_secs(1);
/// The pool in which the kernels are compared with the CPU.
pub const SELF_CHECK_BYTES: u64 = 16 << 20;
/// Shards are kept on the device until only one part in this many of the pool is free. That is
/// left for splits, and for frames on their way in.
pub const WORK_SHARE: usize = 4;
/// Enough for NVML to describe 4,096 CPUs.
pub const AFFINITY_WORDS: usize = 64;

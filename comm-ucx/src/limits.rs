//! The UCX backend's limits, each with its reason.

use std::time::Duration;

/// Chunks received at once: enough to hide a rendezvous round trip.
pub const CHUNKS_IN_FLIGHT: usize = 8;
/// Chunks that may wait unreceived. A peer that keeps to the window never has this many.
pub const MAX_WAITING_CHUNKS: usize = 1 << 22;
/// The low bits of a tag count a channel's chunks; the rest name the channel.
pub const SEQUENCE_BITS: u32 = 40;
/// A transfer under way is polled for this long after its last sign of life.
pub const BUSY_SPIN: Duration = Duration::from_micros(100);
/// After this many spins in a row have found nothing, the driver sleeps at once.
pub const VAIN_WAITS: u32 = 3;
/// It then tries a spin again once in this many waits.
pub const RETRY_SPIN_EVERY: u32 = 16;
/// How long the driver polls before it lets other tasks run.
pub const SLICE: Duration = Duration::from_micros(25);
/// A send that waits for room at the peer raises no event, so it is retried on a timer.
pub const MIN_BACKOFF: Duration = Duration::from_micros(20);
/// See [`MIN_BACKOFF`].
pub const MAX_BACKOFF: Duration = Duration::from_millis(50);
/// While a caller polls the worker itself, the driver only looks in this often.
pub const NAP: Duration = Duration::from_millis(1);
/// How long an abandoned operation might still be under way: past any peer's own deadline.
pub const QUARANTINE: Duration = Duration::from_secs(60);
/// A `/dev/shm` of this size holds the workers of any machine's processes.
pub const ROOMY_DEV_SHM_BYTES: u64 = 1 << 30;
/// What `/dev/shm` must have free for one more worker, with room for others that are being made.
pub const SPARE_DEV_SHM_BYTES: u64 = 16 << 20;
/// The descriptors that must be free for one more worker, which takes about 9.
pub const SPARE_DESCRIPTORS: usize = 32;
/// How long the worker of a failed handshake goes on, so that its endpoint can finish
/// connecting. UCX 1.13 aborts the process if one is closed before then, and has no way to ask.
pub const WIREUP: Duration = Duration::from_secs(1);
/// What a worker pins for each RDMA port: 75 MiB of queues when idle, and room for those to grow.
pub const PINNED_BYTES_PER_PORT: u64 = 96 << 20;
/// The most frames that stay pinned after use, for the next transfer: twice the largest buffer pool.
pub const MAX_CACHED_REGISTRATION_BYTES: u64 = 512 << 20;

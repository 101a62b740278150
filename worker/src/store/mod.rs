//! The only way for a worker to hold bytes.
//!
//! Bytes that stay are *kept*: on their device or in memory while the budget lasts, and on disk after
//! that. What came first stays in memory, because an exchange reads each shard once, at its end, and
//! moving old shards out for new ones would gain nothing. Bytes that only pass through, in a reader or
//! on their way in, need a [`Reservation`], for which their task waits.

#[allow(unsafe_code)]
mod allocator;
mod assembly;
#[allow(unsafe_code)]
mod attached;
mod chunks;
mod compression;
mod folder;
mod guest;
mod memory;
mod reservations;
mod results;
#[allow(unsafe_code)]
mod segment;
#[allow(unsafe_code)]
mod slabs;
mod spill;
mod stored;

use std::sync::{Arc, Weak};

use bytes::Bytes;
use overhand_buffer::Frame;
use overhand_gpu::Gpu;
use overhand_net::Registry;
use overhand_protocol::peer::{Chunk, SharedFrame};
use overhand_protocol::{Failure, TaskId, code};
use overhand_table::TemporaryFile;
use parking_lot::Mutex;

use self::allocator::Retention;
pub use self::assembly::{Assembly, download};
use self::attached::AttachedSlabs;
use self::chunks::PartialBuffers;
pub use self::folder::{NoRoom, SPILL_VERBS, SpillFolder};
pub use self::guest::{GuestStore, Kept};
pub use self::memory::Charge;
use self::memory::{Memory, attach};
pub use self::reservations::Reservation;
use self::reservations::Reservations;
pub use self::results::Results;
pub use self::slabs::{SlabPlace, Slabs};
pub use self::spill::{SpillAddress, SpillFiles, Spilled, Spiller};
pub use self::stored::Stored;
use self::stored::Tier;
pub use crate::core::Budget;
use crate::errors::device_failure;
use crate::limits::{OUTGOING_WAIT, RESULT_PART_BYTES};
use crate::threads::ThreadPool;

/// What a kept buffer costs in memory besides its bytes.
const OVERHEAD_BYTES: u64 = 128;

/// A worker's memory and spill folder, which all its jobs share. Each job keeps its bytes through a
/// [`JobStore`].
pub struct Store {
    budget: Budget,
    memory: Arc<Memory>,
    gpu: Option<Arc<Gpu>>,
    folder: Arc<SpillFolder>,
    /// A thread of its own, so that a spill never waits behind a task that waits for it.
    disk_thread: ThreadPool,
    incoming: Reservations,
    /// What has been loaded from disk for a peer. It is apart, so that no reply waits for a request.
    outgoing: Reservations,
    working: Reservations,
    uploads: Mutex<Weak<Charge>>,
    slabs: Slabs,
    attached: AttachedSlabs,
}

impl Store {
    /// Also sets the process's allocator and buffer pool by the budget.
    pub fn new(
        budget: Budget,
        folder: Arc<SpillFolder>,
        gpu: Option<Arc<Gpu>>,
        comms: Registry,
    ) -> Result<Arc<Self>, Failure> {
        overhand_buffer::set_pool_limit(budget.pool_bytes as usize);
        overhand_table::set_upload_room(budget.upload_bytes(), folder.parent().to_owned());
        allocator::shorten_retention(if budget.is_tight {
            Retention::Zero
        } else {
            Retention::Long
        });
        let memory = Memory::new(budget.kept_bytes, comms);
        Ok(Arc::new(Self {
            budget,
            uploads: Mutex::default(),
            slabs: Slabs::new(&budget),
            attached: AttachedSlabs::new(memory.clone()),
            memory,
            gpu,
            folder,
            disk_thread: ThreadPool::new("overhand-spill", 1)?,
            incoming: Reservations::new(budget.incoming_bytes),
            outgoing: Reservations::new(budget.incoming_bytes),
            working: Reservations::new(budget.working_bytes),
        }))
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn bytes_in_memory(&self) -> u64 {
        self.memory.used_bytes()
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.folder.used_bytes()
    }

    /// Whether its spill files leave too little room to take on more than its own share of a job.
    pub fn is_short_of_room(&self) -> bool {
        self.folder.used_bytes() > self.folder.limit_bytes() / 4
    }

    pub fn gpu(&self) -> Option<&Arc<Gpu>> {
        self.gpu.as_ref()
    }

    /// Whether a frame is on the device, and may stay there.
    pub fn leaves_on_device(&self, frame: &Frame) -> bool {
        matches!(frame, Frame::Device(_)) && self.gpu.as_ref().is_some_and(|gpu| gpu.has_room())
    }

    pub fn bytes_on_device(&self) -> u64 {
        self.gpu.as_ref().map_or(0, |gpu| gpu.used_bytes())
    }

    pub fn has_spilled(&self) -> bool {
        self.folder.is_used()
    }

    /// The memory in which frames go by reference to owners on this host.
    pub fn slabs(&self) -> &Slabs {
        &self.slabs
    }

    /// A frame of `len` bytes in another worker's slab, if there is ample room to keep it there.
    pub fn shared_frame(&self, frame: SharedFrame, len: u64) -> Option<Bytes> {
        let has_room = self.bytes_in_memory().saturating_add(len) <= self.budget.shared_bytes();
        has_room.then(|| self.attached.frame(frame, len))?
    }

    /// Waits for room for shards or results on their way in.
    pub async fn reserve_incoming(&self, bytes: u64) -> Reservation {
        self.incoming.reserve(bytes).await
    }

    /// Room for a sender's next few frames of about this size, as far as there is any to spare.
    pub fn reserve_window(&self, frame_bytes: u64) -> Reservation {
        self.incoming.reserve_window(frame_bytes)
    }

    /// More room for a task that is under way, if that is free now.
    pub fn try_reserve_working(&self, bytes: u64) -> Option<Reservation> {
        self.working.try_reserve(bytes)
    }

    /// Waits for room to load a task's inputs. What the tasks' share cannot hold must be free in the store's.
    /// It also waits for `on_device` bytes, which the task needs only if its GPU turns out to be full.
    pub async fn reserve_inputs(
        &self,
        bytes: u64,
        on_device: u64,
    ) -> Result<(Reservation, Option<Charge>), Failure> {
        // A task that is alone also has what is left for rounding, which a few large buffers do not need.
        let alone =
            self.budget.working_bytes + (self.budget.working_bytes + self.budget.kept_bytes) / 3;
        let reservation = self.working.reserve(bytes + on_device).await;
        if bytes <= alone {
            return Ok((reservation, None));
        }
        let what = format!(
            "a task's inputs of {bytes} bytes are too large for the worker's memory; raise --memory-limit"
        );
        let charge =
            self.memory.charge(bytes - alone).ok_or_else(|| Failure::new(code::TOO_LARGE, what))?;
        Ok((reservation, Some(charge)))
    }

    /// A spill file for a task's own use, which counts against the limit like any other.
    pub fn temporary_file(&self) -> Result<Arc<dyn TemporaryFile>, Failure> {
        allocator::shorten_retention(Retention::Zero);
        Ok(self.folder.create_file(false)?)
    }

    /// Waits for room for a task's reader, writer, sort or join.
    pub async fn reserve_working(&self, bytes: usize) -> Reservation {
        self.working.reserve(bytes as u64).await
    }

    /// Takes memory for something that stays and cannot be spilled, such as an index, if there is room.
    pub fn charge(&self, bytes: usize) -> Option<Charge> {
        self.memory.charge(bytes as u64)
    }

    /// Counts the memory of uploads for as long as any job holds what this gives.
    pub fn charge_uploads(&self) -> Arc<Charge> {
        let mut latest = self.uploads.lock();
        let charge = latest
            .upgrade()
            .unwrap_or_else(|| Arc::new(self.memory.overdraw(self.budget.upload_bytes())));
        *latest = Arc::downgrade(&charge);
        charge
    }

    /// The one thread on which async tasks have spill files read and written, in order.
    pub fn disk_thread(&self) -> &ThreadPool {
        &self.disk_thread
    }

    /// Loads buffers for a peer, once there is room for them until they have been sent.
    pub async fn load_to_send(&self, buffers: Vec<Stored>) -> Result<Vec<Bytes>, Failure> {
        let bytes = buffers.iter().map(Stored::loading_bytes).sum();
        let load = move || buffers.iter().map(Stored::load).collect::<Result<Vec<_>, _>>();
        if bytes == 0 {
            return load();
        }
        let room =
            Arc::new(overhand_rt::timeout(OUTGOING_WAIT, self.outgoing.reserve(bytes)).await);
        let loaded = self.disk_thread.run(load).await?;
        Ok(loaded.into_iter().map(|bytes| attach(bytes, room.clone())).collect())
    }

    /// Drops the copies that senders keep, if their disk is nearly full. It may wait for the disk.
    pub fn spare_the_disk(&self) {
        self.folder.spare_the_disk();
    }

    /// Buffers that are still in use can be read until they are dropped.
    pub fn remove_spill_folder(&self) {
        self.folder.remove();
    }
}

/// One job's way into the [`Store`]. It has spill files of its own, so that they go with the job.
///
/// A buffer is kept as consecutive parts of the given `lengths`, which add up to its own.
pub struct JobStore {
    store: Arc<Store>,
    spiller: Spiller,
    /// For the copies that senders keep of their shards.
    copies: Spiller,
    partial: PartialBuffers,
}

impl JobStore {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        let spiller = Spiller::new(store.folder.clone());
        let copies = Spiller::expendable(store.folder.clone());
        let partial = PartialBuffers::new(store.budget.limit_bytes, store.memory.clone());
        Arc::new(Self { store, spiller, copies, partial })
    }

    pub fn shared(&self) -> &Store {
        &self.store
    }

    /// Keeps a frame. One that is on a device stays there if that has room.
    pub async fn keep(
        self: &Arc<Self>,
        frame: Frame,
        lengths: Vec<usize>,
    ) -> Result<Vec<Stored>, NoRoom> {
        if let Some(kept) = self.keep_on_device(&frame, &lengths) {
            return Ok(kept);
        }
        let bytes =
            frame.into_host().await.map_err(|error| NoRoom::Failed(device_failure(error)))?;
        match self.keep_in_memory(bytes, &lengths) {
            Ok(kept) => Ok(kept),
            Err(bytes) => {
                let this = self.clone();
                let spill = move || Ok(keep_on_disk(&this.spiller, &bytes, &lengths));
                self.store.disk_thread.run(spill).await.map_err(NoRoom::Failed)?
            }
        }
    }

    /// Keeps a result, or a part of one.
    pub async fn keep_result(self: &Arc<Self>, bytes: Bytes) -> Result<Stored, Failure> {
        let len = bytes.len();
        match self.keep_in_memory(bytes, &[len]) {
            Ok(kept) => Ok(Stored::joined(kept)),
            Err(bytes) => {
                let this = self.clone();
                self.store.disk_thread.run(move || this.keep_result_blocking(bytes)).await
            }
        }
    }

    /// Like [`keep_result`](Self::keep_result), for a thread that may wait for the disk.
    pub fn keep_result_blocking(&self, bytes: Bytes) -> Result<Stored, Failure> {
        let len = bytes.len();
        let mut parts = Vec::new();
        match self.keep_in_memory(bytes, &[len]) {
            Ok(kept) => parts = kept,
            Err(bytes) => {
                for part in bytes.chunks(RESULT_PART_BYTES) {
                    parts.extend(keep_on_disk(&self.spiller, part, &[part.len()])?);
                }
            }
        }
        Ok(Stored::joined(parts))
    }

    /// Keeps a result in two parts. Its `end` stays on its device if that has room.
    pub async fn keep_pair(self: &Arc<Self>, start: Bytes, end: Frame) -> Result<Stored, Failure> {
        if let Some(end) = self.keep_on_device(&end, &[end.len()]) {
            let start = self.keep_result(start).await?;
            return Ok(Stored::joined([start].into_iter().chain(end).collect()));
        }
        let end = end.into_host().await.map_err(device_failure)?;
        // Every task that takes a result in parts would join them again.
        self.keep_result(match (start.is_empty(), end.is_empty()) {
            (true, _) => end,
            (_, true) => start,
            _ => [start, end].concat().into(),
        })
        .await
    }

    /// A spiller with files apart from the job's other buffers, for [`keep_with`](Self::keep_with).
    pub fn new_spiller(&self) -> Spiller {
        self.spiller.with_own_files()
    }

    /// Like [`keep`](Self::keep), for a thread that may wait for the disk, and with its own spiller.
    pub fn keep_with(
        &self,
        spiller: &Spiller,
        bytes: Bytes,
        lengths: &[usize],
    ) -> Result<Vec<Stored>, NoRoom> {
        self.keep_in_memory(bytes, lengths).or_else(|bytes| keep_on_disk(spiller, &bytes, lengths))
    }

    /// Only the list of parts takes memory.
    fn keep_on_device(&self, frame: &Frame, lengths: &[usize]) -> Option<Vec<Stored>> {
        let Frame::Device(buffer) = frame else { return None };
        self.store.leaves_on_device(frame).then_some(())?;
        let charge = self.store.memory.charge(OVERHEAD_BYTES * lengths.len() as u64)?;
        let buffer = buffer.clone().with_guard(charge);
        let mut end = 0;
        let parts = lengths.iter().map(|len| {
            end += len;
            Stored(Tier::Device(buffer.slice(end - len..end)))
        });
        Some(parts.collect())
    }

    /// Gives the buffer back if there is no room.
    fn keep_in_memory(&self, bytes: Bytes, lengths: &[usize]) -> Result<Vec<Stored>, Bytes> {
        let cost = bytes.len() as u64 + OVERHEAD_BYTES * lengths.len() as u64;
        let Some(charge) = self.store.memory.charge(cost) else { return Err(bytes) };
        let mut bytes = attach(bytes, charge);
        Ok(lengths.iter().map(|len| Stored(Tier::Memory(bytes.split_to(*len)))).collect())
    }

    /// Writes a buffer to disk even if there is room in memory, and waits for that.
    pub fn spill(&self, bytes: &[u8]) -> Result<Spilled, Failure> {
        Ok(self.spiller.write(bytes, &[bytes.len()])?.remove(0))
    }

    /// Writes a buffer that the worker can do without, and waits for that. It is lost as soon as
    /// anything else needs its room.
    pub fn spill_copy(&self, bytes: &[u8], lengths: &[usize]) -> Result<Vec<Spilled>, Failure> {
        self.store.folder.spare_the_disk();
        Ok(self.copies.write(bytes, lengths)?)
    }

    /// The bytes that have been spilled since the last call.
    pub fn take_spilled_bytes(&self) -> u64 {
        self.spiller.take_written_bytes()
    }

    /// Takes in a chunk of a scattered buffer, and gives the buffer once it is whole and kept.
    pub async fn keep_chunk(
        self: &Arc<Self>,
        chunk: &Chunk,
        bytes: &Bytes,
    ) -> Result<Option<Stored>, Failure> {
        if bytes.len() as u64 == chunk.total {
            return self.keep_result(bytes.clone()).await.map(Some);
        }
        if !self.partial.copy(chunk, bytes)? {
            self.partial.add(chunk, self.keep_result(bytes.clone()).await?);
        }
        Ok(self.partial.take_if_whole(chunk.task))
    }

    /// Frees what has come of a scattered buffer that is not whole, and refuses the rest.
    pub fn abandon_chunks(&self, task: TaskId) {
        self.partial.abandon(task);
    }
}

fn keep_on_disk(spiller: &Spiller, bytes: &[u8], lengths: &[usize]) -> Result<Vec<Stored>, NoRoom> {
    allocator::shorten_retention(Retention::Zero);
    Ok(spiller.write(bytes, lengths)?.into_iter().map(Stored::from).collect())
}

//! A reader's share of the worker's memory, which grows with what the reader finds in its file.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use overhand_protocol::Failure;
use overhand_table::{Columns, Lent, Piece, TablePlan, TemporaryFile, Workspace, WriteRecords};
use parking_lot::Mutex;

use super::context::{Context, Output};
use crate::errors::store_error;
use crate::jobs::Job;
use crate::store::Reservation;

/// It grows by no less at a time.
const GROWTH_BYTES: u64 = 1 << 20;
/// A reader is never given more than this that it could do without, so that its lists fit 32-bit offsets.
const MAX_OPTIONAL_BYTES: u64 = 2 << 30;

/// A reader cannot wait for more memory, since those that hold it may be waiting too. If it needs more
/// than is free, its run ends, and the job's next readers on this worker reserve enough from the start.
pub struct ReaderMemory {
    job: Arc<Job>,
    granted: Mutex<Granted>,
    must_start_again: AtomicBool,
}

struct Granted {
    bytes: u64,
    /// Those beyond what the task began with.
    reservations: Vec<Reservation>,
}

impl ReaderMemory {
    /// For a task that reads these pieces in turn. It must reserve the bytes that come with it.
    pub fn new(job: &Arc<Job>, plan: &TablePlan, pieces: &[Piece]) -> (Arc<Self>, usize) {
        let shares = pieces.iter().map(|piece| plan.reading_shares(piece));
        let batches = shares.clone().map(|(batches, _)| batches).max().unwrap_or(0);
        let planned = shares.map(|(_, reader)| reader as u64).max().unwrap_or(0);
        let bytes = planned.max(job.least_reader_bytes.load(Ordering::Relaxed));
        let granted = Mutex::new(Granted { bytes, reservations: Vec::new() });
        (
            Arc::new(Self { job: job.clone(), granted, must_start_again: false.into() }),
            batches + bytes as usize,
        )
    }

    /// How the run has really ended.
    pub fn outcome(&self, output: Result<Output, Failure>) -> Result<Output, Failure> {
        if self.must_start_again.load(Ordering::Relaxed) { Ok(Output::TryAgain) } else { output }
    }

    /// The workspace in which to read the pieces of some sides. If they are in an object store, this waits
    /// for the first of them, and holds no compute thread meanwhile.
    pub async fn with_pieces(
        self: &Arc<Self>,
        sides: Vec<(usize, Vec<Piece>)>,
        columns: Columns,
    ) -> Result<Arc<dyn Workspace>, Failure> {
        let (plan, memory) = (self.job.plan()?.clone(), self.clone());
        if !plan.reads_remotely() {
            return Ok(memory);
        }
        Ok(overhand_rt::unblock(move || plan.read_ahead(memory, &sides, columns)).await)
    }

    fn grow_to(&self, bytes: u64) -> bool {
        let mut granted = self.granted.lock();
        if bytes > granted.bytes {
            let more = GROWTH_BYTES.max(bytes - granted.bytes);
            let Some(reservation) = self.job.store.shared().try_reserve_working(more) else {
                return false;
            };
            granted.bytes += more;
            granted.reservations.push(reservation);
        }
        true
    }
}

impl Workspace for ReaderMemory {
    fn try_hold(&self, bytes: u64) -> bool {
        bytes <= MAX_OPTIONAL_BYTES && self.grow_to(bytes)
    }

    fn hold(&self, bytes: u64) -> bool {
        if self.grow_to(bytes) {
            return true;
        }
        let most = self.job.store.shared().budget().working_bytes;
        if bytes <= most {
            // With a margin, so that a job starts few runs again.
            self.job.least_reader_bytes.fetch_max(most.min(bytes + bytes / 2), Ordering::Relaxed);
            self.must_start_again.store(true, Ordering::Relaxed);
        }
        false
    }

    fn lend(&self, bytes: u64) -> Option<Lent> {
        Some(Box::new(self.job.store.shared().try_reserve_working(bytes)?))
    }

    fn temporary_file(&self) -> overhand_table::Result<Arc<dyn TemporaryFile>> {
        self.job.store.shared().temporary_file().map_err(store_error)
    }
}

/// A step that reads a piece within a workspace, and writes its result as it goes.
type ReadingStep =
    fn(&TablePlan, Arc<dyn Workspace>, &Piece, WriteRecords<'_>) -> overhand_table::Result<()>;

/// Does such a step on a compute thread, once there is memory for it.
pub async fn read_piece(
    context: Context,
    (side, piece): (usize, Piece),
    columns: Columns,
    step: ReadingStep,
) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let (memory, bytes) = ReaderMemory::new(&context.job, &plan, std::slice::from_ref(&piece));
    let reservation = context.job.reserve_working(bytes).await;
    let workspace = memory.with_pieces(vec![(side, vec![piece.clone()])], columns).await?;
    let compute = context.compute.clone();
    compute
        .threads
        .run(move || {
            let _reservation = reservation;
            memory.outcome(context.stream_output(|write| step(&plan, workspace, &piece, write)))
        })
        .await
}

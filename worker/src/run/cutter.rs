//! Turns a piece into parcels of shards, a batch at a time.

use std::collections::HashMap;
use std::sync::Arc;

use overhand_comm::Frame;
use overhand_gpu::Gpu;
use overhand_protocol::{Failure, Traffic, WorkerId};
use overhand_table::{Parcel, Routed, Splitter};

use super::context::RowCounts;
use super::held_table::HeldTable;
use crate::errors::table_failure;
use crate::jobs::Job;
use crate::limits::DEVICE_BATCH_BYTES;
use crate::store::SlabPlace;

/// Where the batches come from.
pub enum Source {
    /// The CPU reads each. If there is a GPU, that cuts it.
    Read(Box<Splitter>, Option<Arc<Gpu>>),
    /// A table that is cut where it lies.
    Held { table: HeldTable, key_columns: Vec<usize>, next_row: usize, gpu: Arc<Gpu> },
}

/// Goes to a compute thread for each batch, and comes back with its parcels.
pub struct BatchCutter {
    pub source: Source,
    /// For each partition, the place of its owner.
    pub destinations: Vec<u32>,
    /// By their places.
    pub owners: Vec<WorkerId>,
    pub job: Arc<Job>,
    pub rows: Arc<RowCounts>,
    /// Counts the batches by the engine that cut them.
    pub traffic: Traffic,
}

/// A batch's parcels, and the places of those that lie in shared memory, by their groups.
pub type CutBatch = (Vec<Parcel<Frame>>, HashMap<u32, SlabPlace>);

impl BatchCutter {
    pub fn next(&mut self) -> Result<Option<CutBatch>, Failure> {
        match &mut self.source {
            Source::Read(splitter, gpu) => {
                let start = splitter.position();
                let Some(batch) = splitter.next_rows().map_err(table_failure)? else {
                    return Ok(None);
                };
                self.rows.add_read((splitter.position() - start) as usize);
                match gpu.as_ref().map(|gpu| gpu.split(&batch, &self.destinations)) {
                    Some(Ok(parcels)) => {
                        self.traffic.gpu_batches += 1;
                        let frames = parcels.into_iter().map(|parcel| parcel.map(Frame::Device));
                        return Ok(Some((frames.collect(), HashMap::new())));
                    }
                    Some(Err(reason)) => {
                        *self.traffic.cpu_batches.entry(reason.0).or_default() += 1
                    }
                    None => {}
                }
                self.cut_on_cpu(batch).map(Some).map_err(table_failure)
            }
            Source::Held { table, key_columns, next_row, gpu } => {
                // It must not depend on free memory: an owner may join the batches of two attempts.
                let most_rows = (DEVICE_BATCH_BYTES / table.shape().row_bytes()).max(1);
                let rows = *next_row..table.shape().rows().min(*next_row + most_rows);
                if rows.is_empty() {
                    return Ok(None);
                }
                *next_row = rows.end;
                self.rows.add_read(rows.len());
                let parcels =
                    table.cut(gpu, rows, key_columns, &self.destinations, &mut self.traffic)?;
                Ok(Some((parcels, HashMap::new())))
            }
        }
    }

    fn cut_on_cpu(&self, batch: Routed) -> overhand_table::Result<CutBatch> {
        let (sharing, slabs) = (&self.job.endpoint.sharing, self.job.store.shared().slabs());
        let mut places = HashMap::new();
        let parcels = batch.scatter_with(&self.destinations, true, &mut |group, len| {
            let (buffer, place) =
                sharing.allocate(slabs, self.job.id, *self.owners.get(group as usize)?, len)?;
            places.insert(group, place);
            Some(buffer)
        })?;
        Ok((parcels.into_iter().map(|parcel| parcel.map(Frame::Host)).collect(), places))
    }
}

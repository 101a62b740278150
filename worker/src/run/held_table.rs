//! Cuts and joins tables that a worker holds: on the GPU while that has room, and on the CPU after that.
//!
//! Both give the same bytes. So shards keep all the bytes of their integers, which a GPU could not
//! tell without reading each shard's head.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use overhand_buffer::Frame;
use overhand_gpu::{Gpu, digest_on_host};
use overhand_protocol::{Failure, Traffic};
use overhand_table::{Parcel, Route, Routed, Shape};

use crate::errors::table_failure;
use crate::store::{Assembly, download};

/// Its methods wait for the GPU.
pub struct HeldTable {
    shape: Shape,
    columns: Frame,
}

impl HeldTable {
    pub fn new(shape: Shape, columns: Frame) -> Result<Self, Failure> {
        shape.check(columns.len()).map_err(table_failure)?;
        Ok(Self { shape, columns })
    }

    /// The rows of a shard, which has this shape after its head.
    pub fn of_shard(shape: Shape, mut shard: Frame) -> Result<Self, Failure> {
        shard.split_to(shape.shard_head_bytes().min(shard.len()));
        Self::new(shape, shard)
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn into_columns(self) -> Frame {
        self.columns
    }

    /// Cuts some rows by the hash of the keys, and counts the batch in `traffic`.
    pub fn cut(
        &mut self,
        gpu: &Arc<Gpu>,
        rows: Range<usize>,
        key_columns: &[usize],
        group_of: &[u32],
        traffic: &mut Traffic,
    ) -> Result<Vec<Parcel<Frame>>, Failure> {
        let on_gpu = match &self.columns {
            Frame::Device(columns) => {
                gpu.split_table((&self.shape, columns), rows.clone(), key_columns, group_of)
            }
            Frame::Host(_) => gpu.split(&self.on_host(rows.clone(), key_columns)?, group_of),
        };
        match on_gpu {
            Ok(parcels) => {
                traffic.gpu_batches += 1;
                Ok(parcels.into_iter().map(|parcel| parcel.map(Frame::Device)).collect())
            }
            Err(reason) => {
                *traffic.cpu_batches.entry(reason.0).or_default() += 1;
                let parcels = self.on_host(rows, key_columns)?.scatter_as(group_of, false);
                let parcels = parcels.map_err(table_failure)?.into_iter();
                Ok(parcels.map(|parcel| parcel.map(Frame::Host)).collect())
            }
        }
    }

    /// The same for the same rows, in any order.
    pub fn digest(&self, gpu: &Arc<Gpu>) -> Result<u32, Failure> {
        if let Frame::Device(columns) = &self.columns
            && let Ok(digest) = gpu.digest(&self.shape, columns)
        {
            return Ok(digest);
        }
        Ok(digest_on_host(&self.shape, &download(self.columns.clone())?))
    }

    /// The table is in host memory from then on.
    fn on_host(&mut self, rows: Range<usize>, key_columns: &[usize]) -> Result<Routed, Failure> {
        let columns = download(self.columns.clone())?;
        self.columns = columns.clone().into();
        let batch = self.shape.batch(columns).map_err(table_failure)?.slice(rows.start, rows.len());
        let keys = key_columns.iter().map(|key| batch.column(*key).clone()).collect();
        Ok(Routed { batch, route: Route::Keys(keys) })
    }

    /// Puts tables end to end. They have the columns of the `whole`, and together its rows. Each is
    /// loaded when its turn comes.
    pub fn join(
        gpu: Option<&Arc<Gpu>>,
        whole: Shape,
        tables: impl ExactSizeIterator<Item = Result<Self, Failure>>,
    ) -> Result<Self, Failure> {
        let stretches = tables.len() * whole.schema().fields().len();
        let mut assembly = Assembly::new(gpu, whole.bytes(), stretches)?;
        let zeros = whole.paddings().map(|padding| (0..padding.len(), padding.start));
        assembly.place(Bytes::from_static(&[0; 8]).into(), zeros)?;
        let mut first_row = 0;
        for table in tables {
            let Self { shape, columns } = table?;
            let pairs = shape.columns().zip(whole.columns());
            let stretches = pairs.map(|((from, width), (to, _))| {
                (from..from + shape.rows() * width, to + first_row * width)
            });
            assembly.place(columns, stretches)?;
            first_row += shape.rows();
        }
        Self::new(whole, assembly.finish()?)
    }
}

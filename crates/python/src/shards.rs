//! The scatter and the store, for Dask's shuffle.

use std::collections::HashMap;
use std::path::PathBuf;

use bytes::Bytes;
use overhand_client::{Error, code};
use overhand_worker::{GuestStore, Kept};
use parking_lot::Mutex;
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;

use crate::buffers::{Received, lend, release_sent};
use crate::error::{failed, table_failed};

/// Each shard's partition and length, in the order that a frame has them.
type Contents = Vec<(u32, usize)>;

/// Cuts an Arrow stream whose last column has the partitions. Gives frames, each with its group.
#[pyfunction]
pub fn scatter(
    py: Python<'_>,
    stream: PyBuffer<u8>,
    group_of: Vec<u32>,
) -> PyResult<Vec<(u32, Received, Contents)>> {
    let stream = lend(py, stream, std::task::Waker::noop())?;
    let parcels = py.detach(|| overhand_table::scatter_stream(stream, &group_of));
    release_sent(py);
    let frames = parcels.map_err(table_failed)?.into_iter().map(|parcel| {
        let contents = parcel.shards.iter().map(|shard| (shard.partition, shard.bytes as usize));
        (parcel.group, Received(parcel.frame), contents.collect())
    });
    Ok(frames.collect())
}

/// The shards that one worker owns in one shuffle.
#[pyclass(frozen)]
pub struct Shards {
    store: GuestStore,
    /// By partition, each with the input that it is of.
    kept: Mutex<HashMap<u32, Vec<(u32, Kept)>>>,
}

#[pymethods]
impl Shards {
    #[new]
    fn new(folder: PathBuf, memory_bytes: u64) -> Self {
        Self { store: GuestStore::new(folder, memory_bytes), kept: Mutex::default() }
    }

    /// The frames of one input must be added in their order.
    fn add(
        &self,
        py: Python<'_>,
        input: u32,
        frame: PyBuffer<u8>,
        contents: Contents,
    ) -> PyResult<()> {
        let (partitions, lengths): (Vec<_>, Vec<_>) = contents.into_iter().unzip();
        if lengths.iter().try_fold(0usize, |sum, len| sum.checked_add(*len))
            != Some(frame.len_bytes())
        {
            return Err(failed(Error::new(
                code::INTERNAL,
                "a frame does not have the shards that it should",
            )));
        }
        let frame = lend(py, frame, std::task::Waker::noop())?;
        let parts = py.detach(|| self.store.keep(frame, &lengths));
        release_sent(py);
        let mut kept = self.kept.lock();
        for (partition, part) in partitions.into_iter().zip(parts.map_err(failed)?) {
            kept.entry(partition).or_default().push((input, part));
        }
        Ok(())
    }

    /// The inputs that have rows for a partition, in order.
    fn inputs_of(&self, partition: u32) -> Vec<u32> {
        let mut inputs = Vec::from_iter(
            self.kept.lock().get(&partition).into_iter().flatten().map(|(input, _)| *input),
        );
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }

    /// A partition's rows from the inputs `first` to `last`, as an Arrow stream for each column of the `model`.
    fn gather(
        &self,
        py: Python<'_>,
        partition: u32,
        first: u32,
        last: u32,
        model: &[u8],
    ) -> PyResult<Vec<Received>> {
        let mut parts = self.kept.lock().get(&partition).cloned().unwrap_or_default();
        parts.retain(|(input, _)| (first..=last).contains(input));
        parts.sort_by_key(|(input, _)| *input);
        let model = Bytes::copy_from_slice(model);
        py.detach(|| {
            let shards = parts
                .iter()
                .map(|(_, part)| part.load())
                .collect::<Result<Vec<_>, _>>()
                .map_err(failed)?;
            let streams = overhand_table::gather_streams(model, &shards).map_err(table_failed)?;
            Ok(streams.into_iter().map(Received).collect())
        })
    }

    fn bytes_on_disk(&self) -> u64 {
        self.store.bytes_on_disk()
    }

    fn clear(&self, py: Python<'_>) {
        drop(std::mem::take(&mut *self.kept.lock()));
        release_sent(py);
    }
}

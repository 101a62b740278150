//! Holds the kernels to the CPU's results, and times them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, BooleanArray, LargeBinaryArray, NullArray, RecordBatch, make_array};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use fastrand::Rng;
use overhand_buffer::{DeviceError, Frame};
use overhand_table::{Route, Routed, Shape};

use crate::limits::{SELF_CHECK_BYTES, TILE_ROWS};
use crate::resident::Resident;
use crate::split::split;
use crate::work::{FULL, Work};
use crate::{Assembly, Gpu, MemoryLimit, Result, digest_on_host};

/// A seeded table with a column of each form that the kernels know, all of which can be keys.
pub fn sample(seed: u64, rows: usize) -> RecordBatch {
    use DataType::*;
    let random = &mut Rng::with_seed(seed);
    let bits =
        |random: &mut Rng, share: f64| BooleanBuffer::collect_bool(rows, |_| random.f64() < share);
    let nulls = |random: &mut Rng| random.bool().then(|| NullBuffer::new(bits(random, 0.8)));
    // Runs of these bytes make zeros, NaNs, infinities, subnormals and short decimals.
    let bytes = |random: &mut Rng, len: usize| {
        let mut byte = 0;
        Vec::from_iter((0..len).map(|_| {
            byte = [byte, byte, byte, 0, 0xff, 0x7f, 0x80, 0x7c, random.u8(..)][random.usize(..9)];
            byte
        }))
    };
    let fixed = [
        Int8,
        Int16,
        Int32,
        Int64,
        UInt8,
        UInt16,
        UInt32,
        UInt64,
        Float16,
        Float32,
        Float64,
        Date64,
        Time32(TimeUnit::Second),
        Duration(TimeUnit::Millisecond),
        Timestamp(TimeUnit::Nanosecond, None),
        Decimal64(18, 2),
        Decimal128(38, 2),
        Decimal256(76, 2),
        FixedSizeBinary(5),
        FixedSizeBinary(12),
    ];
    let mut columns: Vec<ArrayRef> = Vec::from_iter(fixed.into_iter().filter_map(|plain| {
        let width = if let FixedSizeBinary(width) = plain {
            width as usize
        } else {
            plain.primitive_width()?
        };
        let array = ArrayData::builder(plain).len(rows).nulls(nulls(random)).align_buffers(true);
        array.add_buffer(bytes(random, rows * width).into()).build().ok().map(make_array)
    }));
    columns.push(Arc::new(NullArray::new(rows)));
    columns.push(Arc::new(BooleanArray::new(bits(random, 0.5), nulls(random))));
    for longest in [4, 20, 60, 300] {
        let offsets =
            OffsetBuffer::from_lengths(Vec::from_iter((0..rows).map(|_| random.usize(..longest))));
        let data = bytes(random, offsets[rows] as usize);
        columns.push(Arc::new(LargeBinaryArray::new(offsets, data.into(), nulls(random))));
    }
    RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|column| ("sample", column, true)),
    )
    .expect("the columns are of one length")
}

/// Splits a batch on the GPU and on the CPU, and fails unless every byte is the same.
pub fn compare(gpu: &Arc<Gpu>, routed: Routed, group_of: &[u32]) -> Result<()> {
    let found = gpu.split(&routed, group_of)?;
    let due = routed.scatter_as(group_of, false).map_err(|error| DeviceError(error.message))?;
    let mut same = found.len() == due.len();
    for (found, due) in found.iter().zip(due) {
        let frame = futures_lite::future::block_on(found.frame.to_host())?;
        same &= (found.group, &found.shards, frame) == (due.group, &due.shards, due.frame);
    }
    verdict(same)
}

/// Sums up a seeded table and joins stretches of it, of every alignment, on the GPU. It fails unless the
/// CPU gives the same.
#[doc(hidden)]
pub fn compare_held(gpu: &Arc<Gpu>, seed: u64) -> Result<()> {
    const SOURCE_BYTES: usize = 300_000;
    let random = &mut Rng::with_seed(seed);
    let source = Vec::from_iter((0..SOURCE_BYTES).map(|_| random.u8(..)));
    let mut stretches = Vec::new();
    for grain in [8, 4, 2, 1] {
        for most in [0, 100, SOURCE_BYTES] {
            let len = random.usize(most / 2..=most) / grain * grain;
            let start = random.usize(..=SOURCE_BYTES - len) / grain * grain;
            stretches.push(start..start + len);
        }
    }
    let due =
        Vec::from_iter(stretches.iter().flat_map(|stretch| &source[stretch.clone()]).copied());

    let widths = [DataType::Int8, DataType::Int16, DataType::Int32, DataType::Int64];
    let schema = Schema::new(widths.map(|plain| Field::new("", plain, false)).to_vec());
    let shape = Shape::new(Arc::new(schema), random.u64(1..3 * TILE_ROWS as u64));
    let shape = shape.map_err(|error| DeviceError(error.message))?;
    let digest = digest_on_host(&shape, &source);

    let mut uploading = Assembly::new(gpu, SOURCE_BYTES, 0)?;
    uploading.place(&source.into(), 0..SOURCE_BYTES, 0)?;
    let source = uploading.finish()?;
    verdict(gpu.digest(&shape, &source)? == digest)?;
    let source = Frame::Device(source);
    let mut assembly = Assembly::new(gpu, due.len(), stretches.len())?;
    let mut end = 0;
    for stretch in stretches {
        assembly.place(&source, stretch.clone(), end)?;
        end += stretch.len();
    }
    verdict(futures_lite::future::block_on(assembly.finish()?.to_host())? == due)
}

fn verdict(is_same: bool) -> Result<()> {
    is_same
        .then_some(())
        .ok_or(DeviceError("the GPU's kernels differ from the CPU on a sample".to_owned()))
}

impl Gpu {
    /// Compares the kernels with the CPU, the first time that it is called.
    pub fn check_kernels(&self) -> Result<()> {
        crate::driver::FAILURE.get().cloned().map_or(Ok(()), Err)?;
        let mut verdict = self.verdict.lock();
        if let Some(verdict) = &*verdict {
            return verdict.clone();
        }
        // A small limit is no fault of the kernels, so the sample has a pool of its own.
        let roomy = Self::open_as_guest(Some(MemoryLimit::Bytes(SELF_CHECK_BYTES)))?;
        let batch = sample(0, TILE_ROWS + 100);
        let route = Route::Keys(batch.columns().to_vec());
        let compared = compare(&roomy, Routed { batch, route }, &[0, 1, 0, 2, 1]);
        match compared.and_then(|()| compare_held(&roomy, 0)) {
            Err(error) if error.0 == FULL => Err(error),
            outcome => verdict.insert(outcome).clone(),
        }
    }
}

/// The best times of several: to split a batch that is in device memory, and to copy as many bytes.
pub fn time(gpu: &Arc<Gpu>, routed: &Routed, partitions: usize) -> Result<[Duration; 2]> {
    let (mut holder, mut best) = (Work::new(gpu)?, [Duration::MAX; 2]);
    let resident = Resident::upload(&mut holder, routed)?;
    holder.finish()?;
    for _ in 0..5 {
        let (mut work, started) = (Work::new(gpu)?, Instant::now());
        let parcels = split(&mut work, &resident, &vec![0; partitions])?;
        best[0] = best[0].min(started.elapsed());
        for parcel in parcels {
            let (target, started) = (work.allocate(parcel.frame.len())?, Instant::now());
            work.copy(&parcel.frame, &target)?;
            work.finish()?;
            best[1] = best[1].min(started.elapsed());
        }
    }
    Ok(best)
}

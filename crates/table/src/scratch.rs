//! Rows that are kept out of a task's own memory, and the room that a task has to work in.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, SchemaRef};
use bytes::Bytes;

use crate::coded::as_coded;
use crate::cut::{Cutter, array_count, most_bytes};
use crate::layout::may_narrow;
use crate::limits::{
    GATHER_BYTES, LONE_ARRAY_BYTES, LONE_SHARD_BYTES, LONE_SHARD_ROWS, MAX_CHUNK_BYTES,
};
use crate::schema::contains;
use crate::shard::gather_coded;
use crate::{Parcel, Result, Sink};

/// Gives a kept buffer back. It may wait for the disk.
pub type Loader = Arc<dyn Fn() -> Result<Bytes> + Send + Sync>;

/// A shard, wherever it is kept. Its place is freed with its last clone.
#[derive(Clone)]
pub struct Block {
    /// Its rows.
    pub rows: u32,
    /// Its length.
    pub bytes: usize,
    /// Fetches it.
    pub load: Loader,
}

/// What a sort or a join may use. Results do not depend on it.
pub trait Scratch {
    /// The memory for rows that are worked on at once.
    fn memory_bytes(&self) -> usize;

    /// Keeps a buffer elsewhere, as consecutive parts of these lengths.
    fn keep(&self, buffer: Bytes, lengths: &[usize]) -> Result<Vec<Loader>>;
}

/// Keeps buffers in the memory that the task has reserved.
pub(crate) struct OwnMemory;

impl Scratch for OwnMemory {
    fn memory_bytes(&self) -> usize {
        MAX_CHUNK_BYTES
    }

    fn keep(&self, mut buffer: Bytes, lengths: &[usize]) -> Result<Vec<Loader>> {
        let parts = lengths.iter().map(|len| buffer.split_to(*len));
        Ok(parts.map(|part| Arc::new(move || Ok(part.clone())) as Loader).collect())
    }
}

/// Keeps a parcel's shards, and gives each with its partition.
pub(crate) fn keep_parcel(scratch: &dyn Scratch, parcel: Parcel) -> Result<Vec<(usize, Block)>> {
    let lengths = Vec::from_iter(parcel.shards.iter().map(|shard| shard.bytes as usize));
    let kept = parcel.shards.iter().zip(scratch.keep(parcel.frame, &lengths)?);
    let blocks = kept.map(|(shard, load)| {
        (shard.partition as usize, Block { rows: shard.rows, bytes: shard.bytes as usize, load })
    });
    Ok(blocks.collect())
}

/// The most that a block takes once its integers are wide again.
fn widened_bytes(schema: &SchemaRef) -> impl Fn(&Block) -> usize + use<> {
    let types = || schema.fields().iter().map(|field| field.data_type());
    let narrowed: usize = types()
        .filter(|plain| may_narrow(plain))
        .filter_map(|plain| Some(plain.primitive_width()? - 1))
        .sum();
    let exact: Option<usize> = types().map(|plain| Some(plain.primitive_width()? + 1)).sum();
    move |block| {
        let rows = block.rows as usize;
        (block.bytes + rows * narrowed)
            .min(exact.map_or(usize::MAX, |width| block.bytes.max(rows * width)))
    }
}

/// The memory that it takes to sort or index the blocks: the rows twice, their keys, and their order.
pub(crate) fn working_bytes(schema: &SchemaRef, blocks: &[Block]) -> usize {
    let bytes = blocks.iter().map(widened_bytes(schema)).sum();
    working_bytes_of(schema, bytes, blocks.iter().map(|block| block.rows as usize).sum())
}

/// The same, for so many `rows` of so many `bytes`.
pub(crate) fn working_bytes_of(schema: &SchemaRef, bytes: usize, rows: usize) -> usize {
    let varying = schema.fields().iter().filter(|field| !field.data_type().is_primitive());
    bytes / 4 * 9 + rows * (64 + 8 * varying.count())
}

/// How much of `memory` one sort or index may take, for its list items to fit 32-bit offsets.
pub(crate) fn chunk_bytes(schema: &SchemaRef, memory: usize) -> usize {
    let lists_bits = |part: &DataType| {
        matches!(part, DataType::List(_) | DataType::Map(..))
            && contains(part, &|item| *item == DataType::Boolean)
    };
    let has_bits = schema.fields().iter().any(|field| contains(field.data_type(), &lists_bits));
    memory.clamp(1, if has_bits { MAX_CHUNK_BYTES / 8 } else { MAX_CHUNK_BYTES })
}

/// Cuts blocks into runs that can each be worked on at once. There is at least one.
pub(crate) fn chunks(schema: &SchemaRef, blocks: Vec<Block>, memory: usize) -> Vec<Vec<Block>> {
    let (mut chunks, mut chunk, mut used) = (Vec::new(), Vec::new(), 0);
    let memory = chunk_bytes(schema, memory);
    for block in blocks {
        let bytes = working_bytes(schema, std::slice::from_ref(&block));
        if used + bytes > memory && !chunk.is_empty() {
            chunks.push(std::mem::take(&mut chunk));
            used = 0;
        }
        used += bytes;
        chunk.push(block);
    }
    chunks.push(chunk);
    chunks
}

/// All the rows as one batch, in which columns may be coded.
pub(crate) fn whole(schema: &SchemaRef, blocks: Vec<Block>) -> Result<RecordBatch> {
    gather_coded(
        schema,
        &blocks.into_iter().map(|block| (block.load)()).collect::<Result<Vec<_>>>()?,
    )
}

/// Gives the rows in batches of a few megabytes, and frees each block as it goes.
pub(crate) fn stream(schema: &SchemaRef, blocks: Vec<Block>, sink: Sink<'_>) -> Result<()> {
    let (mut blocks, mut group, mut bytes) = (blocks.into_iter().peekable(), Vec::new(), 0);
    let widened = widened_bytes(schema);
    let lone_bytes = LONE_ARRAY_BYTES * array_count(schema.fields());
    while let Some(block) = blocks.next() {
        bytes += widened(&block);
        group.push(block);
        // A large shard goes on as it lies. Small ones are joined.
        let is_large = |block: &Block| {
            block.bytes >= LONE_SHARD_BYTES
                && (block.rows >= LONE_SHARD_ROWS || block.bytes >= lone_bytes)
        };
        if bytes >= GATHER_BYTES
            || group.first().is_some_and(is_large)
            || blocks.peek().is_none_or(is_large)
        {
            bytes = 0;
            give_in_steps(&whole(schema, std::mem::take(&mut group))?, GATHER_BYTES, sink)?;
        }
    }
    Ok(())
}

/// A few megabytes of codes can stand for far more, which a sink may expand.
pub(crate) fn give_in_steps(batch: &RecordBatch, step_bytes: usize, sink: Sink<'_>) -> Result<()> {
    let has_codes = batch.columns().iter().any(|column| as_coded(column).is_some());
    if !has_codes || most_bytes(batch.columns()) <= 2 * step_bytes {
        return sink(batch);
    }
    let mut cutter = Cutter::new(step_bytes.max(1));
    let mut give = |slices: &[RecordBatch]| slices.iter().try_for_each(&mut *sink);
    cutter.push(batch, &mut give)?;
    cutter.flush(&mut give)
}

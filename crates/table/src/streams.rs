//! The scatter and the gather for another program's shuffle, whose tables come and go as Arrow streams.

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, DataType, SchemaRef};
use bytes::Bytes;

use crate::error::malformed;
use crate::schema::{convert, restore, storable};
use crate::{ErrorKind, Format, Parcel, Result, TableSchema, gather, scatter};

/// A stream's columns and batches. Those share its memory.
fn decode(stream: Bytes) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let (mut decoder, mut rest) = (StreamDecoder::new(), Buffer::from(stream));
    let mut batches = Vec::new();
    while !rest.is_empty() {
        batches.extend(decoder.decode(&mut rest)?);
    }
    Ok((decoder.schema().ok_or_else(malformed)?, batches))
}

/// The batch with the types of another schema.
fn retyped(
    batch: &RecordBatch,
    schema: &SchemaRef,
    change: impl Fn(&ArrayRef, &DataType) -> Result<ArrayRef, ArrowError>,
) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| change(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_, _>>()?,
        &options,
    )?)
}

/// Cuts a stream whose last column has each row's partition, as [`scatter`] does. The shards lack that column.
pub fn scatter_stream(stream: Bytes, group_of: &[u32]) -> Result<Vec<Parcel>> {
    let (declared, batches) = decode(stream)?;
    let last = declared.fields().len().checked_sub(1).ok_or_else(malformed)?;
    for field in declared.fields() {
        storable(field.as_ref().clone(), Format::Arrow)
            .map_err(|why| ErrorKind::Unsupported.says(format!("the table {why}")))?;
    }
    let schema = TableSchema::new(declared.project(&Vec::from_iter(0..last))?);
    let mut parcels = Vec::new();
    for batch in batches {
        let partitions =
            batch.column(last).as_primitive_opt::<UInt32Type>().ok_or_else(malformed)?.values();
        if partitions.iter().max().is_some_and(|most| *most as usize >= group_of.len()) {
            return Err(malformed());
        }
        parcels.extend(scatter(
            &retyped(&batch, schema.plain(), convert)?,
            partitions.to_vec(),
            group_of,
        )?);
    }
    Ok(parcels)
}

/// Joins shards, in order, whose columns are those of the `model` stream. Each column becomes a stream of
/// its own, so that one which its reader keeps holds no other's memory.
pub fn gather_streams(model: Bytes, shards: &[Bytes]) -> Result<Vec<Bytes>> {
    let schema = TableSchema::new((*decode(model)?.0).clone());
    let batch = retyped(&gather(schema.plain(), shards)?, schema.declared(), restore)?;
    (0..batch.num_columns()).map(|column| encode(&batch.project(&[column])?)).collect()
}

fn encode(batch: &RecordBatch) -> Result<Bytes> {
    let mut stream =
        Vec::with_capacity(batch.get_array_memory_size() + batch.num_rows() / 8 + 4096);
    let mut writer = StreamWriter::try_new(&mut stream, batch.schema_ref())?;
    writer.write(batch)?;
    writer.finish()?;
    Ok(stream.into())
}

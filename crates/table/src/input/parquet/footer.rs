//! Reads a footer, and mends what old writers got slightly wrong in it.
//!
//! A footer describes every column of every row group, which for a wide table is far more than a
//! reader can hold. So row groups are decoded one at a time.

use std::io::Seek;
use std::sync::Arc;

use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::SchemaDescriptor;

use super::release::parquet_mr_release;
use crate::storage::{Fetched, FileReader};
use crate::thrift::{self, Fields};

/// `PAR1`, which comes before the first page.
const MAGIC_BYTES: i64 = 4;
/// More than the header of a dictionary page takes.
const MAX_HEADER_BYTES: i64 = 100;
/// The start of a footer that has version 1 and no rows, up to its list of row groups.
const BARE_FOOTER: [u8; 5] = [0x15, 2, 0x26, 0, 0x19];

pub struct Footer {
    /// All but the row groups.
    pub metadata: Arc<ParquetMetaData>,
    start: u64,
    /// Where each row group's description starts in the file, and where the last one ends.
    bounds: Vec<u64>,
    /// Of a remote file, its descriptions are read from this copy.
    copy: Option<FileReader>,
}

fn damaged(what: &str) -> ParquetError {
    ParquetError::General(what.to_owned())
}

impl Footer {
    /// With a `schema`, the file's own is not used.
    pub fn read(file: &FileReader, schema: Option<SchemaDescriptor>) -> Result<Self> {
        let end = file.len().checked_sub(8).ok_or_else(|| damaged("it ends too soon"))?;
        match &file.u32_at(end + 4)?.to_le_bytes() {
            b"PAR1" => {}
            b"PARE" => return Err(damaged("its footer is encrypted")),
            _ => return Err(damaged("it has no footer")),
        }
        let start = end.checked_sub(file.u32_at(end)?.into());
        let start = start.ok_or_else(|| damaged("its footer is longer than the file"))?;
        let is_remote = file.is_remote();
        let file = &Fetched::heads(file, || Some(start..end));
        let mut input = file.part(start, end - start)?.buffered();
        let mut fields = Fields::default();
        loop {
            match fields
                .next(&mut input)?
                .ok_or_else(|| damaged("its footer lists no row groups"))?
            {
                (thrift::ROW_GROUPS_FIELD, thrift::LIST) => break,
                (_, field_type) => thrift::skip(&mut input, field_type)?,
            }
        }
        let mut others = file.get_bytes(start, input.stream_position()? as usize)?.to_vec();
        let (row_groups, _) = thrift::read_list(&mut input)?;
        let mut bounds = vec![start + input.stream_position()?];
        for _ in 0..row_groups {
            thrift::skip(&mut input, thrift::STRUCT)?;
            bounds.push(start + input.stream_position()?);
        }
        thrift::put_list(&mut others, 0);
        std::io::copy(&mut input, &mut others)?;
        let options =
            schema.map(|schema| ParquetMetaDataOptions::new().with_schema(Arc::new(schema)));
        let metadata =
            ParquetMetaDataReader::decode_metadata_with_options(&others, options.as_ref())?;
        Ok(Self {
            metadata: Arc::new(metadata),
            start,
            bounds,
            copy: is_remote.then(|| file.clone()),
        })
    }

    pub fn row_groups(&self) -> u64 {
        self.bounds.len() as u64 - 1
    }

    pub fn row_group(&self, file: &FileReader, index: u64) -> Result<RowGroupMetaData> {
        let file = self.copy.as_ref().unwrap_or(file);
        // The next one shows where this one's last chunk must end.
        let bounds = self.bounds.get(index as usize..).unwrap_or_default();
        let bounds @ [start, .., end] = &bounds[..bounds.len().min(3)] else {
            return Err(damaged("a row group is missing"));
        };
        let mut footer = BARE_FOOTER.to_vec();
        thrift::put_list(&mut footer, bounds.len() as u64 - 1);
        footer.extend_from_slice(&file.get_bytes(*start, (end - start) as usize)?);
        footer.push(0);
        let stated = self.metadata.file_metadata();
        let options = ParquetMetaDataOptions::new().with_schema(stated.schema_descr_ptr());
        let decode =
            |options| ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options));
        // Statistics only help to estimate sizes, so ones that are malformed need not stop a job.
        let decoded = decode(options.clone()).or_else(|_| {
            decode(options.with_column_stats_policy(ParquetStatisticsPolicy::SkipAll))
        })?;
        let mut groups = decoded.into_builder().take_row_groups();
        mend_chunks(&mut groups, self.start as i64, stated.created_by())?;
        Ok(groups.swap_remove(0))
    }
}

/// A dictionary comes before its data. Some writers give it the offset 0, or one from another chunk.
fn dictionary_offset(chunk: &ColumnChunkMetaData) -> Option<i64> {
    let data = chunk.data_page_offset();
    // A chunk of no values may have a dictionary and no data.
    let end = if data == 0 { i64::MAX } else { data };
    chunk.dictionary_page_offset().filter(|offset| (MAGIC_BYTES..end).contains(offset))
}

fn start(chunk: &ColumnChunkMetaData) -> i64 {
    dictionary_offset(chunk).unwrap_or(chunk.data_page_offset())
}

/// Makes each chunk start at its first page, and end where the next chunk starts or before.
fn mend_chunks(groups: &mut [RowGroupMetaData], end: i64, writer: Option<&str>) -> Result<()> {
    let chunks = groups.iter().flat_map(RowGroupMetaData::columns);
    let mut starts = Vec::from_iter(chunks.filter(|chunk| chunk.num_values() > 0).map(start));
    starts.push(end);
    starts.sort_unstable();
    let is_short = writer.is_some_and(omits_dictionary_header);
    for chunk in groups.iter_mut().flat_map(RowGroupMetaData::columns_mut) {
        let (dictionary, start) = (dictionary_offset(chunk), start(chunk));
        let mut len = chunk.compressed_size();
        if let Some(next) = starts.get(starts.partition_point(|other| *other <= start)) {
            let room = next.saturating_sub(start);
            if len > room || is_short && room.saturating_sub(len) <= MAX_HEADER_BYTES {
                len = room;
            }
        }
        if (dictionary, len) != (chunk.dictionary_page_offset(), chunk.compressed_size()) {
            let mended = chunk.clone().into_builder().set_dictionary_page_offset(dictionary);
            *chunk = mended.set_total_compressed_size(len).build()?;
        }
    }
    Ok(())
}

/// Before 1.2.9, parquet-mr left the header of a dictionary page out of its chunk's size.
fn omits_dictionary_header(writer: &str) -> bool {
    parquet_mr_release(writer).is_some_and(|release| release < [1, 2, 9])
}

/// Adds up a file's row groups.
#[derive(Default)]
pub struct RowCount {
    rows: u128,
    /// Whether some group has a count that its columns do not bear out.
    has_doubt: bool,
}

impl RowCount {
    pub fn add(&mut self, group: &RowGroupMetaData) {
        let mut flat = group
            .columns()
            .iter()
            .filter(|chunk| chunk.column_descr().max_rep_level() == 0)
            .peekable();
        self.has_doubt |=
            flat.peek().is_none() || flat.any(|chunk| chunk.num_values() != group.num_rows());
        self.rows += u128::from(group.num_rows().cast_unsigned());
    }

    /// A damaged count in a row group would drop rows in silence. So the total that is `stated` may differ
    /// from the sum only if it was left 0, or if the columns bear out each group's count.
    pub fn check(&self, stated: i64) -> Result<()> {
        match i64::try_from(self.rows) {
            Ok(rows) if rows == stated || stated == 0 || rows > 0 && !self.has_doubt => Ok(()),
            _ => Err(damaged("its row groups do not add up to its rows")),
        }
    }
}

//! Reads a footer, and mends what old writers got slightly wrong in it.

use std::io::Read;

use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataOptions,
    ParquetMetaDataReader, ParquetStatisticsPolicy, RowGroupMetaData,
};

use super::release::release;
use crate::storage::FileReader;

/// `PAR1`, which comes before the first page.
const MAGIC_BYTES: i64 = 4;
/// More than the header of a dictionary page takes.
const MAX_HEADER_BYTES: i64 = 100;

pub fn read(file: &FileReader, options: ParquetMetaDataOptions) -> Result<ParquetMetaData> {
    let parse = |options| {
        ParquetMetaDataReader::new().with_metadata_options(Some(options)).parse_and_finish(file)
    };
    // Statistics only help to estimate sizes, so ones that are malformed need not stop a job.
    let footer = parse(options.clone())
        .or_else(|_| parse(options.with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)))?;
    let stated = footer.file_metadata().clone();
    let mut groups = footer.into_builder().take_row_groups();
    mend_chunks(&mut groups, footer_start(file)?, stated.created_by())?;
    let file = FileMetaData::new(
        stated.version(),
        row_total(&groups, stated.num_rows())?,
        stated.created_by().map(str::to_owned),
        stated.key_value_metadata().cloned(),
        stated.schema_descr_ptr(),
        stated.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups))
}

fn footer_start(file: &FileReader) -> Result<i64> {
    let mut len = [0; 4];
    let end = file.len().saturating_sub(8);
    file.at(end).read_exact(&mut len)?;
    Ok(end as i64 - i64::from(u32::from_le_bytes(len)))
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
    let Some(rest) = writer.strip_prefix("parquet-mr") else { return false };
    release(rest.trim_start().trim_start_matches("version ")) < [1, 2, 9]
}

/// A damaged count in a row group would drop rows in silence. So a total that differs from the sum
/// is put right only if it was left 0, or if the columns bear out each group's count.
fn row_total(groups: &[RowGroupMetaData], stated: i64) -> Result<i64> {
    let is_borne_out = |group: &RowGroupMetaData| {
        let mut flat = group
            .columns()
            .iter()
            .filter(|chunk| chunk.column_descr().max_rep_level() == 0)
            .peekable();
        flat.peek().is_some() && flat.all(|chunk| chunk.num_values() == group.num_rows())
    };
    let mut counts = groups.iter().map(RowGroupMetaData::num_rows);
    match counts.try_fold(0i64, |total, rows| total.checked_add(rows).filter(|_| rows >= 0)) {
        Some(total) if total == stated || stated == 0 => Ok(total),
        Some(total) if total > 0 && groups.iter().all(is_borne_out) => Ok(total),
        _ => Err(ParquetError::General("its row groups do not add up to its rows".to_owned())),
    }
}

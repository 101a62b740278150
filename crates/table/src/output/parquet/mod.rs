//! Encodes a part as Parquet, one page of each column for each group of rows.
//!
//! Flat numbers and strings have an encoder of our own, because most of a job's time goes there.
//! Other columns go through the parquet crate, which also writes the headers and the footer.

mod dictionary;
mod flat;
mod floats;
mod general;
mod hybrid;
mod output;
mod page_index;
mod pages;
mod stash;
mod statistics;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema, SchemaRef};

use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::BoundaryOrder;
use parquet::errors::Result;
use parquet::file::metadata::{KeyValue, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use parquet::schema::types::SchemaDescriptor;

use self::flat::{Buffers, FlatColumn};
use self::general::{GeneralColumn, MAX_OPEN_LEAVES};
use self::output::PartFile;
use self::page_index::PageIndex;
pub use self::stash::Stash;
use super::plan::SortedBy;
use crate::Compression;
use crate::limits::{ROW_GROUP_BYTES, ROW_GROUP_ROWS};
use crate::schema::logical::without_extensions;
use crate::storage::NewFile;

enum Column {
    Flat(Box<FlatColumn>),
    General(GeneralColumn),
}

pub struct ParquetPart {
    file: PartFile,
    declared: Schema,
    /// For each column, what its dictionaries start with.
    categories: Vec<Vec<String>>,
    plain: SchemaRef,
    buffers: Buffers,
    stash: Stash,
    /// The open row group. It is empty between groups.
    columns: Vec<Column>,
    rows: usize,
}

impl ParquetPart {
    /// Plain and declared types are stored alike, so the file only has to say which is meant.
    pub fn new(
        file: Box<dyn NewFile>,
        (declared, categories): (Schema, Vec<Vec<String>>),
        plain: SchemaRef,
        codec: Compression,
        sorted_by: &[SortedBy],
        stash: Stash,
    ) -> Result<Self> {
        let metadata = declared
            .metadata()
            .iter()
            .map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
        let stored = ArrowSchemaConverter::new().convert(&declared)?;
        let sorting = sorting_columns(&stored, sorted_by);
        let mut properties = WriterProperties::builder()
            .set_compression(pages::parquet_codec(codec))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(sorting.is_empty())
            .set_key_value_metadata(Some(metadata.collect()));
        for key in &sorting {
            let path = stored.column(key.column_idx as usize).path().clone();
            properties = properties.set_column_statistics_enabled(path, EnabledStatistics::Page);
        }
        let mut properties =
            properties.set_sorting_columns((!sorting.is_empty()).then_some(sorting)).build();
        add_encoded_arrow_schema_to_metadata(&without_extensions(&declared), &mut properties);
        Ok(Self {
            file: PartFile::new(file, stored.root_schema_ptr(), Arc::new(properties))?,
            declared,
            categories,
            plain,
            buffers: Buffers::new(codec),
            stash,
            columns: Vec::new(),
            rows: 0,
        })
    }

    pub fn write(&mut self, group: &[RecordBatch]) -> Result<()> {
        if self.columns.is_empty() {
            self.open_row_group()?;
        }
        let mut bytes = 0;
        for (index, column) in self.columns.iter_mut().enumerate() {
            let slices = Vec::from_iter(group.iter().map(|batch| batch.column(index).clone()));
            bytes += match column {
                Column::Flat(flat) => flat.write(&slices, &mut self.buffers, &self.stash)?,
                Column::General(general) => general.write(&slices)?,
            };
        }
        self.rows += group.iter().map(RecordBatch::num_rows).sum::<usize>();
        if self.rows >= ROW_GROUP_ROWS || bytes >= ROW_GROUP_BYTES {
            self.close_row_group()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Box<dyn NewFile>> {
        if self.rows > 0 {
            self.close_row_group()?;
        }
        self.file.finish()
    }

    /// An empty index for a leaf's pages, if the rows are sorted.
    fn page_index(&self, leaf: usize) -> Option<PageIndex> {
        let keys = self.file.properties().sorting_columns()?;
        let order = match keys.iter().position(|key| key.column_idx as usize == leaf) {
            Some(0) if keys[0].descending => Some(BoundaryOrder::DESCENDING),
            Some(0) => Some(BoundaryOrder::ASCENDING),
            Some(_) => Some(BoundaryOrder::UNORDERED),
            None => None,
        };
        Some(PageIndex::new(order))
    }

    fn open_row_group(&mut self) -> Result<()> {
        let stored = self.file.schema();
        let mut leaves = vec![Vec::new(); self.plain.fields().len()];
        (0..stored.num_columns())
            .for_each(|leaf| leaves[stored.get_column_root_idx(leaf)].push(leaf));
        let flat = Vec::from_iter(leaves.iter().enumerate().map(|(index, leaves)| {
            let leaf = *leaves.first()?;
            let categorical =
                matches!(self.declared.field(index).data_type(), DataType::Dictionary(..));
            let categories = categorical.then_some(&self.categories[index]);
            let plain = self.plain.field(index).data_type();
            FlatColumn::new(plain, stored.column(leaf), categories, self.page_index(leaf))
                .map(Box::new)
        }));
        let keeps_rows = stored.num_columns() - flat.iter().flatten().count() > MAX_OPEN_LEAVES;
        for (index, flat) in flat.into_iter().enumerate() {
            self.columns.push(match flat {
                Some(flat) => Column::Flat(flat),
                None => Column::General(GeneralColumn::new(
                    (
                        self.plain.fields()[index].clone(),
                        stored.root_schema().get_fields()[index].clone(),
                    ),
                    leaves[index].len(),
                    self.file.properties().clone(),
                    self.stash.clone(),
                    keeps_rows,
                )?),
            });
        }
        Ok(())
    }

    fn close_row_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for column in self.columns.drain(..) {
            match column {
                Column::Flat(flat) => {
                    let (pages, closed) = flat.close(&mut self.buffers)?;
                    group.append_column(&pages, closed)?;
                }
                Column::General(general) => general.close(&mut group)?,
            }
        }
        self.rows = 0;
        self.buffers.dictionary_bytes = 0;
        self.stash.clear()?;
        group.close().map(drop)
    }
}

/// Parquet names a key by its leaf, of which a nested column before it may have several.
fn sorting_columns(stored: &SchemaDescriptor, sorted_by: &[SortedBy]) -> Vec<SortingColumn> {
    let keys = sorted_by.iter().map_while(|key| {
        let leaf = (0..stored.num_columns())
            .find(|leaf| stored.get_column_root_idx(*leaf) == key.column)?;
        Some(SortingColumn {
            column_idx: leaf as i32,
            descending: key.descending,
            nulls_first: false,
        })
    });
    keys.collect()
}

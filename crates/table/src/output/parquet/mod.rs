//! Encodes a part as Parquet, one page of each column for each group of rows.
//!
//! Numbers, strings and booleans have an encoder of our own, nested or not: most of a job's time goes there.
//! Other columns go through the parquet crate, which also writes the headers and the footer.

mod dictionary;
mod floats;
mod footer;
mod general;
mod hybrid;
mod leaf;
mod levels;
mod output;
mod page_index;
mod pages;
mod stash;
mod statistics;
#[cfg(test)]
mod tests;
mod values;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema, SchemaRef};

use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::BoundaryOrder;
use parquet::errors::Result;
use parquet::file::metadata::{KeyValue, SortingColumn};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use parquet::schema::types::{SchemaDescriptor, TypePtr};

use self::general::{GeneralColumn, MAX_OPEN_LEAVES};
use self::leaf::{Buffers, LeafChunk};
use self::output::PartFile;
use self::page_index::PageIndex;
pub use self::stash::Stash;
use super::plan::SortedBy;
use crate::format::FileOptions;
use crate::limits::{GATHER_BYTES, MIN_PAGE_BYTES, ROW_GROUP_BYTES, ROW_GROUP_ROWS};
use crate::schema::leaf_types;
use crate::schema::logical::without_extensions;
use crate::storage::NewFile;
use crate::{Compression, RowGroupSize};

/// Our encoder makes a page of every leaf for each group of rows. In a part with more leaves than this,
/// those would be mostly headers, so it leaves nested columns to the parquet crate.
const MAX_LEAVES_TO_SHRED: usize = GATHER_BYTES / MIN_PAGE_BYTES;

enum Column {
    Flat(Box<LeafChunk>),
    /// As it is stored, and its leaves.
    Nested(TypePtr, Vec<LeafChunk>),
    General(GeneralColumn),
}

pub struct ParquetPart {
    file: PartFile,
    declared: Schema,
    /// For each column, what its dictionaries start with.
    categories: Vec<Vec<String>>,
    plain: SchemaRef,
    buffers: Buffers,
    row_group_size: Option<RowGroupSize>,
    /// An estimate, for the row groups that have ended.
    footer_bytes: usize,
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
        (codec, options): (Compression, FileOptions),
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
            .set_compression(pages::parquet_codec(codec, options.compression_level))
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
        let footer_bytes = footer::fixed_bytes(&stored, &properties);
        Ok(Self {
            file: PartFile::new(file, stored.root_schema_ptr(), Arc::new(properties))?,
            declared,
            categories,
            plain,
            buffers: Buffers::new(codec, options.compression_level),
            row_group_size: options.row_group,
            footer_bytes,
            stash,
            columns: Vec::new(),
            rows: 0,
        })
    }

    pub fn write(&mut self, group: &[RecordBatch]) -> Result<()> {
        let Some(RowGroupSize::Rows(most)) = self.row_group_size else {
            return self.write_pages(group);
        };
        let mut pages = Vec::new();
        let mut room = most as usize - self.rows;
        for mut rest in group.iter().cloned() {
            while rest.num_rows() >= room {
                pages.push(rest.slice(0, room));
                rest = rest.slice(room, rest.num_rows() - room);
                self.write_pages(&std::mem::take(&mut pages))?;
                room = most as usize;
            }
            room -= rest.num_rows();
            pages.extend((rest.num_rows() > 0).then_some(rest));
        }
        if pages.is_empty() { Ok(()) } else { self.write_pages(&pages) }
    }

    /// Adds a page to each column, and ends the row group if it is full.
    fn write_pages(&mut self, group: &[RecordBatch]) -> Result<()> {
        if self.columns.is_empty() {
            self.open_row_group()?;
        }
        let rows = group.iter().map(RecordBatch::num_rows).sum();
        let (buffers, stash) = (&mut self.buffers, &self.stash);
        let mut bytes = 0;
        for (index, column) in self.columns.iter_mut().enumerate() {
            let slices = Vec::from_iter(group.iter().map(|batch| batch.column(index).clone()));
            match column {
                Column::Flat(leaf) => bytes += leaf.write_flat(&slices, buffers, stash)?,
                Column::Nested(stored, leaves) => {
                    let mut next = 0;
                    levels::shred(stored, &slices, &mut |levels, present| {
                        bytes +=
                            leaves[next].write_nested(rows, levels, present, buffers, stash)?;
                        next += 1;
                        Ok(())
                    })?;
                }
                Column::General(general) => bytes += general.write(&slices)?,
            }
        }
        self.rows += rows;
        let is_full = match self.row_group_size {
            None => self.rows >= ROW_GROUP_ROWS || bytes >= ROW_GROUP_BYTES,
            Some(RowGroupSize::Rows(most)) => self.rows as u64 >= most,
            Some(RowGroupSize::Bytes(most)) => self.open_bytes() as u64 >= most,
        };
        if is_full { self.end_row_group() } else { Ok(()) }
    }

    /// No less than the open row group will take in the file.
    fn open_bytes(&self) -> usize {
        let bytes = |column: &Column| match column {
            Column::Flat(leaf) => leaf.stored_bytes(),
            Column::Nested(_, leaves) => leaves.iter().map(LeafChunk::stored_bytes).sum(),
            Column::General(general) => general.estimated_bytes(),
        };
        self.columns.iter().map(bytes).sum()
    }

    /// About the size of the file, were it to end now.
    pub fn estimated_bytes(&self) -> usize {
        self.file.bytes_written() + self.open_bytes() + self.footer_bytes
    }

    pub fn finish(mut self) -> Result<Box<dyn NewFile>> {
        self.end_row_group()?;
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

    /// A column with these leaves, if our own encoder has the types of all.
    fn own_column(&self, index: usize, leaves: &[usize]) -> Option<Column> {
        let stored = self.file.schema();
        let plain = self.plain.field(index).data_type();
        let declared = self.declared.field(index).data_type();
        let is_categorical = |declared: &DataType| matches!(declared, DataType::Dictionary(..));
        let chunk = |plain, leaf: usize, categories| {
            LeafChunk::new(plain, stored.column(leaf), categories, self.page_index(leaf))
        };
        if !plain.is_nested() {
            let categories = is_categorical(declared).then_some(&self.categories[index]);
            return Some(Column::Flat(Box::new(chunk(plain, *leaves.first()?, categories)?)));
        }
        if stored.num_columns() > MAX_LEAVES_TO_SHRED {
            return None;
        }
        let no_categories = Vec::new();
        let mut chunks = Vec::new();
        for ((plain, declared), leaf) in
            leaf_types(plain).into_iter().zip(leaf_types(declared)).zip(leaves)
        {
            chunks.push(chunk(plain, *leaf, is_categorical(declared).then_some(&no_categories))?);
        }
        Some(Column::Nested(stored.root_schema().get_fields()[index].clone(), chunks))
    }

    fn open_row_group(&mut self) -> Result<()> {
        let stored = self.file.schema();
        let mut leaves = vec![Vec::new(); self.plain.fields().len()];
        (0..stored.num_columns())
            .for_each(|leaf| leaves[stored.get_column_root_idx(leaf)].push(leaf));
        let own = Vec::from_iter(
            leaves.iter().enumerate().map(|(index, leaves)| self.own_column(index, leaves)),
        );
        let others = leaves.iter().zip(&own).filter(|(_, own)| own.is_none());
        let keeps_rows = others.map(|(leaves, _)| leaves.len()).sum::<usize>() > MAX_OPEN_LEAVES;
        for (index, own) in own.into_iter().enumerate() {
            self.columns.push(match own {
                Some(own) => own,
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

    pub fn end_row_group(&mut self) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for column in self.columns.drain(..) {
            let leaves = match column {
                Column::Flat(leaf) => vec![*leaf],
                Column::Nested(_, leaves) => leaves,
                Column::General(general) => {
                    general.close(&mut group)?;
                    continue;
                }
            };
            for leaf in leaves {
                let (pages, closed) = leaf.close(&mut self.buffers)?;
                group.append_column(&pages, closed)?;
            }
        }
        self.rows = 0;
        self.buffers.dictionary_bytes = 0;
        self.stash.clear()?;
        self.footer_bytes += footer::row_group_bytes(&*group.close()?);
        Ok(())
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

//! Has the parquet crate decode a row group's pages, in one of the types that it is read in.
//!
//! There are two *shortcuts*: strings with a small dictionary stay [coded](crate::coded), and
//! [fixed-size lists](super::fixed_lists) are read as their items. Neither changes a row.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{FixedSizeListArray, RecordBatch};
use arrow_schema::{ArrowError, FieldRef, Fields, Schema, SchemaRef};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use super::fixed_lists::{self, ItemPages};
use super::headers::{Header, Headers, PageKind, encoding};
use crate::coded::{self, Strings, coded_type};
use crate::limits::{MAX_CODED_BYTES, MAX_CODES, MIN_CODED_ROWS};
use crate::piece::BatchSize;
use crate::schema::with_type;
use crate::storage::FileReader;
use crate::workspace::Workspace;

/// What is read of each row group of a piece.
pub struct Selection {
    pub path: PathBuf,
    pub file: FileReader,
    pub metadata: Arc<ParquetMetaData>,
    /// The places of the chunks in their row group, in order.
    pub leaves: Vec<usize>,
    /// The types that they are read in. With two, every row is read in both.
    pub readings: Vec<FieldLevels>,
    /// All the file's columns in plain types, unless the rows are mended afterwards and allow no shortcut.
    pub plain: Option<Fields>,
    pub strings: Strings,
    pub size: BatchSize,
    pub workspace: Arc<dyn Workspace>,
}

impl Selection {
    pub fn writer(&self) -> &str {
        self.metadata.file_metadata().created_by().unwrap_or_default()
    }

    /// Whether all of a chunk's pages use one small dictionary. For any others, the parquet crate would
    /// make dictionaries of its own, in memory that nothing counts.
    fn has_small_dictionary(&self, chunk: &ColumnChunkMetaData) -> bool {
        let mut headers = Headers::of(&self.file, chunk);
        let mut pages = std::iter::from_fn(|| headers.next().ok().flatten());
        let is_small = |page: Header| {
            page.kind == PageKind::Dictionary
                && (1..=MAX_CODES as u64).contains(&page.values)
                && page.bytes <= page.values * (4 + MAX_CODED_BYTES as u64)
        };
        pages.next().is_some_and(is_small)
            && pages.all(|page| {
                matches!(page.encoding, encoding::PLAIN_DICTIONARY | encoding::RLE_DICTIONARY)
            })
    }
}

/// Gives the pages of a leaf.
pub type OpenChunk<'a> = &'a dyn Fn(usize) -> Result<Box<dyn PageReader>>;

pub struct Decoder {
    columns: ParquetRecordBatchReader,
    /// The fixed-size lists, which `columns` leaves out, and the schema of all together.
    lists: Option<(Vec<ListDecoder>, SchemaRef)>,
}

struct ListDecoder {
    /// Its place in the batch.
    place: usize,
    item: FieldRef,
    size: usize,
    items: ParquetRecordBatchReader,
}

impl Decoder {
    /// Reads `read_rows` at a time, with no shortcut.
    pub fn new(
        selection: &Selection,
        levels: &FieldLevels,
        group: &RowGroupMetaData,
        read_rows: usize,
        open: OpenChunk<'_>,
    ) -> Result<Self> {
        let source = PageSource {
            metadata: &selection.metadata,
            group,
            rows: group.num_rows() as usize,
            open,
        };
        let columns =
            ParquetRecordBatchReader::try_new_with_row_groups(levels, &source, read_rows, None)?;
        Ok(Self { columns, lists: None })
    }

    /// `None` if no column has a shortcut. It may fail on a row group that is sound.
    pub fn with_shortcuts(
        selection: &Selection,
        group: &RowGroupMetaData,
        read_rows: usize,
        open: OpenChunk<'_>,
    ) -> Result<Option<Self>> {
        let Some(plain) = &selection.plain else { return Ok(None) };
        let stored = selection.metadata.file_metadata().schema_descr();
        let may_code = selection.strings == Strings::MayBeCoded && read_rows >= MIN_CODED_ROWS;
        let mut fields = plain.to_vec();
        let (mut selected, mut others, mut lists) = (Vec::new(), Vec::new(), Vec::new());
        for leaves in selection
            .leaves
            .chunk_by(|a, b| stored.get_column_root_idx(*a) == stored.get_column_root_idx(*b))
        {
            let (column, chunk) = (stored.get_column_root_idx(leaves[0]), group.column(leaves[0]));
            let field = &plain[column];
            if let Some((item, size)) =
                fixed_lists::without_nulls(field.data_type(), chunk, group.num_rows())
            {
                let open = |_| Ok(Box::new(ItemPages::new(open(leaves[0])?, chunk, size)) as _);
                let rows = chunk.num_values() as usize;
                let source = PageSource { metadata: &selection.metadata, group, rows, open: &open };
                let levels = fixed_lists::as_flat_column(&item, chunk)?;
                let items = ParquetRecordBatchReader::try_new_with_row_groups(
                    &levels,
                    &source,
                    read_rows * size,
                    None,
                )?;
                lists.push(ListDecoder { place: selected.len(), item, size, items });
            } else {
                others.push(column);
                if let Some(coded) = coded_type(field.data_type())
                    .filter(|_| may_code && selection.has_small_dictionary(chunk))
                {
                    fields[column] = Arc::new(with_type(field, coded));
                }
            }
            selected.push(field.clone());
        }
        if lists.is_empty() && fields == plain[..] {
            return Ok(None);
        }
        let mask = ProjectionMask::roots(stored, others);
        let levels = parquet_to_arrow_field_levels(stored, mask, Some(&fields.into()))?;
        let lists = (!lists.is_empty()).then(|| (lists, Arc::new(Schema::new(selected))));
        Ok(Some(Self { lists, ..Self::new(selection, &levels, group, read_rows, open)? }))
    }

    pub fn next(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        let batch = self.columns.next().transpose()?;
        let Some((lists, schema)) = &mut self.lists else { return Ok(batch) };
        let uneven = || ArrowError::ParquetError("its columns differ in length".to_owned());
        let Some(batch) = batch else {
            let have_ended = lists.iter_mut().all(|list| list.items.next().is_none());
            return if have_ended { Ok(None) } else { Err(uneven()) };
        };
        let mut columns = batch.columns().to_vec();
        for ListDecoder { place, item, size, items } in lists {
            let items = items.next().ok_or_else(uneven)??.column(0).clone();
            let column = FixedSizeListArray::try_new_with_length(
                item.clone(),
                *size as i32,
                items,
                None,
                batch.num_rows(),
            )?;
            columns.insert(*place, Arc::new(column));
        }
        coded::batch(schema, columns, batch.num_rows()).map(Some)
    }
}

/// One row group, in the form in which the parquet crate takes pages from its caller.
struct PageSource<'a> {
    metadata: &'a ParquetMetaData,
    group: &'a RowGroupMetaData,
    rows: usize,
    open: OpenChunk<'a>,
}

impl RowGroups for PageSource<'_> {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(Some((self.open)(leaf)?))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

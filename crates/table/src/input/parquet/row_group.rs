//! Reads one row group: [as it lies](super::metered) while the workspace allows that, and otherwise from
//! its start again, [measured](super::measured). The rows and the ends of their batches are the same.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;
use parquet::arrow::FieldLevels;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::entries::Chunk;
use super::measured::measure;
use super::metered::{Meter, MeteredPages};
use super::pages::Pages;
use super::release::needs_own_decoder;
use crate::error::Decoded;
use crate::piece::BatchSize;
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
    pub size: BatchSize,
    pub workspace: Arc<dyn Workspace>,
}

impl Selection {
    fn writer(&self) -> &str {
        self.metadata.file_metadata().created_by().unwrap_or_default()
    }
}

pub struct RowGroupReader {
    selection: Arc<Selection>,
    group: Arc<RowGroupMetaData>,
    /// A batch ends at each multiple of this.
    batch_rows: usize,
    /// One for each reading.
    readers: Vec<ParquetRecordBatchReader>,
    /// `None` once the group has been measured.
    meter: Option<Arc<Meter>>,
    /// The latest read, in each reading.
    read: Vec<RecordBatch>,
    rows_read: usize,
    rows_given: usize,
}

type OpenedChunk = Result<Box<dyn PageReader>, ParquetError>;

impl RowGroupReader {
    pub fn new(selection: Arc<Selection>, group: RowGroupMetaData) -> Decoded<Self> {
        let rows = usize::try_from(group.num_rows())?;
        let BatchSize { rows: wanted_rows, bytes } = selection.size;
        let batch_rows = rows.div_ceil(rows.div_ceil(wanted_rows + wanted_rows / 4).max(1)).max(1);
        let meter = Meter::new(selection.workspace.clone(), batch_rows as u64, bytes);
        let mut reader = Self {
            selection,
            group: Arc::new(group),
            batch_rows,
            readers: Vec::new(),
            meter: Some(meter.clone()),
            read: Vec::new(),
            rows_read: 0,
            rows_given: 0,
        };
        let (file, group) = (reader.selection.file.clone(), reader.group.clone());
        if reader
            .selection
            .leaves
            .iter()
            .any(|leaf| needs_own_decoder(reader.selection.writer(), group.column(*leaf)))
        {
            reader.start_measured()?;
            return Ok(reader);
        }
        let open = |leaf| -> OpenedChunk {
            Ok(Box::new(MeteredPages::new(&file, group.column(leaf), meter.clone())?))
        };
        match reader.start(batch_rows, &open) {
            Err(_) if meter.has_refused() => reader.start_measured()?,
            started => started?,
        }
        Ok(reader)
    }

    /// The next rows in each reading, and whether they end a batch.
    pub fn next(&mut self) -> Decoded<Option<(Vec<RecordBatch>, bool)>> {
        while self.rows_read <= self.rows_given {
            if !self.read_more()? {
                return Ok(None);
            }
        }
        let batch_end = (self.rows_given + 1).next_multiple_of(self.batch_rows);
        let end = batch_end.min(self.rows_read);
        let unread = self.rows_read - self.rows_given;
        let slices = self
            .read
            .iter()
            .map(|read| read.slice(read.num_rows() - unread, end - self.rows_given));
        let slices = slices.collect();
        self.rows_given = end;
        if end == self.rows_read {
            self.read.clear();
        }
        Ok(Some((slices, end == batch_end || end as i64 == self.group.num_rows())))
    }

    fn read_more(&mut self) -> Decoded<bool> {
        self.meter.as_ref().inspect(|meter| meter.on_read_started());
        self.read.clear();
        match self.readers.iter_mut().filter_map(Iterator::next).collect() {
            Err(_) if self.meter.as_ref().is_some_and(|meter| meter.has_refused()) => {
                self.start_measured()?;
                self.read_more()
            }
            read => {
                self.read = read?;
                self.rows_read += self.read.first().map_or(0, RecordBatch::num_rows);
                Ok(!self.read.is_empty())
            }
        }
    }

    fn start_measured(&mut self) -> Decoded<()> {
        self.readers.clear();
        self.meter = None;
        let (selection, group) = (self.selection.clone(), self.group.clone());
        let Selection { path, file, leaves, size, workspace, .. } = &*selection;
        let chunk = |leaf: &usize| Chunk {
            path,
            file,
            metadata: group.column(*leaf),
            workspace: &**workspace,
        };
        let chunks = Vec::from_iter(leaves.iter().map(chunk));
        let measured = measure(&chunks, selection.writer(), self.batch_rows, size.most_bytes())?;
        let open = |leaf| -> OpenedChunk {
            let small = leaves
                .binary_search(&leaf)
                .ok()
                .and_then(|place| measured.small_pages[place].clone());
            Ok(match small {
                Some(small) => Box::new(small),
                None => Box::new(Pages::of(file, group.column(leaf))?),
            })
        };
        Ok(self.start(measured.read_rows, &open)?)
    }

    fn start(
        &mut self,
        read_rows: usize,
        open: &dyn Fn(usize) -> OpenedChunk,
    ) -> Result<(), ParquetError> {
        let source = PageSource { metadata: &self.selection.metadata, group: &self.group, open };
        let start = |levels| {
            ParquetRecordBatchReader::try_new_with_row_groups(levels, &source, read_rows, None)
        };
        self.readers = self.selection.readings.iter().map(start).collect::<Result<_, _>>()?;
        self.rows_read = 0;
        Ok(())
    }
}

/// One row group, in the form in which the parquet crate takes pages from its caller.
struct PageSource<'a> {
    metadata: &'a ParquetMetaData,
    group: &'a RowGroupMetaData,
    open: &'a dyn Fn(usize) -> OpenedChunk,
}

impl RowGroups for PageSource<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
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
    type Item = OpenedChunk;

    fn next(&mut self) -> Option<OpenedChunk> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

//! Reads one row group: [as it lies](super::metered) while the workspace allows that, and otherwise from
//! its start again, [measured](super::measured). The rows and the ends of their batches are the same.

use std::sync::Arc;

use arrow_array::RecordBatch;
use parquet::column::page::PageReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;

use super::decoder::{Decoder, OpenChunk, Selection};
use super::entries::Chunk;
use super::measured::measure;
use super::metered::{Meter, MeteredPages};
use super::pages::Pages;
use super::release::needs_own_decoder;
use crate::error::Decoded;
use crate::piece::BatchSize;

pub struct RowGroupReader {
    selection: Arc<Selection>,
    group: Arc<RowGroupMetaData>,
    /// A batch ends at each multiple of this.
    batch_rows: usize,
    /// One for each reading.
    decoders: Vec<Decoder>,
    /// `None` once the group has been measured.
    meter: Option<Arc<Meter>>,
    has_shortcuts: bool,
    /// The latest read, in each reading.
    read: Vec<RecordBatch>,
    rows_read: usize,
    rows_given: usize,
}

type OpenedChunk = Result<Box<dyn PageReader>, ParquetError>;

impl RowGroupReader {
    pub fn new(selection: Arc<Selection>, group: RowGroupMetaData) -> Decoded<Self> {
        let rows = usize::try_from(group.num_rows())?;
        let wanted_rows = selection.size.rows;
        let batch_rows = rows.div_ceil(rows.div_ceil(wanted_rows + wanted_rows / 4).max(1)).max(1);
        let has_slips = selection
            .leaves
            .iter()
            .any(|leaf| needs_own_decoder(selection.writer(), group.column(*leaf)));
        let mut reader = Self {
            selection,
            group: Arc::new(group),
            batch_rows,
            decoders: Vec::new(),
            meter: None,
            has_shortcuts: false,
            read: Vec::new(),
            rows_read: 0,
            rows_given: 0,
        };
        if has_slips {
            reader.start_measured()?;
        } else if let Err(error) = reader.start_metered(true) {
            reader.start_again(error.into())?;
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
        match self.decoders.iter_mut().filter_map(|decoder| decoder.next().transpose()).collect() {
            Ok(read) => {
                self.read = read;
                self.rows_read += self.read.first().map_or(0, RecordBatch::num_rows);
                Ok(!self.read.is_empty())
            }
            Err(error) => {
                self.start_again(error.into())?;
                self.read_more()
            }
        }
    }

    /// Goes back to the first row, unless an error is surely the file's.
    fn start_again(&mut self, error: Box<dyn std::error::Error>) -> Decoded<()> {
        self.decoders.clear();
        self.rows_read = 0;
        if self.meter.take().is_some_and(|meter| meter.has_refused()) {
            self.has_shortcuts = false;
            return self.start_measured();
        }
        if !self.has_shortcuts {
            return Err(error);
        }
        self.start_metered(false).or_else(|error| self.start_again(error.into()))
    }

    fn start_metered(&mut self, may_take_shortcuts: bool) -> Result<(), ParquetError> {
        let (selection, group) = (self.selection.clone(), self.group.clone());
        let Selection { file, workspace, size: BatchSize { bytes, .. }, .. } = &*selection;
        let meter = Meter::new(workspace.clone(), self.batch_rows as u64, *bytes);
        self.meter = Some(meter.clone());
        let open = |leaf| -> OpenedChunk {
            Ok(Box::new(MeteredPages::new(file, group.column(leaf), meter.clone())?))
        };
        self.has_shortcuts = may_take_shortcuts;
        if may_take_shortcuts
            && let Some(decoder) =
                Decoder::with_shortcuts(&selection, &group, self.batch_rows, &open)?
        {
            self.decoders = vec![decoder];
            return Ok(());
        }
        self.has_shortcuts = false;
        self.start(self.batch_rows, &open)
    }

    fn start_measured(&mut self) -> Decoded<()> {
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

    fn start(&mut self, read_rows: usize, open: OpenChunk<'_>) -> Result<(), ParquetError> {
        let start = |levels| Decoder::new(&self.selection, levels, &self.group, read_rows, open);
        self.decoders = self.selection.readings.iter().map(start).collect::<Result<_, _>>()?;
        Ok(())
    }
}

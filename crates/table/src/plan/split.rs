//! The step before an exchange: it reads a piece, and says where each row goes.

use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;

use super::fetching::Columns;
use super::{Engine, TablePlan};
use crate::coded::{self, Strings};
use crate::cut::{batch_bytes, join_slices, overhead_bytes};
use crate::limits::MAX_READ_BYTES;
use crate::operator::Operator;
use crate::partitioner::Partitioner;
use crate::piece::{NextBatch, most_rows};
use crate::shard::most_rows_to_scatter;
use crate::{Format, Piece, Result, Routed, Workspace, workspace};

/// Reads one piece.
pub struct Splitter {
    plan: Arc<TablePlan>,
    side: usize,
    strings: Strings,
    workspace: Arc<dyn Workspace>,
    next_read: NextBatch,
    /// The pieces that were joined to the first, and have yet to be opened.
    unopened: std::vec::IntoIter<Piece>,
    empty_batch: GrowingBatch,
    /// What is left of a batch that had too many rows to be cut at once.
    rest: Option<RecordBatch>,
    /// The place of the next row in its side's input.
    position: u64,
    bounds: Bytes,
}

/// Decides how many reads are joined into one batch.
#[derive(Clone, Copy)]
struct GrowingBatch {
    most_bytes: u64,
    /// The plan counts on reads being joined. Otherwise only small ones are worth the copy.
    is_planned: bool,
    bytes: u64,
    rows: u64,
}

impl GrowingBatch {
    fn of(plan: &TablePlan, piece: &Piece) -> Self {
        let most_bytes = plan.stage.bins.batch_bytes();
        let is_planned = most_bytes > MAX_READ_BYTES || !piece.joined.is_empty();
        Self { most_bytes, is_planned, bytes: 0, rows: 0 }
    }

    /// Adds a read, and says whether another like it should follow.
    fn add(&mut self, rows: u64, bytes: u64) -> bool {
        self.rows += rows;
        self.bytes += bytes;
        let is_worth_joining = self.is_planned || bytes < self.most_bytes / 4;
        is_worth_joining
            && self.bytes + bytes <= self.most_bytes
            && self.rows < most_rows(self.most_bytes)
    }
}

impl TablePlan {
    /// Starts to read piece number `number`. Its `input` is a sort's bounds, or a piece that no file holds.
    pub fn split(
        self: &Arc<Self>,
        number: u32,
        piece: &Piece,
        input: Option<Bytes>,
    ) -> Result<Splitter> {
        let own = [(self.side_of(number), vec![piece.clone()])];
        let workspace = self.read_ahead(workspace::unlimited(), &own, Columns::All);
        self.split_in(workspace, Strings::Plain, number, piece, input)
    }

    /// [`split`](Self::split), within a workspace. If the rows go to a [`PartWriter`](crate::PartWriter)
    /// that has a use for codes, its batches may have columns that are not of their plain type.
    #[doc(hidden)]
    pub fn split_for_parts(
        self: &Arc<Self>,
        workspace: Arc<dyn Workspace>,
        number: u32,
        piece: &Piece,
        input: Option<Bytes>,
    ) -> Result<Splitter> {
        // Only the Parquet writer takes codes, and only the CPU's scatter.
        let keeps_codes = self.output().is_some_and(|output| output.format == Format::Parquet)
            && self.engine == Engine::Cpu;
        let strings = if keeps_codes { Strings::MayBeCoded } else { Strings::Plain };
        self.split_in(workspace, strings, number, piece, input)
    }

    fn split_in(
        self: &Arc<Self>,
        workspace: Arc<dyn Workspace>,
        strings: Strings,
        number: u32,
        piece: &Piece,
        input: Option<Bytes>,
    ) -> Result<Splitter> {
        let side = self.side_of(number);
        let input = input.unwrap_or_default();
        let source = &self.stage.side(side)?.source;
        Ok(Splitter {
            plan: self.clone(),
            side,
            strings,
            next_read: source.read(
                piece,
                &input,
                strings,
                self.stage.bins.batch_bytes(),
                workspace.clone(),
            )?,
            workspace,
            unopened: piece.joined.clone().into_iter(),
            empty_batch: GrowingBatch::of(self, piece),
            rest: None,
            position: piece.first_row,
            bounds: input,
        })
    }

    /// The sizes of the batches that a split would make of a piece, if the estimates are exact.
    #[doc(hidden)]
    pub fn expected_batches(&self, piece: &Piece) -> Vec<u64> {
        let empty = GrowingBatch::of(self, piece);
        let mut batch = empty;
        let mut sizes = Vec::new();
        for stretch in piece.stretches() {
            let all_rows = stretch.unit.rows;
            let step = stretch.rows_per_read(empty.most_bytes);
            for first in (0..all_rows).step_by(step) {
                let rows = (all_rows - first).min(step as u64);
                if !batch.add(rows, rows * stretch.unit.bytes / all_rows) {
                    sizes.push(std::mem::replace(&mut batch, empty).bytes);
                }
            }
        }
        sizes.extend((batch.rows > 0).then_some(batch.bytes));
        sizes
    }
}

impl Splitter {
    /// The next batch.
    pub fn next_rows(&mut self) -> Result<Option<Routed>> {
        let Some(mut batch) = self.next_batch()? else { return Ok(None) };
        let most = most_rows_to_scatter(batch.schema_ref(), self.plan.bins() as usize);
        if batch.num_rows() > most {
            self.rest = Some(batch.slice(most, batch.num_rows() - most));
            batch = batch.slice(0, most);
        }
        let stage = &self.plan.stage;
        let rows = batch.num_rows();
        let side = stage.side(self.side)?;
        if !side.added.is_empty() {
            let mut columns = batch.columns().to_vec();
            for added in &side.added {
                columns.push(added.values(&batch, self.position, stage.seed)?);
            }
            batch = coded::batch(side.schema().plain(), columns, rows)?;
        }
        let mut order = &[][..];
        if let Operator::Arrange(arrange) = &stage.operator {
            if let Some(distinct) = &arrange.distinct {
                batch = distinct.thin_out(batch)?;
            }
            order = arrange.order.as_ref().map_or(order, |order| &order.columns);
        }
        let key_columns = &side.key_columns;
        // Whole rows are compared a few at a time, so their codes can stay.
        let is_whole_row = matches!(stage.partitioner, Partitioner::WholeRow);
        let batch = coded::expand_where(batch, |column, _| {
            order.contains(&column) || !is_whole_row && key_columns.contains(&column)
        })?;
        let key_values = stage.keys.extract(&batch, key_columns)?;
        let partitions = self.plan.partitions();
        let route = stage.partitioner.route(
            &stage.keys,
            key_values,
            self.position,
            &self.bounds,
            stage.seed,
            partitions,
        )?;
        self.position += rows as u64;
        stage.bins.route(Routed { batch, route }).map(Some)
    }

    /// The place in its side's input of the next row that it will read.
    #[doc(hidden)]
    pub fn position(&self) -> u64 {
        self.position
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.rest.is_some() {
            return Ok(self.rest.take());
        }
        let mut batch = self.empty_batch;
        let mut reads = Vec::new();
        let mut overhead = 0;
        while let Some(read) = self.read()? {
            let wants_more = batch.add(read.num_rows() as u64, batch_bytes(&read) as u64);
            overhead += overhead_bytes(read.schema_ref().fields()) as u64;
            reads.push(read);
            if !wants_more || overhead > batch.most_bytes {
                break;
            }
        }
        (!reads.is_empty()).then(|| join_slices(&reads)).transpose()
    }

    fn read(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(read) = (self.next_read)()? {
                return Ok(Some(read));
            }
            let Some(next) = self.unopened.next() else { return Ok(None) };
            let stage = &self.plan.stage;
            let source = &stage.side(self.side)?.source;
            self.next_read = source.read(
                &next,
                &self.bounds,
                self.strings,
                stage.bins.batch_bytes(),
                self.workspace.clone(),
            )?;
        }
    }
}

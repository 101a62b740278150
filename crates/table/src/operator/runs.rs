//! Sorted runs of rows that are kept outside memory, and their stable merge.

use arrow_array::RecordBatch;
use arrow_row::Rows;
use arrow_schema::SchemaRef;
use arrow_select::interleave::interleave_record_batch;

use crate::cut::{Cutter, join_slices, overhead_bytes};
use crate::limits::{ARRAYS_AT_ONCE, GATHER_BYTES, MIN_BLOCK_BYTES, RUNS_AT_ONCE, WRITER_BYTES};
use crate::output::writer_bytes;
use crate::scratch::{Block, Scratch, keep_parcel, whole, working_bytes};
use crate::{Result, Sink, coded, scatter};

/// Runs whose rows have one schema. Among equal rows, those of an earlier run come first.
pub struct Runs<'a> {
    schema: SchemaRef,
    scratch: &'a dyn Scratch,
    runs: Vec<Vec<Block>>,
}

/// Gives a batch's rows as bytes that compare as the rows should.
pub type Ranker<'a> = &'a dyn Fn(&RecordBatch) -> Result<Rows>;

struct Cursor {
    blocks: std::vec::IntoIter<Block>,
    batch: RecordBatch,
    ranks: Rows,
    row: usize,
}

impl<'a> Runs<'a> {
    pub fn new(schema: SchemaRef, scratch: &'a dyn Scratch) -> Self {
        Self { schema, scratch, runs: Vec::new() }
    }

    /// Adds the run that `produce` writes, in order.
    pub fn add(&mut self, produce: impl FnOnce(Sink<'_>) -> Result<()>) -> Result<()> {
        let block_bytes = self.scratch.memory_bytes() / (4 * RUNS_AT_ONCE);
        // Each block costs time for each of its columns.
        let block_bytes = block_bytes.max(overhead_bytes(self.schema.fields()));
        let mut cutter = Cutter::new(block_bytes.clamp(MIN_BLOCK_BYTES, GATHER_BYTES));
        let mut run = Vec::new();
        let mut keep = |slices: &[RecordBatch]| {
            // Runs are merged as plain columns.
            let batch = coded::expand_where(join_slices(slices)?, |_, _| true)?;
            for parcel in scatter(&batch, vec![0; batch.num_rows()], &[0])? {
                run.extend(keep_parcel(self.scratch, parcel)?.into_iter().map(|(_, block)| block));
            }
            Ok(())
        };
        produce(&mut |batch| cutter.push(batch, &mut keep))?;
        cutter.flush(&mut keep)?;
        self.runs.extend((!run.is_empty()).then_some(run));
        Ok(())
    }

    /// Gives all rows in order. If a block of each run does not fit, neighbours are merged first.
    pub fn merge(mut self, rank: Ranker<'_>, sink: Sink<'_>) -> Result<()> {
        let schema = self.schema.clone();
        // The last merge works beside a writer, and leaves it what a wide table takes more.
        let memory = self.scratch.memory_bytes();
        let for_width = writer_bytes(schema.fields().len()) - WRITER_BYTES
            + ARRAYS_AT_ONCE * overhead_bytes(schema.fields());
        let last_memory = memory.saturating_sub(for_width).max(memory / 3);
        while self.runs.len() > 2
            && self.runs.iter().map(|run| self.cursor_bytes(run)).sum::<usize>() > last_memory
        {
            for group in self.take_groups() {
                self.add(|sink| merge_group(&schema, group, rank, sink))?;
            }
        }
        merge_group(&schema, self.runs, rank, sink)
    }

    /// The memory for reading a run, a block at a time.
    fn cursor_bytes(&self, run: &[Block]) -> usize {
        let costs = run.chunks(1).map(|block| working_bytes(&self.schema, block));
        costs.max().unwrap_or(0) + overhead_bytes(self.schema.fields())
    }

    fn take_groups(&mut self) -> Vec<Vec<Vec<Block>>> {
        let (mut groups, mut group, mut used) = (Vec::new(), Vec::new(), 0);
        for run in std::mem::take(&mut self.runs) {
            let bytes = self.cursor_bytes(&run);
            if used + bytes > self.scratch.memory_bytes() && group.len() >= 2 {
                groups.push(std::mem::take(&mut group));
                used = 0;
            }
            used += bytes;
            group.push(run);
        }
        groups.push(group);
        groups
    }
}

impl Cursor {
    fn start(
        schema: &SchemaRef,
        mut blocks: std::vec::IntoIter<Block>,
        rank: Ranker<'_>,
    ) -> Result<Option<Self>> {
        let Some(block) = blocks.next() else { return Ok(None) };
        let batch = whole(schema, vec![block])?;
        Ok(Some(Self { blocks, ranks: rank(&batch)?, batch, row: 0 }))
    }
}

fn merge_group(
    schema: &SchemaRef,
    runs: Vec<Vec<Block>>,
    rank: Ranker<'_>,
    sink: Sink<'_>,
) -> Result<()> {
    let mut cursors = Vec::new();
    for run in runs {
        cursors.extend(Cursor::start(schema, run.into_iter(), rank)?);
    }
    let mut heap = Vec::from_iter(0..cursors.len());
    (0..heap.len()).rev().for_each(|place| sift(&mut heap, place, &cursors));
    let mut picked = Vec::new();
    while let Some(&first) = heap.first() {
        let cursor = &mut cursors[first];
        picked.push((first, cursor.row));
        cursor.row += 1;
        // The picked rows leave before a block does, so only one block of each run is held.
        if cursor.row == cursor.batch.num_rows() {
            let blocks = std::mem::take(&mut cursor.blocks);
            let batches = Vec::from_iter(cursors.iter().map(|cursor| &cursor.batch));
            sink(&interleave_record_batch(&batches, &picked)?)?;
            picked.clear();
            match Cursor::start(schema, blocks, rank)? {
                Some(next) => cursors[first] = next,
                None => _ = heap.swap_remove(0),
            }
        }
        sift(&mut heap, 0, &cursors);
    }
    Ok(())
}

/// Moves a heap's entry down to its place. The standard heap cannot borrow from the cursors.
fn sift(heap: &mut [usize], mut place: usize, cursors: &[Cursor]) {
    let key = |run: usize| (cursors[run].ranks.row(cursors[run].row), run);
    while let Some(child) =
        (2 * place + 1..heap.len().min(2 * place + 3)).min_by_key(|child| key(heap[*child]))
        && key(heap[child]) < key(heap[place])
    {
        heap.swap(child, place);
        place = child;
    }
}

//! Writes a partition's rows as one file or several, and leaves its receipt once all are on the disk.

use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use bytes::Bytes;

use super::files::{WrittenFile, too_many_folders};
use super::hive;
use super::layout::{Folders, Series};
use super::names::attempt_name;
use super::part::PartWriter;
use super::plan::OutputPlan;
use super::receipts::{FinishedPart, Receipt, Receipts};
use super::sizes::{Gauge, Recut};
use crate::cut::{Cutter, batch_bytes, join_slices};
use crate::keys::KeyColumns;
use crate::limits::MAX_FOLDERS;
use crate::storage::Written;
use crate::{Counts, Result};

/// Waits for the disk to have a file.
#[doc(hidden)]
pub type FileSync = Box<dyn FnOnce() -> Result<()> + Send>;

/// What a task tells the writer of a partition.
#[doc(hidden)]
pub struct PartitionSetup<'a> {
    pub receipts: Arc<Receipts>,
    /// By how much the task has less memory than it needs.
    pub shortfall_bytes: usize,
    /// Has the call made, at once or on another thread.
    pub sync: &'a mut dyn FnMut(FileSync) -> Result<()>,
}

/// A partition's receipt, while its files are on their way to the disk.
#[derive(Default)]
struct OpenReceipt {
    files: Vec<WrittenFile>,
    unsynced: usize,
    /// Set once there will be no more files.
    ending: Option<(Counts, Bytes)>,
}

#[derive(Clone)]
struct SharedReceipt {
    partition: u32,
    open: Arc<Mutex<OpenReceipt>>,
    receipts: Arc<Receipts>,
}

impl SharedReceipt {
    /// Changes the receipt, and leaves it if nothing is missing any more.
    fn update(&self, change: impl FnOnce(&mut OpenReceipt)) -> Result<()> {
        let open = &mut *self.open.lock().unwrap_or_else(PoisonError::into_inner);
        change(open);
        let Some((counts, matched)) = open.ending.take_if(|_| open.unsynced == 0) else {
            return Ok(());
        };
        let part = FinishedPart { files: std::mem::take(&mut open.files), counts };
        self.receipts.add(&Receipt::Part { partition: self.partition, part, matched })
    }
}

/// The keys of the last row so far, to tell where others begin.
#[derive(Default)]
struct LastKey(Vec<u8>);

impl LastKey {
    /// The rows of the next batch whose keys are not those of the row before.
    fn changes(&mut self, keys: &KeyColumns, batch: &RecordBatch) -> Result<Vec<usize>> {
        let mut changes = Vec::new();
        for (row, key) in keys.encode(batch)?.iter().enumerate() {
            if key.data() != self.0 {
                key.data().clone_into(&mut self.0);
                changes.push(row);
            }
        }
        Ok(changes)
    }
}

/// The files depend on the rows alone, and not on the batches that those come in.
#[doc(hidden)]
pub struct PartitionWriter<'a> {
    plan: &'a OutputPlan,
    setup: PartitionSetup<'a>,
    receipt: SharedReceipt,
    /// Set if each row says which folder it is for.
    folders: Option<&'a Folders>,
    last_folder: LastKey,
    folders_begun: usize,
    series: Series,
    file: Option<PartWriter>,
    files_ended: usize,
    /// The next three are for `--file-size`.
    gauge: Option<Gauge>,
    steps: Cutter,
    last_key: LastKey,
}

impl<'a> PartitionWriter<'a> {
    /// `rows` is how many will come, if that is known.
    pub(crate) fn new(
        plan: &'a OutputPlan,
        partition: u32,
        rows: Option<u64>,
        recut: Option<&Recut>,
        setup: PartitionSetup<'a>,
    ) -> Self {
        let layout = &plan.layout;
        let own = Series {
            folder: String::new(),
            partition: (!layout.is_one_series).then_some(partition),
        };
        Self {
            plan,
            receipt: SharedReceipt {
                partition,
                open: Arc::default(),
                receipts: setup.receipts.clone(),
            },
            setup,
            folders: layout.folders.as_ref().filter(|_| recut.is_none()),
            last_folder: LastKey::default(),
            folders_begun: 0,
            series: recut.map_or(own, |recut| recut.series.clone()),
            file: None,
            files_ended: 0,
            gauge: layout.options.file_bytes.map(|bytes| Gauge::new(bytes, rows, recut)),
            steps: Cutter::new(plan.group_bytes()),
            last_key: LastKey::default(),
        }
    }

    /// Appends rows as an operator gives them.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut start = 0;
        if let Some(folders) = self.folders {
            for change in self.last_folder.changes(&folders.keys, batch)? {
                self.add_to_series(&batch.slice(start, change - start))?;
                self.end_series()?;
                self.begin_series(folders, &batch.slice(change, 1))?;
                start = change;
            }
        }
        self.add_to_series(&batch.slice(start, batch.num_rows() - start))
    }

    /// Ends the last file. The partition was made from so many rows, and if it is of a broadcast merge,
    /// has `matched` those of the small side.
    pub fn finish(mut self, counts: Counts, matched: Bytes) -> Result<()> {
        self.end_series()?;
        if self.files_ended == 0 && self.folders.is_none() {
            self.open_file()?;
            self.end_file()?;
        }
        self.receipt.update(|open| open.ending = Some((counts, matched)))
    }

    /// Goes on in the folder and the bucket of a `row`.
    fn begin_series(&mut self, folders: &Folders, row: &RecordBatch) -> Result<()> {
        let values = folders.keys.values(row)?;
        let names = folders.columns.iter().zip(&values);
        let names = names.map(|(column, value)| hive::folder_name(&column.name, value));
        let folder = names.collect::<Result<Vec<_>>>()?.join("/");
        if folder != self.series.folder {
            self.folders_begun += 1;
            if self.folders_begun > self.most_folders(folders) {
                return Err(too_many_folders());
            }
        }
        let bucket = values.get(folders.columns.len());
        let bucket = bucket.map(|bucket| bucket.as_primitive::<Int32Type>().value(0));
        self.series = Series { folder, partition: bucket.map(i32::cast_unsigned) };
        self.gauge = self.plan.layout.options.file_bytes.map(|bytes| Gauge::new(bytes, None, None));
        Ok(())
    }

    /// The hash spreads folders evenly. So one partition with far more than its share proves that the
    /// lake has too many, long before they have all been written.
    fn most_folders(&self, folders: &Folders) -> usize {
        let series = MAX_FOLDERS * folders.buckets.unwrap_or(1) as usize;
        let share = series / self.plan.stage_partitions.max(1) as usize;
        (share + share / 4 + 1000).min(MAX_FOLDERS)
    }

    fn add_to_series(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        if self.gauge.is_none() {
            return self.open_file()?.write(batch);
        }
        let mut steps = std::mem::replace(&mut self.steps, Cutter::new(0));
        steps.push(batch, &mut |step| self.add_step(step))?;
        self.steps = steps;
        Ok(())
    }

    /// Adds a few rows, in a new file if the open one is full.
    fn add_step(&mut self, step: &[RecordBatch]) -> Result<()> {
        let Some(keys) = &self.plan.layout.unbroken else {
            self.end_file_if_full(step.iter().map(batch_bytes).sum())?;
            return self.open_file()?.write_group(step);
        };
        let mut rest = join_slices(step)?;
        if let Some(&change) = self.last_key.changes(keys, &rest)?.first() {
            self.open_file()?.write_group(&[rest.slice(0, change)])?;
            rest = rest.slice(change, rest.num_rows() - change);
            self.end_file_if_full(batch_bytes(&rest))?;
        }
        self.open_file()?.write_group(&[rest])
    }

    fn end_file_if_full(&mut self, next_bytes: usize) -> Result<()> {
        let (Some(gauge), Some(file)) = (&self.gauge, &mut self.file) else { return Ok(()) };
        if gauge.is_full(file, next_bytes)? { self.end_file() } else { Ok(()) }
    }

    fn end_series(&mut self) -> Result<()> {
        let mut steps = std::mem::replace(&mut self.steps, Cutter::new(self.plan.group_bytes()));
        steps.flush(&mut |step| self.add_step(step))?;
        self.end_file()
    }

    fn attempt_name(&self) -> String {
        attempt_name(self.receipt.partition, self.setup.receipts.attempt, self.files_ended)
    }

    fn open_file(&mut self) -> Result<&mut PartWriter> {
        let file = match self.file.take() {
            Some(file) => file,
            None => PartWriter::create_short_of(
                self.plan,
                (&self.attempt_name(), self.plan.destination(&self.series)),
                self.series.partition,
                self.setup.shortfall_bytes,
            )?,
        };
        Ok(self.file.insert(file))
    }

    fn end_file(&mut self) -> Result<()> {
        let Some(mut file) = self.file.take() else { return Ok(()) };
        file.end_row_group()?;
        if let Some(gauge) = &mut self.gauge {
            gauge.on_file_ended(&file);
        }
        let written = WrittenFile {
            attempt: self.attempt_name(),
            series: self.series.clone(),
            rows: file.rows(),
            bytes: 0,
            estimated_bytes: file.estimated_bytes(),
            upload: None,
        };
        let lake = self
            .plan
            .place()
            .append
            .then(|| (self.plan.place().clone(), self.series.folder.clone()));
        let sync = file.finish_counting_bytes()?;
        let (receipt, place) = (self.receipt.clone(), self.files_ended);
        self.files_ended += 1;
        receipt.update(|open| {
            open.files.push(written);
            open.unsynced += 1;
        })?;
        (self.setup.sync)(Box::new(move || {
            lake.map_or(Ok(()), |(lake, folder)| lake.check_room_for(&folder))?;
            let Written { bytes, upload } = sync()?;
            receipt.update(|open| {
                (open.files[place].bytes, open.files[place].upload) = (bytes, upload);
                open.unsynced -= 1;
            })
        }))
    }
}

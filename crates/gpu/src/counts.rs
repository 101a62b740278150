//! Counts what a batch has for each partition, a *window* of partitions at a time.
//!
//! A *series* counts one thing: the first the rows, and each other the bytes of a string column.

use overhand_buffer::{DeviceBuffer, DeviceError};
use overhand_table::layout::Layout;

use crate::Result;
use crate::limits::{THREADS, TILE_ROWS, WINDOW_PARTITIONS};
use crate::resident::{Column, Key, Resident};
use crate::work::{Launch, Work};

pub struct Counts<'a> {
    batch: &'a Resident,
    partitions: usize,
    /// The partitions of each window. The last may reach past the end.
    width: usize,
    tiles: usize,
    /// For each series, the offsets of its strings, or 0.
    series: Vec<u64>,
    /// The address of `starts[series][partition][tile]`, which holds one window at a time.
    starts: u64,
    /// `totals[window][series][partition]`.
    totals_on_device: DeviceBuffer,
    totals: Vec<u32>,
}

impl<'a> Counts<'a> {
    /// Hashes the keys, counts all windows, and waits for the totals. The starts are then the last window's.
    pub fn new(work: &mut Work, batch: &'a Resident, partitions: usize) -> Result<Self> {
        let strings = batch.columns.iter().filter(|column| column.layout == Layout::Varying);
        let series = Vec::from_iter([0].into_iter().chain(strings.map(|column| column.offsets)));
        let width = partitions.min(WINDOW_PARTITIONS);
        let tiles = batch.rows.div_ceil(TILE_ROWS);
        let mut counts = Self {
            batch,
            partitions,
            width,
            tiles,
            starts: work.allocate(4 * series.len() * width * tiles)?.address(),
            totals_on_device: work
                .allocate(4 * series.len() * partitions.next_multiple_of(width))?,
            totals: Vec::new(),
            series,
        };
        hash(work, batch)?;
        counts.windows().try_for_each(|first| counts.count(work, first))?;
        counts.totals = work.read_words(&counts.totals_on_device)?;
        let rows = (0..partitions).map(|partition| counts.total(0, partition) as usize);
        if rows.sum::<usize>() != batch.rows {
            return Err(DeviceError("the GPU miscounted a batch's rows".to_owned()));
        }
        Ok(counts)
    }

    /// The first partition of each.
    pub fn windows(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        (0..self.partitions).step_by(self.width)
    }

    pub fn total(&self, series: usize, partition: usize) -> u32 {
        let (window, place) = (partition / self.width, partition % self.width);
        self.totals[(window * self.series.len() + series) * self.width + place]
    }

    /// The address of where each tile starts in each of a window's shards.
    pub fn starts_of(&self, series: usize) -> u64 {
        self.starts + (4 * series * self.width * self.tiles) as u64
    }

    /// Makes the starts those of the window that begins with partition `first`.
    pub fn count(&self, work: &mut Work, first: usize) -> Result<()> {
        let (hashes, rows) = (self.batch.hashes, self.batch.rows as u64);
        for (series, &offsets) in self.series.iter().enumerate() {
            let (partitions, counts) = (self.partitions as u64, self.starts_of(series));
            let words = [hashes, rows, partitions, offsets, counts, first as u64];
            work.launch(self.tiles, Launch::Histogram(words))?;
        }
        let totals = self.totals_on_device.address() + (4 * self.series.len() * first) as u64;
        let words = [self.starts, self.tiles as u64, totals];
        work.launch(self.series.len() * self.width, Launch::PrefixSum(words))
    }
}

fn hash(work: &mut Work, batch: &Resident) -> Result<()> {
    for (index, &Key { column, form, scale }) in batch.keys.iter().enumerate() {
        let Column { width, validity, values, offsets, .. } = column;
        let words = [
            batch.hashes,
            batch.rows as u64,
            (index == 0).into(),
            form as u64,
            width as u64,
            scale.cast_unsigned(),
            values,
            offsets,
            validity,
        ];
        work.launch(batch.rows.div_ceil(THREADS), Launch::Hash(words))?;
    }
    Ok(())
}

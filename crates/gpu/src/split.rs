//! Cuts a batch into shards in device memory.

use std::ops::Range;
use std::sync::Arc;

use overhand_buffer::DeviceBuffer;
use overhand_table::layout::{self, Descriptor, Layout};
use overhand_table::{Parcel, Routed, Shape, Shard};

use crate::counts::Counts;
use crate::limits::{THREADS, TILE_ROWS};
use crate::resident::{Column, Resident};
use crate::work::{Launch, Work};
use crate::{Gpu, Result};

/// The kernels have the same list.
enum Section {
    Bits,
    Fixed,
    Lengths,
    Data,
}

impl Gpu {
    /// Gives the bytes that [`Routed::scatter_as`] does without narrowing. It waits for the GPU, and an error says why
    /// the batch is one for the CPU.
    pub fn split(
        self: &Arc<Self>,
        routed: &Routed,
        group_of: &[u32],
    ) -> Result<Vec<Parcel<DeviceBuffer>>> {
        let mut work = Work::new(self)?;
        let batch = Resident::upload(&mut work, routed)?;
        split(&mut work, &batch, group_of)
    }

    /// The same for some rows of a table in device memory, by the hash of one key or more.
    ///
    /// # Panics
    /// If the table does not have those rows or keys.
    #[doc(hidden)]
    pub fn split_table(
        self: &Arc<Self>,
        table: (&Shape, &DeviceBuffer),
        rows: Range<usize>,
        key_columns: &[usize],
        group_of: &[u32],
    ) -> Result<Vec<Parcel<DeviceBuffer>>> {
        let mut work = Work::new(self)?;
        let batch = Resident::within(&mut work, table, rows, key_columns)?;
        split(&mut work, &batch, group_of)
    }
}

/// A column's three sections, as `scatter` is told of them. `starts` are those of its bytes.
fn sections_of(column: &Column, starts: u64) -> [Option<[u64; 4]>; 3] {
    let section = |kind: Section, width, values| Some([kind as u64, width, values, column.offsets]);
    let validity = section(Section::Bits, 0, column.validity).filter(|_| column.validity != 0);
    match column.layout {
        Layout::Null | Layout::Nested => [None; 3],
        Layout::Bits => [validity, section(Section::Bits, 0, column.values), None],
        Layout::Fixed(width) => {
            [validity, section(Section::Fixed, width as u64, column.values), None]
        }
        Layout::Varying => [
            validity,
            section(Section::Lengths, column.width as u64, 0),
            section(Section::Data, starts, column.values),
        ],
    }
}

/// What `fill` and `scatter` must be told of a batch's shards.
struct Placement {
    partitions: usize,
    /// Three for each column, as in a shard.
    sections: Vec<Option<[u64; 4]>>,
    /// For `fill`: an address, a word, and how often to repeat it.
    runs: Vec<[u64; 3]>,
    /// `targets[section][partition]`, of the sections that there are.
    targets: Vec<u64>,
}

impl Placement {
    /// Lays a shard out from an `address` on.
    fn add(&mut self, shard: &Shard, columns: &[(Layout, Descriptor)], mut address: u64) {
        let head = columns.iter().map(|(_, descriptor)| u64::from_le_bytes(descriptor.to_bytes()));
        for word in [shard.rows.into()].into_iter().chain(head) {
            self.runs.push([address, word, 1]);
            address += 8;
        }
        let lengths = columns
            .iter()
            .flat_map(|(layout, descriptor)| descriptor.sections(*layout, shard.rows as usize));
        let present =
            lengths.zip(&self.sections).filter_map(|(len, section)| Some((len, (*section)?[0])));
        for (index, (len, kind)) in present.enumerate() {
            self.targets[index * self.partitions + shard.partition as usize] = address;
            address += layout::padded(len) as u64;
            // A bitmap is cleared whole, and any other section where its padding lies.
            let is_bitmap = kind == Section::Bits as u64;
            let cleared = if is_bitmap { len.div_ceil(8) as u64 } else { (len % 8 > 0).into() };
            if cleared > 0 {
                self.runs.push([address - 8 * cleared, 0, cleared]);
            }
        }
    }
}

/// It waits for the GPU twice: for the shards' sizes, and for their bytes.
pub(crate) fn split(
    work: &mut Work,
    batch: &Resident,
    group_of: &[u32],
) -> Result<Vec<Parcel<DeviceBuffer>>> {
    let partitions = group_of.len();
    if batch.rows == 0 || partitions == 0 {
        return Ok(Vec::new());
    }
    let counts = Counts::new(work, batch, partitions)?;
    // Each column, with the series that counts its bytes if it has strings.
    let mut strings = 0;
    let columns = Vec::from_iter(batch.columns.iter().map(|column| {
        strings += usize::from(column.layout == Layout::Varying);
        (column, strings)
    }));
    let described = |partition: u32| {
        Vec::from_iter(columns.iter().map(|&(column, series)| {
            let mut descriptor =
                Descriptor { has_validity: column.validity != 0, ..Descriptor::default() };
            if column.layout == Layout::Varying {
                descriptor.length_width = column.width;
                descriptor.data_bytes = counts.total(series, partition as usize) as usize;
            }
            (column.layout, descriptor)
        }))
    };
    let sections =
        columns.iter().map(|&(column, series)| sections_of(column, counts.starts_of(series)));
    let sections = Vec::from_iter(sections.flatten());
    let present = Vec::from_iter(sections.iter().flatten().copied());
    let targets = vec![0; present.len() * partitions];
    let mut placement = Placement { partitions, sections, runs: Vec::new(), targets };

    let shards = (0..partitions as u32).filter_map(|partition| {
        let rows = counts.total(0, partition as usize);
        (rows > 0).then(|| Shard::of(partition, rows, described(partition).into_iter()))
    });
    let mut parcels = Vec::new();
    for (group, shards) in layout::grouped(shards, group_of) {
        let shards = Vec::from_iter(shards.into_iter().map(|(_, shard)| shard));
        let frame = work.allocate(shards.iter().map(|shard| shard.bytes as usize).sum())?;
        let mut address = frame.address();
        for shard in &shards {
            placement.add(shard, &described(shard.partition), address);
            address += shard.bytes;
        }
        parcels.push(Parcel { group, frame, shards });
    }

    let Placement { runs, targets, .. } = placement;
    let fill = [work.upload(runs.as_flattened())?, runs.len() as u64];
    let (sections, targets) = (work.upload(present.as_flattened())?, work.upload(&targets)?);
    work.launch(runs.len().div_ceil(THREADS / 32), Launch::Fill(fill))?;
    // Backwards, since the last window's starts are still there.
    for (turn, first) in counts.windows().rev().enumerate() {
        if turn > 0 {
            counts.count(work, first)?;
        }
        let words = [
            batch.hashes,
            batch.rows as u64,
            partitions as u64,
            counts.starts_of(0),
            sections,
            present.len() as u64,
            targets,
            first as u64,
        ];
        work.launch(batch.rows.div_ceil(TILE_ROWS), Launch::Scatter(words))?;
    }
    work.finish().map(|()| parcels)
}

//! Splits a batch into shards, in one pass over each column.
//!
//! Sizes are found first, so values go straight to their place in the buffers that are sent.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::BooleanBuffer;
use overhand_buffer::BufferMut;

use super::codes::dictionary_for_shards;
use super::fill::{carve, carve_padded, copy_front};
use super::layout::{
    CODED, Descriptor, Layout, fixed_values, grouped, has_validity, length_width, may_narrow,
    signed, varying_parts,
};
use super::nested::{self, Spans};
use super::parcel::{Parcel, Shard};
use crate::Result;
use crate::coded::{as_coded, expand};
use crate::hash::prefetch_after;

/// Where each row goes. A slot is a partition that has rows in this batch.
struct Routes {
    /// For each slot, its partition and its rows.
    slots: Vec<(u32, u32)>,
    /// For each row, its slot.
    slot: Vec<u32>,
    /// For each row, its place among its slot's rows.
    rank: Vec<u32>,
    /// The same as spans, once a nested column needs them.
    spans: OnceCell<Spans>,
}

impl Routes {
    fn new(mut partition_of: Vec<u32>, partitions: usize) -> Self {
        let (mut counts, mut rank) = (vec![0; partitions], vec![0; partition_of.len()]);
        let (pairs, odd) = partition_of.as_chunks::<2>();
        // Two rows at a time, since a load may have to wait for the store before it.
        for (pair, ranks) in pairs.iter().zip(rank.as_chunks_mut().0) {
            let [a, b] = [pair[0] as usize, pair[1] as usize];
            *ranks = [counts[a], counts[b] + u32::from(a == b)];
            (counts[a], counts[b]) = (ranks[0] + 1, ranks[1] + 1);
        }
        for (partition, rank) in odd.iter().zip(rank.last_mut()) {
            *rank = counts[*partition as usize];
            counts[*partition as usize] += 1;
        }
        let slots: Vec<_> =
            (0..).zip(counts.iter().copied()).filter(|(_, rows)| *rows > 0).collect();
        if slots.len() < partitions {
            (0..).zip(&slots).for_each(|(slot, (partition, _))| counts[*partition as usize] = slot);
            partition_of.iter_mut().for_each(|partition| *partition = counts[*partition as usize]);
        }
        Self { slots, slot: partition_of, rank, spans: OnceCell::new() }
    }

    fn spans(&self) -> &Spans {
        let rows = self.slots.iter().map(|(_, rows)| *rows as usize);
        self.spans.get_or_init(|| Spans::of_rows(self.slot.clone(), rows.collect()))
    }

    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.slot.iter().zip(&self.rank).map(|(slot, rank)| (*slot as usize, *rank as usize))
    }
}

/// A column, measured.
struct Column {
    array: ArrayRef,
    /// If it is coded, and so has its codes in `array`.
    dictionary: Option<Vec<u8>>,
    layout: Layout,
    /// One for each slot.
    descriptors: Vec<Descriptor>,
}

/// Splits a batch of plain types, keeping the order of rows.
///
/// `partition_of` gives each row's partition, and `group_of` each partition's group. The shards of
/// a group share one buffer.
pub fn scatter(
    batch: &RecordBatch,
    partition_of: Vec<u32>,
    group_of: &[u32],
) -> Result<Vec<Parcel>> {
    scatter_with(batch, partition_of, group_of, true, &mut |_, _| None)
}

/// May give the buffer for a group's frame, of exactly the given length. The others come from the pool.
pub type Allocate<'a> = &'a mut dyn FnMut(u32, usize) -> Option<BufferMut>;

/// It also takes coded columns. With `narrow`, small integers take fewer bytes. Fresh memory costs more than finding them does.
pub fn scatter_with(
    batch: &RecordBatch,
    partition_of: Vec<u32>,
    group_of: &[u32],
    narrow: bool,
    allocate: Allocate<'_>,
) -> Result<Vec<Parcel>> {
    let routes = Routes::new(partition_of, group_of.len());
    let columns = batch.columns().iter().map(|array| measure(array, &routes, narrow));
    let columns = columns.collect::<Result<Vec<_>>>()?;

    let shards = routes.slots.iter().enumerate().map(|(slot, &(partition, rows))| {
        Shard::of(
            partition,
            rows,
            columns.iter().map(|column| (column.layout, column.descriptors[slot])),
        )
    });
    let groups = grouped(shards, group_of);
    let buffers = groups.iter().map(|(group, shards)| {
        let len = shards.iter().map(|(_, shard)| shard.bytes as usize).sum();
        allocate(*group, len).map_or_else(|| BufferMut::new(len), Ok)
    });
    let mut buffers = buffers.collect::<Result<Vec<_>, _>>()?;

    let mut unwritten: Vec<&mut [u8]> = routes.slots.iter().map(|_| &mut [][..]).collect();
    for (shards, buffer) in groups.values().zip(&mut buffers) {
        let mut rest = &mut buffer[..];
        for &(slot, shard) in shards {
            let mut bytes = carve(&mut rest, shard.bytes as usize);
            carve(&mut bytes, 8).copy_from_slice(&u64::from(shard.rows).to_le_bytes());
            for column in &columns {
                carve(&mut bytes, 8).copy_from_slice(&column.descriptors[slot].to_bytes());
            }
            unwritten[slot] = bytes;
        }
    }
    columns.iter().try_for_each(|column| write(column, &routes, &mut unwritten))?;

    let parcels = groups.into_iter().zip(buffers).map(|((group, shards), buffer)| Parcel {
        group,
        frame: buffer.freeze(),
        shards: shards.into_iter().map(|(_, shard)| shard).collect(),
    });
    Ok(parcels.collect())
}

/// The fewest bytes that hold every value with its sign, or 0 if it takes all `N`.
fn narrowest<const N: usize>(values: &[u8]) -> usize {
    let mut bits = 0;
    for run in values.as_chunks::<N>().0.chunks(1024) {
        bits |= run.iter().map(signed).fold(0, |bits, value| bits | (value ^ value >> 63));
        if bits >> (4 * N - 1) != 0 {
            return 0;
        }
    }
    [1, 2].into_iter().find(|width| bits >> (8 * width - 1) == 0).unwrap_or(4)
}

fn measure(array: &ArrayRef, routes: &Routes, narrow: bool) -> Result<Column> {
    if let Some(coded) = as_coded(array)
        && let Some(dictionary) = dictionary_for_shards(coded, routes.slots.len())
    {
        let descriptor = Descriptor {
            has_validity: coded.null_count() > 0,
            length_width: CODED,
            data_bytes: dictionary.len(),
        };
        return Ok(Column {
            array: Arc::new(coded.keys().clone()),
            dictionary: Some(dictionary),
            layout: Layout::Varying,
            descriptors: vec![descriptor; routes.slots.len()],
        });
    }
    let array = &expand(array)?;
    let layout = Layout::of(array.data_type());
    let has_validity = has_validity(array);
    let mut descriptors =
        vec![Descriptor { has_validity, ..Descriptor::default() }; routes.slots.len()];
    if layout == Layout::Varying {
        let mut longest = 0;
        for (slot, len) in routes.slot.iter().zip(varying_parts(array).0.lengths()) {
            descriptors[*slot as usize].data_bytes += len;
            longest |= len;
        }
        let width = length_width(longest);
        descriptors.iter_mut().for_each(|descriptor| descriptor.length_width = width);
    } else if let Layout::Fixed(width) = layout
        && narrow
        && may_narrow(array.data_type())
    {
        let values = fixed_values(array, width);
        let kept = if width == 8 { narrowest::<8>(&values) } else { narrowest::<4>(&values) };
        descriptors.iter_mut().for_each(|descriptor| descriptor.length_width = kept);
    } else if layout == Layout::Nested {
        let sizes = nested::measure(array, routes.spans())?;
        for (descriptor, bytes) in descriptors.iter_mut().zip(sizes) {
            descriptor.data_bytes = bytes;
        }
    }
    Ok(Column { array: array.clone(), dictionary: None, layout, descriptors })
}

fn write(column: &Column, routes: &Routes, unwritten: &mut [&mut [u8]]) -> Result<()> {
    let [validity, values, data] = [0, 1, 2].map(|section| {
        let slots = unwritten.iter_mut().zip(&column.descriptors).zip(&routes.slots);
        Vec::from_iter(slots.map(|((rest, descriptor), (_, rows))| {
            carve_padded(rest, descriptor.sections(column.layout, *rows as usize)[section])
        }))
    });
    let Some(descriptor) = column.descriptors.first() else { return Ok(()) };
    if let Some(nulls) = column.array.nulls().filter(|_| descriptor.has_validity) {
        write_bits(nulls.inner(), routes, validity);
    }
    if let Some(dictionary) = &column.dictionary {
        write_fixed::<4, 1>(&fixed_values(&column.array, 4), routes, values);
        data.into_iter().for_each(|data| data.copy_from_slice(dictionary));
        return Ok(());
    }
    match column.layout {
        Layout::Null => {}
        Layout::Bits => {
            write_bits(arrow_array::cast::as_boolean_array(&column.array).values(), routes, values)
        }
        Layout::Fixed(width) => {
            let source = &fixed_values(&column.array, width);
            match (width, descriptor.length_width) {
                (1, _) => write_fixed::<1, 1>(source, routes, values),
                (2, _) => write_fixed::<2, 2>(source, routes, values),
                (4, 1) => write_fixed::<4, 1>(source, routes, values),
                (4, 2) => write_fixed::<4, 2>(source, routes, values),
                (4, _) => write_fixed::<4, 4>(source, routes, values),
                (8, 1) => write_fixed::<8, 1>(source, routes, values),
                (8, 2) => write_fixed::<8, 2>(source, routes, values),
                (8, 4) => write_fixed::<8, 4>(source, routes, values),
                (8, _) => write_fixed::<8, 8>(source, routes, values),
                (16, _) => write_fixed::<16, 16>(source, routes, values),
                _ => write_wide(source, width, routes, values),
            }
        }
        Layout::Varying => match descriptor.length_width {
            1 => write_varying::<1>(&column.array, routes, values, data),
            4 => write_varying::<4>(&column.array, routes, values, data),
            _ => write_varying::<8>(&column.array, routes, values, data),
        },
        Layout::Nested => nested::write(&column.array, routes.spans(), data)?,
    }
    Ok(())
}

fn write_bits(source: &BooleanBuffer, routes: &Routes, mut targets: Vec<&mut [u8]>) {
    targets.iter_mut().for_each(|bits| bits.fill(0));
    for ((slot, rank), bit) in routes.places().zip(source) {
        targets[slot][rank / 8] |= u8::from(bit) << (rank % 8);
    }
}

fn as_values<const N: usize>(targets: Vec<&mut [u8]>) -> Vec<&mut [[u8; N]]> {
    targets.into_iter().map(|bytes| bytes.as_chunks_mut().0).collect()
}

fn write_fixed<const N: usize, const KEPT: usize>(
    source: &[u8],
    routes: &Routes,
    targets: Vec<&mut [u8]>,
) {
    let targets = as_values::<KEPT>(targets).into_iter();
    let targets = Vec::from_iter(targets.map(|values| Cell::from_mut(values).as_slice_of_cells()));
    let place = |slot: u32, rank: u32| &targets[slot as usize][rank as usize];
    let kept = |value: &[u8; N]| value.as_chunks::<KEPT>().0[0];
    let (slots, slots_left) = routes.slot.as_chunks::<4>();
    let (ranks, ranks_left) = routes.rank.as_chunks::<4>();
    let (values, values_left) = source.as_chunks::<N>().0.as_chunks::<4>();
    // Four rows' loads come before their stores, which they might have to wait for.
    for ((slots, ranks), values) in slots.iter().zip(ranks).zip(values) {
        let row = |row: usize| (place(slots[row], ranks[row]), kept(&values[row]));
        for (place, value) in [row(0), row(1), row(2), row(3)] {
            place.set(value);
            prefetch_after(place);
        }
    }
    for ((slot, rank), value) in slots_left.iter().zip(ranks_left).zip(values_left) {
        place(*slot, *rank).set(kept(value));
    }
}

fn write_wide(source: &[u8], width: usize, routes: &Routes, mut targets: Vec<&mut [u8]>) {
    for ((slot, rank), value) in routes.places().zip(source.chunks_exact(width)) {
        targets[slot][rank * width..][..width].copy_from_slice(value);
    }
}

fn write_varying<const N: usize>(
    array: &dyn Array,
    routes: &Routes,
    lengths: Vec<&mut [u8]>,
    mut data: Vec<&mut [u8]>,
) {
    let (offsets, source) = varying_parts(array);
    let mut lengths = as_values::<N>(lengths);
    for ((slot, rank), ends) in routes.places().zip(offsets.windows(2)) {
        let (from, len) = (&source[ends[0] as usize..], (ends[1] - ends[0]) as usize);
        lengths[slot][rank].copy_from_slice(&(len as u64).to_le_bytes()[..N]);
        copy_front(from, len, &mut data[slot]);
    }
}

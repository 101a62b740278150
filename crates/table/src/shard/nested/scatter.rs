//! Cuts a nested column into shards.
//!
//! At any depth, what belongs to one row is one *span* of an array. So every buffer is copied a span
//! at a time, to the shard of that span's row. A column is walked once to measure it and once to write
//! it, since the spans of all its arrays together could take far more memory than its values.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::bit_mask::set_bits;
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, OffsetBuffer};

use super::node::{NODE_HEADER_BYTES, node_layout, plain_leaf};
use crate::Result;
use crate::lists::{self, Offsets};
use crate::schema::convert;
use crate::shard::fill::{carve, carve_padded, copy_front};
use crate::shard::layout::{Descriptor, Layout, fixed_values, padded, varying_parts};

/// Which slot's shard each of an array's values goes to. No span is empty.
pub struct Spans {
    /// The slot of each span.
    slots: Vec<u32>,
    /// Where each span starts, and then where the last ends.
    starts: Vec<usize>,
    /// For each slot, the values in all its spans.
    totals: Vec<usize>,
}

impl Spans {
    /// The spans of a column itself, given each row's slot and each slot's rows.
    pub fn of_rows(slots: Vec<u32>, totals: Vec<usize>) -> Self {
        Self { starts: (0..=slots.len()).collect(), slots, totals }
    }

    /// The spans one level down, where each value's items begin at `first_item(value)`.
    fn of_items(&self, first_item: impl Fn(usize) -> usize) -> Self {
        let mut totals = vec![0; self.totals.len()];
        let mut slots = vec![0; self.slots.len()];
        let mut starts = vec![first_item(0); self.starts.len()];
        let (mut kept, mut start) = (0, starts[0]);
        for (slot, end) in self.slots.iter().zip(&self.starts[1..]) {
            let end = first_item(*end);
            totals[*slot as usize] += end - start;
            // An empty span is overwritten by the next, which spares a branch.
            (slots[kept], starts[kept + 1]) = (*slot, end);
            kept += usize::from(end > start);
            start = end;
        }
        slots.truncate(kept);
        starts.truncate(kept + 1);
        Self { slots, starts, totals }
    }

    /// Each span's slot, start and length.
    fn iter(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let spans = self.slots.iter().zip(self.starts.windows(2));
        spans.map(|(slot, ends)| (*slot as usize, ends[0], ends[1] - ends[0]))
    }
}

/// What a column takes of each slot's shard.
pub fn measure(column: &ArrayRef, rows: &Spans) -> Result<Vec<usize>> {
    let mut sizes = vec![0; rows.totals.len()];
    walk(column, rows, &mut |node| {
        for (slot, bytes) in sizes.iter_mut().enumerate() {
            *bytes += NODE_HEADER_BYTES + node.sections(slot).map(padded).iter().sum::<usize>();
        }
    })?;
    Ok(sizes)
}

/// Fills the column's place in each slot's shard.
pub fn write(column: &ArrayRef, rows: &Spans, mut targets: Vec<&mut [u8]>) -> Result<()> {
    walk(column, rows, &mut |node| node.write(&mut targets))
}

/// Visits an array, and then its children.
fn walk(array: &ArrayRef, spans: &Spans, visit: &mut dyn FnMut(Node<'_>)) -> Result<()> {
    let layout = node_layout(array.data_type());
    if layout == Layout::Nested {
        return walk(&convert(array, &plain_leaf(array.data_type())?)?, spans, visit);
    }
    let node = Node { array, layout, spans, offsets: None, text: None };
    if let Some((offsets, items)) = lists::parts(array)? {
        visit(Node { offsets: Some(&offsets), ..node });
        return walk(&items, &spans.of_items(|list| offsets.start(list)), visit);
    }
    if layout == Layout::Varying {
        let offsets = varying_parts(array).0;
        visit(Node { text: Some(spans.of_items(|value| offsets[value] as usize)), ..node });
        return Ok(());
    }
    visit(node);
    let members = array.as_struct_opt().map_or(&[][..], |record| record.columns());
    members.iter().try_for_each(|member| walk(member, spans, visit))
}

/// One of a column's arrays, without its children.
struct Node<'a> {
    array: &'a ArrayRef,
    layout: Layout,
    spans: &'a Spans,
    /// Those of lists.
    offsets: Option<&'a Offsets>,
    /// The spans of the bytes of strings.
    text: Option<Spans>,
}

impl Node<'_> {
    fn descriptor(&self, slot: usize) -> Descriptor {
        Descriptor {
            has_validity: self.array.null_count() > 0,
            length_width: if self.text.is_some() { size_of::<i64>() } else { 0 },
            data_bytes: self.text.as_ref().map_or(0, |text| text.totals[slot]),
        }
    }

    fn sections(&self, slot: usize) -> [usize; 3] {
        self.descriptor(slot).sections(self.layout, self.spans.totals[slot])
    }

    fn write(&self, unwritten: &mut [&mut [u8]]) {
        let Self { array, spans, .. } = *self;
        for (slot, rest) in unwritten.iter_mut().enumerate() {
            let count = (spans.totals[slot] as u64).to_le_bytes();
            let header = [count, self.descriptor(slot).to_bytes()];
            carve(rest, NODE_HEADER_BYTES).copy_from_slice(header.as_flattened());
        }
        let [validity, values, data] = [0, 1, 2].map(|section| {
            let slots = unwritten.iter_mut().enumerate();
            Vec::from_iter(
                slots.map(|(slot, rest)| carve_padded(rest, self.sections(slot)[section])),
            )
        });
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            write_bits(nulls.inner(), spans, validity);
        }
        if let Some(text) = &self.text {
            let (offsets, bytes) = varying_parts(array);
            write_lengths(offsets, spans, values);
            return write_values(bytes, 1, text, data);
        }
        match (self.offsets, self.layout) {
            (Some(Offsets::Narrow(offsets)), _) => write_lengths(offsets, spans, values),
            (Some(Offsets::Wide(offsets)), _) => write_lengths(offsets, spans, values),
            (_, Layout::Bits) => write_bits(array.as_boolean().values(), spans, values),
            (_, Layout::Fixed(width)) => {
                write_values(&fixed_values(array, width), width, spans, values)
            }
            _ => {}
        }
    }
}

fn write_lengths<T: ArrowNativeType>(
    offsets: &OffsetBuffer<T>,
    spans: &Spans,
    targets: Vec<&mut [u8]>,
) {
    let lengths = Buffer::from_vec(Vec::from_iter(offsets.lengths().map(T::usize_as)));
    write_values(&lengths, size_of::<T>(), spans, targets);
}

fn write_values(source: &[u8], width: usize, spans: &Spans, mut targets: Vec<&mut [u8]>) {
    for (slot, start, len) in spans.iter() {
        copy_front(&source[start * width..], len * width, &mut targets[slot]);
    }
}

fn write_bits(source: &BooleanBuffer, spans: &Spans, mut targets: Vec<&mut [u8]>) {
    targets.iter_mut().for_each(|bits| bits.fill(0));
    let mut written = vec![0; targets.len()];
    for (slot, start, len) in spans.iter() {
        let (bits, at) = (&mut *targets[slot], &mut written[slot]);
        if len == 1 {
            bits[*at / 8] |= u8::from(source.value(start)) << (*at % 8);
        } else {
            set_bits(bits, source.values(), *at, source.offset() + start, len);
        }
        *at += len;
    }
}

//! Joins the nodes that shards have of a nested column. Nothing in them is trusted.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    ArrayRef, FixedSizeListArray, LargeListArray, ListArray, MapArray, StructArray, make_array,
};
use arrow_buffer::{ArrowNativeType, Buffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;

use super::node::{NODE_HEADER_BYTES, node_layout, plain_leaf};
use crate::Result;
use crate::schema::restore;
use crate::shard::flat;
use crate::shard::layout::{Descriptor, Layout};
use crate::shard::part::{Part, damaged, nulls};

/// The column, from the part that each shard has of it.
pub fn gather(data_type: &DataType, parts: &[Part<'_>]) -> Result<ArrayRef> {
    let mut unread = Vec::from_iter(parts.iter().copied());
    let counts = Vec::from_iter(parts.iter().map(|part| part.rows));
    let array = next_array(data_type, &counts, &mut unread)?;
    if unread.iter().all(|part| part.data.is_empty()) { Ok(array) } else { Err(damaged()) }
}

/// Takes the next node and its children off the front of each part's data. `counts` has its values in each.
fn next_array(data_type: &DataType, counts: &[usize], unread: &mut [Part<'_>]) -> Result<ArrayRef> {
    let layout = node_layout(data_type);
    if layout == Layout::Nested {
        return Ok(restore(&next_array(&plain_leaf(data_type)?, counts, unread)?, data_type)?);
    }
    let nodes = unread.iter_mut().zip(counts).map(|(part, count)| next_node(part, layout, *count));
    let nodes = nodes.collect::<Option<Vec<_>>>().ok_or_else(damaged)?;
    let len = counts.iter().sum();
    Ok(match data_type {
        DataType::Struct(fields) => {
            let members = fields.iter().map(|field| next_array(field.data_type(), counts, unread));
            let members = members.collect::<Result<_>>()?;
            let nulls = nulls(&nodes, len);
            Arc::new(StructArray::try_new_with_length(fields.clone(), members, nulls, len)?)
        }
        DataType::FixedSizeList(item, size) => {
            let counts = Vec::from_iter(counts.iter().map(|count| count * *size as usize));
            let items = next_array(item.data_type(), &counts, unread)?;
            let (item, nulls) = (item.clone(), nulls(&nodes, len));
            Arc::new(FixedSizeListArray::try_new_with_length(item, *size, items, nulls, len)?)
        }
        DataType::List(item) => {
            let (offsets, counts) = offsets(&nodes, len, i32::from_le_bytes)?;
            let items = next_array(item.data_type(), &counts, unread)?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls(&nodes, len))?)
        }
        DataType::LargeList(item) => {
            let (offsets, counts) = offsets(&nodes, len, i64::from_le_bytes)?;
            let items = next_array(item.data_type(), &counts, unread)?;
            Arc::new(LargeListArray::try_new(item.clone(), offsets, items, nulls(&nodes, len))?)
        }
        DataType::Map(entry, is_sorted) => {
            let (offsets, counts) = offsets(&nodes, len, i32::from_le_bytes)?;
            let entries = next_array(entry.data_type(), &counts, unread)?;
            let entries = entries.as_struct_opt().ok_or_else(damaged)?.clone();
            let nulls = nulls(&nodes, len);
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted)?)
        }
        DataType::FixedSizeBinary(0) => {
            let array = ArrayData::builder(data_type.clone()).len(len).nulls(nulls(&nodes, len));
            make_array(array.add_buffer(Buffer::default()).build()?)
        }
        leaf => flat::gather(leaf, layout, &nodes, len)?,
    })
}

fn next_node<'a>(part: &mut Part<'a>, layout: Layout, count: usize) -> Option<Part<'a>> {
    let (header, _) = part.data.split_off(..NODE_HEADER_BYTES)?.as_chunks();
    // Like a shard's rows, a node's values fit 32 bits. So no size that follows from them overflows.
    if u64::from_le_bytes(header[0]) != u64::from(u32::try_from(count).ok()?) {
        return None;
    }
    Part::take(part.shard, &mut part.data, Descriptor::from_bytes(header[1]), layout, count)
}

/// The offsets of `len` lists, and how many items each node's lists have.
fn offsets<const N: usize, T: ArrowNativeType>(
    nodes: &[Part<'_>],
    len: usize,
    read: impl Fn([u8; N]) -> T,
) -> Result<(OffsetBuffer<T>, Vec<usize>)> {
    let (mut offsets, mut counts) = (Vec::with_capacity(len + 1), Vec::new());
    offsets.push(T::usize_as(0));
    let mut end = 0usize;
    for node in nodes {
        let (start, lengths) = (end, node.values.as_chunks::<N>().0);
        offsets.extend(lengths.iter().map(|length| {
            // A negative length is taken for a very large one.
            end = end.saturating_add(read(*length).as_usize());
            T::usize_as(end)
        }));
        if node.length_width != 0 || T::from_usize(end).is_none() {
            return Err(damaged());
        }
        counts.push(end - start);
    }
    Ok((OffsetBuffer::new(offsets.into()), counts))
}

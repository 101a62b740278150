//! A [coded](crate::coded) column in a shard: a byte for each row, and then the dictionary, with each entry
//! after its length in one byte.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::DataType;

use super::layout::{CODED, varying_parts};
use super::part::{Part, damaged, nulls, offsets, strings};
use crate::Result;
use crate::coded::{Coded, longest_entry};
use crate::limits::{MAX_CODED_BYTES, MAX_CODES};

/// The dictionary as a shard has it, if it is worth a copy in each of so many `shards`.
pub fn dictionary_for_shards(coded: &Coded, shards: usize) -> Option<Vec<u8>> {
    if coded.values().len() > MAX_CODES || longest_entry(coded) > MAX_CODED_BYTES {
        return None;
    }
    let (offsets, text) = varying_parts(coded.values());
    let mut dictionary = Vec::new();
    for ends in offsets.windows(2) {
        dictionary.push((ends[1] - ends[0]) as u8);
        dictionary.extend_from_slice(&text[ends[0] as usize..ends[1] as usize]);
    }
    (dictionary.len() * shards <= 2 * coded.len()).then_some(dictionary)
}

/// Joins parts of which some are coded. Nothing is expanded, so it takes little more memory than they do:
/// their dictionaries follow each other, and each string of a plain part is an entry too.
pub fn gather(plain: &DataType, parts: &[Part<'_>], rows: usize) -> Result<ArrayRef> {
    let (mut ends, mut text) = (vec![0], Vec::new());
    // Each dictionary's first entry.
    let mut firsts = HashMap::new();
    let mut codes = Vec::with_capacity(rows);
    for part in parts {
        let next = u32::try_from(ends.len() - 1 + part.rows + part.data.len())
            .map(|_| ends.len() as u32 - 1);
        let next = next.map_err(|_| damaged())?;
        if part.length_width != CODED {
            let own = offsets(std::slice::from_ref(part), part.rows)?;
            ends.extend(own[1..].iter().map(|end| text.len() as i64 + end));
            text.extend_from_slice(part.data);
            codes.extend((next..).take(part.rows));
            continue;
        }
        let first = *firsts.entry(part.data).or_insert(next);
        let mut entries = if first == next { part.data } else { &[] };
        while let Some(len) = entries.split_off_first() {
            text.extend_from_slice(entries.split_off(..usize::from(*len)).ok_or_else(damaged)?);
            ends.push(text.len() as i64);
        }
        codes.extend(part.values.iter().map(|code| first.saturating_add((*code).into())));
    }
    let entries = strings(plain, OffsetBuffer::new(ends.into()), text.into(), None)?;
    Ok(Arc::new(Coded::try_new(UInt32Array::new(codes.into(), nulls(parts, rows)), entries)?))
}

//! Parquet's hybrid of repeated and bit-packed runs, for dictionary indices and for levels.

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBufferBuilder;

use crate::thrift::put_varint;

/// A packed run of this many values has a header of one byte.
const RUN_VALUES: usize = 63 * 8;

/// Appends the definition levels of a flat column.
pub fn put_validity(out: &mut Vec<u8>, slices: &[ArrayRef]) {
    let rows = slices.iter().map(|slice| slice.len()).sum::<usize>();
    after_its_length(out, |out| {
        if slices.iter().all(|slice| slice.null_count() == 0) {
            put_varint(out, (rows as u64) << 1);
            out.push(1);
            return;
        }
        let mut valid = BooleanBufferBuilder::new(rows);
        for slice in slices {
            match slice.nulls() {
                Some(nulls) => valid.append_buffer(nulls.inner()),
                None => valid.append_n(slice.len(), true),
            }
        }
        put_varint(out, (rows.div_ceil(8) as u64) << 1 | 1);
        put_bits(out, &valid);
    });
}

/// Appends bits, with zeros to fill the last byte.
pub fn put_bits(out: &mut Vec<u8>, bits: &BooleanBufferBuilder) {
    out.extend(bits.as_slice());
    if let Some(last) = out.last_mut() {
        *last &= 0xff >> (bits.len().wrapping_neg() % 8);
    }
}

/// Appends levels of a nested column. Any above `most` stands for that, and with 0 a page has none.
pub fn put_levels(out: &mut Vec<u8>, levels: &[u8], most: u8) {
    if most == 0 {
        return;
    }
    let (mut groups, rest) = levels.as_chunks::<8>();
    // Sixteen equal levels are worth a run of their own.
    let repeats = |pair: &[[u8; 8]]| pair[0] == [pair[0][0]; 8] && pair[1] == pair[0];
    after_its_length(out, |out| {
        while !groups.is_empty() {
            let varied = groups.windows(2).position(repeats).unwrap_or(groups.len());
            put_packed_levels(out, &groups[..varied], most);
            groups = &groups[varied..];
            if let Some(first) = groups.first() {
                let equal = groups.iter().take_while(|group| *group == first).count();
                put_varint(out, (8 * equal as u64) << 1);
                out.push(first[0].min(most));
                groups = &groups[equal..];
            }
        }
        if !rest.is_empty() {
            let padded = std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0));
            put_packed_levels(out, &[padded], most);
        }
    });
}

fn put_packed_levels(out: &mut Vec<u8>, groups: &[[u8; 8]], most: u8) {
    if groups.is_empty() {
        return;
    }
    let width = most.ilog2() as usize + 1;
    put_varint(out, (groups.len() as u64) << 1 | 1);
    for group in groups {
        // Neighbours close up: as pairs, as fours, and as all eight.
        let mut word = u64::from_le_bytes(group.map(|level| level.min(most)));
        word = word & 0x00ff_00ff_00ff_00ff | (word & 0xff00_ff00_ff00_ff00) >> (8 - width);
        word = word & 0x0000_ffff_0000_ffff | (word & 0xffff_0000_ffff_0000) >> (16 - 2 * width);
        word = word & 0xffff_ffff | word >> 32 << (4 * width);
        let end = out.len() + width;
        out.extend_from_slice(&word.to_le_bytes());
        out.truncate(end);
    }
}

fn after_its_length(out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; 4]);
    put(out);
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
}

/// Appends indices into a dictionary of `entries`, after their width.
pub fn put_indices(out: &mut Vec<u8>, indices: &[u32], entries: usize) {
    let width = (entries.max(2) - 1).ilog2() as usize + 1;
    out.push(width as u8);
    for run in indices.chunks(RUN_VALUES) {
        if run.iter().all(|index| *index == run[0]) {
            put_varint(out, (run.len() as u64) << 1);
            out.extend(&run[0].to_le_bytes()[..width.div_ceil(8)]);
            continue;
        }
        out.push((run.len().div_ceil(8) << 1 | 1) as u8);
        let (groups, rest) = run.as_chunks::<8>();
        let padded = std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0));
        for group in groups.iter().chain((!rest.is_empty()).then_some(&padded)) {
            pack(out, group, width);
        }
    }
}

/// Appends eight values as `width` bytes. Whole words are written, and the excess cut off.
#[inline]
fn pack(out: &mut Vec<u8>, group: &[u32; 8], width: usize) {
    let end = out.len() + width;
    if width <= 16 {
        let half =
            |half: &[u32]| half.iter().rfold(0, |word, value| word << width | u64::from(*value));
        let word = u128::from(half(&group[4..])) << (4 * width) | u128::from(half(&group[..4]));
        out.extend_from_slice(&word.to_le_bytes());
    } else {
        let half =
            |half: &[u32]| half.iter().rfold(0, |word, value| word << width | u128::from(*value));
        let (low, high) = (half(&group[..4]), half(&group[4..]));
        out.extend_from_slice(&(low | high.unbounded_shl(4 * width as u32)).to_le_bytes());
        out.extend_from_slice(&(high >> (128 - 4 * width)).to_le_bytes());
    }
    out.truncate(end);
}

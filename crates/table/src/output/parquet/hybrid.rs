//! Parquet's hybrid of repeated and bit-packed runs, for dictionary indices and for nulls.

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBufferBuilder;

use crate::thrift::put_varint;

/// A packed run of this many values has a header of one byte.
const RUN_VALUES: usize = 63 * 8;

/// Appends a page's definition levels, after their length.
pub fn put_levels(out: &mut Vec<u8>, slices: &[ArrayRef]) {
    let (start, rows) = (out.len(), slices.iter().map(|slice| slice.len()).sum::<usize>());
    out.extend([0; 4]);
    if slices.iter().all(|slice| slice.null_count() == 0) {
        put_varint(out, (rows as u64) << 1);
        out.push(1);
    } else {
        let mut valid = BooleanBufferBuilder::new(rows);
        for slice in slices {
            match slice.nulls() {
                Some(nulls) => valid.append_buffer(nulls.inner()),
                None => valid.append_n(slice.len(), true),
            }
        }
        put_varint(out, (rows.div_ceil(8) as u64) << 1 | 1);
        out.extend(valid.as_slice());
        out.last_mut().into_iter().for_each(|last| *last &= 0xff >> (rows.wrapping_neg() % 8));
    }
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

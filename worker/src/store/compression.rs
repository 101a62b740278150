//! Compresses a buffer with LZ4 on its way to the disk, if a sample shows that it pays.

use lz4_flex::block::{compress_into, get_maximum_output_size};
use overhand_buffer::BufferMut;

/// The sample is this many windows, spread over the buffer, since each column of a shard is different.
const WINDOWS: usize = 8;
const WINDOW_BYTES: usize = 4 << 10;
/// What shrinks to this fraction is compressed about as quickly as any disk would take it.
const ALWAYS_PAYS: f64 = 0.25;
/// Where the disk is slow or small, this is enough.
const PAYS_IF_SCARCE: f64 = 0.8;

/// The parts of a buffer, back to back. One that did not shrink is as it was.
pub struct Compressed {
    buffer: BufferMut,
    pub lengths: Vec<usize>,
}

impl Compressed {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.lengths.iter().sum()]
    }
}

/// Compresses each part on its own, so that it can be read on its own.
pub fn compress(mut bytes: &[u8], lengths: &[usize], is_disk_scarce: bool) -> Option<Compressed> {
    let worthwhile = if is_disk_scarce { PAYS_IF_SCARCE } else { ALWAYS_PAYS };
    if sampled_ratio(bytes) > worthwhile {
        return None;
    }
    let mut buffer = BufferMut::new(get_maximum_output_size(bytes.len())).ok()?;
    let mut stored_lengths = Vec::with_capacity(lengths.len());
    let mut end = 0;
    for &len in lengths {
        let part = bytes.split_off(..len)?;
        let shrunk = compress_into(part, &mut buffer[end..]).ok().filter(|shrunk| *shrunk < len);
        if shrunk.is_none() {
            buffer[end..][..len].copy_from_slice(part);
        }
        stored_lengths.push(shrunk.unwrap_or(len));
        end += shrunk.unwrap_or(len);
    }
    Some(Compressed { buffer, lengths: stored_lengths })
}

/// The compressed size of a sample, over its own.
fn sampled_ratio(bytes: &[u8]) -> f64 {
    let mut output = [0; get_maximum_output_size(WINDOW_BYTES)];
    let mut sampled = 0;
    let mut compressed = 0;
    for stretch in bytes.chunks(bytes.len().div_ceil(WINDOWS).max(WINDOW_BYTES)) {
        let window = &stretch[..stretch.len().min(WINDOW_BYTES)];
        sampled += window.len();
        compressed += compress_into(window, &mut output).unwrap_or(window.len());
    }
    (compressed + 1) as f64 / (sampled + 1) as f64
}

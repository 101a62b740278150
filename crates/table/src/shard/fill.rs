//! Fills a shard's buffer from the front.

use super::layout::padded;

/// Takes `len` bytes off the front of `rest`.
#[inline]
pub fn carve<'a>(rest: &mut &'a mut [u8], len: usize) -> &'a mut [u8] {
    let (front, back) = std::mem::take(rest).split_at_mut(len);
    *rest = back;
    front
}

/// Takes a section of `len` bytes, and writes its padding.
pub fn carve_padded<'a>(rest: &mut &'a mut [u8], len: usize) -> &'a mut [u8] {
    let (section, padding) = carve(rest, padded(len)).split_at_mut(len);
    padding.fill(0);
    section
}

/// Copies the first `len` bytes of `from` to the front of `rest`, which then begins after them.
#[inline]
pub fn copy_front(from: &[u8], len: usize, rest: &mut &mut [u8]) {
    /// A copy of fixed size is a few instructions. What it writes too much, the next one replaces.
    const SHORT: usize = 64;
    match (rest.first_chunk_mut::<SHORT>(), from.first_chunk()) {
        (Some(to), Some(from)) if len <= SHORT => *to = *from,
        _ => rest[..len].copy_from_slice(&from[..len]),
    }
    carve(rest, len);
}

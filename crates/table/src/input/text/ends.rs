//! Finds where unquoted values end, by looking at 64 bytes at a time with vector instructions.

use wide::u8x16;

const BLOCK_BYTES: usize = 64;

/// The delimiters and line ends of one text.
pub struct Ends<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    /// The block that was looked at last, with a bit for each of its bytes that ends a value.
    start: usize,
    marks: u64,
}

impl<'a> Ends<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], delimiter: u8, start: usize) -> Self {
        Self { bytes, delimiter, start, marks: marks(&bytes[start..], delimiter) }
    }

    /// The first end at `at` or after it. The text's own end is one.
    #[inline]
    pub fn next_from(&mut self, mut at: usize) -> usize {
        loop {
            if at.wrapping_sub(self.start) >= BLOCK_BYTES {
                *self = Self::new(self.bytes, self.delimiter, at);
            }
            match self.marks >> (at - self.start) {
                0 => at = self.start + BLOCK_BYTES,
                later => return at + later.trailing_zeros() as usize,
            }
        }
    }
}

/// What lies beyond the last byte counts as line ends.
#[inline]
fn marks(bytes: &[u8], delimiter: u8) -> u64 {
    let padded = || std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(b'\n'));
    let block: [u8; BLOCK_BYTES] = bytes.first_chunk().copied().unwrap_or_else(padded);
    block.as_chunks().0.iter().rfold(0, |marks, lanes| {
        let is = |byte| u8x16::new(*lanes).simd_eq(u8x16::splat(byte));
        marks << 16 | u64::from((is(delimiter) | is(b'\n') | is(b'\r')).to_bitmask())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_search_byte_by_byte_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let rarity = random.usize(3..200);
            let mut byte = || b";\n\r".get(random.usize(..rarity)).copied().unwrap_or(b'a');
            let bytes = Vec::from_iter((0..rarity + 120).map(|_| byte()));
            let mut ends = Ends::new(&bytes, b';', 0);
            let mut at = 0;
            while at <= bytes.len() {
                let due = at + bytes[at..].iter().take_while(|byte| **byte == b'a').count();
                assert_eq!(ends.next_from(at), due);
                at = due + [1, 1, 2, 90][random.usize(..4)];
            }
        }
    }
}

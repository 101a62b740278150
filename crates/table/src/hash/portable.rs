//! MurmurHash3 (x86, 32 bits, seed 0) and bucketing, for any CPU.

pub const C1: u32 = 0xcc9e_2d51;
pub const C2: u32 = 0x1b87_3593;
pub const STEP: u32 = 0xe654_6b64;
pub const F1: u32 = 0x85eb_ca6b;
pub const F2: u32 = 0xc2b2_ae35;

fn scramble(word: u32) -> u32 {
    word.wrapping_mul(C1).rotate_left(15).wrapping_mul(C2)
}

#[inline]
pub fn murmur3(bytes: &[u8]) -> u32 {
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(0u32, |hash, word| {
        (hash ^ scramble(u32::from_le_bytes(*word)))
            .rotate_left(13)
            .wrapping_mul(5)
            .wrapping_add(STEP)
    });
    hash ^= scramble(tail.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte)));
    hash ^= bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(F1);
    hash = (hash ^ hash >> 13).wrapping_mul(F2);
    hash ^ hash >> 16
}

pub fn hash_longs(values: &[i64], hashes: &mut [u32]) {
    hashes.iter_mut().zip(values).for_each(|(hash, value)| *hash = murmur3(&value.to_le_bytes()));
}

pub fn bucket(hashes: &mut [u32], partitions: u32) {
    hashes.iter_mut().for_each(|hash| *hash = (*hash & 0x7fff_ffff) % partitions);
}

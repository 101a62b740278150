//! A set of encoded keys, numbered in the order in which they were first added.

use crate::hash::murmur3;

const FREE: u32 = u32::MAX;

/// The keys lie back to back, so that adding one allocates nothing of its own.
#[derive(Default)]
pub struct KeySet {
    bytes: Vec<u8>,
    /// Where each key ends.
    ends: Vec<usize>,
    /// The hash and the number of each key, by open addressing. At most half are taken.
    slots: Vec<(u32, u32)>,
}

impl KeySet {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn key(&self, number: usize) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[number]]
    }

    /// It may double with the next key.
    pub fn memory_bytes(&self) -> usize {
        self.bytes.capacity() + 8 * (self.ends.capacity() + self.slots.len())
    }

    /// Gives the key's number, which is the set's earlier length if the key is new.
    pub fn add(&mut self, key: &[u8]) -> usize {
        if 2 * self.len() >= self.slots.len() {
            self.grow();
        }
        let hash = murmur3(key);
        let place = self.find(hash, |number| self.key(number) == key);
        if self.slots[place].1 == FREE {
            self.slots[place] = (hash, self.len() as u32);
            self.bytes.extend_from_slice(key);
            self.ends.push(self.bytes.len());
        }
        self.slots[place].1 as usize
    }

    /// The slot that has a key, or the free one where it would go.
    fn find(&self, hash: u32, is_same: impl Fn(usize) -> bool) -> usize {
        // By the hash's high bits, since the keys of one partition may share the low ones.
        let mut place = ((u64::from(hash) * self.slots.len() as u64) >> 32) as usize;
        loop {
            let (other, number) = self.slots[place];
            if number == FREE || other == hash && is_same(number as usize) {
                return place;
            }
            place = (place + 1) & (self.slots.len() - 1);
        }
    }

    fn grow(&mut self) {
        let larger = vec![(0, FREE); (2 * self.slots.len()).max(1024)];
        for (hash, number) in std::mem::replace(&mut self.slots, larger) {
            if number != FREE {
                let place = self.find(hash, |_| false);
                self.slots[place] = (hash, number);
            }
        }
    }
}

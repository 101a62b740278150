//! Numbers a column's distinct values in the order that they appear.

/// Values that collide more than this are given another entry, so no input can make a search slow.
const MAX_PROBES: usize = 64;
const FREE: u32 = u32::MAX;
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

pub struct Dictionary {
    /// Entries by open addressing. At most a quarter are taken.
    slots: Vec<u32>,
    shift: u32,
    /// For each entry: a number, a string of up to 7 bytes with its length, or a longer one's hash.
    tags: Vec<u64>,
    /// Where each string ends in `plain`, after a 0.
    ends: Vec<usize>,
    /// The dictionary page.
    pub plain: Vec<u8>,
}

impl Dictionary {
    pub fn new() -> Self {
        Self {
            slots: vec![FREE; 64],
            shift: 58,
            tags: Vec::new(),
            ends: vec![0],
            plain: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.tags.len()
    }

    pub fn memory_bytes(&self) -> usize {
        4 * self.slots.len() + 8 * (self.tags.len() + self.ends.len()) + self.plain.len()
    }

    /// The entries, if they are strings.
    pub fn strings(&self) -> impl Iterator<Item = &[u8]> {
        self.ends.windows(2).map(|ends| &self.plain[ends[0] + 4..ends[1]])
    }

    /// The entry of a number of `N` bytes.
    #[inline]
    pub fn number<const N: usize>(&mut self, value: u64) -> u32 {
        self.find(value, |_| true).unwrap_or_else(|slot| {
            self.plain.extend_from_slice(&value.to_le_bytes()[..N]);
            self.add(slot, value)
        })
    }

    /// The entry of the first `len` bytes of `text`. More may follow, which makes loads cheaper.
    #[inline]
    pub fn string(&mut self, text: &[u8], len: usize) -> u32 {
        let value = &text[..len];
        let (found, tag);
        if len < 8 {
            tag = word(text) & !(u64::MAX << (8 * len)) | (len as u64) << 56;
            found = self.find(tag, |_| true);
        } else {
            let words = value.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(GOLDEN).rotate_left(29);
            tag = words.fold(mix(len as u64, word(&value[len - 8..])), mix) | 1 << 63;
            found = self.find(tag, |entry| {
                self.plain[self.ends[entry] + 4..self.ends[entry + 1]] == *value
            });
        }
        found.unwrap_or_else(|slot| {
            self.plain.extend_from_slice(&(len as u32).to_le_bytes());
            self.plain.extend_from_slice(value);
            self.ends.push(self.plain.len());
            self.add(slot, tag)
        })
    }

    /// The entry, or the slot for a new one.
    #[inline]
    fn find(&self, tag: u64, confirm: impl Fn(usize) -> bool) -> Result<u32, usize> {
        let mut slot = (tag.wrapping_mul(GOLDEN) >> self.shift) as usize;
        for _ in 0..MAX_PROBES {
            let entry = self.slots[slot];
            match self.tags.get(entry as usize) {
                None => break,
                Some(other) if *other == tag && confirm(entry as usize) => return Ok(entry),
                Some(_) => slot = (slot + 1) & (self.slots.len() - 1),
            }
        }
        Err(slot)
    }

    #[cold]
    fn add(&mut self, slot: usize, tag: u64) -> u32 {
        let entry = self.tags.len() as u32;
        self.slots[slot] = entry;
        self.tags.push(tag);
        if 4 * self.tags.len() > self.slots.len() {
            (self.slots, self.shift) = (vec![FREE; 2 * self.slots.len()], self.shift - 1);
            for entry in 0..self.tags.len() {
                if let Err(slot) = self.find(self.tags[entry], |_| false) {
                    self.slots[slot] = entry as u32;
                }
            }
        }
        entry
    }
}

/// The first 8 bytes, little-endian, with zeros for those that are missing.
#[inline]
pub fn word(bytes: &[u8]) -> u64 {
    let padded = || std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0));
    u64::from_le_bytes(bytes.first_chunk().copied().unwrap_or_else(padded))
}

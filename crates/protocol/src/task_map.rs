//! A map by task that keeps neighbours together.
//!
//! Tasks with near ids are mostly handled together. Spread at random over a table of a million,
//! each would cost a miss of the cache and of the page table.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::TaskId;

/// A map by task.
pub type TaskMap<V> = HashMap<TaskId, V, BuildHasherDefault<Neighbourly>>;

/// Hashes runs of 16 ids to consecutive places, and spreads the runs.
#[derive(Default)]
pub struct Neighbourly(u64);

impl Hasher for Neighbourly {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |id, byte| id << 8 | u64::from(*byte));
    }

    fn write_u32(&mut self, id: u32) {
        self.0 = id.into();
    }

    fn finish(&self) -> u64 {
        let mix = |value: u64| value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // The table takes its place from the low bits, and its tag from the top seven.
        (mix(self.0) & 0x7f << 57) | (mix(self.0 >> 4) >> 32 << 4) | (self.0 & 15)
    }
}

//! The random order: each row gets a *rank* from the seed and its position, and rows go by their ranks.
//!
//! Users repeat an order by its seed, so the function never changes. `docs/jobs.md` states it.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::limits::MAX_EVENLY_DEALT_ROWS;

/// SplitMix64's step.
const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's output function, which gives no two numbers the same result.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// No two positions have the same rank. Without the second `mix`, two seeds would give one sequence
/// from different starts.
pub fn random_rank(seed: u64, position: u64) -> u64 {
    let key = mix(seed.wrapping_add(GAMMA));
    mix(mix(key.wrapping_add(position.wrapping_mul(GAMMA))) ^ key)
}

/// Gives each partition a range of the ranks.
#[derive(Clone, Serialize, Deserialize)]
pub struct RandomPartitioner {
    /// All rows, if they are so few that chance would make parts uneven.
    few_rows: Option<u64>,
    /// For those, the ranks at which the second and each later partition begin.
    #[serde(skip)]
    bounds: OnceLock<Vec<u64>>,
}

impl RandomPartitioner {
    /// `rows` is known if every position below it has a row.
    pub fn new(rows: Option<u64>) -> Self {
        let few_rows = rows.filter(|rows| (1..=MAX_EVENLY_DEALT_ROWS).contains(rows));
        Self { few_rows, bounds: OnceLock::new() }
    }

    pub fn partitions_of(&self, ranks: &[u64], seed: u64, partitions: u32) -> Vec<u32> {
        let Some(rows) = self.few_rows.filter(|_| partitions > 1) else {
            let share = |rank: &u64| ((u128::from(*rank) * u128::from(partitions)) >> 64) as u32;
            return ranks.iter().map(share).collect();
        };
        let bounds = self.bounds.get_or_init(|| {
            let mut all = Vec::from_iter((0..rows).map(|position| random_rank(seed, position)));
            all.sort_unstable();
            let partitions = u64::from(partitions);
            (1..partitions).map(|partition| all[(partition * rows / partitions) as usize]).collect()
        });
        ranks.iter().map(|rank| bounds.partition_point(|bound| bound <= rank) as u32).collect()
    }
}

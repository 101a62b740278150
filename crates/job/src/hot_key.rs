//! Names the key that makes a job skewed, from a sample of its input.

use std::fmt;

use overhand_process::format_bytes;
use overhand_table::{Planned, for_samples};
use serde::{Deserialize, Serialize};

/// A key is hot from this share of all rows.
const HOT_SHARE: f64 = 0.1;
/// And only if its part is this many times the mean: with few parts, every key has a large share.
const HOT_OVER_MEAN: f64 = 1.5;
/// A key's values are cut to this many characters in a message.
const SHOWN_CHARS: usize = 60;

/// A key that has so many of the rows that its part is far larger than the others.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HotKey {
    /// Its value in each key column, as text, with `None` for null.
    pub values: Vec<Option<String>>,
    /// An estimate of its share of the rows, from 0 to 1.
    pub share: f64,
    /// An estimate of their decoded size.
    pub bytes: u64,
}

impl HotKey {
    /// The hot key of a job that has written so many `rows`. Only a job whose parts are uneven reads a sample.
    pub(crate) fn of_parts(planned: &Planned, rows: u64, largest_part_rows: u64) -> Option<Self> {
        let least_share = HOT_SHARE.max(HOT_OVER_MEAN / f64::from(planned.plan.partitions()));
        if (largest_part_rows as f64) < least_share * rows as f64 {
            return None;
        }
        Self::sample(planned).filter(|key| key.share >= least_share)
    }

    /// Reads a sample of the keys. `None` if no key is hot, or the job does not partition by hash.
    pub(crate) fn sample(planned: &Planned) -> Option<Self> {
        if !planned.plan.is_hashed() {
            return None;
        }
        let all_bytes = planned.bytes[0].saturating_add(planned.bytes[1]);
        let skew = planned.skew(&for_samples()).ok()?;
        let share = skew.top_key_share;
        let bytes = (share * all_bytes as f64) as u64;
        (share >= HOT_SHARE).then_some(Self { values: skew.top_key, share, bytes })
    }
}

/// Such as `("a", null)`.
pub fn key_in_words(values: &[Option<String>]) -> String {
    let values = values.iter().map(|value| match value {
        Some(text) => format!("{:?}", String::from_iter(text.chars().take(SHOWN_CHARS))),
        None => "null".to_owned(),
    });
    format!("({})", Vec::from_iter(values).join(", "))
}

/// Such as `the key ("a", null) has about 95% of the rows, 1.2 GiB`.
impl fmt::Display for HotKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (percent, bytes) = (100.0 * self.share, format_bytes(self.bytes));
        write!(
            f,
            "the key {} has about {percent:.0}% of the rows, {bytes}",
            key_in_words(&self.values)
        )
    }
}

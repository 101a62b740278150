//! Counts UCX's repeated warnings. A fault on a busy path can give thousands in a second.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A warning that has not come for this long is news again.
const QUIET: Duration = Duration::from_secs(60);

/// The address of a file's name in UCX, and a line. Repeats differ in pointers and sizes, so they
/// are known by where they come from, which also bounds how many kinds there are.
pub type Source = (usize, u32);

/// How often each warning has come in a row, and when last.
pub struct Repeats(BTreeMap<Source, (u64, Instant)>);

impl Repeats {
    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// What to log: the first warning of a kind, then its count at every power of ten.
    pub fn line_for(&mut self, source: Source, text: &str, now: Instant) -> Option<String> {
        let (count, last) = self.0.entry(source).or_insert((0, now));
        *count = if now - *last < QUIET { *count + 1 } else { 1 };
        *last = now;
        match *count {
            1 => Some(text.to_owned()),
            count if count == 10u64.pow(count.ilog10()) => Some(format!("{text} ({count} times)")),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_hides_nothing_else() {
        let (mut repeats, now) = (Repeats::new(), Instant::now());
        let flood = (0..999).filter_map(|n| repeats.line_for((1, 1), &format!("at {n}"), now));
        assert_eq!(Vec::from_iter(flood), ["at 0", "at 9 (10 times)", "at 99 (100 times)"]);
        assert_eq!(repeats.line_for((1, 2), "other", now).unwrap(), "other");
        assert_eq!(repeats.line_for((1, 1), "later", now + QUIET).unwrap(), "later");
    }
}

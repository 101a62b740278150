//! Estimates the rows of a merge from a sample of each side's keys, to warn of one that blows up.
//!
//! A sample is runs of consecutive rows, since that is all that can be read quickly. Such runs mislead
//! where keys are sorted: two sides that start with the same keys would seem to match everywhere. So
//! each sample is cut into *windows*, and only what most pairs of windows agree on is scaled up.

use std::sync::Arc;

use arrow_array::ArrayRef;
use serde::Serialize;

use super::planner::Planned;
use crate::hash::digest;
use crate::limits::{BLOW_UP_FACTOR, BLOW_UP_ROWS, ESTIMATE_BATCH_BYTES, ESTIMATE_ROWS};
use crate::operator::Operator;
use crate::{Piece, Result, Workspace, preview};

const WINDOWS: usize = 8;
/// A side with more pieces is never read whole, however few its rows.
const MAX_WHOLE_PIECES: usize = 64;

/// What a merge is expected to give.
#[doc(hidden)]
#[derive(Debug, Serialize)]
pub struct MergeEstimate {
    pub rows: u64,
    /// Whether that is far more than the inputs have.
    pub blows_up: bool,
    /// If so, the values of the key that gives most rows in the sample.
    pub top_key: Vec<Option<String>>,
}

/// Some of one side's keys.
struct Sample {
    /// Each key's digest, with its window in the lowest bits, in order. Keys with a null are left out.
    entries: Vec<u64>,
    /// With those.
    rows_read: u64,
    /// Of the whole side.
    rows: u64,
}

impl Sample {
    /// Takes the digests in the order of their rows.
    fn new(mut entries: Vec<u64>, rows_read: u64, rows: u64) -> Self {
        let len = entries.len();
        for (place, entry) in entries.iter_mut().enumerate() {
            *entry = key_of(*entry) + (place * WINDOWS / len) as u64;
        }
        entries.sort_unstable();
        Self { entries, rows_read, rows }
    }

    fn is_whole(&self) -> bool {
        self.rows_read >= self.rows
    }

    /// The rows that each sampled one stands for.
    fn weight(&self) -> f64 {
        (self.rows as f64 / self.rows_read.max(1) as f64).max(1.0)
    }

    /// Each key, with its rows in each window. A side that was read whole has one window.
    fn keys(&self) -> impl Iterator<Item = (u64, [f64; WINDOWS])> {
        self.entries.chunk_by(|a, b| key_of(*a) == key_of(*b)).map(|entries| {
            let mut counts = [0.0; WINDOWS];
            for entry in entries {
                counts[if self.is_whole() { 0 } else { *entry as usize % WINDOWS }] += 1.0;
            }
            (key_of(entries[0]), counts)
        })
    }

    /// How many rows of the sample share a row's key, on average.
    fn repeats(&self) -> f64 {
        let squares: f64 = self.keys().map(|(_, counts)| counts.iter().sum::<f64>().powi(2)).sum();
        squares / self.entries.len().max(1) as f64
    }
}

fn key_of(entry: u64) -> u64 {
    entry - entry % WINDOWS as u64
}

/// The pairs of rows with equal keys in the whole sides, and the key that has most in the samples.
fn matches([left, right]: &[Sample; 2]) -> (f64, Option<u64>) {
    let mut by_windows = [0.0; WINDOWS * WINDOWS];
    let mut matched_rows = [0.0; 2];
    let mut top = (0.0, None);
    let mut right_keys = right.keys().peekable();
    for (key, in_left) in left.keys() {
        while right_keys.next_if(|(other, _)| *other < key).is_some() {}
        let Some((_, in_right)) = right_keys.next_if(|(other, _)| *other == key) else { continue };
        for (pair, pairs) in by_windows.iter_mut().enumerate() {
            *pairs += in_left[pair / WINDOWS] * in_right[pair % WINDOWS];
        }
        let rows = [in_left, in_right].map(|counts| counts.iter().sum::<f64>());
        matched_rows = [matched_rows[0] + rows[0], matched_rows[1] + rows[1]];
        if rows[0] * rows[1] > top.0 {
            top = (rows[0] * rows[1], Some(key));
        }
    }
    let seen: f64 = by_windows.iter().sum();
    if seen == 0.0 || left.is_whole() && right.is_whole() {
        return (seen, top.1);
    }
    // Where both sides are sorted, the windows that meet lie on one path through the pairs.
    let (pairs, on_path) = if left.is_whole() || right.is_whole() {
        (WINDOWS, 1)
    } else {
        (WINDOWS * WINDOWS, 2 * WINDOWS - 1)
    };
    by_windows.sort_by(|a, b| b.total_cmp(a));
    let agreed = by_windows[on_path..pairs].iter().sum::<f64>() / (pairs - on_path) as f64;
    let if_scattered = agreed * pairs as f64 * left.weight() * right.weight();
    // There a key's rows lie together, so a sample shows how many partners a row has.
    let rows_of = |own: &Sample, other: &Sample, own_matched: f64| {
        own.entries.len() as f64 * own.weight() * other.repeats().min(seen / own_matched)
    };
    let if_sorted =
        rows_of(left, right, matched_rows[0]).min(rows_of(right, left, matched_rows[1]));
    (seen.max(if_scattered).max(if_sorted), top.1)
}

impl Planned {
    /// `None` unless it is a merge that pairs rows.
    #[doc(hidden)]
    pub fn estimate_merge(&self, workspace: &Arc<dyn Workspace>) -> Result<Option<MergeEstimate>> {
        let Operator::Join(columns) = &self.plan.stage.operator else { return Ok(None) };
        if columns.how.only_filters() {
            return Ok(None);
        }
        let kept = (0..2).filter(|side| columns.how.keeps(*side)).map(|side| self.rows[side]).max();
        let limit = BLOW_UP_FACTOR.saturating_mul(self.rows[0].saturating_add(self.rows[1]));
        let mut estimate = MergeEstimate { rows: 0, blows_up: false, top_key: Vec::new() };
        // The first sample is small, since every merge pays for it. A suspicion is worth a larger one.
        for budget in ESTIMATE_ROWS {
            let samples = [self.sample(0, budget, workspace)?, self.sample(1, budget, workspace)?];
            let (pairs, top) = matches(&samples);
            estimate.rows = (pairs as u64).max(kept.unwrap_or(0));
            estimate.blows_up = estimate.rows > limit && estimate.rows >= BLOW_UP_ROWS;
            estimate.top_key = match top.filter(|_| estimate.blows_up) {
                Some(key) => self.values_of(key, budget, workspace)?,
                None => return Ok(Some(estimate)),
            };
        }
        Ok(Some(estimate))
    }

    /// Gives `take` the keys of about `budget` rows of a side, from the starts of evenly spaced pieces,
    /// with each one's digest unless it has a null.
    fn read_sample(
        &self,
        side: usize,
        budget: u64,
        workspace: &Arc<dyn Workspace>,
        mut take: impl FnMut(&[ArrayRef], Vec<Option<u64>>) -> Result<()>,
    ) -> Result<()> {
        let stage = &self.plan.stage;
        let (left, right) = self.pieces.split_at(stage.side(0)?.pieces as usize);
        let pieces: &[Piece] = [left, right][side];
        let is_whole = self.rows[side] <= budget && pieces.len() <= MAX_WHOLE_PIECES;
        let count = if is_whole { pieces.len() } else { pieces.len().min(WINDOWS) };
        let sampled = (0..count).map(|place| &pieces[place * pieces.len() / count]);
        let (source, keys) = (stage.side(side)?.source.files()?, stage.side(side)?.key_schema()?);
        let workspace = source.with_starts(workspace.clone(), sampled.clone(), keys);
        for piece in sampled {
            let mut wanted = (if is_whole { budget } else { budget / count as u64 }) as usize;
            let mut batches =
                stage.side(side)?.read_keys(piece, ESTIMATE_BATCH_BYTES, workspace.clone())?;
            while wanted > 0
                && let Some(batch) = batches.next_batch()?
            {
                let batch = batch.slice(0, wanted.min(batch.num_rows()));
                wanted -= batch.num_rows();
                let keys = stage.keys.extract_all(&batch)?;
                let nulls = Vec::from_iter(keys.iter().filter_map(|key| key.logical_nulls()));
                let encoded = stage.keys.encode(&keys)?;
                let digests = encoded.iter().enumerate().map(|(row, key)| {
                    nulls.iter().all(|nulls| nulls.is_valid(row)).then(|| digest(key.as_ref()))
                });
                take(&keys, digests.collect())?;
            }
        }
        Ok(())
    }

    fn sample(&self, side: usize, budget: u64, workspace: &Arc<dyn Workspace>) -> Result<Sample> {
        let mut entries = Vec::new();
        let mut rows_read = 0;
        self.read_sample(side, budget, workspace, |_, digests| {
            rows_read += digests.len() as u64;
            entries.extend(digests.into_iter().flatten());
            Ok(())
        })?;
        Ok(Sample::new(entries, rows_read, self.rows[side]))
    }

    /// Finds a key of the left side's sample again, as text.
    fn values_of(
        &self,
        key: u64,
        budget: u64,
        workspace: &Arc<dyn Workspace>,
    ) -> Result<Vec<Option<String>>> {
        let mut values = Vec::new();
        self.read_sample(0, budget, workspace, |keys, digests| {
            if values.is_empty()
                && let Some(row) = digests.iter().position(|digest| digest.map(key_of) == Some(key))
            {
                values = preview::key_text(keys, row)?;
            }
            Ok(())
        })?;
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: u64 = 6_000_000;

    /// A sample of a side whose row has `key(row)`, as from eight pieces.
    fn sample(rows: u64, key: impl Fn(u64) -> u64) -> Sample {
        let window = (ESTIMATE_ROWS[0].min(rows)) / WINDOWS as u64;
        let starts = (0..WINDOWS as u64).map(|piece| piece * rows / WINDOWS as u64);
        let read = starts.flat_map(|start| start..start + window);
        let entries = Vec::from_iter(read.map(|row| digest(&key(row))));
        Sample::new(entries.clone(), entries.len() as u64, rows)
    }

    fn scattered(seed: u64, keys: u64) -> impl Fn(u64) -> u64 {
        move |row| digest(&(seed, row)) % keys
    }

    #[test]
    fn the_estimate_is_of_the_right_order_whether_keys_are_scattered_or_sorted() {
        let all = ROWS as f64;
        let hot = |seed| move |row| if scattered(seed, 10)(row) == 0 { 0 } else { 1 + row };
        let cases = [
            (
                "few keys",
                sample(ROWS, scattered(1, 500)),
                sample(ROWS, scattered(2, 500)),
                all * all / 500.0,
            ),
            (
                "many keys",
                sample(ROWS, scattered(1, 100_000)),
                sample(ROWS, scattered(2, 100_000)),
                all * 60.0,
            ),
            ("one hot key", sample(ROWS, hot(1)), sample(ROWS, hot(2)), all * all / 100.0),
            ("sorted, four to one", sample(ROWS, |row| row / 4), sample(ROWS / 4, |row| row), all),
            ("sorted, with itself", sample(ROWS, |row| row), sample(ROWS, |row| row), all),
            (
                "sorted, few keys",
                sample(ROWS, |row| row / 1000),
                sample(ROWS, |row| row / 1000),
                all * 1000.0,
            ),
            ("a small table", sample(ROWS, scattered(1, 800)), sample(800, |row| row), all),
            ("hot on one side", sample(ROWS, hot(1)), sample(ROWS, |row| row), all),
            ("two small tables", sample(800, |row| row % 2), sample(80, |_| 0), 32_000.0),
        ];
        for (name, left, right, due) in cases {
            let (estimate, _) = matches(&[left, right]);
            assert!((due / 2.0..due * 2.0).contains(&estimate), "{name}: {estimate} for {due}");
        }
        assert_eq!(matches(&[sample(ROWS, |_| 1), sample(ROWS, |_| 2)]), (0.0, None));
    }
}

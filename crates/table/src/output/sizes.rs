//! Files of about one size: when a writer ends one, and which must be cut anew.
//!
//! Nobody knows the size of rows before they are encoded. So each task ends its files as they fill, and
//! spreads what it expects to be left over among them. Where that leaves a file too far from the size,
//! a *recut* writes it again with enough of its neighbours to come out even.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::files::WrittenFile;
use super::layout::Series;
use super::part::PartWriter;
use crate::Result;

/// How far a file may be from the size, as a share of that.
const TOLERANCE: f64 = 0.15;
/// A writer stays within this, since its measure is not exact.
const WRITERS_TOLERANCE: f64 = 0.13;
/// And it aims within this, since it adds rows in steps.
const AIM_TOLERANCE: f64 = 0.10;
/// A recut takes neighbours until even files would be within this, since rows change size a little.
const RECUT_TOLERANCE: f64 = 0.07;
/// A file that is larger than the size by this share has a row or a key that no cut would make fit.
const HOPELESS: f64 = 1.0;
/// A file that has this share of its aim is not worth another row group.
const NEARLY_FULL: f64 = 0.98;

/// Consecutive files of one series that a task writes again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Recut {
    /// Their places among the result's files.
    pub files: Range<usize>,
    pub series: Series,
    bytes: u64,
    estimated_bytes: u64,
}

/// How many files of about `size` these bytes make, and how far those are from it if they are even.
fn evenly(bytes: f64, size: f64) -> (f64, f64) {
    let files = (bytes / size).round().max(1.0);
    (files, (bytes / files / size - 1.0).abs())
}

fn is_last(files: &[WrittenFile], place: usize) -> bool {
    files.get(place + 1).is_none_or(|next| next.series != files[place].series)
}

/// Whether a file is too far from the size. The last of a series may be smaller.
pub fn is_misfit(files: &[WrittenFile], place: usize, file_bytes: u64) -> bool {
    let share = files[place].bytes as f64 / file_bytes as f64;
    share > 1.0 + TOLERANCE || share < 1.0 - TOLERANCE && !is_last(files, place)
}

/// The recuts that files in the order of their series need.
pub fn recuts(files: &[WrittenFile], file_bytes: u64) -> Vec<Recut> {
    let mut recuts = Vec::new();
    let mut open = None::<Recut>;
    for (place, file) in files.iter().enumerate() {
        // A file that its writer knew to be too large could not have ended earlier.
        let is_beyond_help =
            file.bytes.min(file.estimated_bytes) as f64 > (1.0 + HOPELESS) * file_bytes as f64;
        if is_beyond_help {
            recuts.extend(open.take().filter(|recut| recut.files.len() > 1));
            continue;
        }
        if open.is_none() && !is_misfit(files, place, file_bytes) {
            continue;
        }
        let recut = open.get_or_insert_with(|| Recut {
            files: place..place,
            series: file.series.clone(),
            bytes: 0,
            estimated_bytes: 0,
        });
        recut.files.end += 1;
        recut.bytes += file.bytes;
        recut.estimated_bytes += file.estimated_bytes;
        if is_last(files, place)
            || evenly(recut.bytes as f64, file_bytes as f64).1 <= RECUT_TOLERANCE
        {
            recuts.extend(open.take());
        }
    }
    recuts
}

/// Decides where the files of one series end.
pub struct Gauge {
    size: f64,
    /// Real bytes over estimated ones, as far as an earlier try has shown.
    scale: f64,
    /// What all the files will have, as far as that is known.
    all_bytes: Option<f64>,
    all_rows: Option<u64>,
    /// What the files that have ended have.
    ended_bytes: f64,
    ended_rows: u64,
}

impl Gauge {
    pub fn new(file_bytes: u64, all_rows: Option<u64>, recut: Option<&Recut>) -> Self {
        Self {
            size: file_bytes as f64,
            scale: recut
                .map_or(1.0, |recut| recut.bytes as f64 / recut.estimated_bytes.max(1) as f64),
            all_bytes: recut.map(|recut| recut.bytes as f64),
            all_rows,
            ended_bytes: 0.0,
            ended_rows: 0,
        }
    }

    fn measure(&self, file: &PartWriter) -> f64 {
        file.estimated_bytes() as f64 * self.scale
    }

    /// The size at which the open file should end.
    fn aim(&self, file: &PartWriter) -> f64 {
        let so_far = self.ended_bytes + self.measure(file);
        let by_rows = |all| so_far * all as f64 / (self.ended_rows + file.rows()).max(1) as f64;
        let Some(all) = self.all_bytes.or(self.all_rows.map(by_rows)) else { return self.size };
        let left = all - self.ended_bytes;
        match evenly(left, self.size) {
            (_, distance) if distance > AIM_TOLERANCE => self.size,
            (1.0, _) => self.size * (1.0 + WRITERS_TOLERANCE),
            (files, _) => left / files,
        }
    }

    /// Whether a file should end before rows that have `next_bytes` as they are decoded.
    pub fn is_full(&self, file: &mut PartWriter, next_bytes: usize) -> Result<bool> {
        let has_reached = |file: &PartWriter, share: f64| {
            let bytes = self.measure(file);
            let is_enough = bytes >= self.size * (1.0 - WRITERS_TOLERANCE);
            let may_overflow = bytes + next_bytes as f64 > self.size * (1.0 + WRITERS_TOLERANCE);
            bytes >= share * self.aim(file) || is_enough && may_overflow
        };
        if file.rows() == 0 || !has_reached(file, 1.0) {
            return Ok(false);
        }
        // The estimate of an open row group is too high.
        file.end_row_group()?;
        Ok(has_reached(file, NEARLY_FULL))
    }

    pub fn on_file_ended(&mut self, file: &PartWriter) {
        self.ended_bytes += self.measure(file);
        self.ended_rows += file.rows();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misfit_is_recut_with_as_few_neighbours_as_make_even_files() {
        let file = |(folder, bytes): (&str, u64)| WrittenFile {
            series: Series { folder: folder.to_owned(), partition: None },
            bytes,
            ..WrittenFile::default()
        };
        let first = [100, 20, 100, 100, 100, 100, 50, 52, 100, 9].map(|bytes| ("a", bytes));
        let second = [100, 30, 100].map(|bytes| ("b", bytes));
        let files = Vec::from_iter(first.into_iter().chain(second).map(file));
        let found = Vec::from_iter(recuts(&files, 100).into_iter().map(|recut| recut.files));
        assert_eq!(found, [1..5, 6..8, 11..13]);
    }
}

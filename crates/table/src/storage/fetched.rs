//! Ranges of a remote file that have been copied to this machine, so that its reader need not wait.

use std::any::Any;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::interface::OpenFile;
use super::reader::FileReader;
use crate::limits::{JOINED_GAP_BYTES, MAX_FETCHED_HEADS_BYTES, REQUEST_BYTES};

/// The requests for some ranges of a file, in order. Ranges that lie close together share one.
pub struct Requests(Vec<Range<u64>>);

impl Requests {
    /// What lies beyond the file's `len` is left out.
    pub fn new(ranges: impl IntoIterator<Item = Range<u64>>, len: u64) -> Self {
        let mut ranges = Vec::from_iter(ranges.into_iter().map(|own| own.start..own.end.min(len)));
        ranges.retain(|range| range.start < range.end);
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let is_close = later.start <= earlier.end + JOINED_GAP_BYTES;
            if is_close {
                earlier.end = earlier.end.max(later.end);
            }
            is_close
        });
        let cut = |range: Range<u64>| {
            let starts = range.clone().step_by(REQUEST_BYTES as usize);
            starts.map(move |start| start..range.end.min(start + REQUEST_BYTES))
        };
        Self(ranges.into_iter().flat_map(cut).collect())
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }
}

/// A file that is read from its copies where it has any.
pub struct Fetched {
    whole: FileReader,
    /// In order, each with where it starts.
    copies: Vec<(u64, FileReader)>,
    /// What must live as long as they do, such as the room that they take.
    _held: Box<dyn Any + Send + Sync>,
}

impl Fetched {
    /// Takes a copy for each of the `requests`.
    pub fn over(
        whole: &FileReader,
        requests: &Requests,
        copies: Vec<FileReader>,
        held: impl Any + Send + Sync,
    ) -> FileReader {
        let copies = requests.0.iter().map(|range| range.start).zip(copies).collect();
        FileReader::new(
            Arc::new(Self { whole: whole.clone(), copies, _held: Box::new(held) }),
            whole.len(),
        )
    }

    /// Waits until all is in memory.
    pub fn in_memory(
        whole: &FileReader,
        requests: &Requests,
        held: impl Any + Send + Sync,
    ) -> io::Result<FileReader> {
        let copies =
            whole.fetch(&requests.0, u64::MAX).map(|bytes| bytes.map(FileReader::in_memory));
        Ok(Self::over(whole, requests, copies.collect::<io::Result<_>>()?, held))
    }

    /// For a reader that is about to make many small reads, such as of headers. It gets those at once,
    /// or the first few megabytes of them. A local file stays as it is, and its `ranges` are not asked for.
    pub fn heads<Ranges: IntoIterator<Item = Range<u64>>>(
        file: &FileReader,
        ranges: impl FnOnce() -> Ranges,
    ) -> FileReader {
        if !file.is_remote() {
            return file.clone();
        }
        let mut requests = Requests::new(ranges(), file.len());
        let mut bytes = 0;
        requests.0.retain(|range| {
            bytes += range.end - range.start;
            bytes <= MAX_FETCHED_HEADS_BYTES
        });
        // The reader will meet any fault itself, and has the words for it.
        Self::in_memory(file, &requests, ()).unwrap_or_else(|_| file.clone())
    }
}

impl OpenFile for Fetched {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        let earlier = &self.copies[..self.copies.partition_point(|(start, _)| *start <= offset)];
        match earlier.last().filter(|(start, copy)| offset - start < copy.len()) {
            Some((start, copy)) => io::Read::read(&mut copy.at(offset - start), into),
            None => io::Read::read(&mut self.whole.at(offset), into),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn close_ranges_share_a_request_and_long_ones_are_cut() {
        let far = 10 * REQUEST_BYTES;
        let ranges = [far..u64::MAX, 20..30, 0..10, 25..28, 2 * far..3 * far];
        let requests = Requests::new(ranges, far + REQUEST_BYTES + 1);
        let last = far + REQUEST_BYTES;
        assert_eq!(requests.ranges(), [0..30, far..last, last..last + 1]);
    }
}

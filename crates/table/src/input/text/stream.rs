//! Gives a text file in chunks of whole rows, whatever its compression and encoding.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;

use super::dialect::Dialect;
use super::json::AsLines;
use super::lines::{has_no_value, lines_of};
use super::unpack::{Stream, unpacked};
use super::{TextLayout, encoding};
use crate::limits::{MAX_ROW_BYTES, TEXT_CHUNK_BYTES};
use crate::storage::StoredFile;

/// The end of a span that reaches to the end of its file.
pub const TO_THE_END: u64 = u64::MAX;

/// Some bytes of a file. `span` counts them after decompression, and after decoding unless the
/// encoding is simple.
pub fn bytes(file: &StoredFile, layout: &TextLayout, span: Range<u64>) -> io::Result<Stream> {
    let mut source: Stream;
    if layout.is_seekable() {
        source = Box::new(file.try_open()?.at(span.start));
    } else {
        source = unpacked(file, layout.codec)?;
        if !encoding::is_simple(layout.encoding()) {
            source = encoding::as_utf8(source, layout.encoding());
        }
        pass_over(&mut source, span.start)?;
    }
    Ok(Box::new(source.take(span.end.saturating_sub(span.start))))
}

pub fn pass_over(source: &mut Stream, len: u64) -> io::Result<u64> {
    io::copy(&mut source.take(len), &mut io::sink())
}

/// Leaves out the bad rows that the planner found.
struct Without {
    source: Stream,
    offset: u64,
    gaps: VecDeque<Range<u64>>,
    /// The last byte that was given out.
    last: Option<u8>,
}

impl Read for Without {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(gap) = self.gaps.front().filter(|gap| gap.start <= self.offset) {
            self.offset += pass_over(&mut self.source, gap.end.saturating_sub(self.offset))?;
            self.gaps.pop_front();
            // Or a line feed after the gap would join the return before it, and one line be lost.
            if self.last == Some(b'\r') {
                self.last = None;
                return (&b"\n"[..]).read(into);
            }
        }
        let room = self.gaps.front().map_or(u64::MAX, |gap| gap.start - self.offset);
        let len = (&mut self.source).take(room).read(into)?;
        self.offset += len as u64;
        self.last = into[..len].last().copied();
        Ok(len)
    }
}

/// Where a file's last `lines` start. Lines with no value at its very end do not count.
pub fn footer_start(mut chunks: Chunks, lines: u64) -> io::Result<u64> {
    let mut starts = VecDeque::new();
    let mut offset = chunks.offset;
    let mut start = offset;
    while let Some(chunk) = chunks.next(None)? {
        for line in lines_of(&chunk) {
            starts.push_back(offset);
            if starts.len() as u64 > lines {
                starts.pop_front();
            }
            offset += line.len() as u64;
            if !has_no_value(line) {
                start = starts.front().copied().unwrap_or(offset);
            }
        }
    }
    Ok(start)
}

pub struct Chunks {
    source: Stream,
    buffer: Vec<u8>,
    ended: bool,
    most_row_bytes: usize,
    /// The bytes that have been given out, and those before the start.
    pub offset: u64,
}

impl Chunks {
    /// Opens the [`bytes`] of `span`, without those of the `gaps`, which are in order.
    pub fn open(
        file: &StoredFile,
        layout: &TextLayout,
        span: Range<u64>,
        gaps: &[Range<u64>],
    ) -> io::Result<Self> {
        let (mut source, offset) = (bytes(file, layout, span.clone())?, span.start);
        if layout.is_document {
            source = Box::new(AsLines::new(source, span.end == TO_THE_END));
        }
        if !gaps.is_empty() {
            let gaps = gaps.iter().cloned().collect();
            source = Box::new(Without { source, offset, gaps, last: None });
        }
        Ok(Self { source, buffer: Vec::new(), ended: false, most_row_bytes: MAX_ROW_BYTES, offset })
    }

    /// For a worker that has not reserved memory for long rows: it fails at one that outgrows a chunk.
    pub fn of_short_rows(self) -> Self {
        Self { most_row_bytes: TEXT_CHUNK_BYTES, ..self }
    }

    fn fill(&mut self, len: usize) -> io::Result<()> {
        if let Some(more) = len.checked_sub(self.buffer.len()).filter(|_| !self.ended) {
            self.buffer.reserve(more);
            self.ended = (&mut self.source).take(more as u64).read_to_end(&mut self.buffer)? < more;
        }
        Ok(())
    }

    /// The next whole rows, by the quotes of a `dialect`, without taking them. Only the end is empty.
    pub fn peek(&mut self, dialect: Option<&Dialect>) -> io::Result<&[u8]> {
        let mut len = TEXT_CHUNK_BYTES;
        loop {
            self.fill(len)?;
            if self.ended {
                return Ok(&self.buffer);
            }
            // The last byte may be the first of a line's two endings.
            let bytes =
                &self.buffer[..self.buffer.len() - usize::from(self.buffer.ends_with(b"\r"))];
            let end = match dialect {
                Some(dialect) => dialect.last_row_end(bytes),
                None => memchr::memrchr2(b'\n', b'\r', bytes).map(|end| end + 1),
            };
            match end {
                Some(end) => return Ok(&self.buffer[..end]),
                None if len >= self.most_row_bytes => {
                    let mib = self.most_row_bytes >> 20;
                    return Err(io::Error::other(format!(
                        "a row is longer than the limit of {mib} MiB, or a quote is never closed"
                    )));
                }
                None => len *= 2,
            }
        }
    }

    pub fn take(&mut self, len: usize) -> Vec<u8> {
        self.offset += len as u64;
        let rest = self.buffer.split_off(len.min(self.buffer.len()));
        std::mem::replace(&mut self.buffer, rest)
    }

    pub fn next(&mut self, dialect: Option<&Dialect>) -> io::Result<Option<Vec<u8>>> {
        let len = self.peek(dialect)?.len();
        Ok((len > 0).then(|| self.take(len)))
    }

    /// Passes over some lines, whatever they hold.
    pub fn skip_lines(&mut self, mut lines: u64) -> io::Result<()> {
        while lines > 0
            && let rest @ [_, ..] = self.peek(None)?
        {
            let mut len = 0;
            for line in lines_of(rest).take(lines.try_into().unwrap_or(usize::MAX)) {
                len += line.len();
                lines -= 1;
            }
            self.take(len);
        }
        Ok(())
    }

    /// Whether all that is left has been read in.
    pub fn has_ended(&self) -> bool {
        self.ended
    }
}

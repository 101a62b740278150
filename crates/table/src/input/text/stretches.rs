//! Cuts a large text file into *stretches* that workers read side by side, from a small sample of it.
//!
//! A cut is at the start of a line, after which some rows can be read. That line may yet lie inside a
//! quoted value. But then the stretch before it ends in an open quote, which is a fault. So if no
//! stretch has a fault, each has started with a row.

use std::io::Read;
use std::ops::Range;

use encoding_rs::UTF_8;

use super::findings::{Findings, inspected_columns};
use super::layout::Head;
use super::lines::lines_of;
use super::scan::{Scan, Scanned};
use super::stream::{self, Chunks, TO_THE_END};
use super::{TextLayout, encoding};
use crate::limits::{
    CUT_SAMPLE_BYTES, FIRST_SAMPLE_BYTES, REQUESTS_AT_ONCE, STRETCH_BYTES, TEXT_CHUNK_BYTES,
};
use crate::piece::Unit;
use crate::storage::Fetched;

/// A sample is tried from each of its first so many lines.
const TRIED_LINES: usize = 16;

/// A file's form, and its stretches.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Stretches {
    /// Its names are those of the header, and its decimal mark is not yet known.
    pub layout: TextLayout,
    head: Head,
    /// What the samples show. It has a unit for each stretch, whose rows and size are estimates.
    sampled: Findings,
}

impl Stretches {
    pub fn spans(&self) -> impl Iterator<Item = Range<u64>> {
        self.sampled.units.iter().map(|unit| unit.span.clone())
    }

    pub fn is_delimited(&self) -> bool {
        self.layout.dialect.is_some()
    }
}

impl Scan<'_> {
    /// `None` for a file that can only be read from its start. So for one with any fault in its head,
    /// which a scan of the whole will name.
    pub fn cut(&self) -> Option<Stretches> {
        // With bad rows skipped, a wrong cut would be no fault.
        if self.table.skip_bad_rows || self.table.skip_footer > 0 {
            return None;
        }
        let mut layout = self.bare_layout(self.stated_encoding().ok()?.unwrap_or(UTF_8));
        if !layout.is_seekable() {
            return None;
        }
        let mut chunks = Chunks::open(self.file, &layout, 0..TO_THE_END, &[]).ok()?;
        if encoding::decode(chunks.peek(None).ok()?, layout.encoding()).1 {
            return None;
        }
        let head = self.head(&mut chunks, &mut layout).ok().filter(|_| !layout.is_document)?;
        let body = chunks.offset..self.file.len();
        let first = self.window(&layout, body.start, FIRST_SAMPLE_BYTES)?;
        let mut sampled = self.sample(&layout, &first, body.start)?;
        let count = (body.end - body.start).div_ceil(STRETCH_BYTES);
        let cuts = (1..count).map(|number| body.start + (body.end - body.start) / count * number);
        for cuts in Vec::from_iter(cuts).chunks(REQUESTS_AT_ONCE) {
            let windows = || cuts.iter().map(|cut| *cut..cut + CUT_SAMPLE_BYTES);
            let file = &self.file.read_by(Fetched::heads(&self.file.open().ok()?, windows));
            for found in
                cuts.iter().filter_map(|cut| Scan { file, ..*self }.sample_after(&layout, *cut))
            {
                sampled.add(found).ok()?;
            }
        }
        let starts = Vec::from_iter(sampled.units.iter().skip(1).map(|unit| unit.span.start));
        for (unit, end) in sampled.units.iter_mut().zip(starts.into_iter().chain([body.end])) {
            stretch_to(unit, end);
        }
        Some(Stretches { layout, head, sampled })
    }

    fn window(&self, layout: &TextLayout, start: u64, len: u64) -> Option<Vec<u8>> {
        let mut window = Vec::new();
        stream::bytes(self.file, layout, start..start + len).ok()?.read_to_end(&mut window).ok()?;
        Some(window)
    }

    /// The findings of the whole rows among some bytes, if there are any and all are sound.
    fn sample(&self, layout: &TextLayout, bytes: &[u8], offset: u64) -> Option<Findings> {
        let end = match layout.dialect {
            Some(dialect) => dialect.last_row_end(bytes)?,
            None => memchr::memrchr2(b'\n', b'\r', bytes)? + 1,
        };
        self.inspect_strictly(layout, &bytes[..end], offset).ok().filter(|found| found.rows > 0)
    }

    /// The same, from the first line after `cut` that seems to start a row.
    fn sample_after(&self, layout: &TextLayout, cut: u64) -> Option<Findings> {
        let window = self.window(layout, cut, CUT_SAMPLE_BYTES)?;
        let mut start = 0;
        lines_of(&window).take(TRIED_LINES).find_map(|line| {
            start += line.len();
            self.sample(layout, &window[start..], cut + start as u64)
        })
    }

    /// What the file would be, if all of it were like the samples.
    pub fn draft(&self, stretches: &Stretches) -> Scanned {
        let Stretches { layout, head, sampled } = stretches;
        let mut scanned = self.conclude(layout.clone(), head, sampled.clone());
        scanned.inspected_columns = Some(inspected_columns(layout, self.wanted));
        scanned
    }

    /// What the file is, if `findings_of` has those of all its stretches, by their starts.
    pub fn put_together(
        &self,
        stretches: &Stretches,
        findings_of: impl Fn(u64) -> Option<Findings>,
    ) -> Option<Scanned> {
        let mut found = stretches.head.findings();
        for span in stretches.spans() {
            let reaches_its_end =
                |later: &Findings| later.units.last().is_some_and(|last| last.span.end == span.end);
            found.add(findings_of(span.start).filter(reaches_its_end)?).ok()?;
        }
        Some(self.conclude(stretches.layout.clone(), &stretches.head, found))
    }
}

/// Makes a sample's unit stand for all the bytes up to `end`.
fn stretch_to(sample: &mut Unit, end: u64) {
    let times = (end - sample.span.start) as f64 / (sample.span.end - sample.span.start) as f64;
    sample.span.end = end;
    for count in [&mut sample.rows, &mut sample.bytes, &mut sample.lines] {
        *count = (*count as f64 * times).ceil() as u64;
    }
    sample.held_bytes = 4 * TEXT_CHUNK_BYTES as u64;
}

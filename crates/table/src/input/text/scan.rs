//! Reads a whole text file once, on several threads, for its form, its columns and its pieces.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Serialize};

use super::bad_rows::{BadRow, TypeCheck};
use super::evidence::Evidence;
use super::findings::{Findings, Inspector};
use super::layout::Head;
use super::sniff::unused;
use super::stream::{Chunks, TO_THE_END, footer_start};
use super::unpack::{cause, unpacked};
use super::{Dialect, Fault, Shape, TextLayout, encoding, shown};
use crate::input::InputFormat;
use crate::input::format::{Codec, Content, content_of};
use crate::limits::{MAX_FOOTER_LINES, MAX_SCANNED_BAD_ROWS};
use crate::piece::Unit;
use crate::storage::StoredFile;
use crate::{ErrorKind, Quotes, Result, Table};

/// One file to scan.
pub struct Scan<'a> {
    pub file: &'a StoredFile,
    /// Unless only the text can tell.
    pub format: Option<InputFormat>,
    pub codec: Option<Codec>,
    pub table: &'a Table,
    pub wanted: &'a (dyn Fn(&str) -> bool + Sync),
    /// The file that has the header, if this one has none.
    pub first_file: Option<&'a TextLayout>,
    pub place: Place<'a>,
    /// The scan stops early once it has these.
    pub enough_rows: u64,
}

/// Where a scan runs.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// It has all the memory that it needs.
    Client { threads: usize },
    /// It has one thread, and fails rather than take more than [`SCAN_BYTES`](crate::limits::SCAN_BYTES).
    Worker { is_cancelled: &'a (dyn Fn() -> bool + Sync) },
}

/// What was learnt of a file.
#[derive(Serialize, Deserialize)]
pub struct Scanned {
    pub layout: TextLayout,
    /// One for each of the layout's names.
    pub shapes: Vec<Shape>,
    pub units: Vec<Unit>,
    /// The rows down to the header.
    pub lines_before: u64,
    /// What was detected, in words.
    pub description: String,
    pub empty_rows: u64,
    pub repeated_headers: u64,
    pub bad_rows: Vec<BadRow>,
    /// For JSON: whether it is one object over several lines, as notes and settings are.
    pub is_lone_object: Option<bool>,
    /// Guesses that may be wrong. Each has its kind, and words that follow the file's name.
    pub doubts: Vec<(String, String)>,
    /// Set in a draft: for each value of a row, whether a scan looks at it.
    pub inspected_columns: Option<Vec<bool>>,
}

impl Scan<'_> {
    pub fn run(&self) -> Result<Scanned> {
        let bytes = || unpacked(self.file, self.codec);
        if let Some(encoding) = self.stated_encoding()? {
            return self.run_in(encoding, None);
        }
        // Nearly all text is UTF-8, so the file is read for a guess only once it proves otherwise.
        let is_not_utf8 = AtomicBool::new(false);
        let scanned = self.run_in(UTF_8, Some(&is_not_utf8));
        if scanned.is_ok() || !is_not_utf8.into_inner() {
            return scanned;
        }
        let guess = bytes().and_then(encoding::guess).map_err(|error| self.damaged(error))?;
        let mut scanned = self.run_in(guess, None)?;
        if guess != UTF_8 {
            let name = guess.name();
            let doubt =
                format!("is not UTF-8, and is read as {name} by a guess; name its --encoding");
            scanned.doubts.push((name.to_owned(), doubt));
        }
        Ok(scanned)
    }

    /// The encoding that the file's mark or the user gives. It fails for a file that is not text.
    pub(super) fn stated_encoding(&self) -> Result<Option<&'static Encoding>> {
        let mut start = Vec::new();
        let bytes = unpacked(self.file, self.codec);
        let read = bytes.and_then(|bytes| bytes.take(1024).read_to_end(&mut start));
        read.map_err(|error| self.damaged(error))?;
        let chosen = self.table.encoding.as_deref().map(encoding::named).transpose()?;
        let stated = Encoding::for_bom(&start).map(|(marked, _)| marked).or(chosen);
        self.refuse_binary(&start, stated.is_some())?;
        Ok(stated)
    }

    /// The layout before anything has been read.
    pub(super) fn bare_layout(&self, encoding: &'static Encoding) -> TextLayout {
        TextLayout {
            codec: self.codec,
            encoding: encoding.name().to_owned(),
            comment: self.table.comment,
            pad_rows: self.table.pad_rows,
            keep_empty_rows: self.table.keep_empty_rows,
            ..TextLayout::default()
        }
    }

    fn open(&self, layout: &TextLayout, span: Range<u64>) -> Result<Chunks> {
        let chunks =
            Chunks::open(self.file, layout, span, &[]).map_err(|error| self.damaged(error))?;
        Ok(match self.place {
            Place::Client { .. } => chunks,
            Place::Worker { .. } => chunks.of_short_rows(),
        })
    }

    fn refuse_binary(&self, start: &[u8], is_said_to_be_text: bool) -> Result<()> {
        let controls = start.iter().filter(|byte| matches!(**byte, 0..=8 | 14..=25 | 0x7f)).count();
        let nuls = start.iter().filter(|byte| **byte == 0).count();
        let what = match content_of(start) {
            Content::Refused(what) => what,
            Content::Table(_) | Content::Compressed(_) if self.codec.is_some() => {
                "is compressed as a whole, and holds no text; unpack it first"
            }
            Content::Table(_) | Content::Compressed(_) => "is not text; look at --input-format",
            _ if start.get(257..262) == Some(b"ustar") && nuls > 0 => "is a tar archive; unpack it",
            _ if is_said_to_be_text || controls <= 4 + start.len() / 32 => return Ok(()),
            _ if 2 * nuls > controls => {
                "has many NUL (zero) bytes; if it is UTF-16, use --encoding utf-16le or utf-16be, and if they are padding, --encoding utf-8 reads the file with them"
            }
            _ => "is not text, Parquet or Arrow; if it is text, name its --encoding",
        };
        Err(ErrorKind::Unsupported.at(&self.file.path, what))
    }

    /// With `gave_up`, the first wrong byte ends the scan, and sets that.
    fn run_in(&self, encoding: &'static Encoding, gave_up: Option<&AtomicBool>) -> Result<Scanned> {
        let damaged = |error| self.damaged(error);
        let mut layout = self.bare_layout(encoding);
        let mut end = TO_THE_END;
        if self.table.skip_footer > 0 {
            end = footer_start(self.open(&layout, 0..end)?, self.table.skip_footer)
                .map_err(damaged)?;
        }
        let mut chunks = self.open(&layout, 0..end)?;
        if let Some(gave_up) = gave_up
            && encoding::decode(chunks.peek(None).map_err(damaged)?, encoding).1
        {
            gave_up.store(true, Ordering::Relaxed);
            return Err(ErrorKind::InputDamaged.at(&self.file.path, layout.wrong_byte()));
        }
        let head = self.head(&mut chunks, &mut layout)?;
        if layout.is_document {
            chunks = self.open(&layout, chunks.offset..end)?;
        }
        let types = self.table.skip_bad_rows.then(|| TypeCheck::new(self.table)).transpose()?;
        let inspector =
            Inspector { table: self.table, layout: &layout, wanted: self.wanted, types };
        let found =
            self.inspect_all(chunks, layout.dialect.as_ref(), head.findings(), |chunk, offset| {
                let (text, has_wrong_bytes) = encoding::decode(chunk, encoding);
                if let Some(gave_up) = gave_up.filter(|_| has_wrong_bytes) {
                    gave_up.store(true, Ordering::Relaxed);
                    return Err(Fault::new(0, layout.wrong_byte()));
                }
                inspector.inspect(chunk, offset, (&text, has_wrong_bytes))
            })?;
        Ok(self.conclude(layout, &head, found))
    }

    /// The findings of a stretch that starts with a row.
    pub fn inspect_stretch(&self, layout: &TextLayout, span: Range<u64>) -> Result<Findings> {
        let inspect = |chunk: &[u8], offset| self.inspect_strictly(layout, chunk, offset);
        self.inspect_all(
            self.open(layout, span)?,
            layout.dialect.as_ref(),
            Findings::default(),
            inspect,
        )
    }

    /// The findings of a chunk. Any wrong byte is a fault, since it may show that the encoding is another.
    pub(super) fn inspect_strictly(
        &self,
        layout: &TextLayout,
        chunk: &[u8],
        offset: u64,
    ) -> Result<Findings, Fault> {
        let (text, false) = encoding::decode(chunk, layout.encoding()) else {
            return Err(Fault::new(0, layout.wrong_byte()));
        };
        let inspector = Inspector { table: self.table, layout, wanted: self.wanted, types: None };
        inspector.inspect(chunk, offset, (&text, false))
    }

    /// Threads take turns to cut a chunk off, and their findings are added up in the file's order.
    fn inspect_all(
        &self,
        chunks: Chunks,
        dialect: Option<&Dialect>,
        above: Findings,
        inspect: impl Fn(&[u8], u64) -> Result<Findings, Fault> + Sync,
    ) -> Result<Findings> {
        let threads = match self.place {
            Place::Client { threads } if !chunks.has_ended() => threads,
            _ => 1,
        };
        let source = Mutex::new(Some((chunks, 0)));
        let sums = Mutex::new((Ok(above), BTreeMap::new(), 0));
        let work = || loop {
            let mut held = source.lock().unwrap_or_else(PoisonError::into_inner);
            let Some((chunks, cut)) = &mut *held else { return };
            let (offset, number) = (chunks.offset, *cut);
            let Some(chunk) = chunks.next(dialect).transpose() else { return };
            *cut += 1;
            held.take_if(|_| chunk.is_err());
            drop(held);
            let found = chunk
                .map_err(|error| Fault::new(0, format!("it cannot be read on: {}", cause(&error))));
            let found = found.and_then(|chunk| inspect(&chunk, offset));
            let (sum, waiting, added) = &mut *sums.lock().unwrap_or_else(PoisonError::into_inner);
            waiting.insert(number, found);
            while let Ok(all) = sum
                && let Some(found) = waiting.remove(added)
            {
                *added += 1;
                if let Err(fault) =
                    found.and_then(|found| all.add(found)).and_then(|()| self.may_go_on(all))
                {
                    *sum = Err(fault.in_file(&self.file.path, all.lines));
                }
            }
            if sum.as_ref().map_or(true, |all| all.rows >= self.enough_rows) {
                *source.lock().unwrap_or_else(PoisonError::into_inner) = None;
            }
        };
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| drop(scope.spawn(work)));
            work();
        });
        sums.into_inner().unwrap_or_else(PoisonError::into_inner).0
    }

    fn may_go_on(&self, found: &Findings) -> Result<(), Fault> {
        match self.place {
            Place::Worker { is_cancelled } if is_cancelled() => {
                Err(Fault::new(0, "the scan was cancelled"))
            }
            Place::Worker { .. } if found.bad_rows.len() > MAX_SCANNED_BAD_ROWS => {
                Err(Fault::new(0, "it has too many bad rows for a worker to list"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn conclude(
        &self,
        mut layout: TextLayout,
        head: &Head,
        mut found: Findings,
    ) -> Scanned {
        let lines_before = head.findings().lines;
        let mut doubts = self.doubtful_rows(&layout, &found);
        doubts.extend(head.doubt.iter().map(|(kind, words)| (kind.as_str(), words.clone())));
        let mut shapes;
        if let Some(members) = found.json.members.take() {
            (layout.names, shapes) = members.into_iter().unzip();
        } else {
            found.cells.resize(layout.names.len(), Evidence::default());
            name_the_nameless(&mut layout.names, &found.cells);
            shapes = Vec::from_iter(found.cells.into_iter().map(Shape::of_cells));
        }
        let comma = self.decimal_comma(&layout, &shapes, &mut doubts);
        layout.decimal_comma = comma == Some(true);
        let last_row = found.last_row;
        for shape in &mut shapes {
            shape.for_each(&mut |cells| {
                cells.settle(comma, has_semicolons(&layout));
                if let Some(odd) = &mut cells.first_odd {
                    odd.path = self.file.path.display().to_string();
                    odd.rows_around = last_row
                        .map(|last| (odd.line.saturating_sub(lines_before), last - odd.line));
                }
            });
        }
        if !layout.is_seekable() {
            found.units = Vec::from_iter(found.units.into_iter().reduce(Unit::followed_by));
        }
        Scanned {
            description: describe(&layout, head),
            is_lone_object: layout
                .dialect
                .is_none()
                .then_some(layout.is_document && !head.opens_array && found.rows == 1),
            layout,
            shapes,
            units: found.units,
            lines_before,
            empty_rows: found.empty,
            repeated_headers: found.headers,
            bad_rows: found.bad_rows,
            doubts: doubts.into_iter().map(|(kind, words)| (kind.to_owned(), words)).collect(),
            inspected_columns: None,
        }
    }

    /// Rows that were read as data and may be none, and the other way around.
    fn doubtful_rows(&self, layout: &TextLayout, found: &Findings) -> Vec<(&'static str, String)> {
        let mut doubts = Vec::new();
        let Some(last) = found.last_row else { return doubts };
        // Where many rows start so, it is a category. Only the very last may then be a sum of all.
        if let Some((line, value)) = &found.last_total
            && layout.names.len() > 1
            && (*line == last || found.totals == 1 && last - line < MAX_FOOTER_LINES as u64)
        {
            let what = format!(
                "has a row {} that starts with {}, which is read as data; --skip-footer {} leaves it out",
                line + 1,
                shown(value),
                self.table.skip_footer + last - line + 1
            );
            doubts.push(("footer", what));
        }
        if let Some(line) = found.first_comment {
            let what = format!(
                "has a row {} that starts with #, which is read as data; --comment '#' leaves such lines out",
                line + 1
            );
            doubts.push(("comment", what));
        }
        if self.table.skip_rows.is_none()
            && layout.header.first().is_some_and(|name| name.starts_with("# "))
        {
            let what = "has a line that starts with # as its header; say what it is with --comment '#' or --skip-rows";
            doubts.push(("header", what.to_owned()));
        }
        // Spreadsheets often have rows of only delimiters, but with one column nothing can tell.
        if let Some(line) = found.first_of_nulls.filter(|line| *line < last)
            && (layout.names.len() == 1 || self.table.strict)
        {
            let what = format!(
                "has an empty row {}, which is skipped; --keep-empty-rows reads it as nulls",
                line + 1
            );
            doubts.push(("empty", what));
        }
        doubts
    }

    /// Decides between a decimal comma and a point for the whole file, if its numbers tell.
    fn decimal_comma(
        &self,
        layout: &TextLayout,
        shapes: &[Shape],
        doubts: &mut Vec<(&str, String)>,
    ) -> Option<bool> {
        let Some(dialect) = layout.dialect else { return Some(false) };
        if self.table.decimal_comma.is_some() {
            return self.table.decimal_comma;
        }
        let any = |test: &dyn Fn(&Evidence) -> bool| shapes.iter().any(|shape| test(&shape.cells));
        let shows = |comma| any(&|cells| cells.shows_comma() == Some(comma));
        match (shows(false), shows(true)) {
            (true, true) => Some(has_semicolons(layout)),
            (true, false) => Some(false),
            (false, false) => None,
            (false, true) if has_semicolons(layout) => Some(true),
            (false, true) if any(&Evidence::has_doubtful_points) => None,
            (false, true) if any(&Evidence::proves_comma) => Some(true),
            // Between commas, `"2,3"` is more often a list than a number.
            (false, true) if dialect.delimiter == b',' && !any(&Evidence::suggests_comma) => None,
            (false, true) => {
                let what = "has values like 2,50, which are read as numbers and not as lists; say which with --decimal comma or point";
                doubts.push(("comma", what.to_owned()));
                Some(true)
            }
        }
    }
}

/// Such files come from countries that write a decimal comma.
fn has_semicolons(layout: &TextLayout) -> bool {
    layout.dialect.is_some_and(|dialect| dialect.delimiter == b';')
}

/// A column with no name and no values is left by a delimiter at the end of each row, and is dropped.
fn name_the_nameless(names: &mut [String], cells: &[Evidence]) {
    let given = names.to_vec();
    let given = HashSet::from_iter(&given);
    for (place, (name, cells)) in (1..).zip(names.iter_mut().zip(cells)) {
        if name.is_empty() && !cells.is_empty() {
            *name = unused(format!("column{place}"), &given);
        }
    }
}

fn describe(layout: &TextLayout, head: &Head) -> String {
    let mut words = vec![match layout.dialect.map(|dialect| dialect.delimiter) {
        None if layout.is_document => "JSON".to_owned(),
        None => "JSON Lines".to_owned(),
        Some(delimiter) => format!("CSV with the delimiter {:?}", delimiter as char),
    }];
    words.push(format!("in {}", layout.encoding));
    words.extend(layout.codec.map(|codec| format!("under {codec:?}").to_lowercase()));
    words.extend((head.titles > 0).then(|| format!("from row {}", head.titles + 1)));
    let has_backslashes = layout.dialect.is_some_and(|dialect| dialect.quotes == Quotes::Backslash);
    words.extend(has_backslashes.then(|| "with backslashes before quotes".to_owned()));
    words.extend(head.row_names.then(|| "with row names".to_owned()));
    words.extend(layout.decimal_comma.then(|| "with decimal commas".to_owned()));
    words.join(", ")
}

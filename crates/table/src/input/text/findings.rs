//! Looks at every row of one chunk of text, and adds up what the chunks show.

use std::ops::Range;

use super::bad_rows::{BadRow, Locator, TypeCheck};
use super::column::is_null;
use super::csv::{Rows, advised};
use super::dialect::Dialect;
use super::encoding::decode;
use super::evidence::Evidence;
use super::json::with_stand_ins;
use super::lines::{is_blank, line_len};
use super::shape::{Shape, Tally};
use super::{Fault, TextLayout};
use crate::Table;
use crate::limits::MAX_BAD_ROWS;
use crate::piece::Unit;

/// Whether a value is what starts the row of sums under a table.
fn is_total(value: &str) -> bool {
    let word = value.trim_ascii().trim_end_matches(':');
    ["total", "totals", "grand total", "subtotal", "sum"]
        .iter()
        .any(|total| word.eq_ignore_ascii_case(total))
}

/// What was learnt of some chunks. Rows are counted from 0, at the start of the first.
#[derive(Default)]
pub struct Findings {
    pub cells: Vec<Evidence>,
    pub json: Shape,
    pub units: Vec<Unit>,
    /// The rows, with those that are skipped.
    pub lines: u64,
    /// The lines as an editor counts them. Only bad rows need that.
    pub text_lines: u64,
    pub rows: u64,
    pub empty: u64,
    pub headers: u64,
    pub bad_rows: Vec<BadRow>,
    /// The first empty row that may be a row of nulls.
    pub first_of_nulls: Option<u64>,
    /// The first row that starts as a comment does.
    pub first_comment: Option<u64>,
    /// The last row of data.
    pub last_row: Option<u64>,
    /// How many rows start as a row of sums does, and the last of them with its first value.
    pub totals: u64,
    pub last_total: Option<(u64, String)>,
}

/// What all chunks of a file are looked at with.
pub struct Inspector<'a> {
    pub table: &'a Table,
    pub layout: &'a TextLayout,
    pub wanted: &'a (dyn Fn(&str) -> bool + Sync),
    /// Set if bad rows are skipped.
    pub types: Option<TypeCheck>,
}

/// A chunk, while its rows are looked at.
struct Chunk<'a> {
    bytes: &'a [u8],
    /// Where it starts in the file.
    offset: u64,
    text: &'a str,
    has_wrong_bytes: bool,
    locator: Locator<'a>,
    found: Findings,
}

impl Inspector<'_> {
    /// `decoded` is the chunk's text, and whether any of its bytes were wrong.
    pub fn inspect(
        &self,
        bytes: &[u8],
        offset: u64,
        decoded: (&str, bool),
    ) -> Result<Findings, Fault> {
        let (text, has_wrong_bytes) = decoded;
        let (locator, found) = (Locator::new(text, bytes), Findings::default());
        let mut chunk = Chunk { bytes, offset, text, has_wrong_bytes, locator, found };
        let decoded_bytes = match &self.layout.dialect {
            Some(dialect) => self.csv(&mut chunk, dialect)?,
            None => self.json(&mut chunk)?,
        };
        let Chunk { mut found, mut locator, .. } = chunk;
        if self.table.skip_bad_rows {
            locator.advance(text.len());
            found.text_lines = locator.line;
        }
        found.units.push(Unit {
            span: offset..offset + bytes.len() as u64,
            rows: found.rows,
            bytes: decoded_bytes,
            held_bytes: 4 * bytes.len() as u64,
            lines: found.lines,
            gaps: found.bad_rows.iter().map(|row| row.span.clone()).collect(),
        });
        Ok(found)
    }

    /// Gives an estimate of the rows' decoded size.
    fn csv(&self, chunk: &mut Chunk<'_>, dialect: &Dialect) -> Result<u64, Fault> {
        let (names, text) = (&self.layout.names, chunk.text);
        let wanted =
            Vec::from_iter(names.iter().map(|name| name.is_empty() || (self.wanted)(name)));
        let (mut rows, mut cells, mut plain) = (Rows::default(), Vec::new(), String::new());
        let mut evidence = vec![Evidence::default(); names.len()];
        let mut bytes = 0;
        let typed = self.typed_columns();
        loop {
            cells.clear();
            let outcome = match rows.next(text, self.layout, dialect, &mut cells) {
                Ok(false) => break,
                Ok(true) => self
                    .check_bytes(chunk, rows.start..rows.at)
                    .and_then(|()| self.check_cells(&cells, &typed)),
                Err(fault) => Err(fault),
            };
            let line = rows.lines - 1;
            if let Err(fault) = outcome {
                self.reject(chunk, rows.start..rows.at, Fault { line, ..fault })?;
                continue;
            }
            for ((cell, evidence), wanted) in cells.iter().zip(&mut evidence).zip(&wanted) {
                if *wanted {
                    bytes += cell.len() as u64 + 4;
                    if !is_null(cell, &self.table.nulls) {
                        evidence.add(cell, line, &mut plain);
                    }
                }
            }
            if text.as_bytes()[rows.start..].starts_with(b"# ") {
                chunk.found.first_comment.get_or_insert(line);
            }
            if let Some(first) = cells.iter().find(|cell| !is_blank(cell))
                && is_total(first)
            {
                chunk.found.totals += 1;
                chunk.found.last_total = Some((line, first.trim().to_owned()));
            }
            chunk.found.last_row = Some(line);
            chunk.found.rows += 1;
        }
        let found = &mut chunk.found;
        found.cells = evidence;
        found.lines = rows.lines;
        found.empty = rows.empty;
        found.headers = rows.headers;
        found.first_of_nulls = rows.first_of_nulls;
        Ok(bytes)
    }

    /// The places of the columns whose values must be checked against a type.
    fn typed_columns(&self) -> Vec<(usize, &arrow_schema::DataType)> {
        let names = self.layout.names.iter().enumerate().filter(|(_, name)| (self.wanted)(name));
        names.filter_map(|(place, name)| Some((place, self.types.as_ref()?.of(name)?))).collect()
    }

    fn check_cells(
        &self,
        cells: &[std::borrow::Cow<'_, str>],
        typed: &[(usize, &arrow_schema::DataType)],
    ) -> Result<(), Fault> {
        let Some(types) = &self.types else { return Ok(()) };
        for &(place, to) in typed {
            if !is_null(&cells[place], &self.table.nulls) {
                types.check_cell(&self.layout.names[place], &cells[place], to)?;
            }
        }
        Ok(())
    }

    fn json(&self, chunk: &mut Chunk<'_>) -> Result<u64, Fault> {
        let (mut tally, mut at, text) = (Tally::default(), 0, chunk.text);
        while at < text.len() {
            let row = at..at + line_len(&text.as_bytes()[at..]);
            at = row.end;
            if self.layout.is_record(&text[row.clone()]) {
                let object = with_stand_ins(&text[row.clone()]);
                let outcome = self
                    .check_bytes(chunk, row.clone())
                    .and_then(|()| self.add_object(&object, &mut chunk.found.json, &mut tally));
                match outcome {
                    Ok(()) => chunk.found.rows += 1,
                    Err(fault) if !object.trim_start().starts_with('{') => {
                        let has_rows_above = chunk.found.rows > 0;
                        let is_row = |line: &[u8]| !has_rows_above || line.starts_with(b"{");
                        let rest = &text.as_bytes()[row.start..];
                        let advice = advised(rest, is_row, "look at --skip-rows");
                        let fault = Fault::new(tally.line, format!("{}; {advice}", fault.what));
                        self.reject(chunk, row, fault)?;
                    }
                    Err(fault) => self.reject(chunk, row, Fault { line: tally.line, ..fault })?,
                }
            }
            tally.line += 1;
        }
        chunk.found.lines = tally.line;
        chunk.found.json.bound_columns().map_err(|what| Fault::new(0, what))?;
        Ok(chunk.bytes.len() as u64)
    }

    fn add_object(&self, object: &str, shape: &mut Shape, tally: &mut Tally) -> Result<(), Fault> {
        let mut add_to = |shape: &mut Shape| {
            let added = shape.add_object(object, 0, self.wanted, tally);
            added.map_err(|what| Fault { line: 0, column: tally.column.take(), what })
        };
        if let Some(types) = &self.types {
            // A trial, since a row that is left out must leave no trace in the types.
            add_to(&mut Shape::default())?;
            types.check_object(object, self.wanted)?;
        }
        add_to(shape)
    }

    fn check_bytes(&self, chunk: &mut Chunk<'_>, row: Range<usize>) -> Result<(), Fault> {
        if chunk.has_wrong_bytes
            && decode(&chunk.bytes[chunk.locator.locate(&row)], self.layout.encoding()).1
        {
            return Err(Fault::new(0, self.layout.wrong_byte()));
        }
        Ok(())
    }

    /// Lists a row as bad, or fails if bad rows are not to be skipped.
    fn reject(
        &self,
        chunk: &mut Chunk<'_>,
        row: Range<usize>,
        mut fault: Fault,
    ) -> Result<(), Fault> {
        if !self.table.skip_bad_rows {
            fault.what += "; --bad-rows skip leaves such rows out";
            return Err(fault);
        }
        let bytes = chunk.locator.locate(&row);
        let span = chunk.offset + bytes.start as u64..chunk.offset + bytes.end as u64;
        // The advice is the same for many rows, and is of no use in their list.
        let cause = fault.cause();
        let cause = cause.rsplit_once("; ").map_or(&*cause, |(what, _)| what);
        let cause = cause.split("; if ").next().unwrap_or(cause).to_owned();
        chunk.found.bad_rows.push(BadRow { line: chunk.locator.line, span, cause });
        Ok(())
    }
}

impl Findings {
    /// Adds the findings of the chunk that comes next.
    pub fn add(&mut self, mut later: Self) -> Result<(), Fault> {
        let before = self.lines;
        let mut shift =
            |cells: &mut Evidence| cells.first_odd.iter_mut().for_each(|odd| odd.line += before);
        later.cells.iter_mut().for_each(&mut shift);
        later.json.for_each(&mut shift);
        self.cells.resize(later.cells.len(), Evidence::default());
        self.cells.iter_mut().zip(later.cells).for_each(|(cells, later)| cells.merge(later));
        self.json.merge(later.json);
        self.json.bound_columns().map_err(|what| Fault::new(0, what))?;
        for row in later.bad_rows {
            self.bad_rows.push(BadRow { line: self.text_lines + row.line, ..row });
        }
        if self.bad_rows.len() > MAX_BAD_ROWS {
            let first = &self.bad_rows[0].cause;
            let what = format!(
                "it has more bad rows than the limit of {MAX_BAD_ROWS}; the first: {first}"
            );
            return Err(Fault::new(0, what));
        }
        self.units.append(&mut later.units);
        self.first_of_nulls =
            self.first_of_nulls.or(later.first_of_nulls.map(|line| before + line));
        self.first_comment = self.first_comment.or(later.first_comment.map(|line| before + line));
        self.last_row = later.last_row.map(|line| before + line).or(self.last_row);
        self.totals += later.totals;
        if let Some((line, value)) = later.last_total {
            self.last_total = Some((before + line, value));
        }
        self.lines += later.lines;
        self.text_lines += later.text_lines;
        self.rows += later.rows;
        self.empty += later.empty;
        self.headers += later.headers;
        Ok(())
    }
}

//! Looks at every row of one chunk of text, and adds up what the chunks show.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::bad_rows::{BadRow, Locator, TypeCheck};
use super::column::is_null;
use super::csv::{Rows, advised};
use super::dialect::Dialect;
use super::encoding::decode;
use super::evidence::Evidence;
use super::json::with_stand_ins;
use super::layout::Head;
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
#[derive(Clone, Default, Serialize, Deserialize)]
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

impl Head {
    /// What the first chunk's findings are added to.
    pub fn findings(&self) -> Findings {
        Findings {
            lines: self.titles + self.header_lines.min(1),
            text_lines: self.titles + self.header_lines,
            ..Findings::default()
        }
    }
}

/// For each value of a row, whether it is looked at. One with no name may yet get one.
pub fn inspected_columns(layout: &TextLayout, wanted: &dyn Fn(&str) -> bool) -> Vec<bool> {
    layout.names.iter().map(|name| name.is_empty() || wanted(name)).collect()
}

/// Looks at the sound rows of one chunk of delimited text.
pub struct RowInspector {
    inspected_columns: Vec<bool>,
    nulls: Vec<String>,
    plain: String,
    found: Findings,
    decoded_bytes: u64,
}

impl RowInspector {
    pub fn new(inspected_columns: Vec<bool>, nulls: Vec<String>) -> Self {
        let cells = vec![Evidence::default(); inspected_columns.len()];
        let found = Findings { cells, ..Findings::default() };
        Self { inspected_columns, nulls, plain: String::new(), found, decoded_bytes: 0 }
    }

    /// Takes the values of some rows, which are on these `lines`. A column at a time is quicker, since its
    /// values are alike.
    pub fn add_values(&mut self, cells: &[Cow<'_, str>], lines: &[u64]) {
        let width = self.inspected_columns.len().max(1);
        let columns = self.found.cells.iter_mut().enumerate();
        for (place, evidence) in columns.filter(|(place, _)| self.inspected_columns[*place]) {
            let mut bytes = 0;
            for (row, line) in cells.chunks_exact(width).zip(lines) {
                let cell = &*row[place];
                bytes += cell.len() + 4;
                if !evidence.has_seen_enough() && !is_null(cell, &self.nulls) {
                    evidence.add(cell, *line, &mut self.plain);
                }
            }
            self.decoded_bytes += bytes as u64;
        }
    }

    /// Counts the row that `rows` has just given of `text`, and looks at how it starts.
    pub fn add_row(&mut self, text: &str, rows: &Rows, cells: &[Cow<'_, str>]) {
        let (line, found) = (rows.lines - 1, &mut self.found);
        if text.as_bytes()[rows.start..].starts_with(b"# ") {
            found.first_comment.get_or_insert(line);
        }
        if let Some(first) = cells.iter().find(|cell| !is_blank(cell))
            && is_total(first)
        {
            found.totals += 1;
            found.last_total = Some((line, first.trim().to_owned()));
        }
        found.last_row = Some(line);
        found.rows += 1;
    }

    /// Gives the findings once `rows` has ended, with an estimate of their decoded size. It is then
    /// ready for the next chunk.
    pub fn finish(&mut self, rows: &Rows) -> (Findings, u64) {
        let next =
            Self::new(std::mem::take(&mut self.inspected_columns), std::mem::take(&mut self.nulls));
        let Self { found, decoded_bytes, .. } = std::mem::replace(self, next);
        let Rows { lines, empty, headers, first_of_nulls, .. } = *rows;
        (Findings { lines, empty, headers, first_of_nulls, ..found }, decoded_bytes)
    }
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
        Ok(found.of_chunk(offset..offset + bytes.len() as u64, decoded_bytes))
    }

    /// Gives an estimate of the rows' decoded size.
    fn csv(&self, chunk: &mut Chunk<'_>, dialect: &Dialect) -> Result<u64, Fault> {
        let text = chunk.text;
        let columns = inspected_columns(self.layout, self.wanted);
        let mut inspector = RowInspector::new(columns, self.table.nulls.clone());
        let (mut rows, mut cells) = (Rows::default(), Vec::new());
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
            match outcome {
                Ok(()) => {
                    inspector.add_row(text, &rows, &cells);
                    inspector.add_values(&cells, &[rows.lines - 1]);
                }
                Err(fault) => self.reject(
                    chunk,
                    rows.start..rows.at,
                    Fault { line: rows.lines - 1, ..fault },
                )?,
            }
        }
        let (found, decoded_bytes) = inspector.finish(&rows);
        chunk.found = Findings { bad_rows: std::mem::take(&mut chunk.found.bad_rows), ..found };
        Ok(decoded_bytes)
    }

    /// The places of the columns whose values must be checked against a type.
    fn typed_columns(&self) -> Vec<(usize, &arrow_schema::DataType)> {
        let names = self.layout.names.iter().enumerate().filter(|(_, name)| (self.wanted)(name));
        names.filter_map(|(place, name)| Some((place, self.types.as_ref()?.of(name)?))).collect()
    }

    fn check_cells(
        &self,
        cells: &[Cow<'_, str>],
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
    /// Gives the findings of one chunk its unit.
    pub fn of_chunk(mut self, span: Range<u64>, decoded_bytes: u64) -> Self {
        self.units.push(Unit {
            rows: self.rows,
            bytes: decoded_bytes,
            held_bytes: 4 * (span.end - span.start),
            lines: self.lines,
            gaps: self.bad_rows.iter().map(|row| row.span.clone()).collect(),
            span,
        });
        self
    }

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

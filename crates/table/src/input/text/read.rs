//! Reads a piece of a text file into the job's types.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, SchemaRef};

use super::column::{Style, is_null, misfit, parse_column};
use super::csv::Rows;
use super::dialect::Dialect;
use super::encoding::decode;
use super::findings::{Findings, RowInspector};
use super::lines::line_len;
use super::stream::Chunks;
use super::{Fault, Spelling, TextLayout, json, saved};
use crate::cut::least_bytes;
use crate::limits::MIN_BATCH_BYTES;
use crate::piece::{self, NextRows, Piece};
use crate::schema::children;
use crate::storage::StoredFile;
use crate::{ErrorKind, Result};

struct Reader {
    path: PathBuf,
    layout: Arc<TextLayout>,
    spelling: Arc<Spelling>,
    schema: SchemaRef,
    batch_rows: usize,
    /// The most that an item of a list takes, even if it is null or an empty object.
    item_bytes: usize,
    chunks: Chunks,
    text: String,
    /// How far the text has been read.
    rows: Rows,
    lines_before: u64,
    draft: Option<DraftScan>,
}

/// Makes a reader scan what it reads.
pub struct Reporting {
    /// For each value of a row, whether it is looked at.
    pub inspected_columns: Vec<bool>,
    /// Where the findings are saved, if the job has an output yet.
    pub path: Option<PathBuf>,
}

/// What the reader of a draft's piece has found.
struct DraftScan {
    path: Option<PathBuf>,
    inspector: RowInspector,
    /// Of the chunks before the present one.
    found: Findings,
    /// Where that starts.
    chunk_start: u64,
}

/// `schema` has plain types, and only columns that the file has.
pub fn read(
    file: &StoredFile,
    (layout, spelling): (Arc<TextLayout>, Arc<Spelling>),
    piece: &Piece,
    schema: SchemaRef,
    batch_rows: usize,
    reporting: Option<Reporting>,
) -> Result<NextRows> {
    let path = file.path.clone();
    let chunks = Chunks::open(file, &layout, piece.unit.span.clone(), &piece.unit.gaps);
    let mut chunks = chunks
        .map_err(|error| ErrorKind::InputDamaged.at(&path, format!("cannot be read: {error}")))?;
    if reporting.is_some() {
        chunks = chunks.of_short_rows();
    }
    let draft = reporting.map(|Reporting { inspected_columns, path }| DraftScan {
        path,
        inspector: RowInspector::new(inspected_columns, spelling.nulls.clone()),
        found: Findings::default(),
        chunk_start: chunks.offset,
    });
    let (text, rows, lines_before) = (String::new(), Rows::default(), piece.lines_before);
    let item_bytes =
        schema.fields().iter().map(|field| widest_item(field.data_type())).max().unwrap_or(0);
    let mut reader = Reader {
        path,
        layout,
        spelling,
        schema,
        batch_rows,
        item_bytes,
        chunks,
        text,
        rows,
        lines_before,
        draft,
    };
    Ok(Box::new(move || {
        let batch =
            reader.next().map_err(|fault| fault.in_file(&reader.path, reader.lines_before))?;
        if batch.is_none()
            && let Some(DraftScan { path: Some(path), found, .. }) = &reader.draft
        {
            saved::save(path, found)?;
        }
        Ok(batch.map(|batch| piece::Rows { batch, ends_batch: true }))
    }))
}

fn widest_item(plain: &DataType) -> usize {
    let is_list = !matches!(plain, DataType::Struct(_));
    let widest = |child| widest_item(child).max(if is_list { least_bytes(child) } else { 0 });
    children(plain).into_iter().map(widest).max().unwrap_or(0)
}

impl Reader {
    fn next(&mut self) -> Result<Option<RecordBatch>, Fault> {
        loop {
            let (columns, rows) = match self.layout.dialect {
                Some(dialect) => self.csv(&dialect)?,
                None => self.json()?,
            };
            if rows > 0 {
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                let batch =
                    RecordBatch::try_new_with_options(self.schema.clone(), columns, &options);
                return batch.map(Some).map_err(|error| Fault::new(0, error));
            }
            if let Some(draft) =
                self.draft.as_mut().filter(|draft| draft.chunk_start < self.chunks.offset)
            {
                let span = std::mem::replace(&mut draft.chunk_start, self.chunks.offset)
                    ..self.chunks.offset;
                let (found, decoded_bytes) = draft.inspector.finish(&self.rows);
                draft.found.add(found.of_chunk(span, decoded_bytes))?;
            }
            self.lines_before += std::mem::take(&mut self.rows).lines;
            let chunk = self
                .chunks
                .next(self.layout.dialect.as_ref())
                .map_err(|error| Fault::new(0, error))?;
            let Some(chunk) = chunk else { return Ok(None) };
            let (text, has_wrong_bytes) = decode(&chunk, self.layout.encoding());
            // After a scan, any wrong byte lies outside the rows.
            if has_wrong_bytes && self.draft.is_some() {
                return Err(Fault::new(0, self.layout.wrong_byte()));
            }
            self.text = text.into_owned();
        }
    }

    fn csv(&mut self, dialect: &Dialect) -> Result<(Vec<ArrayRef>, usize), Fault> {
        /// Values are listed for a whole batch before they are read, and that list should stay in cache.
        const MOST_CELLS: usize = 1 << 15;
        let width = self.layout.names.len();
        let (mut cells, mut lines) = (Vec::with_capacity(MOST_CELLS + width), Vec::new());
        while lines.len() < self.batch_rows
            && (cells.len() < MOST_CELLS || lines.len() < 64)
            && self.rows.next(&self.text, &self.layout, dialect, &mut cells)?
        {
            if let Some(draft) = &mut self.draft {
                draft.inspector.add_row(&self.text, &self.rows, &cells[cells.len() - width..]);
            }
            lines.push(self.rows.lines - 1);
        }
        if let Some(draft) = &mut self.draft {
            draft.inspector.add_values(&cells, &lines);
        }
        let places = HashMap::<&String, usize>::from_iter(self.layout.names.iter().zip(0..));
        let columns = self.schema.fields().iter().filter(|_| !lines.is_empty()).map(|field| {
            let (place, nulls) = (places[field.name()], &self.spelling.nulls[..]);
            let values = cells
                .chunks_exact(width)
                .map(move |row| Some(&*row[place]).filter(|cell| !is_null(cell, nulls)));
            let style =
                Style { comma: self.layout.decimal_comma, ..self.spelling.style(field.name()) };
            parse_column(values.clone(), field.data_type(), style).map_err(|row| Fault {
                column: Some(field.name().clone()),
                ..Fault::new(
                    lines[row],
                    misfit(values.clone().nth(row).flatten(), field.data_type()),
                )
            })
        });
        Ok((columns.collect::<Result<_, _>>()?, lines.len()))
    }

    fn json(&mut self) -> Result<(Vec<ArrayRef>, usize), Fault> {
        let (mut objects, mut lines) = (Vec::new(), Vec::new());
        let mut items_bytes = 0;
        while lines.len() < self.batch_rows
            && items_bytes < 2 * MIN_BATCH_BYTES as usize
            && let rest = &self.text[self.rows.at..]
            && !rest.is_empty()
        {
            let line = &rest[..line_len(rest.as_bytes())];
            if self.layout.is_record(line) {
                // Any item but a list's first follows a comma.
                items_bytes +=
                    self.item_bytes * memchr::memchr2_iter(b',', b'[', line.as_bytes()).count();
                objects.push(json::with_stand_ins(line));
                lines.push(self.rows.lines);
            }
            (self.rows.at, self.rows.lines) = (self.rows.at + line.len(), self.rows.lines + 1);
        }
        let objects = Vec::from_iter(objects.iter().map(|object| Some(&**object)));
        let columns =
            json::columns(&objects, self.schema.fields(), &|name| self.spelling.style(name));
        let fault = |((row, what), column)| Fault {
            line: lines.get(row).copied().unwrap_or(0),
            column,
            what,
        };
        Ok((columns.map_err(fault)?, lines.len()))
    }
}

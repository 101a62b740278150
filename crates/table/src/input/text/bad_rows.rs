//! *Bad rows*: those that cannot be read, which `--bad-rows skip` leaves out and saves.
//!
//! The planner finds them and lists their bytes in the pieces, so workers never see them.

use std::io::{self, Read, Write};
use std::ops::Range;

use arrow_schema::{DataType, Field, Fields};
use serde::{Deserialize, Serialize};

use super::column::{Style, misfit, parse_column};
use super::encoding::decode;
use super::lines::line_len;
use super::stream::{self, TO_THE_END};
use super::{Fault, TextLayout, json};
use crate::Table;
use crate::input::parse_type;
use crate::schema::{folded, plain_type};
use crate::storage::StoredFile;

#[derive(Clone, Serialize, Deserialize)]
pub struct BadRow {
    /// The line that it starts on, counted from 0.
    pub line: u64,
    /// Its bytes in the file.
    pub span: Range<u64>,
    pub cause: String,
}

/// Writes a file's bad rows as JSON Lines.
pub fn save_bad_rows(
    file: &StoredFile,
    layout: &TextLayout,
    rows: &[BadRow],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut source = stream::bytes(file, layout, 0..TO_THE_END)?;
    let mut offset = 0;
    for BadRow { line, span, cause } in rows {
        stream::pass_over(&mut source, span.start - offset)?;
        let mut bytes = Vec::new();
        (&mut source).take(span.end - span.start).read_to_end(&mut bytes)?;
        offset = span.end;
        let (text, _) = decode(&bytes, layout.encoding());
        let text = text.trim_end_matches(['\r', '\n']);
        let row = serde_json::json!({ "file": file.path, "line": line + 1, "error": cause, "text": text });
        writeln!(out, "{row}")?;
    }
    Ok(())
}

/// Finds places of a chunk's text in its bytes. Decoding changes lengths, but keeps the lines.
#[derive(Clone, Copy)]
pub struct Locator<'a> {
    text: &'a [u8],
    bytes: &'a [u8],
    text_at: usize,
    pub bytes_at: usize,
    pub line: u64,
}

impl<'a> Locator<'a> {
    pub fn new(text: &'a str, bytes: &'a [u8]) -> Self {
        Self { text: text.as_bytes(), bytes, text_at: 0, bytes_at: 0, line: 0 }
    }

    /// Moves on to the line that starts at this place of the text.
    pub fn advance(&mut self, place: usize) {
        while self.text_at < place {
            self.text_at += line_len(&self.text[self.text_at..]);
            self.bytes_at += line_len(&self.bytes[self.bytes_at..]);
            self.line += 1;
        }
    }

    /// The bytes of a row, at whose start it then stands.
    pub fn locate(&mut self, row: &Range<usize>) -> Range<usize> {
        self.advance(row.start);
        let mut end = *self;
        end.advance(row.end);
        self.bytes_at..end.bytes_at
    }
}

/// Finds the values that do not fit a type that the user chose.
pub struct TypeCheck {
    /// By folded name. Text fits `string`, so those are left out.
    types: Vec<(String, DataType)>,
    /// The ways to read a value that the flags leave open. The file settles on one only later.
    styles: Vec<Style>,
}

impl TypeCheck {
    pub fn new(table: &Table) -> crate::Result<Self> {
        let mut types = Vec::new();
        for (name, kind) in &table.types {
            types.retain(|(known, _)| *known != folded(name));
            types.push((folded(name), plain_type(&parse_type(kind)?)));
        }
        types.retain(|(_, to)| *to != DataType::LargeUtf8);
        let ways = |told: Option<bool>| told.map_or(vec![false, true], |way| vec![way]);
        let mut styles = Vec::new();
        for comma in ways(table.decimal_comma) {
            let orders = ways(table.day_first).into_iter();
            styles.extend(orders.map(|order| Style { comma, day_first: Some(order) }));
        }
        Ok(Self { types, styles })
    }

    /// The type that was chosen for a column, if any.
    pub fn of(&self, name: &str) -> Option<&DataType> {
        let name = folded(name);
        self.types.iter().find(|(known, _)| *known == name).map(|(_, to)| to)
    }

    pub(super) fn check_cell(&self, name: &str, cell: &str, to: &DataType) -> Result<(), Fault> {
        if self
            .styles
            .iter()
            .any(|style| parse_column([Some(cell)].into_iter(), to, *style).is_ok())
        {
            return Ok(());
        }
        Err(Fault { column: Some(name.to_owned()), ..Fault::new(0, misfit(Some(cell), to)) })
    }

    pub(super) fn check_object(
        &self,
        object: &str,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<(), Fault> {
        if self.types.is_empty() {
            return Ok(());
        }
        let members = json::members(object).map_err(|what| Fault::new(0, what))?;
        let typed = members
            .iter()
            .filter(|(name, _)| wanted(name))
            .filter_map(|(name, _)| Some(Field::new(name.as_ref(), self.of(name)?.clone(), true)));
        let fields = Fields::from_iter(typed);
        let mut outcome = Ok(());
        for style in &self.styles {
            // JSON has no decimal comma.
            let style = Style { comma: false, ..*style };
            match json::columns(&[Some(object)], &fields, &|_| style) {
                Ok(_) => return Ok(()),
                Err(((_, what), column)) => outcome = Err(Fault { line: 0, column, what }),
            }
        }
        outcome
    }
}

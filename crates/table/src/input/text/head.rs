//! Reads what comes before a text file's rows: titles, comments and the header.

use std::io;

use super::dialect::Dialect;
use super::encoding::decode;
use super::layout::Head;
use super::lines::{is_blank, lines_of};
use super::scan::Scan;
use super::sniff::{Sniffed, distinct, sniff};
use super::stream::Chunks;
use super::unpack::cause;
use super::{Fault, TextLayout, json};
use crate::input::InputFormat;
use crate::{Error, ErrorKind, Result};

impl Scan<'_> {
    pub(super) fn damaged(&self, error: io::Error) -> Error {
        let is_whole = error.kind() == io::ErrorKind::Unsupported;
        let kind = if is_whole { ErrorKind::Unsupported } else { ErrorKind::InputDamaged };
        kind.at(&self.file.path, format!("cannot be read: {}", cause(&error)))
    }

    /// Takes the head off `chunks`, and gives `layout` its dialect and its names.
    pub(super) fn head(&self, chunks: &mut Chunks, layout: &mut TextLayout) -> Result<Head> {
        let damaged = |error| self.damaged(error);
        if chunks.peek(None).map_err(damaged)?.starts_with("\u{feff}".as_bytes()) {
            chunks.take(3);
        }
        let mut head = Head { titles: self.table.skip_rows.unwrap_or(0), ..Head::default() };
        chunks.skip_lines(head.titles).map_err(damaged)?;
        let lines = lines_of(chunks.peek(None).map_err(damaged)?);
        let comments = lines.take_while(|line| Some(line[0]) == layout.comment).count() as u64;
        chunks.skip_lines(comments).map_err(damaged)?;
        head.titles += comments;
        let start = chunks.peek(None).map_err(damaged)?;
        if self.is_json(start) {
            layout.is_document = json::is_document(start);
            head.opens_array = start.trim_ascii_start().starts_with(b"[");
            return Ok(head);
        }
        let is_tsv = self.table.format == Some(InputFormat::Tsv)
            || self.format == Some(InputFormat::Tsv) && start.contains(&b'\t');
        let model = self.first_file.and_then(|first| first.dialect);
        let mut named = model.map(|dialect| dialect.delimiter).or(is_tsv.then_some(b'\t'));
        // Excel's own way to name the delimiter.
        if let [b's', b'e', b'p', b'=', delimiter @ ..0x80, b'\r' | b'\n', ..] = *start {
            named = Some(delimiter);
            head.titles += 1;
            chunks.skip_lines(1).map_err(damaged)?;
        }
        let (text, _) = decode(chunks.peek(None).map_err(damaged)?, layout.encoding());
        let Sniffed { dialect, titles, row_names, doubt, .. } =
            sniff(&text, self.table, named, head.titles)
                .map_err(|what| ErrorKind::Ambiguous.at(&self.file.path, what))?;
        chunks.skip_lines(titles).map_err(damaged)?;
        head.titles += titles;
        head.row_names = row_names;
        head.doubt = doubt.map(|(kind, words)| (kind.to_owned(), words));
        layout.dialect = Some(dialect);
        self.header(chunks, &dialect, layout, &mut head)?;
        Ok(head)
    }

    fn is_json(&self, start: &[u8]) -> bool {
        let mut marks = start.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
        let opening = [marks.next(), marks.next(), marks.next()].map(Option::unwrap_or_default);
        self.format == Some(InputFormat::JsonLines)
            || self.table.format.is_none() && matches!(&opening, [b'{', b'"', _] | b"[{\"")
    }

    fn header(
        &self,
        chunks: &mut Chunks,
        dialect: &Dialect,
        layout: &mut TextLayout,
        head: &mut Head,
    ) -> Result<()> {
        let in_file = |what: String| Fault::new(0, what).in_file(&self.file.path, head.titles);
        let start = chunks.peek(Some(dialect)).map_err(|error| self.damaged(error))?;
        let (text, _) = decode(start, layout.encoding());
        if is_blank(&text) {
            return Ok(());
        }
        let mut cells = Vec::new();
        let len = dialect.row(&text, 0, &mut cells).map_err(in_file)?;
        if let Some(first) = self.first_file {
            layout.header.clone_from(&first.header);
            layout.names.clone_from(&first.names);
            return Ok(());
        }
        if self.table.no_header {
            layout.names = (1..=cells.len()).map(|place| format!("column{place}")).collect();
            return Ok(());
        }
        let lines = lines_of(text[..len].as_bytes()).count();
        let stored = lines_of(start).take(lines).map(<[u8]>::len).sum();
        if decode(&start[..stored], layout.encoding()).1 {
            return Err(in_file(layout.wrong_byte()));
        }
        layout.header = cells.iter().map(|cell| cell.trim().to_owned()).collect();
        layout.names = distinct(&layout.header);
        if head.row_names {
            layout.names.insert(0, String::new());
        }
        head.header_lines = lines as u64;
        chunks.take(stored);
        Ok(())
    }
}

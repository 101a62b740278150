//! Copies the bytes of a piece from an object store, before its reader wants them.
//!
//! A reader goes through all of a row group's columns side by side, and may start again. So the copy is
//! whole: in memory if the task is lent that, and otherwise in a temporary file.

use std::collections::HashSet;
use std::ops::Range;

use arrow_schema::SchemaRef;

use super::source::{Footer, InputFile, Kind, Source};
use crate::limits::FETCH_WINDOW_BYTES;
use crate::piece::Piece;
use crate::storage::{Fetched, FileReader, Requests, StoredFile};
use crate::workspace::{Sections, Workspace};

/// What will be read of some pieces.
#[derive(Clone)]
pub struct Wanted {
    /// A part of the plain schema.
    pub columns: SchemaRef,
    /// Of each column's chunk, or of text.
    pub most_bytes: u64,
}

/// A stretch of a file, and that file with the stretch at hand if it could be fetched.
pub struct FetchedPiece {
    pub span: Range<u64>,
    pub file: StoredFile,
}

impl Source {
    /// At most about so many of its file's bytes are a piece's.
    pub(crate) fn stored_bytes(&self, piece: &Piece) -> u64 {
        self.files.get(piece.file).map_or(0, |input| input.file.len().min(piece.unit.bytes))
    }

    /// Any fault is left for the piece's reader to meet, which has the words for it.
    pub(crate) fn fetch(
        &self,
        piece: &Piece,
        wanted: &Wanted,
        workspace: &dyn Workspace,
    ) -> Option<FetchedPiece> {
        let input = self.files.get(piece.file)?;
        let copy =
            input.file.is_remote().then(|| self.copy(input, piece, wanted, workspace)).flatten();
        let file = copy.map_or_else(|| input.file.clone(), |copy| input.file.read_by(copy));
        Some(FetchedPiece { span: piece.unit.span.clone(), file })
    }

    fn copy(
        &self,
        input: &InputFile,
        piece: &Piece,
        wanted: &Wanted,
        workspace: &dyn Workspace,
    ) -> Option<FileReader> {
        let span = &piece.unit.span;
        let start_of = |range: Range<u64>| {
            range.start..range.end.min(range.start.saturating_add(wanted.most_bytes))
        };
        let footer = match input.kind {
            // Compressed text is read straight through, and its reader fetches ahead by itself.
            Kind::Text(layout) if !self.layouts.get(layout)?.is_seekable() => return None,
            Kind::Text(_) => None,
            _ => Some(self.footer(piece.file, input).ok()?),
        };
        let file = input.file.open().ok()?;
        let ranges = match &footer {
            None => vec![start_of(span.clone())],
            Some(Footer::Arrow(footer)) => footer.ranges(span).into_iter().map(start_of).collect(),
            Some(Footer::Parquet(footer)) => {
                let real = self
                    .extraction(&wanted.columns)
                    .ok()?
                    .map_or(wanted.columns.clone(), |(real, _)| real);
                let names =
                    HashSet::<&String>::from_iter(real.fields().iter().map(|field| field.name()));
                let is_wanted = |name: &str, _: &_| {
                    names.contains(self.spelling.aliases.resolve(&name.to_owned()))
                };
                footer.chunk_ranges(&file, span.clone(), is_wanted, wanted.most_bytes)
            }
        };
        let requests = Requests::new(ranges, file.len());
        // The footer stays at hand for as long as the copy does.
        if let Some(room) = workspace.lend(requests.bytes()) {
            return Fetched::in_memory(&file, &requests, (room, footer)).ok();
        }
        let mut sections = Sections::new(workspace).ok()?;
        let copies = file.fetch(requests.ranges(), FETCH_WINDOW_BYTES).map(|bytes| {
            sections.write(&bytes.ok()?).ok()?;
            sections.finish_section().ok()
        });
        Some(Fetched::over(&file, &requests, copies.collect::<Option<_>>()?, footer))
    }
}

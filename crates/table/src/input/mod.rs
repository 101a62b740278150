//! A job's input: its files, their one schema, and the pieces that tasks read.

mod columns;
mod doubts;
mod find;
mod format;
mod ipc;
mod keys;
mod managed;
mod parquet;
mod read;
mod report;
mod survey;
mod table;
mod text;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};

use self::doubts::Doubts;
pub(crate) use self::find::refuse_scheme;
pub use self::read::Batches;
pub use self::table::{InputFormat, Quotes, Table, parse_type};
pub use self::text::Dialect;
use self::text::{BadRow, Style, TextLayout};
use crate::schema::Aliases;
use crate::{ErrorKind, Result, TableSchema};

/// What is added to an output's name for the file beside it that holds the bad rows.
pub(crate) const BAD_ROWS_ENDING: &str = ".bad-rows.jsonl";

type NextBatch = Box<dyn FnMut() -> Result<Option<RecordBatch>> + Send>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    Parquet,
    Arrow,
    /// With its place among the source's layouts.
    Text(usize),
}

/// A file as it was when the job was planned.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct InputFile {
    path: PathBuf,
    /// A table in memory has none.
    stamp: Option<Stamp>,
    kind: Kind,
}

/// A file's size and time.
type Stamp = (u64, i64, i64);

fn stamp(path: &Path) -> Result<Stamp> {
    let now = path.metadata().map_err(|error| find::unreadable(path, &error))?;
    Ok((now.len(), now.mtime(), now.mtime_nsec()))
}

impl InputFile {
    fn check(&self) -> Result<()> {
        if self.stamp.is_none() || Some(stamp(&self.path)?) == self.stamp {
            return Ok(());
        }
        let what = "is not the file that the job was planned on: it has changed, or differs between machines";
        Err(ErrorKind::InputChanged.at(&self.path, what))
    }
}

/// A part of a file that can be read on its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Unit {
    /// Row groups, Arrow's blocks, or bytes of text.
    span: Range<u64>,
    rows: u64,
    /// An estimate of the decoded size.
    bytes: u64,
    /// What a reader holds besides the batch that it gives.
    held_bytes: u64,
    /// The rows, with those that are skipped.
    lines: u64,
    /// The bytes of bad rows, which a reader of text passes over.
    gaps: Vec<Range<u64>>,
}

impl Unit {
    fn followed_by(mut self, next: Self) -> Self {
        self.gaps.extend(next.gaps);
        Self {
            span: self.span.start..next.span.end,
            rows: self.rows.saturating_add(next.rows),
            bytes: self.bytes.saturating_add(next.bytes),
            held_bytes: self.held_bytes.max(next.held_bytes),
            lines: self.lines.saturating_add(next.lines),
            gaps: self.gaps,
        }
    }
}

/// Consecutive rows of one file: the work of one task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    file: usize,
    unit: Unit,
    /// The rows of the input that come before it.
    first_row: u64,
    /// Those of its file, as a user would count them.
    lines_before: u64,
}

impl Piece {
    pub(crate) fn first_row(&self) -> u64 {
        self.first_row
    }

    pub(crate) fn rows(&self) -> u64 {
        self.unit.rows
    }
}

/// How the names and the values in all the files of an input are read.
#[derive(Default, Serialize, Deserialize)]
struct Spelling {
    nulls: Vec<String>,
    /// By column.
    day_first: BTreeMap<String, bool>,
    aliases: Aliases,
    spark_zone: Option<String>,
}

impl Spelling {
    fn style(&self, column: &String) -> Style {
        Style { comma: false, day_first: self.day_first.get(self.aliases.resolve(column)).copied() }
    }
}

/// What a worker needs to read any piece.
#[derive(Serialize, Deserialize)]
pub struct Source {
    files: Vec<InputFile>,
    /// Folders below it that are named `key=value` are columns.
    root: PathBuf,
    layouts: Vec<Arc<TextLayout>>,
    spelling: Arc<Spelling>,
    /// The columns whose type the user chose.
    retyped: BTreeSet<String>,
    /// The one schema that every file's rows are given.
    pub schema: TableSchema,
    #[serde(skip)]
    footers: Mutex<VecDeque<(usize, read::Footer)>>,
    /// The rest is only the planner's.
    #[serde(skip)]
    doubts: Doubts,
    /// If bad rows are skipped: the files that have any, by their places, with those rows.
    #[serde(skip)]
    bad_rows: Option<Vec<(usize, Vec<BadRow>)>>,
}

/// A planned input.
pub struct Input {
    /// The files and their schema.
    pub source: Source,
    /// In the order of their rows.
    pub pieces: Vec<Piece>,
}

impl Input {
    /// A table that no file holds. Each split is given its piece.
    pub(crate) fn in_memory(schema: arrow_schema::Schema, pieces: u32, rows: u64) -> Self {
        let unit = Unit {
            span: 0..0,
            rows,
            bytes: 8 * rows * schema.fields().len() as u64,
            held_bytes: 1,
            lines: rows,
            gaps: Vec::new(),
        };
        let pieces = (0..u64::from(pieces)).map(|index| Piece {
            file: 0,
            unit: unit.clone(),
            first_row: index * rows,
            lines_before: 0,
        });
        let (files, root, layouts, spelling, retyped, footers) = Default::default();
        let source = Source {
            files,
            root,
            layouts,
            spelling,
            retyped,
            schema: TableSchema::new(schema),
            footers,
            doubts: Doubts::default(),
            bad_rows: None,
        };
        Self { source, pieces: pieces.collect() }
    }

    /// The rows that the files promise.
    pub fn rows(&self) -> u64 {
        self.pieces.iter().map(Piece::rows).fold(0, u64::saturating_add)
    }

    /// An estimate of the decoded size.
    pub fn bytes(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.unit.bytes).fold(0, u64::saturating_add)
    }
}

impl Source {
    /// The files, in order.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|file| file.path.as_path())
    }

    /// The rows that were left out as unreadable, if the user allowed that.
    pub(crate) fn bad_rows(&self) -> Option<u64> {
        Some(self.bad_rows.as_ref()?.iter().map(|(_, rows)| rows.len() as u64).sum())
    }

    /// Writes those rows as JSON Lines.
    pub(crate) fn save_bad_rows(&self, out: &mut dyn std::io::Write) -> std::io::Result<()> {
        for (file, rows) in self.bad_rows.iter().flatten() {
            if let InputFile { path, kind: Kind::Text(layout), .. } = &self.files[*file] {
                text::save_bad_rows(path, &self.layouts[*layout], rows, out)?;
            }
        }
        Ok(())
    }

    /// Proves that this machine sees the files that the job was planned on.
    pub fn check(&self) -> Result<()> {
        self.files.iter().try_for_each(InputFile::check)
    }
}

/// The schema of a Parquet or Arrow file, with all its metadata.
pub(crate) fn stored_schema(path: &Path) -> Result<arrow_schema::Schema> {
    Ok(match format::detect(path, None)?.0 {
        Some(InputFormat::Arrow) => arrow_schema::Schema::clone(&ipc::IpcFile::open(path)?.schema),
        _ => parquet::ParquetFile::open(path)?.declared().clone(),
    })
}

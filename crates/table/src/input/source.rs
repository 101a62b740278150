//! A planned input: its files as they were, and how they are read.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use serde::{Deserialize, Serialize};

use super::buckets::Buckets;
use super::doubts::Doubts;
use super::ipc::IpcFile;
use super::parquet::ParquetFile;
use super::text::{self, BadRow, Spelling, TextLayout};
use crate::piece::{Piece, total_bytes, total_rows};
use crate::storage::StoredFile;
use crate::{Result, TableSchema};

/// Unused footers kept by a worker, whose threads mostly read pieces of the same few files.
const CACHED_FOOTERS: usize = 4;

#[derive(Clone)]
pub enum Footer {
    Parquet(Arc<ParquetFile>),
    Arrow(Arc<IpcFile>),
}

impl Footer {
    fn is_in_use(&self) -> bool {
        match self {
            Self::Parquet(file) => Arc::strong_count(file) > 1,
            Self::Arrow(file) => Arc::strong_count(file) > 1,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Parquet,
    Arrow,
    /// With its place among the source's layouts.
    Text(usize),
}

#[derive(Serialize, Deserialize)]
pub struct InputFile {
    pub file: StoredFile,
    pub kind: Kind,
    /// Set if it is text of which only a sample has been read.
    pub draft: Option<Box<Draft>>,
}

/// What the readers of a draft's pieces must report.
#[derive(Serialize, Deserialize)]
pub struct Draft {
    /// Names the file's findings.
    pub id: u64,
    /// For each value of a row, whether it is looked at.
    pub inspected_columns: Vec<bool>,
}

/// The place of a column, and then that of a member in each struct on the way down.
#[derive(Clone, Serialize, Deserialize)]
pub struct MemberPath(pub Vec<usize>);

/// What a worker needs to read any piece.
#[derive(Serialize, Deserialize)]
pub struct Source {
    pub(super) files: Vec<InputFile>,
    /// Folders below it that are named `key=value` are columns.
    pub(super) root: PathBuf,
    pub(super) layouts: Vec<Arc<TextLayout>>,
    pub(super) spelling: Arc<Spelling>,
    /// The columns whose type the user chose.
    pub(super) retyped: BTreeSet<String>,
    /// The one schema that every file's rows are given.
    pub schema: TableSchema,
    /// Its last columns, which are members of others.
    pub(super) members: Vec<MemberPath>,
    pub(super) buckets: Option<Buckets>,
    /// The folder in which the readers of a draft save their findings.
    pub(super) findings: Option<PathBuf>,
    #[serde(skip)]
    pub(super) footers: Mutex<VecDeque<(usize, Footer)>>,
    #[serde(skip)]
    pub(super) is_remote: OnceLock<bool>,
    /// The rest is only the planner's.
    #[serde(skip)]
    pub(super) doubts: Doubts,
    /// If bad rows are skipped: the files that have any, by their places, with those rows.
    #[serde(skip)]
    pub(super) bad_rows: Option<Vec<(usize, Vec<BadRow>)>>,
}

/// A planned input.
pub struct Input {
    /// The files and their schema.
    pub source: Source,
    /// In the order of their rows.
    pub pieces: Vec<Piece>,
}

impl Input {
    /// The rows that the files promise.
    pub fn rows(&self) -> u64 {
        total_rows(&self.pieces)
    }

    /// An estimate of the decoded size.
    pub fn bytes(&self) -> u64 {
        total_bytes(&self.pieces)
    }
}

impl Source {
    /// The files, in order.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|input| input.file.path.as_path())
    }

    /// Whether any of its files is in an object store.
    pub(crate) fn is_remote(&self) -> bool {
        *self.is_remote.get_or_init(|| self.files.iter().any(|input| input.file.is_remote()))
    }

    pub(crate) fn buckets(&self) -> Option<&Buckets> {
        self.buckets.as_ref()
    }

    pub(crate) fn save_findings_in(&mut self, folder: PathBuf) {
        self.findings = Some(folder);
    }

    /// All that decides which values are read.
    pub(crate) fn reading(&self) -> impl Serialize {
        let files = Vec::from_iter(self.files.iter().map(|input| (&input.file, input.kind)));
        (files, &self.root, &self.layouts, &self.spelling, &self.retyped, &self.schema)
    }

    /// The rows that were left out as unreadable, if the user allowed that.
    pub(crate) fn bad_rows(&self) -> Option<u64> {
        Some(self.bad_rows.as_ref()?.iter().map(|(_, rows)| rows.len() as u64).sum())
    }

    /// Writes those rows as JSON Lines.
    pub(crate) fn save_bad_rows(&self, out: &mut dyn std::io::Write) -> std::io::Result<()> {
        for (file, rows) in self.bad_rows.iter().flatten() {
            if let InputFile { file, kind: Kind::Text(layout), .. } = &self.files[*file] {
                text::save_bad_rows(file, &self.layouts[*layout], rows, out)?;
            }
        }
        Ok(())
    }

    /// Proves that this machine sees the files that the job was planned on.
    pub fn check(&self) -> Result<()> {
        self.files.iter().try_for_each(|input| input.file.check())
    }

    /// The footer of a Parquet or Arrow file, given with its place among the files.
    pub(super) fn footer(&self, index: usize, input: &InputFile) -> Result<Footer> {
        let footers = || self.footers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, footer)) = footers().iter().find(|(cached, _)| *cached == index) {
            return Ok(footer.clone());
        }
        let file = &input.file;
        let footer = match input.kind {
            Kind::Arrow => Footer::Arrow(Arc::new(file.blame(IpcFile::open(file))?)),
            _ => Footer::Parquet(Arc::new(file.blame(ParquetFile::open(file))?)),
        };
        let mut footers = footers();
        let mut unused = 0;
        footers.retain(|(_, footer)| {
            unused += usize::from(!footer.is_in_use());
            footer.is_in_use() || unused < CACHED_FOOTERS
        });
        footers.push_front((index, footer.clone()));
        Ok(footer)
    }
}

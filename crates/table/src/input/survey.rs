//! Opens every file of an input, to settle its schema and cut its pieces.

use std::path::Path;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use indexmap::IndexSet;

use super::buckets::{Buckets, Label};
use super::columns::Columns;
use super::find::{Found, find_files, folder_values};
use super::folder_types::FolderColumn;
use super::ipc::IpcFile;
use super::parquet::ParquetFile;
use super::report::Report;
use super::source::{Draft, Input, InputFile, Kind, Source};
use super::text::{Place, Scan, Scanned, TextLayout};
use super::{InputFormat, Table, format};
use crate::limits::PIECE_BYTES;
use crate::piece::{Piece, Unit};
use crate::schema::{Categories, notes, pandas};
use crate::storage::{StoredFile, in_parallel, with_listings};
use crate::{Format, Result, TableSchema};

/// Files that a client holds at a time while it plans.
const FILES_PER_ROUND: usize = 256;

enum Content {
    Typed(Kind, Schema, Vec<(String, Categories)>, Vec<Unit>, Option<Label>),
    /// With the id of its findings, if it was left to the workers.
    Text(Box<Scanned>, u64),
}

impl Content {
    fn typed(
        kind: Kind,
        schema: Schema,
        categories: Vec<(String, Categories)>,
        units: Vec<Unit>,
    ) -> Self {
        let rows = units.iter().fold(0u64, |rows, unit| rows.saturating_add(unit.rows));
        let label = Label::of(&schema);
        let schema = notes::attach(pandas::with_range_as_column(schema, rows));
        Self::Typed(kind, schema, categories, units, label)
    }
}

/// May know a text file without reading it. It then also gives the id of the file's findings.
type KnownText<'a> = &'a (dyn Fn(&Scan<'_>) -> Option<(Scanned, u64)> + Sync);

struct Survey<'a> {
    known: KnownText<'a>,
    table: &'a Table,
    wanted: &'a (dyn Fn(&str) -> bool + Sync),
    enough_rows: u64,
    /// With `--header-in-first-file`, once that is read: its layout, and how the others are read.
    after_first: Option<(Arc<TextLayout>, Table)>,
}

impl Input {
    /// Finds a table's files, and reads their footers or their text. `keys` are read even if its
    /// columns do not list them, and the types are such that `output` can hold them.
    pub fn plan(table: &Table, keys: &[String], output: Format) -> Result<Self> {
        Self::plan_start(table, keys, output, u64::MAX)
    }

    /// Plans only so much as has `enough_rows`.
    pub(crate) fn plan_start(
        table: &Table,
        keys: &[String],
        output: Format,
        enough_rows: u64,
    ) -> Result<Self> {
        with_listings(|| {
            Self::plan_found(table, keys, &find_files(table)?, output, enough_rows, &|_| None)
        })
    }

    pub(super) fn plan_found(
        table: &Table,
        keys: &[String],
        found: &Found,
        output: Format,
        enough_rows: u64,
        known: KnownText<'_>,
    ) -> Result<Self> {
        let wanted = &table.wanted(keys);
        let mut survey = Survey { known, table, wanted, enough_rows, after_first: None };
        let mut bad_rows = Vec::new();
        let mut labels = Vec::new();
        let (mut columns, mut layouts) = (Columns::new(table)?, IndexSet::<Arc<TextLayout>>::new());
        let (mut files, mut units, mut report, mut rows) =
            (Vec::new(), Vec::new(), Report::default(), 0u64);
        let mut last_schema = SchemaRef::new(Schema::empty());
        let mut unread = &found.paths[..];
        while !unread.is_empty() {
            let awaits_header = table.header_in_first_file && survey.after_first.is_none();
            let most = if enough_rows == u64::MAX && !awaits_header { FILES_PER_ROUND } else { 1 };
            let round;
            (round, unread) = unread.split_at(most.min(unread.len()));
            let opened =
                in_parallel(round, found.is_remote(), |path, threads| survey.open(path, threads))?;
            for (path, (file, content)) in round.iter().zip(opened) {
                let mut draft = None;
                let mut stated = Vec::new();
                let (kind, own, lines_before) = match content {
                    Content::Typed(kind, schema, categories, own, label) => {
                        labels.push(label);
                        stated = FolderColumn::stated_by(&schema);
                        if *last_schema != schema {
                            last_schema = Arc::new(schema);
                        }
                        columns.add_typed(path, last_schema.clone(), categories);
                        (kind, own, 0)
                    }
                    Content::Text(scanned, id) => {
                        labels.push(None);
                        report.add(path, &scanned, table)?;
                        let Scanned { layout, shapes, units, lines_before, .. } = *scanned;
                        draft = scanned
                            .inspected_columns
                            .map(|inspected_columns| Box::new(Draft { id, inspected_columns }));
                        if !scanned.bad_rows.is_empty() {
                            bad_rows.push((files.len(), scanned.bad_rows));
                        }
                        let index = layouts.insert_full(Arc::new(layout)).0;
                        if awaits_header && !layouts[index].names.is_empty() {
                            let others =
                                Table { no_header: true, skip_rows: None, ..table.clone() };
                            survey.after_first = Some((layouts[index].clone(), others));
                        }
                        columns.add_text(path, layouts[index].clone(), shapes);
                        (Kind::Text(index), units, lines_before)
                    }
                };
                columns.add_folders(folder_values(&found.root, path), &stated);
                rows = own.iter().fold(rows, |rows, unit| rows.saturating_add(unit.rows));
                files.push(InputFile { file, kind, draft });
                units.push((own, lines_before));
            }
            if rows >= enough_rows {
                break;
            }
        }
        report.show(table)?;
        let settled = columns.settle(keys, output)?;
        let mut pieces = Vec::new();
        for (file, ((units, lines_before), absent)) in
            units.into_iter().zip(settled.absent).enumerate()
        {
            // Each stretch of a draft reports its own findings.
            let piece_bytes = if files[file].draft.is_some() { 0 } else { PIECE_BYTES };
            cut_pieces(file, units, lines_before, absent, piece_bytes, &mut pieces);
        }
        let mut source = Source {
            files,
            root: found.root.clone(),
            layouts: layouts.into_iter().collect(),
            spelling: Arc::new(settled.spelling),
            retyped: settled.retyped,
            schema: settled.schema,
            members: Vec::new(),
            findings: None,
            buckets: Buckets::of(labels),
            footers: Default::default(),
            is_remote: Default::default(),
            doubts: table.doubts(),
            bad_rows: table.skip_bad_rows.then_some(bad_rows),
        };
        source.add_members(keys)?;
        Ok(Self { source, pieces })
    }

    /// Files in a `folder` that an earlier stage of the job has written, with rows of this `schema`.
    pub(crate) fn of_parts<'a>(
        folder: &Path,
        names: impl Iterator<Item = &'a str>,
        format: Format,
        schema: &TableSchema,
    ) -> Result<Self> {
        let found =
            Found { paths: names.map(|name| folder.join(name)).collect(), root: folder.to_owned() };
        let table = Table { format: format.extension().parse().ok(), ..Table::default() };
        // What the columns give to warn of has been said of the job's input.
        let mut input =
            tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
                Self::plan_found(&table, &[], &found, format, u64::MAX, &|_| None)
            })?;
        input.source.schema = schema.clone();
        Ok(input)
    }
}

impl Survey<'_> {
    fn open(&self, path: &Path, threads: usize) -> Result<(StoredFile, Content)> {
        let stored = StoredFile::find(path)?;
        let content = stored.blame(self.content(&stored, threads))?;
        Ok((stored, content))
    }

    fn content(&self, stored: &StoredFile, threads: usize) -> Result<Content> {
        let (format, codec) = format::detect(stored, self.table.format)?;
        Ok(match format {
            Some(InputFormat::Parquet) => {
                let file = ParquetFile::open(stored)?;
                let categories = Categories::of(file.declared(), self.wanted, |column, into| {
                    file.categories(column, into)
                })?;
                Content::typed(
                    Kind::Parquet,
                    file.declared().clone(),
                    categories,
                    file.units(self.wanted)?,
                )
            }
            Some(InputFormat::Arrow) => {
                let file = IpcFile::open(stored)?;
                let categories = Categories::of(&file.schema, self.wanted, |column, into| {
                    file.dictionaries(column, |values| into.add_array(values))
                })?;
                Content::typed(Kind::Arrow, Schema::clone(&file.schema), categories, file.units())
            }
            _ => {
                let (first_file, table) = match &self.after_first {
                    Some((first, others)) => (Some(&**first), others),
                    None => (None, self.table),
                };
                let Self { wanted, enough_rows, .. } = *self;
                let scan = Scan {
                    file: stored,
                    format,
                    codec,
                    table,
                    wanted,
                    first_file,
                    place: Place::Client { threads },
                    enough_rows,
                };
                let (scanned, id) = match (self.known)(&scan) {
                    Some(known) => known,
                    None => (scan.run()?, 0),
                };
                Content::Text(Box::new(scanned), id)
            }
        })
    }
}

/// `absent` columns are not in the file, and take memory all the same.
pub(super) fn cut_pieces(
    file: usize,
    units: Vec<Unit>,
    mut lines_before: u64,
    absent: usize,
    piece_bytes: u64,
    pieces: &mut Vec<Piece>,
) {
    // A piece must not reach across bad rows that it does not list.
    let mut has_dropped_gaps = false;
    for mut unit in units {
        unit.bytes = unit.bytes.saturating_add(unit.rows.saturating_mul(8 * absent as u64));
        let lines = unit.lines;
        match pieces.last_mut() {
            Some(piece)
                if piece.file == file
                    && (piece.unit.span.end == unit.span.start || !has_dropped_gaps)
                    && piece.unit.bytes.saturating_add(unit.bytes) <= piece_bytes =>
            {
                piece.unit = std::mem::take(&mut piece.unit).followed_by(unit);
            }
            _ if unit.rows == 0 => has_dropped_gaps |= !unit.gaps.is_empty(),
            last => {
                let first_row =
                    last.map_or(0, |last| last.first_row.saturating_add(last.unit.rows));
                pieces.push(Piece { file, unit, first_row, lines_before, joined: Vec::new() });
            }
        }
        lines_before = lines_before.saturating_add(lines);
    }
}

/// The schema of a Parquet or Arrow file, with all its metadata.
pub fn stored_schema(path: &Path) -> Result<Schema> {
    let file = StoredFile::find(path)?;
    Ok(match format::detect(&file, None)?.0 {
        Some(InputFormat::Arrow) => Schema::clone(&IpcFile::open(&file)?.schema),
        _ => ParquetFile::open(&file)?.declared().clone(),
    })
}

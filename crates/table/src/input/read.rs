//! Reads a piece of any format, and gives its rows the job's schema.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};

use super::find::folder_values;
use super::members::Extraction;
use super::parquet::TimeChoices;
use super::source::{Footer, Kind, Source};
use super::text;
use crate::coded::{self, Coded, Strings, as_coded};
use crate::cut::{Cutter, batch_bytes, join_slices, least_bytes, most_bytes};
use crate::limits::MAX_READ_BYTES;
use crate::piece::{BatchSize, NextRows, Piece, Rows, batch_bytes_for};
use crate::schema::{convert, pandas, plain_type, retype, uuids_as_text};
use crate::shard::varying_parts;
use crate::storage::StoredFile;
use crate::workspace::{self, Workspace};
use crate::{Error, ErrorKind, Result};

/// Where a file has one of the job's columns.
enum Origin {
    /// With how its text is read, if the user chose its type.
    Column {
        place: usize,
        retyped: Option<text::Style>,
    },
    /// A column of UUIDs, which the user wants as text.
    Uuids(usize),
    /// One value, from a folder's name.
    Folder(ArrayRef),
    /// A first value and a step, from pandas.
    Range(i64, i64),
    Nowhere,
}

impl Source {
    /// Reads a piece, in batches sized for a scatter into `partitions`.
    pub fn read(&self, piece: &Piece, partitions: u32) -> Result<Batches> {
        self.read_columns(
            piece,
            self.schema.plain().clone(),
            batch_bytes_for(partitions),
            workspace::unlimited(),
        )
    }

    /// Reads only the columns of `schema`, which is a part of the plain one.
    pub(crate) fn read_columns(
        &self,
        piece: &Piece,
        schema: SchemaRef,
        batch_bytes: u64,
        workspace: Arc<dyn Workspace>,
    ) -> Result<Batches> {
        self.read_as(piece, schema, Strings::Plain, batch_bytes, workspace)
    }

    /// The same, with a say in the form of `strings`.
    pub(crate) fn read_as(
        &self,
        piece: &Piece,
        schema: SchemaRef,
        strings: Strings,
        batch_bytes: u64,
        workspace: Arc<dyn Workspace>,
    ) -> Result<Batches> {
        let malformed = || ErrorKind::Internal.says("a piece names no file");
        let input = self.files.get(piece.file).ok_or_else(malformed)?;
        let unit = &piece.unit;
        let fetched = workspace.take_fetched(&input.file, &unit.span);
        let file = fetched.as_ref().unwrap_or(&input.file);
        let (schema, extraction) = match self.extraction(&schema)? {
            Some((real, extraction)) => (real, Some(extraction)),
            None => (schema, None),
        };
        file.check()?;
        let folders = folder_values(&self.root, &file.path);
        let mut size = BatchSize {
            rows: piece.rows_per_read(batch_bytes),
            bytes: batch_bytes.min(MAX_READ_BYTES),
        };
        // Nulls and the names of folders take room in a batch, and none in the file.
        let nulls = schema.fields().iter().map(|field| least_bytes(field.data_type()));
        let names = folders.iter().map(|(_, value)| value.as_ref().map_or(0, |value| value.len()));
        let least_row = nulls.chain(names).fold(1, usize::saturating_add);
        size.rows = size.rows.min(size.most_bytes() as usize / least_row).max(1);
        workspace.require_row(least_row as u64, &file.path)?;

        let aliases = &self.spelling.aliases;
        let mut wanted = HashMap::<&String, &Field>::from_iter(
            schema.fields().iter().map(|field| (field.name(), &**field)),
        );
        let mut range = None;
        // The places of the wanted columns in a file, and the columns as the file declares them.
        let mut present = |stored: &Schema| -> (Vec<_>, Vec<_>) {
            range = pandas::named_range(stored);
            let fields = stored.fields().iter().cloned().enumerate();
            fields
                .filter(|(_, field)| wanted.remove(aliases.resolve(field.name())).is_some())
                .unzip()
        };
        let chosen_type = |own: &Field| {
            let name = self.retyped.get(aliases.resolve(own.name()))?;
            Some(schema.field_with_name(name).ok()?.data_type().clone())
        };
        let (reader, fields) = match input.kind {
            Kind::Text(index) => {
                let layout = self.layouts.get(index).ok_or_else(malformed)?;
                let fields = layout.names.iter().filter_map(|own| {
                    Some(Arc::new(wanted.remove(aliases.resolve(own))?.clone().with_name(own)))
                });
                let fields = Vec::from_iter(fields);
                let stored = Arc::new(Schema::new(fields.clone()));
                let form = (layout.clone(), self.spelling.clone());
                workspace.require(unit.held_bytes, &file.path, || {
                    format!("a row of about {} bytes", unit.held_bytes / 4)
                })?;
                let report = input.draft.as_ref().map(|draft| text::Reporting {
                    inspected_columns: draft.inspected_columns.clone(),
                    path: self
                        .findings
                        .as_ref()
                        .map(|folder| text::saved::new_path(folder, draft.id, unit.span.start)),
                });
                (file.blame(text::read(file, form, piece, stored, size.rows, report))?, fields)
            }
            _ => match self.footer(piece.file, input)? {
                Footer::Parquet(footer) => {
                    let (columns, fields) = present(footer.declared());
                    let choices = TimeChoices {
                        retyped: fields.iter().map(|field| chosen_type(field)).collect(),
                        spark_zone: self.spelling.spark_zone.as_ref(),
                    };
                    (
                        footer.read(
                            (file.open()?, unit.span.clone()),
                            &columns,
                            size,
                            choices,
                            strings,
                            workspace.clone(),
                        )?,
                        fields,
                    )
                }
                Footer::Arrow(footer) => {
                    let (columns, fields) = present(&footer.schema);
                    (
                        footer.read(
                            (file.open()?, unit.span.clone()),
                            columns,
                            size,
                            workspace.clone(),
                        )?,
                        fields,
                    )
                }
            },
        };
        let names = fields.iter().map(|field| aliases.resolve(field.name()));
        let places = HashMap::<&String, usize>::from_iter(names.zip(0..));
        let folders = HashMap::<_, _>::from_iter(
            folders.iter().map(|(key, value)| (aliases.resolve(key), value)),
        );
        let origins = schema.fields().iter().map(|field| {
            match (places.get(field.name()), folders.get(field.name())) {
                (Some(&place), _)
                    if fields[place].extension_type_name() == Some("arrow.uuid")
                        && *fields[place].data_type() == DataType::FixedSizeBinary(16)
                        && *field.data_type() == DataType::LargeUtf8 =>
                {
                    Ok(Origin::Uuids(place))
                }
                (Some(&place), _) => Ok(Origin::Column {
                    place,
                    retyped: self
                        .retyped
                        .contains(field.name())
                        .then(|| self.spelling.style(field.name())),
                }),
                (None, Some(value)) => {
                    self.folder_column(file, field, value.as_deref()).map(Origin::Folder)
                }
                (None, None) => Ok(range
                    .as_ref()
                    .filter(|range| aliases.resolve(&range.name) == field.name())
                    .map_or(Origin::Nowhere, |range| Origin::Range(range.start, range.step))),
            }
        });
        Ok(Batches {
            file: file.clone(),
            reader,
            origins: origins.collect::<Result<_>>()?,
            schema,
            extraction,
            strings,
            rows_left: input.draft.is_none().then_some(unit.rows),
            has_ended: false,
            rows_before: piece.lines_before,
            size,
            cutter: Cutter::new(size.most_bytes() as usize),
            cut: VecDeque::new(),
            workspace,
        })
    }

    fn folder_column(
        &self,
        file: &StoredFile,
        field: &Field,
        value: Option<&str>,
    ) -> Result<ArrayRef> {
        let value = value.filter(|value| !self.spelling.nulls.iter().any(|null| null == value));
        text::parse_column(
            [value].into_iter(),
            field.data_type(),
            self.spelling.style(field.name()),
        )
        .map_err(|_| {
            let (name, value) = (field.name(), value.unwrap_or_default());
            ErrorKind::Schema.at(
                &file.path,
                format!(
                    "is in a folder whose {name:?} is {value:?}, which does not fit {}",
                    field.data_type()
                ),
            )
        })
    }
}

/// Arrow's files may have bytes under a null string. Some steps would keep those and others drop them, and
/// where a part's pages end must not depend on which.
fn with_empty_nulls(column: ArrayRef) -> Result<ArrayRef> {
    let is_text = matches!(column.data_type(), DataType::LargeUtf8 | DataType::LargeBinary);
    let Some(nulls) = column.nulls().filter(|_| is_text) else { return Ok(column) };
    let offsets = varying_parts(&column).0;
    if (!nulls.inner()).set_indices().all(|row| offsets[row] == offsets[row + 1]) {
        return Ok(column);
    }
    Ok(arrow_select::take::take(
        &column,
        &UInt32Array::from_iter_values(0..column.len() as u32),
        None,
    )?)
}

/// The rows of a piece, in the job's plain schema.
pub struct Batches {
    file: StoredFile,
    reader: NextRows,
    /// The reader must not be asked again.
    has_ended: bool,
    schema: SchemaRef,
    /// Set if the source has members of structs as columns.
    extraction: Option<Extraction>,
    /// Only the crate's own callers ask for coded columns.
    strings: Strings,
    origins: Vec<Origin>,
    /// `None` in a draft, which promises no count.
    rows_left: Option<u64>,
    rows_before: u64,
    size: BatchSize,
    cutter: Cutter,
    /// The batches that are ready.
    cut: VecDeque<RecordBatch>,
    workspace: Arc<dyn Workspace>,
}

impl Batches {
    /// The next batch. The end comes only after all promised rows, from a file that is unchanged.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let read = self.read_until_cut();
        // A file that is rewritten under the reader looks damaged, or worse, does not.
        self.file.check()?;
        read?;
        let Some(batch) = self.cut.pop_front() else { return Ok(None) };
        if most_bytes(batch.columns()) as u64 > self.size.most_bytes()
            && batch_bytes(&batch) as u64 > self.size.most_bytes()
        {
            let last_row = batch.slice(batch.num_rows() - 1, 1);
            self.workspace.require_row(batch_bytes(&last_row) as u64, &self.file.path)?;
        }
        match &self.extraction {
            Some(extraction) => extraction.apply(&batch, with_empty_nulls).map(Some),
            None => Ok(Some(batch)),
        }
    }

    /// Reads until a batch is ready, or the piece has ended.
    fn read_until_cut(&mut self) -> Result<()> {
        while self.cut.is_empty() && !self.has_ended {
            let read = (self.reader)()?;
            self.has_ended = read.is_none();
            let rows = read.as_ref().map_or(0, |read| read.batch.num_rows()) as u64;
            if self.rows_left.is_some_and(|left| rows > left || self.has_ended && left > 0) {
                let what = "is damaged: it does not hold the number of rows that it says";
                return Err(ErrorKind::InputDamaged.at(&self.file.path, what));
            }
            let batch = read.as_ref().map(|read| self.conform(&read.batch)).transpose()?;
            self.rows_left = self.rows_left.map(|left| left - rows);
            self.rows_before += rows;
            let mut keep =
                |slices: &[RecordBatch]| join_slices(slices).map(|batch| self.cut.push_back(batch));
            if let Some(batch) = batch {
                self.cutter.push(&batch, &mut keep)?;
            }
            if read.is_none_or(|Rows { ends_batch, .. }| ends_batch) {
                self.cutter.flush(&mut keep)?;
            }
        }
        Ok(())
    }

    fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let columns =
            self.schema.fields().iter().zip(&self.origins).map(|(field, origin)| match *origin {
                Origin::Nowhere => Ok(new_null_array(field.data_type(), rows)),
                Origin::Uuids(place) => {
                    Ok(uuids_as_text(batch.column(place).as_fixed_size_binary()))
                }
                Origin::Folder(ref value) => {
                    Ok(arrow_select::take::take(value, &UInt32Array::from_value(0, rows), None)?)
                }
                Origin::Range(start, step) => {
                    let values = (self.rows_before as i64..)
                        .take(rows)
                        .map(|row| start.wrapping_add(row.wrapping_mul(step)));
                    let values: ArrayRef =
                        Arc::new(arrow_array::Int64Array::from_iter_values(values));
                    retype(&values, field.data_type()).map_err(|error| self.misfit(0, field, error))
                }
                Origin::Column { place, retyped } => {
                    let change = |column: &ArrayRef| match retyped {
                        None => convert(column, field.data_type()),
                        Some(style) if plain_type(column.data_type()) == DataType::LargeUtf8 => {
                            let texts = convert(column, &DataType::LargeUtf8)?;
                            let parsed = text::parse_column(
                                texts.as_string::<i64>().iter(),
                                field.data_type(),
                                style,
                            );
                            parsed.map_err(|_| {
                                ArrowError::ParseError(format!("it is not {}", field.data_type()))
                            })
                        }
                        Some(_) => retype(column, field.data_type()),
                    };
                    let column = batch.column(place);
                    let fits = |coded: &Coded| coded.values().data_type() == field.data_type();
                    if self.strings == Strings::MayBeCoded
                        && retyped.is_none()
                        && as_coded(column).is_some_and(fits)
                    {
                        return Ok(column.clone());
                    }
                    let column = &coded::expand(column)?;
                    change(column).map_err(|error| {
                        let found = (0..rows)
                            .find_map(|row| Some((row, change(&column.slice(row, 1)).err()?)));
                        let (row, error) = found.unwrap_or((0, error));
                        self.misfit(row, field, error)
                    })
                }
            });
        coded::batch(
            &self.schema,
            columns.map(|column| with_empty_nulls(column?)).collect::<Result<_>>()?,
            rows,
        )
        .map_err(|error| {
            ErrorKind::InputDamaged.at(&self.file.path, format!("is damaged: {error}"))
        })
    }

    fn misfit(&self, row: usize, field: &Field, error: ArrowError) -> Error {
        let (row, name) = (self.rows_before + row as u64 + 1, field.name());
        let what = format!(
            "at row {row}, column {name:?}: it does not fit the input's type ({error}); choose another with --types"
        );
        ErrorKind::Schema.at(&self.file.path, what)
    }
}

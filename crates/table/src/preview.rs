//! The first rows of a table, as text.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_ipc::reader::FileReader;
use arrow_schema::{DataType, Schema};

use crate::error::decoding;
use crate::input::{ParquetFile, find_files};
use crate::schema::Unifier;
use crate::{ErrorKind, Result};

const MAX_BATCH_ROWS: usize = 8192;

/// The first rows of a table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Preview {
    /// Each column's name and type.
    pub columns: Vec<(String, String)>,
    /// Each value as text, or `None` for null.
    pub rows: Vec<Vec<Option<String>>>,
}

/// Reads up to `limit` rows from a Parquet or Arrow file, a folder or a glob.
pub fn preview(pattern: &Path, limit: usize) -> Result<Preview> {
    let paths = find_files(&[PathBuf::from(pattern)])?;
    let (mut unifier, mut batches, mut left) = (Unifier::default(), Vec::new(), limit);
    for path in &paths {
        unifier.add(path, &declared_schema(path)?)?;
        let mut next = open(path, left.clamp(1, MAX_BATCH_ROWS))?;
        while left > 0
            && let Some(batch) = next()?
        {
            batches.push(batch.slice(0, batch.num_rows().min(left)));
            left = left.saturating_sub(batch.num_rows());
        }
        if left == 0 {
            break;
        }
    }
    let schema = unifier.finish();
    let fields = schema.declared().fields();
    let mut rows = Vec::new();
    for batch in &batches {
        let columns = fields.iter().map(|field| match batch.column_by_name(field.name()) {
            Some(column) => texts(column, field.data_type()),
            None => Ok(vec![None; batch.num_rows()]),
        });
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        rows.extend(
            (0..batch.num_rows())
                .map(|row| columns.iter_mut().map(|column| column[row].take()).collect()),
        );
    }
    let columns =
        fields.iter().map(|field| (field.name().clone(), field.data_type().to_string())).collect();
    Ok(Preview { columns, rows })
}

fn texts(column: &dyn Array, declared: &DataType) -> Result<Vec<Option<String>>> {
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("null"))?;
    let raw_intervals = arrow_array::cast::AsArray::as_fixed_size_binary_opt(column)
        .filter(|_| matches!(declared, DataType::Interval(_)));
    let text = |row| match raw_intervals.map(|intervals| intervals.value(row).as_chunks().0) {
        Some(&[months, days, millis]) => {
            let [months, days, millis] = [months, days, millis].map(i32::from_le_bytes);
            format!("{months} months {days} days {millis} ms")
        }
        _ => formatter.value(row).try_to_string().unwrap_or_else(|error| error.to_string()),
    };
    let nulls = column.logical_nulls();
    Ok((0..column.len())
        .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| text(row)))
        .collect())
}

pub(crate) fn declared_schema(path: &Path) -> Result<Schema> {
    Ok(match arrow_file(path)? {
        Some(reader) => Schema::clone(&reader.schema()),
        None => ParquetFile::open(path)?.declared().clone(),
    })
}

type NextBatch<'a> = Box<dyn FnMut() -> Result<Option<RecordBatch>> + 'a>;

fn open(path: &Path, batch_rows: usize) -> Result<NextBatch<'_>> {
    if let Some(mut reader) = arrow_file(path)? {
        return Ok(Box::new(move || decoding(path, || reader.next().transpose())));
    }
    let file = ParquetFile::open(path)?;
    let mut reader =
        file.read(0..usize::MAX, &Vec::from_iter(0..file.declared().fields().len()), batch_rows)?;
    Ok(Box::new(move || reader.next_batch()))
}

fn arrow_file(path: &Path) -> Result<Option<FileReader<File>>> {
    let unreadable = |error| ErrorKind::InputMissing.at(path, format!("cannot be read: {error}"));
    let (file, mut magic) = (File::open(path).map_err(unreadable)?, Vec::new());
    (&file).take(6).read_to_end(&mut magic).map_err(unreadable)?;
    (magic == b"ARROW1").then(|| decoding(path, || FileReader::try_new(file, None))).transpose()
}

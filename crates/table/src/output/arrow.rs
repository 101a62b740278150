//! Encodes a part as an Arrow IPC file.
//!
//! A file has one dictionary for each column, which must come before its rows. So a part that has
//! any is first written in plain types to a temporary file, while its values are collected.

use std::collections::HashMap;
use std::fs::File;
use std::io::Seek;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array, make_array};
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_ipc::CompressionType;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{ArrowError, DataType, Schema, SchemaRef};
use parquet::file::writer::TrackedWrite;

use crate::Compression;
use crate::format::FileOptions;
use crate::schema::{children, contains, restore};
use crate::storage::NewFile;

type Result<T> = std::result::Result<T, ArrowError>;

pub struct ArrowPart {
    writer: FileWriter<TrackedWrite<Box<dyn NewFile>>>,
    declared: SchemaRef,
    plain: SchemaRef,
    held: Option<StreamWriter<TrackedWrite<File>>>,
    /// In the order that [`encode`] meets them.
    dictionaries: Vec<Values>,
}

/// One dictionary's values.
struct Values {
    converter: RowConverter,
    entries: HashMap<Box<[u8]>, u32>,
    /// Set once all are known.
    whole: Option<ArrayData>,
}

fn has_dictionary(data_type: &DataType) -> bool {
    contains(data_type, &|part| matches!(part, DataType::Dictionary(..)))
}

impl ArrowPart {
    pub fn new(
        file: Box<dyn NewFile>,
        temporary_file: impl FnOnce() -> std::io::Result<File>,
        (declared, categories): (Schema, Vec<Vec<String>>),
        plain: SchemaRef,
        (codec, chosen): (Compression, FileOptions),
    ) -> Result<Self> {
        let options = IpcWriteOptions::default().try_with_compression(match codec {
            Compression::Zstd => Some(CompressionType::ZSTD),
            Compression::Lz4 => Some(CompressionType::LZ4_FRAME),
            Compression::Snappy | Compression::None => None,
        })?;
        let options = options.try_with_compression_level(chosen.compression_level)?;
        // Rows that are held must show how large the file will be, if that matters.
        let held_as = chosen.file_bytes.map(|_| options.clone()).unwrap_or_default();
        let hold = || {
            StreamWriter::try_new_with_options(
                TrackedWrite::new(temporary_file()?),
                &plain,
                held_as,
            )
        };
        let held = declared
            .fields()
            .iter()
            .any(|field| has_dictionary(field.data_type()))
            .then(hold)
            .transpose()?;
        let writer = FileWriter::try_new_with_options(TrackedWrite::new(file), &declared, options)?;
        let (mut dictionaries, mut next) = (Vec::new(), 0);
        for ((field, plain), categories) in
            declared.fields().iter().zip(plain.fields()).zip(categories)
        {
            let first = match categories.is_empty() {
                true => ArrayData::new_empty(plain.data_type()),
                false => arrow_array::LargeStringArray::from(categories).into_data(),
            };
            collect(&first, field.data_type(), &mut dictionaries, &mut next)?;
        }
        Ok(Self { writer, declared: Arc::new(declared), plain, held, dictionaries })
    }

    pub fn write(&mut self, group: &[RecordBatch]) -> Result<()> {
        let columns = (0..self.plain.fields().len()).map(|index| {
            tidy(&Vec::from_iter(group.iter().map(|batch| batch.column(index).to_data())))
        });
        let batch = RecordBatch::try_new(self.plain.clone(), columns.collect::<Result<_>>()?)?;
        let Some(held) = &mut self.held else { return self.append(&batch) };
        held.write(&batch)?;
        let mut next = 0;
        for (column, field) in batch.columns().iter().zip(self.declared.fields()) {
            collect(&column.to_data(), field.data_type(), &mut self.dictionaries, &mut next)?;
        }
        Ok(())
    }

    /// Rows that are held count as they are without dictionaries.
    pub fn estimated_bytes(&self) -> usize {
        self.writer.get_ref().bytes_written()
            + self.held.as_ref().map_or(0, |held| held.get_ref().bytes_written())
    }

    pub fn finish(mut self) -> Result<Box<dyn NewFile>> {
        if let Some(held) = self.held.take() {
            let mut file = held.into_inner()?.into_inner()?;
            file.rewind()?;
            StreamReader::try_new_buffered(file, None)?
                .try_for_each(|batch| self.append(&batch?))?;
        }
        Ok(self.writer.into_inner()?.into_inner()?)
    }

    fn append(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut dictionaries = self.dictionaries.iter_mut();
        let columns = batch.columns().iter().zip(self.declared.fields());
        let columns =
            columns.map(|(column, field)| encode(column, field.data_type(), &mut dictionaries));
        self.writer
            .write(&RecordBatch::try_new(self.declared.clone(), columns.collect::<Result<_>>()?)?)
    }
}

/// Joins slices. The file keeps what lies under a null, so that is cleared.
fn tidy(slices: &[ArrayData]) -> Result<ArrayRef> {
    let rows = slices.iter().map(ArrayData::len).sum();
    let mut joined = MutableArrayData::new(slices.iter().collect(), false, rows);
    for (index, slice) in slices.iter().enumerate() {
        let valid = match slice.nulls() {
            Some(nulls) => Vec::from_iter(nulls.valid_slices()),
            None => vec![(0, slice.len())],
        };
        let mut done = 0;
        for (start, end) in valid.into_iter().chain([(slice.len(), slice.len())]) {
            if start > done {
                joined.try_extend_nulls(start - done)?;
            }
            joined.try_extend(index, start, end)?;
            done = end;
        }
    }
    Ok(make_array(joined.freeze()))
}

fn collect(
    plain: &ArrayData,
    declared: &DataType,
    all: &mut Vec<Values>,
    next: &mut usize,
) -> Result<()> {
    if !matches!(declared, DataType::Dictionary(..)) {
        let mut parts = plain.child_data().iter().zip(children(declared));
        return parts.try_for_each(|(plain, declared)| collect(plain, declared, all, next));
    }
    if *next == all.len() {
        let converter = RowConverter::new(vec![SortField::new(plain.data_type().clone())])?;
        all.push(Values { converter, entries: HashMap::new(), whole: None });
    }
    *next += 1;
    all[*next - 1].keys(&make_array(plain.clone())).map(drop)
}

/// Gives a plain column its declared type, with the collected dictionaries.
fn encode(
    plain: &ArrayRef,
    declared: &DataType,
    all: &mut std::slice::IterMut<'_, Values>,
) -> Result<ArrayRef> {
    if !has_dictionary(declared) {
        return restore(plain, declared);
    }
    let unlisted = || ArrowError::CastError(format!("{declared} cannot be written as Arrow"));
    let data = match declared {
        DataType::Dictionary(key, value) => {
            let values = all.next().ok_or_else(unlisted)?;
            let keys = restore(&(Arc::new(values.keys(plain)?) as ArrayRef), key)?;
            keys.to_data().into_builder().child_data(vec![values.whole(value)?])
        }
        DataType::ListView(_) | DataType::LargeListView(_) => return Err(unlisted()),
        _ => {
            let data = plain.to_data();
            let parts = data.child_data().iter().zip(children(declared));
            let parts = parts.map(|(part, declared)| {
                Ok(encode(&make_array(part.clone()), declared, all)?.to_data())
            });
            let parts = parts.collect::<Result<_>>()?;
            data.into_builder().child_data(parts)
        }
    };
    Ok(make_array(data.data_type(declared.clone()).build()?))
}

impl Values {
    fn keys(&mut self, plain: &ArrayRef) -> Result<UInt32Array> {
        let rows = self.converter.convert_columns(std::slice::from_ref(plain))?;
        let keys = rows.iter().enumerate().map(|(index, row)| {
            plain.is_valid(index).then(|| {
                let fresh = self.entries.len() as u32;
                let known = self.entries.get(row.data()).copied();
                known.unwrap_or_else(|| *self.entries.entry(row.data().into()).or_insert(fresh))
            })
        });
        Ok(keys.collect())
    }

    fn whole(&mut self, declared: &DataType) -> Result<ArrayData> {
        if let Some(whole) = &self.whole {
            return Ok(whole.clone());
        }
        let (mut entries, parser) = (Vec::from_iter(&self.entries), self.converter.parser());
        entries.sort_unstable_by_key(|(_, key)| **key);
        let plain =
            self.converter.convert_rows(entries.iter().map(|(row, _)| parser.parse(row)))?;
        Ok(self.whole.insert(restore(&plain[0], declared)?.to_data()).clone())
    }
}

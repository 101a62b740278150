//! *Coded* columns: strings that keep the codes of their file's dictionary from reader to writer.
//!
//! Such a column stands in a batch where the plain schema has a string or a binary column that is no key.
//! It counts for the size that it would have as plain, so no batch, group or file depends on which
//! form a column has. Whatever has no use for codes [expands](expand) it.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt32Type;
use arrow_array::{Array, ArrayRef, DictionaryArray, RecordBatch, RecordBatchOptions};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, DataType, Fields, Schema, SchemaRef};
use arrow_select::take::take;

/// Its dictionary has no nulls.
pub type Coded = DictionaryArray<UInt32Type>;

/// In which form a reader gives strings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strings {
    Plain,
    MayBeCoded,
}

/// The coded form of a plain type, if it has one.
pub fn coded_type(plain: &DataType) -> Option<DataType> {
    matches!(plain, DataType::LargeUtf8 | DataType::LargeBinary)
        .then(|| DataType::Dictionary(Box::new(DataType::UInt32), Box::new(plain.clone())))
}

pub fn as_coded(column: &dyn Array) -> Option<&Coded> {
    column.as_dictionary_opt().filter(|coded: &&Coded| {
        matches!(coded.values().data_type(), DataType::LargeUtf8 | DataType::LargeBinary)
            && coded.values().null_count() == 0
    })
}

/// Where the dictionary's entries start and end.
fn entry_offsets(coded: &Coded) -> &OffsetBuffer<i64> {
    match coded.values().as_string_opt::<i64>() {
        Some(strings) => strings.offsets(),
        None => coded.values().as_binary::<i64>().offsets(),
    }
}

pub fn longest_entry(coded: &Coded) -> usize {
    entry_offsets(coded).lengths().max().unwrap_or(0)
}

/// The bytes of the strings of some rows.
pub fn text_bytes(coded: &Coded, start: usize, end: usize) -> usize {
    let offsets = entry_offsets(coded);
    let codes = &coded.keys().values()[start..end];
    let len = |code: &u32| (offsets[*code as usize + 1] - offsets[*code as usize]) as usize;
    if let Some(nulls) = coded.nulls().filter(|nulls| nulls.null_count() > 0) {
        return nulls.slice(start, end - start).valid_indices().map(|row| len(&codes[row])).sum();
    }
    let Some(first) = codes.first().map(len) else { return 0 };
    if offsets.len() < codes.len() && offsets.lengths().all(|other| other == first) {
        return first * codes.len();
    }
    codes.iter().map(len).sum()
}

/// The plain form of any column.
pub fn expand(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    as_coded(column).map_or(Ok(column.clone()), |coded| take(coded.values(), coded.keys(), None))
}

/// A batch of columns that each have the type that `schema` gives them, or its other form.
pub fn batch(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch, ArrowError> {
    let pairs = || schema.fields().iter().zip(&columns);
    let mut schema = schema.clone();
    if pairs().any(|(field, column)| is_other_form(field.data_type(), column.data_type())) {
        let fields = pairs().map(|(field, column)| match column.data_type() {
            own if is_other_form(field.data_type(), own) => {
                Arc::new(field.as_ref().clone().with_data_type(own.clone()))
            }
            _ => field.clone(),
        });
        schema = Arc::new(Schema::new(fields.collect::<Fields>()));
    }
    RecordBatch::try_new_with_options(
        schema,
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )
}

fn is_other_form(a: &DataType, b: &DataType) -> bool {
    match (a, b) {
        (DataType::Dictionary(_, entries), plain) | (plain, DataType::Dictionary(_, entries)) => {
            **entries == *plain
        }
        _ => false,
    }
}

/// Expands those of a batch's coded columns that are `chosen`, by their places.
pub fn expand_where(
    rows: RecordBatch,
    chosen: impl Fn(usize, &Coded) -> bool,
) -> Result<RecordBatch, ArrowError> {
    let is_due = |(place, column): &(usize, &ArrayRef)| {
        as_coded(column).is_some_and(|coded| chosen(*place, coded))
    };
    let due = Vec::from_iter(rows.columns().iter().enumerate().filter(is_due));
    if due.is_empty() {
        return Ok(rows);
    }
    let mut columns = rows.columns().to_vec();
    for (place, column) in due {
        columns[place] = expand(column)?;
    }
    batch(rows.schema_ref(), columns, rows.num_rows())
}

/// For rows that will be held: a few of them must not keep a large dictionary in memory.
pub fn without_large_dictionaries(rows: RecordBatch) -> Result<RecordBatch, ArrowError> {
    expand_where(rows, |_, coded| {
        let offsets = entry_offsets(coded);
        8 * offsets.len() + offsets[offsets.len() - 1] as usize > 256 + 4 * coded.len()
    })
}

/// Joins slices of a column, of which there is at least one. They stay coded if they share a dictionary.
pub fn concat(slices: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
    let joined = |slices: &[&dyn Array]| arrow_select::concat::concat(slices);
    if let Some(coded) = slices.iter().map(|slice| as_coded(slice)).collect::<Option<Vec<_>>>()
        && coded.iter().all(|slice| slice.values() == coded[0].values())
    {
        let codes = joined(&Vec::from_iter(coded.iter().map(|slice| slice.keys() as _)))?;
        return Ok(Arc::new(Coded::try_new(
            codes.as_primitive().clone(),
            coded[0].values().clone(),
        )?));
    }
    let plain = slices.iter().map(expand).collect::<Result<Vec<_>, _>>()?;
    joined(&Vec::from_iter(plain.iter().map(AsRef::as_ref)))
}

//! The first rows of a table, as text.

use arrow_array::Array;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType;

use crate::{Format, Input, Result, Table};

/// The first rows of a table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Preview {
    /// Each column's name and type.
    pub columns: Vec<(String, String)>,
    /// Each value as text, or `None` for null.
    pub rows: Vec<Vec<Option<String>>>,
}

/// Reads up to `limit` rows. The columns and their types are those of the table's start.
pub fn preview(table: &Table, limit: usize) -> Result<Preview> {
    let Input { source, pieces } =
        Input::plan_start(table, &[], Format::Arrow, (limit as u64).clamp(1, u64::MAX - 1))?;
    let (fields, mut rows) = (source.schema.declared().fields(), Vec::new());
    for piece in &pieces {
        let mut batches = source.read(piece, 1)?;
        while rows.len() < limit
            && let Some(batch) = batches.next_batch()?
        {
            let batch = batch.slice(0, batch.num_rows().min(limit - rows.len()));
            let columns = batch
                .columns()
                .iter()
                .zip(fields)
                .map(|(column, field)| texts(column, field.data_type()));
            let mut columns = columns.collect::<Result<Vec<_>>>()?;
            rows.extend(
                (0..batch.num_rows())
                    .map(|row| columns.iter_mut().map(|column| column[row].take()).collect()),
            );
        }
    }
    let columns =
        fields.iter().map(|field| (field.name().clone(), field.data_type().to_string())).collect();
    Ok(Preview { columns, rows })
}

pub(crate) fn texts(column: &dyn Array, declared: &DataType) -> Result<Vec<Option<String>>> {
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

/// One row of some key columns, as text.
pub(crate) fn key_text(keys: &[arrow_array::ArrayRef], row: usize) -> Result<Vec<Option<String>>> {
    let values =
        keys.iter().map(|key| Ok(texts(&key.slice(row, 1), key.data_type())?.pop().flatten()));
    values.collect()
}

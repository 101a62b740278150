//! The columns of a join's result, and the building of its rows.

use std::collections::{HashMap, HashSet};

use arrow_array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, Metadata, Schema};
use serde::{Deserialize, Serialize};

use super::index::{Keyed, NO_ROW};
use super::options::{How, MergeOptions, SIDES};
use crate::cut::span_bytes;
use crate::error::malformed;
use crate::keys::Keys;
use crate::schema::{common_field, described, folded, notes};
use crate::{ErrorKind, Result, TableSchema, coded};

/// Says whether a side's column has an unsigned value that `int64` cannot hold.
type ExceedsInt64<'a> = &'a dyn Fn(usize, usize) -> Result<bool>;

/// Where a column of the result comes from.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Origin {
    /// A key, from whichever side has the row.
    Key(usize),
    /// A side, and its column.
    Column(usize, usize),
}

/// The columns of a join's result, and which side each comes from.
#[derive(Clone, Serialize, Deserialize)]
pub struct JoinColumns {
    pub how: How,
    pub schema: TableSchema,
    origins: Vec<Origin>,
}

impl JoinColumns {
    /// The columns, the keys' common types, and each side's key columns. Only a side's first
    /// `real_columns` reach the result.
    pub fn new(
        schemas: [&TableSchema; 2],
        real_columns: [usize; 2],
        options: &MergeOptions,
        exceeds_int64: ExceedsInt64<'_>,
    ) -> Result<(Self, Keys, [Vec<usize>; 2])> {
        let how = options.how;
        let names: (Vec<_>, Vec<_>) = options.on.iter().cloned().unzip();
        let find = |side: usize, names| {
            schemas[side]
                .keys(names)
                .map_err(|error| ErrorKind::Key.says(format!("on the {}, {error}", SIDES[side])))
        };
        let columns = [find(0, &names.0)?, find(1, &names.1)?];
        let keys = columns[0]
            .iter()
            .zip(&columns[1])
            .map(|(left, right)| common_key(schemas, [*left, *right], exceeds_int64));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        if how.only_filters() {
            let kept = Vec::from_iter(0..real_columns[0]);
            let origins = kept.iter().map(|column| Origin::Column(0, *column)).collect();
            let schema = schemas[0].project(&kept)?;
            return Ok((Self { how, schema, origins }, Keys::new(keys.into()), columns));
        }
        let real_fields =
            |side: usize| schemas[side].declared().fields().iter().take(real_columns[side]);
        // A key is shared if the user gave it one name, or the tables do.
        let name =
            |side: usize, key: usize| schemas[side].declared().field(columns[side][key]).name();
        let is_shared = |key: &usize| {
            let are_real = (0..2).all(|side| columns[side][*key] < real_columns[side]);
            are_real
                && (names.0[*key] == names.1[*key]
                    || folded(name(0, *key)) == folded(name(1, *key)))
        };
        let shared_key = |side: usize, column: usize| {
            (0..keys.len()).filter(is_shared).find(|key| columns[side][*key] == column)
        };
        let names = [0, 1].map(|side| {
            let fields = real_fields(side).enumerate();
            let kept =
                fields.filter(|(column, _)| side == 0 || shared_key(side, *column).is_none());
            HashSet::<String>::from_iter(kept.map(|(_, field)| folded(field.name())))
        });
        let mut fields = Vec::new();
        let mut origins = Vec::new();
        let mut taken = HashMap::new();
        for side in 0..2 {
            for (column, field) in real_fields(side).enumerate() {
                let own_name = field.name();
                let (mut field, origin) = match shared_key(side, column) {
                    Some(_) if side == 1 => continue,
                    Some(key) => (keys[key].clone(), Origin::Key(key)),
                    None => {
                        let suffix = if names[1 - side].contains(&folded(field.name())) {
                            &options.suffixes[side]
                        } else {
                            ""
                        };
                        let mut renamed =
                            Field::clone(field).with_name(format!("{own_name}{suffix}"));
                        if how.keeps(1 - side) {
                            renamed = notes::with_nulls(renamed).with_nullable(true);
                        }
                        (renamed, Origin::Column(side, column))
                    }
                };
                // Names that differ only in case may stay so only if one table had them so.
                let source = (side, folded(own_name));
                let other = taken.insert(folded(field.name()), source.clone());
                if other.is_some_and(|other| other != source) {
                    return Err(ErrorKind::Schema.says(format!(
                        "the result would have two columns {:?}; choose other --suffixes",
                        field.name()
                    )));
                }
                // Both sides count their ids from the start.
                field.metadata_mut().remove(parquet::arrow::PARQUET_FIELD_ID_META_KEY);
                fields.push(field);
                origins.push(origin);
            }
        }
        let context =
            schemas.iter().rev().flat_map(|side| notes::context(side.declared().metadata()));
        let metadata =
            Metadata::from_iter(context.map(|(key, value)| (key.to_owned(), value.clone())));
        let schema = TableSchema::new(Schema::new_with_metadata(fields, metadata));
        Ok((Self { how, schema, origins }, Keys::new(keys.into()), columns))
    }

    /// Whether a side's rows with no partner are kept.
    pub fn keeps(&self, side: usize) -> bool {
        self.how.keeps(side)
    }

    /// The result's rows for pairs of row numbers. `keyed` is a side that every pair has a row of.
    pub fn rows(
        &self,
        sides: [&Keyed; 2],
        pairs: &[Vec<u32>; 2],
        keyed: usize,
    ) -> Result<RecordBatch> {
        let indices = pairs.each_ref().map(|rows| {
            let present = rows
                .contains(&NO_ROW)
                .then(|| NullBuffer::from_iter(rows.iter().map(|row| *row != NO_ROW)));
            UInt32Array::new(
                rows.iter().map(|&row| if row == NO_ROW { 0 } else { row }).collect(),
                present,
            )
        });
        // Where each row has one partner, as with a foreign key, its side needs no copy.
        let run_starts = pairs.each_ref().map(|rows| {
            let is_run = rows.is_sorted_by(|a, b| a.checked_add(1) == Some(*b));
            rows.first().filter(|first| is_run && **first != NO_ROW).map(|first| *first as usize)
        });
        let columns = self.origins.iter().map(|origin| -> Result<ArrayRef> {
            let (side, column) = match *origin {
                Origin::Key(key) => (keyed, sides[keyed].keys.get(key)),
                Origin::Column(side, column) => {
                    (side, sides.get(side).and_then(|side| side.batch.columns().get(column)))
                }
            };
            let (column, rows) = (column.ok_or_else(malformed)?, indices[side].len());
            Ok(match run_starts[side].filter(|start| may_slice(column, *start, rows)) {
                Some(start) => column.slice(start, rows),
                None if column.is_empty() => new_null_array(column.data_type(), rows),
                None => arrow_select::take::take(column, &indices[side], None)?,
            })
        });
        Ok(coded::batch(self.schema.plain(), columns.collect::<Result<_>>()?, pairs[0].len())?)
    }
}

/// Whether some rows of a column may be a slice of it, which keeps all of it in memory. Those of a nested
/// column are always copied, since that drops any items under its nulls.
fn may_slice(column: &ArrayRef, start: usize, rows: usize) -> bool {
    if coded::as_coded(column).is_some() {
        return 2 * rows >= column.len();
    }
    !column.data_type().is_nested()
        && 2 * span_bytes(column, start, start + rows) >= span_bytes(column, 0, column.len())
}

/// The type that a key of the left side and one of the right meet in.
fn common_key(
    schemas: [&TableSchema; 2],
    columns: [usize; 2],
    exceeds_int64: ExceedsInt64<'_>,
) -> Result<Field> {
    let [left, right] = [0, 1].map(|side| schemas[side].declared().field(columns[side]));
    let mut common = common_field(left, right).ok_or_else(|| {
        let [left, right] =
            [left, right].map(|key| format!("{:?} is {}", key.name(), described(key)));
        ErrorKind::Key
            .says(format!("the left key {left} and the right key {right}, and no type holds both; choose one with --types"))
    })?;
    // No integer type holds both the negative numbers and the largest unsigned ones.
    for (side, column) in columns.into_iter().enumerate() {
        if *common.data_type() == DataType::Int64 && exceeds_int64(side, column)? {
            common = Field::new("", DataType::Decimal128(20, 0), common.is_nullable());
        }
    }
    Ok(common.with_name(left.name()))
}

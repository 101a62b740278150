//! Spark's copy of a file's schema, which alone tells of its intervals, vectors and comments.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use serde_json::{Value, json};

use super::note::{self, parsed};

pub const SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";
/// Without it, Spark 3 refuses a file's early dates, since it cannot tell their calendar.
pub const VERSION_KEY: &str = "org.apache.spark.version";

/// The note of each column.
pub fn notes(schema: &Schema) -> HashMap<String, Value> {
    let description = parsed(schema.metadata(), SCHEMA_KEY).unwrap_or_default();
    let fields = description["fields"].as_array().into_iter().flatten();
    fields.filter_map(|note| Some((note["name"].as_str()?.to_owned(), note.clone()))).collect()
}

/// Spark believes this over the file's own columns, so it must list them all or be left out.
pub fn describe(schema: &Schema) -> Option<Value> {
    schema.fields().iter().find(|field| field.metadata().contains_key(note::SPARK))?;
    spark_type(&DataType::Struct(schema.fields().clone()))
}

fn spark_field(field: &Field) -> Option<Value> {
    let note = parsed(field.metadata(), note::SPARK).unwrap_or_default();
    // Another file may have added members to a struct, but then the column has lost its note.
    let data_type = note.get("type").cloned().or_else(|| spark_type(field.data_type()))?;
    let metadata = note.get("metadata").cloned().unwrap_or(json!({}));
    Some(json!({ "name": field.name(), "type": data_type, "nullable": true, "metadata": metadata }))
}

/// The type that Spark would find by itself.
fn spark_type(data_type: &DataType) -> Option<Value> {
    use DataType::*;
    Some(match data_type {
        Boolean => json!("boolean"),
        Int8 => json!("byte"),
        Int16 => json!("short"),
        Int32 => json!("integer"),
        Int64 => json!("long"),
        Float32 => json!("float"),
        Float64 => json!("double"),
        Utf8 | LargeUtf8 => json!("string"),
        Binary | LargeBinary => json!("binary"),
        Date32 => json!("date"),
        Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, Some(_)) => json!("timestamp"),
        Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, None) => json!("timestamp_ntz"),
        Decimal128(precision, scale) => json!(format!("decimal({precision},{scale})")),
        Dictionary(_, values) => spark_type(values)?,
        List(item) | LargeList(item) => {
            let item = spark_type(item.data_type())?;
            json!({ "type": "array", "elementType": item, "containsNull": true })
        }
        Map(entries, _) => {
            let [key, value] = super::children(entries.data_type())[..] else { return None };
            let (key, value) = (spark_type(key)?, spark_type(value)?);
            json!({ "type": "map", "keyType": key, "valueType": value, "valueContainsNull": true })
        }
        Struct(fields) => {
            let fields = fields.iter().map(|field| spark_field(field));
            json!({ "type": "struct", "fields": fields.collect::<Option<Vec<_>>>()? })
        }
        _ => return None,
    })
}

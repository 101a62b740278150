//! Keeps what pandas says of a table true, when rows move and columns change.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, Schema};
use serde_json::{Value, json};

use super::note::{self, parsed};
use super::with_type;

pub const KEY: &str = "pandas";

/// An index that pandas stored as its first value and its step.
pub struct NamedRange {
    pub name: String,
    pub start: i64,
    pub step: i64,
    rows: u64,
}

fn description(schema: &Schema) -> Option<Value> {
    parsed(schema.metadata(), KEY)
}

/// One with a name holds the user's own values, such as ids that happen to count up.
pub fn named_range(schema: &Schema) -> Option<NamedRange> {
    let description = description(schema)?;
    let [index] = &description["index_columns"].as_array()?[..] else { return None };
    let name =
        index["name"].as_str().filter(|name| schema.column_with_name(name).is_none())?.to_owned();
    let (start, stop, step) = (
        index["start"].as_i64()?,
        index["stop"].as_i64()?,
        index["step"].as_i64().filter(|step| *step != 0)?,
    );
    Some(NamedRange { name, start, step, rows: stop.abs_diff(start).div_ceil(step.unsigned_abs()) })
}

/// Declares a named range that fits the file's rows as the column that it becomes.
pub fn with_range_as_column(mut schema: Schema, rows: u64) -> Schema {
    if let Some(NamedRange { name, .. }) = named_range(&schema).filter(|range| range.rows == rows)
        && let Some(mut description) = description(&schema)
    {
        description["index_columns"] = json!([name]);
        let column = json!({ "name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "int64", "metadata": null });
        description["columns"]
            .as_array_mut()
            .into_iter()
            .for_each(|columns| columns.push(column.clone()));
        schema.metadata.insert(KEY, description.to_string());
        schema.fields = schema
            .fields
            .iter()
            .cloned()
            .chain([Field::new(name, DataType::Int64, true).into()])
            .collect();
    }
    schema
}

/// The note of each column.
pub fn notes(schema: &Schema) -> HashMap<String, Value> {
    let description = description(schema).unwrap_or_default();
    let columns = description["columns"].as_array().into_iter().flatten();
    let named = columns.filter_map(|note| {
        let name = note["field_name"].as_str().or(note["name"].as_str())?;
        Some((name.to_owned(), note.clone()))
    });
    named.collect()
}

/// Declares as dictionaries the strings that only pandas' own metadata calls categorical. Their
/// order is known if the file's dictionaries are `in_order`, as those of fastparquet are.
pub fn with_categoricals(mut schema: Schema, in_order: bool) -> Schema {
    let notes = notes(&schema);
    let fields = schema.fields().iter().map(|field| match notes.get(field.name()) {
        Some(note) if note["pandas_type"] == "categorical" && field.data_type().is_string() => {
            // Categories are collected for narrow indices, which are then widened if they must be.
            let index = if note["numpy_type"] == "int8" { DataType::Int8 } else { DataType::Int16 };
            let values = field.data_type().clone();
            with_type(field, DataType::Dictionary(Box::new(index), Box::new(values)))
                .with_dict_is_ordered(in_order && note["metadata"]["ordered"] == true)
        }
        _ => Field::clone(field),
    });
    schema.fields = fields.collect();
    schema
}

/// pandas' name for the nullable form of a type. It would load such integers as floats otherwise.
fn masked_type(data_type: &DataType) -> Option<String> {
    match data_type {
        DataType::Boolean => Some("boolean".to_owned()),
        DataType::Float32 | DataType::Float64 => Some(data_type.to_string()),
        _ => data_type.is_integer().then(|| data_type.to_string()),
    }
}

/// Whether pandas had the column in one of its nullable types, such as `Int64`.
pub fn is_masked(field: &Field) -> bool {
    let Some(note) = parsed(field.metadata(), note::PANDAS) else { return false };
    // fastparquet has the two names the other way around.
    [&note["numpy_type"], &note["pandas_type"]].into_iter().filter_map(Value::as_str).any(|name| {
        name == "boolean"
            || !name.contains('[')
                && ["Int", "UInt", "Float"].iter().any(|start| name.starts_with(start))
                && name.ends_with(|letter: char| letter.is_ascii_digit())
    })
}

/// Whether the column's note gives it a NumPy type that has no place for a null.
pub fn denies_nulls(field: &Field) -> bool {
    let is_exact = field.data_type().is_integer() || *field.data_type() == DataType::Boolean;
    is_exact && !is_masked(field)
}

/// The description of an output, if any of its columns comes from pandas. A range index is left out.
pub fn describe(schema: &Schema, categories: &[Vec<String>]) -> Option<Value> {
    let mut description = match description(schema) {
        Some(own @ Value::Object(_)) => own,
        _ => {
            schema.fields().iter().find(|field| field.metadata().contains_key(note::PANDAS))?;
            json!({ "column_indexes": [], "pandas_version": "1.0.0" })
        }
    };
    let mut index = description["index_columns"].as_array().cloned().unwrap_or_default();
    let mut columns = Vec::new();
    for (field, categories) in schema.fields().iter().zip(categories) {
        let name = json!(field.name());
        let mut note = true_note(field, categories).unwrap_or_else(|| plain_note(field));
        // Only an index may have a name that is not its column's, or none.
        if !index.contains(&name) || note.get("name").is_none() {
            note["name"] = name.clone();
        }
        note["field_name"] = name;
        columns.push(note);
    }
    index.retain(|name| name.as_str().is_some_and(|name| schema.column_with_name(name).is_some()));
    description["index_columns"] = index.into();
    description["columns"] = columns.into();
    Some(description)
}

/// The column's note, brought up to date with its type.
fn true_note(field: &Field, categories: &[String]) -> Option<Value> {
    let mut note = parsed(field.metadata(), note::PANDAS).filter(Value::is_object)?;
    if is_masked(field) {
        note["numpy_type"] = masked_type(field.data_type())?.into();
        note["pandas_type"] = plain_note(field)["pandas_type"].take();
    } else if note["pandas_type"] == "categorical" {
        // fastparquet takes one dictionary for all row groups, which holds only if it is known.
        let DataType::Dictionary(index, _) = field.data_type() else { return None };
        categories.first()?;
        let ordered = field.dict_is_ordered() == Some(true);
        note["numpy_type"] = index.to_string().to_lowercase().into();
        note["metadata"] = json!({ "num_categories": categories.len(), "ordered": ordered });
    }
    Some(note)
}

/// A note that leaves the choice of a type to the reader. fastparquet needs one for every column.
fn plain_note(field: &Field) -> Value {
    let (pandas_type, numpy_type) = match field.data_type() {
        // fastparquet would take a NumPy type for a promise that there are no nulls.
        DataType::Boolean => ("bool".to_owned(), "object".to_owned()),
        number if number.is_integer() => (number.to_string().to_lowercase(), "object".to_owned()),
        DataType::Timestamp(unit, _) => {
            let unit = unit.to_string().replace('µ', "u");
            ("datetime".to_owned(), format!("datetime64[{unit}]"))
        }
        number if number.is_floating() => {
            let name = number.to_string().to_lowercase();
            (name.clone(), name)
        }
        _ => ("object".to_owned(), "object".to_owned()),
    };
    let mut note =
        json!({ "pandas_type": pandas_type, "numpy_type": numpy_type, "metadata": null });
    if let DataType::Timestamp(_, Some(zone)) = field.data_type() {
        note["pandas_type"] = json!("datetimetz");
        note["metadata"] = json!({ "timezone": **zone });
    }
    note
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_index_is_dropped_and_a_stored_one_kept() {
        let pandas = r#"{"index_columns":[{"kind":"range","start":0,"stop":9},"id","gone"]}"#;
        let mut schema = Schema::new(vec![Field::new("id", DataType::Int64, true)]);
        schema.metadata.insert(KEY, pandas);
        assert_eq!(describe(&schema, &[Vec::new()]).unwrap()["index_columns"], json!(["id"]));
    }
}

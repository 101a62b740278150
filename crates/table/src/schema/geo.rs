//! GeoParquet's description of the columns that hold shapes.

use std::collections::HashMap;

use arrow_schema::{Field, Schema};
use serde_json::{Map, Value, json};

use super::note::{self, parsed};

pub const KEY: &str = "geo";

/// The note of each column, without the box and the kinds of one file's shapes.
pub fn notes(schema: &Schema) -> HashMap<String, Value> {
    let description = parsed(schema.metadata(), KEY).unwrap_or_default();
    let mut notes = HashMap::new();
    for (name, note) in description["columns"].as_object().into_iter().flatten() {
        let Some(mut note) = note.as_object().cloned() else { continue };
        note.remove("bbox");
        note.insert("geometry_types".to_owned(), json!([]));
        notes.insert(name.clone(), note.into());
    }
    notes
}

/// Whether two columns hold shapes in different coordinate systems.
pub fn disagree(a: &Field, b: &Field) -> bool {
    let system = |field: &Field| {
        let note = parsed(field.metadata(), note::GEO)?;
        // With no `crs`, it is longitude and latitude. Writers spell that in several ways.
        let Some(crs) = note.get("crs") else { return Some(json!(4326)) };
        Some(match &crs["id"]["code"] {
            Value::Null => crs.clone(),
            code if code == "CRS84" => json!(4326),
            code => code.clone(),
        })
    };
    system(a).zip(system(b)).is_some_and(|(a, b)| a != b)
}

/// The description of an output, if it has shapes.
pub fn describe(schema: &Schema) -> Option<Value> {
    let Value::Object(mut description) = parsed(schema.metadata(), KEY)? else { return None };
    let mut columns = Map::new();
    for field in schema.fields() {
        let Some(Value::Object(mut note)) = parsed(field.metadata(), note::GEO) else { continue };
        // It names another column, which may have been left out or renamed.
        let boxes = note.get("covering").and_then(|covering| covering["bbox"]["xmin"][0].as_str());
        if boxes.is_none_or(|name| schema.column_with_name(name).is_none()) {
            note.remove("covering");
        }
        columns.insert(field.name().clone(), note.into());
    }
    let primary = description.get("primary_column").and_then(Value::as_str);
    if primary.is_none_or(|name| !columns.contains_key(name)) {
        description.insert("primary_column".to_owned(), json!(columns.keys().next()?));
    }
    description.insert("columns".to_owned(), columns.into());
    Some(description.into())
}

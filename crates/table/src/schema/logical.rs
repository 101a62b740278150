//! UUIDs and JSON, for which Parquet has types of its own and Arrow has extension types.
//!
//! Polars 1.30 cannot open a file whose Arrow schema names an extension type. So a part names these
//! two in its Parquet schema alone, and a reader takes them from there.

use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType, Field, Schema};
use parquet::basic::LogicalType;
use parquet::schema::types::SchemaDescriptor;

use super::map_leaves;

const UUID: &str = "arrow.uuid";
const JSON: &str = "arrow.json";

/// The Arrow schema to store in a part.
pub fn without_extensions(schema: &Schema) -> Schema {
    let mut strip = |mut leaf: Field| {
        if matches!(leaf.extension_type_name(), Some(UUID | JSON)) {
            leaf.metadata_mut().remove(EXTENSION_TYPE_NAME_KEY);
            leaf.metadata_mut().remove(EXTENSION_TYPE_METADATA_KEY);
        }
        leaf
    };
    let fields = Vec::from_iter(schema.fields().iter().map(|field| map_leaves(field, &mut strip)));
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

/// A file's Arrow schema, with the extension types that only its Parquet schema has.
pub fn with_extensions(mut schema: Schema, stored: &SchemaDescriptor) -> Schema {
    let mut columns = stored.columns().iter();
    let mut mark = |mut leaf: Field| {
        let name = match columns.next().and_then(|column| column.logical_type_ref()) {
            _ if leaf.extension_type_name().is_some() => return leaf,
            Some(LogicalType::Uuid) if *leaf.data_type() == DataType::FixedSizeBinary(16) => UUID,
            Some(LogicalType::Json) if leaf.data_type().is_string() => JSON,
            _ => return leaf,
        };
        leaf.metadata_mut().insert(EXTENSION_TYPE_NAME_KEY, name);
        if name == JSON {
            leaf.metadata_mut().insert(EXTENSION_TYPE_METADATA_KEY, "");
        }
        leaf
    };
    schema.fields = schema.fields.iter().map(|field| map_leaves(field, &mut mark)).collect();
    schema
}

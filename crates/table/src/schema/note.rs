//! Where a column's own metadata has the note of each program that describes columns.

use arrow_schema::Metadata;
use serde_json::Value;

pub const PANDAS: &str = "overhand:pandas";
pub const SPARK: &str = "overhand:spark";
pub const GEO: &str = "overhand:geo";

/// An entry of metadata that holds JSON.
pub fn parsed(metadata: &Metadata, key: &str) -> Option<Value> {
    serde_json::from_str(metadata.get(key)?).ok()
}

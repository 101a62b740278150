//! Estimates a footer's size before it is written. That matters for small files and wide tables.

use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::SchemaDescriptor;

/// What a leaf takes in the schema, besides its name.
const LEAF_BYTES: usize = 20;
/// What a column chunk takes, besides its path and its bounds.
const CHUNK_BYTES: usize = 64;

/// What does not depend on the rows.
pub fn fixed_bytes(schema: &SchemaDescriptor, properties: &WriterProperties) -> usize {
    let leaves = schema.columns().iter().map(|leaf| LEAF_BYTES + leaf.name().len());
    let entries = properties.key_value_metadata().into_iter().flatten();
    let entries =
        entries.map(|entry| entry.key.len() + entry.value.as_ref().map_or(0, String::len));
    leaves.chain(entries).sum()
}

pub fn row_group_bytes(group: &RowGroupMetaData) -> usize {
    let chunks = group.columns().iter().map(|chunk| {
        let path: usize = chunk.column_path().parts().iter().map(String::len).sum();
        let bounds = chunk
            .statistics()
            .into_iter()
            .flat_map(|own| [own.min_bytes_opt(), own.max_bytes_opt()]);
        CHUNK_BYTES + path + bounds.flatten().map(<[u8]>::len).sum::<usize>()
    });
    chunks.sum()
}

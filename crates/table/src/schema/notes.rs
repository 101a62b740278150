//! Keeps what other programs say of a column true, wherever the column goes.
//!
//! pandas, Spark and GeoParquet each describe a file's columns in one entry of its metadata. Such an
//! entry is false once files are mixed, columns chosen or tables merged. So it is cut into a *note*
//! for each column, which travels in the column's own metadata, and is put together for an output.

use arrow_schema::{Field, Metadata, Schema};

use super::note::{GEO, PANDAS, SPARK};
use super::{geo, pandas, plain_type, spark};

const KEYS: [&str; 3] = [PANDAS, SPARK, GEO];

/// Gives each column of a file its notes.
pub fn attach(mut schema: Schema) -> Schema {
    let described = [pandas::notes(&schema), spark::notes(&schema), geo::notes(&schema)];
    let fields = schema.fields().iter().map(|field| {
        let mut field = Field::clone(field);
        for (key, notes) in KEYS.into_iter().zip(&described) {
            if let Some(note) = notes.get(field.name()) {
                field.metadata_mut().insert(key, note.to_string());
            }
        }
        field
    });
    schema.fields = fields.collect();
    schema
}

/// Gives a column that is made of `sources` the notes that are true of it, and no others.
pub fn inherit(mut field: Field, sources: &[&Field]) -> Field {
    for key in KEYS {
        field.metadata_mut().remove(key);
        let alike = sources
            .iter()
            .filter(|source| plain_type(source.data_type()) == plain_type(field.data_type()));
        // A nullable number of pandas stays one in any width, and whichever file comes first.
        let masked = sources.iter().filter(|source| key == PANDAS && pandas::is_masked(source));
        if let Some(note) = masked.chain(alike).find_map(|source| source.metadata().get(key)) {
            field.metadata_mut().insert(key, note.clone());
        }
    }
    if sources.iter().all(|source| source.metadata().contains_key(PANDAS)) {
        field
    } else {
        with_nulls(field)
    }
}

/// The column, once it may have gained nulls. To pandas, a plain integer or boolean has none.
pub fn with_nulls(mut field: Field) -> Field {
    if pandas::denies_nulls(&field) {
        field.metadata_mut().remove(PANDAS);
    }
    field
}

/// Takes the notes off an output's columns, and states them as their programs expect.
pub fn detach(mut schema: Schema, categories: &[Vec<String>]) -> Schema {
    let entries = [
        (pandas::KEY, pandas::describe(&schema, categories)),
        (spark::SCHEMA_KEY, spark::describe(&schema)),
        (geo::KEY, geo::describe(&schema)),
    ];
    for (key, entry) in entries {
        schema.metadata.remove(key);
        if let Some(entry) = entry {
            schema.metadata.insert(key, entry.to_string());
        }
    }
    let fields = schema.fields().iter().map(|field| inherit(Field::clone(field), &[]));
    schema.fields = fields.collect();
    schema
}

/// The entries of a table's metadata that are needed to state its notes, even after a merge.
pub fn context(metadata: &Metadata) -> impl Iterator<Item = (&str, &String)> {
    [spark::VERSION_KEY, geo::KEY].into_iter().filter_map(|key| Some((key, metadata.get(key)?)))
}

//! What the writers of a job's parts are told.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::staging::Staging;
use crate::{Compression, ErrorKind, Format, Result, TableSchema, storage};

/// The version of the JSON in each part's metadata.
const FORMAT_VERSION: u32 = 1;

/// What a worker needs to write any part.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OutputPlan {
    /// The folder that the attempts at parts are written in.
    pub(super) attempts: PathBuf,
    pub(crate) format: Format,
    pub(super) compression: Compression,
    partitions: u32,
    pub(super) schema: TableSchema,
    /// What every part's metadata says, as JSON.
    description: String,
    /// The order of the rows in every part. It is empty if they have none.
    pub(super) sorted_by: Vec<SortedBy>,
}

/// A column that rows are sorted by, with nulls last.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SortedBy {
    pub column: usize,
    pub descending: bool,
}

/// What the parts say of the job that made them.
#[derive(Serialize)]
pub(crate) struct Description {
    pub kind: &'static str,
    pub keys: Vec<KeyDescription>,
    pub hash: Option<&'static str>,
}

#[derive(Serialize)]
pub(crate) struct KeyDescription {
    name: String,
    r#type: String,
    /// A sort's.
    #[serde(skip_serializing_if = "Option::is_none")]
    descending: Option<bool>,
}

impl KeyDescription {
    pub fn new(field: &arrow_schema::Field, descending: Option<bool>) -> Self {
        Self { name: field.name().clone(), r#type: field.data_type().to_string(), descending }
    }
}

impl OutputPlan {
    pub(crate) fn new(
        staging: &Staging,
        partitions: u32,
        schema: TableSchema,
        description: &Description,
        sorted_by: Vec<SortedBy>,
    ) -> Result<Self> {
        let description =
            serde_json::to_string(description).map_err(|error| ErrorKind::Internal.says(error))?;
        let (format, compression) = (staging.format, staging.compression);
        Ok(Self {
            attempts: staging.attempts(),
            format,
            compression,
            partitions,
            schema,
            description,
            sorted_by,
        })
    }

    pub(crate) fn attempts(&self) -> &Path {
        &self.attempts
    }

    /// Proves that this machine sees the output's folder, and can write there.
    pub fn check(&self) -> Result<()> {
        storage::of(&self.attempts)?.check_attempts(&self.attempts)
    }

    /// Removes the parts of a job whose client has gone.
    pub fn discard(&self) {
        if let Ok(storage) = storage::of(&self.attempts) {
            storage.discard_attempts(&self.attempts);
        }
    }

    /// The JSON for one part.
    pub(super) fn metadata(&self, partition: u32) -> String {
        let mut fields: serde_json::Map<_, _> =
            serde_json::from_str(&self.description).unwrap_or_default();
        for (name, value) in
            [("version", FORMAT_VERSION), ("partition", partition), ("partitions", self.partitions)]
        {
            fields.insert(name.to_owned(), value.into());
        }
        serde_json::Value::Object(fields).to_string()
    }
}

//! What the writers of a job's parts are told.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::receipts::{self, Receipt, Receipts};
use super::staging::Staging;
use crate::storage::OutputPlace;
use crate::{Compression, ErrorKind, Format, Result, TableSchema, storage};

/// The version of the JSON in each part's metadata.
const FORMAT_VERSION: u32 = 1;

/// What a worker needs to write any part.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OutputPlan {
    place: OutputPlace,
    /// Equal for plans that give the same parts. It names their receipts.
    plan_id: u64,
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
        plan_id: u64,
        partitions: u32,
        schema: TableSchema,
        description: &Description,
        sorted_by: Vec<SortedBy>,
    ) -> Result<Self> {
        let description =
            serde_json::to_string(description).map_err(|error| ErrorKind::Internal.says(error))?;
        let (format, compression) = (staging.format, staging.compression);
        Ok(Self {
            place: staging.place().clone(),
            plan_id,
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

    /// Removes the parts of a job that nobody will commit.
    pub fn discard(&self) {
        self.place.discard();
    }

    #[doc(hidden)]
    pub fn place(&self) -> &OutputPlace {
        &self.place
    }

    /// Starts an attempt at a task that writes parts.
    #[doc(hidden)]
    pub fn new_attempt(&self) -> Receipts {
        Receipts::new(&self.attempts, self.plan_id)
    }

    /// For each finished part of a broadcast merge, the rows of the small side that it has matched.
    #[doc(hidden)]
    pub fn matched_rows(&self) -> impl Iterator<Item = Bytes> {
        receipts::read(&self.attempts, self.plan_id).filter_map(|receipt| match receipt {
            Receipt::Part { matched, .. } => Some(matched),
            Receipt::Tally(_) => None,
        })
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

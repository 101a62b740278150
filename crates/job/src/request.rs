//! What a job is asked to do, and what it has done, in forms that outlive a release.
//!
//! A scheduler's state directory holds both as JSON. So a field is never renamed, and a new one has a default.

use std::path::PathBuf;

use overhand_protocol::{Failure, KeepShards, code};
use overhand_table::{Counts, Engine, OutputPlace, Work};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::HotKey;

/// Enough to plan a job again, on any machine.
#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Its paths are absolute.
    pub work: Work,
    pub place: OutputPlace,
    pub engine: Engine,
    pub required_lanes: Vec<String>,
    pub keep_shards: KeepShards,
}

/// An output that has appeared.
#[derive(Serialize, Deserialize)]
pub struct Committed {
    pub output: PathBuf,
    pub rows: u64,
    pub parts: u32,
    /// Those that were finished already when the job started, or last went on after a restart.
    pub parts_resumed: u32,
    pub largest_part_rows: u64,
    pub counts: Counts,
    pub bad_rows: u64,
    pub input_bytes: u64,
    pub hot_key: Option<HotKey>,
    pub engine: Engine,
    #[serde(default)]
    pub folders: Option<usize>,
    #[serde(default)]
    pub seed: Option<u64>,
    #[serde(default)]
    pub duplicates_dropped: Option<u64>,
}

pub fn to_json(value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string(value).map_err(|error| {
        Failure::new(code::CONFIG, format!("the job cannot be written down: {error}"))
    })
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, Failure> {
    serde_json::from_str(text).map_err(|error| {
        Failure::new(code::INTERNAL, format!("the job's record cannot be read: {error}"))
    })
}

pub fn table_failure(error: overhand_table::Error) -> Failure {
    Failure::new(error.kind.code(), error.message).at(error.path)
}

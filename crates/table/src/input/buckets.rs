//! Recognises an input that Overhand has written, and whose files each hold one bucket of a hash.
//!
//! Other tools copy a part's metadata to files with other rows. So what it says is only a hint, which
//! a job must check against the rows.

use arrow_schema::Schema;
use serde::{Deserialize, Serialize};

use crate::format::METADATA_KEY;
use crate::hash;

/// What a part says of itself.
#[derive(Deserialize)]
pub struct Label {
    keys: Vec<Key>,
    hash: String,
    partition: u32,
    partitions: u32,
}

#[derive(Deserialize, PartialEq)]
struct Key {
    name: String,
}

impl Label {
    /// `None` unless the file says that it is a bucket of our hash.
    pub fn of(stored: &Schema) -> Option<Self> {
        let label: Self = serde_json::from_str(stored.metadata().get(METADATA_KEY)?).ok()?;
        (label.hash == hash::NAME && label.partition < label.partitions).then_some(label)
    }
}

/// How all the files of an input are bucketed.
#[derive(Serialize, Deserialize)]
pub struct Buckets {
    pub keys: Vec<String>,
    pub count: u32,
    /// Each file's bucket.
    pub of_file: Vec<u32>,
}

impl Buckets {
    /// `None` unless all files have labels, and those agree.
    pub fn of(labels: Vec<Option<Label>>) -> Option<Self> {
        let labels: Vec<Label> = labels.into_iter().collect::<Option<_>>()?;
        let first = labels.first()?;
        let is_alike =
            |label: &Label| label.keys == first.keys && label.partitions == first.partitions;
        labels.iter().all(is_alike).then(|| Self {
            keys: first.keys.iter().map(|key| key.name.clone()).collect(),
            count: first.partitions,
            of_file: labels.iter().map(|label| label.partition).collect(),
        })
    }
}

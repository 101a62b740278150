//! A table job as its user describes it, and the planning that needs no cluster.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use overhand_protocol::KeepShards;
use overhand_table::{
    Compression, Engine, Format, MergeOptions, Pending, Planned, Query, Staging, Table,
};

use crate::{Error, Result};

/// Where and how a table job writes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Output {
    /// The folder to make.
    pub path: PathBuf,
    /// By default the least power of two that gives a part about 128 MiB of input, or less.
    pub partitions: Option<u32>,
    /// Parquet by default.
    pub format: Format,
    /// By default Snappy for Parquet, and none for Arrow.
    pub compression: Option<Compression>,
    /// Whether an earlier result may be replaced, once the new one is complete.
    pub overwrite: bool,
}

impl Output {
    /// The defaults.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            partitions: None,
            format: Format::Parquet,
            compression: None,
            overwrite: false,
        }
    }
}

/// A column to sort by. Nulls come last in either direction.
#[derive(Debug, Clone)]
pub struct SortKey(String, bool);

impl SortKey {
    /// From the least to the greatest.
    pub fn ascending(column: &str) -> Self {
        Self(column.to_owned(), false)
    }

    /// From the greatest to the least.
    pub fn descending(column: &str) -> Self {
        Self(column.to_owned(), true)
    }
}

/// A table job whose inputs and output have been checked. Dropping it leaves nothing on disk.
///
/// An input is the path of a file, a folder or a glob, or a [`Table`]. Planning needs no cluster, and
/// its futures may be dropped. Large text is read by the workers, so its faults come out only in the run.
pub struct TableJob {
    pub(crate) pending: Arc<Pending>,
    /// If the workers have text to read, it is only a draft, or there is none yet.
    pub(crate) planned: Option<Planned>,
    pub(crate) output: Output,
    pub(crate) staging: Staging,
    pub(crate) settings: Settings,
    pub(crate) started: Instant,
    pub(crate) planning: Duration,
}

/// How a table job uses its cluster.
pub(crate) struct Settings {
    /// How many it waits for, and for how long.
    pub workers: Option<(u32, Duration)>,
    pub lanes: Vec<String>,
    pub keep_shards: KeepShards,
    pub engine: Engine,
}

pub(crate) fn table_error(error: overhand_table::Error) -> Error {
    Error::new(error.kind.code(), error.message).at(error.path)
}

pub(crate) fn names(keys: &[impl AsRef<str>]) -> Vec<String> {
    keys.iter().map(|key| key.as_ref().to_owned()).collect()
}

/// Does work that waits for files, off the async threads.
pub(crate) async fn read_files<T: Send + 'static>(
    work: impl FnOnce() -> overhand_table::Result<T> + Send + 'static,
) -> Result<T> {
    overhand_rt::unblock(work).await.map_err(table_error)
}

/// Claims the output's place, and has a plan write there.
pub(crate) fn stage(
    output: &Output,
    pending: &Pending,
    planned: Option<&mut Planned>,
) -> Result<Staging> {
    let Output { ref path, format, compression, overwrite, .. } = *output;
    let staging = Staging::begin(path, format, compression, overwrite, pending.paths())
        .map_err(table_error)?;
    if let Some(planned) = planned {
        planned.plan.write_to(&staging).map_err(table_error)?;
    }
    Ok(staging)
}

impl TableJob {
    /// Plans a shuffle: equal keys share a part, in which rows keep their order.
    pub async fn shuffle(
        input: impl Into<Table>,
        on: &[impl AsRef<str>],
        output: Output,
    ) -> Result<Self> {
        Self::new(Query::Shuffle(input.into(), names(on)), output).await
    }

    /// Plans a stable sort. The parts, in order, are the whole result in order.
    pub async fn sort(input: impl Into<Table>, by: &[SortKey], output: Output) -> Result<Self> {
        let by = by.iter().map(|SortKey(column, descending)| (column.clone(), *descending));
        Self::new(Query::Sort(input.into(), by.collect()), output).await
    }

    /// Plans a merge. A key with a null matches nothing, as in SQL.
    pub async fn merge(
        left: impl Into<Table>,
        right: impl Into<Table>,
        options: MergeOptions,
        output: Output,
    ) -> Result<Self> {
        Self::new(Query::Merge(Box::new([left.into(), right.into()]), options), output).await
    }

    #[doc(hidden)]
    pub async fn new(query: Query, output: Output) -> Result<Self> {
        let started = Instant::now();
        let Output { partitions, format, .. } = output;
        let (pending, mut planned) = read_files(move || {
            let pending = Pending::new(query, partitions, format)?;
            let planned =
                if pending.needs_workers() { pending.draft() } else { Some(pending.plan(None)?) };
            Ok((Arc::new(pending), planned))
        })
        .await?;
        let staging = stage(&output, &pending, planned.as_mut())?;
        let settings = Settings {
            workers: None,
            lanes: Vec::new(),
            keep_shards: KeepShards::Auto,
            engine: Engine::Cpu,
        };
        Ok(Self {
            pending,
            planned,
            output,
            staging,
            settings,
            started,
            planning: started.elapsed(),
        })
    }

    /// Chooses what partitions the rows. By default the CPUs do.
    pub fn engine(mut self, engine: Engine) -> Self {
        self.settings.engine = engine;
        self
    }

    /// Chooses when workers keep a copy of the shards that they send. By default they do from the job's
    /// first loss on.
    pub fn keep_shards(mut self, when: KeepShards) -> Self {
        self.settings.keep_shards = when;
        self
    }

    /// Holds the job until the cluster has this many workers, for up to `patience`. By default it
    /// waits 60 s for one worker.
    pub fn wait_for_workers(mut self, workers: u32, patience: Duration) -> Self {
        self.settings.workers = Some((workers, patience));
        self
    }

    /// Fails the job before data moves if a link between workers would use any other lane, such as
    /// `sysv` or `rc_mlx5`. A link without UCX has the lane `tcp` or `tls`.
    pub fn require_lanes(mut self, lanes: &[impl AsRef<str>]) -> Self {
        self.settings.lanes = lanes.iter().map(|lane| lane.as_ref().to_owned()).collect();
        self
    }
}

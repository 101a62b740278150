//! A table job as its user describes it, and the planning that needs no cluster.

use std::time::{Duration, Instant};

use overhand_job::course::Course;
use overhand_job::deadline::{DEFAULT_IO_TIMEOUT, with_deadline};
use overhand_job::request::table_failure;
use overhand_protocol::KeepShards;
use overhand_table::{Engine, Existing, MergeOptions, OutputPlace, Query, Staging, Table, Work};

use crate::Result;
use crate::client::WORKER_PATIENCE;
use crate::wishes::{Output, ShuffleOptions, SortKey};

/// A table job whose inputs and output have been checked. Dropping it leaves nothing on disk.
///
/// An input is the path of a file, a folder or a glob, or a [`Table`]. Planning needs no cluster, and
/// its futures may be dropped. Large text is read by the workers, so its faults come out only in the run.
pub struct TableJob {
    /// Its paths are absolute.
    pub(crate) work: Work,
    pub(crate) course: Course,
    pub(crate) staging: Staging,
    pub(crate) fingerprint: String,
    /// Set if it is a merge that would blow up.
    pub(crate) warning: Option<String>,
    pub(crate) settings: Settings,
    pub(crate) started: Instant,
    pub(crate) planning: Duration,
}

/// How a table job uses its cluster.
pub(crate) struct Settings {
    pub name: Option<String>,
    pub min_workers: u32,
    /// How long it waits for those, and for a scheduler that is restarted.
    pub patience: Duration,
    pub io_timeout: Duration,
    pub max_rows: Option<u64>,
    pub lanes: Vec<String>,
    pub keep_shards: KeepShards,
    pub engine: Engine,
}

/// Gives a job's name back, or says why it cannot be one.
#[doc(hidden)]
pub fn check_job_name(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.chars().count() > 200 {
        return Err("a job's name has 1 to 200 characters");
    }
    if name.parse::<u64>().is_ok() {
        return Err("a job's name must not be a number, which would pass for an id");
    }
    Ok(name.to_owned())
}

pub(crate) fn names(keys: &[impl AsRef<str>]) -> Vec<String> {
    keys.iter().map(|key| key.as_ref().to_owned()).collect()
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

    /// Plans a shuffle that drops duplicates, puts rows in a random order, lays out a lake, or compacts files.
    ///
    /// ```no_run
    /// # use overhand_client::{Output, ShuffleOptions, TableJob};
    /// # async fn plan() -> overhand_client::Result<TableJob> {
    /// let mut options = ShuffleOptions::default();
    /// options.on = vec!["sha".to_owned()];
    /// (options.distinct, options.random) = (true, true);
    /// TableJob::shuffle_with("crawl/", options, Output::new("corpus")).await
    /// # }
    /// ```
    pub async fn shuffle_with(
        input: impl Into<Table>,
        options: ShuffleOptions,
        output: Output,
    ) -> Result<Self> {
        Self::within(options.work(input.into(), &output), output, DEFAULT_IO_TIMEOUT).await
    }

    /// Plans a stable sort. The parts, in order, are the whole result in order.
    pub async fn sort(input: impl Into<Table>, by: &[SortKey], output: Output) -> Result<Self> {
        Self::new(Query::Sort(input.into(), SortKey::pairs(by)), output).await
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

    async fn new(query: Query, output: Output) -> Result<Self> {
        Self::within(output.work(query), output, DEFAULT_IO_TIMEOUT).await
    }

    /// Plans a job whose [`io_timeout`](Self::io_timeout) holds for the planning too.
    #[doc(hidden)]
    pub async fn within(mut work: Work, output: Output, io_timeout: Duration) -> Result<Self> {
        let started = Instant::now();
        let Output { path, format, compression, overwrite, append, .. } = output;
        let plan = move || {
            let course = Course::new(&work).map_err(table_failure)?;
            let warning =
                course.warning(&work.query).inspect(|warning| tracing::warn!("{warning}"));
            work.query = work.query.absolute().map_err(table_failure)?;
            Ok((course.fingerprint(&work)?, work, course, warning))
        };
        let (fingerprint, work, mut course, warning) = with_deadline(io_timeout, plan).await?;
        let settings = Settings {
            name: None,
            min_workers: 1,
            patience: WORKER_PATIENCE,
            io_timeout,
            max_rows: None,
            lanes: Vec::new(),
            keep_shards: KeepShards::Auto,
            engine: Engine::Cpu,
        };
        // Apart, so that a future that is dropped during the long part makes no folder afterwards.
        let stage = move || {
            let staging = Staging::begin_job(
                &path,
                format,
                compression,
                Existing { overwrite, append },
                course.paths(),
                Some(&fingerprint),
            );
            let staging = staging.map_err(table_failure)?;
            course.write_to(&staging).map_err(table_failure)?;
            Ok(Self {
                work,
                course,
                staging,
                fingerprint,
                warning,
                settings,
                started,
                planning: started.elapsed(),
            })
        };
        with_deadline(io_timeout, stage).await
    }

    #[doc(hidden)]
    pub fn place(&self) -> &OutputPlace {
        self.staging.place()
    }

    /// Names the job, for `status` and [`wait_for_job`](crate::Client::wait_for_job). If a job with this
    /// name is running, running this one only follows that, or fails if the two differ.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = Some(name.to_owned());
        self
    }

    /// Fails the job once its result has more rows than this.
    pub fn max_rows(mut self, rows: u64) -> Self {
        self.settings.max_rows = Some(rows);
        self
    }

    /// Has the job go on without a worker on which one call to a file system takes this long. By
    /// default that is 60 s.
    pub fn io_timeout(mut self, limit: Duration) -> Self {
        self.settings.io_timeout = limit;
        self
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
    /// waits 60 s for one worker. A scheduler that is restarted is waited for as long.
    pub fn wait_for_workers(mut self, workers: u32, patience: Duration) -> Self {
        self.settings.min_workers = workers;
        self.settings.patience = patience;
        self
    }

    /// Fails the job before data moves if a link between workers would use any other lane, such as
    /// `sysv` or `rc_mlx5`. A link without UCX has the lane `tcp` or `tls`.
    pub fn require_lanes(mut self, lanes: &[impl AsRef<str>]) -> Self {
        self.settings.lanes = lanes.iter().map(|lane| lane.as_ref().to_owned()).collect();
        self
    }
}

//! The table jobs: their flags, their cluster and their summary.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_lite::future;
use overhand_client::{
    Client, Compression, Engine, Error, Format, How, KeepShards, MergeOptions, Output, Summary,
    TableJob,
};
use overhand_process::parse_duration;
use overhand_table::Query;
use overhand_table::limits::MAX_PARTITIONS;

use crate::cluster::ClusterArgs;
use crate::local::LocalArgs;
use crate::output::{Report, USAGE};
use crate::progress::Progress;
use crate::reading::ReadArgs;
use crate::report::Recorder;
use crate::sides::SideArgs;
use crate::summary::describe;

/// Once it is set, the output may be committed, so a signal no longer changes the outcome.
pub static JOB_ENDED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
struct Inputs {
    /// Files, folders or globs, of Parquet, Arrow, CSV, TSV or JSON Lines
    #[arg(required = true, value_name = "INPUT")]
    paths: Vec<PathBuf>,
    /// Read only these columns, in this order, and the keys
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    columns: Option<Vec<String>>,
}

#[derive(clap::Args)]
pub struct ShuffleArgs {
    #[command(flatten)]
    inputs: Inputs,
    /// The key columns
    #[arg(long, required = true, value_name = "K[,K]", value_delimiter = ',')]
    on: Vec<String>,
    #[command(flatten)]
    pub job: JobArgs,
}

#[derive(clap::Args)]
pub struct MergeArgs {
    /// A file, folder or glob, of Parquet, Arrow, CSV, TSV or JSON Lines
    left: PathBuf,
    /// The same
    right: PathBuf,
    /// The key columns, which both sides have; they appear once in the result
    #[arg(long, value_name = "K[,K]", value_delimiter = ',', required_unless_present = "left_on", conflicts_with_all = ["left_on", "right_on"])]
    on: Vec<String>,
    /// The left side's key columns
    #[arg(long, value_name = "K[,K]", value_delimiter = ',', requires = "right_on")]
    left_on: Vec<String>,
    /// The right side's key columns
    #[arg(long, value_name = "K[,K]", value_delimiter = ',', requires = "left_on")]
    right_on: Vec<String>,
    /// Read only these columns of the left side, and its keys
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    left_columns: Option<Vec<String>>,
    /// Read only these columns of the right side, and its keys
    #[arg(long, value_name = "COL[,COL]", value_delimiter = ',')]
    right_columns: Option<Vec<String>>,
    /// inner, left, right or outer
    #[arg(long, default_value = "inner")]
    how: How,
    /// What to add to other names that both sides have
    #[arg(long, value_name = "LEFT,RIGHT", default_value = "_left,_right", value_parser = parse_suffixes, allow_hyphen_values = true)]
    suffixes: [String; 2],
    /// key: parts by key, rows in order. any: neither, so that a small side can be broadcast
    #[arg(long, default_value = "key", value_parser = ["key", "any"])]
    layout: String,
    #[command(flatten)]
    sides: SideArgs,
    #[command(flatten)]
    pub job: JobArgs,
}

fn parse_suffixes(text: &str) -> Result<[String; 2], &'static str> {
    Vec::from_iter(text.split(',').map(str::to_owned))
        .try_into()
        .map_err(|_| "expected two, such as _left,_right")
}

#[derive(clap::Args)]
pub struct SortArgs {
    #[command(flatten)]
    inputs: Inputs,
    /// The columns to sort by; nulls come last, and equal rows keep their order
    #[arg(long, required = true, alias = "on", value_name = "K[:desc][,K]", value_delimiter = ',')]
    by: Vec<String>,
    #[command(flatten)]
    pub job: JobArgs,
}

/// The flags that all table jobs have.
#[derive(clap::Args)]
pub struct JobArgs {
    /// The folder to make; it appears whole or not at all
    #[arg(long, short, value_name = "DIR", required_unless_present = "explain")]
    output: Option<PathBuf>,
    /// Print the schema, the keys' casts, the plan, the partitions and a sample's skew, and run nothing
    #[arg(long)]
    explain: bool,
    /// How many files to write [default: a power of two, for about 128 MiB of input each]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PARTITIONS)))]
    partitions: Option<u32>,
    /// parquet or arrow
    #[arg(long, default_value = "parquet")]
    format: Format,
    /// snappy, zstd, lz4 or none [default: snappy for parquet, none for arrow]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Compression>,
    /// Replace an earlier result, once the new one is complete
    #[arg(long)]
    overwrite: bool,
    /// What partitions the rows and holds the shards
    #[arg(long, default_value = "cpu", value_parser = ["cpu", "gpu"])]
    engine: String,
    /// When workers keep what they send on disk, so that a loss does not read all input again; auto is from the first loss
    #[arg(long, value_name = "WHEN", default_value = "auto", value_parser = ["auto", "always", "never"])]
    keep_shards: String,
    /// Save the dashboard's views in a file, however the job ends
    #[arg(long, value_name = "FILE.html", conflicts_with = "explain")]
    report: Option<PathBuf>,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
    /// Start only once the cluster has this many workers
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Cluster")]
    wait_for_workers: u32,
    /// How long to wait for those workers, and for a scheduler file
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, help_heading = "Cluster")]
    wait_timeout: Duration,
    /// Fail before data moves if a link would use any other lane, such as sysv,posix or rc_mlx5
    #[arg(long, value_name = "LANE[,LANE]", value_delimiter = ',', help_heading = "Cluster")]
    require_lanes: Vec<String>,
    #[command(flatten)]
    reading: ReadArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    local: LocalArgs,
}

impl JobArgs {
    fn output(&self) -> Result<Output, Error> {
        self.format.compression(self.compression).map_err(|error| Error::new(USAGE, error))?;
        let mut output = Output::new(self.output.clone().unwrap_or_default());
        (output.partitions, output.format) = (self.partitions, self.format);
        (output.compression, output.overwrite) = (self.compression, self.overwrite);
        Ok(output)
    }

    fn engine(&self) -> Engine {
        if self.engine == "gpu" { Engine::Gpu } else { Engine::Cpu }
    }

    fn keep_shards(&self) -> KeepShards {
        match self.keep_shards.as_str() {
            "always" => KeepShards::Always,
            "never" => KeepShards::Never,
            _ => KeepShards::Auto,
        }
    }

    async fn client(&self) -> Result<Client, Error> {
        self.local
            .connect(&self.cluster, self.engine(), self.wait_for_workers, self.wait_timeout)
            .await
    }

    async fn run(&self, query: Query, verb: &str) -> Result<Report, Error> {
        let output = self.output()?;
        if self.explain {
            return crate::explain::run(query, self.partitions, self.format).await;
        }
        let mut recorder = self.report.as_deref().map(Recorder::new).transpose()?;
        let summary = self.follow(query, output, recorder.as_mut()).await;
        if let Some(recorder) = &mut recorder {
            recorder.outcome = summary
                .as_ref()
                .map(|summary| describe(summary, verb))
                .map_err(ToString::to_string);
        }
        summary.and_then(|summary| Report::new(describe(&summary, verb), &summary))
    }

    async fn follow(
        &self,
        query: Query,
        output: Output,
        recorder: Option<&mut Recorder>,
    ) -> Result<Summary, Error> {
        let job = TableJob::new(query, output).await?;
        let job = job
            .wait_for_workers(self.wait_for_workers, self.wait_timeout)
            .require_lanes(&self.require_lanes)
            .keep_shards(self.keep_shards())
            .engine(self.engine());
        let progress = Progress::new();
        let work = async {
            let client = self.client().await?;
            let running = client.run_watching(job, |status| progress.update(status));
            let Some(recorder) = recorder else { return running.await };
            let summary =
                future::or(running, async { match recorder.follow(&client).await {} }).await;
            recorder.outcome = summary
                .as_ref()
                .map(|summary| describe(summary, "Wrote"))
                .map_err(ToString::to_string);
            JOB_ENDED.store(true, Ordering::Relaxed);
            recorder.look_last(&client).await;
            summary
        };
        future::or(work, async { match progress.show().await {} }).await
    }
}

pub async fn shuffle(ShuffleArgs { inputs, on, job }: ShuffleArgs) -> Result<Report, Error> {
    job.run(Query::Shuffle(job.reading.table(&inputs.paths, inputs.columns), on), "Shuffled").await
}

pub async fn merge(args: MergeArgs) -> Result<Report, Error> {
    if args.left_on.len() != args.right_on.len() {
        return Err(Error::new(USAGE, "--left-on and --right-on must name as many columns"));
    }
    let mut options = MergeOptions::on(&args.on);
    options.on.extend(args.left_on.into_iter().zip(args.right_on));
    (options.how, options.suffixes, options.any_layout) =
        (args.how, args.suffixes, args.layout == "any");
    let [left, right] = &*args.sides.0;
    let sides = [
        left.table(&[args.left], args.left_columns),
        right.table(&[args.right], args.right_columns),
    ];
    args.job.run(Query::Merge(Box::new(sides), options), "Merged").await
}

pub async fn sort(SortArgs { inputs, by, job }: SortArgs) -> Result<Report, Error> {
    let by = by.iter().map(|key| match key.rsplit_once(':') {
        Some((column, order)) if order.eq_ignore_ascii_case("desc") => (column.to_owned(), true),
        Some((column, order)) if order.eq_ignore_ascii_case("asc") => (column.to_owned(), false),
        _ => (key.clone(), false),
    });
    job.run(Query::Sort(job.reading.table(&inputs.paths, inputs.columns), by.collect()), "Sorted")
        .await
}

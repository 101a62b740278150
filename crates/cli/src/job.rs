//! The table jobs: their flags, and their start on a cluster.

use std::path::PathBuf;
use std::time::Duration;

use overhand_client::{
    Client, Compression, Engine, Error, Following, Format, How, KeepShards, MergeOptions, Output,
    TableJob, check_job_name,
};
use overhand_process::parse_duration;
use overhand_table::Query;
use overhand_table::limits::MAX_PARTITIONS;

use crate::cluster::ClusterArgs;
use crate::follow::follow;
use crate::local::LocalArgs;
use crate::output::{Report, USAGE};
use crate::reading::ReadArgs;
use crate::report::Recorder;
use crate::sides::SideArgs;
use crate::signal::{NOTHING_WRITTEN, on_signal_say};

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
    /// Stop, and write nothing, once the result has more rows than this
    #[arg(long, value_name = "N")]
    max_rows: Option<u64>,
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
    /// Print the job's id and return; the job goes on in the cluster, and `overhand wait` follows it
    #[arg(long, conflicts_with_all = ["explain", "report"])]
    detach: bool,
    /// A name for `status`, `wait` and `cancel`; if the same job is running under it, only follow that
    #[arg(long, value_parser = check_job_name)]
    name: Option<String>,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
    /// Start only once the cluster has this many workers
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Cluster")]
    wait_for_workers: u32,
    /// How long to wait for those workers, for a scheduler file, and for a scheduler that restarts
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, help_heading = "Cluster")]
    wait_timeout: Duration,
    /// Go on without a worker on which one call to a file system takes this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, help_heading = "Cluster")]
    io_timeout: Duration,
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

    async fn run(&self, query: Query, max_rows: Option<u64>) -> Result<Report, Error> {
        let output = self.output()?;
        if self.explain {
            return crate::explain::run(query, self.partitions, self.format).await;
        }
        if !self.detach {
            let recorder = self.report.as_deref().map(Recorder::new).transpose()?;
            return follow(self.start(query, output, max_rows), recorder).await;
        }
        if !self.cluster.names_a_cluster()? {
            let what = "--detach needs a cluster that outlives this command; name one with --scheduler or --scheduler-file";
            return Err(Error::new(USAGE, what));
        }
        let ticket = self.start(query, output, max_rows).await?.1.ticket();
        if !ticket.is_detached {
            tracing::warn!(
                "job {} was not detached, so it still ends with its own client",
                ticket.job
            );
        }
        let json =
            serde_json::json!({ "state": "submitted", "job": ticket.job, "name": self.name });
        Report::new(vec![ticket.job.to_string()], &json)
    }

    async fn start(
        &self,
        query: Query,
        output: Output,
        max_rows: Option<u64>,
    ) -> Result<(Client, Following), Error> {
        let mut job = TableJob::within(query, output, self.io_timeout)
            .await?
            .wait_for_workers(self.wait_for_workers, self.wait_timeout)
            .require_lanes(&self.require_lanes)
            .keep_shards(self.keep_shards())
            .engine(self.engine());
        if let Some(name) = &self.name {
            job = job.name(name);
        }
        if let Some(rows) = max_rows {
            job = job.max_rows(rows);
        }
        // The cluster commits, and may be quicker than a signal.
        let place = job.place().clone();
        let earlier_result = place.result_stamp();
        on_signal_say(move || match place.result_stamp() == earlier_result {
            true => NOTHING_WRITTEN.to_owned(),
            false => format!("{} had just appeared, and is whole", place.target.display()),
        });
        let client = self.client().await?;
        let job = client.start_table_job(job, self.detach).await?;
        Ok((client, job))
    }
}

pub async fn shuffle(ShuffleArgs { inputs, on, job }: ShuffleArgs) -> Result<Report, Error> {
    job.run(Query::Shuffle(job.reading.table(&inputs.paths, inputs.columns), on), None).await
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
    args.job.run(Query::Merge(Box::new(sides), options), args.max_rows).await
}

pub async fn sort(SortArgs { inputs, by, job }: SortArgs) -> Result<Report, Error> {
    let by = by.iter().map(|key| match key.rsplit_once(':') {
        Some((column, order)) if order.eq_ignore_ascii_case("desc") => (column.to_owned(), true),
        Some((column, order)) if order.eq_ignore_ascii_case("asc") => (column.to_owned(), false),
        _ => (key.clone(), false),
    });
    job.run(Query::Sort(job.reading.table(&inputs.paths, inputs.columns), by.collect()), None).await
}

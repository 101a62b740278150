//! The flags that all table jobs have, and the start of such a job on a cluster.

use std::path::PathBuf;
use std::time::Duration;

use futures_lite::future;
use overhand_client::{
    Client, Compression, Engine, Error, Following, Format, KeepShards, Output, RowGroupSize,
    TableJob, check_job_name,
};
use overhand_process::{parse_bytes, parse_duration};
use overhand_table::limits::MAX_PARTITIONS;
use overhand_table::{Work, is_remote};
use overhand_worker::S3Args;

use crate::cluster::ClusterArgs;
use crate::follow::follow;
use crate::local::LocalArgs;
use crate::output::{Report, USAGE};
use crate::reading::ReadArgs;
use crate::report::Recorder;
use crate::signal::{NOTHING_WRITTEN, on_signal_say};

#[derive(clap::Args)]
pub struct JobArgs {
    /// The folder to make, or s3://BUCKET/PREFIX; it is whole once it has _SUCCESS
    #[arg(long, short, value_name = "DIR", required_unless_present_any = ["explain", "print_work"])]
    output: Option<PathBuf>,
    /// Print the schema, the keys' casts, the plan, the partitions and a sample's skew, and run nothing
    #[arg(long)]
    explain: bool,
    /// How many files to write [default: a power of two, for about 128 MiB of input each]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PARTITIONS)))]
    partitions: Option<u32>,
    /// Write files of about this size, such as 256MiB; a shuffle with no other flag only compacts
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    file_size: Option<u64>,
    /// A number of rows, or a size with a unit [default: 524288 rows or 32MiB]
    #[arg(long, value_name = "ROWS|SIZE", value_parser = parse_row_group_size)]
    row_group_size: Option<RowGroupSize>,
    /// parquet or arrow
    #[arg(long, default_value = "parquet")]
    format: Format,
    /// snappy, zstd, lz4 or none [default: snappy for parquet, none for arrow]
    #[arg(long, value_name = "CODEC")]
    compression: Option<Compression>,
    /// zstd's level, from 1 to 22 [default: 1 for parquet, 3 for arrow]
    #[arg(long, value_name = "N")]
    compression_level: Option<i32>,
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
    /// Only print what the flags ask for, which the Python client then does itself.
    #[arg(long, hide = true)]
    print_work: bool,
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
    pub reading: ReadArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    local: LocalArgs,
    #[command(flatten)]
    s3: S3Args,
}

fn parse_row_group_size(text: &str) -> Result<RowGroupSize, &'static str> {
    let size = match text.parse::<f64>() {
        Ok(_) => parse_bytes(text).map(RowGroupSize::Rows),
        Err(_) => parse_bytes(text).map(RowGroupSize::Bytes),
    };
    size.map_err(|_| "expected a number of rows, or a size such as 64MiB")
}

impl JobArgs {
    pub fn output(&self) -> Output {
        let mut output = Output::new(self.output.clone().unwrap_or_default());
        (output.partitions, output.format) = (self.partitions, self.format);
        (output.compression, output.overwrite) = (self.compression, self.overwrite);
        (output.file_bytes, output.row_group_size) = (self.file_size, self.row_group_size);
        output.compression_level = self.compression_level;
        output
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
            .connect(
                &self.cluster,
                self.s3.flags(),
                self.engine(),
                self.wait_for_workers,
                self.wait_timeout,
            )
            .await
    }

    pub async fn run(
        &self,
        work: Work,
        output: Output,
        max_rows: Option<u64>,
    ) -> Result<Report, Error> {
        work.check().map_err(|error| Error::new(USAGE, error))?;
        self.s3.apply();
        if self.print_work {
            return Report::new(Vec::new(), &work);
        }
        if self.explain {
            return crate::explain::run(work).await;
        }
        if !self.detach {
            let recorder = self.report.as_deref().map(Recorder::new).transpose()?;
            return follow(self.start(work, output, max_rows), recorder).await;
        }
        if !self.cluster.names_a_cluster()? {
            let what = "--detach needs a cluster that outlives this command; name one with --scheduler or --scheduler-file";
            return Err(Error::new(USAGE, what));
        }
        let ticket = self.start(work, output, max_rows).await?.1.ticket();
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
        work: Work,
        output: Output,
        max_rows: Option<u64>,
    ) -> Result<(Client, Following), Error> {
        // Planning in an object store is mostly waiting, during which a local cluster can start.
        let mut paths = work.query.paths().into_iter().chain([output.path.clone()]);
        let starts_early = paths.any(|path| is_remote(&path)) && !self.cluster.names_a_cluster()?;
        let early_client =
            async { Ok(if starts_early { Some(self.client().await) } else { None }) };
        let (job, early_client) =
            future::try_zip(TableJob::within(work, output, self.io_timeout), early_client).await?;
        let mut job = job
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
        let (target, has_appeared) = (job.place().target.clone(), job.place().watch_for_result());
        on_signal_say(move || match has_appeared() {
            true => format!("{} had just appeared, and is whole", target.display()),
            false => NOTHING_WRITTEN.to_owned(),
        });
        let client = match early_client {
            Some(client) => client?,
            None => self.client().await?,
        };
        let job = client.start_table_job(job, self.detach).await?;
        Ok((client, job))
    }
}

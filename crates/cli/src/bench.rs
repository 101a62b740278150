//! `overhand bench`: its flags, its runs and its report.

use std::time::{Duration, Instant};

use overhand_client::bench::{self, Exchange, Probe, Run};
use overhand_client::{Client, Engine, Error, code};
use overhand_comm::CommInfo;
use overhand_process::{format_bytes, parse_bytes};
use serde_json::{Value, json};

use crate::cluster::ClusterArgs;
use crate::local::LocalArgs;
use crate::output::{Report, table};

/// More than a CPU's caches hold.
const COMM_BUFFER_BYTES: usize = 128 << 20;
const COMM_PASSES: usize = 8;
const ROUND_TRIPS: usize = 5000;
const ROUND_TRIP_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub enum Bench {
    /// Round trips of 8 bytes, and a stream of large frames, from this process to a worker
    Comm {
        /// The bytes of each frame
        #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = parse_size)]
        frame_size: u64,
        #[command(flatten)]
        common: Common,
    },
    /// Shuffle one random float64 column, from memory to memory
    Shuffle(Parts),
    /// Merge two tables of an int64 key and payload, from memory to memory
    Merge {
        /// The share of left rows that have a partner
        #[arg(long, value_name = "SHARE", default_value_t = 0.3, value_parser = parse_share)]
        frac_match: f64,
        #[command(flatten)]
        parts: Parts,
    },
    /// Put one buffer on every worker
    Broadcast {
        /// Its bytes
        #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = parse_size)]
        size: u64,
        #[command(flatten)]
        common: Common,
    },
    /// Run empty tasks, from their submission to the last result
    Tasks {
        /// How many
        #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..=50_000_000))]
        tasks: u32,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Parts {
    /// The parts of each input
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..=1 << 18))]
    in_parts: u32,
    /// The bytes of each
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = parse_size)]
    partition_size: u64,
    /// The parts of the result [default: --in-parts]
    #[arg(long, alias = "out-parts", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 18))]
    partitions: Option<u32>,
    /// What holds the parts, partitions the rows and holds the shards
    #[arg(long, default_value = "cpu", value_parser = ["cpu", "gpu"])]
    engine: String,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Common {
    /// Timed runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Runs before those, which are not counted
    #[arg(long, value_name = "N", default_value_t = 1)]
    warmup_runs: u32,
    /// Print Markdown tables
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
    /// Start only once the cluster has this many workers
    #[arg(long, value_name = "N", default_value_t = 1, help_heading = "Cluster")]
    wait_for_workers: u32,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    local: LocalArgs,
}

fn parse_size(text: &str) -> Result<u64, String> {
    Some(parse_bytes(text)?)
        .filter(|bytes| (1..=4 << 30).contains(bytes))
        .ok_or("expected from 1 byte to 4GiB".to_owned())
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("expected a number from 0 to 1")
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

impl Bench {
    pub fn common(&self) -> &Common {
        match self {
            Self::Comm { common, .. }
            | Self::Broadcast { common, .. }
            | Self::Tasks { common, .. } => common,
            Self::Shuffle(parts) | Self::Merge { parts, .. } => &parts.common,
        }
    }

    pub async fn run(self) -> Result<Report, Error> {
        let (common, patience) = (self.common(), Duration::from_secs(60));
        let on_gpu = matches!(&self, Self::Shuffle(parts) | Self::Merge { parts, .. } if parts.engine == "gpu");
        let engine = if on_gpu { Engine::Gpu } else { Engine::Cpu };
        let client = common
            .local
            .connect(&common.cluster, std::iter::empty(), engine, common.wait_for_workers, patience)
            .await?;
        let workers = client.wait_for_workers(common.wait_for_workers as usize).await?.len();
        let mut facts =
            json!({ "workers": workers, "transport": client.comm().transport, "verified": true });
        // What a run moves, and its unit.
        let (runs, amount, unit) = match &self {
            Self::Comm { frame_size, .. } => {
                comm(&client, common, *frame_size as usize, &mut facts).await?
            }
            Self::Shuffle(parts) => exchange(&client, parts, None, engine, &mut facts).await?,
            Self::Merge { parts, frac_match } => {
                exchange(&client, parts, Some(*frac_match), engine, &mut facts).await?
            }
            Self::Broadcast { size, .. } => {
                let data = bench::noise(*size as usize);
                (
                    common.repeat(async || bench::broadcast(&client, &data).await).await?,
                    size * workers as u64,
                    "gb_per_s",
                )
            }
            Self::Tasks { tasks, .. } => (
                common.repeat(async || bench::tasks(&client, *tasks as usize).await).await?,
                u64::from(*tasks),
                "tasks_per_s",
            ),
        };
        let seconds = Vec::from_iter(runs.iter().map(|run| run.time.as_secs_f64()));
        let (rate, typical) = (|seconds: f64| amount as f64 / seconds, median(seconds.clone()));
        let spelled = |seconds| match unit {
            "gb_per_s" => format!("{:.2} GB/s", rate(seconds) / 1e9),
            _ => format!("{:.0} tasks/s", rate(seconds)),
        };
        let mut tables = vec![vec![["Run", "Time", "Throughput"].map(str::to_owned).to_vec()]];
        let named = (1..)
            .map(|run: u32| run.to_string())
            .zip(seconds.iter().copied())
            .chain([("Median".to_owned(), typical)]);
        tables[0].extend(
            named.map(|(run, seconds)| vec![run, format!("{seconds:.4} s"), spelled(seconds)]),
        );
        let described = facts.as_object().into_iter().flatten().map(|(name, value)| {
            vec![
                name.replace('_', " "),
                value.as_str().map_or_else(|| value.to_string(), str::to_owned),
            ]
        });
        tables.insert(
            0,
            [vec!["Benchmark".to_owned(), String::new()]].into_iter().chain(described).collect(),
        );
        let transfers = client.transfers().await?;
        let pairs = transfers.iter().map(|pair| {
            let speeds = pair
                .bandwidth_quartiles
                .map(|speeds| speeds.map(|speed| format!("{:.2}", speed / 1e9)).join(" / "));
            vec![
                pair.from.clone(),
                pair.to.clone(),
                format_bytes(pair.bytes_sent),
                speeds.unwrap_or("-".to_owned()),
                format!("{}{}", pair.transport, if pair.pinned { CommInfo::PINNED } else { "" }),
            ]
        });
        let heads =
            ["From", "To", "Sent", "GB/s by quartile", "Transport"].map(str::to_owned).to_vec();
        tables.extend((!transfers.is_empty()).then(|| [heads].into_iter().chain(pairs).collect()));
        facts[unit] = (rate(typical) / if unit == "gb_per_s" { 1e9 } else { 1.0 }).into();
        (facts["seconds"], facts["transfers"]) = (seconds.into(), json!(transfers));
        let lines = tables
            .into_iter()
            .map(|rows| if common.markdown { markdown(rows) } else { table(rows) });
        Report::new(Vec::from_iter(lines).join(&String::new()), &facts)
    }
}

impl Common {
    async fn repeat(
        &self,
        mut once: impl AsyncFnMut() -> Result<Run, Error>,
    ) -> Result<Vec<Run>, Error> {
        let mut runs = Vec::new();
        for _ in 0..self.warmup_runs.saturating_add(self.runs) {
            let run = Some(once().await?).filter(|run| run.verified);
            runs.push(
                run.ok_or(Error::new(
                    code::INTERNAL,
                    "a run of the benchmark gave a wrong result",
                ))?,
            );
        }
        Ok(runs.split_off(self.warmup_runs as usize))
    }
}

type Measured = (Vec<Run>, u64, &'static str);

async fn comm(
    client: &Client,
    common: &Common,
    frame_bytes: usize,
    facts: &mut Value,
) -> Result<Measured, Error> {
    let (mut probe, count) =
        (Probe::connect(client).await?, (COMM_BUFFER_BYTES / frame_bytes).clamp(1, 1 << 14));
    let (all, small, mut trips) = (bench::noise(count * frame_bytes), bench::noise(8), Vec::new());
    let frames = Vec::from_iter(all.chunks(frame_bytes).map(|frame| all.slice_ref(frame)));
    let once = async || {
        let (began, mut own, mut verified) = (Instant::now(), Vec::new(), true);
        while own.len() < ROUND_TRIPS && began.elapsed() < ROUND_TRIP_TIME {
            let sent = Instant::now();
            verified &= probe.echo(&small).await?;
            own.push(sent.elapsed().as_secs_f64() * 1e6);
        }
        trips.push(median(own));
        let time = probe.stream(frames.iter().cycle().take(COMM_PASSES * count)).await?;
        for frame in frames.iter().take(32) {
            verified &= probe.echo(frame).await?;
        }
        Ok(Run { time, verified, traffic: Default::default() })
    };
    let runs = common.repeat(once).await?;
    facts["round_trip_us"] =
        ((median(trips.split_off(common.warmup_runs as usize)) * 100.0).round() / 100.0).into();
    (facts["transport"], facts["lanes"]) =
        (json!(probe.info().transport), probe.info().lanes.join("+").into());
    Ok((runs, (COMM_PASSES * all.len()) as u64, "gb_per_s"))
}

async fn exchange(
    client: &Client,
    parts: &Parts,
    frac_match: Option<f64>,
    engine: Engine,
    facts: &mut Value,
) -> Result<Measured, Error> {
    let (in_parts, part_bytes) = (parts.in_parts, parts.partition_size);
    let shape = Exchange {
        in_parts,
        part_bytes,
        out_parts: parts.partitions.unwrap_or(in_parts),
        frac_match,
        engine,
    };
    let once = async || {
        let (run, left) = bench::exchange_and_describe(client, &shape).await?;
        facts["checksum"] = format!("{:08x}", left.checksum).into();
        if engine == Engine::Gpu {
            let cpu_batches: u64 = run.traffic.cpu_batches.values().sum();
            facts["gpu_batches"] = run.traffic.gpu_batches.into();
            facts["cpu_batches"] = cpu_batches.into();
            facts["parts_on_gpu"] = left.on_gpu.into();
        }
        Ok(run)
    };
    let runs = parts.common.repeat(once).await?;
    let transports =
        std::collections::BTreeSet::from_iter(runs.iter().flat_map(|run| &run.traffic.transports));
    if let Some(first) = transports.first() {
        facts["transport"] = if transports.len() > 1 { "mixed" } else { first }.into();
    }
    let bytes = u64::from(in_parts) * part_bytes * if frac_match.is_some() { 2 } else { 1 };
    (facts["engine"], facts["bytes"], facts["partitions"]) =
        (json!(engine), bytes.into(), shape.out_parts.into());
    facts["bytes_spilled"] = runs.iter().map(|run| run.traffic.bytes_spilled).sum::<u64>().into();
    Ok((runs, bytes, "gb_per_s"))
}

fn markdown(mut rows: Vec<Vec<String>>) -> Vec<String> {
    let escaped = |cell: &String| {
        String::from_iter(cell.chars().flat_map(|letter| {
            "\\|<>[]*`&".contains(letter).then_some('\\').into_iter().chain([letter])
        }))
    };
    rows.insert(1, vec!["---".to_owned(); rows[0].len()]);
    rows.iter()
        .map(|row| format!("| {} |", Vec::from_iter(row.iter().map(escaped)).join(" | ")))
        .collect()
}

//! The subcommands.

use std::io::Write;

use clap::{CommandFactory, Parser, Subcommand};
use overhand_client::Error;

use crate::{cluster, doctor, follow, head, output, overview, status, tables};

/// Shuffles large tables across a cluster, over UCX or TCP
#[derive(Parser)]
#[command(
    name = "overhand",
    version,
    after_help = "Examples:
  overhand shuffle events/ --on user_id --output by-user
  overhand head by-user
  overhand help shuffle"
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: overhand_process::LogArgs,
    #[command(flatten)]
    _config: overhand_process::ConfigArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a scheduler, and print its address
    #[command(
        after_help = "Example:\n  overhand scheduler --interface ib0 --scheduler-file cluster.json"
    )]
    Scheduler(overhand_scheduler::SchedulerArgs),
    /// Run workers
    #[command(
        after_help = "Examples:\n  overhand worker --scheduler-file cluster.json\n  overhand worker ucx://10.0.0.1:8786 --devices 0,1 --memory-limit 32GiB"
    )]
    Worker(overhand_worker::WorkerArgs),
    /// Repartition a table: by keys, at random, into folders, or into files of a size
    #[command(
        after_help = "Examples:\n  overhand shuffle events/ --on user_id --output by-user\n  overhand shuffle sales.csv --on shop,day --types zip:string --explain\n  overhand shuffle crawl/ --on sha --distinct --random --output corpus\n  overhand shuffle events/ --partition-by day --sort-by ts --output lake"
    )]
    Shuffle(tables::ShuffleArgs),
    /// Join two tables on their keys
    #[command(
        after_help = "Each reading flag also has a form for one side, such as --left-delimiter or --right-encoding.\n\nExamples:\n  overhand merge lineitem/ orders/ --left-on l_orderkey --right-on o_orderkey --output joined\n  overhand merge sales.csv shops.csv --on shop --right-skip-footer 1 --output joined"
    )]
    Merge(tables::MergeArgs),
    /// Sort a table, so that the parts in order are the whole result in order
    #[command(
        after_help = "Example:\n  overhand sort 'logs/*.jsonl.gz' --by day:desc,host --output sorted"
    )]
    Sort(tables::SortArgs),
    /// Print the first rows of a file, a folder or a glob
    #[command(after_help = "Example:\n  overhand head export.csv -n 5 --null NA")]
    Head(head::HeadArgs),
    /// Follow a job from any machine, and end as it would have
    #[command(
        after_help = "Example:\n  overhand shuffle events/ --on user_id --output by-user --detach --name nightly\n  overhand wait nightly"
    )]
    Wait(follow::WaitArgs),
    /// List a cluster's workers and jobs, and what each job waits for
    Status(overview::StatusArgs),
    /// Show the bytes, bandwidth and transport between each pair of workers
    Transfers(cluster::ClusterCommand),
    /// Cancel a job
    Cancel(status::CancelArgs),
    /// Have a worker hand its data to the others, and exit
    Retire(status::RetireArgs),
    /// Stop a scheduler and all its workers
    Shutdown(cluster::ClusterCommand),
    /// Show what this machine can use, or test the path to an address
    #[command(after_help = "Example:\n  overhand doctor ucx://10.0.0.1:8786")]
    Doctor(doctor::DoctorArgs),
    /// Measure a local or a running cluster
    #[command(
        subcommand,
        after_help = "Example:\n  overhand bench shuffle --in-parts 16 --partition-size 32MiB --runs 5"
    )]
    Bench(crate::bench::Bench),
    /// Print the password of a dashboard that listens beyond loopback
    DashboardPassword(overhand_client::NetArgs),
    /// Print a script that completes commands and flags
    #[command(after_help = "Example:\n  source <(overhand completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

pub fn print_completions(shell: clap_complete::Shell) -> std::io::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "overhand", &mut script);
    std::io::stdout().write_all(&script)
}

/// The command line. Wrong usage ends the program, with JSON too if that was asked for.
pub fn parse() -> Command {
    overhand_process::parse_with_config::<Cli>()
        .inspect(|cli| cli.log.apply())
        .map(|cli| cli.command)
        .unwrap_or_else(|error| {
            if error.use_stderr() && std::env::args_os().any(|arg| arg == "--json") {
                let text = error.to_string();
                let cause =
                    text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
                output::print_failure_json(&Error::new(
                    output::USAGE,
                    Vec::from_iter(cause.split_whitespace()).join(" "),
                ));
            }
            error.exit()
        })
}

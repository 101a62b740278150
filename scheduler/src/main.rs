//! The `overhand-scheduler` program.

use clap::Parser;
use overhand_scheduler::SchedulerArgs;

/// Runs an Overhand scheduler, and prints its address
#[derive(Parser)]
#[command(name = "overhand-scheduler", version)]
struct Command {
    #[command(flatten)]
    args: SchedulerArgs,
    #[command(flatten)]
    log: overhand_process::LogArgs,
    #[command(flatten)]
    _config: overhand_process::ConfigArgs,
}

fn main() -> anyhow::Result<()> {
    let Command { args, log, .. } =
        overhand_process::parse_with_config().unwrap_or_else(|error| error.exit());
    log.apply();
    overhand_process::serve(args.run())
}

//! The `overhand-scheduler` program.

use clap::Parser;
use overhand_scheduler::SchedulerArgs;

/// Runs an Overhand scheduler, and prints its address
#[derive(Parser)]
#[command(name = "overhand-scheduler", version)]
struct Command {
    #[command(flatten)]
    args: SchedulerArgs,
}

fn main() -> anyhow::Result<()> {
    let Command { args } = Command::parse();
    overhand_process::serve(args.run())
}

//! The `overhand` program: scheduler, worker and client in one.

mod args;
mod bench;
mod cluster;
mod doctor;
mod explain;
mod follow;
mod head;
mod job;
mod local;
mod output;
mod overview;
mod progress;
mod reading;
#[cfg(test)]
mod reference;
mod report;
mod sides;
mod signal;
mod status;
mod summary;
mod tables;

use std::sync::atomic::Ordering;

use futures_lite::future;
use overhand_client::{Error, code};
use overhand_process::{Stop, Tether};

use crate::args::Command;
use crate::output::Report;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    match args::parse() {
        Command::Scheduler(args) => overhand_process::serve(args.run()),
        Command::Worker(args) => {
            overhand_process::serve(args.run(overhand_worker::Functions::new()))
        }
        Command::Shuffle(args) => client(args.job.json, tables::shuffle(args)),
        Command::Merge(args) => client(args.job.json, tables::merge(args)),
        Command::Sort(args) => client(args.job.json, tables::sort(args)),
        Command::Transfers(args) => client(args.json, status::transfers(args)),
        Command::Head(args) => client(args.json, head::run(args)),
        Command::Wait(args) => client(args.cluster.json, follow::wait(args)),
        Command::Status(args) => client(args.cluster.json, overview::status(args)),
        Command::Cancel(args) => client(args.cluster.json, status::cancel(args)),
        Command::Retire(args) => client(args.cluster.json, status::retire(args)),
        Command::Shutdown(args) => client(args.json, status::shutdown(args)),
        Command::Bench(bench) => client(bench.common().json, bench.run()),
        Command::Completions { shell } => Ok(args::print_completions(shell)?),
        Command::DashboardPassword(net) => client(false, async move {
            Report::new(vec![net.settings()?.token.dashboard_password()], &())
        }),
        Command::Doctor(args) => client(args.json, doctor::run(args)),
    }
}

/// Runs a client's command, and exits. A signal drops the command, which undoes what it began.
fn client(json: bool, command: impl Future<Output = Result<Report, Error>>) -> anyhow::Result<()> {
    overhand_process::init(false);
    let stop =
        overhand_process::stop_requested(progress::is_for_python().then_some(Tether::Client))?;
    let stopped = async {
        let stop = stop.await;
        if signal::JOB_ENDED.load(Ordering::Relaxed) { future::pending().await } else { Err(stop) }
    };
    let outcome = overhand_rt::block_on(future::or(async { Ok(command.await) }, stopped));
    std::process::exit(match outcome {
        Ok(Ok(report)) => report.print(json),
        Ok(Err(error)) => output::print_failure(&error, json),
        Err(stop) => {
            let how = if stop == Stop::Interrupted { "interrupted" } else { "terminated" };
            output::print_failure(
                &Error::new(code::CANCELLED, format!("{how}; {}", signal::aftermath())),
                json,
            );
            stop.exit_code()
        }
    })
}

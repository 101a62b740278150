//! Runs each worker as a process of its own, and restarts one that is killed or crashes.

use std::process::Command;
use std::time::Instant;

use anyhow::Context;
use futures_lite::future;
use overhand_process::{Child, Stop, Tether};
use overhand_rt::CancelToken;

use crate::limits::{FIRST_RESTART, LONGEST_RESTART};

/// How many workers there are, and the GPUs that they take in turn.
pub struct Processes {
    pub workers: usize,
    pub devices: Vec<String>,
}

impl Processes {
    /// A worker's GPU, and the list that it sees: its own first, and the others for peer access.
    pub fn device(&self, slot: usize) -> Option<(String, String)> {
        let (before, from) = self.devices.split_at(slot.checked_rem(self.devices.len())?);
        Some((from[0].clone(), [from, before].concat().join(",")))
    }

    /// This program again, with the same flags, as one worker. UCX does not survive a fork.
    pub fn command(&self, slot: usize) -> std::io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1));
        command.args([format!("--slot={slot}"), format!("--slots={}", self.workers)]);
        if let Some((own, visible)) = self.device(slot) {
            command.arg(format!("--own-device={own}")).env(overhand_gpu::VISIBLE_DEVICES, visible);
            // UCX is loaded late, so it misses allocations, and its cache would take them for the host's.
            const CACHE: &str = "UCX_MEMTYPE_CACHE";
            command.env(CACHE, std::env::var_os(CACHE).unwrap_or("n".into()));
        }
        Ok(command)
    }
}

/// Runs this program again for each worker, with the same flags, until all have ended.
pub async fn run(processes: &Processes, tether: Option<Tether>) -> anyhow::Result<Stop> {
    let stop = overhand_process::stop_requested(tether)?;
    let mut children: Vec<Option<Child>> = (0..processes.workers).map(|_| None).collect();
    let stopping = CancelToken::new();
    let supervised = async {
        let supervisors = children
            .iter_mut()
            .enumerate()
            .map(|(slot, child)| supervise(processes, slot, tether, child, &stopping));
        futures_util::future::try_join_all(supervisors).await.map(drop)
    };
    let outcome =
        overhand_process::run_draining(stop, tether, supervised, || stopping.cancel()).await;
    // All are told first, so that they stop side by side.
    for child in children.iter_mut().flatten() {
        child.release();
    }
    outcome
}

async fn supervise(
    processes: &Processes,
    slot: usize,
    tether: Option<Tether>,
    running: &mut Option<Child>,
    stopping: &CancelToken,
) -> anyhow::Result<()> {
    let mut pause = FIRST_RESTART;
    loop {
        let mut command = processes.command(slot)?;
        command.args(tether.is_none().then_some(Tether::Launcher.flag()));
        let child = Child::spawn(&mut command).context("a worker cannot be started")?;
        let child = running.insert(child);
        let started = Instant::now();
        future::or(child.ended(), stopping.cancelled()).await;
        if stopping.is_cancelled() {
            child.terminate();
            child.ended().await;
            return Ok(());
        }
        let status = child.status().context("a worker's end cannot be learnt")?;
        match status.code() {
            // It was shut down, or told to leave.
            Some(0 | 130 | 143) => return Ok(()),
            Some(1 | 2) => anyhow::bail!("a worker failed, for the reason above"),
            _ if started.elapsed() > LONGEST_RESTART => pause = FIRST_RESTART,
            _ => {}
        }
        tracing::warn!("a worker died ({status}), and is restarted in {pause:?}");
        if overhand_rt::timeout(pause, stopping.cancelled()).await.is_some() {
            return Ok(());
        }
        pause = LONGEST_RESTART.min(pause * 2);
    }
}

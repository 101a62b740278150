//! A cluster of the three programs, started by hand.

use overhand_client::{Client, Registry, Role, block_on};
use serde_json::Value;

use crate::network::Network;
use crate::peer::Rig;
use crate::process::{Ended, Process, Signal};
use crate::wait_for;

/// A scheduler and its workers, which are named `w0`, `w1` and so on.
pub struct Cluster<'a> {
    rig: &'a Rig,
    /// The scheduler's address.
    pub address: String,
    /// Each is a worker itself, with no launcher.
    pub workers: Vec<Process>,
    /// The scheduler.
    pub scheduler: Process,
    /// If there is one, each worker is a host of its own on it.
    pub network: Option<Network>,
    started: usize,
    /// Workers and clients find the scheduler by its file, since its address changes with each restart.
    is_lasting: bool,
}

/// The flags of a scheduler that can be restarted.
const LASTING: &str = "--state-directory state";

fn at_hub(network: &Option<Network>, command: std::process::Command) -> std::process::Command {
    network.as_ref().map(|network| network.on_hub(&command)).unwrap_or(command)
}

impl<'a> Cluster<'a> {
    /// Starts a scheduler with further flags. It writes `scheduler.json`.
    pub fn new(rig: &'a Rig, flags: &str) -> Self {
        Self::on(None, rig, flags)
    }

    /// The same, with the scheduler and the clients on the hub of a network.
    pub fn on(network: Option<Network>, rig: &'a Rig, flags: &str) -> Self {
        let host = if network.is_some() { Network::HUB_ADDRESS } else { "127.0.0.1" };
        let args = format!(
            "--host {host} --port 0 --protocol {} --scheduler-file scheduler.json {flags}",
            rig.scheme()
        );
        let scheduler =
            rig.sandbox.spawn(&mut at_hub(&network, rig.command("overhand-scheduler", &args)));
        let address = scheduler.line();
        Self {
            rig,
            address,
            workers: Vec::new(),
            scheduler,
            network,
            started: 0,
            is_lasting: false,
        }
    }

    /// Starts a scheduler that keeps its state in `state`, and workers.
    pub fn lasting(rig: &'a Rig, workers: usize) -> Self {
        let mut cluster = Self { is_lasting: true, ..Self::new(rig, LASTING) };
        cluster.add_workers(workers, "");
        cluster
    }

    /// Kills such a scheduler, calls `meanwhile`, and starts the next.
    pub fn restart_scheduler<T>(&mut self, meanwhile: impl FnOnce() -> T) -> T {
        if !self.scheduler.has_ended() {
            self.scheduler.signal(Signal::KILL);
        }
        crate::wait_until("the scheduler to die", || self.scheduler.has_ended());
        let found = meanwhile();
        Self { address: self.address, scheduler: self.scheduler, .. } =
            Self::new(self.rig, LASTING);
        found
    }

    /// The flag that names the scheduler, or else its address after `prefix`.
    fn contact(&self, prefix: &str) -> String {
        if self.is_lasting {
            "--scheduler-file scheduler.json".to_owned()
        } else {
            format!("{prefix} {}", self.address)
        }
    }

    /// Starts a scheduler and workers, and waits until they have joined.
    pub fn with_workers(rig: &'a Rig, workers: usize) -> Self {
        let mut cluster = Self::new(rig, "");
        cluster.add_workers(workers, "");
        cluster
    }

    /// Starts workers with further flags, and waits until they have joined.
    pub fn add_workers(&mut self, count: usize, flags: &str) {
        self.add_workers_of("overhand-worker", count, flags);
    }

    /// The same, with another worker program.
    pub fn add_workers_of(&mut self, program: &str, count: usize, flags: &str) {
        for number in self.started..self.started + count {
            let threads = if flags.contains("--nthreads") { "" } else { "--nthreads 1" };
            let args =
                format!("{} --no-nanny {threads} --name w{number} {flags}", self.contact(""));
            let mut command = self.rig.command(program, &args);
            if let Some(network) = &mut self.network {
                command = network.on_new_host(&command);
            }
            self.workers.push(self.rig.sandbox.spawn(&mut command));
        }
        self.started += count;
        self.workers.iter().rev().take(count).for_each(|worker| worker.wait_for_log(" joined "));
    }

    /// Starts a client's command, with `--json`.
    pub fn begin(&self, args: &str) -> Process {
        let args = format!("{args} --json {} --connect-timeout 150s", self.contact("--scheduler"));
        self.rig.sandbox.spawn(&mut at_hub(&self.network, self.rig.command("overhand", &args)))
    }

    /// Runs a client's command, with `--json`.
    #[track_caller]
    pub fn run(&self, args: &str) -> Ended {
        self.begin(args).finish()
    }

    /// Connects from this process.
    pub fn client(&self) -> Client {
        let registry = Registry::new(Role::Client, &self.rig.settings());
        block_on(Client::connect(&registry, &self.address.parse().unwrap(), crate::HANG)).unwrap()
    }

    /// What `status` says.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.run("status").json(0)
    }

    /// Waits until the latest job passes `test`, and gives it.
    #[track_caller]
    pub fn wait_for_job(&self, test: impl Fn(&Value) -> bool) -> Value {
        wait_for("a job's state", || {
            self.status()["jobs"].as_array()?.last().filter(|job| test(job)).cloned()
        })
    }

    /// Shuts the cluster down, and gives what the workers, then the scheduler, left.
    #[track_caller]
    pub fn shut_down(self) -> Vec<Ended> {
        let mut ended = self.run("shutdown");
        // A scheduler with many workers has no shared memory left for a client, and says so.
        ended.stderr =
            ended.stderr.lines().filter(|line| !line.contains("shared-memory comms")).collect();
        ended.assert_clean();
        self.workers.into_iter().chain([self.scheduler]).map(Process::finish).collect()
    }
}

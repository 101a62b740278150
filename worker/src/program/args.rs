//! The worker's flags, and a process that runs by them.

use std::ops::RangeInclusive;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use overhand_comm::{Address, Role};
use overhand_net::{NetArgs, Registry};
use overhand_process::{Stop, Tether, parse_bytes, parse_duration};

use super::gpu_args::GpuArgs;
use super::launcher::{self, Processes};
use super::s3_args::S3Args;
use crate::limits::SHARED_MEMORY_COMM_BYTES;
use crate::run::{Functions, add_python};
use crate::session::{Options, Scheduler, Worker};
use crate::store::Budget;

/// The flags of `overhand worker` and `overhand-worker`.
#[derive(Debug, Clone, clap::Args)]
pub struct WorkerArgs {
    /// The scheduler, such as ucx://10.0.0.1:8786 [default: $OVERHAND_SCHEDULER]
    #[arg(conflicts_with = "scheduler_file")]
    address: Option<Address>,
    /// File that the scheduler writes its address to; it may appear later [default: $OVERHAND_SCHEDULER_FILE]
    #[arg(long, value_name = "FILE")]
    scheduler_file: Option<PathBuf>,
    /// Worker processes to start [default: one for each GPU, or else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    nworkers: Option<u16>,
    /// Compute threads for each worker [default: the CPUs, divided among the workers]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    nthreads: Option<u16>,
    /// Unique name; with several workers, -0, -1 and so on are added [default: HOST-PID]
    #[arg(long)]
    name: Option<String>,
    /// Memory for each worker, such as 4GiB [default: 80% of all, divided among the workers]
    #[arg(long, value_name = "SIZE", value_parser = overhand_process::parse_memory_limit)]
    memory_limit: Option<u64>,
    /// Where to spill [default: $TMPDIR, else /var/tmp]
    #[arg(long, value_name = "DIR")]
    local_directory: Option<PathBuf>,
    /// The most that each worker may spill
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    spill_limit: Option<u64>,
    /// What each worker has for tasks that ask, such as GPU=1,LICENCE=4
    #[arg(long, value_name = "NAME=N", value_delimiter = ',', value_parser = parse_resource)]
    resources: Vec<(String, u32)>,
    /// Run clients' Python functions with this interpreter, which lets them run any code here
    #[arg(long, value_name = "INTERPRETER")]
    python: Option<PathBuf>,
    /// Host to listen on [default: the one that reaches the scheduler]
    #[arg(long)]
    host: Option<String>,
    /// Network interface to listen on, such as ib0
    #[arg(long, value_name = "NAME", conflicts_with = "host")]
    interface: Option<String>,
    /// Port to listen on, or a range such as 9000:9100 [default: any]
    #[arg(long, value_name = "PORTS", value_parser = parse_ports)]
    worker_port: Option<RangeInclusive<u16>>,
    /// Address that others should dial, if a proxy or NAT is between
    #[arg(long, value_name = "ADDRESS")]
    contact_address: Option<Address>,
    /// Transport to listen with [default: the scheduler's]
    #[arg(long, value_parser = ["ucx", "tcp", "tls"])]
    protocol: Option<String>,
    /// Exit after this long without a scheduler
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration)]
    death_timeout: Duration,
    /// On SIGTERM or `overhand retire`, hand data to other workers for at most this long
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = parse_duration)]
    drain_timeout: Duration,
    /// Run the one worker in this process, with nothing to restart it
    #[arg(long)]
    no_nanny: bool,
    /// Print the workers that would start, and exit
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, print JSON
    #[arg(long, requires = "dry_run")]
    json: bool,
    /// Which of a launcher's workers this is.
    #[arg(long, hide = true)]
    slot: Option<usize>,
    /// How many the launcher has.
    #[arg(long, hide = true)]
    slots: Option<std::num::NonZeroUsize>,
    #[arg(long, hide = true)]
    tether: Option<Tether>,
    #[command(flatten)]
    gpu: GpuArgs,
    #[command(flatten)]
    net: NetArgs,
    #[command(flatten)]
    s3: S3Args,
}

fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once(':').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("expected a port, or a range such as 9000:9100"),
    }
}

fn parse_resource(text: &str) -> Result<(String, u32), &'static str> {
    let pair = text
        .split_once('=')
        .and_then(|(name, amount)| Some((name.trim().to_owned(), amount.trim().parse().ok()?)));
    pair.ok_or("expected a name and a whole number, such as GPU=1")
}

impl WorkerArgs {
    /// Runs the workers until the cluster is shut down, or the process is told to stop.
    pub async fn run(self, mut functions: Functions) -> anyhow::Result<Stop> {
        let processes = self.processes()?;
        if self.dry_run {
            return self.print_plan(&processes);
        }
        let mut options =
            self.options(self.scheduler(), self.slot.unwrap_or(0), processes.workers)?;
        let mut settings = self.net.settings()?;
        if self.net.max_shm_comms.is_none() {
            let affordable = options.memory_limit / 5 / SHARED_MEMORY_COMM_BYTES;
            settings.max_shared_memory_comms =
                settings.max_shared_memory_comms.min(affordable as usize);
        }
        if self.slot.is_none() && !self.no_nanny {
            return launcher::run(&processes, self.tether).await;
        }
        if !processes.devices.is_empty() {
            // CUDA and UCX read their variables as they start, and changing those in place is unsound.
            return Err(processes.command(0)?.exec().into());
        }
        self.s3.apply();
        let accelerator = self.gpu.open(&mut settings)?;
        if self.nthreads.is_none() {
            // The process may now be pinned to fewer CPUs.
            options.nthreads = options.nthreads.min(overhand_process::cpus());
        }
        settings.pinnable_bytes =
            Some(Budget::new(options.memory_limit, options.nthreads).kept_bytes);
        let registry = Registry::new(Role::Worker, &settings);
        self.gpu.check_transports()?;
        let requested = overhand_process::stop_requested(self.tether)?;
        if let Some(program) = &self.python {
            add_python(&mut functions, program.clone(), options.memory_limit)?;
        }
        let worker = Worker::with_accelerator(registry, functions, options, accelerator)?;
        let work = async { worker.run().await.map_err(anyhow::Error::from) };
        let stop = overhand_process::run_draining(requested, self.tether, work, || worker.retire())
            .await?;
        if stop == Stop::Released(Tether::Client) {
            worker.abandon_jobs();
        }
        Ok(stop)
    }

    /// A worker that a launcher has started has no devices to share out.
    fn processes(&self) -> anyhow::Result<Processes> {
        if let Some(workers) = self.slots {
            return Ok(Processes { workers: workers.get(), devices: Vec::new() });
        }
        let mut devices = self.gpu.devices(!self.dry_run)?;
        let place = overhand_process::place_among_slurm_tasks();
        // Each of a machine's Slurm tasks is one worker, and they take its GPUs in turn.
        let own = place.and_then(|place| place.checked_rem(devices.len()));
        devices.rotate_left(own.unwrap_or(0));
        let by_default = if self.no_nanny || place.is_some() { 1 } else { devices.len().max(1) };
        Ok(Processes { workers: self.nworkers.map_or(by_default, usize::from), devices })
    }

    fn scheduler(&self) -> Scheduler {
        let from_environment =
            || std::env::var(overhand_process::SCHEDULER).ok().filter(|text| !text.is_empty());
        match (&self.scheduler_file, &self.address) {
            (Some(path), _) => Scheduler::File(path.clone()),
            (None, Some(address)) => Scheduler::Address(address.clone()),
            (None, None) => match from_environment().map(|text| text.parse()) {
                Some(Ok(address)) => Scheduler::Address(address),
                Some(Err(error)) => wrong_usage(&format!("OVERHAND_SCHEDULER: {error}")),
                None => Scheduler::File(overhand_process::scheduler_file_variable().unwrap_or_else(|| {
                    wrong_usage("name the scheduler by its address, --scheduler-file, OVERHAND_SCHEDULER or OVERHAND_SCHEDULER_FILE")
                })),
            },
        }
    }

    fn options(
        &self,
        scheduler: Scheduler,
        slot: usize,
        workers: usize,
    ) -> anyhow::Result<Options> {
        if workers > 1 && (self.no_nanny || self.contact_address.is_some()) {
            wrong_usage("--no-nanny and --contact-address are for one worker; use --nworkers 1");
        }
        let mut options = Options::new(scheduler);
        let cpus = options.nthreads / workers + usize::from(slot < options.nthreads % workers);
        options.nthreads = self.nthreads.map_or(cpus.max(1), usize::from);
        options.memory_limit = self.memory_limit.unwrap_or(options.memory_limit / workers as u64);
        match &self.name {
            Some(name) if workers > 1 => options.name = format!("{name}-{slot}"),
            Some(name) => options.name.clone_from(name),
            None => {}
        }
        options.resources = self.resources.iter().cloned().collect();
        options.protocol.clone_from(&self.protocol);
        options.host = self
            .interface
            .as_deref()
            .map(overhand_net::host_of_interface)
            .transpose()?
            .or(self.host.clone());
        options.ports = self.worker_port.clone().unwrap_or(options.ports);
        options.contact_address.clone_from(&self.contact_address);
        options.local_directory.clone_from(&self.local_directory);
        options.spill_limit = self.spill_limit;
        (options.death_timeout, options.drain_timeout) = (self.death_timeout, self.drain_timeout);
        Ok(options)
    }

    fn print_plan(&self, processes: &Processes) -> anyhow::Result<Stop> {
        let (mut objects, mut lines) = (Vec::new(), Vec::new());
        for slot in 0..processes.workers {
            let Options { name, nthreads, memory_limit, .. } =
                self.options(Scheduler::File(PathBuf::new()), slot, processes.workers)?;
            let (device, visible) = processes.device(slot).unzip();
            let gpu =
                processes.device(slot).map(|(own, visible)| format!(", GPU {own} of {visible}"));
            let name = if self.name.is_some() {
                name
            } else {
                format!("{}-PID{slot}", overhand_process::host_name())
            };
            let memory = overhand_process::format_bytes(memory_limit);
            lines.push(format!(
                "{}: {nthreads} threads, {memory}{}",
                overhand_process::printable(&name),
                gpu.unwrap_or_default()
            ));
            objects.push(serde_json::json!({
                "name": name, "device": device, "cuda_visible_devices": visible, "nthreads": nthreads, "memory_limit": memory_limit,
            }));
        }
        let text = if self.json { serde_json::to_string(&objects)? } else { lines.join("\n") };
        std::io::Write::write_all(&mut std::io::stdout(), format!("{text}\n").as_bytes())?;
        Ok(Stop::Done)
    }
}

fn wrong_usage(what: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{what}\n")).exit()
}

/// Runs Overhand workers
#[derive(Parser)]
#[command(name = "overhand-worker", version)]
struct Command {
    #[command(flatten)]
    args: WorkerArgs,
    #[command(flatten)]
    log: overhand_process::LogArgs,
    #[command(flatten)]
    _config: overhand_process::ConfigArgs,
}

/// Is the whole of a worker program: it takes `overhand-worker`'s flags, and exits when done.
pub fn main(functions: Functions) -> ! {
    let Command { args, log, .. } =
        overhand_process::parse_with_config().unwrap_or_else(|error| error.exit());
    log.apply();
    overhand_process::serve(args.run(functions))
}

//! The scheduler's flags, and a process that runs by them.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use overhand_comm::{Address, Role};
use overhand_net::{NetArgs, scheduler_file};
use overhand_process::{Stop, Tether};

use crate::{Options, Scheduler};

/// The flags of `overhand scheduler` and `overhand-scheduler`.
#[derive(Debug, Clone, clap::Args)]
pub struct SchedulerArgs {
    /// Host name or IP address to listen on; 0.0.0.0 is every interface
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// Port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8786)]
    port: u16,
    /// Network interface to listen on, such as ib0
    #[arg(long, value_name = "NAME", conflicts_with = "host")]
    interface: Option<String>,
    /// Transport; ucx falls back to TCP [default: ucx, or tls with --tls-cert]
    #[arg(long, value_parser = ["ucx", "tcp", "tls"])]
    protocol: Option<String>,
    /// JSON file to write the address to, for workers and clients; removed on exit
    #[arg(long, value_name = "FILE")]
    scheduler_file: Option<PathBuf>,
    /// Evict a worker after this long without a heartbeat
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = overhand_process::parse_duration)]
    worker_ttl: Duration,
    /// Serve no dashboard (this version has none)
    #[arg(long)]
    no_dashboard: bool,
    #[arg(long, hide = true)]
    tether: Option<Tether>,
    #[command(flatten)]
    net: NetArgs,
}

impl SchedulerArgs {
    /// Runs a scheduler until it is shut down, or the process is told to stop.
    pub async fn run(self) -> anyhow::Result<Stop> {
        let stop = overhand_process::stop_requested(self.tether)?;
        let host = match &self.interface {
            Some(interface) => overhand_net::host_of_interface(interface)?,
            None => self.host,
        };
        let protocol = self.protocol.as_deref().unwrap_or(self.net.default_protocol());
        let registry = self.net.registry(Role::Scheduler)?;
        let options = Options { worker_ttl: self.worker_ttl };
        let scheduler =
            Scheduler::bind(&registry, &Address::new(protocol, &host, self.port), options).await?;
        let address = overhand_net::advertised(scheduler.address());
        let _file =
            self.scheduler_file.map(|path| scheduler_file::publish(&path, &address)).transpose()?;
        tracing::info!("the scheduler listens on {address}");
        // Nobody may be reading.
        let _ = writeln!(std::io::stdout(), "{address}");
        let served = async {
            scheduler.run().await;
            Stop::Done
        };
        Ok(futures_lite::future::or(stop, served).await)
    }
}

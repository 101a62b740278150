//! The scheduler's flags, and a process that runs by them.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use overhand_comm::{Address, Role};
use overhand_net::{NetArgs, scheduler_file};
use overhand_process::{Stop, Tether};

use crate::journal::Journal;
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
    /// JSON file to write the address to, for workers and clients; removed on exit [default: $OVERHAND_SCHEDULER_FILE]
    #[arg(long, value_name = "FILE")]
    scheduler_file: Option<PathBuf>,
    /// Folder that keeps jobs and their history through a restart
    #[arg(long, value_name = "DIR")]
    state_directory: Option<PathBuf>,
    /// Evict a worker after this long without a heartbeat
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = overhand_process::parse_duration)]
    worker_ttl: Duration,
    /// Let idle workers take over the splits and parts that have waited this long behind a worker's other tasks
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = overhand_process::parse_duration)]
    steal_after: Duration,
    /// Where to serve the dashboard; :8787 is every interface, and then it asks for a password
    #[arg(long, value_name = "HOST:PORT", env = "OVERHAND_DASHBOARD_ADDRESS", hide_env_values = true, default_value = "127.0.0.1:8787", value_parser = parse_dashboard)]
    dashboard_address: Address,
    /// Serve no dashboard
    #[arg(long)]
    no_dashboard: bool,
    #[arg(long, hide = true)]
    tether: Option<Tether>,
    #[command(flatten)]
    net: NetArgs,
}

fn parse_dashboard(text: &str) -> overhand_comm::Result<Address> {
    let host = if text.parse::<u16>().is_ok() {
        "127.0.0.1:"
    } else if text.starts_with(':') {
        "0.0.0.0"
    } else {
        ""
    };
    format!("http://{host}{}", text.trim_start_matches("http://")).parse()
}

/// A scheduler is of use without its dashboard, so a failure is only a warning.
async fn open_dashboard(address: &Address) -> Option<(overhand_rt::TcpListener, String)> {
    let bound = overhand_net::bind_socket(address).await;
    let listener = bound
        .inspect_err(|error| {
            tracing::warn!("there is no dashboard: {error}; choose another --dashboard-address")
        })
        .ok()?;
    let url = overhand_net::advertised(&Address::of_socket("http", listener.local_addr().ok()?));
    tracing::info!("the dashboard is at {url}");
    Some((listener, url.to_string()))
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
        let settings = self.net.settings()?;
        let registry = overhand_net::Registry::new(Role::Scheduler, &settings);
        let options = Options { worker_ttl: self.worker_ttl, steal_after: self.steal_after };
        // First, so that a second scheduler is refused before it takes the scheduler file.
        let state = overhand_rt::unblock(move || {
            self.state_directory.as_deref().map(Journal::open).transpose()
        })
        .await?;
        let scheduler =
            Scheduler::bind(&registry, &Address::new(protocol, &host, self.port), options).await?;
        let address = overhand_net::advertised(scheduler.address());
        let dashboard =
            if self.no_dashboard { None } else { open_dashboard(&self.dashboard_address).await };
        let (listener, url) = dashboard.unzip();
        let _dashboard = listener.map(|listener| {
            overhand_rt::spawn(overhand_dashboard::serve(
                listener,
                settings.token,
                scheduler.overview_source(),
            ))
        });
        let _file = self
            .scheduler_file
            .or_else(overhand_process::scheduler_file_variable)
            .map(|path| scheduler_file::publish(&path, &address, url))
            .transpose()?;
        tracing::info!("the scheduler listens on {address}");
        // Nobody may be reading.
        let _ = writeln!(std::io::stdout(), "{address}");
        let served = async { scheduler.serve(state).await.map(|()| Stop::Done) };
        futures_lite::future::or(async { Ok(stop.await) }, served).await
    }
}

//! The flags that name a running cluster.

use std::path::PathBuf;
use std::time::Duration;

use overhand_client::{Address, Client, Error, NetArgs};
use overhand_comm::Role;
use overhand_process::parse_duration;

use crate::output::USAGE;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The scheduler, such as ucx://10.0.0.1:8786 [default: $OVERHAND_SCHEDULER]
    #[arg(long, value_name = "ADDRESS", conflicts_with = "scheduler_file")]
    scheduler: Option<Address>,
    /// File that the scheduler writes its address to [default: $OVERHAND_SCHEDULER_FILE]
    #[arg(long, value_name = "FILE")]
    scheduler_file: Option<PathBuf>,
    /// How long to try to reach the scheduler
    #[arg(long, value_name = "TIME", default_value = "6s", value_parser = parse_duration)]
    connect_timeout: Duration,
    #[command(flatten)]
    pub net: NetArgs,
}

impl ClusterArgs {
    fn address(&self) -> Result<Option<Address>, Error> {
        let from_environment =
            std::env::var(overhand_process::SCHEDULER).ok().filter(|text| !text.is_empty());
        match (&self.scheduler, from_environment) {
            (None, Some(text)) => text
                .parse()
                .map(Some)
                .map_err(|error| Error::new(USAGE, format!("OVERHAND_SCHEDULER: {error}"))),
            (address, _) => Ok(address.clone()),
        }
    }

    /// A flag comes before any variable, and of the variables the address comes first.
    fn file(&self) -> Result<Option<PathBuf>, Error> {
        if self.scheduler_file.is_some() || self.address()?.is_some() {
            return Ok(self.scheduler_file.clone());
        }
        Ok(overhand_process::scheduler_file_variable())
    }

    pub fn names_a_cluster(&self) -> Result<bool, Error> {
        Ok(self.file()?.is_some() || self.address()?.is_some())
    }

    /// A scheduler file is waited for as long as the connect timeout, or `file_patience`.
    pub async fn connect(&self, file_patience: Option<Duration>) -> Result<Client, Error> {
        if let Some(path) = &self.file()? {
            let patience = file_patience.unwrap_or(self.connect_timeout);
            return Client::connect_file(&self.net.registry(Role::Client)?, path, patience).await;
        }
        let unnamed = Error::new(
            USAGE,
            "name the cluster with --scheduler, --scheduler-file, OVERHAND_SCHEDULER or OVERHAND_SCHEDULER_FILE",
        );
        let address = self.address()?.ok_or(unnamed)?;
        Client::connect(&self.net.registry(Role::Client)?, &address, self.connect_timeout).await
    }
}

/// A command that needs only a cluster.
#[derive(clap::Args)]
pub struct ClusterCommand {
    /// Print one JSON value
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl ClusterCommand {
    pub async fn connect(&self) -> Result<Client, Error> {
        self.cluster.connect(None).await
    }

    /// Waits this long for a scheduler file.
    pub async fn connect_within(&self, file_patience: Duration) -> Result<Client, Error> {
        self.cluster.connect(Some(file_patience)).await
    }
}

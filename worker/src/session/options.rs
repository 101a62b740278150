//! How a worker is set up.

use std::path::PathBuf;
use std::time::Duration;

use overhand_comm::Address;
use overhand_protocol::Resources;

/// Where a worker finds its scheduler.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Scheduler {
    /// At an address.
    Address(Address),
    /// In a scheduler file, which is read again for each attempt.
    File(PathBuf),
}

/// How a worker behaves.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// Where its scheduler is.
    pub scheduler: Scheduler,
    /// Unique in the cluster. By default the machine's name and the process id.
    pub name: String,
    /// Its compute threads. By default one for each CPU.
    pub nthreads: usize,
    /// In bytes. By default 80% of what the process may use.
    pub memory_limit: u64,
    /// What tasks can ask for, such as `GPU=1`.
    pub resources: Resources,
    /// The scheme to listen with. By default the scheduler's.
    pub protocol: Option<String>,
    /// The host to listen on. By default the one that reaches the scheduler.
    pub host: Option<String>,
    /// It listens on the first of these that is free. By default on any.
    pub ports: std::ops::RangeInclusive<u16>,
    /// What others dial, if not the address that it listens on.
    pub contact_address: Option<Address>,
    /// Where it spills. By default `TMPDIR`, else `/var/tmp`.
    pub local_directory: Option<PathBuf>,
    /// The most bytes that it spills.
    pub spill_limit: Option<u64>,
    /// How long it goes on without a scheduler. 60 s.
    pub death_timeout: Duration,
    /// How long it may take to hand its data over when it retires. 20 s.
    pub drain_timeout: Duration,
}

impl Options {
    /// The defaults, for a worker that has its machine to itself.
    pub fn new(scheduler: Scheduler) -> Self {
        Self {
            scheduler,
            name: format!("{}-{}", overhand_process::host_name(), std::process::id()),
            nthreads: overhand_process::cpus(),
            memory_limit: overhand_process::memory_bytes() / 5 * 4,
            resources: Resources::new(),
            protocol: None,
            host: None,
            ports: 0..=0,
            contact_address: None,
            local_directory: None,
            spill_limit: None,
            death_timeout: Duration::from_secs(60),
            drain_timeout: Duration::from_secs(20),
        }
    }
}

//! Chooses UCX's settings for each kind of peer, so that no failure of a peer can end the process.
//!
//! What is safe depends on the transports that UCX finds, which it tells only once a context has
//! started. So a first context is started to look, and the settings are then completed:
//!
//! - If no transport registers memory, that context is kept, and shared by all workers.
//! - Otherwise each worker gets a context of its own. An aborted send ends only when the last user
//!   of its registration lets go, and that must not be another worker, which may outlive it.

use std::env;
use std::sync::Arc;

use bytesize::ByteSize;
use overhand_buffer::DeviceMemory;
use serde::{Deserialize, Serialize};

use crate::ffi::{Context, Library, Setting};
use crate::limits::{MAX_CACHED_REGISTRATION_BYTES, PINNED_BYTES_PER_PORT};
use crate::release::{Release, UNSAFE_RDMA_VARIABLE};
use crate::transports::{self, Resource};
use crate::{Result, UcxError, devices, rdma, tcp_settings};

/// An empty list, as UCX's settings spell it.
const NO_DEVICES: &str = ",";

/// What a process's UCX may use. By default it is all that there is, apart from GPUs.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Hardware {
    /// The process's own device.
    pub device: Option<Arc<dyn DeviceMemory>>,
    /// Even comms within the machine use UCX's network transports.
    pub without_shared_memory: bool,
    /// No `cuda_ipc`.
    pub without_nvlink: bool,
    /// No RDMA ports.
    pub without_infiniband: bool,
    /// The user has asked for RDMA, so it is used even on a release where it is not safe.
    #[doc(hidden)]
    pub insists_on_rdma: bool,
    /// The part of a worker's memory limit from which RDMA's pinned memory is taken.
    #[doc(hidden)]
    pub pinnable_bytes: Option<u64>,
}

/// Which peers a context is for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Reach {
    /// Those on this machine, through shared memory.
    Machine,
    /// Any, without shared memory. UCX's TCP transport stays on this interface.
    Network(String),
}

/// What a UCX worker can do with frames. Both ends of a comm must know the other's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Abilities {
    /// The type of device memory that it can use, if any. Each link must still have a way for that.
    pub device_kind: Option<String>,
    /// Whether it sends large frames by rendezvous: from where they lie, once the peer has a place.
    pub sends_rendezvous: bool,
    /// Whether it survives a rendezvous that is aborted.
    pub takes_rendezvous: bool,
}

/// The way to make contexts for one [`Reach`].
pub struct Profile {
    pub resources: Vec<Resource>,
    pub abilities: Abilities,
    hardware: Hardware,
    settings: Vec<Setting>,
    /// The one context, if workers can share it.
    shared: Option<Arc<Context>>,
}

impl Profile {
    /// Fails if UCX cannot start, or if it would use RDMA where that cannot work.
    pub fn new(reach: &Reach, hardware: &Hardware) -> Result<Self> {
        let release = Library::get()?.release;
        let lock_limit = rdma::raise_lock_limit();
        let settings = first_settings(reach, hardware);
        // For the machine, UCX would warn of the network transports that we have left out.
        let logs_warnings = *reach != Reach::Machine;
        let mut context = Context::new(&settings, hardware.device.clone(), logs_warnings)?;
        let mut profile = Self {
            resources: context.resources.clone(),
            abilities: Abilities {
                device_kind: None,
                sends_rendezvous: true,
                takes_rendezvous: true,
            },
            hardware: hardware.clone(),
            settings,
            shared: None,
        };
        if let Some(kind) = hardware.device.as_ref().map(|device| device.kind())
            && (kind == "host" || profile.has(|transport| transport == format!("{kind}_copy")))
        {
            profile.abilities.device_kind = Some(kind.to_owned());
        }
        if !profile.has(transports::registers_host_memory) {
            if release.has_proto_v2() {
                context.map_host_memory()?;
            }
            profile.shared = Some(Arc::new(context));
            return Ok(profile);
        }
        drop(context);
        if profile.has(transports::is_rdma) {
            check_release(release, hardware.insists_on_rdma)?;
            profile.check_room_to_pin()?;
            profile.limit_rdma(release, lock_limit);
        }
        if release.needs_registration_cache() {
            profile.require_cache();
        }
        Ok(profile)
    }

    /// Fails unless one more worker can pin its queues, beside what the process has pinned already.
    pub fn check_room_to_pin(&self) -> Result<()> {
        let ports = rdma_ports(&self.resources).len() as u64;
        if ports == 0 {
            return Ok(());
        }
        let needed = rdma::pinned_bytes() + ports * PINNED_BYTES_PER_PORT;
        check_lock_limit(needed, rdma::raise_lock_limit())?;
        match self.hardware.pinnable_bytes {
            Some(pinnable) if pinnable < needed => Err(UcxError(format!(
                "RDMA pins {}, and the worker's memory limit leaves {} for that; raise \
                 --memory-limit, or name fewer ports in UCX_NET_DEVICES",
                ByteSize(needed),
                ByteSize(pinnable)
            ))),
            _ => Ok(()),
        }
    }

    /// Keeps what RDMA pins for frames within the lock limit and the worker's memory limit.
    fn limit_rdma(&mut self, release: Release, lock_limit: Option<u64>) {
        if lock_limit.is_some() {
            // A message is pinned whole while it is sent, and may be larger than any limit.
            // Receiving pins only a few chunks at a time.
            self.copy_frames();
        }
        if !release.has_proto_v2() {
            return;
        }
        // Not the user's to change: the older protocols abort when memory cannot be pinned.
        self.settings.push(("PROTO_ENABLE", "y".to_owned()));
        if let Some(limit) = lock_limit.into_iter().chain(self.hardware.pinnable_bytes).min() {
            let ports = rdma_ports(&self.resources).len() as u64;
            let spare = limit.saturating_sub(ports * PINNED_BYTES_PER_PORT);
            let cached = (spare / 4).min(MAX_CACHED_REGISTRATION_BYTES) / ports;
            add_default(&mut self.settings, "RCACHE_MAX_SIZE", &cached.to_string());
        }
    }

    pub fn has(&self, test: impl Fn(&str) -> bool) -> bool {
        self.resources.iter().any(|resource| test(&resource.transport))
    }

    /// The context for a new worker.
    pub fn context(&self) -> Result<Arc<Context>> {
        match &self.shared {
            Some(context) => Ok(context.clone()),
            None => Context::new(&self.settings, self.hardware.device.clone(), false).map(Arc::new),
        }
    }

    /// Has contexts start only with a registration cache. That needs UCX's memory hooks, which sites
    /// often turn off. The worker then has no part in any rendezvous.
    fn require_cache(&mut self) {
        let choice = env::var("UCX_RCACHE_ENABLE").unwrap_or_default().to_ascii_lowercase();
        if !["n", "no", "off", "0"].contains(&choice.as_str()) {
            self.settings.push(("RCACHE_ENABLE", "y".to_owned()));
            if self.context().is_ok() {
                return;
            }
            self.settings.pop();
        }
        self.copy_frames();
        self.abilities.takes_rendezvous = false;
    }

    /// Has UCX send every frame by copying it to buffers of its own, and so never register one.
    /// Device frames would move in tiny pieces, so they are staged through the host instead.
    fn copy_frames(&mut self) {
        self.settings.push(("RNDV_THRESH", "inf".to_owned()));
        self.settings.push(("ZCOPY_THRESH", "inf".to_owned()));
        self.abilities.sends_rendezvous = false;
        self.abilities.device_kind = None;
    }
}

/// The settings that do not depend on what UCX finds.
fn first_settings(reach: &Reach, hardware: &Hardware) -> Vec<Setting> {
    let mut settings = Vec::new();
    let mut unwanted = Vec::new();
    match reach {
        Reach::Machine => {
            // Not the user's to change. A site-wide list would open the NICs for every comm, and
            // anybody who reaches UCX's TCP port can write to our memory.
            settings.push(("NET_DEVICES", NO_DEVICES.to_owned()));
            // Without this, asking for peer errors silently rules shared memory out.
            add_default(&mut settings, "MM_ERROR_HANDLING", "y");
            // These map the peer's pages, and UCX cannot abort such a copy.
            unwanted.extend(["knem", "xpmem"]);
            // System V segments do the job of a small `/dev/shm`, and are not counted against it.
            unwanted.extend(devices::has_small_dev_shm().then_some("posix"));
            // UCX counts this as shared memory, so it is there even without accelerators.
            unwanted.extend(
                (hardware.without_nvlink || hardware.device.is_none()).then_some("cuda_ipc"),
            );
        }
        Reach::Network(interface) => {
            // The setting filters RDMA ports too, so off loopback they are all listed.
            let mut net_devices = vec![interface.clone()];
            if interface != "lo" && !hardware.without_infiniband {
                net_devices.extend(rdma::rdma_devices());
            }
            add_default(&mut settings, "NET_DEVICES", &net_devices.join(","));
            // Not the user's to change: one killed sender would block a shared worker's queue.
            // UCX lists `cuda_ipc` here too, which has no such queue, and works between containers.
            let shared = if has_cuda_ipc(hardware) { "cuda" } else { NO_DEVICES };
            settings.push(("SHM_DEVICES", shared.to_owned()));
            settings.extend(tcp_settings::defaults());
            unwanted.extend(hardware.without_nvlink.then_some("cuda_ipc"));
        }
    }
    if !unwanted.is_empty() {
        add_default(&mut settings, "TLS", &format!("^{}", unwanted.join(",")));
    }
    if hardware.device.is_none() {
        // A process without a GPU of its own must not touch another's.
        add_default(&mut settings, "ACC_DEVICES", NO_DEVICES);
    }
    settings
}

/// Whether the process has a GPU, and may and can use `cuda_ipc`. It starts a context to look.
fn has_cuda_ipc(hardware: &Hardware) -> bool {
    let look =
        || Context::new(&first_settings(&Reach::Machine, hardware), hardware.device.clone(), false);
    hardware.device.is_some()
        && !hardware.without_nvlink
        && look().is_ok_and(|context| {
            context.resources.iter().any(|found| found.transport == "cuda_ipc")
        })
}

/// Adds a setting, unless the user has a variable for it.
fn add_default(settings: &mut Vec<Setting>, name: &'static str, value: &str) {
    if env::var_os(format!("UCX_{name}")).is_none() {
        settings.push((name, value.to_owned()));
    }
}

/// The RDMA ports among a context's resources.
pub fn rdma_ports(resources: &[Resource]) -> Vec<String> {
    let rdma = resources.iter().filter(|resource| transports::is_rdma(&resource.transport));
    let ports = std::collections::BTreeSet::from_iter(rdma.map(|resource| resource.device.clone()));
    Vec::from_iter(ports)
}

pub fn check_release(release: Release, insists: bool) -> Result<()> {
    let is_asked = insists || env::var_os(UNSAFE_RDMA_VARIABLE).is_some_and(|value| value == "1");
    if release.has_proto_v2() || is_asked {
        return Ok(());
    }
    Err(UcxError(format!(
        "RDMA is not used on UCX {release}, which aborts the process when a peer is lost while it \
         connects, or memory cannot be pinned; use UCX 1.16 or later, or set \
         {UNSAFE_RDMA_VARIABLE}=1 to take that risk"
    )))
}

pub fn check_lock_limit(needed: u64, limit: Option<u64>) -> Result<()> {
    match limit {
        Some(limit) if limit < needed => Err(UcxError(format!(
            "RDMA needs {} of locked memory, and ulimit -l (memlock) allows {}; {}",
            ByteSize(needed),
            ByteSize(limit),
            RAISE_LOCK_LIMIT
        ))),
        _ => Ok(()),
    }
}

pub const RAISE_LOCK_LIMIT: &str = "make its hard limit unlimited, in limits.conf, with systemd's \
     LimitMEMLOCK, or with Docker's --ulimit memlock=-1";

//! Decides which UCX worker a comm gets.
//!
//! All senders on a machine share one queue into a worker, and one that is killed in mid-message
//! blocks it for good. So each shared-memory comm has a worker to itself. Other comms share a
//! worker that has no shared memory.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::advice::Findings;
use crate::ffi::{Context, Library};
use crate::hub::Hub;
use crate::path::{Slot, UcxPath};
use crate::profile::{self, Hardware, Profile, Reach};
use crate::{Result, UcxError, devices, rdma, transports};

/// The loaded library.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Description {
    /// Such as `1.12.1`.
    pub version: String,
    /// The file that was loaded.
    pub path: PathBuf,
    /// What it can use on this machine, under the present settings.
    pub transports: Vec<String>,
    /// What is wrong with the library or with RDMA here, and what to do about it.
    #[doc(hidden)]
    #[serde(skip)]
    pub advice: Vec<String>,
}

/// What the two sides compare to see whether they can share memory.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The major and minor version.
    release: String,
    host: String,
    shared_memory: bool,
}

/// A process's UCX contexts and workers. Nothing is loaded until it is needed.
pub struct Ucx {
    hardware: Hardware,
    max_slots: usize,
    slots: Arc<AtomicUsize>,
    profiles: Mutex<HashMap<Reach, Result<Arc<Profile>>>>,
    /// A comm has had a worker with RDMA ports.
    uses_rdma: AtomicBool,
    /// By interface.
    shared_hubs: Mutex<HashMap<String, Weak<Hub>>>,
}

/// A place for one comm, which costs nothing until it is opened.
pub struct Seat {
    ucx: Arc<Ucx>,
    interface: String,
    slot: Option<Slot>,
}

impl Ucx {
    /// Allows `max_shared_memory_comms` at a time.
    pub fn new(hardware: Hardware, max_shared_memory_comms: usize) -> Arc<Self> {
        if hardware.device.is_some() {
            Library::expect_device();
        }
        Arc::new(Self {
            hardware,
            max_slots: max_shared_memory_comms,
            slots: Arc::default(),
            profiles: Mutex::default(),
            uses_rdma: AtomicBool::new(false),
            shared_hubs: Mutex::default(),
        })
    }

    /// The memory that RDMA has pinned: its queues, and the frames that it has registered.
    #[doc(hidden)]
    pub fn pinned_bytes(&self) -> u64 {
        if self.uses_rdma.load(Ordering::Relaxed) { rdma::pinned_bytes() } else { 0 }
    }

    /// How many comms have a shared-memory worker now.
    pub fn shared_memory_comms(&self) -> usize {
        self.slots.load(Ordering::Relaxed)
    }

    /// Loads UCX, and says what it can use on this machine.
    pub fn describe() -> Result<Description> {
        let Library { version, release, path, .. } = Library::get()?;
        let resources = Context::new(&[], None, true)?.resources.clone();
        let names =
            BTreeSet::from_iter(resources.iter().map(|resource| resource.transport.clone()));
        Ok(Description {
            version: version.clone(),
            path: path.clone(),
            transports: Vec::from_iter(names),
            advice: Findings::of_this_machine(*release, resources).advice(),
        })
    }

    /// Loads UCX, for a comm whose socket is on `interface`.
    pub fn offer(&self, interface: &str) -> Result<Offer> {
        let shared_memory = !self.hardware.without_shared_memory
            && self
                .profile(Reach::Machine)
                .is_ok_and(|local| local.has(transports::is_shared_memory));
        if !shared_memory {
            self.profile(Reach::Network(interface.to_owned()))?;
        }
        let release = Library::get()?.release.to_string();
        Ok(Offer { release, host: devices::host_identity(), shared_memory })
    }

    /// The RDMA ports that a comm on `interface` would use. It can block until one has been opened.
    #[doc(hidden)]
    pub fn rdma_ports(&self, interface: &str) -> Vec<String> {
        let profile = self.profile(Reach::Network(interface.to_owned()));
        profile.map(|profile| profile::rdma_ports(&profile.resources)).unwrap_or_default()
    }

    /// Fails if the two libraries differ, or if the comm would use shared memory and the process has
    /// its fill of such comms.
    pub fn reserve(
        self: &Arc<Self>,
        interface: &str,
        ours: &Offer,
        theirs: &Offer,
    ) -> Result<Seat> {
        // Two releases may choose different lanes for one link, on which UCX aborts the process.
        if ours.release != theirs.release {
            let [old, new] =
                [(&ours.release).min(&theirs.release), (&ours.release).max(&theirs.release)];
            return Err(UcxError(format!(
                "one side has UCX {old} and the other {new}; use one release everywhere"
            )));
        }
        let mut slot = None;
        if ours.shared_memory && ours == theirs {
            let take = |used| (used < self.max_slots).then_some(used + 1);
            self.slots.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).map_err(|_| {
                UcxError(format!(
                    "the process is at its limit of {} shared-memory comms (--max-shm-comms)",
                    self.max_slots
                ))
            })?;
            slot = Some(Slot(self.slots.clone()));
        }
        Ok(Seat { ucx: self.clone(), interface: interface.to_owned(), slot })
    }

    fn profile(&self, reach: Reach) -> Result<Arc<Profile>> {
        self.profiles
            .lock()
            .entry(reach)
            .or_insert_with_key(|reach| Profile::new(reach, &self.hardware).map(Arc::new))
            .clone()
    }
}

impl Seat {
    /// Whether the comm will use shared memory, and so no network.
    #[doc(hidden)]
    pub fn has_shared_memory(&self) -> bool {
        self.slot.is_some()
    }

    /// Makes the comm's worker, or joins the shared one.
    pub fn open(self) -> Result<UcxPath> {
        if self.has_shared_memory() {
            let profile = self.ucx.profile(Reach::Machine)?;
            return Ok(UcxPath::new(Hub::start(&profile)?, self.slot, profile.abilities.clone()));
        }
        let profile = self.ucx.profile(Reach::Network(self.interface.clone()))?;
        self.ucx.uses_rdma.fetch_or(profile.has(transports::is_rdma), Ordering::Relaxed);
        let mut hubs = self.ucx.shared_hubs.lock();
        let running = hubs.get(&self.interface).and_then(Weak::upgrade);
        let channel = match running.and_then(|hub| hub.open().map(|number| (hub, number))) {
            Some(channel) => channel,
            None => Hub::start(&profile)?,
        };
        hubs.insert(self.interface, Arc::downgrade(&channel.0));
        Ok(UcxPath::new(channel, None, profile.abilities.clone()))
    }
}

//! Moves a greeted connection onto UCX, if both sides find that it works.
//!
//! After every step the sides swap their results over the socket, so they always reach the same
//! verdict, and the socket is left ready to carry the comm itself.

mod blocked;
mod probe;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use overhand_comm::handshake::Greeted;
use overhand_comm::session::DataPath;
use overhand_comm::{DeviceMemory, Result};
use overhand_comm_ucx::{Hardware, Seat, Ucx, UcxPath};
pub use overhand_comm_ucx::{look_last_in as look_for_ucx_last_in, rdma_devices};
use overhand_rt::unblock;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::blocked::BlockedHosts;
use self::probe::Fault;
use crate::{Settings, UcxInfo, interfaces};

pub enum Outcome {
    Move { path: Box<dyn DataPath>, lanes: Vec<String>, device_lanes: Vec<String> },
    Stay(String),
}

pub struct Upgrader {
    ucx: Arc<Ucx>,
    /// The one that UCX may use.
    device: Option<Arc<dyn DeviceMemory>>,
    blocked: Mutex<BlockedHosts>,
}

/// Why the steps ended early.
enum Stop {
    Stay(String),
    Broken(overhand_comm::Error),
}

impl Upgrader {
    pub fn new(settings: &Settings) -> Self {
        let mut hardware = Hardware::default();
        let device = settings.device.clone().filter(|_| !settings.hides_device_from_ucx);
        hardware.device.clone_from(&device);
        hardware.without_shared_memory = !settings.shared_memory;
        hardware.without_nvlink = !settings.nvlink;
        hardware.without_infiniband = !settings.infiniband;
        hardware.insists_on_rdma = settings.insists_on_rdma;
        hardware.pinnable_bytes = settings.pinnable_bytes;
        Self {
            ucx: Ucx::new(hardware, settings.max_shared_memory_comms),
            device,
            blocked: Mutex::default(),
        }
    }

    pub fn shared_memory_comms(&self) -> usize {
        self.ucx.shared_memory_comms()
    }

    pub fn pinned_bytes(&self) -> u64 {
        self.ucx.pinned_bytes()
    }

    pub async fn run(&self, greeted: &mut Greeted, local: IpAddr, peer: IpAddr) -> Result<Outcome> {
        match self.steps(greeted, local, peer).await {
            Ok(path) => Ok(Outcome::Move {
                lanes: path.lanes(),
                device_lanes: path.device_lanes(),
                path: Box::new(path),
            }),
            Err(Stop::Stay(reason)) => Ok(Outcome::Stay(reason)),
            Err(Stop::Broken(error)) => Err(error),
        }
    }

    async fn steps(
        &self,
        greeted: &mut Greeted,
        local: IpAddr,
        peer: IpAddr,
    ) -> Result<UcxPath, Stop> {
        let ucx = self.ucx.clone();
        let offered = unblock(move || {
            let interface = interfaces::interface_of(local)?;
            Ok((ucx.offer(&interface).map_err(text)?, interface))
        });
        let ((ours, interface), theirs) =
            agree(greeted, offered.await, |(ours, _)| ours.clone()).await?;
        let reserved = self.ucx.reserve(&interface, &ours, &theirs).map_err(text);
        let reserved = reserved.and_then(|seat| self.unless_blocked(seat, peer));
        let (seat, ()) = agree(greeted, reserved, |_| ()).await?;
        let has_shared_memory = seat.has_shared_memory();
        let opened = unblock(|| seat.open()).await.map_err(text);
        let (mut path, card) = agree(greeted, opened, UcxPath::card).await?;
        let connected = path.connect(&card).map_err(text);
        agree(greeted, connected, |()| ()).await?;
        let Some(fault) = probe::run(greeted, &mut path).await.map_err(Stop::Broken)? else {
            return self.settle_device_lanes(greeted, path).await;
        };
        let what = match fault {
            Fault::Silent => "a probe did not arrive over UCX".to_owned(),
            Fault::Failed(error) => format!("the UCX probe failed ({error})"),
        };
        if has_shared_memory {
            return Err(Stop::Stay(what));
        }
        // A peer that dies breaks its probe too, and that says nothing of its host.
        agree(greeted, Ok(()), |()| ()).await?;
        let reason =
            format!("{what}, though the socket works; {}", self.what_to_check(interface).await);
        self.blocked.lock().add(peer, reason.clone(), Instant::now());
        Err(Stop::Stay(reason))
    }

    /// Each end tries to map the other's GPU, and says which lanes it has for device frames.
    async fn settle_device_lanes(
        &self,
        greeted: &mut Greeted,
        path: UcxPath,
    ) -> Result<UcxPath, Stop> {
        let Some(device) = self.device.clone().filter(|_| path.joins_devices()) else {
            return Ok(path);
        };
        let (own, path, device) = unblock(move || (path.specimen(&*device), path, device)).await;
        let (_, specimen) = agree(greeted, Ok(own), Clone::clone).await?;
        let (ours, mut path) =
            unblock(move || (path.lanes_for(&*device, specimen.as_deref()), path)).await;
        let (ours, theirs) = agree(greeted, Ok(ours), Clone::clone).await?;
        path.settle_device_lanes(ours, &theirs);
        Ok(path)
    }

    fn unless_blocked(&self, seat: Seat, peer: IpAddr) -> Result<Seat, String> {
        match self.blocked.lock().reason(peer, Instant::now()) {
            Some(reason) if !seat.has_shared_memory() => Err(reason),
            _ => Ok(seat),
        }
    }

    /// The likely cause of a probe's loss on the network.
    async fn what_to_check(&self, interface: String) -> String {
        let ucx = self.ucx.clone();
        let ports = unblock(move || ucx.rdma_ports(&interface)).await;
        if ports.is_empty() {
            return "a firewall may block UCX's own TCP ports, so open a range, and name it in UCX_TCP_PORT_RANGE".to_owned();
        }
        format!(
            "check that each RDMA port ({}) reaches the peer, and name those that do in UCX_NET_DEVICES",
            ports.join(", ")
        )
    }
}

/// Swaps one step's results. If both succeeded, gives ours, and what the peer showed of its own.
async fn agree<T, Shown: Serialize + DeserializeOwned + Sync>(
    greeted: &mut Greeted,
    ours: Result<T, String>,
    show: impl FnOnce(&T) -> Shown,
) -> Result<(T, Shown), Stop> {
    let shown = ours.as_ref().map(show).map_err(String::clone);
    let theirs = greeted.swap(&shown).await.map_err(Stop::Broken)?;
    let ours = ours.map_err(Stop::Stay)?;
    Ok((ours, theirs.map_err(|reason| Stop::Stay(format!("at the peer, {reason}")))?))
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

/// Loads UCX and describes it, with the RDMA devices that it can use, or says why it is unusable.
pub fn describe_ucx() -> Result<UcxInfo, String> {
    let found = Ucx::describe().map_err(text)?;
    Ok(UcxInfo {
        version: found.version,
        path: found.path,
        transports: found.transports,
        advice: found.advice,
    })
}

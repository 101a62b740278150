//! A channel on a hub, as the data path of a comm.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;

use bytes::Bytes;
use overhand_comm::session::DataPath;
use overhand_comm::{DeviceMemory, Error, Frame, async_trait};
use serde::{Deserialize, Serialize};

use crate::channel::Allocate;
use crate::hub::Hub;
use crate::limits::{QUARANTINE, SEQUENCE_BITS, WIREUP};
use crate::profile::Abilities;
use crate::transports::Access;
use crate::{Result, UcxError, rdma};

/// What a peer needs to send to a path.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Card {
    /// The UCX worker's address.
    address: Bytes,
    /// The upper bits of the tags that the path receives.
    channel: u32,
    abilities: Abilities,
}

/// One comm's share of UCX.
pub struct UcxPath {
    hub: Arc<Hub>,
    number: u32,
    slot: Option<Slot>,
    open: bool,
    /// Once the path is connected, it has a kind of device only if both ends have it.
    abilities: Abilities,
    device_lanes: Vec<String>,
}

impl UcxPath {
    pub(crate) fn new(
        (hub, number): (Arc<Hub>, u32),
        slot: Option<Slot>,
        abilities: Abilities,
    ) -> Self {
        Self { hub, number, slot, open: true, abilities, device_lanes: Vec::new() }
    }

    /// What the peer passes to its own [`connect`](Self::connect).
    pub fn card(&self) -> Card {
        let address = self.hub.with(|hub| hub.address.clone()).unwrap_or_default();
        Card { address, channel: self.number, abilities: self.abilities.clone() }
    }

    /// Aims the path at the peer, which must have proved the token: UCX trusts its address.
    pub fn connect(&mut self, peer: &Card) -> Result<()> {
        let (ours, theirs) = (&mut self.abilities, &peer.abilities);
        if ours.sends_rendezvous && !theirs.takes_rendezvous
            || theirs.sends_rendezvous && !ours.takes_rendezvous
        {
            return Err(UcxError(
                "only one side has UCX's registration cache, and this release crashes without it \
                 when a peer is lost; leave the UCX_MEM_* and UCX_RCACHE_* variables unset"
                    .to_owned(),
            ));
        }
        ours.device_kind.take_if(|kind| theirs.device_kind.as_ref() != Some(kind));
        let usable = !peer.address.is_empty() && peer.channel < 1 << (64 - SEQUENCE_BITS);
        let connect = || self.hub.with(|hub| hub.connect(self.number, &peer.address, peer.channel));
        usable
            .then(connect)
            .flatten()
            .unwrap_or(Err(UcxError("a UCX address is unusable".to_owned())))
    }

    /// The UCX transports that carry frames in host memory. They are settled once some have passed.
    pub fn lanes(&self) -> Vec<String> {
        self.hub.with(|hub| hub.lanes(self.number)).unwrap_or_default().host
    }

    /// Those that carry frames in device memory. There are none unless both ends have a way from one
    /// GPU to the other: such frames are then copied to the host first.
    #[doc(hidden)]
    pub fn device_lanes(&self) -> Vec<String> {
        self.device_lanes.clone()
    }

    /// Whether UCX can use device memory at both ends of a connected path, so that they must settle
    /// the way for it.
    #[doc(hidden)]
    pub fn joins_devices(&self) -> bool {
        self.abilities.device_kind.is_some()
    }

    /// What the peer must try to map, if the path has a lane that needs that. It can block.
    #[doc(hidden)]
    pub fn specimen(&self, device: &dyn DeviceMemory) -> Option<Bytes> {
        let lanes = self.hub.with(|hub| hub.lanes(self.number))?;
        (!lanes.between_gpus.is_empty()).then(|| device.specimen())?.map(Bytes::from)
    }

    /// The lanes on which this end could take device frames, given the peer's specimen. It can block.
    #[doc(hidden)]
    pub fn lanes_for(&self, device: &dyn DeviceMemory, specimen: Option<&[u8]>) -> Vec<String> {
        let lanes = self.hub.with(|hub| hub.lanes(self.number)).unwrap_or_default();
        if device.kind() == "host" {
            return lanes.host;
        }
        let maps_peer = specimen.is_some_and(|specimen| device.can_map(specimen));
        lanes.for_device_frames(Access { maps_peer, has_gpu_direct: rdma::has_gpu_direct() })
    }

    /// Has device frames go straight to UCX, if both ends have found the same lanes for them.
    #[doc(hidden)]
    pub fn settle_device_lanes(&mut self, ours: Vec<String>, theirs: &[String]) {
        let are_same = BTreeSet::from_iter(&ours) == BTreeSet::from_iter(theirs);
        self.device_lanes = if are_same { ours } else { Vec::new() };
    }

    fn release(&mut self) -> impl Future<Output = Option<Arc<dyn Any + Send + Sync>>> + use<> {
        self.open = false;
        let (remains, slot) = (self.hub.close(self.number), self.slot.take());
        async move {
            if let Some(retired) = remains.retired {
                overhand_rt::unblock(move || drop((retired, slot))).await;
            }
            remains.buffers
        }
    }
}

#[async_trait]
impl DataPath for UcxPath {
    fn set_waker(&mut self, waker: Waker) {
        self.hub.with(|hub| hub.channel(self.number).waker = Some(waker));
    }

    fn send(&mut self, part: Frame) -> Result<(), Error> {
        self.hub.with(|hub| hub.send(self.number, part)).unwrap_or(Err(Error::Aborted))
    }

    fn take(&mut self, allocate: Allocate<'_>) -> Result<Option<Frame>, Error> {
        self.hub.with(|hub| hub.take(self.number, allocate)).unwrap_or(Err(Error::Aborted))
    }

    fn reaches(&self, kind: &str) -> bool {
        !self.device_lanes.is_empty() && self.abilities.device_kind.as_deref() == Some(kind)
    }

    fn received_bytes(&self) -> u64 {
        self.hub.with(|hub| hub.channel(self.number).received_bytes).unwrap_or_default()
    }

    fn set_polled(&mut self, polled: bool) {
        self.hub.with(|hub| hub.set_polled(polled));
    }

    async fn shut(mut self: Box<Self>) -> Option<Box<dyn Send>> {
        Some(Box::new(self.release().await?))
    }
}

impl Drop for UcxPath {
    /// Reached with an open path only when a handshake fails.
    fn drop(&mut self) {
        if self.open {
            let mut path = Self::new(
                (self.hub.clone(), self.number),
                self.slot.take(),
                self.abilities.clone(),
            );
            path.open = false;
            let quarantine = async move {
                overhand_rt::sleep(WIREUP).await;
                if let Some(_buffers) = path.release().await {
                    overhand_rt::sleep(QUARANTINE).await;
                }
            };
            overhand_rt::spawn(quarantine).detach();
        }
    }
}

/// The right to one shared-memory worker. It is counted in the pool until it is dropped.
pub(crate) struct Slot(pub Arc<AtomicUsize>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

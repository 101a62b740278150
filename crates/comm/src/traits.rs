//! What a backend implements.

use std::task::{Context, Poll};

use futures_lite::{AsyncRead, AsyncWrite};
use serde::{Deserialize, Serialize};

use crate::{Address, Message, Result};

/// One end of a two-way message channel. Programs use it through a [`Connection`], which makes at
/// most one read and one write or close at a time.
///
/// The calls poll, so a caller that gives up leaves nothing half done. Messages must move and be
/// received while nobody polls.
pub trait Comm: Send + Sync + 'static {
    /// Who is at each end, and what carries the messages.
    fn info(&self) -> &CommInfo;

    /// Takes the next message. After the last one it gives `Closed` if the peer closed, or else
    /// the cause of the end.
    fn poll_read(&self, cx: &mut Context<'_>) -> Poll<Result<Message>>;

    /// Takes the whole message out of `message` when the peer's window has room. While it is
    /// `Pending`, it leaves the message alone.
    fn poll_write(&self, cx: &mut Context<'_>, message: &mut Option<Message>) -> Poll<Result<()>>;

    /// Ends the writing half, and is `Ok` only once the peer holds every message written.
    fn poll_close(&self, cx: &mut Context<'_>) -> Poll<Result<()>>;

    /// Ends the comm without waiting. Calls on this side fail with `Aborted`, and on the other
    /// with `PeerLost`. It may be called again.
    fn abort(&self);
}

/// A reliable byte stream, such as a socket.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// What a process is to the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// Places tasks.
    Scheduler,
    /// Runs tasks.
    Worker,
    /// Submits jobs.
    Client,
    /// Any other user of the comm layer.
    #[serde(other)]
    Other,
}

/// Who is at each end of a comm, and what really carries its messages.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommInfo {
    /// This end.
    pub local: Address,
    /// The other end.
    pub peer: Address,
    /// What the peer says it is.
    pub peer_role: Role,
    /// `ucx`, `tcp`, `tls`, or another backend's name.
    pub transport: String,
    /// UCX's own transports, such as `sysv` or `rc_mlx5`, that carry host frames. Empty without UCX.
    pub lanes: Vec<String>,
    /// Those that carry device frames, such as `cuda_ipc`. Empty if those go by way of the host.
    #[doc(hidden)]
    pub device_lanes: Vec<String>,
    /// Why the comm is not on UCX, if UCX was asked for.
    pub fallback: Option<String>,
}

impl CommInfo {
    /// Ends the path of device frames that go by way of the host.
    #[doc(hidden)]
    pub const PINNED: &str = "+pinned";

    /// The description of a comm that has no lanes and did not fall back.
    pub fn new(transport: &str, local: Address, peer: Address, peer_role: Role) -> Self {
        let transport = transport.to_owned();
        Self {
            local,
            peer,
            peer_role,
            transport,
            lanes: Vec::new(),
            device_lanes: Vec::new(),
            fallback: None,
        }
    }

    /// The lanes of device frames, or those of host frames.
    #[doc(hidden)]
    pub fn lanes_of(&self, on_device: bool) -> &[String] {
        if on_device && !self.device_lanes.is_empty() { &self.device_lanes } else { &self.lanes }
    }

    /// The transport with its lanes, such as `ucx/sysv+cma`.
    pub fn path(&self) -> String {
        self.path_of(false)
    }

    /// The [`path`](Self::path) of device frames, or that of host frames.
    #[doc(hidden)]
    pub fn path_of(&self, on_device: bool) -> String {
        let staging = if on_device && self.device_lanes.is_empty() { Self::PINNED } else { "" };
        match self.lanes_of(on_device) {
            [] => format!("{}{staging}", self.transport),
            lanes => format!("{}/{}{staging}", self.transport, lanes.join("+")),
        }
    }
}

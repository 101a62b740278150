//! The two sides of a handshake, and what each says of itself.

use serde::{Deserialize, Serialize};

use crate::{Limits, Role};

/// What each side tells the other, once it has proved the token.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PeerInfo {
    /// What the process is to the cluster.
    pub role: Role,
    /// What it accepts.
    pub limits: Limits,
    /// Where the frames that it receives may lie.
    pub memory_types: Vec<String>,
    /// Whether it wants to move the frames off the stream.
    pub upgrade: bool,
    /// Whether it would rather have no comm than one that stays on the stream.
    pub upgrade_required: bool,
}

impl PeerInfo {
    /// A side that takes host memory only.
    pub fn new(role: Role, limits: Limits, upgrade: bool) -> Self {
        let memory_types = vec!["host".to_owned()];
        Self { role, limits, memory_types, upgrade, upgrade_required: false }
    }
}

/// Which end of the stream this is. The connector speaks first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The end that dialled.
    Connector,
    /// The end that accepted.
    Listener,
}

/// A secret that only the two ends of one TLS session have.
#[doc(hidden)]
pub type ChannelBinding = [u8; 32];

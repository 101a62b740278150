//! The owners of an exchange's partitions, which the scheduler and workers both pass on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Epoch, Peer};

/// Who owns each partition of an exchange.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Owners {
    /// Rises with each change of owners. Partitions that move between live workers start no epoch.
    pub version: u64,
    /// The present epoch.
    pub epoch: Epoch,
    /// The owners.
    pub peers: Vec<Arc<Peer>>,
    /// For each partition, an index into `peers`; past its end if nobody needs the partition.
    pub owner: Vec<u32>,
    /// For each partition, the epoch at which it got its owner.
    pub since: Vec<Epoch>,
}

impl Owners {
    /// For each partition, the index into `peers` that a piece must send it to, if the piece was last
    /// `delivered` in that epoch. It is past their end where the owner has the piece's rows already.
    pub fn destinations(&self, delivered: Epoch) -> impl Iterator<Item = u32> {
        let partitions = self.owner.iter().zip(&self.since);
        partitions.map(move |(owner, since)| if *since > delivered { *owner } else { u32::MAX })
    }
}

/// How a worker learns an exchange's owners. They list every worker and every partition, so the scheduler
/// sends them to a few workers only, and the others get them down a tree.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum OwnersSource {
    /// Here they are.
    Scheduler(Arc<Owners>),
    /// Another worker has them.
    Peer {
        /// See [`Owners::version`].
        version: u64,
        /// That worker.
        holder: Arc<Peer>,
    },
}

impl OwnersSource {
    /// See [`Owners::version`].
    pub fn version(&self) -> u64 {
        match self {
            Self::Scheduler(owners) => owners.version,
            Self::Peer { version, .. } => *version,
        }
    }
}

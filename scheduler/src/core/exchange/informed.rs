//! Remembers which workers have an exchange's present owners, and says where the next one gets them.

use std::collections::BTreeSet;
use std::sync::Arc;

use overhand_protocol::WorkerId;
use overhand_protocol::worker::{Owners, OwnersSource};

use crate::core::cluster::Cluster;
use crate::limits::OWNERS_FAN_OUT;

/// The informed workers form a tree, in the order that they were told, whose root is the scheduler.
#[derive(Default)]
pub struct Informed {
    in_order: Vec<WorkerId>,
    all: BTreeSet<WorkerId>,
}

impl Informed {
    /// `None` if the worker has been told already.
    pub fn add(
        &mut self,
        worker: WorkerId,
        owners: &Arc<Owners>,
        cluster: &Cluster,
    ) -> Option<OwnersSource> {
        if !self.all.insert(worker) {
            return None;
        }
        let parent = (self.in_order.len() / OWNERS_FAN_OUT).checked_sub(1);
        self.in_order.push(worker);
        Some(match parent.and_then(|place| cluster.peer(self.in_order[place])) {
            Some(holder) => OwnersSource::Peer { version: owners.version, holder },
            None => OwnersSource::Scheduler(owners.clone()),
        })
    }
}

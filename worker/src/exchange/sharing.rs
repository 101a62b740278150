//! Decides which of a job's frames go to their owners by reference, in shared memory.
//!
//! An owner gets its first frames by copy, which shows whether it is on this host. From then on its frames
//! are scattered straight into a slab. Once that fails, or the owner refuses one, it gets copies again.

use dashmap::DashMap;
use overhand_buffer::BufferMut;
use overhand_comm::CommInfo;
use overhand_protocol::{JobId, WorkerId};

use crate::limits::MIN_SHARED_FRAME_BYTES;
use crate::store::{SlabPlace, Slabs};

/// For each owner of one job that this worker has reached, whether it gets frames by reference.
#[derive(Default)]
pub struct Sharing(DashMap<WorkerId, bool>);

impl Sharing {
    /// Notes the comm that an owner is reached on. UCX has these lanes only where memory is shared.
    pub(super) fn on_linked(&self, owner: WorkerId, comm: &CommInfo) {
        let is_near = || comm.lanes.iter().any(|lane| lane == "sysv" || lane == "posix");
        self.0.entry(owner).or_insert_with(is_near);
    }

    pub(super) fn stop(&self, owner: WorkerId) {
        self.0.insert(owner, false);
    }

    /// A buffer in shared memory for an owner's frame, if that is how it should go.
    pub fn allocate(
        &self,
        slabs: &Slabs,
        job: JobId,
        owner: WorkerId,
        len: usize,
    ) -> Option<(BufferMut, SlabPlace)> {
        if len < MIN_SHARED_FRAME_BYTES || !*self.0.get(&owner)? {
            return None;
        }
        let carved = slabs.allocate((job, owner), len);
        if let Err(error) = &carved {
            tracing::debug!("frames go to worker {owner} by copy: {error}");
            self.stop(owner);
        }
        carved.ok()
    }
}

//! Holds a job's links to the lanes that `--require-lanes` names.

use overhand_comm::CommInfo;
use overhand_protocol::{Failure, code};

/// If it is empty, any lane will do.
#[derive(Default)]
pub struct RequiredLanes(pub Vec<String>);

impl RequiredLanes {
    /// Fails if device frames, or host frames, would take another lane on this comm.
    pub fn check(&self, comm: &CommInfo, on_device: bool) -> Result<(), Failure> {
        let used = match comm.lanes_of(on_device) {
            [] => std::slice::from_ref(&comm.transport),
            lanes => lanes,
        };
        if self.0.is_empty() || used.iter().all(|lane| self.0.contains(lane)) {
            return Ok(());
        }
        let why = comm.fallback.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let what = format!(
            "the link to {} uses {}{why}, but --require-lanes allows only {}",
            comm.peer,
            comm.path_of(on_device),
            self.0.join(",")
        );
        Err(Failure::new(code::LANES, what))
    }
}

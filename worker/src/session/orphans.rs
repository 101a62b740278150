//! Outputs that their client may never commit or remove.

use std::collections::HashMap;
use std::sync::Arc;

use overhand_protocol::JobId;
use overhand_table::TablePlan;
use parking_lot::Mutex;

use crate::jobs::Job;

/// The plans of jobs that were abandoned, or that ended with their session.
///
/// When the client of a local cluster is killed, a worker may learn of it in any order: from the
/// scheduler, from the scheduler's exit, or from its own tether. It must release the output in each
/// case before it exits, since nobody else is left to.
#[derive(Default)]
pub struct Orphans(Mutex<HashMap<JobId, Arc<TablePlan>>>);

impl Orphans {
    pub fn add(&self, job: &Job) {
        if let Ok(plan) = job.plan() {
            self.0.lock().insert(job.id, plan.clone());
        }
    }

    /// Removes an orphan's files, unless a rerun could go on from them. It waits for the disk.
    pub fn release(&self, job: JobId) {
        // The plan stays until the files are gone, so that an exit meanwhile still waits for them.
        let plan = self.0.lock().get(&job).cloned();
        if let Some(output) = plan.as_ref().and_then(|plan| plan.output()) {
            output.place().release();
        }
        self.0.lock().remove(&job);
    }

    pub fn release_all(&self) {
        let jobs: Vec<JobId> = self.0.lock().keys().copied().collect();
        for job in jobs {
            self.release(job);
        }
    }

    /// Leaves the files to their clients, which have outlived the last scheduler.
    pub fn forget_all(&self) {
        self.0.lock().clear();
    }
}

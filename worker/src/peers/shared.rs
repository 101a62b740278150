//! The parts of a worker that its peers' requests reach.

use std::sync::Arc;

use overhand_protocol::{JobId, TaskId};
use overhand_rt::CancelToken;

use crate::jobs::Jobs;
use crate::links::Links;
use crate::store::{Results, Store};

/// What all of a worker's served comms share.
pub struct Shared {
    /// The worker's name, for its failures.
    pub name: Arc<str>,
    pub links: Arc<Links>,
    pub store: Arc<Store>,
    pub results: Arc<Results>,
    pub jobs: Arc<Jobs>,
    /// Cancelled once the worker has started to retire.
    pub retiring: CancelToken,
    /// Hears of each scattered buffer, once that is among the results.
    pub on_scattered: Box<dyn Fn(JobId, TaskId) + Send + Sync>,
}

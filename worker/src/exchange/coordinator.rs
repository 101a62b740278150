//! What an owner needs from whoever runs its job.

use futures_util::future::BoxFuture;
use overhand_protocol::Failure;
use overhand_protocol::worker::Members;

/// In a worker, this is the way to the scheduler.
pub trait Coordinator: Send + Sync {
    /// The job must go on without this worker. It is said at most once.
    fn on_withdrawal(&self, cause: Failure);

    /// No member has room, so the job cannot go on at all.
    fn on_cluster_full(&self, cause: Failure);

    /// The worker has made its first loan.
    fn on_lending(&self);

    /// Asks who else works on the job now. It gives nobody once the job has ended.
    fn members(&self) -> BoxFuture<'static, Members>;
}

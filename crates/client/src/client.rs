//! A connection to a cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use futures_lite::future;
use overhand_comm::{Address, CommInfo, Connection, Message};
use overhand_net::{Outbox, Pool, Registry, scheduler_file};
use overhand_protocol::client::{Answer, FromClient, Question};
use overhand_protocol::hello::Hello;
use overhand_protocol::peer::{Reply, Request};
use overhand_protocol::{ClusterStatus, JobId, WorkerStatus};
use overhand_rt::Task;

use crate::local::Processes;
use crate::remote::{JobHandle, Remote};
use crate::state::{State, unexpected};
use crate::{Error, LocalCluster, Result};

const HEARTBEAT: Duration = Duration::from_secs(5);
/// How long a job waits for workers, unless it is told otherwise.
pub(crate) const WORKER_PATIENCE: Duration = Duration::from_secs(60);
const CLOSING_PATIENCE: Duration = Duration::from_secs(1);
const WORKER_POLL: Duration = Duration::from_millis(2);
/// How long a worker is dialled. A gather then asks the scheduler where else its results are.
const DIAL_PATIENCE: Duration = Duration::from_secs(30);

/// A connection to a cluster. Clones share it.
///
/// Dropping the last one cancels the client's jobs but for detached ones, and stops a cluster that it started.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Inner>);

/// How a client has found its scheduler.
#[derive(Clone)]
enum Contact {
    Address(Address),
    File(PathBuf),
}

pub(crate) struct Inner {
    contact: Contact,
    /// The comm that table jobs use, if this one has been lost and replaced.
    successor: parking_lot::Mutex<Option<Client>>,
    pub state: Arc<State>,
    pub info: CommInfo,
    pub registry: Registry,
    pub pool: Pool<Request, Reply>,
    pub own_job: async_lock::Mutex<Option<Arc<JobHandle>>>,
    /// Counts buffers, so that they go to the workers in turn.
    pub scatters: AtomicUsize,
    _talking: Task<()>,
    pub local: Option<Processes>,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.state.lose(Error::new(
            crate::code::CANCELLED,
            "the client that made this result has been dropped",
        ));
    }
}

impl Client {
    /// Connects to a scheduler, trying for `patience`. Dropping the future abandons the attempt.
    pub async fn connect(
        registry: &Registry,
        address: &Address,
        patience: Duration,
    ) -> Result<Self> {
        Self::start(registry, Contact::Address(address.clone()), patience, None).await
    }

    /// Connects through a scheduler file, which has `patience` to appear. Dropping the future
    /// abandons the attempt.
    pub async fn connect_file(
        registry: &Registry,
        path: &Path,
        patience: Duration,
    ) -> Result<Self> {
        Self::start(registry, Contact::File(path.to_owned()), patience, None).await
    }

    /// Starts a cluster of processes on this machine, and waits for its workers. Dropping the future stops them.
    pub async fn local(cluster: &LocalCluster) -> Result<Self> {
        let (processes, registry, address) = cluster.start().await?;
        let client =
            Self::start(&registry, Contact::Address(address), WORKER_PATIENCE, Some(processes))
                .await?;
        client.wait_for_workers(cluster.workers).await?;
        Ok(client)
    }

    async fn start(
        registry: &Registry,
        contact: Contact,
        patience: Duration,
        local: Option<Processes>,
    ) -> Result<Self> {
        let Connection { reader, mut writer } = match &contact {
            Contact::Address(address) => dial(registry, address, patience).await?,
            Contact::File(path) => scheduler_file::connect(registry, path, patience).await?.1,
        };
        let info = reader.info().clone();
        if info.peer_role == overhand_comm::Role::Worker {
            let what = format!("{} is a worker, not a scheduler", info.peer);
            return Err(Error::new(crate::code::REFUSED, what));
        }
        writer.write(Message::new(&Hello::from_client(), Vec::new())?).await?;
        let (outbox, writing) = Outbox::new(writer);
        let state = Arc::new(State::new(outbox));
        let shared = state.clone();
        let talking = overhand_rt::spawn(async move {
            let _writing = overhand_rt::spawn(writing);
            let beating = async {
                loop {
                    overhand_rt::sleep(HEARTBEAT).await;
                    shared.outbox.push(FromClient::Heartbeat);
                }
            };
            future::or(shared.listen(reader), beating).await;
        });
        let (pool, own_job, scatters) =
            (Pool::new(registry.clone(), DIAL_PATIENCE), Default::default(), Default::default());
        Ok(Self(Arc::new(Inner {
            contact,
            successor: Default::default(),
            state,
            info,
            registry: registry.clone(),
            pool,
            own_job,
            scatters,
            _talking: talking,
            local,
        })))
    }

    /// A new comm to the same scheduler, or to the one that has taken its place.
    pub(crate) async fn connect_again(&self, patience: Duration) -> Result<Self> {
        Self::start(&self.0.registry, self.0.contact.clone(), patience, None).await
    }

    /// Another of the client's jobs may have been quicker, and then already belongs to its new comm.
    pub(crate) fn set_successor(&self, successor: Self) {
        let mut known = self.0.successor.lock();
        if known.as_ref().is_none_or(|known| known.0.state.is_lost()) {
            *known = Some(successor);
        }
    }

    /// The client with the newest comm.
    pub(crate) fn latest(&self) -> Self {
        self.0.successor.lock().clone().unwrap_or_else(|| self.clone())
    }

    /// Drops the client, and fails what its clones wait for, so that they go too.
    #[doc(hidden)]
    pub async fn close(self) {
        // A local cluster's workers would otherwise seem to leave in mid-job.
        let own_job = self.0.own_job.try_lock().and_then(|job| job.clone());
        if let Some(job) = own_job.filter(|_| self.0.local.is_some()) {
            overhand_rt::timeout(CLOSING_PATIENCE, self.cancel_job(job.id)).await;
        }
        self.0.state.lose(Error::new(crate::code::CANCELLED, "the client has been closed"));
    }

    #[doc(hidden)]
    pub fn has_made(&self, remote: &Remote) -> bool {
        Arc::ptr_eq(&remote.0.job.state, &self.0.state)
    }

    /// What carries the messages to the scheduler.
    pub fn comm(&self) -> &CommInfo {
        &self.0.info
    }

    /// The cluster's workers and jobs. Dropping the future has no effect.
    pub async fn status(&self) -> Result<ClusterStatus> {
        match self.latest().0.state.ask(Question::Status).await? {
            Answer::Status(status) => Ok(status),
            _ => Err(unexpected()),
        }
    }

    /// Waits up to 60 s until the cluster has `count` workers, and gives them all. Dropping the
    /// future has no effect.
    pub async fn wait_for_workers(&self, count: usize) -> Result<Vec<WorkerStatus>> {
        let joined = async {
            loop {
                let workers = self.status().await?.workers;
                if workers.len() >= count {
                    return Ok(workers);
                }
                overhand_rt::sleep(WORKER_POLL).await;
            }
        };
        let outcome =
            overhand_rt::timeout(WORKER_PATIENCE, future::or(joined, self.local_workers_lost()))
                .await;
        outcome.unwrap_or_else(|| {
            Err(Error::new(
                crate::code::NO_WORKERS,
                format!("{count} workers did not join in {WORKER_PATIENCE:?}"),
            ))
        })
    }

    /// The workers that take part in a job, of which there is at least one.
    pub(crate) async fn workers_of(&self, job: JobId) -> Result<Vec<WorkerStatus>> {
        let mut workers = self.wait_for_workers(1).await?;
        workers.retain(|worker| !worker.retiring && !worker.dropped_from.contains(&job));
        if workers.is_empty() {
            return Err(Error::new(
                crate::code::NO_WORKERS,
                format!("every worker has been dropped from job {job}; see the scheduler's log"),
            ));
        }
        Ok(workers)
    }

    /// Fails once a local cluster's workers have stopped for good, and is never ready otherwise.
    pub(crate) async fn local_workers_lost<T>(&self) -> Result<T> {
        let Some(local) = &self.0.local else { return future::pending().await };
        local.launcher_ended.clone().await;
        Err(Error::new(
            crate::code::NO_WORKERS,
            "the local workers have stopped; their reason is on standard error",
        ))
    }

    /// Cancels any client's job. It may be cancelled even if the future is dropped.
    pub async fn cancel_job(&self, job: JobId) -> Result<()> {
        self.latest().0.state.ask(Question::Cancel(job)).await.map(drop)
    }

    /// Has a worker, named by its name or address, hand its data to the others and exit. It waits
    /// until the worker has left, and says whether nothing was lost with it. The worker may retire
    /// even if the future is dropped.
    pub async fn retire(&self, worker: &str) -> Result<bool> {
        match self.0.state.ask(Question::Retire { worker: worker.to_owned() }).await? {
            Answer::Retired { handed_over } => Ok(handed_over),
            _ => Err(unexpected()),
        }
    }

    /// Stops the scheduler and all workers. They may stop even if the future is dropped.
    pub async fn shutdown(&self) -> Result<()> {
        self.0.state.ask(Question::Shutdown).await.map(drop)
    }
}

async fn dial(registry: &Registry, address: &Address, patience: Duration) -> Result<Connection> {
    registry.connect(address, patience).await.map_err(|error| {
        let advice = match error {
            overhand_comm::Error::Unreachable(_) => "; check that a scheduler runs there",
            _ => "",
        };
        let what = format!("cannot connect to the scheduler at {address}: {error}{advice}");
        Error::new(&Error::from(error).code, what)
    })
}

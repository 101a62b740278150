//! What a worker has of each job that it takes part in.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use dashmap::DashMap;
use futures_util::future::try_join_all;
use overhand_protocol::worker::JobStart;
use overhand_protocol::{Failure, JobId, code};
use overhand_table::{Broadcast, Engine, TablePlan};
use parking_lot::Mutex;

use crate::accelerator::Accelerator;
use crate::errors::table_failure;
use crate::exchange::{Coordinator, Endpoint, Holdings, KeptPieces, KnownOwners, Receiver, Sides};
use crate::limits::{JOB_POLL, JOB_WAIT};
use crate::links::{Links, RequiredLanes};
use crate::store::{Charge, JobStore, Reservation};
use crate::waits::Cause;

/// The small side of a broadcast merge, with the memory of its index if it has one.
pub struct SmallSide {
    pub table: Broadcast,
    pub _index_memory: Option<Charge>,
}

/// A worker's share of one job. Its shards and spill files go when the last run has let go of it.
pub struct Job {
    pub id: JobId,
    pub store: Arc<JobStore>,
    pub endpoint: Arc<Endpoint>,
    pub kept: Arc<KeptPieces>,
    pub owners: KnownOwners,
    /// What each of its readers reserves at least, since one has found that it needs so much.
    pub least_reader_bytes: AtomicU64,
    /// Set while the job is prepared, if it is a table job.
    plan: OnceLock<Arc<TablePlan>>,
    /// Set with a plan that writes to an object store.
    upload_memory: OnceLock<Arc<Charge>>,
    /// The first probe on this worker builds it for all.
    pub small_side: Mutex<Option<Arc<SmallSide>>>,
}

impl Job {
    /// For a worker with so many compute `threads`.
    pub fn new(
        start: &JobStart,
        store: Arc<JobStore>,
        links: Arc<Links>,
        coordinator: Arc<dyn Coordinator>,
        threads: usize,
    ) -> Self {
        let lanes = RequiredLanes(start.required_lanes.clone());
        let receiver = Receiver::new(Holdings::new(
            start.job,
            store.clone(),
            links.clone(),
            coordinator,
            threads,
        ));
        Self {
            id: start.job,
            kept: KeptPieces::new(store.clone()),
            store,
            endpoint: Arc::new(Endpoint {
                links,
                lanes,
                sharing: Default::default(),
                receiver,
                waits: Default::default(),
            }),
            owners: KnownOwners::default(),
            least_reader_bytes: AtomicU64::new(0),
            plan: OnceLock::new(),
            upload_memory: OnceLock::new(),
            small_side: Mutex::default(),
        }
    }

    /// Proves that the worker sees the job's files, has its engine, and reaches its peers on the
    /// allowed lanes.
    pub async fn prepare(
        self: &Arc<Self>,
        start: &JobStart,
        accelerator: Accelerator,
        worker: Arc<str>,
    ) -> Result<(), Failure> {
        if let Some(encoded) = start.plan.clone() {
            let job = self.clone();
            let all_threads = start.threads;
            let check_plan = move || {
                let plan = overhand_comm::decode(&encoded)?;
                let plan = job.plan.get_or_init(|| plan);
                let (rows, first_pieces) = plan.sides();
                job.holdings().expect(Sides { rows, first_pieces }, all_threads);
                if plan.engine == Engine::Gpu {
                    accelerator.check(&worker)?;
                }
                if plan.writes_remotely() {
                    job.upload_memory.get_or_init(|| job.store.shared().charge_uploads());
                }
                plan.check().map_err(table_failure)
            };
            overhand_rt::unblock(check_plan).await?;
        }
        let on_device = self.plan.get().is_some_and(|plan| plan.engine == Engine::Gpu);
        let Endpoint { links, lanes, .. } = &*self.endpoint;
        let others = start.peers.iter().filter(|peer| peer.id != links.own_id());
        let checks = others.map(|peer| async move {
            match links.get(peer).await {
                Ok(link) => lanes.check(link.info(), on_device),
                // The peer may have died. If it has not, its link is checked when it is first used.
                Err(_) => Ok(()),
            }
        });
        try_join_all(checks).await.map(drop)
    }

    /// Waits for a task's share of the worker's memory.
    pub async fn reserve_working(&self, bytes: usize) -> Reservation {
        self.endpoint
            .waits
            .during(Cause::Memory(bytes), self.store.shared().reserve_working(bytes))
            .await
    }

    pub fn holdings(&self) -> &Holdings {
        self.endpoint.receiver.holdings()
    }

    pub fn plan(&self) -> Result<&Arc<TablePlan>, Failure> {
        self.plan.get().ok_or_else(|| Failure::new(code::BAD_GRAPH, "the job has no table plan"))
    }

    /// Whether it is a table job that writes files. Such a job calls no user's function.
    pub fn writes_files(&self) -> bool {
        self.plan.get().is_some_and(|plan| plan.output().is_some())
    }

    /// Leaves the job to the other workers, if there are any.
    pub fn withdraw(&self, cause: Failure) {
        self.endpoint.receiver.withdraw(cause);
    }
}

/// The jobs that have started on a worker, and have not ended.
#[derive(Default)]
pub struct Jobs(DashMap<JobId, Arc<Job>>);

impl Jobs {
    pub fn insert(&self, job: Arc<Job>) {
        self.0.insert(job.id, job);
    }

    pub fn remove(&self, id: JobId) -> Option<Arc<Job>> {
        self.0.remove(&id).map(|(_, job)| job)
    }

    pub fn get(&self, id: JobId) -> Option<Arc<Job>> {
        self.0.get(&id).map(|job| job.clone())
    }

    pub fn all(&self) -> Vec<Arc<Job>> {
        self.0.iter().map(|job| job.clone()).collect()
    }

    /// Waits a while for a job, since its client's data can overtake the scheduler's word of it.
    pub async fn wait_for(&self, id: JobId) -> Result<Arc<Job>, Failure> {
        let started = Instant::now();
        loop {
            if let Some(job) = self.get(id) {
                return Ok(job);
            }
            if started.elapsed() >= JOB_WAIT {
                let what = format!("the worker has no part in job {id}");
                return Err(Failure::new(code::NOT_FOUND, what));
            }
            overhand_rt::sleep(JOB_POLL).await;
        }
    }
}

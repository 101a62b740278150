//! A worker's share of one job: its plan, and the shards that it owns.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use dashmap::DashMap;
use overhand_comm::{CommInfo, Frame};
use overhand_protocol::peer::{Parcel, Seal};
use overhand_protocol::worker::{FromWorker, JobStart};
use overhand_protocol::{Failure, JobId, TaskId, code};
use overhand_table::{Engine, TablePlan};
use parking_lot::Mutex;

use crate::allocator::{self, Thrift};
use crate::core::Inbox;
use crate::node::{Node, Site};
use crate::shelves::ShelvedInbox;
use crate::spill::Spiller;
use crate::spread::Incoming;
use crate::steps::SmallSide;
use crate::store::{Stored, device_failure};

pub struct Job {
    pub id: JobId,
    start: Arc<JobStart>,
    plan: OnceLock<Arc<TablePlan>>,
    /// By exchange.
    inboxes: Mutex<HashMap<u32, ShelvedInbox>>,
    /// A merge's broadcast side, once a task has taken it in.
    pub broadcast: Mutex<Option<SmallSide>>,
    /// `None` for a buffer that was released before it was whole.
    pub incoming: DashMap<TaskId, Option<Incoming>>,
    pub spiller: Spiller,
    /// It had no room for some of its shards, so it must not acknowledge any more.
    unfit: AtomicBool,
}

pub fn table_failure(error: overhand_table::Error) -> Failure {
    Failure::new(error.kind.code(), error.message).at(error.path)
}

impl Job {
    pub fn new(start: Arc<JobStart>, spiller: Spiller) -> Self {
        let (plan, inboxes, broadcast, incoming, unfit) = Default::default();
        Self { id: start.job, start, plan, inboxes, broadcast, incoming, spiller, unfit }
    }

    /// Proves that the worker sees the job's files, has its engine, and reaches its peers on the
    /// allowed lanes.
    pub async fn prepare(self: &Arc<Self>, node: &Node) -> Result<(), Failure> {
        if let Some(encoded) = self.start.plan.clone() {
            let (job, site) = (self.clone(), node.site.clone());
            overhand_rt::unblock(move || {
                let plan: Arc<TablePlan> = overhand_comm::decode(&encoded)?;
                let plan = job.plan.get_or_init(|| plan);
                if plan.engine == Engine::Gpu {
                    site.accelerator.check(&site.name)?;
                }
                plan.check().map_err(table_failure)
            })
            .await?;
        }
        let on_device = self.plan.get().is_some_and(|plan| plan.engine == Engine::Gpu);
        let others = self.start.peers.iter().filter(|peer| peer.id != node.id);
        let checks = others.map(|peer| async {
            match node.link(peer).await {
                Ok(link) => self.check_lanes(link.info(), on_device),
                // The peer may have died. If it has not, its link is checked when it is first used.
                Err(_) => Ok(()),
            }
        });
        futures_util::future::try_join_all(checks).await.map(drop)
    }

    /// Fails if device frames, or host frames, would take a lane that the job does not allow.
    pub fn check_lanes(&self, comm: &CommInfo, on_device: bool) -> Result<(), Failure> {
        let allowed = &self.start.required_lanes;
        let used = match comm.lanes_of(on_device) {
            [] => std::slice::from_ref(&comm.transport),
            lanes => lanes,
        };
        if allowed.is_empty() || used.iter().all(|lane| allowed.contains(lane)) {
            return Ok(());
        }
        let why = comm.fallback.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let (peer, path, allowed) = (&comm.peer, comm.path_of(on_device), allowed.join(","));
        Err(Failure::new(
            code::LANES,
            format!(
                "the link to {peer} uses {path}{why}, but --require-lanes allows only {allowed}"
            ),
        ))
    }

    pub fn plan(&self) -> Result<Arc<TablePlan>, Failure> {
        self.plan.get().cloned().ok_or(Failure::new(code::BAD_GRAPH, "the job has no table plan"))
    }

    /// The plan, if the job has an output.
    pub fn written_table(&self) -> Option<Arc<TablePlan>> {
        self.plan.get().filter(|plan| plan.output().is_some()).cloned()
    }

    /// Removes the files of a job that nobody will commit. It waits for the disk.
    pub fn discard_output(&self) {
        self.plan.get().and_then(|plan| plan.output()).inspect(|output| output.discard());
    }

    /// Keeps a buffer, as consecutive parts of these lengths.
    pub async fn keep(
        self: &Arc<Self>,
        node: &Node,
        bytes: Bytes,
        lengths: Vec<usize>,
    ) -> Result<Vec<Stored>, Failure> {
        match node.site.memory.admit(bytes, &lengths) {
            Ok(kept) => Ok(kept),
            Err(bytes) => {
                let job = self.clone();
                node.site.spilling.run(move || job.spill(&bytes, &lengths)).await
            }
        }
    }

    /// Like [`keep`](Self::keep). A frame stays on its device for as long as that has room.
    async fn keep_frame(
        self: &Arc<Self>,
        node: &Node,
        frame: Frame,
        lengths: Vec<usize>,
    ) -> Result<Vec<Stored>, Failure> {
        if let Frame::Device(buffer) = &frame
            && node.site.accelerator.gpu().is_some_and(|gpu| gpu.has_room())
            && let Some(kept) = node.site.memory.admit_on_device(buffer, &lengths)
        {
            return Ok(kept);
        }
        self.keep(node, frame.into_host().await.map_err(device_failure)?, lengths).await
    }

    /// Like [`keep`](Self::keep), on a thread that may wait for the disk.
    pub fn keep_now(
        &self,
        site: &Site,
        bytes: Bytes,
        lengths: &[usize],
    ) -> Result<Vec<Stored>, Failure> {
        site.memory.admit(bytes, lengths).or_else(|bytes| self.spill(&bytes, lengths))
    }

    fn spill(&self, bytes: &[u8], lengths: &[usize]) -> Result<Vec<Stored>, Failure> {
        allocator::at_least(Thrift::Frugal);
        Ok(self.spiller.write(bytes, lengths)?.into_iter().map(Stored::Disk).collect())
    }

    /// Stores or spills a frame of shards, whose lengths add up to its own.
    pub async fn receive(self: &Arc<Self>, node: &Arc<Node>, parcel: Parcel, frame: Frame) {
        let (exchange, lengths) = (
            parcel.origin.exchange,
            parcel.shards.iter().map(|(_, _, bytes)| *bytes as usize).collect(),
        );
        let shards = match self.keep_frame(node, frame, lengths).await {
            Ok(shards) => shards,
            Err(failure) => return self.withdraw(node, failure),
        };
        if self.inboxes.lock().entry(exchange).or_default().add(parcel, shards) {
            let (job, worker) = (self.clone(), node.clone());
            node.site.spilling.spawn(move || {
                let shelved = job.inboxes.lock().entry(exchange).or_default().shelve(&job.spiller);
                shelved.unwrap_or_else(|failure| job.withdraw(&worker, failure));
            });
        }
    }

    /// Calls `look` on an exchange's inbox, with all of a partition's shards listed in it.
    pub async fn open<T: Send + 'static>(
        self: &Arc<Self>,
        site: &Site,
        exchange: u32,
        partition: u32,
        look: impl FnOnce(&mut Inbox<Stored>) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let job = self.clone();
        let open = move || {
            Ok(look(job.inboxes.lock().entry(exchange).or_default().with_all_of(partition)?))
        };
        // Until something has spilled, nothing can be on a shelf.
        if site.spill.is_used() { site.spilling.run(open).await } else { open() }
    }

    /// Leaves the job to the other workers, if there are any.
    pub fn withdraw(&self, node: &Node, failure: Failure) {
        if !self.unfit.swap(true, Ordering::SeqCst) {
            node.report(FromWorker::Ready(self.id, Err(failure.on(&node.site.name))));
        }
    }

    /// Says whether all that the piece sent is stored.
    pub fn seal(&self, seal: &Seal) -> bool {
        let mut inboxes = self.inboxes.lock();
        let inbox = &mut inboxes.entry(seal.origin.exchange).or_default().inbox;
        seal.rows.iter().for_each(|(partition, rows)| inbox.seal(seal.origin, *partition, *rows));
        !self.unfit.load(Ordering::SeqCst)
    }
}

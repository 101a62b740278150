//! Collects the workers' logs of what they sent each other.

use std::collections::{BTreeMap, HashMap};

use futures_util::{StreamExt, TryStreamExt, stream};
use overhand_comm::CommInfo;
use overhand_protocol::WorkerId;
use overhand_protocol::client::{Answer, Question};
use overhand_protocol::overview::{Link, Overview};
use overhand_protocol::peer::{Reply, Request, TransferLog};
use serde::Serialize;

use crate::{Client, Result, WorkerStatus};

const WORKERS_AT_ONCE: usize = 8;

/// All that one worker has sent another since both joined: shards, results and broadcasts.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Transfer {
    /// The sender's name.
    pub from: String,
    /// The receiver's name.
    pub to: String,
    /// As the sender counts.
    pub bytes_sent: u64,
    /// As the receiver counts.
    pub bytes_received: u64,
    /// How many frames of shards, fetches and chunks arrived.
    pub transfers: u64,
    /// The quartiles of the last 256 pushes and fetches, in bytes a second, each timed at the
    /// receiver from its credit or request to the last byte.
    pub bandwidth_quartiles: Option<[f64; 3]>,
    /// What carried the last one: `ucx`, `tcp` or `tls`.
    pub transport: String,
    /// UCX's lanes.
    pub lanes: Vec<String>,
    /// Whether that one was in GPU memory, and went by way of pinned host memory.
    pub pinned: bool,
}

impl Client {
    /// The workers and jobs in full, with no links and no tasks.
    #[doc(hidden)]
    pub async fn survey(&self) -> Result<Overview> {
        match self.0.state.ask(Question::Survey).await? {
            Answer::Overview(overview) => Ok(*overview),
            _ => Err(crate::state::unexpected()),
        }
    }

    /// What the dashboard shows. Its links are up to a heartbeat old, unless it has to be `exact`.
    #[doc(hidden)]
    pub async fn overview(&self, exact: bool) -> Result<Overview> {
        let client = self.latest();
        let Answer::Overview(mut overview) = client.0.state.ask(Question::Overview).await? else {
            return Err(crate::state::unexpected());
        };
        if exact {
            let workers =
                Vec::from_iter(overview.workers.iter().map(|worker| worker.status.clone()));
            let logs = client.transfer_logs(&workers).await?;
            overview.links = Link::all(
                &overview.workers,
                &Vec::from_iter(logs.iter().map(|(_, log)| log.iter().collect())),
            );
        }
        Ok(*overview)
    }

    /// In the order of the workers.
    async fn transfer_logs(
        &self,
        workers: &[WorkerStatus],
    ) -> Result<Vec<(WorkerId, Vec<TransferLog>)>> {
        let collect = async |worker: &WorkerStatus| {
            let (reply, _) =
                self.ask_worker(&worker.address, Request::Transfers, Vec::new()).await?;
            // A client that kept a comm to every worker would take up their shared-memory places.
            self.0.pool.release(&worker.address);
            Result::<_>::Ok((
                worker.id,
                if let Reply::Transfers(log) = reply { log } else { Vec::new() },
            ))
        };
        let requests = Vec::from_iter(workers.iter().map(collect));
        stream::iter(requests).buffered(WORKERS_AT_ONCE).try_collect().await
    }

    /// One entry for each ordered pair of workers that has moved data. Dropping the future has no effect.
    pub async fn transfers(&self) -> Result<Vec<Transfer>> {
        let workers = self.status().await?.workers;
        let logs = self.transfer_logs(&workers).await?;
        let mut pairs = BTreeMap::<_, Transfer>::new();
        for (own, entry) in
            logs.into_iter().flat_map(|(own, log)| log.into_iter().map(move |entry| (own, entry)))
        {
            let sent = pairs.entry((own, entry.peer)).or_default();
            sent.pinned = entry.sent_over.ends_with(CommInfo::PINNED);
            let path = entry.sent_over.trim_end_matches(CommInfo::PINNED);
            let mut path = path.split(['/', '+']).map(str::to_owned);
            (sent.bytes_sent, sent.transport, sent.lanes) =
                (entry.sent_bytes, path.next().unwrap_or_default(), path.collect());
            let received = pairs.entry((entry.peer, own)).or_default();
            (received.bytes_received, received.transfers) = (entry.received_bytes, entry.receives);
            received.bandwidth_quartiles = entry.quartiles;
        }
        let names: HashMap<_, _> =
            workers.into_iter().map(|worker| (worker.id, worker.name)).collect();
        let used = pairs.into_iter().filter(|(_, pair)| pair.bytes_sent > 0 || pair.transfers > 0);
        Ok(used
            .filter_map(|((from, to), pair)| {
                Some(Transfer {
                    from: names.get(&from)?.clone(),
                    to: names.get(&to)?.clone(),
                    ..pair
                })
            })
            .collect())
    }
}

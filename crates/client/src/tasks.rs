//! Submits and cancels tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use overhand_protocol::client::FromClient;
use overhand_protocol::{JobSpec, Role};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::remote::JobHandle;
use crate::{Client, Graph, Remote, Result, Task};

/// `map` sends this much at a time, so that the first tasks run while the rest are described.
const MAP_BYTES: usize = 1 << 19;

impl Client {
    /// Submits a task. It is refused if no worker has its function. Dropping the future drops the
    /// task, as does dropping the result.
    pub async fn submit(&self, task: Task) -> Result<Remote> {
        Ok(self.submit_graph(Graph::of_kept([task])).await?.remove(0))
    }

    /// Submits one call of a function for each item. Dropping the future drops them all.
    pub async fn map(
        &self,
        function: &str,
        args: impl IntoIterator<Item = impl Serialize>,
    ) -> Result<Vec<Remote>> {
        let (mut args, mut remotes) = (args.into_iter().peekable(), Vec::new());
        while args.peek().is_some() {
            let (mut graph, mut bytes) = (Graph::new(), 0);
            while bytes < MAP_BYTES
                && let Some(args) = args.next()
            {
                let task = Task::new(function, &args);
                bytes += task.wire_bytes();
                let node = graph.add(task);
                graph.keep(node);
            }
            remotes.append(&mut self.submit_graph(graph).await?);
        }
        Ok(remotes)
    }

    /// Submits a graph, and gives its kept results in the order that their tasks were added. A cycle
    /// or an unknown function refuses the whole graph. Dropping the future drops all its tasks.
    pub async fn submit_graph(&self, graph: Graph) -> Result<Vec<Remote>> {
        let job = match graph.job()? {
            Some(job) => job,
            None => self.own_job().await?,
        };
        job.extend(graph.len(), |first| graph.to_wire(first)).await
    }

    /// Fails the tasks, and their unfinished dependants, and frees their results. A function that has
    /// begun runs on until it looks at `Call::is_cancelled`.
    pub fn cancel(&self, remotes: &[Remote]) {
        for Remote(held) in remotes {
            held.job
                .state
                .outbox
                .push(FromClient::CancelTask { job: held.job.id, task: held.task });
        }
    }

    /// Calls a function once on every worker, and gives the results by the workers' names. Dropping
    /// the future drops the calls.
    pub async fn run_on_every_worker<T: DeserializeOwned>(
        &self,
        function: &str,
        args: &impl Serialize,
    ) -> Result<BTreeMap<String, T>> {
        let workers = self.workers_of(self.own_job().await?.id).await?;
        let tasks =
            workers.iter().map(|worker| Task::new(function, args).with_role(Role::On(worker.id)));
        let results = self.gather(&self.submit_graph(Graph::of_kept(tasks)).await?).await?;
        Ok(workers.into_iter().map(|worker| worker.name).zip(results).collect())
    }

    /// The job that holds the client's tasks. If it has been cancelled, a new one begins.
    pub(crate) async fn own_job(&self) -> Result<Arc<JobHandle>> {
        let mut job = self.0.own_job.lock().await;
        match job.as_ref().filter(|job| job.ended().is_none()) {
            Some(job) => Ok(job.clone()),
            None => Ok(job
                .insert(
                    JobHandle::submit(
                        self.0.state.clone(),
                        JobSpec { name: "tasks".to_owned(), ..JobSpec::default() },
                    )
                    .await?,
                )
                .clone()),
        }
    }
}

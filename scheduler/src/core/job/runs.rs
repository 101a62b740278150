//! Starts a task's run on a worker, and takes in how it ended.

use std::sync::Arc;

use overhand_protocol::client::TaskNews;
use overhand_protocol::worker::{
    ExchangeStep, Input, KeptCopy, MAX_RECEIPT_BYTES, Outcome, Run, ToWorker,
};
use overhand_protocol::{Epoch, Failure, Keep, KeepShards, Role, RunId, TaskId, WorkerId, code};

use super::Job;
use crate::core::cluster::Cluster;
use crate::core::graph::State;
use crate::core::link_faults::WorkerPair;
use crate::core::worker::Assignment;

impl Job {
    pub fn must_isolate(&self, id: TaskId) -> bool {
        self.blame.must_isolate(id, &self.kinds[self.graph[id].kind].kind)
    }

    /// Sends a queued task to a worker, and gives the seconds that it is estimated to take.
    pub fn start_run(&mut self, id: TaskId, worker: WorkerId, cluster: &mut Cluster) -> f64 {
        let (exchange, epoch) = self.start_exchange_step(self.graph[id].role, worker, cluster);
        let task = &self.graph[id];
        let kind = &self.kinds[task.kind];
        let estimated_seconds = kind.estimated_seconds();
        let assignment = Assignment {
            job: self.id,
            task: id,
            kind: kind.kind.clone(),
            sent_at: cluster.now(),
            estimated_seconds,
            step: exchange,
            epoch,
            is_revocable: !matches!(task.role, Role::On(_)),
            is_isolated: self.must_isolate(id),
        };
        let run = cluster.start_run(worker, assignment);
        let inputs = task.deps.iter().filter_map(|dep| self.input(*dep, run, worker, cluster));
        let message = Run {
            id: run,
            job: self.id,
            task: id,
            function: kind.function.clone(),
            args: task.args.clone(),
            inputs: inputs.collect(),
            exchange,
            receipt: task.keep == Keep::Receipt,
        };
        cluster.send(worker, ToWorker::Run(message));
        self.progress.on_activity(task.kind, cluster.now());
        self.transition(id, State::Running { worker, run }, cluster);
        self.update_stale_tasks(cluster);
        estimated_seconds
    }

    /// A run's part in an exchange, with the present epoch. The worker is first sent the owners.
    fn start_exchange_step(
        &mut self,
        role: Role,
        worker: WorkerId,
        cluster: &mut Cluster,
    ) -> (Option<ExchangeStep>, Epoch) {
        let (id, step) = match role {
            Role::Split { exchange, piece } => {
                let has_lost_shards = self.exchanges[exchange.index()].epoch() > Epoch::NONE.next();
                let has_had_loss = has_lost_shards || self.members.lost() > 0;
                let keep = self.keep_shards == KeepShards::Always
                    || self.keep_shards == KeepShards::Auto && has_had_loss;
                let step = self.exchanges[exchange.index()].start_split(piece, keep);
                (exchange, ExchangeStep::Split(step))
            }
            Role::Assemble { exchange, partition } => {
                let step = self.exchanges[exchange.index()].start_assemble(partition);
                (exchange, ExchangeStep::Assemble(step))
            }
            _ => return (None, Epoch::NONE),
        };
        let exchange = &mut self.exchanges[id.index()];
        if let Some(owners) = exchange.owners_to_send(worker, cluster) {
            cluster.send(worker, ToWorker::Owners { job: self.id, exchange: id, owners });
        }
        (Some(step), exchange.epoch())
    }

    /// Where a run on a worker finds a task's result.
    fn input(
        &self,
        task: TaskId,
        reader: RunId,
        worker: WorkerId,
        cluster: &Cluster,
    ) -> Option<Input> {
        let State::Held { run, bytes, holders } = &self.graph[task].state else { return None };
        let holder = if holders.contains(&worker) {
            worker
        } else {
            // The readers of one result are spread over its copies.
            holders[reader.0 as usize % holders.len()]
        };
        Some(Input { task, run: *run, bytes: *bytes, holder: cluster.peer(holder)? })
    }

    pub fn on_run_ended(
        &mut self,
        worker: WorkerId,
        run: RunId,
        assignment: &Assignment,
        outcome: Outcome,
        seconds: f64,
        cluster: &mut Cluster,
    ) {
        let id = assignment.task;
        if let Outcome::Sent { traffic, .. } = &outcome {
            self.progress.on_traffic((**traffic).clone());
        }
        let Some(task) = self.graph.get(id).filter(|task| task.state.is_running(run)) else {
            return;
        };
        let (role, keep, kind) = (task.role, task.keep, task.kind);
        if let Outcome::Stored { .. }
        | Outcome::Receipt(_)
        | Outcome::Sent { copy: KeptCopy::None | KeptCopy::Made, .. } = outcome
        {
            self.input_bytes_read = self.input_bytes_read.saturating_add(task.input_bytes);
        }
        self.progress.on_activity(kind, cluster.now());
        if matches!(outcome, Outcome::Stored { .. } | Outcome::Receipt(_) | Outcome::Sent { .. }) {
            self.kinds.record_duration(kind, seconds);
            self.blame.on_finished(id);
        }
        match (outcome, role) {
            (Outcome::Failed(failure), _) => {
                self.progress.on_error(&failure.message);
                self.fail_task(id, Arc::from(failure), cluster);
            }
            (Outcome::Dropped, _) => self.transition(id, State::Waiting, cluster),
            (Outcome::Revoked, _) => {
                if let Some(ExchangeStep::Split(step)) = assignment.step {
                    self.exchanges[step.exchange.index()].on_split_revoked(step);
                }
                self.take_back(id, cluster);
            }
            (Outcome::Blocked { holder }, _) => {
                if let Role::Assemble { exchange, partition } = role
                    && self.lenders.contains(&worker)
                {
                    self.on_loan_lost(exchange, partition);
                }
                self.on_link_failed(id, run, WorkerPair { from: worker, to: holder }, cluster);
                self.transition(id, State::Waiting, cluster);
            }
            (Outcome::Sent { unreachable, copy, .. }, Role::Split { exchange, piece }) => {
                let keeper = (copy != KeptCopy::None).then_some(worker);
                self.exchanges[exchange.index()].set_keeper(piece, keeper);
                // The partitions of a worker that is known to be lost are sent again anyway.
                if let Some(&to) = unreachable.iter().find(|owner| self.members.is_ready(**owner)) {
                    self.on_link_failed(id, run, WorkerPair { from: worker, to }, cluster);
                } else {
                    let exchange = &mut self.exchanges[exchange.index()];
                    self.graph.mark_stale(exchange.on_delivered(piece, assignment.epoch));
                }
                self.transition(id, State::Idle, cluster);
            }
            (Outcome::Receipt(receipt), _)
                if keep == Keep::Receipt && receipt.len() <= MAX_RECEIPT_BYTES =>
            {
                self.send_news(id, &self.graph[id], TaskNews::Receipt(receipt), cluster);
                self.transition(id, State::Reported, cluster);
            }
            (Outcome::Stored { bytes }, role)
                if keep != Keep::Receipt && !matches!(role, Role::Split { .. }) =>
            {
                self.transition(id, State::Held { run, bytes, holders: vec![worker] }, cluster);
            }
            _ => {
                let what = format!("task {id} ended in a way that does not fit its role");
                self.fail_task(id, Arc::new(Failure::new(code::INTERNAL, what)), cluster);
            }
        }
        self.update_stale_tasks(cluster);
    }

    /// Notes a worker's copy of a result, and says whether it is still wanted.
    pub fn on_copy_made(&mut self, task: TaskId, run: RunId, worker: WorkerId) -> bool {
        self.members.contains(worker) && self.graph.add_holder(task, run, worker)
    }
}

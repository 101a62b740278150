//! What a job does when a worker joins it or is lost, and when a link between two of them fails.

use std::sync::Arc;

use overhand_protocol::overview::Note;
use overhand_protocol::worker::{ExchangeStep, JobStart, Members, ToWorker};
use overhand_protocol::{Failure, RunId, TaskId, WorkerId, code};

use super::Job;
use super::transitions::news_of;
use crate::core::blame::Suspect;
use crate::core::cluster::Cluster;
use crate::core::graph::State;
use crate::core::link_faults::{Report, WorkerPair};
use crate::core::members::Departure;
use crate::core::worker::{Assignment, Worker};
use crate::limits::{LINKS_CHECKED_AHEAD, MAX_NOTES};

impl Job {
    /// Invites the workers once there are enough, and starts once all of them have answered.
    pub(super) fn start_if_ready(&mut self, cluster: &mut Cluster) {
        if self.members.stop_waiting(cluster.workers().len()) {
            // Tasks that came before any worker could not be checked then.
            for (_, kind) in self.kinds.iter() {
                if let Err(unknown) = cluster.check_function(&kind.kind) {
                    self.failure.get_or_insert(unknown);
                }
            }
            self.invite(&cluster.worker_ids(), cluster);
        }
        if self.members.start_if_prepared() {
            cluster.wake_all();
        }
    }

    pub fn on_worker_joined(&mut self, worker: WorkerId, cluster: &mut Cluster) {
        if !self.members.is_waiting() {
            self.invite(&[worker], cluster);
        }
    }

    fn invite(&mut self, workers: &[WorkerId], cluster: &mut Cluster) {
        let mut all = Vec::new();
        if !self.invitation.required_lanes.is_empty() {
            all.extend(cluster.workers().map(|worker| worker.peer().clone()));
        }
        let threads = cluster.threads();
        for &worker in workers.iter().filter(|worker| !self.left_out.contains(worker)) {
            // Those that joined next after it, and then the oldest.
            let (before, after) = all.split_at(all.partition_point(|peer| peer.id <= worker));
            let peers = after.iter().chain(before).take(LINKS_CHECKED_AHEAD).cloned().collect();
            self.members.on_invited(worker);
            cluster.send(
                worker,
                ToWorker::StartJob(Arc::new(JobStart {
                    peers,
                    threads,
                    ..self.invitation.clone()
                })),
            );
        }
    }

    pub fn on_worker_ready(&mut self, id: WorkerId, cluster: &mut Cluster) {
        let Some(worker) = cluster.worker(id).filter(|_| self.members.contains(id)) else { return };
        tracing::debug!(job = %self.id, worker = &**worker.name(), "a worker is ready");
        self.members.on_ready(id, worker.info());
        self.has_newcomers |= self.members.has_started();
        cluster.wake(id);
    }

    /// A member cannot take part, or no longer can.
    pub fn on_worker_withdrawn(&mut self, id: WorkerId, cause: Failure, cluster: &mut Cluster) {
        if !self.members.contains(id) || self.failure.is_some() {
            return;
        }
        // A worker that cannot help is no reason to give up what the others have done. But one that is
        // leaving takes nothing over.
        let mut others = self
            .members
            .all()
            .filter(|other| *other != id)
            .filter_map(|other| cluster.worker(other));
        // At the start, files that are missing on one worker are a mistake to be mended. A hang is a fault.
        let can_go_on = if cause.code == code::TIMED_OUT {
            self.stuck.push((id, cause.clone()));
            others.any(|other| !other.is_leaving())
        } else {
            self.members.has_started()
                && self.staying_members(cluster).any(|other| other.id() != id)
        };
        drop(others);
        if can_go_on {
            let name = cluster.name(id).to_owned();
            self.warn(format!("job {} goes on without worker {name}: {cause}", self.id));
            self.remove_member(id, &name, Departure::Lost, cluster);
        } else {
            self.failure = Some(cause);
        }
    }

    /// Tells the log, and the job's user.
    fn warn(&mut self, text: String) {
        tracing::warn!("{text}");
        if self.notes.len() < MAX_NOTES {
            self.notes.push(Note { is_warning: true, text });
        }
    }

    /// Going on without the member would only read the input again, to fail at the next.
    pub fn on_cluster_full(&mut self, id: WorkerId, cause: Failure) {
        if self.members.contains(id) {
            self.failure.get_or_insert(cause);
        }
    }

    pub fn on_lending(&mut self, id: WorkerId) {
        self.lenders.insert(id);
    }

    pub fn on_members_wanted(&self, id: WorkerId, cluster: &mut Cluster) {
        let others = Vec::from_iter(self.staying_members(cluster).filter(|other| other.id() != id));
        let all = others.iter().copied().chain(cluster.worker(id));
        let members = Members {
            threads: all.map(|worker| worker.threads() as u64).sum(),
            others: others.iter().map(|other| other.peer().clone()).collect(),
        };
        cluster.send(id, ToWorker::Members { job: self.id, members });
    }

    /// Those that are ready, and are not retiring.
    pub(super) fn staying_members<'a>(
        &self,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = &'a Worker> {
        self.members
            .ready()
            .filter_map(|id| cluster.worker(id))
            .filter(|worker| !worker.is_leaving())
    }

    /// The worker has already been taken out of the cluster.
    pub fn on_worker_left(&mut self, worker: &Worker, departure: Departure, cluster: &mut Cluster) {
        if departure == Departure::Lost {
            self.count_unfinished_reads(worker);
        }
        if departure == Departure::Lost
            && !worker.is_leaving()
            && self.members.is_ready(worker.id())
        {
            self.blame_running_tasks(worker, cluster);
        }
        self.remove_member(worker.id(), worker.name(), departure, cluster);
    }

    /// The runs that the job waits for on a worker.
    fn runs_on<'a>(&self, worker: &'a Worker) -> impl Iterator<Item = (RunId, &'a Assignment)> {
        let runs = worker.runs().iter().map(|(run, assignment)| (*run, assignment));
        runs.filter(|(run, assignment)| {
            assignment.job == self.id
                && self.graph.get(assignment.task).is_some_and(|task| task.state.is_running(*run))
        })
    }

    /// Nobody knows how far a lost worker's runs had come, so each counts as a whole read.
    fn count_unfinished_reads(&mut self, worker: &Worker) {
        let started = Vec::from_iter(worker.started_runs());
        let is_replay = |assignment: &Assignment| {
            matches!(assignment.step, Some(ExchangeStep::Split(step))
                if self.exchanges[step.exchange.index()].keeper(step.piece) == Some(worker.id()))
        };
        let reads =
            self.runs_on(worker).filter(|(run, at)| started.contains(run) && !is_replay(at));
        let bytes =
            reads.map(|(_, at)| self.graph[at.task].input_bytes).fold(0, u64::saturating_add);
        self.input_bytes_read = self.input_bytes_read.saturating_add(bytes);
    }

    /// Holds a worker's death against the tasks that it had, and fails one that has caused too many.
    fn blame_running_tasks(&mut self, worker: &Worker, cluster: &mut Cluster) {
        let started = Vec::from_iter(worker.started_runs());
        let suspects = Vec::from_iter(self.runs_on(worker).map(|(run, assignment)| Suspect {
            task: assignment.task,
            kind: &assignment.kind,
            can_have_started: started.contains(&run),
            was_isolated: assignment.is_isolated,
        }));
        let Some(task) = self.blame.on_death(&suspects) else { return };
        let kind = &self.kinds[self.graph[task].kind].kind;
        let (deaths, function) = (self.blame.limit(kind), &kind.function);
        let what = format!(
            "{deaths} workers died while they ran task {task} ({function}); look at their logs"
        );
        let failure = Failure::new(code::TASK_KILLS_WORKERS, what).on(worker.name());
        self.fail_task(task, Arc::new(failure), cluster);
    }

    /// Forgets all that the job has on a worker. Everything elsewhere stays where it is.
    fn remove_member(
        &mut self,
        worker: WorkerId,
        name: &str,
        departure: Departure,
        cluster: &mut Cluster,
    ) {
        if self.members.contains(worker) && cluster.worker(worker).is_some() {
            cluster.send(worker, ToWorker::EndJob { job: self.id, abandoned: false });
        }
        self.members.remove(worker, departure);
        self.lenders.remove(&worker);
        self.queues.on_member_left(worker);
        for exchange in &mut self.exchanges {
            self.graph.mark_stale(exchange.on_member_left(worker, name));
        }
        self.graph.mark_stale(self.link_faults.on_member_left(worker));
        let affected = self.graph.iter().filter(|(_, task)| task.depends_on_worker(worker));
        let mut affected = Vec::from_iter(affected.map(|(id, _)| id));
        affected.sort();
        for id in affected {
            if self.graph[id].state.is_held() {
                self.on_copy_lost(id, worker, cluster);
            } else if self.graph[id].state.is_active() {
                self.transition(id, State::Waiting, cluster);
            }
        }
        self.update_stale_tasks(cluster);
    }

    fn on_copy_lost(&mut self, id: TaskId, worker: WorkerId, cluster: &mut Cluster) {
        // The client knows only of a result's first holder.
        let client_knows_it = self.graph[id].state.worker() == Some(worker);
        self.graph.remove_holder(id, worker);
        let task = &self.graph[id];
        if task.state.worker().is_none() {
            self.transition(id, State::Idle, cluster);
        } else if client_knows_it {
            self.send_news(id, task, news_of(&task.state, cluster), cluster);
        }
    }

    /// Holds a task back until it is known why its run could not reach a member.
    pub(super) fn on_link_failed(
        &mut self,
        task: TaskId,
        run: RunId,
        link: WorkerPair,
        cluster: &mut Cluster,
    ) {
        if self.members.is_ready(link.to) {
            let [worker, peer] = [link.from, link.to].map(|id| cluster.name(id));
            tracing::debug!(job = %self.id, worker, peer, %task, "a link has failed");
            self.link_faults.on_report(Report { task, run, link, ping: cluster.ping(link.to) });
        }
    }

    pub fn on_pong(&mut self, worker: WorkerId, ping: u64, cluster: &mut Cluster) {
        let verdict = self.link_faults.on_pong(worker, ping, cluster.last_run());
        self.graph.mark_stale(verdict.released);
        for link in verdict.broken {
            if self.members.is_ready(link.from) && self.members.is_ready(link.to) {
                let dropped = self.link_faults.choose_end_to_drop(link);
                let [from, to, name] =
                    [link.from, link.to, dropped].map(|id| cluster.name(id).to_owned());
                self.warn(format!(
                    "worker {from} cannot reach worker {to}, so job {} goes on without {name}",
                    self.id
                ));
                self.remove_member(dropped, &name, Departure::Lost, cluster);
            }
        }
        self.update_stale_tasks(cluster);
    }

    /// Tells every member that the job is over.
    pub fn dismiss_members(&self, abandoned: bool, cluster: &mut Cluster) {
        for worker in self.members.all() {
            cluster.send(worker, ToWorker::EndJob { job: self.id, abandoned });
        }
    }
}

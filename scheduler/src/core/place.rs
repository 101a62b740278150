//! Decides which task a worker gets.
//!
//! Tasks wait here, not on the workers, which pull as they have room. So roots start no sooner than
//! their results can be used, and a latecomer finds work at once.

use std::collections::BTreeMap;

use overhand_protocol::worker::ToWorker;
use overhand_protocol::{JobId, Role, TaskId, WorkerId};

use super::ClientId;
use super::job::Job;
use super::queue::{Entry, Place};
use super::tasks::State;
use super::workers::{Cluster, Worker};
use crate::limits::{BYTES_PER_SECOND, MAX_DEATHS};

/// The work that each client has been given. The one with the least goes first.
#[derive(Default)]
pub struct Shares {
    served: BTreeMap<ClientId, f64>,
    /// What the client that was served last had. Nobody saves up credit by being idle.
    floor: f64,
    /// The same, among each client's jobs.
    job_floors: BTreeMap<ClientId, f64>,
}

impl Shares {
    fn of(&self, client: ClientId) -> f64 {
        self.served.get(&client).map_or(self.floor, |served| served.max(self.floor))
    }

    /// Orders jobs from the one that is owed most.
    fn rank(&self, job: &Job) -> [f64; 2] {
        [
            self.of(job.client),
            self.job_floors.get(&job.client).map_or(job.served, |floor| floor.max(job.served)),
        ]
    }

    /// Notes that it is this job's turn.
    fn serve(&mut self, job: &mut Job) {
        [self.floor, job.served] = self.rank(job);
        self.served.insert(job.client, self.floor);
        self.job_floors.insert(job.client, job.served);
    }

    pub fn charge(&mut self, job: &mut Job, seconds: f64) {
        *self.served.entry(job.client).or_insert(self.floor) += seconds;
        job.served += seconds;
    }

    pub fn forget(&mut self, client: ClientId) {
        self.served.remove(&client);
        self.job_floors.remove(&client);
    }
}

/// Offers tasks to the idlest worker, again and again, until none that has room finds one.
pub fn place(jobs: &mut BTreeMap<JobId, Job>, cluster: &mut Cluster, shares: &mut Shares) {
    let mut jobs = Vec::from_iter(jobs.values_mut().filter(|job| job.members.started()));
    while let Some(id) = cluster.next_hungry() {
        jobs.sort_by(|a, b| {
            shares.rank(a).partial_cmp(&shares.rank(b)).unwrap_or(std::cmp::Ordering::Equal)
        });
        let worker = &cluster.workers[&id];
        let mut members = jobs.iter_mut().enumerate().filter(|(_, job)| job.has_member(id));
        let found = members.find_map(|(index, job)| {
            Some((index, job.pick(worker).or_else(|| job.steal(worker, cluster))?))
        });
        let Some((index, task)) = found else { continue };
        let job = &mut *jobs[index];
        // The worker finishes what it has first, so that no other task shares the blame.
        let alone = job.tasks[&task].deaths >= MAX_DEATHS - 1;
        if alone && !worker.runs.is_empty() {
            continue;
        }
        shares.serve(job);
        let seconds = job.start_run(task, id, alone, cluster);
        shares.charge(job, seconds);
    }
}

/// Lets starved workers look again, and takes unstarted runs back from busy workers for idle ones.
pub fn rebalance(jobs: &BTreeMap<JobId, Job>, cluster: &mut Cluster) {
    if jobs.is_empty() {
        return;
    }
    cluster.wake_all();
    let idle = cluster.workers.values().filter(|worker| worker.has_idle_thread());
    let mut thieves =
        Vec::from_iter(idle.map(|worker| (worker.peer.id, worker.threads() - worker.runs.len())));
    let mut revoked = Vec::new();
    for victim in cluster.workers.values().filter(|worker| worker.runs.len() > worker.threads()) {
        let waiting = victim.runs.len() - victim.threads();
        let last =
            victim.runs.iter().rev().take(waiting.div_ceil(2)).filter(|(_, run)| run.movable);
        let mut thief = None;
        for (run, assigned) in last {
            let can_take = |id: WorkerId| {
                jobs.get(&assigned.job).is_some_and(|job| job.has_member(id))
                    && cluster.workers[&id].fits(&assigned.kind)
            };
            if thief.is_none()
                && let Some((id, threads)) =
                    thieves.iter_mut().find(|(id, threads)| *threads > 0 && can_take(*id))
            {
                *threads -= 1;
                thief = Some(*id);
            }
            revoked.extend(thief.is_some_and(can_take).then_some((victim.peer.id, *run)));
        }
    }
    for (victim, run) in revoked {
        let assigned =
            cluster.workers.get_mut(&victim).and_then(|worker| worker.runs.get_mut(&run));
        assigned.into_iter().for_each(|assigned| assigned.movable = false);
        cluster.tell(victim, ToWorker::Revoke(run));
    }
}

impl Job {
    pub fn enqueue(&mut self, id: TaskId, cluster: &mut Cluster) {
        let task = &self.tasks[&id];
        let kind = self.groups[task.group as usize].kind.clone();
        let (mut input_bytes, mut bytes_at) = (0u64, BTreeMap::<WorkerId, u64>::new());
        for dep in &task.deps {
            if let State::Held { bytes, holders, .. } = &self.tasks[dep].state {
                input_bytes = input_bytes.saturating_add(*bytes);
                for holder in holders {
                    let here = bytes_at.entry(*holder).or_default();
                    *here = here.saturating_add(*bytes).saturating_add(1);
                }
            }
        }
        let pinned = match task.role {
            Role::On(worker) => Some(worker),
            Role::Assemble { exchange, partition } => {
                self.exchanges[exchange as usize].owner(partition)
            }
            _ => None,
        };
        // Among workers with equal shares of the input, the idlest.
        let candidates =
            bytes_at.into_iter().filter_map(|(id, bytes)| Some((cluster.workers.get(&id)?, bytes)));
        let nearest = candidates
            .filter(|(worker, _)| worker.suits(&kind) && self.has_member(worker.peer.id))
            .max_by_key(|(worker, bytes)| (*bytes, std::cmp::Reverse(worker.runs.len())));
        let place = match (pinned, nearest) {
            (Some(worker), _) => Place::Only(worker),
            (None, Some((worker, _))) if !matches!(task.role, Role::Split { .. }) => {
                Place::Near(worker.peer.id)
            }
            (None, _) => Place::Anywhere,
        };
        self.tickets_made += 1;
        let ticket = self.tickets_made;
        let entry =
            Entry { priority: task.priority, ticket, task: id, since: cluster.now, input_bytes };
        self.groups[task.group as usize].queue.push(place, entry);
        self.set_state(id, State::Queued { ticket, place }, cluster);
        place.worker().into_iter().for_each(|worker| cluster.wake(worker));
        if pinned.is_none() && self.members.started() {
            cluster.wake_one(|worker| worker.fits(&kind) && self.has_member(worker.peer.id));
        }
    }

    fn peek(&mut self, group: usize, place: Place) -> Option<(Entry, usize)> {
        self.groups[group].queue.peek(place, |entry| {
            let state = self.tasks.get(&entry.task).map(|task| &task.state);
            matches!(state, Some(State::Queued { ticket, .. }) if *ticket == entry.ticket)
        })
    }

    /// The most urgent task that is meant for this worker, or for any.
    fn pick(&mut self, worker: &Worker) -> Option<TaskId> {
        let (id, mut best) = (worker.peer.id, None::<Entry>);
        for group in 0..self.groups.len() {
            for place in [Place::Only(id), Place::Near(id), Place::Anywhere] {
                if let Some((entry, _)) = self.peek(group, place)
                    && best.is_none_or(|best| entry < best)
                    && worker.fits(&self.groups[group].kind)
                {
                    best = Some(entry);
                }
            }
        }
        best.map(|entry| entry.task)
    }

    /// A task near a busy worker, if moving its input costs less than it waits there.
    fn steal(&mut self, thief: &Worker, cluster: &Cluster) -> Option<TaskId> {
        for group in 0..self.groups.len() {
            let kind = self.groups[group].kind.clone();
            for victim in self.groups[group].queue.victims() {
                let Some((entry, queued)) = self.peek(group, Place::Near(victim)) else { continue };
                let Some(victim) = cluster.workers.get(&victim) else { continue };
                let ahead = victim.backlog + (queued - 1) as f64 * self.groups[group].estimate();
                let gain = ahead / victim.threads() as f64 - thief.backlog / thief.threads() as f64;
                let waited = (cluster.now - entry.since).as_secs_f64();
                let victim_is_free = victim.fits(&kind)
                    && (victim.has_idle_thread() || victim.has_room() && !thief.has_idle_thread());
                if !victim_is_free
                    && thief.fits(&kind)
                    && gain + waited > entry.input_bytes as f64 / BYTES_PER_SECOND
                {
                    return Some(entry.task);
                }
            }
        }
        None
    }
}

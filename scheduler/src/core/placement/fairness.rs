//! Shares the workers' time among clients, and a client's share among its jobs.

use std::collections::BTreeMap;

use overhand_protocol::JobId;

use crate::core::events::ClientId;

/// The seconds of work that each of some rivals has been given.
struct Accounts<Id> {
    seconds: BTreeMap<Id, f64>,
    /// What the rival that was served last had then. Nobody counts as having had less, so nobody
    /// saves up credit by being idle.
    floor: f64,
}

impl<Id> Default for Accounts<Id> {
    fn default() -> Self {
        Self { seconds: BTreeMap::new(), floor: 0.0 }
    }
}

impl<Id: Ord + Copy> Accounts<Id> {
    fn served(&self, id: Id) -> f64 {
        self.seconds.get(&id).map_or(self.floor, |seconds| seconds.max(self.floor))
    }

    fn on_turn(&mut self, id: Id, seconds: f64) {
        self.floor = self.served(id);
        self.seconds.insert(id, self.floor + seconds);
    }

    fn adjust(&mut self, id: Id, seconds: f64) {
        *self.seconds.entry(id).or_insert(self.floor) += seconds;
    }
}

/// The client that has had the least working time goes first, and likewise among its jobs.
#[derive(Default)]
pub struct Fairness {
    clients: Accounts<ClientId>,
    jobs: BTreeMap<ClientId, Accounts<JobId>>,
}

impl Fairness {
    /// Orders jobs from the one that is owed most.
    pub fn rank(&self, client: ClientId, job: JobId) -> [f64; 2] {
        let of_job = self.jobs.get(&client).map_or(0.0, |jobs| jobs.served(job));
        [self.clients.served(client), of_job]
    }

    /// The job has had its turn, for a run that is estimated to take this long.
    pub fn on_run_started(&mut self, client: ClientId, job: JobId, seconds: f64) {
        self.clients.on_turn(client, seconds);
        self.jobs.entry(client).or_default().on_turn(job, seconds);
    }

    /// A run took this many seconds more than its estimate, or fewer.
    pub fn on_run_ended(&mut self, client: ClientId, job: JobId, excess_seconds: f64) {
        self.clients.adjust(client, excess_seconds);
        self.jobs.entry(client).or_default().adjust(job, excess_seconds);
    }

    pub fn on_job_ended(&mut self, client: ClientId, job: JobId) {
        if let Some(jobs) = self.jobs.get_mut(&client) {
            jobs.seconds.remove(&job);
        }
    }

    pub fn on_client_left(&mut self, client: ClientId) {
        self.clients.seconds.remove(&client);
        self.jobs.remove(&client);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives a turn of one second to the job that is owed most, and gives its number.
    fn turn(fairness: &mut Fairness, jobs: &[(u64, u64)]) -> u64 {
        let jobs = jobs.iter().map(|(client, job)| (ClientId(*client), JobId(*job)));
        let rank = |&(client, job): &_| fairness.rank(client, job);
        let (client, job) = jobs.min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap()).unwrap();
        fairness.on_run_started(client, job, 1.0);
        job.0
    }

    #[test]
    fn a_client_gains_nothing_by_having_more_jobs() {
        let mut fairness = Fairness::default();
        let turns = [(); 8].map(|()| turn(&mut fairness, &[(1, 1), (1, 2), (2, 3)]));
        assert_eq!(turns, [1, 3, 2, 3, 1, 3, 2, 3]);
    }

    #[test]
    fn a_latecomer_has_no_credit_for_the_time_before_it_came() {
        let mut fairness = Fairness::default();
        for _ in 0..100 {
            turn(&mut fairness, &[(1, 1)]);
        }
        let turns = [(); 10].map(|()| turn(&mut fairness, &[(1, 1), (2, 2)]));
        // It is owed only the turn that was under way, and it wins the ties.
        assert_eq!(turns, [2, 2, 1, 2, 1, 2, 1, 2, 1, 2]);
    }
}

//! The workers that are retiring, and the clients that wait for them to leave.
//!
//! A retiring worker gets no more tasks, and others take its data before it is told to stop. The
//! worker keeps the deadline. If it leaves before that is done, it is lost like any other.

use std::collections::BTreeMap;

use overhand_protocol::WorkerId;
use overhand_protocol::client::{Answer, ToClient};

use super::cluster::Cluster;
use super::events::Asker;

/// How far a job is with moving its data off a worker. Of several jobs', the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evacuation {
    Done,
    /// Data or runs are left that no other worker can take.
    Stranded,
    UnderWay,
}

/// Who has been asked to fetch a retiring worker's result.
#[derive(Default)]
pub struct CopyOrder {
    /// `None` after a failure.
    pub taker: Option<WorkerId>,
    pub failures: usize,
}

#[derive(Default)]
pub struct Retirements(BTreeMap<WorkerId, Vec<Asker>>);

impl Retirements {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn workers(&self) -> Vec<WorkerId> {
        self.0.keys().copied().collect()
    }

    /// Says whether the worker has only now started to retire.
    pub fn add(&mut self, worker: WorkerId, asker: Option<Asker>) -> bool {
        let is_new = !self.0.contains_key(&worker);
        self.0.entry(worker).or_default().extend(asker);
        is_new
    }

    /// Answers those who asked the worker to retire.
    pub fn on_worker_left(&mut self, worker: WorkerId, handed_over: bool, cluster: &mut Cluster) {
        for Asker { client, number } in self.0.remove(&worker).unwrap_or_default() {
            let answer = Ok(Answer::Retired { handed_over });
            cluster.send_to_client(client, ToClient::Answer { number, answer });
        }
    }
}

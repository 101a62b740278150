//! Moves work from busy workers to idle ones: tasks that are queued near a worker, and runs that it
//! has been sent and has not started.

use std::time::Duration;

use overhand_protocol::{JobId, RunId, WorkerId};

use super::queue::Entry;
use crate::core::cluster::Cluster;
use crate::core::kinds::TaskKind;
use crate::core::worker::{Assignment, Worker};
use crate::limits::BYTES_PER_SECOND;

/// Whether moving a task's input to the `thief` costs less than its wait near the `victim`, where it
/// is the first of so many that are `queued`.
pub fn is_worth_stealing(
    entry: &Entry,
    queued: usize,
    kind: &TaskKind,
    thief: &Worker,
    victim: &Worker,
    now: Duration,
) -> bool {
    let victim_would_take_it = victim.can_start(&kind.kind)
        && (victim.has_idle_thread() || victim.has_room() && !thief.has_idle_thread());
    if victim_would_take_it || !thief.can_start(&kind.kind) {
        return false;
    }
    let ahead = victim.backlog_seconds() + (queued - 1) as f64 * kind.estimated_seconds();
    let gain = ahead / victim.threads() as f64 - thief.backlog_seconds() / thief.threads() as f64;
    let waited = (now - entry.queued_at).as_secs_f64();
    gain + waited > entry.input_bytes as f64 / BYTES_PER_SECOND
}

/// The runs to take back for workers that have an idle thread: for each such thread, the later half
/// of what waits on one busy worker. `is_member` says whether a worker may run a job's tasks.
pub fn runs_to_revoke(
    cluster: &Cluster,
    is_member: impl Fn(JobId, WorkerId) -> bool,
) -> Vec<(WorkerId, RunId)> {
    let can_take = |thief: &Worker, assignment: &Assignment| {
        is_member(assignment.job, thief.id()) && thief.can_start(&assignment.kind)
    };
    let idle = cluster.workers().filter(|worker| worker.has_idle_thread());
    let mut thieves =
        Vec::from_iter(idle.map(|worker| (worker, worker.threads() - worker.runs().len())));
    let mut revoked = Vec::new();
    for victim in cluster.workers() {
        let waiting = victim.runs().len().saturating_sub(victim.threads());
        let later_half = victim.runs().iter().rev().take(waiting.div_ceil(2));
        let mut chosen = None;
        for (run, assignment) in later_half.filter(|(_, assignment)| assignment.can_run_anywhere())
        {
            if chosen.is_none()
                && let Some((thief, idle_threads)) = thieves
                    .iter_mut()
                    .find(|(thief, idle_threads)| *idle_threads > 0 && can_take(thief, assignment))
            {
                *idle_threads -= 1;
                chosen = Some(*thief);
            }
            if chosen.is_some_and(|thief| can_take(thief, assignment)) {
                revoked.push((victim.id(), *run));
            }
        }
    }
    revoked
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use overhand_protocol::{Epoch, Kind, TaskId};

    use super::*;
    use crate::core::kinds::Kinds;
    use crate::core::testing::cluster;

    const BUSY: WorkerId = WorkerId(1);
    const IDLE: WorkerId = WorkerId(2);

    /// The first worker has one thread, and so many runs of a second each.
    fn with_busy_worker(runs: u32) -> Cluster {
        let mut cluster = cluster(&[1, 1]);
        for task in 0..runs {
            let assignment = Assignment {
                sent_at: Duration::ZERO,
                job: JobId(1),
                task: TaskId(task),
                kind: Arc::new(Kind::new("f")),
                estimated_seconds: 1.0,
                step: None,
                epoch: Epoch::NONE,
                is_revocable: true,
                is_isolated: false,
            };
            cluster.start_run(BUSY, assignment);
        }
        cluster
    }

    #[test]
    fn a_task_is_stolen_once_its_wait_costs_more_than_its_input() {
        let mut kinds = Kinds::default();
        let kind = kinds.add(Kind::new("f"));
        let is_stolen = |runs, input_seconds: f64, waited| {
            let cluster = with_busy_worker(runs);
            let [thief, victim] = [IDLE, BUSY].map(|id| cluster.worker(id).unwrap());
            let input_bytes = (input_seconds * BYTES_PER_SECOND) as u64;
            let queued_at = Duration::ZERO;
            let entry = Entry { priority: 0, ticket: 0, task: TaskId(9), queued_at, input_bytes };
            is_worth_stealing(&entry, 1, &kinds[kind], thief, victim, Duration::from_secs(waited))
        };
        assert!(is_stolen(2, 1.0, 0) && !is_stolen(2, 3.0, 0) && is_stolen(2, 3.0, 2));
        assert!(!is_stolen(0, 0.0, 60), "the victim has an idle thread");
    }

    #[test]
    fn the_later_half_of_the_waiting_runs_goes_to_a_member_and_only_once() {
        let mut cluster = with_busy_worker(5);
        assert_eq!(runs_to_revoke(&cluster, |_, worker| worker != IDLE), []);
        let revoked = runs_to_revoke(&cluster, |_, _| true);
        assert_eq!(revoked, [(BUSY, RunId(5)), (BUSY, RunId(4))]);
        for (worker, run) in revoked {
            cluster.revoke(worker, run);
        }
        assert_eq!(runs_to_revoke(&cluster, |_, _| true), []);
    }
}

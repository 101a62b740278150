//! What a job is doing now, and what holds it up.

use std::collections::BTreeSet;

use overhand_protocol::overview::{Awaited, JobView, Wait};

use super::Job;
use crate::core::cluster::Cluster;
use crate::core::graph::State;
use crate::limits::MAX_LISTED;

/// Such as `a, b and 3 more`.
fn in_words(names: impl Iterator<Item = String>) -> String {
    let mut names = Vec::from_iter(names);
    let more = names.split_off(names.len().min(4)).len();
    names.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
}

impl Job {
    /// The job as `status` shows it.
    pub fn view(&self, cluster: &Cluster) -> JobView {
        let mut view = JobView::new(self.status(), self.user.clone(), self.submitted);
        view.seconds = (cluster.wall_clock() - self.submitted).max(0.0);
        (view.rows_read, view.rows_written) = self.progress.rows();
        view.notes.clone_from(&self.notes);
        let members = || self.members.all().filter_map(|id| cluster.worker(id));
        let running = members().flat_map(|worker| worker.runs_on_threads());
        view.running_tasks = running.filter(|run| run.job == self.id).count() as u64;
        let waits = members().flat_map(|worker| worker.waits_of(Some(self.id)));
        view.waiting_for.extend(waits.take(MAX_LISTED));
        if view.running_tasks == 0 {
            let lack = self.lack_of_workers(cluster);
            view.waiting_for.extend(lack.map(|message| Wait::new(Awaited::Workers, message)));
        }
        view
    }

    /// Why none of the job's tasks has a thread, if any wants one.
    fn lack_of_workers(&self, cluster: &Cluster) -> Option<String> {
        if !self.has_active_tasks() {
            return None;
        }
        if self.members.is_waiting() {
            return Some(format!(
                "{} of {} have joined",
                cluster.workers().len(),
                self.members.wanted()
            ));
        }
        if self.members.all().next().is_none() {
            return Some("the job has lost all its workers".to_owned());
        }
        if !self.members.has_started() {
            let unready = self.members.all().filter(|id| !self.members.is_ready(*id));
            let names = in_words(unready.map(|id| cluster.name(id).to_owned()));
            return Some(format!("the job's files and links are still being checked on {names}"));
        }
        let queued = self.graph.iter().find(|(_, task)| matches!(task.state, State::Queued { .. }));
        if let Some(kind) = queued.map(|(_, task)| &self.kinds[task.kind].kind)
            && !self.staying_members(cluster).any(|member| member.supports(kind))
        {
            return Some(format!(
                "none can run {:?} with the resources {:?}",
                kind.function, kind.resources
            ));
        }
        let members = self.members.ready().filter_map(|id| cluster.worker(id));
        let running = members.flat_map(|worker| worker.runs_on_threads());
        let rivals = BTreeSet::from_iter(running.map(|run| run.job.of_whole_job()));
        let names = in_words(rivals.iter().map(|job| format!("job {job}")));
        (!rivals.is_empty()).then(|| format!("their threads are taken by {names}"))
    }
}

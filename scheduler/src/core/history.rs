//! The recent past, as `status`, `wait` and the dashboard show it.

use std::collections::VecDeque;

use overhand_protocol::overview::{JobView, Span};

use super::record::Record;
use crate::limits::{JOB_HISTORY, LISTED_JOBS, TIMELINE_SPANS};

/// The latest jobs and runs that have ended, each from the oldest.
#[derive(Default)]
pub struct History {
    jobs: VecDeque<Record>,
    runs: VecDeque<Span>,
}

impl History {
    /// Adds a job, or brings it up to date.
    pub fn put_job(&mut self, record: Record) {
        let record = Record { unfinished: None, ..record };
        let id = record.view.status.id;
        if let Some(known) = self.jobs.iter_mut().rfind(|known| known.view.status.id == id) {
            *known = record;
            return;
        }
        if self.jobs.len() == JOB_HISTORY {
            self.jobs.pop_front();
        }
        self.jobs.push_back(record);
    }

    pub fn add_run(&mut self, span: Span) {
        if self.runs.len() == TIMELINE_SPANS {
            self.runs.pop_front();
        }
        self.runs.push_back(span);
    }

    /// The latest job that passes a test.
    pub fn find(&self, test: impl Fn(&Record) -> bool) -> Option<&Record> {
        self.jobs.iter().rfind(|record| test(record))
    }

    /// The jobs that are recent enough to be listed.
    pub fn listed_jobs(&self) -> impl Iterator<Item = JobView> {
        let unlisted = self.jobs.len().saturating_sub(LISTED_JOBS);
        self.jobs.iter().skip(unlisted).map(|record| record.view.clone())
    }

    pub fn runs(&self) -> impl Iterator<Item = Span> {
        self.runs.iter().cloned()
    }
}

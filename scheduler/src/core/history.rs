//! The recent past, as `status` and the dashboard show it.

use std::collections::VecDeque;

use overhand_protocol::JobStatus;
use overhand_protocol::overview::Span;

use crate::limits::{JOB_HISTORY, TIMELINE_SPANS};

/// The latest jobs and runs that have ended, each from the oldest.
#[derive(Default)]
pub struct History {
    jobs: VecDeque<JobStatus>,
    runs: VecDeque<Span>,
}

impl History {
    pub fn add_job(&mut self, status: JobStatus) {
        if self.jobs.len() == JOB_HISTORY {
            self.jobs.pop_front();
        }
        self.jobs.push_back(status);
    }

    pub fn add_run(&mut self, span: Span) {
        if self.runs.len() == TIMELINE_SPANS {
            self.runs.pop_front();
        }
        self.runs.push_back(span);
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobStatus> {
        self.jobs.iter().cloned()
    }

    pub fn runs(&self) -> impl Iterator<Item = Span> {
        self.runs.iter().cloned()
    }
}

//! A job's plan, and how sure it is.
//!
//! Two kinds of plan rest on a guess that only their run can prove: a draft, that all text is like its
//! samples, and a bucketed merge, that rows lie where their files say. If the guess is wrong, the job
//! runs again without it.

use std::path::Path;

use overhand_protocol::Failure;
use overhand_table::{
    MergeEstimate, Pending, Planned, Query, Staging, Work, digest, for_samples, with_listings,
};
use serde::{Deserialize, Serialize};

use crate::hot_key::key_in_words;
use crate::request::{table_failure, to_json};

/// All that a job's next review needs to know of the earlier ones.
#[derive(Serialize, Deserialize)]
pub struct Course {
    pub(crate) pending: Pending,
    pub(crate) plan: Plan,
    /// Set with the final plan.
    pub(crate) bad_rows: u64,
    pub(crate) parts_resumed: u32,
    /// How often a round has ended, and left parts missing or damaged.
    pub(crate) repairs: u32,
    /// How many stages there are up to that of the latest round.
    pub(crate) stages_begun: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Plan {
    /// From samples of large text.
    Draft(Box<Planned>),
    /// There is none until the workers have read that text.
    AfterScan,
    Final(Box<Planned>),
}

impl Course {
    /// Finds the files, and plans as far as can be done without reading large text. It waits for the disk.
    pub fn new(work: &Work) -> overhand_table::Result<Self> {
        with_listings(|| Self::plan(work))
    }

    fn plan(work: &Work) -> overhand_table::Result<Self> {
        let pending = Pending::new(work.clone())?;
        let plan = if pending.needs_workers() {
            pending.draft().map_or(Plan::AfterScan, |draft| Plan::Draft(Box::new(draft)))
        } else {
            Plan::Final(Box::new(pending.plan(None)?))
        };
        Ok(Self { pending, plan, bad_rows: 0, parts_resumed: 0, repairs: 0, stages_begun: 1 })
    }

    pub(crate) fn planned(&self) -> Option<&Planned> {
        match &self.plan {
            Plan::Draft(planned) | Plan::Final(planned) => Some(planned),
            Plan::AfterScan => None,
        }
    }

    /// The input files.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.pending.paths()
    }

    /// Equal for runs of one release that do the same `work`, with absolute paths, on unchanged files.
    pub fn fingerprint(&self, work: &Work) -> Result<String, Failure> {
        let plan =
            self.planned().map(|planned| planned.plan.id()).transpose().map_err(table_failure)?;
        Ok(format!("{:016x}", digest(&(to_json(work)?, self.pending.digest(), plan))))
    }

    /// Has the plan write to an output's hidden folder.
    pub fn write_to(&mut self, staging: &Staging) -> overhand_table::Result<()> {
        if let Plan::Draft(planned) | Plan::Final(planned) = &mut self.plan {
            planned.plan.write_to(staging)?;
            self.bad_rows = planned.plan.bad_rows();
        }
        Ok(())
    }

    /// Reads a sample of a merge's keys, and gives a warning if the merge would blow up. Any fault in
    /// the files is left for the job to name.
    pub fn warning(&self, query: &Query) -> Option<String> {
        let planned = self.planned()?;
        blow_up_warning(query, planned, &planned.estimate_merge(&for_samples()).ok()??)
    }
}

pub fn blow_up_warning(
    query: &Query,
    planned: &Planned,
    estimate: &MergeEstimate,
) -> Option<String> {
    let Query::Merge(_, options) = query else { return None };
    let columns = Vec::from_iter(options.on.iter().map(|(left, _)| format!("{left:?}"))).join(", ");
    let [left, right] = planned.rows.map(in_words);
    estimate.blows_up.then(|| {
        format!(
            "the merge would give about {} rows from {left} and {right}, because the key {columns} repeats on both sides, most of all as {}; check the key, or set --max-rows",
            in_words(estimate.rows),
            key_in_words(&estimate.top_key)
        )
    })
}

/// A rough count, such as `72 billion`.
pub fn in_words(count: u64) -> String {
    let scales = [(1e12, "trillion"), (1e9, "billion"), (1e6, "million")];
    match scales.into_iter().find(|(scale, _)| count as f64 >= *scale) {
        Some((scale, name)) if count as f64 >= 10.0 * scale => {
            format!("{:.0} {name}", count as f64 / scale)
        }
        Some((scale, name)) => format!("{:.1} {name}", count as f64 / scale),
        None => count.to_string(),
    }
}

//! A job whose plan waits for the workers to read its text.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::TablePlan;
use super::planner::Planned;
use super::query::Query;
use super::stage::StageSource;
use super::work::Work;
use crate::input::{ScanTask, UnreadInput};
use crate::keys::Keys;
use crate::operator::Operator;
use crate::partitioner::Partitioner;
use crate::{Result, Staging, TableSchema};

/// A query whose files have been found.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub struct Pending {
    work: Work,
    inputs: Vec<UnreadInput>,
}

impl Pending {
    /// Finds the files, and reads a sample of any large text.
    pub fn new(work: Work) -> Result<Self> {
        work.check()?;
        let inputs = work.tables().into_iter().map(|(table, keys)| UnreadInput::find(table, keys));
        Ok(Self { inputs: inputs.collect::<Result<_>>()?, work })
    }

    /// The input files.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.inputs.iter().flat_map(UnreadInput::paths)
    }

    /// Tells its files from others. It changes with any that is left to the workers.
    pub fn digest(&self) -> u64 {
        crate::hash::digest(&Vec::from_iter(self.inputs.iter().map(UnreadInput::digest)))
    }

    /// Whether there is text that the client should not read itself.
    pub fn needs_workers(&self) -> bool {
        self.inputs.iter().any(UnreadInput::needs_workers)
    }

    /// A plan from the samples, which may be run in the hope that the [real one](Self::plan) will
    /// [give the same parts](TablePlan::id). Its counts of rows are estimates. A sort, a
    /// broadcast and a shuffle with more wishes have none, since their parts depend on exact counts.
    pub fn draft(&self) -> Option<Planned> {
        if matches!(self.work.query, Query::Sort(..))
            || !self.work.is_plain()
            || !self.inputs.iter().all(UnreadInput::has_draft)
        {
            return None;
        }
        // What a sample gives to warn of, or to refuse, is for the real plan to say.
        tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
            let inputs = self.inputs.iter().map(|input| input.draft(self.work.format));
            let draft = self.work.plan_inputs(inputs.collect::<Result<_>>().ok()?);
            draft.ok().filter(|draft| draft.plan.broadcast_side().is_none())
        })
    }

    /// The tasks that scan the text of which a folder has no findings yet.
    pub fn scans(&self, findings: &Path) -> Vec<ScanTask> {
        self.inputs.iter().flat_map(|input| input.scans(findings)).collect()
    }

    /// The plan that fits every value. It reads the text of which a folder has no findings.
    pub fn plan(&self, findings: Option<&Path>) -> Result<Planned> {
        let inputs = self.inputs.iter().map(|input| input.plan(self.work.format, findings));
        self.work.plan_inputs(inputs.collect::<Result<_>>()?)
    }
}

impl TablePlan {
    /// The plan of a job that only scans. It tells the workers of the output's folder, and no more.
    #[doc(hidden)]
    pub fn for_scans(staging: &Staging) -> Result<Self> {
        let nothing = super::StageInput {
            source: StageSource::Held(TableSchema::new(arrow_schema::Schema::empty())),
            pieces: Vec::new(),
        };
        let keys = Keys::new(Default::default());
        let sides = vec![(nothing, Vec::new())];
        let mut plan = Planned::new(sides, keys, Partitioner::Hash, 1, Operator::Concatenate).plan;
        plan.write_to(staging)?;
        Ok(plan)
    }

    /// Does one of that job's tasks.
    #[doc(hidden)]
    pub fn scan(&self, task: &ScanTask, is_cancelled: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        task.run(self.files_output()?.attempts(), is_cancelled)
    }
}

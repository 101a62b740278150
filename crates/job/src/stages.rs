//! How far a job has come through its stages, by the receipts in its hidden folder.

use overhand_table::{Error, Finished, Planned, Result, Staging, WrittenFile};

/// The first stage that is not complete, or else the last.
pub struct Progress {
    /// That stage, unless it is the job's first.
    pub later: Option<Planned>,
    /// Of each stage up to that one.
    pub finished: Vec<Finished>,
    /// Those that the last complete stage has left, in order.
    pub files: Vec<WrittenFile>,
    pub is_complete: bool,
}

/// Whether every part of a plan is on disk, and all of its rows are counted.
pub fn is_complete(planned: &Planned, finished: &Finished) -> bool {
    finished.parts.keys().copied().eq(0..planned.plan.partitions())
        && (planned.plan.broadcast_side().is_none() || finished.tally.is_some())
}

impl Progress {
    /// Starts from what has been `finished` of the `first` stage. Fails if a stage has lost rows.
    pub fn find(first: &Planned, mut finished: Finished, staging: &Staging) -> Result<Self> {
        let mut progress =
            Self { later: None, finished: Vec::new(), files: Vec::new(), is_complete: false };
        loop {
            let stage = progress.later.as_ref().unwrap_or(first);
            if !is_complete(stage, &finished) {
                progress.finished.push(finished);
                return Ok(progress);
            }
            let (due, found) = (stage.rows, finished.counts().rows);
            if found != due {
                return Err(Error::internal(format!(
                    "the inputs have {due:?} rows, but {found:?} reached the parts"
                )));
            }
            progress.files = stage.plan.files_after(std::mem::take(&mut progress.files), &finished);
            progress.finished.push(finished);
            let Some(next) = stage.plan.next_stage(&progress.files, staging)? else {
                return Ok(Self { is_complete: true, ..progress });
            };
            finished = staging.finished(next.plan.id()?, next.plan.level());
            progress.later = Some(next);
        }
    }

    /// What has been done of that stage.
    pub fn present(&self) -> &Finished {
        &self.finished[self.finished.len() - 1]
    }

    /// The rows in files that the present stage has written, or will leave as they are.
    pub fn rows_written(&self) -> u64 {
        let earlier: u64 = self.files.iter().map(|file| file.rows).sum();
        match &self.later {
            _ if self.is_complete => earlier,
            Some(later) => earlier.saturating_sub(later.rows[0]) + self.present().rows(),
            None => self.present().rows(),
        }
    }
}

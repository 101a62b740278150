//! The review of a job between its rounds: what has been written, and what is to be done next.
//!
//! A review decides by the hidden folder, and by nothing that a crash could lose. So it can be repeated
//! at any time, on any worker, and going on after a crash is no special case.

use overhand_comm::{decode, encode};
use overhand_process::capture_log;
use overhand_protocol::overview::Note;
use overhand_protocol::table_job::{Occasion, Review, Verdict};
use overhand_protocol::{Failure, JobSpec, code};
use overhand_table::{
    ClusterSize, ErrorKind, Finished, Planned, Staging, TablePlan, count_folders, with_listings,
};

use crate::course::{Course, Plan};
use crate::request::{Committed, Request, from_json, table_failure, to_json};
use crate::stages::{Progress, is_complete};
use crate::{HotKey, graph};

type Result<T> = std::result::Result<T, Failure>;

/// A disk that has lost parts this often will go on losing them.
const MAX_REPAIRS: u32 = 3;

/// Reviews a job, and gives what its user should hear of that. It waits for the disk. The output appears
/// only if `may_publish` agrees.
pub fn review(order: &Review, may_publish: &dyn Fn() -> bool) -> (Verdict, Vec<Note>) {
    let judge = || {
        let request: Request = from_json(&order.request)?;
        if let Occasion::End { keeps_parts } = order.occasion {
            return Ok(clear(&request, keeps_parts));
        }
        let Request { work, place, .. } = &request;
        match (
            Staging::take_over(place, work.format, work.compression, order.fence),
            &order.occasion,
        ) {
            (Ok(staging), _) => Reviewer::new(order, request, staging, may_publish)?.verdict(),
            // The fault may be this worker's alone, and says nothing against the parts.
            (Err(_), Occasion::RoundFailed(failure)) => {
                Ok(Verdict::Failed { failure: failure.clone(), keeps_parts: true })
            }
            (Err(error), _) => {
                Ok(Verdict::Failed { failure: table_failure(error), keeps_parts: true })
            }
        }
    };
    let (verdict, lines) = capture_log(|| with_listings(judge));
    let notes = lines
        .into_iter()
        .map(|(level, text)| Note { is_warning: level < tracing::Level::INFO, text });
    let failed = |failure: Failure| Verdict::Failed {
        keeps_parts: failure.spares_finished_parts(),
        failure,
    };
    (verdict.unwrap_or_else(failed), notes.collect())
}

fn clear(request: &Request, keeps_parts: bool) -> Verdict {
    let place = &request.place;
    if !keeps_parts {
        place.discard();
    }
    let are_kept = keeps_parts && place.release();
    Verdict::Cleared { kept_in: are_kept.then(|| place.folder.display().to_string()) }
}

/// Whether a draft may have failed only because its samples did not show everything.
fn may_be_a_wrong_guess(failure: &Failure) -> bool {
    let kinds = [ErrorKind::InputDamaged, ErrorKind::Schema, ErrorKind::Key];
    kinds.iter().any(|kind| failure.code == kind.code())
}

/// If a job has run out of room, says which key has taken it.
fn with_hot_key(mut failure: Failure, planned: Option<&Planned>) -> Failure {
    if failure.code == code::NO_ROOM
        && let Some(key) = planned.and_then(HotKey::sample)
    {
        failure.message = format!("{}; {key}", failure.message);
    }
    failure
}

struct Reviewer<'a> {
    order: &'a Review,
    request: Request,
    may_publish: &'a dyn Fn() -> bool,
    staging: Staging,
    course: Course,
    /// The scheduler's copy of the course is out of date.
    has_changed: bool,
}

impl<'a> Reviewer<'a> {
    fn new(
        order: &'a Review,
        request: Request,
        staging: Staging,
        may_publish: &'a dyn Fn() -> bool,
    ) -> Result<Self> {
        let course = match &order.plan {
            Some(encoded) => decode(encoded)?,
            None => {
                let mut course = Course::new(&request.work).map_err(table_failure)?;
                course.write_to(&staging).map_err(table_failure)?;
                course
            }
        };
        Ok(Self { order, request, may_publish, staging, course, has_changed: order.plan.is_none() })
    }

    fn verdict(mut self) -> Result<Verdict> {
        // Whether the plan that the job has now has just been run to its end.
        let mut has_run = matches!(self.order.occasion, Occasion::RoundDone);
        let mut draft_has_run = false;
        if let Occasion::RoundFailed(failure) = &self.order.occasion {
            self.give_up_guess(failure)?;
        }
        if let Plan::Draft(draft) = &self.course.plan {
            let finished = self.finished(draft)?;
            // Parts of another plan are those of an earlier run that has found the draft wrong.
            let is_settled = has_run
                || is_complete(draft, &finished)
                || self.staging.has_other_parts_than(&finished);
            if !is_settled && !self.scans().is_empty() {
                let progress = Progress {
                    later: None,
                    finished: vec![finished],
                    files: Vec::new(),
                    is_complete: false,
                };
                return self.round(progress);
            }
            draft_has_run = std::mem::take(&mut has_run);
            self.set_plan(Plan::AfterScan);
        }
        if let Plan::AfterScan = self.course.plan {
            let scans = self.scans();
            // What a scan has left without findings has a fault, which the planner will name or get past.
            if !std::mem::take(&mut has_run) && !scans.is_empty() {
                let plan = TablePlan::for_scans(&self.staging).map_err(table_failure)?;
                let plan_of_job = self.changed_course()?;
                let spec = self.with_settings(graph::scans(&plan, scans)?);
                return Ok(Verdict::Round { spec, plan: plan_of_job, rows_written: 0 });
            }
            self.plan_by_findings()?;
        }
        self.choose_seed()?;
        self.write_or_commit(has_run, draft_has_run)
    }

    /// A seed that was not given stays in the hidden folder, so that the same command can go on.
    fn choose_seed(&mut self) -> Result<()> {
        if let Plan::Final(planned) = &mut self.course.plan
            && let Some(seed) = planned.plan.choose_seed(&self.staging).map_err(table_failure)?
        {
            tracing::info!("the seed is {seed}; --seed {seed} repeats this order");
            self.has_changed = true;
        }
        Ok(())
    }

    /// Fails unless a round's failure may be that of a guess.
    fn give_up_guess(&mut self, failure: &Failure) -> Result<()> {
        match &self.course.plan {
            Plan::Draft(_) if may_be_a_wrong_guess(failure) => {
                tracing::info!(
                    "the text is not all like its samples, so the workers scan it first"
                );
                self.set_plan(Plan::AfterScan);
            }
            // Only an exchange can spread a hot key.
            Plan::Final(planned) if planned.plan.is_bucketed() && failure.code == code::NO_ROOM => {
                self.ignore_buckets()?;
            }
            _ => return Err(with_hot_key(failure.clone(), self.course.planned())),
        }
        Ok(())
    }

    fn set_plan(&mut self, plan: Plan) {
        self.course.plan = plan;
        self.has_changed = true;
    }

    fn scans(&self) -> Vec<overhand_table::ScanTask> {
        self.course.pending.scans(&self.staging.attempts())
    }

    fn plan_by_findings(&mut self) -> Result<()> {
        let planned =
            self.course.pending.plan(Some(&self.staging.attempts())).map_err(table_failure)?;
        self.set_plan(Plan::Final(Box::new(planned)));
        self.course.write_to(&self.staging).map_err(table_failure)
    }

    fn ignore_buckets(&mut self) -> Result<()> {
        tracing::info!(
            "the inputs' buckets cannot be joined as they lie, so the job runs again with an exchange"
        );
        if let Plan::Final(planned) = &mut self.course.plan {
            planned.plan.ignore_buckets();
        }
        self.has_changed = true;
        self.course.write_to(&self.staging).map_err(table_failure)
    }

    fn planned(&self) -> Result<&Planned> {
        self.course.planned().ok_or_else(|| Failure::new(code::INTERNAL, "the job has no plan"))
    }

    fn finished(&self, planned: &Planned) -> Result<Finished> {
        Ok(self.staging.finished(planned.plan.id().map_err(table_failure)?, 0))
    }

    /// Goes on with the final plan.
    fn write_or_commit(mut self, has_run: bool, draft_has_run: bool) -> Result<Verdict> {
        let planned = self.planned()?;
        let finished = self.finished(planned)?;
        let is_complete = is_complete(planned, &finished);
        let has_every_row = finished.counts().rows == planned.rows;
        // Parts of another plan are those of an earlier run that has found the buckets wrong.
        if planned.plan.is_bucketed()
            && (is_complete && !has_every_row || self.staging.has_other_parts_than(&finished))
        {
            self.ignore_buckets()?;
            return self.write_or_commit(false, false);
        }
        if self.staging.has_appeared() {
            return self.report_again();
        }
        let progress = Progress::find(planned, finished, &self.staging).map_err(table_failure)?;
        if progress.is_complete {
            return self.commit(&progress);
        }
        if has_run && progress.finished.len() == self.course.stages_begun {
            self.allow_repair(progress.present())?;
        } else if draft_has_run {
            tracing::info!("the text is not all like its samples, so the job runs again");
        } else if self.has_changed
            && let Some(warning) = self.course.warning(&self.request.work.query)
        {
            tracing::warn!("{warning}");
        }
        self.round(progress)
    }

    /// An earlier review has made the output appear, and was stopped before it could say so.
    fn report_again(&self) -> Result<Verdict> {
        let plan_id = self.planned()?.plan.id().map_err(table_failure)?;
        let Some(report) = self.staging.report(plan_id) else {
            let target = self.staging.target();
            let what = format!(
                "{} holds an earlier run's result, which has been changed or is of other inputs; remove it",
                target.display()
            );
            return Err(
                Failure::new(ErrorKind::OutputExists.code(), what).at(Some(target.to_owned()))
            );
        };
        let mut committed: Committed = from_json(&report)?;
        if matches!(self.order.occasion, Occasion::Start) {
            committed.parts_resumed = committed.parts;
            tracing::info!("resuming: {0} of {0} parts are finished already", committed.parts);
        }
        Ok(Verdict::Committed(to_json(&committed)?))
    }

    fn allow_repair(&mut self, finished: &Finished) -> Result<()> {
        self.course.repairs += 1;
        self.has_changed = true;
        if self.course.repairs <= MAX_REPAIRS {
            return Ok(());
        }
        let fault =
            finished.damaged.values().next().map_or("their receipts are missing", String::as_str);
        let what = format!("parts do not stay on the disk as they were written: {fault}");
        Err(Failure::new(ErrorKind::Output.code(), what).at(Some(self.staging.attempts())))
    }

    /// Says so if the job goes on from parts that it has not just written.
    fn note_resumed(&mut self, progress: &Progress) -> Result<()> {
        let done: usize = progress.finished.iter().map(|stage| stage.parts.len()).sum();
        if matches!(self.order.occasion, Occasion::Start) && done > 0 {
            let present = progress.later.as_ref().map_or(self.planned(), Ok)?.plan.partitions();
            let all = done - progress.present().parts.len() + present as usize;
            tracing::info!("resuming: {done} of {all} parts are finished already");
            self.course.parts_resumed = progress.present().files().count() as u32;
            self.has_changed = true;
        }
        Ok(())
    }

    fn changed_course(&self) -> Result<Option<bytes::Bytes>> {
        Ok(self.has_changed.then(|| encode(&self.course)).transpose()?)
    }

    fn with_settings(&self, spec: JobSpec) -> JobSpec {
        JobSpec {
            patience: Some(self.order.patience),
            io_timeout: Some(self.order.io_timeout),
            required_lanes: self.request.required_lanes.clone(),
            keep_shards: self.request.keep_shards,
            ..spec
        }
    }

    /// The round that writes the parts that are not finished.
    fn round(mut self, mut progress: Progress) -> Result<Verdict> {
        self.note_resumed(&progress)?;
        self.has_changed |= self.course.stages_begun != progress.finished.len();
        self.course.stages_begun = progress.finished.len();
        let rows_written = progress.rows_written();
        let mut later = progress.later.take();
        let finished = progress.present();
        if let Some(fault) = finished.damaged.values().next() {
            let others = match finished.damaged.len() - 1 {
                0 => String::new(),
                more => format!(", and so are {more} more"),
            };
            tracing::warn!("{fault}, so that part is written again{others}");
        }
        self.staging.remove_all_but(&progress.finished);
        // Before the plan is fitted to this cluster, which the next round may not have.
        let plan = self.changed_course()?;
        let (Plan::Draft(planned) | Plan::Final(planned)) = &mut self.course.plan else {
            return Err(Failure::new(code::INTERNAL, "the job has no plan"));
        };
        let planned = later.as_mut().unwrap_or(planned);
        planned.plan.engine = self.request.engine;
        if planned.wants_bins() {
            let Review { workers, threads, memory_bytes, .. } = *self.order;
            planned.fit_to(ClusterSize { workers, threads, memory_bytes });
        }
        let spec = graph::parts(planned, finished)?;
        Ok(Verdict::Round { spec: self.with_settings(spec), plan, rows_written })
    }

    fn commit(mut self, progress: &Progress) -> Result<Verdict> {
        self.note_resumed(progress)?;
        let (files, rows) = (&progress.files, progress.rows_written());
        if let Some(most) = self.order.max_rows.filter(|most| rows > *most) {
            return Err(Failure::too_many_rows(most));
        }
        let first = self.planned()?;
        let last = &progress.later.as_ref().unwrap_or(first).plan;
        let work = &self.request.work;
        let is_lake = !work.arrangement.partition_by.is_empty();
        let folders = is_lake.then(|| count_folders(files)).transpose().map_err(table_failure)?;
        if let misfits @ 1.. = last.misfits(files) {
            tracing::warn!(
                "{misfits} of {} files are more than 15% from --file-size, which is too small beside a row, a key's rows or a footer",
                files.len()
            );
        }
        let counts = progress.finished[0].counts();
        let largest_part_rows = files.iter().map(|file| file.rows).max().unwrap_or(0);
        let has_whole_keys = !work.arrangement.distinct && !is_lake;
        let committed = to_json(&Committed {
            output: self.staging.target().to_owned(),
            rows,
            parts: files.len() as u32,
            parts_resumed: self.course.parts_resumed,
            largest_part_rows,
            counts,
            bad_rows: self.course.bad_rows,
            input_bytes: first.bytes[0].saturating_add(first.bytes[1]),
            hot_key: has_whole_keys
                .then(|| HotKey::of_parts(first, rows, largest_part_rows))
                .flatten(),
            engine: self.request.engine,
            folders,
            seed: last.seed(),
            duplicates_dropped: work
                .arrangement
                .distinct
                .then(|| counts.rows[0].saturating_sub(rows)),
        })?;
        let output = last.files_output().map_err(table_failure)?;
        Ok(match output.publish(&self.staging, files, &committed, self.may_publish) {
            Ok(()) => Verdict::Committed(committed),
            Err(error) => Verdict::Failed { failure: table_failure(error), keeps_parts: true },
        })
    }
}

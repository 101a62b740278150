//! The stages that read what earlier ones have written: the second of a `--distinct`, and recuts.
//!
//! Each follows from the first plan and the files so far, so it is planned again whenever it is needed.

use super::TablePlan;
use super::planner::Planned;
use super::stage::Stage;
use crate::keys::KeyColumns;
use crate::limits::{MAX_RECUT_STAGES, SAMPLES_PER_PARTITION};
use crate::output::{Finished, WrittenFile, in_series, is_misfit, recuts};
use crate::partitioner::{Partitioner, RangePartitioner, Stretch};
use crate::{Format, Input, Result, Staging};

impl Stage {
    /// The plan for a second stage, now that it has its input.
    pub(super) fn reading(&self, input: Input) -> Result<Planned> {
        let side = self.side(0)?;
        let rows = input.rows();
        let sides = vec![(input.into(), side.key_columns.clone())];
        let Stage { keys, partitioner, partitions, operator, .. } = self;
        let mut planned =
            Planned::new(sides, keys.clone(), partitioner.clone(), *partitions, operator.clone());
        let stage = &mut planned.plan.stage;
        // So few rows that chance would make uneven parts, and that a sample has them all.
        if matches!(partitioner, Partitioner::Random(_))
            && rows < 2 * SAMPLES_PER_PARTITION * u64::from(*partitions)
        {
            stage.partitioner = Partitioner::Range(RangePartitioner::new(rows, *partitions));
        }
        stage.layout = self.layout.clone();
        stage.sort_by = self.sort_by.clone();
        stage.sides[0].added = side.added.clone();
        stage.sides[0].widened = side.widened.clone();
        Ok(planned)
    }
}

impl TablePlan {
    /// The result's files once this stage has `finished`, given those before it.
    #[doc(hidden)]
    pub fn files_after(
        &self,
        mut before: Vec<WrittenFile>,
        finished: &Finished,
    ) -> Vec<WrittenFile> {
        if self.recut_of(0).is_none() {
            return in_series(finished.files().cloned().collect());
        }
        for (partition, part) in finished.parts.iter().rev() {
            if let Some(recut) = self.recut_of(*partition) {
                before.splice(recut.files.clone(), part.files.iter().cloned());
            }
        }
        before
    }

    /// The stage that comes after this one, which has left these `files`.
    #[doc(hidden)]
    pub fn next_stage(&self, files: &[WrittenFile], staging: &Staging) -> Result<Option<Planned>> {
        let next = match &self.second {
            Some(second) => {
                let names = files.iter().map(|file| &*file.attempt);
                let schema = second.side(0)?.source.schema();
                Some(second.reading(Input::of_parts(
                    &staging.attempts(),
                    names,
                    Format::Arrow,
                    schema,
                )?)?)
            }
            None => self.recut(files, staging)?,
        };
        let Some(mut next) = next else { return Ok(None) };
        next.plan.after = Some((self.id()?, self.level() + 1));
        next.plan.stage.seed = self.stage.seed;
        match next.plan.recut_of(0) {
            Some(_) => next.plan.write_like(self)?,
            None => next.plan.set_sink(staging)?,
        }
        Ok(Some(next))
    }

    fn recut(&self, files: &[WrittenFile], staging: &Staging) -> Result<Option<Planned>> {
        let layout = &self.stage.layout;
        let Some(file_bytes) = layout.options.file_bytes else { return Ok(None) };
        let recuts = recuts(files, file_bytes);
        if recuts.is_empty() || self.level() >= MAX_RECUT_STAGES {
            return Ok(None);
        }
        let names = recuts.iter().flat_map(|recut| &files[recut.files.clone()]);
        let output = self.files_output()?;
        let mut input = Input::of_parts(
            &staging.attempts(),
            names.map(|file| &*file.attempt),
            output.format,
            output.schema(),
        )?;
        let mut unbroken = None;
        if let Some(KeyColumns { keys, .. }) = &layout.unbroken {
            let names = Vec::from_iter(keys.fields().map(|(field, _)| field.name().clone()));
            input.source.add_members(&names)?;
            unbroken =
                Some(KeyColumns::of(&input.source.schema, &input.source.schema.keys(&names)?));
        }
        let (mut files_so_far, mut start) = (0, 0);
        let mut stretches = Vec::new();
        for recut in recuts {
            files_so_far += recut.files.len();
            let end = input.pieces.partition_point(|piece| piece.file < files_so_far);
            stretches.push(Stretch { pieces: start..end, recut: Some(recut) });
            start = end;
        }
        let mut planned = Planned::in_order(input, stretches);
        let own = &mut planned.plan.stage.layout;
        (own.options, own.folders, own.unbroken) =
            (layout.options, layout.folders.clone(), unbroken);
        Ok(Some(planned))
    }

    /// How many of a result's files are further from the size than was promised.
    #[doc(hidden)]
    pub fn misfits(&self, files: &[WrittenFile]) -> usize {
        let Some(file_bytes) = self.stage.layout.options.file_bytes else { return 0 };
        (0..files.len()).filter(|place| is_misfit(files, *place, file_bytes)).count()
    }
}

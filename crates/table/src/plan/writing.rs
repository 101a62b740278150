//! Gives a plan its sink of files.

use std::path::Path;

use super::TablePlan;
use super::added::Added;
use super::stage::{Stage, StageSink, StageSource};
use crate::error::malformed;
use crate::operator::Operator;
use crate::output::{Description, KeyDescription, PartitionSetup, PartitionWriter, SortedBy};
use crate::partitioner::Partitioner;
use crate::piece::total_rows;
use crate::{Block, OutputPlan, Piece, Result, Source, Staging, hash, storage};

impl Stage {
    /// What its parts say of themselves.
    fn description(&self) -> Result<Description> {
        let is_sorted = self.operator.sorts_by_keys();
        let bucket_keys = self.side(0)?.added.iter().find_map(|added| match added {
            Added::Bucket(keys, _) => Some(&keys.keys),
            _ => None,
        });
        let (keys, is_hashed) = match self.partitioner {
            Partitioner::Hash | Partitioner::Bucketed => {
                (Some(&self.keys), !self.layout.is_one_series)
            }
            Partitioner::Range(_) if !is_sorted => (None, false),
            Partitioner::Range(_) | Partitioner::Broadcast { .. } => (Some(&self.keys), false),
            Partitioner::Folders => (bucket_keys, bucket_keys.is_some()),
            Partitioner::Random(_) | Partitioner::WholeRow | Partitioner::InOrder(_) => {
                (None, false)
            }
        };
        let keys = keys.into_iter().flat_map(|keys| keys.fields());
        let keys = keys
            .map(|(field, descending)| KeyDescription::new(field, is_sorted.then_some(descending)));
        Ok(Description {
            kind: self.operator.command(),
            keys: keys.collect(),
            hash: is_hashed.then_some(hash::NAME),
            seed: self.seed,
            folders: self
                .layout
                .folders
                .iter()
                .flat_map(|folders| folders.columns.clone())
                .collect(),
        })
    }

    /// The order of each file's rows, as far as its own columns show it.
    fn sorted_by(&self) -> Vec<SortedBy> {
        let in_files = |column: usize| match &self.layout.kept {
            Some(kept) => kept.binary_search(&column).ok(),
            None => Some(column),
        };
        let keys = self.sort_by.iter();
        keys.map_while(|&(column, descending)| {
            Some(SortedBy { column: in_files(column)?, descending })
        })
        .collect()
    }

    fn output(&self, staging: &Staging, id: (u64, u32)) -> Result<OutputPlan> {
        let content = (self.result_schema()?, self.sorted_by());
        OutputPlan::new(staging, id, self.partitions, content, &self.description()?, &self.layout)
    }
}

impl TablePlan {
    /// Has the result written to a folder.
    pub fn write_to(&mut self, staging: &Staging) -> Result<()> {
        let stage = &self.stage;
        if stage.files().any(|source| source.bad_rows().is_some()) {
            let save = |out: &mut dyn std::io::Write| {
                stage.files().try_for_each(|source| source.save_bad_rows(out))
            };
            staging.save_bad_rows(self.paths(), save)?;
        }
        for side in &mut self.stage.sides {
            if let StageSource::Files(source) = &mut side.source {
                source.save_findings_in(staging.attempts());
            }
        }
        self.set_sink(staging)?;
        match &self.second {
            Some(second) => second.output(staging, (0, 0))?.check_lake(),
            None => self.files_output()?.check_lake(),
        }
    }

    pub(super) fn set_sink(&mut self, staging: &Staging) -> Result<()> {
        let output = self.stage.output(staging, (self.id()?, self.level()))?;
        self.stage.sink = StageSink::Files(Box::new(output));
        Ok(())
    }

    /// Has a recut write files like those of the stage before it.
    pub(super) fn write_like(&mut self, earlier: &Self) -> Result<()> {
        let output = earlier.files_output()?.for_recut(self.level(), &self.stage.layout);
        self.stage.sink = StageSink::Files(Box::new(output));
        Ok(())
    }

    /// The seed of a random order.
    #[doc(hidden)]
    pub fn seed(&self) -> Option<u64> {
        self.stage.seed
    }

    /// Gives a random order that has no seed the one in the output's folder, and says which that is.
    #[doc(hidden)]
    pub fn choose_seed(&mut self, staging: &Staging) -> Result<Option<u64>> {
        let is_random = self.stage.side(0)?.added.iter().any(|added| matches!(added, Added::Rank));
        if !is_random || self.stage.seed.is_some() {
            return Ok(None);
        }
        self.stage.seed = Some(staging.seed()?);
        self.set_sink(staging)?;
        Ok(self.stage.seed)
    }

    /// The rows of text that were left out as unreadable. Only the planner's copy knows them.
    #[doc(hidden)]
    pub fn bad_rows(&self) -> u64 {
        self.stage.files().filter_map(Source::bad_rows).sum()
    }

    /// Where the result is written, if anywhere.
    pub fn output(&self) -> Option<&OutputPlan> {
        match &self.stage.sink {
            StageSink::Files(output) => Some(output),
            StageSink::Function => None,
        }
    }

    /// The same, for the steps that only a job with files has.
    #[doc(hidden)]
    pub fn files_output(&self) -> Result<&OutputPlan> {
        self.output().ok_or_else(malformed)
    }

    /// Whether the result goes to an object store.
    #[doc(hidden)]
    pub fn writes_remotely(&self) -> bool {
        self.output().is_some_and(|output| storage::is_remote(output.attempts()))
    }

    /// Whether its tasks may touch a path. Those that only scan text are not told of theirs in advance.
    #[doc(hidden)]
    pub fn may_use(&self, path: &Path) -> bool {
        let in_output = self.output().is_some_and(|output| {
            let place = output.place();
            path.starts_with(&place.folder)
                || place.append && path.starts_with(&place.target)
                || self.paths().next().is_none()
        });
        in_output || self.paths().any(|input| input == path)
    }

    /// Starts to write a partition, which is made of these `blocks` or these `pieces`.
    #[doc(hidden)]
    pub fn partition_writer<'a>(
        &'a self,
        partition: u32,
        (blocks, pieces): (&[Block], &[Piece]),
        setup: PartitionSetup<'a>,
    ) -> Result<PartitionWriter<'a>> {
        let keeps_each_row = match &self.stage.operator {
            Operator::Concatenate | Operator::Sort => true,
            Operator::Arrange(arrange) => arrange.distinct.is_none(),
            Operator::Join(_) => false,
        };
        let rows =
            blocks.iter().map(|block| u64::from(block.rows)).sum::<u64>() + total_rows(pieces);
        let (output, recut) = (self.files_output()?, self.recut_of(partition));
        Ok(PartitionWriter::new(output, partition, keeps_each_row.then_some(rows), recut, setup))
    }
}

//! Chooses the stage for a shuffle, a sort or a merge.

use serde::{Deserialize, Serialize};

use super::bins::{Bins, ClusterSize};
use super::stage::{Side, Stage, StageSink, StageSource};
use super::{Engine, TablePlan};
use crate::format::FileOptions;
use crate::hash::digest;
use crate::keys::Keys;
use crate::limits::{
    INPUT_PER_FILE_SIZE, MAX_BROADCAST_BYTES, MAX_PARTITIONS, MAX_UNBINNED_PARTITIONS, PART_BYTES,
};
use crate::operator::Operator;
use crate::operator::join::JoinColumns;
use crate::output::Layout;
use crate::partitioner::{Partitioner, RangePartitioner};
use crate::piece::{join_pieces, total_bytes, total_rows};
use crate::{ErrorKind, Input, MergeOptions, Piece, Result};

/// A plan with the pieces of all its sides, of which a worker is told only its tasks' own.
#[derive(Serialize, Deserialize)]
pub struct Planned {
    /// For the workers.
    pub plan: TablePlan,
    /// In order.
    pub pieces: Vec<Piece>,
    /// The rows of each side, as the footers give them.
    pub rows: [u64; 2],
    /// An estimate of each side's decoded size.
    pub bytes: [u64; 2],
}

/// An input of any kind, cut into pieces.
pub struct StageInput {
    pub source: StageSource,
    pub pieces: Vec<Piece>,
}

impl From<Input> for StageInput {
    fn from(Input { source, pieces }: Input) -> Self {
        Self { source: StageSource::Files(Box::new(source)), pieces }
    }
}

impl Planned {
    /// A shuffle. Without `partitions`, it takes the least power of two that gives each about
    /// 128 MiB of input or less.
    pub fn shuffle(input: Input, on: &[String], partitions: Option<u32>) -> Result<Self> {
        Self::shuffle_any(input.into(), on, partitions)
    }

    pub(crate) fn shuffle_any(
        input: StageInput,
        on: &[String],
        partitions: Option<u32>,
    ) -> Result<Self> {
        let key_columns = input.source.schema().keys(on)?;
        let keys = Keys::of(input.source.schema(), &key_columns);
        let partitions = choose_partitions(partitions, total_bytes(&input.pieces))?;
        let sides = vec![(input, key_columns)];
        Ok(Self::new(sides, keys, Partitioner::Hash, partitions, Operator::Concatenate))
    }

    /// A sort, by columns that are each descending or not.
    pub fn sort(input: Input, by: &[(String, bool)], partitions: Option<u32>) -> Result<Self> {
        let (names, descending): (Vec<_>, Vec<_>) = by.iter().cloned().unzip();
        let key_columns = input.source.schema.keys(&names)?;
        let sort_by = key_columns.iter().copied().zip(descending.clone()).collect();
        let keys = Keys::of(&input.source.schema, &key_columns).descending(descending);
        for column in &key_columns {
            input.source.doubt_order(&input.pieces, *column)?;
        }
        let partitions = choose_partitions(partitions, input.bytes())?;
        let partitioner = Partitioner::Range(RangePartitioner::new(input.rows(), partitions));
        let sides = vec![(input.into(), key_columns)];
        let mut planned = Self::new(sides, keys, partitioner, partitions, Operator::Sort);
        planned.plan.stage.sort_by = sort_by;
        Ok(planned)
    }

    /// A merge.
    pub fn merge(
        left: Input,
        right: Input,
        options: &MergeOptions,
        partitions: Option<u32>,
    ) -> Result<Self> {
        Self::merge_any([left.into(), right.into()], options, partitions)
    }

    pub(crate) fn merge_any(
        inputs: [StageInput; 2],
        options: &MergeOptions,
        partitions: Option<u32>,
    ) -> Result<Self> {
        let exceeds_int64 = |side: usize, column| match &inputs[side].source {
            StageSource::Files(source) => source.exceeds_int64(&inputs[side].pieces, column),
            StageSource::Held(_) => Ok(false),
        };
        let schemas = inputs.each_ref().map(|input| input.source.schema());
        let real_columns = inputs.each_ref().map(|input| input.source.real_columns());
        let (columns, keys, key_columns) =
            JoinColumns::new(schemas, real_columns, options, &exceeds_int64)?;
        let bytes = inputs.each_ref().map(|input| total_bytes(&input.pieces));
        let were_asked_for = partitions.is_some();
        let partitions = choose_partitions(partitions, bytes[0].saturating_add(bytes[1]))?;
        let small_side = usize::from(bytes[1] <= bytes[0] || options.how.only_filters());
        // No one probe can tell that a broadcast row has no partner anywhere.
        let can_broadcast = options.any_layout && !options.how.keeps(small_side);
        let partitioner = if can_broadcast && bytes[small_side] <= MAX_BROADCAST_BYTES {
            Partitioner::Broadcast { small_side }
        } else {
            Partitioner::Hash
        };
        let sides = inputs.into_iter().zip(key_columns).collect();
        let mut planned = Self::new(sides, keys, partitioner, partitions, Operator::Join(columns));
        if planned.plan.broadcast_side().is_none() {
            planned.plan.stage.skip_exchange_if_bucketed(bytes, were_asked_for);
        }
        Ok(planned)
    }

    /// Whether the exchange has so many partitions that it should be [fitted](Self::fit_to) to its cluster.
    #[doc(hidden)]
    pub fn wants_bins(&self) -> bool {
        let has_exchange = !matches!(
            self.plan.stage.partitioner,
            Partitioner::Broadcast { .. } | Partitioner::Bucketed | Partitioner::InOrder(_)
        );
        // Small remote files are fetched together once their pieces are joined.
        has_exchange
            && (self.plan.partitions() > MAX_UNBINNED_PARTITIONS
                || self.plan.stage.reads_remotely())
    }

    /// Chooses the bins and the batches of an exchange of files, and joins pieces that are small for
    /// those batches. The result does not depend on any of that.
    #[doc(hidden)]
    pub fn fit_to(&mut self, cluster: ClusterSize) {
        let stage = &mut self.plan.stage;
        if stage.partitions > MAX_UNBINNED_PARTITIONS || !stage.reads_remotely() {
            stage.bins = Bins::for_cluster(stage.partitions, cluster);
        }
        let piece_bytes = stage.bins.piece_bytes(total_bytes(&self.pieces), cluster);
        let mut pieces = std::mem::take(&mut self.pieces).into_iter();
        for side in &mut stage.sides {
            let joined = join_pieces(pieces.by_ref().take(side.pieces as usize), piece_bytes);
            side.pieces = joined.len() as u32;
            self.pieces.extend(joined);
        }
    }

    /// If it `may_join_files`, those of a given size can have rows of several partitions.
    pub(super) fn set_files(&mut self, options: FileOptions, may_join_files: bool) {
        let layout = &mut self.plan.stage.layout;
        layout.options = options;
        layout.is_one_series = may_join_files && options.file_bytes.is_some();
    }

    /// Takes each input with its key columns.
    pub(super) fn new(
        inputs: Vec<(StageInput, Vec<usize>)>,
        keys: Keys,
        partitioner: Partitioner,
        partitions: u32,
        operator: Operator,
    ) -> Self {
        let sink = StageSink::Function;
        let bins = Bins::one_for_each(partitions);
        let mut layout = Layout::default();
        if let [(StageInput { source, .. }, _)] = &inputs[..] {
            let has_members = source.real_columns() < source.schema().plain().fields().len();
            layout.kept = has_members.then(|| (0..source.real_columns()).collect());
        }
        let (sides, seed, sort_by) = Default::default();
        let stage = Stage {
            sides,
            keys,
            partitioner,
            partitions,
            bins,
            operator,
            seed,
            sort_by,
            layout,
            sink,
        };
        let plan = TablePlan { stage, second: None, after: None, engine: Engine::Cpu };
        let mut planned = Self { plan, pieces: Vec::new(), rows: [0; 2], bytes: [0; 2] };
        for (side, (StageInput { source, pieces }, key_columns)) in inputs.into_iter().enumerate() {
            planned.rows[side] = total_rows(&pieces);
            planned.bytes[side] = total_bytes(&pieces);
            planned.plan.stage.sides.push(Side {
                source,
                added: Vec::new(),
                widened: None,
                key_columns,
                pieces: pieces.len() as u32,
                rows: planned.rows[side],
                cuts: digest(&Vec::from_iter(pieces.iter().map(|piece| piece.first_row))),
            });
            planned.pieces.extend(pieces);
        }
        planned
    }
}

/// The decoded input for a task that writes files of a size.
pub(super) fn bytes_for_files(file_bytes: u64) -> u64 {
    file_bytes.saturating_mul(INPUT_PER_FILE_SIZE).max(PART_BYTES)
}

/// So few partitions that each has several files of a size.
pub(super) fn partitions_for_files(input_bytes: u64, file_bytes: u64) -> u32 {
    1 << (input_bytes / bytes_for_files(file_bytes)).clamp(1, MAX_PARTITIONS.into()).ilog2()
}

pub(super) fn choose_partitions(asked: Option<u32>, input_bytes: u64) -> Result<u32> {
    let by_size = input_bytes.div_ceil(PART_BYTES).min(MAX_PARTITIONS.into()).next_power_of_two();
    let partitions = asked.unwrap_or(by_size as u32);
    if !(1..=MAX_PARTITIONS).contains(&partitions) {
        return Err(
            ErrorKind::Unsupported.says(format!("a job has 1 to {MAX_PARTITIONS} partitions"))
        );
    }
    Ok(partitions)
}

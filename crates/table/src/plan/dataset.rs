//! Plans and steps for *datasets*: tables whose partitions are the results of ordinary tasks.
//!
//! Each partition is an Arrow file in memory. So a dataset spills and is computed again as any result is,
//! and users' functions can come before or after a shuffle. In place of an exchange, a split's result has
//! the shards of all partitions, and one small task for each partition picks its own out of that.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::TablePlan;
use super::fetching::Columns;
use super::planner::Planned;
use super::query::Query;
use super::stage::StageSource;
use super::work::Work;
use crate::error::malformed;
use crate::input::Described;
use crate::output::to_buffer;
use crate::partitioner::Stretch;
use crate::scratch::{Block, OwnMemory, Scratch};
use crate::{Error, ErrorKind, Format, Input, PartWriter, Piece, Result, Sink, Table, workspace};

/// For each side of a query, its partitions if it is a dataset.
pub type Buffers = Vec<Option<Vec<Described>>>;

impl Work {
    fn inputs(&self, buffers: Buffers, output: Format) -> Result<Vec<Input>> {
        let inputs = self.tables().into_iter().zip(buffers).map(|((table, keys), buffers)| {
            let input = match buffers {
                Some(buffers) => Input::of_buffers(&table, &keys, buffers, output)?,
                None => Input::plan(&table, &keys, output)?,
            };
            input.source.refuse_bad_rows().map(|()| input)
        });
        inputs.collect()
    }

    /// Plans a job whose result is a dataset.
    pub fn plan_dataset(mut self, buffers: Buffers) -> Result<Planned> {
        if !self.arrangement.partition_by.is_empty() || self.files.file_bytes.is_some() {
            return Err(ErrorKind::Unsupported
                .says("only a job with an output has folders, or files of a size"));
        }
        if let Query::Merge(_, options) = &mut self.query {
            options.any_layout = false;
        }
        let mut planned = self.plan_inputs(self.inputs(buffers, Format::Arrow)?)?;
        if planned.plan.is_bucketed() {
            planned.plan.ignore_buckets();
        }
        Ok(planned)
    }

    /// Plans to copy the query's table: each piece of files to a partition, or each partition to a file.
    pub fn plan_copy(&self, buffers: Option<Vec<Described>>) -> Result<Planned> {
        let files = buffers.as_ref().map(Vec::len);
        let output = if files.is_some() { self.format } else { Format::Arrow };
        let input = self.inputs(vec![buffers], output)?.pop().ok_or_else(malformed)?;
        let start_of = |part: usize| match files {
            Some(_) => input.pieces.partition_point(|piece| piece.file < part),
            None => part.min(input.pieces.len()),
        };
        let parts = 0..files.unwrap_or(input.pieces.len()).max(1);
        let stretches =
            parts.map(|part| Stretch { pieces: start_of(part)..start_of(part + 1), recut: None });
        let stretches = stretches.collect();
        let mut planned = Planned::in_order(input, stretches);
        planned.set_files(self.files, false);
        Ok(planned)
    }
}

/// A buffer with no rows, and with columns that fit all of these.
pub fn empty_buffer(buffers: Vec<Described>) -> Result<Bytes> {
    let input = Input::of_buffers(&Table::default(), &[], buffers, Format::Arrow)?;
    to_buffer(&input.source.schema, |_| Ok(()))
}

impl TablePlan {
    #[doc(hidden)]
    pub fn has_second_stage(&self) -> bool {
        self.second.is_some()
    }

    /// That stage, once the first has made these buffers.
    #[doc(hidden)]
    pub fn second_of_buffers(&self, buffers: Vec<Described>) -> Result<Planned> {
        let second = self.second.as_ref().ok_or_else(malformed)?;
        let mut input = Input::of_buffers(&Table::default(), &[], buffers, Format::Arrow)?;
        input.source.schema = second.side(0)?.source.schema().clone();
        let mut planned = second.reading(input)?;
        planned.plan.stage.seed = self.stage.seed;
        Ok(planned)
    }
}

impl Piece {
    /// Which of its side's files or buffers it is of.
    #[doc(hidden)]
    pub fn file(&self) -> usize {
        self.file
    }
}

/// What one task does. But for the first two, its first input is the plan. One that reads pieces of a
/// dataset has their buffer as its second.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
pub enum DatasetStep {
    /// Gives the [`Described`] of its input.
    Describe,
    /// Gives a partition's shards, out of a split's result.
    Pick(u32),
    Sample(Piece),
    /// Its other inputs are the samples.
    Bounds,
    /// Its last input is the bounds, if the plan needs any.
    Split(u32, Piece),
    /// Its other inputs are the picks, one for each piece.
    Assemble,
    /// Gives the pieces' rows, or if the plan has an output, writes them as this part and gives the attempt.
    Copy(u32, Vec<Piece>),
}

impl DatasetStep {
    /// The name of the function that every worker has for these.
    pub const FUNCTION: &str = "dataset";

    pub fn run(self, inputs: &[Bytes], is_cancelled: &dyn Fn() -> bool) -> Result<Bytes> {
        let (first, others) = inputs.split_first().ok_or_else(malformed)?;
        let go_on =
            || if is_cancelled() { Err(Error::internal("the task was cancelled")) } else { Ok(()) };
        let plan_for = |number: u32, piece: Option<&Piece>| {
            let mut plan: TablePlan = rmp_serde::from_slice(first).map_err(Error::internal)?;
            let side = plan.side_of(number);
            let order_matters = plan.needs_bounds() || plan.seed().is_some();
            if let Some(StageSource::Files(source)) =
                plan.stage.sides.get_mut(side).map(|side| &mut side.source)
                && let Some(piece) = piece.filter(|_| source.is_in_memory())
            {
                source.attach(
                    piece.file,
                    others.first().ok_or_else(malformed)?.clone(),
                    order_matters,
                )?;
            }
            Ok::<_, Error>(plan)
        };
        match self {
            Self::Describe => Ok(rmp_serde::to_vec(&Described::new(first.clone())?)
                .map_err(Error::internal)?
                .into()),
            Self::Pick(partition) => pick(first, partition as usize).ok_or_else(malformed),
            Self::Sample(piece) => plan_for(0, Some(&piece))?.sample(&piece),
            Self::Bounds => {
                plan_for(0, None)?.bounds_in(&OwnMemory, &mut others.iter().cloned().map(Ok))
            }
            Self::Split(number, piece) => {
                let plan = Arc::new(plan_for(number, Some(&piece))?);
                let bounds = others.last().filter(|_| plan.needs_bounds()).cloned();
                split(&plan, number, &piece, bounds, &go_on)
            }
            Self::Assemble => assemble(&plan_for(0, None)?, others, &go_on),
            Self::Copy(part, pieces) => {
                copy(&Arc::new(plan_for(0, pieces.first())?), part, &pieces, &go_on)
            }
        }
    }
}

type GoOn<'a> = &'a dyn Fn() -> Result<()>;

/// The result has where each partition's shards start and where the last end, in 8 bytes each. Then come
/// the shards, each after its rows and its length.
fn split(
    plan: &Arc<TablePlan>,
    number: u32,
    piece: &Piece,
    bounds: Option<Bytes>,
    go_on: GoOn<'_>,
) -> Result<Bytes> {
    let mut partitions = vec![Vec::new(); plan.partitions() as usize];
    let one_group = vec![0; partitions.len()];
    let mut splitter = plan.split(number, piece, bounds)?;
    while let Some(rows) = splitter.next_rows()? {
        go_on()?;
        for mut parcel in rows.scatter(&one_group)? {
            for shard in parcel.shards {
                partitions[shard.partition as usize]
                    .push((shard.rows, parcel.frame.split_to(shard.bytes as usize)));
            }
        }
    }
    let mut end = 8 * (partitions.len() + 1);
    let mut result = Vec::from((end as u64).to_le_bytes());
    for shards in &partitions {
        end += shards.iter().map(|(_, shard)| 16 + shard.len()).sum::<usize>();
        result.put_u64_le(end as u64);
    }
    result.reserve_exact(end - result.len());
    for (rows, shard) in partitions.into_iter().flatten() {
        result.put_u64_le(rows.into());
        result.put_u64_le(shard.len() as u64);
        result.put_slice(&shard);
    }
    Ok(result.into())
}

/// It is a copy, since a slice would keep the whole split in memory.
fn pick(split: &[u8], partition: usize) -> Option<Bytes> {
    let mut places = split.get(8 * partition..)?;
    let (start, end) = (places.try_get_u64_le().ok()?, places.try_get_u64_le().ok()?);
    Some(Bytes::copy_from_slice(split.get(start as usize..end as usize)?))
}

fn assemble(plan: &TablePlan, picks: &[Bytes], go_on: GoOn<'_>) -> Result<Bytes> {
    let mut sides: [Vec<Block>; 2] = Default::default();
    for (number, mut rest) in (0..).zip(picks.iter().cloned()) {
        while let (Ok(rows), Ok(bytes)) = (rest.try_get_u64_le(), rest.try_get_u64_le()) {
            let bytes =
                Some(bytes as usize).filter(|bytes| *bytes <= rest.len()).ok_or_else(malformed)?;
            let kept = OwnMemory.keep(rest.split_to(bytes), &[bytes])?;
            sides[plan.side_of(number)].extend(kept.into_iter().map(|load| Block {
                rows: rows as u32,
                bytes,
                load,
            }));
        }
    }
    to_buffer(&plan.stage.result_schema()?, |sink| {
        plan.assemble(sides, &OwnMemory, &mut |batch| go_on().and_then(|()| sink(batch))).map(drop)
    })
}

fn copy(plan: &Arc<TablePlan>, part: u32, pieces: &[Piece], go_on: GoOn<'_>) -> Result<Bytes> {
    let read = |sink: Sink<'_>| {
        let workspace =
            plan.read_ahead(workspace::unlimited(), &[(0, pieces.to_vec())], Columns::All);
        plan.copy(workspace, pieces, &mut |batch| go_on().and_then(|()| sink(batch))).map(drop)
    };
    let Some(output) = plan.output() else { return to_buffer(&plan.stage.result_schema()?, read) };
    output.check()?;
    let attempt = fastrand::u64(..);
    let mut writer = PartWriter::create(output, part, attempt)?;
    read(&mut |batch| writer.write(batch))?;
    writer.finish()?()?;
    Ok(rmp_serde::to_vec(&attempt).map_err(Error::internal)?.into())
}

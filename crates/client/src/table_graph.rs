//! The task graph of a table job.

use bytes::Bytes;
use overhand_comm::encode;
use overhand_protocol::{
    ExchangeId, Graph, JobSpec, Keep, Kind, PartitionId, PieceId, Role, TaskId, TaskSpec,
};
use overhand_table::{Piece, Planned, ScanTask, Step, TablePlan};

use crate::Result;

/// A table job has one exchange.
const EXCHANGE: ExchangeId = ExchangeId(0);

/// What a task calls.
pub struct Function<'a> {
    pub name: &'a str,
    pub args: Bytes,
    /// How much of the job's input it reads.
    input_bytes: u64,
    is_built_in: bool,
}

impl<'a> Function<'a> {
    pub fn new(name: &'a str, args: Bytes) -> Self {
        Self { name, args, input_bytes: 0, is_built_in: false }
    }
}

impl Function<'static> {
    pub fn step(step: &Step) -> Result<Self> {
        let input_bytes = step.input_bytes();
        Ok(Self { name: step.name(), args: encode(step)?, input_bytes, is_built_in: true })
    }
}

/// Numbers tasks in the order that they are added.
#[derive(Default)]
pub struct Builder(pub Graph);

impl Builder {
    pub fn add(
        &mut self,
        function: &Function<'_>,
        deps: Vec<TaskId>,
        role: Role,
        keep: Keep,
    ) -> TaskId {
        // By place and not by name, since a user's function may share a name with a step.
        let kind = Kind { is_built_in: function.is_built_in, ..Kind::new(function.name) };
        if self.0.kinds.last() != Some(&kind) {
            self.0.kinds.push(kind);
        }
        let id = TaskId(self.0.tasks.len() as u32);
        let kind = self.0.kinds.len() as u32 - 1;
        let args = function.args.clone();
        self.0.tasks.push(TaskSpec {
            id,
            kind,
            args,
            deps,
            role,
            keep,
            holders: Vec::new(),
            input_bytes: function.input_bytes,
        });
        id
    }

    fn add_step(&mut self, step: Step, deps: Vec<TaskId>, keep: Keep) -> Result<TaskId> {
        Ok(self.add(&Function::step(&step)?, deps, Role::Anywhere, keep))
    }

    /// Adds steps that need no other, and whose receipts the client waits for.
    fn add_reporting(&mut self, steps: impl Iterator<Item = Step>) -> Result<Vec<TaskId>> {
        steps.map(|step| self.add_step(step, Vec::new(), Keep::Receipt)).collect()
    }

    /// Adds a split for each piece, with its `inputs`, and then a task that calls `last` on each
    /// bin. Gives the latter.
    pub fn add_exchange(
        &mut self,
        planned: &Planned,
        inputs: impl Fn(PieceId) -> Vec<TaskId>,
        last: &Function<'_>,
        keep: Keep,
    ) -> Result<Vec<TaskId>> {
        for (id, piece) in (0..).map(PieceId).zip(&planned.pieces) {
            let split = Function::step(&Step::Split(piece.clone()))?;
            self.add(
                &split,
                inputs(id),
                Role::Split { exchange: EXCHANGE, piece: id },
                Keep::Nothing,
            );
        }
        let partitions = (0..planned.plan.bins()).map(PartitionId);
        let roles = partitions.map(|partition| Role::Assemble { exchange: EXCHANGE, partition });
        Ok(roles.map(|role| self.add(last, Vec::new(), role, keep)).collect())
    }
}

/// The job, and the tasks that the client waits for. Those of the parts come first, in order. If there is an
/// exchange, `last` is called on each bin.
pub fn job(planned: &Planned, last: &Function<'_>, keep: Keep) -> Result<(JobSpec, Vec<TaskId>)> {
    let mut graph = Builder::default();
    let mut exchanges = Vec::new();
    let wanted = if let Some(small_side) = planned.plan.broadcast_side() {
        add_broadcast_merge(&mut graph, planned, small_side)?
    } else if planned.plan.is_bucketed() {
        let parts = (0..).zip(planned.plan.pieces_of_parts(&planned.pieces));
        graph.add_reporting(parts.map(|(part, pieces)| Step::Join { part, pieces }))?
    } else {
        exchanges.push(planned.plan.bins());
        let bounds = Vec::from_iter(add_bounds(&mut graph, planned)?);
        graph.add_exchange(planned, |_| bounds.clone(), last, keep)?
    };
    Ok((JobSpec { exchanges, ..spec(planned.plan.kind(), &planned.plan, graph)? }, wanted))
}

/// A job that scans text for the planner, and all its tasks.
pub fn scan_job(plan: &TablePlan, scans: Vec<ScanTask>) -> Result<(JobSpec, Vec<TaskId>)> {
    let mut graph = Builder::default();
    let wanted = graph.add_reporting(scans.into_iter().map(|scan| Step::Scan(Box::new(scan))))?;
    Ok((spec("scan", plan, graph)?, wanted))
}

fn spec(name: &str, plan: &TablePlan, graph: Builder) -> Result<JobSpec> {
    Ok(JobSpec {
        name: name.to_owned(),
        plan: Some(encode(plan)?),
        min_workers: 1,
        patience: Some(crate::client::WORKER_PATIENCE),
        graph: graph.0,
        ..JobSpec::default()
    })
}

/// Gives the task whose result is the bounds of the partitions, if the plan needs any.
fn add_bounds(graph: &mut Builder, planned: &Planned) -> Result<Option<TaskId>> {
    if !planned.plan.needs_bounds() {
        return Ok(None);
    }
    let mut samples = Vec::new();
    for piece in &planned.pieces {
        samples.push(graph.add_step(Step::Sample(piece.clone()), Vec::new(), Keep::Nothing)?);
    }
    // Kept to the end, so that a piece that is split again after a loss needs no new sample.
    graph.add_step(Step::Bounds, samples, Keep::Result).map(Some)
}

fn add_broadcast_merge(
    graph: &mut Builder,
    planned: &Planned,
    small_side: usize,
) -> Result<Vec<TaskId>> {
    let mut loads = Vec::new();
    let mut large = Vec::<Piece>::new();
    for (number, piece) in (0..).zip(planned.pieces.iter().cloned()) {
        if planned.plan.side_of(number) == small_side {
            loads.push(graph.add_step(Step::Load(piece), Vec::new(), Keep::Nothing)?);
        } else {
            large.push(piece);
        }
    }
    let parts = planned.plan.partitions();
    let first_piece_of = |part: u32| (part as usize * large.len()).div_ceil(parts as usize);
    let mut probes = Vec::new();
    for part in 0..parts {
        let pieces = large[first_piece_of(part)..first_piece_of(part + 1)].to_vec();
        probes.push(graph.add_step(Step::Probe { part, pieces }, loads.clone(), Keep::Nothing)?);
    }
    let mut wanted = Vec::new();
    for probe in &probes {
        wanted.push(graph.add_step(Step::Report, vec![*probe], Keep::Receipt)?);
    }
    let tally = Step::Tally { loads: loads.len() };
    wanted.push(graph.add_step(tally, [loads, probes].concat(), Keep::Receipt)?);
    Ok(wanted)
}

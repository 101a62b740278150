//! The task graph of a table job's round.

use bytes::Bytes;
use overhand_comm::encode;
use overhand_protocol::{
    ExchangeId, Failure, Graph, JobSpec, Keep, Kind, PartitionId, PieceId, Role, TaskId, TaskSpec,
};
use overhand_table::{Finished, Piece, Planned, ScanTask, Step, TablePlan};

type Result<T> = std::result::Result<T, Failure>;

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
    fn step(step: &Step) -> Result<Self> {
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

    /// Adds a split for each piece, with its `inputs`.
    pub fn add_splits(
        &mut self,
        planned: &Planned,
        inputs: impl Fn(PieceId) -> Vec<TaskId>,
    ) -> Result<()> {
        for (id, piece) in (0..).map(PieceId).zip(&planned.pieces) {
            let split = Function::step(&Step::Split(piece.clone()))?;
            self.add(
                &split,
                inputs(id),
                Role::Split { exchange: EXCHANGE, piece: id },
                Keep::Nothing,
            );
        }
        Ok(())
    }

    /// Adds the task that takes a bin's shards. Each bin has one, in order, after the splits.
    pub fn add_assemble(&mut self, bin: u32, function: &Function<'_>, keep: Keep) -> TaskId {
        let role = Role::Assemble { exchange: EXCHANGE, partition: PartitionId(bin) };
        self.add(function, Vec::new(), role, keep)
    }

    /// Gives the task whose result is the bounds of the partitions, if the plan needs any.
    fn add_bounds(&mut self, planned: &Planned) -> Result<Option<TaskId>> {
        if !planned.plan.needs_bounds() {
            return Ok(None);
        }
        let mut samples = Vec::new();
        for piece in &planned.pieces {
            samples.push(self.add_step(Step::Sample(piece.clone()), Vec::new(), Keep::Nothing)?);
        }
        // Kept to the end, so that a piece that is split again after a loss needs no new sample.
        self.add_step(Step::Bounds, samples, Keep::Result).map(Some)
    }

    fn add_exchange(
        &mut self,
        planned: &Planned,
        is_finished: impl Fn(&u32) -> bool,
    ) -> Result<()> {
        let bounds = Vec::from_iter(self.add_bounds(planned)?);
        self.add_splits(planned, |_| bounds.clone())?;
        for bin in 0..planned.plan.bins() {
            let partitions = planned.plan.partitions_of(bin);
            let finished = Vec::from_iter(partitions.clone().filter(&is_finished));
            // A bin that nobody wants gets no owner, and so no shards.
            let keep =
                if finished.len() == partitions.len() { Keep::Nothing } else { Keep::Receipt };
            self.add_assemble(bin, &Function::step(&Step::Assemble { finished })?, keep);
        }
        Ok(())
    }

    fn add_broadcast_merge(
        &mut self,
        planned: &Planned,
        small_side: usize,
        is_finished: impl Fn(&u32) -> bool,
    ) -> Result<()> {
        let mut loads = Vec::new();
        let mut large = Vec::<Piece>::new();
        for (number, piece) in (0..).zip(planned.pieces.iter().cloned()) {
            if planned.plan.side_of(number) == small_side {
                loads.push(self.add_step(Step::Load(piece), Vec::new(), Keep::Nothing)?);
            } else {
                large.push(piece);
            }
        }
        let parts = planned.plan.partitions();
        let first_piece_of = |part: u32| (part as usize * large.len()).div_ceil(parts as usize);
        let mut probes = Vec::new();
        for part in (0..parts).filter(|part| !is_finished(part)) {
            let pieces = large[first_piece_of(part)..first_piece_of(part + 1)].to_vec();
            probes.push(self.add_step(
                Step::Probe { part, pieces },
                loads.clone(),
                Keep::Nothing,
            )?);
        }
        let tally = Step::Tally { loads: loads.len() };
        self.add_step(tally, [loads, probes].concat(), Keep::Receipt).map(drop)
    }

    /// A job of the tasks so far, which all work by one plan.
    pub fn into_job(self, name: &str, plan: &TablePlan) -> Result<JobSpec> {
        let has_exchange =
            self.0.tasks.iter().any(|task| matches!(task.role, Role::Assemble { .. }));
        Ok(JobSpec {
            name: name.to_owned(),
            plan: Some(encode(plan)?),
            exchanges: Vec::from_iter(has_exchange.then(|| plan.bins())),
            graph: self.0,
            ..JobSpec::default()
        })
    }
}

/// The round that writes a plan's parts, but for those that are `finished`.
pub(crate) fn parts(planned: &Planned, finished: &Finished) -> Result<JobSpec> {
    let plan = &planned.plan;
    let is_finished = |part: &u32| finished.parts.contains_key(part);
    let mut graph = Builder::default();
    if let Some(small_side) = plan.broadcast_side() {
        graph.add_broadcast_merge(planned, small_side, is_finished)?;
    } else if plan.is_bucketed() {
        let parts = (0..).zip(plan.pieces_of_parts(&planned.pieces));
        for (part, pieces) in parts.filter(|(part, _)| !is_finished(part)) {
            graph.add_step(Step::Join { part, pieces }, Vec::new(), Keep::Receipt)?;
        }
    } else if let Some(parts) = planned.pieces_to_copy() {
        for (part, pieces) in (0..).zip(parts).filter(|(part, _)| !is_finished(part)) {
            graph.add_step(
                Step::Copy { part, pieces: pieces.to_vec() },
                Vec::new(),
                Keep::Receipt,
            )?;
        }
    } else {
        graph.add_exchange(planned, is_finished)?;
    }
    graph.into_job(plan.kind(), plan)
}

/// The round that scans text for the planner.
pub(crate) fn scans(plan: &TablePlan, scans: Vec<ScanTask>) -> Result<JobSpec> {
    let mut graph = Builder::default();
    for scan in scans {
        graph.add_step(Step::Scan(Box::new(scan)), Vec::new(), Keep::Receipt)?;
    }
    graph.into_job("scan", plan)
}

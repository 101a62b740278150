//! The graphs that make and write datasets: tables whose partitions are results on the workers.

use bytes::Bytes;
use overhand_comm::encode;
use overhand_job::deadline::{DEFAULT_IO_TIMEOUT, with_deadline};
use overhand_job::request::table_failure;
use overhand_protocol::device_dataset::{self, DeviceStep, Fingerprint};
use overhand_table::{DatasetStep, Described, Piece, Planned, Staging, Work};

use crate::{Client, Error, Graph, Node, Output, Remote, Result, Task, code};

/// A shuffle has a task for each piece and partition, and a graph holds about this many.
const MAX_PICKS: usize = 2_000_000;

/// For each side of a query, its partitions if it is a dataset.
type Sides = [Option<Vec<Remote>>];

/// A graph whose steps share one plan.
struct Steps<'a> {
    graph: Graph,
    plan: Node,
    sides: &'a Sides,
}

impl<'a> Steps<'a> {
    fn new(planned: &Planned, sides: &'a Sides) -> Result<Self> {
        let mut graph = Graph::new();
        let plan = graph.add(Task::constant(encode(&planned.plan)?));
        Ok(Self { graph, plan, sides })
    }

    /// Adds a step, which may read a piece of a side.
    fn add(
        &mut self,
        step: &DatasetStep,
        reads: Option<(usize, &Piece)>,
        others: Vec<Node>,
    ) -> Node {
        let buffer =
            reads.and_then(|(side, piece)| self.sides.get(side)?.as_ref()?.get(piece.file()));
        self.graph.add(
            Task::new(DatasetStep::FUNCTION, step).input(self.plan).inputs(buffer).inputs(others),
        )
    }

    fn copies(mut self, planned: &Planned) -> Graph {
        for (part, pieces) in (0..).zip(planned.pieces_to_copy().unwrap_or_default()) {
            let reads = pieces.first().map(|piece| (0, piece));
            let copy = self.add(&DatasetStep::Copy(part, pieces.to_vec()), reads, Vec::new());
            self.graph.keep(copy);
        }
        self.graph
    }

    fn shuffle(mut self, Planned { plan, pieces, .. }: &Planned) -> Result<Graph> {
        check_picks(pieces.len(), plan.partitions())?;
        let mut bounds = Vec::new();
        if plan.needs_bounds() {
            let samples = pieces.iter().map(|piece| {
                self.add(&DatasetStep::Sample(piece.clone()), Some((0, piece)), Vec::new())
            });
            let samples = samples.collect();
            bounds.push(self.add(&DatasetStep::Bounds, None, samples));
        }
        let splits = Vec::from_iter((0..).zip(pieces).map(|(number, piece)| {
            let reads = Some((plan.side_of(number), piece));
            self.add(&DatasetStep::Split(number, piece.clone()), reads, bounds.clone())
        }));
        for partition in 0..plan.partitions() {
            let pick = Task::new(DatasetStep::FUNCTION, &DatasetStep::Pick(partition));
            let picks =
                splits.iter().map(|split| self.graph.add(pick.clone().input(*split))).collect();
            let assembled = self.add(&DatasetStep::Assemble, None, picks);
            self.graph.keep(assembled);
        }
        Ok(self.graph)
    }
}

fn check_picks(pieces: usize, partitions: u32) -> Result<()> {
    if pieces * partitions as usize > MAX_PICKS {
        let what = format!(
            "{pieces} pieces are too many for a dataset of {partitions} partitions; give the job an output, or fewer partitions"
        );
        return Err(Error::new(code::TOO_LARGE, what));
    }
    Ok(())
}

/// Plans on a thread that may wait for the disk.
async fn planning<T: Send + 'static>(
    plan: impl FnOnce() -> overhand_table::Result<T> + Send + 'static,
) -> Result<T> {
    with_deadline(DEFAULT_IO_TIMEOUT, || plan().map_err(table_failure)).await
}

#[doc(hidden)]
impl Client {
    /// Waits for the partitions, and says what each has.
    pub async fn describe(&self, partitions: &[Remote]) -> Result<Vec<Described>> {
        let describe =
            |partition| Task::new(DatasetStep::FUNCTION, &DatasetStep::Describe).input(partition);
        self.gather(&self.submit_graph(Graph::of_kept(partitions.iter().map(describe))).await?)
            .await
    }

    /// Starts to read the table of a query.
    pub async fn read_dataset(&self, work: Work) -> Result<Vec<Remote>> {
        let planned = planning(move || work.plan_copy(None)).await?;
        self.submit_graph(Steps::new(&planned, &[])?.copies(&planned)).await
    }

    /// Starts a shuffle, a merge or a sort. It waits for those of its sides that are datasets.
    pub async fn make_dataset(&self, work: Work, sides: &Sides) -> Result<Vec<Remote>> {
        let mut buffers = Vec::new();
        for side in sides {
            buffers.push(match side {
                Some(partitions) => Some(self.describe(partitions).await?),
                None => None,
            });
        }
        let planned = planning(move || work.plan_dataset(buffers)).await?;
        let partitions = self.submit_graph(Steps::new(&planned, sides)?.shuffle(&planned)?).await?;
        if !planned.plan.has_second_stage() {
            return Ok(partitions);
        }
        let second = planned
            .plan
            .second_of_buffers(self.describe(&partitions).await?)
            .map_err(table_failure)?;
        self.submit_graph(Steps::new(&second, &[Some(partitions)])?.shuffle(&second)?).await
    }

    /// Starts to shuffle the `inputs` of a device dataset, once they have been made.
    pub async fn shuffle_on_gpus(
        &self,
        inputs: &[Remote],
        keys: Vec<String>,
        partitions: u32,
    ) -> Result<Vec<Remote>> {
        check_picks(inputs.len(), partitions)?;
        let task = |step| Task::new(device_dataset::FUNCTION, &step);
        let describing = inputs.iter().map(|input| task(DeviceStep::Describe).input(input));
        let describing = self.submit_graph(Graph::of_kept(describing)).await?;
        let mut graph = Graph::new();
        let mut splits = Vec::new();
        for (input, described) in inputs.iter().zip(self.gather::<Fingerprint>(&describing).await?)
        {
            let split = DeviceStep::Split { described, keys: keys.clone(), partitions };
            splits.push(graph.add(task(split).input(input)));
        }
        for partition in 0..partitions {
            let pick = task(DeviceStep::Pick(partition));
            let picks =
                Vec::from_iter(splits.iter().map(|split| graph.add(pick.clone().input(*split))));
            let assembled = graph.add(task(DeviceStep::Assemble).inputs(picks));
            graph.keep(assembled);
        }
        self.submit_graph(graph).await
    }

    /// Writes each partition as a part, and gives the rows. Dropping the future leaves no output.
    pub async fn write_dataset(
        &self,
        work: Work,
        partitions: Vec<Remote>,
        output: Output,
    ) -> Result<u64> {
        let buffers = self.describe(&partitions).await?;
        let (planned, staging) = planning(move || {
            let mut planned = work.plan_copy(Some(buffers))?;
            let staging = Staging::begin(
                &output.path,
                work.format,
                work.compression,
                output.overwrite,
                [].into_iter(),
            )?;
            planned.plan.write_to(&staging)?;
            Ok((planned, staging))
        })
        .await?;
        let writes =
            self.submit_graph(Steps::new(&planned, &[Some(partitions)])?.copies(&planned)).await?;
        let attempts = self.gather::<u64>(&writes).await?;
        planning(move || staging.commit(&attempts)).await?;
        Ok(planned.rows[0])
    }
}

impl Task {
    /// A task whose result is these bytes. Unlike scattered data, they outlive any worker.
    #[doc(hidden)]
    pub fn constant(bytes: Bytes) -> Self {
        Self::new(overhand_protocol::Kind::CONSTANT, &bytes)
    }
}

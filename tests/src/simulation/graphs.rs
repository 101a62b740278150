//! Graphs for the simulation, and the values that their tasks must have.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use overhand_protocol::{
    ExchangeId, Graph, JobSpec, Keep, Kind, PartitionId, PieceId, Role, TaskId, TaskSpec,
};

/// `quick` takes 0.1 ms and the others 100 ms, `large` has a huge result, and `gpu` needs a GPU.
pub const FUNCTIONS: [&str; 7] = ["slow", "quick", "large", "gpu", "fail", "split", "assemble"];

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Depends on every input, and on their order.
pub fn value(task: TaskId, inputs: &[u64]) -> u64 {
    hash((task, inputs))
}

/// What a piece has for a partition: up to two shards.
pub fn shards(piece: u32, partition: u32, inputs: &[u64]) -> Vec<u64> {
    (0..hash((piece, partition)) % 3).map(|batch| hash((piece, partition, batch, inputs))).collect()
}

/// A task of one of the simulation's functions.
pub fn task(id: u32, function: &str, deps: &[u32], keep: Keep) -> TaskSpec {
    let (kind, deps) = (
        FUNCTIONS.iter().position(|name| *name == function).unwrap() as u32,
        deps.iter().copied().map(TaskId).collect(),
    );
    TaskSpec {
        id: TaskId(id),
        kind,
        args: Default::default(),
        deps,
        role: Role::Anywhere,
        keep,
        holders: Vec::new(),
        input_bytes: 0,
    }
}

/// An exchange's tasks, from the id `first`: the splits, which all take `deps`, then the assembles.
pub fn exchange(
    first: u32,
    pieces: u32,
    partitions: u32,
    deps: &[u32],
    keep: Keep,
) -> Vec<TaskSpec> {
    let split = |piece| TaskSpec {
        role: Role::Split { exchange: ExchangeId(0), piece: PieceId(piece) },
        ..task(first + piece, "split", deps, Keep::Nothing)
    };
    let assemble = |partition| TaskSpec {
        role: Role::Assemble { exchange: ExchangeId(0), partition: PartitionId(partition) },
        ..task(first + pieces + partition, "assemble", &[], keep)
    };
    (0..pieces).map(split).chain((0..partitions).map(assemble)).collect()
}

pub fn graph(tasks: Vec<TaskSpec>) -> Graph {
    let resources =
        |function| [("GPU".to_owned(), 1)].into_iter().filter(|_| function == "gpu").collect();
    Graph {
        kinds: FUNCTIONS
            .map(|function| Kind {
                resources: resources(function),
                // As a client marks them in a job that writes files.
                is_built_in: matches!(function, "split" | "assemble"),
                ..Kind::new(function)
            })
            .into(),
        tasks,
    }
}

pub fn job(tasks: Vec<TaskSpec>) -> JobSpec {
    let partitions =
        tasks.iter().filter(|task| matches!(task.role, Role::Assemble { .. })).count() as u32;
    JobSpec {
        exchanges: Vec::from_iter((partitions > 0).then_some(partitions)),
        graph: graph(tasks),
        ..JobSpec::default()
    }
}

/// Adds tasks, each of which depends on a few of the `usable` ones or of each other.
pub fn grow(random: &mut Rng, tasks: &mut Vec<TaskSpec>, usable: &mut Vec<u32>, may_fail: bool) {
    for _ in 0..random.usize(..25) {
        let deps = Vec::from_iter(
            (0..random.usize(..4)).filter_map(|_| random.choice(usable.iter().copied())),
        );
        let function =
            if may_fail && random.u8(..25) == 0 { "fail" } else { FUNCTIONS[random.usize(..4)] };
        let id = tasks.len() as u32;
        tasks.push(task(
            id,
            function,
            &deps,
            if random.u8(..3) == 0 { Keep::Result } else { Keep::Nothing },
        ));
        usable.push(id);
    }
}

/// Tasks, then perhaps an exchange that some of them feed, then tasks that use both.
pub fn random_tasks(random: &mut Rng) -> Vec<TaskSpec> {
    let (mut tasks, mut usable, has_exchange) = (Vec::new(), Vec::new(), random.bool());
    grow(random, &mut tasks, &mut usable, !has_exchange);
    if has_exchange {
        let (first, pieces, partitions) = (tasks.len() as u32, random.u32(..8), random.u32(1..8));
        let (deps, keep) = (
            Vec::from_iter(random.choice(usable.clone())),
            random.choice([Keep::Receipt, Keep::Result, Keep::Nothing]).unwrap(),
        );
        tasks.extend(exchange(first, pieces, partitions, &deps, keep));
        usable.extend(
            (first + pieces..first + pieces + partitions).filter(|_| keep != Keep::Receipt),
        );
    }
    grow(random, &mut tasks, &mut usable, true);
    tasks
}

/// Each task's value, or `None` if it or one of its ancestors fails or is among the `cancelled`.
pub fn expected(tasks: &[TaskSpec], cancelled: &[TaskId]) -> HashMap<TaskId, Option<u64>> {
    let (mut values, mut pieces) = (HashMap::<_, Option<u64>>::new(), Vec::new());
    for task in tasks {
        let mut inputs: Option<Vec<u64>> = task.deps.iter().map(|dep| values[dep]).collect();
        match task.role {
            Role::Split { .. } => pieces.push(inputs.clone()),
            Role::Assemble { partition, .. } => {
                let all = (0..)
                    .zip(&pieces)
                    .map(|(piece, inputs)| Some(shards(piece, partition.0, inputs.as_ref()?)));
                inputs = all.collect::<Option<Vec<_>>>().map(|all| all.concat());
            }
            _ => {}
        }
        let sound = FUNCTIONS[task.kind as usize] != "fail" && !cancelled.contains(&task.id);
        values.insert(task.id, inputs.filter(|_| sound).map(|inputs| value(task.id, &inputs)));
    }
    values
}

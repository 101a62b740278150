//! Checks a client's graph before any of it is added to a job, and orders its tasks.

use overhand_protocol::{Failure, Graph, Keep, Role, TaskId, TaskMap, TaskSpec, code};

use super::task::Task;

fn bad_graph(why: String) -> Failure {
    Failure::new(code::BAD_GRAPH, why)
}

/// Gives the places of the graph's tasks, in the order of their priority. The job has the `known`
/// tasks, and has had none above `last_id`.
pub fn validate(
    graph: &Graph,
    exchanges: usize,
    known: &TaskMap<Task>,
    last_id: Option<TaskId>,
) -> Result<Vec<usize>, Failure> {
    let mut places = TaskMap::with_capacity_and_hasher(graph.tasks.len(), Default::default());
    for (place, task) in graph.tasks.iter().enumerate() {
        let id = task.id;
        if places.insert(id, place).is_some() || Some(id) <= last_id {
            let why = format!("the id {id} is repeated, or is not above the job's earlier ones");
            return Err(bad_graph(why));
        }
    }
    for task in &graph.tasks {
        let id = task.id;
        if !fits_its_role(task, exchanges) || task.kind as usize >= graph.kinds.len() {
            return Err(bad_graph(format!("task {id} is malformed")));
        }
        for dep in &task.deps {
            let (role, keep) = if let Some(&place) = places.get(dep) {
                (graph.tasks[place].role, graph.tasks[place].keep)
            } else if let Some(known) = known.get(dep) {
                (known.role, known.keep)
            } else {
                return Err(bad_graph(format!("task {id} needs task {dep}, which does not exist")));
            };
            if matches!(role, Role::Split { .. }) || keep == Keep::Receipt {
                return Err(bad_graph(format!(
                    "task {id} needs task {dep}, which keeps no result"
                )));
            }
        }
    }
    depth_first(&graph.tasks, &places, exchanges)
}

fn fits_its_role(task: &TaskSpec, exchanges: usize) -> bool {
    match task.role {
        Role::Split { exchange, .. } => exchange.index() < exchanges && task.keep == Keep::Nothing,
        Role::Assemble { exchange, .. } => exchange.index() < exchanges,
        Role::Data { .. } => task.deps.is_empty() && task.keep == Keep::Result,
        Role::Anywhere | Role::On(_) => true,
    }
}

/// What an edge of a node leads to.
enum Edge {
    Node(usize),
    /// A task that the job has already.
    Known,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    New,
    /// Its dependencies are being visited, so meeting it again means a cycle.
    Open,
    Listed,
}

/// Lists each task after its dependencies, finishing one sink's ancestors before the next one's.
///
/// The nodes are the tasks, and then the exchanges: each stands between its splits and its assembles.
fn depth_first(
    tasks: &[TaskSpec],
    places: &TaskMap<usize>,
    exchanges: usize,
) -> Result<Vec<usize>, Failure> {
    let mut splits = vec![Vec::new(); exchanges];
    let mut is_sink = vec![true; tasks.len()];
    for (place, task) in tasks.iter().enumerate() {
        if let Role::Split { exchange, .. } = task.role {
            splits[exchange.index()].push(place);
        }
        for dep in task.deps.iter().filter_map(|dep| places.get(dep)) {
            is_sink[*dep] = false;
        }
    }
    let nth_edge = |node: usize, n: usize| {
        let Some(task) = tasks.get(node) else {
            return splits[node - tasks.len()].get(n).map(|split| Edge::Node(*split));
        };
        match (task.deps.get(n), task.role) {
            (Some(dep), _) => Some(places.get(dep).map_or(Edge::Known, |dep| Edge::Node(*dep))),
            (None, Role::Assemble { exchange, .. }) if n == task.deps.len() => {
                Some(Edge::Node(tasks.len() + exchange.index()))
            }
            (None, _) => None,
        }
    };
    let mut marks = vec![Mark::New; tasks.len() + exchanges];
    let mut order = Vec::with_capacity(tasks.len());
    // Each open node, with the next of its edges to follow.
    let mut stack = Vec::new();
    // A cycle has no sink, so every task is tried after the sinks.
    for start in (0..tasks.len()).filter(|place| is_sink[*place]).chain(0..tasks.len()) {
        if marks[start] == Mark::New {
            marks[start] = Mark::Open;
            stack.push((start, 0));
        }
        while let Some((node, n)) = stack.pop() {
            let Some(edge) = nth_edge(node, n) else {
                marks[node] = Mark::Listed;
                if node < tasks.len() {
                    order.push(node);
                }
                continue;
            };
            stack.push((node, n + 1));
            let Edge::Node(next) = edge else { continue };
            match marks[next] {
                Mark::New => {
                    marks[next] = Mark::Open;
                    stack.push((next, 0));
                }
                Mark::Open => {
                    // Of an edge's two ends, at least the lower is a task.
                    let id = tasks[next.min(node)].id;
                    return Err(bad_graph(format!("the graph has a cycle through task {id}")));
                }
                Mark::Listed => {}
            }
        }
    }
    Ok(order)
}

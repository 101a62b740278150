//! Checks a graph, orders it, and adds it to a job: all of it or none.

use std::sync::Arc;

use overhand_protocol::peer::scattered_run;
use overhand_protocol::{Failure, Graph, Keep, Kind, Role, TaskMap, TaskSpec, code};

use super::exchange::Exchange;
use super::job::{Group, Job};
use super::tasks::{State, Task};
use super::workers::Cluster;
use crate::limits::MAX_KINDS;

fn bad(why: String) -> Failure {
    Failure::new(code::BAD_GRAPH, why)
}

impl Job {
    /// Adds the first graph, which alone may have exchanges.
    pub fn admit_first(
        &mut self,
        graph: Graph,
        partitions: &[u32],
        cluster: &mut Cluster,
    ) -> Result<(), Failure> {
        let order = self.examine(&graph, partitions.len(), cluster)?;
        self.exchanges = Exchange::of_graph(&graph.tasks, partitions).map_err(bad)?;
        self.insert(graph, order, cluster);
        Ok(())
    }

    pub fn admit(&mut self, graph: Graph, cluster: &mut Cluster) -> Result<(), Failure> {
        let order = self.examine(&graph, 0, cluster)?;
        self.insert(graph, order, cluster);
        Ok(())
    }

    pub fn check_function(kind: &Kind, cluster: &Cluster) -> Result<(), Failure> {
        let mut workers = cluster.workers.values();
        if cluster.workers.is_empty()
            || kind.function == Kind::DATA
            || workers.any(|worker| worker.info.functions.contains(&kind.function))
        {
            return Ok(());
        }
        Err(bad(format!(
            "no worker has the function {:?}; build it into the workers' binary",
            kind.function
        )))
    }

    /// Gives the graph's tasks in the order of their priority, or says what is wrong with it.
    fn examine(
        &self,
        graph: &Graph,
        exchanges: usize,
        cluster: &Cluster,
    ) -> Result<Vec<usize>, Failure> {
        graph.kinds.iter().try_for_each(|kind| Self::check_function(kind, cluster))?;
        if self.groups.len()
            + graph.kinds.iter().filter(|kind| !self.group_of.contains_key(*kind)).count()
            > MAX_KINDS
        {
            return Err(bad(format!("a job has at most {MAX_KINDS} kinds of task")));
        }
        let mut places = TaskMap::with_capacity_and_hasher(graph.tasks.len(), Default::default());
        for (place, task) in graph.tasks.iter().enumerate() {
            if places.insert(task.id, place).is_some() || Some(task.id) <= self.last_task {
                return Err(bad(format!(
                    "the id {} is repeated, or is not above the job's earlier ones",
                    task.id
                )));
            }
        }
        for task in &graph.tasks {
            let sound = match task.role {
                Role::Split { exchange, .. } => {
                    (exchange as usize) < exchanges && task.keep == Keep::Nothing
                }
                Role::Assemble { exchange, .. } => (exchange as usize) < exchanges,
                Role::Data { .. } => task.deps.is_empty() && task.keep == Keep::Result,
                Role::Anywhere | Role::On(_) => true,
            };
            if !sound || task.kind as usize >= graph.kinds.len() {
                return Err(bad(format!("task {} is malformed", task.id)));
            }
            for dep in &task.deps {
                let found = places
                    .get(dep)
                    .map(|place| (graph.tasks[*place].role, graph.tasks[*place].keep));
                match found.or_else(|| self.tasks.get(dep).map(|dep| (dep.role, dep.keep))) {
                    None => {
                        return Err(bad(format!(
                            "task {} needs task {dep}, which does not exist",
                            task.id
                        )));
                    }
                    Some((Role::Split { .. }, _) | (_, Keep::Receipt)) => {
                        return Err(bad(format!(
                            "task {} needs task {dep}, which keeps no result",
                            task.id
                        )));
                    }
                    Some(_) => {}
                }
            }
        }
        depth_first(&graph.tasks, &places, exchanges)
    }

    fn insert(&mut self, graph: Graph, order: Vec<usize>, cluster: &mut Cluster) {
        let groups = Vec::from_iter(graph.kinds.into_iter().map(|kind| self.group_for(kind)));
        let mut specs = Vec::from_iter(graph.tasks.into_iter().map(Some));
        self.tasks.reserve(specs.len());
        let mut scattered = Vec::new();
        for mut spec in order.into_iter().filter_map(|place| specs[place].take()) {
            let (id, group) = (spec.id, groups[spec.kind as usize]);
            let mut holders = std::mem::take(&mut spec.holders);
            holders.sort();
            holders.dedup();
            holders.retain(|holder| self.members.includes(*holder));
            let mut task = Task::new(spec, group);
            for dep in &task.deps {
                let Some(dep) = self.tasks.get_mut(dep) else { continue };
                dep.add_dependant(id);
                task.missing += u32::from(!matches!(dep.state, State::Held { .. }));
                if let State::Failed(failure) = &dep.state {
                    task.doomed = Some(failure.clone());
                }
                // A task is as urgent as its last root, so a branch ends before the next begins.
                task.priority = task.priority.max(dep.priority);
            }
            if task.deps.is_empty() {
                self.priorities_made += 1;
                task.priority = self.priorities_made;
            }
            if let Role::Data { bytes } = task.role
                && !holders.is_empty()
            {
                scattered
                    .push((id, State::Held { run: scattered_run(self.id, id), bytes, holders }));
            }
            self.groups[group as usize].total += 1;
            self.last_task = self.last_task.max(Some(id));
            self.tasks.insert(id, task);
            self.dirty.push(id);
        }
        scattered.into_iter().for_each(|(id, state)| self.set_state(id, state, cluster));
        // They are settled with the next decision, so the client hears of its job before any task.
    }

    fn group_for(&mut self, kind: Kind) -> u32 {
        *self.group_of.entry(Arc::new(kind.clone())).or_insert_with(|| {
            self.groups.push(Group::new(kind));
            self.groups.len() as u32 - 1
        })
    }
}

/// Lists each task after its dependencies, finishing one sink's ancestors before the next one's.
///
/// An exchange counts as one more node, between its splits and its assembles.
fn depth_first(
    tasks: &[TaskSpec],
    places: &TaskMap<usize>,
    exchanges: usize,
) -> Result<Vec<usize>, Failure> {
    #[derive(Clone, Copy, PartialEq)]
    enum Mark {
        New,
        Open,
        Listed,
    }
    let mut splits = vec![Vec::new(); exchanges];
    let mut is_needed = vec![false; tasks.len()];
    for (place, task) in tasks.iter().enumerate() {
        if let Role::Split { exchange, .. } = task.role {
            splits[exchange as usize].push(place);
        }
        task.deps.iter().filter_map(|dep| places.get(dep)).for_each(|dep| is_needed[*dep] = true);
    }
    // The outer `None` is the end of the list; the inner one is a task that the job already has.
    let nth_dependency = |node: usize, n: usize| -> Option<Option<usize>> {
        let Some(task) = tasks.get(node) else {
            return splits[node - tasks.len()].get(n).map(|split| Some(*split));
        };
        match (task.deps.get(n), task.role) {
            (Some(dep), _) => Some(places.get(dep).copied()),
            (None, Role::Assemble { exchange, .. }) if n == task.deps.len() => {
                Some(Some(tasks.len() + exchange as usize))
            }
            (None, _) => None,
        }
    };
    let (mut marks, mut order) =
        (vec![Mark::New; tasks.len() + exchanges], Vec::with_capacity(tasks.len()));
    let mut stack = Vec::new();
    // A cycle has no sink, so every task is tried after the sinks.
    for start in (0..tasks.len()).filter(|place| !is_needed[*place]).chain(0..tasks.len()) {
        if marks[start] == Mark::New {
            marks[start] = Mark::Open;
            stack.push((start, 0));
        }
        while let Some((node, n)) = stack.pop() {
            let Some(next) = nth_dependency(node, n) else {
                marks[node] = Mark::Listed;
                order.extend((node < tasks.len()).then_some(node));
                continue;
            };
            stack.push((node, n + 1));
            match next.map(|next| (next, marks[next])) {
                Some((next, Mark::New)) => {
                    marks[next] = Mark::Open;
                    stack.push((next, 0));
                }
                Some((next, Mark::Open)) => {
                    let id = tasks[next.min(node)].id;
                    return Err(bad(format!("the graph has a cycle through task {id}")));
                }
                _ => {}
            }
        }
    }
    Ok(order)
}

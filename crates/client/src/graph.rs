//! Tasks and graphs, as programs describe them.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use overhand_protocol::{Keep, Kind, Role, TaskId, TaskSpec};
use serde::Serialize;

use crate::remote::JobHandle;
use crate::{Error, Remote, Result, code};

/// A graph is one message, and must fit a comm's header.
const MAX_GRAPH_BYTES: usize = 240 << 20;

/// A task's place in its [`Graph`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Node(u32);

/// What a task takes as an input: a [`Node`] of the same graph, or a [`Remote`].
#[derive(Debug, Clone)]
pub struct Input(Source);

#[derive(Debug, Clone)]
enum Source {
    Node(Node),
    Remote(Remote),
}

impl From<Node> for Input {
    fn from(node: Node) -> Self {
        Self(Source::Node(node))
    }
}

impl From<&Remote> for Input {
    fn from(remote: &Remote) -> Self {
        Self(Source::Remote(remote.clone()))
    }
}

/// One call of a function that the workers have.
#[derive(Debug, Clone)]
pub struct Task {
    kind: Kind,
    args: Result<Bytes, Box<overhand_comm::Error>>,
    inputs: Vec<Input>,
    role: Role,
}

impl Task {
    /// A call with arguments, which the function reads with `Call::args`. They pass through the
    /// scheduler, so [`scatter`](crate::Client::scatter) anything large.
    pub fn new(function: &str, args: &impl Serialize) -> Self {
        Self {
            kind: Kind::new(function),
            args: overhand_comm::encode(args).map_err(Box::new),
            inputs: Vec::new(),
            role: Role::Anywhere,
        }
    }

    /// At least what it takes in a message.
    pub(crate) fn wire_bytes(&self) -> usize {
        64 + 5 * self.inputs.len() + self.args.as_ref().map_or(0, Bytes::len)
    }

    pub(crate) fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Adds an input. The task runs once all its inputs are there, and fails if one does.
    pub fn input(self, input: impl Into<Input>) -> Self {
        self.inputs([input])
    }

    /// Adds several inputs, in order.
    pub fn inputs(mut self, inputs: impl IntoIterator<Item = impl Into<Input>>) -> Self {
        self.inputs.extend(inputs.into_iter().map(Into::into));
        self
    }

    /// Has the task hold some of a worker's `--resources` while it runs. It waits for as long as no
    /// worker has them.
    pub fn resource(mut self, name: &str, amount: u32) -> Self {
        self.kind.resources.insert(name.to_owned(), amount);
        self
    }
}

/// Tasks that are submitted together, so that the scheduler can finish one branch before the next.
///
/// ```
/// use overhand_client::{Graph, Task};
///
/// let mut graph = Graph::new();
/// let leaves: Vec<_> = (0..4).map(|n| graph.add(Task::new("square", &n))).collect();
/// let total = graph.add(Task::new("sum", &()).inputs(leaves));
/// graph.keep(total);
/// ```
#[derive(Debug, Default)]
pub struct Graph {
    tasks: Vec<(Task, Keep)>,
}

impl Graph {
    /// A graph with no tasks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a task. It runs only if it is kept, or a kept one needs it.
    pub fn add(&mut self, task: Task) -> Node {
        self.tasks.push((task, Keep::Nothing));
        Node(self.tasks.len() as u32 - 1)
    }

    /// Asks for a [`Remote`] to a task's result. Other results are freed once they have been used.
    ///
    /// # Panics
    /// If the node is not of this graph. So does [`add_input`](Self::add_input).
    pub fn keep(&mut self, node: Node) {
        self.tasks[node.0 as usize].1 = Keep::Result;
    }

    /// Gives one more input to a task that was added earlier.
    pub fn add_input(&mut self, node: Node, input: impl Into<Input>) {
        self.tasks[node.0 as usize].0.inputs.push(input.into());
    }

    pub(crate) fn of_kept(tasks: impl IntoIterator<Item = Task>) -> Self {
        Self { tasks: tasks.into_iter().map(|task| (task, Keep::Result)).collect() }
    }

    pub(crate) fn len(&self) -> usize {
        self.tasks.len()
    }

    /// The job that the graph's remote inputs are of.
    pub(crate) fn job(&self) -> Result<Option<Arc<JobHandle>>> {
        let mut jobs = self.tasks.iter().flat_map(|(task, _)| &task.inputs).filter_map(|input| {
            match &input.0 {
                Source::Remote(remote) => Some(&remote.0.job),
                Source::Node(_) => None,
            }
        });
        match jobs.next() {
            Some(first) if jobs.any(|other| !Arc::ptr_eq(first, other)) => {
                Err(Error::new(code::BAD_GRAPH, "a graph's inputs must all be of one job"))
            }
            first => Ok(first.cloned()),
        }
    }

    /// The graph for the scheduler, with ids from `first`.
    pub(crate) fn to_wire(&self, first: u32) -> Result<overhand_protocol::Graph> {
        if self.tasks.iter().map(|(task, _)| task.wire_bytes()).sum::<usize>() > MAX_GRAPH_BYTES {
            let what =
                "a graph is at most 240 MiB; submit it in parts, and scatter large arguments";
            return Err(Error::new(code::BAD_GRAPH, what));
        }
        let (mut kinds, mut places) = (Vec::new(), HashMap::new());
        let tasks = (first..).zip(&self.tasks).map(|(id, (task, keep))| {
            let kind = *places.entry(&task.kind).or_insert_with(|| {
                kinds.push(task.kind.clone());
                kinds.len() as u32 - 1
            });
            let deps = task.inputs.iter().map(|input| match &input.0 {
                Source::Node(Node(place)) => TaskId(first.saturating_add(*place)),
                Source::Remote(remote) => remote.0.task,
            });
            let args = task.args.clone().map_err(|error| Error::new(code::BAD_GRAPH, error))?;
            Ok(TaskSpec {
                id: TaskId(id),
                kind,
                args,
                deps: deps.collect(),
                role: task.role,
                keep: *keep,
                holders: Vec::new(),
                input_bytes: 0,
            })
        });
        let tasks = tasks.collect::<Result<_>>()?;
        Ok(overhand_protocol::Graph { kinds, tasks })
    }
}

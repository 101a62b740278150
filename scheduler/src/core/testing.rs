//! Small workers and tasks, for the unit tests of the core's parts.

use overhand_protocol::worker::WorkerInfo;
use overhand_protocol::{Keep, Role, TaskId, TaskSpec, WorkerId};

use super::cluster::Cluster;

/// A worker that has the function `f`.
pub fn info(nthreads: u32) -> WorkerInfo {
    WorkerInfo {
        name: "test".to_owned(),
        version: String::new(),
        address: "node".parse().unwrap(),
        transport: "tcp".to_owned(),
        fallback: None,
        pid: 0,
        device: None,
        nthreads,
        memory_limit: 0,
        resources: Default::default(),
        functions: ["f".to_owned()].into(),
    }
}

/// A cluster whose workers have these threads, and the ids 1, 2 and so on.
pub fn cluster(threads: &[u32]) -> Cluster {
    let mut cluster = Cluster::default();
    for (id, threads) in (1..).zip(threads) {
        cluster.add(WorkerId(id), info(*threads));
    }
    cluster
}

/// A task of the graph's first kind.
pub fn task(id: u32, deps: &[u32], keep: Keep) -> TaskSpec {
    TaskSpec {
        id: TaskId(id),
        kind: 0,
        args: Default::default(),
        deps: deps.iter().copied().map(TaskId).collect(),
        role: Role::Anywhere,
        keep,
        holders: Vec::new(),
        input_bytes: 0,
    }
}

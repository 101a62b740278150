use std::sync::Arc;

use overhand_protocol::{Failure, Graph, Keep, Kind, RunId, TaskId, TaskSpec, WorkerId, code};

use super::{Stale, State, Task, TaskGraph};
use crate::core::kinds::Kinds;
use crate::core::testing::task;

fn graph_of(tasks: Vec<TaskSpec>) -> TaskGraph {
    let kind = Kinds::default().add(Kind::new("f"));
    let specs = Graph { kinds: vec![Kind::new("f")], tasks };
    let mut graph = TaskGraph::default();
    for place in graph.validate(&specs, 0).unwrap() {
        graph.add(specs.tasks[place].clone(), kind);
    }
    graph
}

fn stale(graph: &mut TaskGraph) -> Vec<Stale> {
    std::iter::from_fn(|| graph.next_stale(Task::is_wanted)).collect()
}

fn held() -> State {
    State::Held { run: RunId(1), bytes: 8, holders: vec![WorkerId(1)] }
}

#[test]
fn a_change_of_state_reaches_the_neighbours() {
    let [first, second] = [0, 1].map(TaskId);
    let mut graph = graph_of(vec![task(0, &[], Keep::Nothing), task(1, &[0], Keep::Result)]);
    assert_eq!(stale(&mut graph), [Stale::Needed(second), Stale::Unneeded(first)]);

    graph.set_state(second, State::Waiting);
    assert!(stale(&mut graph).contains(&Stale::Needed(first)) && !graph[second].has_inputs());
    graph.set_state(first, held());
    assert!(stale(&mut graph).contains(&Stale::Needed(second)) && graph[second].has_inputs());
    graph.set_state(second, held());
    assert!(stale(&mut graph).contains(&Stale::Unneeded(first)) && !graph.has_active_tasks());
    graph.check();
}

#[test]
fn a_failure_reaches_present_and_later_dependants() {
    let mut graph = graph_of(vec![task(0, &[], Keep::Result), task(1, &[0], Keep::Result)]);
    graph.set_state(TaskId(0), State::Failed(Arc::new(Failure::new(code::TASK_FAILED, "no"))));
    graph.add(task(2, &[0], Keep::Result), graph[TaskId(0)].kind);
    assert!([1, 2].iter().all(|id| graph[TaskId(*id)].failed_input.is_some()));
}

#[test]
fn one_branch_is_more_urgent_than_all_of_the_next() {
    let roots = (0..4).map(|id| task(id, &[], Keep::Nothing));
    let sinks = [task(4, &[0, 2], Keep::Result), task(5, &[1, 3], Keep::Result)];
    let graph = graph_of(roots.chain(sinks).collect());
    assert_eq!([0, 2, 4, 1, 3, 5].map(|id| graph[TaskId(id)].priority), [1, 2, 2, 3, 4, 4]);
}

#[test]
fn only_a_copy_of_the_attempt_that_counts_is_a_holder() {
    let mut graph = graph_of(vec![task(0, &[], Keep::Result)]);
    graph.set_state(TaskId(0), held());
    assert!(!graph.add_holder(TaskId(0), RunId(9), WorkerId(2)));
    assert!(graph.add_holder(TaskId(0), RunId(1), WorkerId(3)));
    graph.remove_holder(TaskId(0), WorkerId(1));
    assert_eq!(graph[TaskId(0)].state.worker(), Some(WorkerId(3)));
}

#[test]
fn the_id_of_a_forgotten_task_is_not_taken_again() {
    let mut graph = graph_of(vec![task(3, &[], Keep::Nothing)]);
    graph.forget(TaskId(3));
    let again =
        |id| Graph { kinds: vec![Kind::new("f")], tasks: vec![task(id, &[], Keep::Result)] };
    assert!(graph.validate(&again(3), 0).is_err() && graph.validate(&again(4), 0).is_ok());
}

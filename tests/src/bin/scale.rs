//! Measures how the scheduler grows: on real graphs of many tasks, and on a simulated exchange.
//!
//! With the arguments `TEBIBYTES WORKERS THREADS`, it simulates only that shuffle.

use std::time::{Duration, Instant};

use overhand_client::{Graph, Task, block_on};
use overhand_table::ClusterSize;
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::memory;
use overhand_tests::simulation::{large_exchange, planned_shuffle};

const RUNS: usize = 5;

/// Sums a tree in which each task has four inputs. Gives the time from building it to its result,
/// and the scheduler's peak memory.
fn reduce(tasks: u64) -> (Duration, u64) {
    let rig = Rig::new(Carrier::SharedMemory);
    let mut cluster = Cluster::new(&rig, "");
    cluster.add_workers_of("test-worker", 2, "");
    let (client, started) = (cluster.client(), Instant::now());
    let mut graph = Graph::new();
    let nodes = Vec::from_iter((0..tasks).map(|_| graph.add(Task::new("add", &1))));
    (1..nodes.len()).for_each(|child| graph.add_input(nodes[(child - 1) / 4], nodes[child]));
    graph.keep(nodes[0]);
    let sum = block_on(async { client.gather::<u64>(&client.submit_graph(graph).await?).await });
    assert_eq!(sum, Ok(vec![tasks]));
    (started.elapsed(), memory(cluster.scheduler.pid(), "VmHWM"))
}

fn main() {
    let numbers = std::env::args().skip(1).map(|arg| arg.parse().expect("not a number"));
    match Vec::from_iter(numbers)[..] {
        [] => {
            print_graphs();
            print_shuffles(&[(1, 136, 1), (1, 136, 8), (100, 1000, 1), (100, 1000, 8)]);
        }
        [tebibytes, workers, threads] => print_shuffles(&[(tebibytes, workers, threads)]),
        _ => panic!("usage: scripts/scale [TEBIBYTES WORKERS THREADS]"),
    }
}

fn print_graphs() {
    println!(
        "| Tasks | Median of {RUNS} | Tasks a second | Scheduler's peak memory |\n| --- | --- | --- | --- |"
    );
    let runs = Vec::from_iter((0..RUNS).map(|_| [100_000, 1_000_000].map(reduce)));
    let medians = [(0, 100_000), (1, 1_000_000)].map(|(size, tasks)| {
        let mut runs = Vec::from_iter(runs.iter().map(|run| run[size]));
        runs.sort();
        let (seconds, peak) =
            (runs[RUNS / 2].0.as_secs_f64(), runs.iter().map(|run| run.1).max().unwrap() >> 20);
        println!("| {tasks} | {seconds:.2} s | {:.0} | {peak} MiB |", f64::from(tasks) / seconds);
        seconds
    });
    println!("\nTen times the tasks took {:.1} times as long.\n", medians[1] / medians[0]);
    println!(
        "| Simulated exchange | Workers | Events | Instructions | Time in the core |\n| --- | --- | --- | --- | --- |"
    );
    for size in [1000, 10_000, 100_000] {
        let cost = large_exchange(size, size, 1000);
        println!(
            "| {size} × {size} | 1000 | {} | {} | {:.0} ms |",
            cost.events,
            cost.instructions,
            cost.time.as_secs_f64() * 1e3
        );
    }
}

fn print_shuffles(sizes: &[(u32, u32, u32)]) {
    println!(
        "\n| Simulated shuffle | Workers × threads | Parts | Bins | Mean message | Index entries for each MiB | Spilled | Graph |"
    );
    println!("|{}", " --- |".repeat(8));
    for &(tebibytes, workers, threads) in sizes {
        let bytes = u64::from(tebibytes) << 40;
        let shuffle =
            planned_shuffle(bytes, ClusterSize { workers, threads, memory_bytes: 16 << 30 });
        let flow = shuffle.flow;
        println!(
            "| {tebibytes} TiB | {workers} × {threads} | {} | {} | {} KiB | {:.1} | {:.0}% | {} MiB |",
            shuffle.partitions,
            shuffle.bins,
            (flow.bytes / flow.messages) >> 10,
            flow.shards as f64 / (bytes >> 20) as f64,
            100.0 * flow.spilled_bytes as f64 / bytes as f64,
            shuffle.graph_bytes >> 20
        );
    }
}

//! The Rust API, on real workers that have functions of their own.

use std::collections::HashSet;
use std::path::PathBuf;

use overhand_client::{Bytes, Client, Graph, Remote, Task, block_on};
use overhand_comm::conformance::pattern;
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::tables::{bucket, whole_sample};
use overhand_tests::{on_every_carrier, sample, wait_until};

on_every_carrier!(
    graphs_run_and_their_results_go_when_nobody_needs_them,
    a_broadcast_reaches_all_and_nobody_sends_it_more_than_twice
);

fn start<'a>(rig: &'a Rig, workers: usize) -> (Cluster<'a>, Client) {
    let mut cluster = Cluster::new(rig, "");
    cluster.add_workers_of("test-worker", workers, "");
    let client = cluster.client();
    (cluster, client)
}

fn submit(client: &Client, task: Task) -> Remote {
    block_on(client.submit(task)).unwrap()
}

fn one<T: serde::de::DeserializeOwned>(
    client: &Client,
    remote: &Remote,
) -> Result<T, overhand_client::Error> {
    Ok(block_on(client.gather(std::slice::from_ref(remote)))?.remove(0))
}

/// A task that runs until it is let through.
struct Gate(PathBuf);

impl Gate {
    fn new(rig: &Rig, name: &str) -> Self {
        Self(rig.sandbox.path(name))
    }

    fn task(&self) -> Task {
        Task::new("gate", &self.0)
    }

    fn has(&self, mark: &str) -> bool {
        self.0.with_extension(mark).exists()
    }

    fn wait_for(&self, mark: &str) {
        wait_until(mark, || self.has(mark));
    }

    fn open(&self) {
        std::fs::write(self.0.with_extension("open"), "").unwrap();
    }
}

fn graphs_run_and_their_results_go_when_nobody_needs_them(rig: &Rig) {
    let (_cluster, client) = start(rig, 3);
    let numbers = block_on(client.map("add", 0..10_000u64)).unwrap();
    assert_eq!(block_on(client.gather::<u64>(&numbers)).unwrap(), Vec::from_iter(0..10_000));
    let mut graph = Graph::new();
    let sums = Vec::from_iter(
        numbers.chunks(100).map(|numbers| graph.add(Task::new("add", &0).inputs(numbers))),
    );
    let total = graph.add(Task::new("add", &5).inputs(sums));
    graph.keep(total);
    let total = block_on(client.submit_graph(graph)).unwrap();
    drop(numbers);
    assert_eq!(block_on(client.gather::<u64>(&total)).unwrap(), [49_995_005]);

    let data = pattern(1, 5_000_000);
    let scattered = block_on(client.scatter(data.clone())).unwrap();
    let checksums = Vec::from_iter(
        (0..30).map(|_| submit(&client, Task::new("checksum", &()).input(&scattered))),
    );
    assert_eq!(block_on(client.gather::<u32>(&checksums)).unwrap(), [crc32fast::hash(&data); 30]);
    assert!(
        block_on(client.gather_bytes(&[scattered.clone(), scattered.clone()])).unwrap()
            == [data.clone(), data]
    );
    let names = block_on(client.run_on_every_worker::<String>("name", &())).unwrap();
    assert_eq!(names, ["w0", "w1", "w2"].map(|name| (name.to_owned(), name.to_owned())).into());

    let held = || {
        block_on(client.status())
            .unwrap()
            .workers
            .iter()
            .map(|worker| worker.bytes_held)
            .sum::<u64>()
    };
    wait_until("the data to be reported", || held() > 5_000_000);
    drop((total, scattered, checksums));
    wait_until("every result to be freed", || held() == 0);
}

fn a_broadcast_reaches_all_and_nobody_sends_it_more_than_twice(rig: &Rig) {
    broadcast_to_sixteen(rig, "");
    // With a second host, it goes in chunks.
    broadcast_to_sixteen(rig, "--host 127.0.0.2");
}

fn broadcast_to_sixteen(rig: &Rig, last_flags: &str) {
    const LEN: u64 = (8 << 20) + 17;
    let (mut cluster, client) = start(rig, 15);
    cluster.add_workers_of("test-worker", 1, last_flags);
    let hosts = block_on(client.status()).unwrap().workers.into_iter().map(|w| w.address.host);
    assert_eq!(HashSet::<_>::from_iter(hosts).len() > 1, !last_flags.is_empty());
    let data = pattern(2, LEN as usize);
    let remote = block_on(client.broadcast(data.clone())).unwrap();
    let checksums =
        Vec::from_iter((0..64).map(|_| submit(&client, Task::new("checksum", &()).input(&remote))));
    assert_eq!(block_on(client.gather::<u32>(&checksums)).unwrap(), [crc32fast::hash(&data); 64]);
    // Fifteen workers got it from another, once each, and no task had to fetch it.
    let transfers = block_on(client.transfers()).unwrap();
    assert!(
        transfers.len() == 15
            && transfers.iter().all(|pair| (pair.bytes_sent, pair.bytes_received) == (LEN, LEN)),
        "{transfers:?}"
    );
    for worker in block_on(client.status()).unwrap().workers {
        assert!(
            transfers.iter().filter(|pair| pair.from == worker.name).count() <= 2,
            "{transfers:?}"
        );
    }
    assert_eq!(
        block_on(async { client.gather_bytes(&[client.broadcast(Bytes::new()).await?]).await })
            .unwrap(),
        [Bytes::new()]
    );
}

#[test]
fn a_failure_reaches_the_client_with_its_cause_and_fails_only_its_dependants() {
    let rig = Rig::new(Carrier::Tcp);
    let (_cluster, client) = start(&rig, 1);
    for (function, cause) in [("fail", "No such file"), ("panic", "a panic: on purpose")] {
        let (bad, good) = (
            submit(&client, Task::new(function, &"on purpose")),
            submit(&client, Task::new("add", &1)),
        );
        let dependant = submit(&client, Task::new("add", &1).inputs([&good, &bad]));
        let error = one::<u64>(&client, &dependant).unwrap_err();
        assert!(
            error.code == "task_failed"
                && error.message.contains(cause)
                && error.message.contains(function),
            "{error:?}"
        );
        assert_eq!(
            (error.worker.as_deref(), one::<u64>(&client, &bad).as_ref()),
            (Some("w0"), Err(&error))
        );
        assert_eq!(one(&client, &submit(&client, Task::new("add", &1).input(&good))), Ok(2));
    }
}

#[test]
fn cycles_and_unknown_functions_are_refused_at_submission() {
    let rig = Rig::new(Carrier::Tcp);
    let (_cluster, client) = start(&rig, 1);
    let mut graph = Graph::new();
    let first = graph.add(Task::new("add", &1));
    let second = graph.add(Task::new("add", &1).input(first));
    graph.add_input(first, second);
    assert!(block_on(client.submit_graph(graph)).unwrap_err().message.contains("cycle"));
    assert!(
        block_on(client.submit(Task::new("ad", &1)))
            .unwrap_err()
            .message
            .contains("no worker has the function \"ad\"")
    );
    assert_eq!(one(&client, &submit(&client, Task::new("add", &1))), Ok(1));
}

#[test]
fn a_task_stops_when_it_is_cancelled_or_dropped_or_its_job_is() {
    let rig = Rig::new(Carrier::Tcp);
    let (cluster, client) = start(&rig, 1);
    for way in ["cancel", "drop", "job"] {
        let gate = Gate::new(&rig, way);
        let running = submit(&client, gate.task());
        let dependant = submit(&client, Task::new("add", &1).input(&running));
        gate.wait_for("began");
        match way {
            "cancel" => client.cancel(std::slice::from_ref(&running)),
            "job" => cluster.run("cancel 1").assert_clean(),
            _ => {}
        }
        assert!(way == "drop" || one::<u64>(&client, &dependant).unwrap_err().code == "cancelled");

        let _kept = (way != "drop").then_some((running, dependant));
        gate.wait_for("ended");
    }
    assert_eq!(one(&client, &submit(&client, Task::new("add", &1))), Ok(1));
}

#[test]
fn a_resource_is_held_by_one_task_at_a_time_on_a_worker_that_has_it() {
    let rig = Rig::new(Carrier::Tcp);
    let (mut cluster, client) = start(&rig, 1);
    let gates = ["a", "b", "c"].map(|name| Gate::new(&rig, name));
    let remotes = gates.each_ref().map(|gate| submit(&client, gate.task().resource("GPU", 1)));
    cluster.add_workers_of("test-worker", 1, "--nthreads 4 --resources GPU=1");
    for gate in &gates {
        gate.wait_for("began");
        // Others are served meanwhile, so the next holder would have begun if it could.
        assert_eq!(block_on(client.run_on_every_worker::<u64>("add", &1)).unwrap().len(), 2);
        assert_eq!(std::fs::read_to_string(gate.0.with_extension("began")).unwrap(), "w1");
        gate.open();
    }
    assert_eq!(block_on(client.gather::<u32>(&remotes)).unwrap(), [1; 3]);
}

#[test]
fn tasks_queued_behind_a_long_one_are_stolen() {
    let rig = Rig::new(Carrier::Tcp);
    let (mut cluster, client) = start(&rig, 1);
    let gate = Gate::new(&rig, "long");
    let _long = submit(&client, gate.task());
    gate.wait_for("began");
    let behind = block_on(client.map("name", [(); 5])).unwrap();
    cluster.add_workers_of("test-worker", 1, "");
    assert_eq!(block_on(client.gather::<String>(&behind)).unwrap(), ["w1"; 5]);
    assert!(!gate.has("ended"));
}

#[test]
fn a_function_sees_each_partition_of_a_shuffle_in_order() {
    let rig = Rig::new(Carrier::SharedMemory);
    let (_cluster, client) = start(&rig, 2);
    sample::write(&rig.sandbox.path("in"), 3, 500);
    let inputs = [rig.sandbox.path("in")];
    let each = |column: &str| {
        block_on(async {
            client
                .gather::<(u32, Vec<Option<i64>>)>(
                    &client
                        .map_partitions(
                            overhand_client::Table::new(&inputs),
                            &["customer"],
                            5,
                            "column",
                            &column,
                        )
                        .await?,
                )
                .await
        })
    };
    let whole = whole_sample(3, 500);
    let customers = Vec::from_iter(arrow_array::cast::as_primitive_array::<
        arrow_array::types::Int64Type,
    >(&whole["customer"]));
    let due = (0..5).map(|index| {
        (
            index,
            Vec::from_iter(
                customers.iter().copied().filter(|key| bucket(*key, 5) == index as usize),
            ),
        )
    });
    assert_eq!(each("customer").unwrap(), Vec::from_iter(due));
    assert!(each("city").unwrap_err().message.ends_with("(column) failed: not a column of longs"));
}

#[test]
fn lost_results_are_computed_again_and_a_task_that_kills_workers_is_named() {
    let rig = Rig::new(Carrier::Tcp);
    let (mut cluster, client) = start(&rig, 1);
    let scattered = block_on(client.scatter(vec![1])).unwrap();
    let second =
        submit(&client, Task::new("add", &2).input(&submit(&client, Task::new("add", &1))));
    assert_eq!(one(&client, &second), Ok(3));
    cluster.workers.clear();
    cluster.add_workers_of("test-worker", 4, "");
    assert_eq!(
        (one(&client, &second), one::<u8>(&client, &scattered).unwrap_err().code.as_str()),
        (Ok(3), "data_lost")
    );
    let error = one::<u8>(&client, &submit(&client, Task::new("crash", &()))).unwrap_err();
    assert!(error.code == "task_kills_workers" && error.message.contains("(crash)"), "{error:?}");
    assert_eq!(
        (one(&client, &second), block_on(client.status()).unwrap().workers.len()),
        (Ok(3), 1)
    );
}

#[test]
fn a_result_fails_once_its_client_or_its_scheduler_has_gone() {
    let rig = Rig::new(Carrier::Tcp);
    let (cluster, client) = start(&rig, 1);
    let orphan = submit(&cluster.client(), Gate::new(&rig, "never").task());
    assert!(one::<u32>(&client, &orphan).unwrap_err().message.contains("has been dropped"));
    let done = submit(&client, Task::new("add", &1));
    assert_eq!(one(&client, &done), Ok(1));
    cluster.scheduler.signal(overhand_tests::process::Signal::KILL);
    assert_eq!(
        [block_on(client.status()).unwrap_err().code, one::<u64>(&client, &done).unwrap_err().code],
        ["cluster_lost"; 2]
    );
}

#[test]
fn the_examples_run() {
    run_examples("");
}

#[test]
fn the_examples_of_the_first_release_still_run() {
    run_examples("released_");
}

fn run_examples(prefix: &str) {
    let sandbox = Rig::new(Carrier::Tcp).sandbox;
    sample::write(&sandbox.path("in"), 2, 1000);
    for (example, args, printed) in [
        ("graph", "", "9592 primes below 100000"),
        ("per_partition", "in city", "2000 rows have 6 distinct values of city"),
        ("tables", "in customer out", "sort: 2000 rows"),
    ] {
        let program = format!("examples/{prefix}{example}");
        let ended = sandbox.spawn(sandbox.command(&program).args(args.split_whitespace())).finish();
        ended.assert_clean();
        assert!(ended.stdout.contains(printed) && sandbox.processes().is_empty(), "{ended:?}");
    }
}

//! What a running cluster logs.

use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::sample;
use serde_json::Value;

/// All that the scheduler and two workers log of one shuffle, at debug level.
fn log_of_a_shuffle(format: &str) -> String {
    let mut rig = Rig::new(Carrier::Tcp);
    rig.variables = vec![("OVERHAND_LOG", "debug".into()), ("OVERHAND_LOG_FORMAT", format.into())];
    sample::write(&rig.sandbox.path("in"), 4, 100);
    let cluster = Cluster::with_workers(&rig, 2);
    cluster.run("shuffle in --on row --output out --partitions 3").json(0);
    cluster.run("shutdown").json(0);
    let servers = cluster.workers.into_iter().chain([cluster.scheduler]);
    servers.map(|server| server.finish().stderr).collect()
}

#[test]
fn each_transition_is_a_line_with_its_job_and_worker() {
    let log = log_of_a_shuffle("json");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let saying = |message: &str| -> Vec<&Value> {
        lines.iter().filter(|line| line["message"] == message).collect()
    };
    let names_a_worker = |line: &Value| line["worker"] == "w0" || line["worker"] == "w1";

    let (started, owned) = (saying("a run has started"), saying("a partition has an owner"));
    assert!(started.len() >= 4 + 3 && owned.len() >= 3, "{log}");
    assert!(started.iter().chain(&owned).all(|line| line["job"] == 1 && names_a_worker(line)));

    let changes = saying("a task has changed state");
    for task in 0..4 + 3 {
        let own = changes.iter().filter(|line| line["job"] == 1 && line["task"] == task);
        assert!(own.filter(|line| names_a_worker(line)).count() >= 2, "task {task}: {log}");
    }

    let links = saying("a link is up");
    assert!(!links.is_empty(), "{log}");
    assert!(links.iter().all(|line| names_a_worker(line) && line["transport"] == "tcp"));
}

#[test]
fn a_line_of_text_ends_in_its_fields() {
    let log = log_of_a_shuffle("text");
    assert!(log.contains("debug: a worker is ready job=1 worker=\"w1\"\n"), "{log}");
}

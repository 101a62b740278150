//! Jobs whose rows or whose work fall on one worker, while the others have room and time.

use std::time::Duration;

use overhand_client::block_on;
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::Rig;
use overhand_tests::process::{Process, Signal};
use overhand_tests::{sample, tables, wait_until};
use serde_json::Value;

use crate::trial::{Brake, JOBS, Trial, brakeable, wait_for_last_split, write_skewed};

on_both_transports!(
    a_hot_key_is_spread_over_the_workers,
    a_hot_key_survives_the_loss_of_a_worker_that_holds_some_of_it,
    a_key_that_the_cluster_cannot_hold_is_named_at_once,
    a_retirement_into_a_full_cluster_is_no_room,
    an_idle_worker_takes_over_the_parts_behind_a_long_task,
    many_parts_are_the_same_on_any_cluster,
);

/// Of the skewed input that these tests write.
const FILES: i64 = 12;
const INPUT_BYTES: u64 = FILES as u64 * (16 << 20);
/// With its memory, a worker can then hold 60% of that.
const SMALL_WORKER: &str = "--memory-limit 128MiB --spill-limit 94MiB";

fn assert_same_as_with_ample_memory(rig: &Rig, job: &str) {
    rig.sandbox
        .run(&format!("{job} --overwrite --output ample --json --memory-limit 8GiB"))
        .json(0);
    let [tight, ample] = ["tight", "ample"].map(|name| tables::files(&rig.sandbox.path(name)));
    assert!(tight == ample, "{job}");
}

/// Waits for a job, and gives its summary with the most that any worker held meanwhile.
fn watch(cluster: &Cluster<'_>, mut job: Process) -> (Value, u64) {
    let client = cluster.client();
    let mut most = 0;
    while !job.has_ended() {
        let workers = block_on(client.status()).unwrap().workers;
        most = workers
            .iter()
            .map(|worker| worker.bytes_held + worker.bytes_on_disk)
            .fold(most, u64::max);
        std::thread::sleep(Duration::from_millis(20));
    }
    (job.finish().json(0), most)
}

fn a_hot_key_is_spread_over_the_workers(rig: &Rig) {
    write_skewed(rig, FILES);
    for job in [
        "shuffle in --on key --partitions 8",
        "merge in keys.parquet --on key --how left --partitions 8",
        "merge keys.parquet in --on key --how outer --partitions 8",
    ] {
        let mut cluster = Cluster::new(rig, "");
        cluster.add_workers(4, SMALL_WORKER);
        let (summary, most) =
            watch(&cluster, cluster.begin(&format!("{job} --overwrite --output tight")));
        let share = most as f64 / INPUT_BYTES as f64;
        println!("{job}: one worker held {share:.2} of the input");
        assert!(share > 0.1 && share <= 0.45, "{job}: {share}");
        assert!(summary["workers_lost"] == 0 && summary["input_passes"] == 1.0, "{summary}");
        assert_eq!(summary["hot_key"]["values"][0], "7", "{summary}");
        assert_same_as_with_ample_memory(rig, job);
    }
}

fn a_hot_key_survives_the_loss_of_a_worker_that_holds_some_of_it(rig: &Rig) {
    write_skewed(rig, FILES);
    let mut cluster = brakeable(rig, "", 0);
    cluster.add_workers_of("test-worker", 1, "--resources w0=1 --memory-limit 128MiB");
    cluster.add_workers(3, "--memory-limit 128MiB");
    let brake = Brake::on(rig, &cluster, 0);
    // Partitions go to the workers in turn, from the youngest. So the second holds what another owns.
    let job = "shuffle in --on key --partitions 16";
    assert_ne!(tables::bucket(Some(7), 16) % 4, 2);
    let client = cluster.begin(&format!("{job} --output tight"));
    wait_for_last_split(&cluster);
    cluster.workers[1].signal(Signal::KILL);
    drop(brake);
    let summary = client.finish().json(0);
    // The hot partition is sent again, from the copies that were made after the loss itself. How much of it
    // crosses the network depends on which pieces its owner has read. Without it, the lost partitions
    // would be a quarter of the other keys, which have a twentieth of the input in all.
    assert!(summary["bytes_resent"].as_u64() > Some(INPUT_BYTES / 20), "{summary}");
    assert!(
        summary["workers_lost"] == 1 && summary["input_passes"].as_f64() < Some(2.5),
        "{summary}"
    );
    assert_same_as_with_ample_memory(rig, job);
}

fn a_key_that_the_cluster_cannot_hold_is_named_at_once(rig: &Rig) {
    write_skewed(rig, FILES);
    let mut cluster = Cluster::new(rig, "");
    cluster.add_workers(3, "--memory-limit 128MiB --spill-limit 10MiB");
    let error = &cluster.run("shuffle in --on key --partitions 8 --output out").json(1)["error"];
    let message = error["message"].as_str().unwrap();
    assert!(error["code"] == "no_room" && message.contains("3 workers"), "{error}");
    assert!(message.contains(r#"the key ("7") has about 95% of the rows, 18"#), "{error}");
    assert!(
        !cluster.scheduler.log().contains("goes on without") && !rig.sandbox.has_trace_of("out")
    );
}

fn a_retirement_into_a_full_cluster_is_no_room(rig: &Rig) {
    write_skewed(rig, 9);
    let mut cluster = Cluster::new(rig, "--steal-after 1h");
    cluster.add_workers_of(
        "test-worker",
        1,
        "--resources w0=1 --memory-limit 128MiB --spill-limit 40MiB",
    );
    cluster.add_workers(1, "--memory-limit 128MiB --spill-limit 40MiB");
    cluster.add_workers(1, "--drain-timeout 1h");
    let brake = Brake::on(rig, &cluster, 0);
    let client = cluster.begin("shuffle in --on data --partitions 9 --output out");
    wait_for_last_split(&cluster);
    cluster.workers[2].signal(Signal::TERM);
    wait_until("it to retire", || cluster.status()["workers"][2]["retiring"] == true);
    drop(brake);
    assert_eq!(client.finish().json(1)["error"]["code"], "no_room");
}

fn an_idle_worker_takes_over_the_parts_behind_a_long_task(rig: &Rig) {
    let mut cluster = Cluster::new(rig, "");
    cluster.add_workers_of("test-worker", 1, "--resources w0=1");
    cluster.add_workers(1, "");
    for job in JOBS {
        let trial = Trial::new(rig, &cluster, job);
        let _brake = Brake::on(rig, &cluster, 0);
        let summary = trial.finish(trial.begin(&cluster));
        assert!(summary["input_passes"] == 1.0 && summary["bytes_resent"] == 0, "{summary}");
    }
}

fn many_parts_are_the_same_on_any_cluster(rig: &Rig) {
    sample::write(&rig.sandbox.path("in"), 40, 500);
    let cluster = Cluster::with_workers(rig, 3);
    for job in JOBS {
        let job = format!("{job} --partitions 300");
        let summary = cluster.run(&format!("{job} --overwrite --output tight")).json(0);
        assert_eq!(summary["partitions"], 300);
        assert_same_as_with_ample_memory(rig, &job);
        if job.starts_with("shuffle") {
            let parts = tables::parts(&rig.sandbox.path("tight"));
            tables::assert_shuffled(&tables::whole_sample(40, 500), "customer", &parts);
        }
    }
}

//! Jobs that are stuck, slow or endless, and the one `status` call that says why.

use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch};
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::{Process, Signal, succeeds, wrapped};
use overhand_tests::{sample, skip, tables};
use serde_json::Value;

use crate::trial::{Brake, Trial, brakeable, wait_for_start};

const NO_FUSE: &str = "it needs FUSE, and the right to make a mount namespace";

/// A worker for which a folder stops answering as soon as a line is typed. Nobody serves that mount.
fn worker_with_bad_mount(rig: &Rig, cluster: &Cluster<'_>, folder: &str) -> Process {
    let script = format!(
        "exec 9<>/dev/fuse 8<&0; (read line <&8 && mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 none {folder} && echo mounted) & exec \"$@\""
    );
    let flags = format!("{} --no-nanny --nthreads 1 --name unlucky", cluster.address);
    let wrapper = ["unshare", "--mount", "sh", "-c", &script, "sh"];
    let worker = rig.sandbox.spawn(&mut wrapped(&wrapper, &rig.command("overhand-worker", &flags)));
    worker.wait_for_log(" joined ");
    worker
}

fn hang(worker: &mut Process) {
    worker.type_line("");
    assert_eq!(worker.line(), "mounted");
}

fn has_fuse() -> bool {
    succeeds("unshare --mount test -w /dev/fuse")
}

fn wait_for_cause(cluster: &Cluster<'_>, what: &str) -> Value {
    let find = |job: &Value| {
        job["waiting_for"].as_array()?.iter().find(|wait| wait["what"] == what).cloned()
    };
    find(&cluster.wait_for_job(|job| find(job).is_some())).unwrap()
}

#[test]
fn a_job_goes_on_without_a_worker_whose_mount_hangs() {
    if !has_fuse() {
        return skip(NO_FUSE);
    }
    for folder in ["in", "results"] {
        let rig = Rig::new(Carrier::Tcp);
        sample::write(&rig.sandbox.path("in"), 4, 1000);
        std::fs::create_dir(rig.sandbox.path("results")).unwrap();
        let mut cluster = Cluster::new(&rig, "");
        let mut unlucky = worker_with_bad_mount(&rig, &cluster, folder);
        hang(&mut unlucky);
        let job = "shuffle in --on row --partitions 4 --output results/out";
        let error = &cluster.run(&format!("{job} --io-timeout 1s")).json(75)["error"];
        assert!(error["code"] == "timed_out" && error["worker"] == "unlucky", "{error}");
        assert!(error["path"].as_str().unwrap().contains(folder), "{error}");

        let client = cluster.begin(&format!("{job} --io-timeout 1h"));
        let cause = wait_for_cause(&cluster, "disk");
        assert!(
            cause["worker"] == "unlucky" && cause["path"].as_str().unwrap().contains(folder),
            "{cause}"
        );
        client.signal(Signal::INT);
        client.finish();

        cluster.add_workers(1, "");
        let ended = cluster.run(&format!("{job} --io-timeout 3s"));
        assert!(
            ended.json(0)["rows"] == 4000
                && ended.stderr.contains("goes on without worker unlucky"),
            "{ended:?}"
        );
    }
}

#[test]
fn a_mount_that_hangs_in_mid_job_costs_only_its_worker() {
    if !has_fuse() {
        return skip(NO_FUSE);
    }
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 2, 1000);
    std::fs::create_dir(rig.sandbox.path("results")).unwrap();
    let cluster = brakeable(&rig, "", 1);
    let mut unlucky = worker_with_bad_mount(&rig, &cluster, "results");
    let brake = Brake::on(&rig, &cluster, 0);
    let client =
        cluster.begin("shuffle in --on row --partitions 4 --output results/out --io-timeout 3s");
    cluster.wait_for_job(|job| job["name"] == "shuffle" && job["state"] == "running");
    hang(&mut unlucky);
    drop(brake);
    let ended = client.finish();
    assert!(
        ended.json(0)["workers_lost"] == 1 && ended.stderr.contains("without worker unlucky"),
        "{ended:?}"
    );
    tables::assert_shuffled(
        &tables::whole_sample(2, 1000),
        "row",
        &tables::parts(&rig.sandbox.path("results/out")),
    );
}

#[test]
fn a_starved_job_names_the_job_that_has_the_threads() {
    let rig = Rig::new(Carrier::Tcp);
    let cluster = brakeable(&rig, "", 1);
    let trial = Trial::new(&rig, &cluster, "shuffle in --on customer");
    let brake = Brake::on(&rig, &cluster, 0);
    let client = trial.begin(&cluster);
    wait_for_start(&cluster);
    assert_eq!(wait_for_cause(&cluster, "workers")["message"], "their threads are taken by job 2");
    let text = rig.sandbox.run(&format!("status --scheduler {}", cluster.address)).stdout;
    assert!(text.contains("waits for  workers: their threads are taken by job 2"), "{text}");
    let status = cluster.status();
    assert!(
        status["jobs"][1]["running_tasks"] == 1 && status["jobs"][2]["running_tasks"] == 0,
        "{status}"
    );
    assert_eq!(status["workers"][0]["version"], env!("CARGO_PKG_VERSION"));
    drop(brake);
    let summary = trial.finish(client);
    let job = cluster.run("status 3").json(0);
    assert!(job["rows_read"] == summary["rows"] && job["rows_written"] == summary["rows"], "{job}");
}

#[test]
fn a_sender_says_which_owner_it_waits_for() {
    let rig = Rig::new(Carrier::Tcp);
    let cluster = brakeable(&rig, "--worker-ttl 1h", 2);
    let trial = Trial::new(&rig, &cluster, "shuffle in --on customer");
    let brakes = [0, 1].map(|worker| Brake::on(&rig, &cluster, worker));
    let client = trial.begin(&cluster);
    wait_for_start(&cluster);
    cluster.workers[1].signal(Signal::STOP);
    drop(brakes);
    let cause = wait_for_cause(&cluster, "credit");
    let owner = cluster.status()["workers"][1]["address"].clone();
    assert!(
        cause["worker"] == "w0"
            && cause["message"].as_str().unwrap().contains(owner.as_str().unwrap()),
        "{cause}"
    );
    assert_eq!(wait_for_cause(&cluster, "link")["worker"], "w1");
    cluster.workers[1].signal(Signal::CONT);
    trial.finish(client);
}

#[test]
fn a_merge_that_blows_up_is_foreseen_and_can_be_stopped() {
    let rig = Rig::new(Carrier::Tcp);
    let mut random = fastrand::Rng::with_seed(72);
    let keys = Int64Array::from_iter_values((0..600_000).map(|_| random.i64(0..5)));
    let batch = RecordBatch::try_from_iter([("region", Arc::new(keys) as _)]).unwrap();
    tables::write(&rig.sandbox.path("wide.parquet"), &batch, 100_000);
    let cluster = Cluster::with_workers(&rig, 1);
    let job = "merge wide.parquet wide.parquet --on region";
    let is_warned = |text: &str| text.contains("about 72 billion rows") && text.contains("region");
    let explained = cluster.run(&format!("{job} --explain"));
    assert!(
        is_warned(&explained.stderr)
            && explained.json(0)["estimated_rows"].as_u64() > Some(71_000_000_000)
    );

    assert!(is_warned(&cluster.run(&format!("{job} --output out --detach")).stderr));
    let status = cluster.wait_for_job(|job| job["rows_written"].as_u64() > Some(1_200_000));
    assert!(is_warned(status["notes"][0]["text"].as_str().unwrap()), "{status}");
    cluster.run("cancel 1").json(0);
    let stopped = cluster.run(&format!("{job} --output stopped --max-rows 2000000")).json(1);
    assert!(
        stopped["error"]["code"] == "too_many_rows" && !rig.sandbox.has_trace_of("stopped"),
        "{stopped}"
    );

    sample::write(&rig.sandbox.path("in"), 2, 1000);
    let job = "merge in in --on row --output exact --max-rows";
    assert_eq!(cluster.run(&format!("{job} 1999")).json(1)["error"]["code"], "too_many_rows");
    cluster.run(&format!("{job} 2000")).assert_clean();
}

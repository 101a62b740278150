//! A job that cannot be done says why, and leaves no output and no process.

use std::fs;

use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::{Sandbox, Signal, succeeds};
use overhand_tests::{sample, skip, wait_until};

#[track_caller]
fn assert_fails(sandbox: &Sandbox, args: &str, status: i32, code: &str, cause: &str) {
    let ended = sandbox.run(&format!("shuffle {args} --output out --json"));
    let printed = ended.json(status);
    assert!(printed["state"] == "failed" && printed["error"]["code"] == code, "{ended:?}");
    assert!(ended.stderr.contains(cause) && !ended.stderr.contains("panicked"), "{ended:?}");
    assert!(!sandbox.has_trace_of("out") && sandbox.processes().is_empty());
}

#[test]
fn bad_inputs_and_flags_are_named() {
    let sandbox = Sandbox::default();
    sample::write(&sandbox.path("in"), 2, 100);
    fs::create_dir(sandbox.path("empty")).unwrap();
    assert_fails(
        &sandbox,
        "in absent.parquet --on row",
        1,
        "input_missing",
        "absent.parquet does not exist",
    );
    assert_fails(&sandbox, "empty --on row", 1, "input_missing", "matches no Parquet");
    assert_fails(&sandbox, "in/*.pq --on row", 1, "input_missing", "matches no Parquet");
    assert_fails(&sandbox, "gs://bucket/in --on row", 1, "unsupported", "gs:// is not supported");
    assert_fails(
        &sandbox,
        "in --on custmer",
        1,
        "bad_key",
        "no column \"custmer\"; the closest are \"customer\"",
    );
    assert_fails(&sandbox, "in --on row --partitions 0", 2, "usage", "--partitions");
    assert_fails(
        &sandbox,
        "in --on row --format arrow --compression snappy",
        2,
        "usage",
        "cannot hold snappy",
    );
    assert_fails(&sandbox, "in --on row --memory-limit 1MiB", 2, "usage", "at least 128MiB");
    assert_fails(&sandbox, "in --on row --protocol tls", 2, "usage", "--tls-cert");
    assert_fails(
        &sandbox,
        "in --on row --local-directory in/sales.0.parquet",
        1,
        "no_workers",
        "cannot be spilled to",
    );
}

#[test]
fn a_damaged_file_is_named_wherever_the_damage_is() {
    let sandbox = Sandbox::default();
    sample::write(&sandbox.path("in"), 3, 5000);
    let (path, whole) =
        (sandbox.path("in/sales.1.parquet"), fs::read(sandbox.path("in/sales.1.parquet")).unwrap());
    let mut overwritten = whole.clone();
    overwritten[whole.len() / 4..whole.len() / 2].fill(0xff);
    for damaged in [&whole[..0], &whole[..whole.len() - 5], &overwritten] {
        fs::write(&path, damaged).unwrap();
        assert_fails(&sandbox, "in --on row", 1, "input_damaged", "sales.1.parquet is damaged");
    }
}

#[test]
fn a_scheduler_that_refuses_or_says_nothing_is_given_up() {
    let sandbox = Sandbox::default();
    sample::write(&sandbox.path("in"), 1, 10);
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let job =
        format!("in --on row --connect-timeout 1s --scheduler {}", mute.local_addr().unwrap());
    assert_fails(&sandbox, &job, 1, "unreachable", "did not answer");
    // Nothing else can take the port: it stays in use on this address.
    assert_fails(&sandbox, &job.replace("127.0.0.1", "127.0.0.2"), 1, "unreachable", "refused");
    assert_fails(
        &sandbox,
        "in --on row --scheduler-file none.json --wait-timeout 1s",
        1,
        "unreachable",
        "none.json",
    );
    assert_fails(
        &sandbox,
        "in --on row --workers 1 --wait-for-workers 2 --wait-timeout 2s",
        1,
        "no_workers",
        "of 2 workers joined",
    );
}

#[test]
fn a_signal_in_mid_job_leaves_nothing_of_a_local_cluster() {
    let sandbox = Sandbox::default();
    sample::write(&sandbox.path("in"), 1, 20_000);
    for (signal, status) in [(Signal::INT, Some(130)), (Signal::TERM, Some(143))] {
        let client = sandbox
            .spawn(&mut sandbox.overhand("shuffle in --on row --output out --partitions 20000"));
        wait_until("a part to be written", || {
            sandbox
                .list(".")
                .iter()
                .any(|name| !sandbox.list(&format!("{name}/attempts")).is_empty())
        });
        client.signal(signal);
        assert_eq!(client.finish().code, status);
        assert_eq!(
            (sandbox.processes(), sandbox.has_trace_of("out")),
            (vec![], false),
            "{signal:?}"
        );
    }
}

#[test]
fn a_job_ends_with_its_client_its_cancellation_or_its_scheduler() {
    let rig = Rig::new(Carrier::SharedMemory);
    sample::write(&rig.sandbox.path("in"), 2, 20_000);
    let cluster = Cluster::with_workers(&rig, 2);
    let begin = |id: u64| {
        let client = cluster.begin("shuffle in --on row --output out --partitions 50000");
        cluster.wait_for_job(|job| job["id"] == id && job["progress"].as_f64() > Some(0.5));
        client
    };
    // What a crash leaves for the next run is tested with the resuming of jobs.
    drop(begin(1));
    cluster.wait_for_job(|job| job["state"] == "cancelled");
    wait_until("its memory to go", || {
        cluster.status()["workers"]
            .as_array()
            .unwrap()
            .iter()
            .all(|worker| worker["bytes_held"] == 0 && worker["tasks"] == 0)
    });

    let client = begin(2);
    cluster.run("cancel 2").assert_clean();
    assert_eq!(
        (&client.finish().json(1)["state"], rig.sandbox.has_trace_of("out")),
        (&"cancelled".into(), false)
    );
    assert_eq!(cluster.run("cancel 2").json(1)["error"]["code"], "not_found");

    let client = begin(3);
    cluster.scheduler.signal(Signal::KILL);
    assert_eq!(
        (&client.finish().json(75)["error"]["code"], rig.sandbox.path("out").exists()),
        (&"cluster_lost".into(), false)
    );
}

#[test]
fn an_input_that_changes_fails_the_job() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 1, 10);
    let mut cluster = Cluster::new(&rig, "");
    let client = cluster.begin("shuffle in --on row --output out");
    cluster.wait_for_job(|job| job["state"] == "waiting");
    sample::write(&rig.sandbox.path("in"), 1, 11);
    cluster.add_workers(1, "");
    let error = &client.finish().json(1)["error"];
    assert!(
        error["code"] == "input_changed"
            && error["worker"] == "w0"
            && !rig.sandbox.has_trace_of("out"),
        "{error}"
    );
}

#[test]
fn a_worker_that_cannot_see_the_files_fails_the_job_before_data_moves() {
    if !succeeds("unshare --mount true") {
        return skip("it needs the right to make a mount namespace");
    }
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 4, 100);
    fs::create_dir(rig.sandbox.path("results")).unwrap();
    let cluster = Cluster::with_workers(&rig, 1);
    for (hidden, code) in [("in", "input_missing"), ("results", "output_failed")] {
        let script = format!(
            "mount -t tmpfs none {hidden} && exec \"$0\" {} --no-nanny --name {hidden}",
            cluster.address
        );
        let mut command = rig.sandbox.command("/usr/bin/env");
        let blind = rig.sandbox.spawn(
            command
                .args(["unshare", "--mount", "sh", "-c", &script])
                .arg(rig.command("overhand-worker", "").get_program()),
        );
        blind.wait_for_log(" joined ");
        let error = &cluster.run("shuffle in --on row --partitions 4 --output results/out").json(1)
            ["error"];
        assert!(error["code"] == code && error["worker"] == hidden, "{error}");
        assert_eq!(cluster.wait_for_job(|job| job["state"] == "failed")["bytes_sent"], 0);
        drop(blind);
        cluster.scheduler.wait_for_log(&format!("worker {hidden} left"));
    }
}

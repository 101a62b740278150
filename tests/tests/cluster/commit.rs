//! The commit, when something has changed in mid-job, and when its worker is evicted.

use std::fs;

use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::{Process, Signal, send_signal, wrapped};
use overhand_tests::{sample, tables, wait_for, wait_until};

use crate::hidden::{self, Snapshot};

const JOB: &str = "shuffle in --on customer --partitions 8";

/// A worker that stops itself at one call. Gives its tracer, and its own id.
fn stopping_worker(rig: &Rig, cluster: &Cluster<'_>, call: &str, when: u32) -> (Process, u32) {
    let strace = format!(
        "strace -f -qq -o logs/calls -e trace={call} -e inject={call}:signal=STOP:when={when}"
    );
    let command = rig.command(
        "overhand-worker",
        &format!("{} --no-nanny --nthreads 1 --name stopping", cluster.address),
    );
    let tracer = rig.sandbox.spawn(&mut wrapped(&Vec::from_iter(strace.split(' ')), &command));
    tracer.wait_for_log(" joined ");
    let pid = cluster.status()["workers"][0]["pid"].as_u64().unwrap();
    (tracer, pid as u32)
}

fn wait_for_stop(rig: &Rig) {
    wait_until("the worker to stop", || {
        fs::read_to_string(rig.sandbox.path("logs/calls"))
            .is_ok_and(|calls| calls.contains("stopped by SIGSTOP"))
    });
}

/// Calls `meddle` when a job has finished some of its parts, and cannot commit yet.
fn run_meddled(rig: &Rig, cluster: &mut Cluster<'_>, meddle: impl FnOnce()) -> Process {
    sample::write(&rig.sandbox.path("in"), 2, 1000);
    cluster.add_workers(1, "");
    let client = cluster.begin("shuffle in --on customer --partitions 3000 --output out");
    wait_until("a part to be finished", || hidden::receipts(rig, "out") > 20);
    cluster.workers[0].signal(Signal::STOP);
    assert!(hidden::receipts(rig, "out") < 3000, "the job was not stopped in time");
    meddle();
    cluster.workers[0].signal(Signal::CONT);
    client
}

#[test]
fn a_stray_file_in_the_output_loses_nothing_and_a_rerun_only_commits() {
    let rig = Rig::new(Carrier::Tcp);
    let mut cluster = Cluster::new(&rig, "");
    fs::create_dir(rig.sandbox.path("out")).unwrap();
    let stray = rig.sandbox.path("out/.DS_Store");
    let error = run_meddled(&rig, &mut cluster, || fs::write(&stray, "").unwrap()).finish().json(1)
        ["error"]
        .clone();
    let (message, folder) = (error["message"].as_str().unwrap(), &hidden::folders(&rig, "out")[0]);
    assert!(message.contains(".DS_Store") && message.contains(folder.to_str().unwrap()), "{error}");

    let before = Snapshot::take(&rig, "out");
    let rerun = || cluster.run("shuffle in --on customer --partitions 3000 --output out");
    assert_eq!(rerun().json(1)["error"]["code"], "output_exists");
    fs::remove_file(stray).unwrap();
    let summary = rerun().json(0);
    assert!(
        summary["partitions_resumed"] == 3000 && summary["phases"]["split"].is_null(),
        "{summary}"
    );
    assert!(before.kept_in(&rig, "out") == 3000 && hidden::folders(&rig, "out").is_empty());
    tables::assert_shuffled(
        &tables::whole_sample(2, 1000),
        "customer",
        &tables::parts(&rig.sandbox.path("out")),
    );
}

#[test]
fn a_part_that_is_cut_short_or_removed_is_written_again() {
    let rig = Rig::new(Carrier::Tcp);
    let mut cluster = Cluster::new(&rig, "");
    let meddle = || {
        let mut parts = hidden::files(&rig, "out", "part-");
        parts.sort_by_key(|part| part.metadata().unwrap().modified().unwrap());
        let file = fs::File::options().write(true).open(&parts[0]).unwrap();
        file.set_len(file.metadata().unwrap().len() - 1).unwrap();
        fs::remove_file(&parts[1]).unwrap();
    };
    let ended = run_meddled(&rig, &mut cluster, meddle).finish();
    assert!(
        ended.json(0)["rows"] == 2000 && ended.stderr.contains("written again, and so are 1 more"),
        "{ended:?}"
    );
    tables::assert_shuffled(
        &tables::whole_sample(2, 1000),
        "customer",
        &tables::parts(&rig.sandbox.path("out")),
    );
}

#[test]
fn a_worker_that_is_evicted_in_its_commit_can_publish_nothing() {
    for is_cancelled in [false, true] {
        let rig = Rig::new(Carrier::Tcp);
        sample::write(&rig.sandbox.path("in"), 2, 1000);
        let mut cluster = Cluster::new(&rig, "--worker-ttl 3s");
        // Only a commit syncs a folder, once it has gathered the parts.
        let (tracer, evicted) = stopping_worker(&rig, &cluster, "fsync", 1);
        cluster.run(&format!("{JOB} --output out --detach")).json(0);
        wait_for_stop(&rig);
        cluster.scheduler.wait_for_log("worker stopping left");
        if is_cancelled {
            cluster.run("cancel 1").json(0);
        } else {
            let before = Snapshot::take(&rig, "out");
            cluster.add_workers(1, "");
            assert!(
                cluster.run("wait 1").json(0)["rows"] == 2000 && before.kept_in(&rig, "out") == 8
            );
            fs::rename(rig.sandbox.path("out"), rig.sandbox.path("taken")).unwrap();
        }
        send_signal(evicted, Signal::CONT);
        wait_for("the worker to join again", || {
            (tracer.log().matches(" joined ").count() == 2).then_some(())
        });
        wait_until("the hidden folder to go", || hidden::folders(&rig, "out").is_empty());
        cluster.shut_down();
        tracer.finish();
        assert!(!rig.sandbox.has_trace_of("out"));
    }
}

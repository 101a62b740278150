//! The same command again, after a crash.

use std::fs;

use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::{Process, Signal, send_signal, succeeds, wrapped};
use overhand_tests::{sample, skip, tables, wait_until};

use crate::hidden::{self, Snapshot};

/// Makes each sync slow, so that no job can end between two looks at it.
const SLOW_DISK: &str = "strace -f --seccomp-bpf -qq -o /dev/null -e trace=fdatasync -e inject=fdatasync:delay_enter=20ms";

fn begin_slowly(rig: &Rig, before: &str, job: &str) -> Process {
    let command =
        rig.command("overhand", &format!("{job} --output out --protocol tcp --nthreads 1"));
    rig.sandbox.spawn(&mut wrapped(
        &Vec::from_iter(format!("{SLOW_DISK} {before}").split_whitespace()),
        &command,
    ))
}

/// Kills every process of a local cluster's job once it has finished so many parts.
fn crash(rig: &Rig, job: &str, parts: usize) -> Snapshot {
    let tracer = begin_slowly(rig, "", job);
    wait_until("parts to be finished", || hidden::receipts(rig, "out") >= parts);
    kill_all(rig, tracer);
    Snapshot::take(rig, "out")
}

fn kill_all(rig: &Rig, tracer: Process) {
    // Nothing that is traced gets past its next sync meanwhile.
    tracer.signal(Signal::STOP);
    for pid in rig.sandbox.processes().into_iter().filter(|pid| *pid != tracer.pid()) {
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_raw(pid as i32).unwrap(),
            Signal::KILL,
        );
    }
    send_signal(tracer.pid(), Signal::CONT);
    tracer.finish();
    wait_until("all to die", || rig.sandbox.processes().is_empty());
}

fn assert_same_as_calm(rig: &Rig, job: &str, summary: &serde_json::Value) {
    let calm =
        rig.sandbox.run(&format!("{job} --output calm --overwrite --json --protocol tcp")).json(0);
    assert!(
        tables::files(&rig.sandbox.path("out")) == tables::files(&rig.sandbox.path("calm")),
        "{job}"
    );
    for field in ["rows", "left", "right", "largest_partition_rows"] {
        assert_eq!(summary[field], calm[field], "{job}: {field}");
    }
}

#[test]
fn every_kind_of_job_writes_only_the_parts_that_are_missing() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 64, 300);
    tables::write(&rig.sandbox.path("few.parquet"), &sample::batch(18_000, 3000), 1000);
    rig.sandbox.run("shuffle in --on row --partitions 64 --output buckets --json").json(0);
    let jobs = [
        ("shuffle in --on customer", 64),
        ("shuffle in --on customer", 1000),
        ("sort in --by day", 64),
        ("merge in few.parquet --on row --how outer", 64),
        ("merge in few.parquet --on row --layout any", 64),
        ("merge buckets buckets --on row", 64),
    ];
    for (job, parts) in jobs {
        let job = format!("{job} --partitions {parts}");
        let before = crash(&rig, &job, parts / 2);
        assert!(before.receipts < parts, "{job} was not stopped in time");
        // Another cluster has other bins.
        let rerun =
            rig.sandbox.run(&format!("{job} --output ./out/ --json --workers 3 --protocol tcp"));
        let summary = rerun.json(0);
        assert!(
            rerun.stderr.contains(&format!("resuming: {} of {parts} parts", before.receipts)),
            "{rerun:?}"
        );
        assert_eq!(
            [&summary["partitions_resumed"], &before.kept_in(&rig, "out").into()],
            [before.receipts; 2],
            "{job}"
        );
        assert_same_as_calm(&rig, &job, &summary);
        assert!(hidden::folders(&rig, "out").is_empty());
        fs::remove_dir_all(rig.sandbox.path("out")).unwrap();
    }
}

#[test]
fn a_changed_input_or_flag_starts_afresh() {
    let rig = Rig::new(Carrier::Tcp);
    let job = "shuffle in --on customer --partitions 64";
    let changes: [(&dyn Fn(), &str); 3] = [
        (
            &|| {
                tables::write(
                    &rig.sandbox.path("in/sales.1.parquet"),
                    &sample::batch(7, 1000),
                    1000,
                )
            },
            "",
        ),
        (&|| sample::write(&rig.sandbox.path("in/more"), 1, 5), ""),
        (&|| {}, "--compression zstd"),
    ];
    sample::write(&rig.sandbox.path("in"), 2, 1000);
    for (change, flags) in changes {
        let before = crash(&rig, job, 16);
        change();
        let rerun = rig.sandbox.run(&format!("{job} {flags} --output out --json --protocol tcp"));
        let summary = rerun.json(0);
        assert!(
            rerun.stderr.contains("starts afresh") && before.kept_in(&rig, "out") == 0,
            "{rerun:?}"
        );
        assert_same_as_calm(&rig, &format!("{job} {flags}"), &summary);
        assert!(hidden::folders(&rig, "out").is_empty());
        fs::remove_dir_all(rig.sandbox.path("out")).unwrap();
    }
}

#[test]
fn a_killed_client_or_a_lost_scheduler_leaves_the_finished_parts() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 1, 20_000);
    let job = "shuffle in --on row --partitions 6000";
    let has_more_than =
        |parts| wait_until("parts to be finished", || hidden::receipts(&rig, "out") > parts);

    let client = rig.sandbox.spawn(&mut rig.command("overhand", &format!("{job} --output out")));
    has_more_than(0);
    drop(client);
    wait_until("the local cluster to end", || rig.sandbox.processes().is_empty());
    let first = Snapshot::take(&rig, "out");
    // A run that finds no cluster must not cost the parts.
    rig.sandbox
        .run(&format!("{job} --output out --scheduler-file none --wait-timeout 0.1 --json"))
        .json(1);

    let cluster = Cluster::with_workers(&rig, 2);
    let client = cluster.begin(&format!("{job} --output out"));
    has_more_than(first.receipts);
    cluster.scheduler.signal(Signal::KILL);
    let error = &client.finish().json(75)["error"];
    assert!(
        error["message"].as_str().unwrap().contains("the finished parts are kept in"),
        "{error}"
    );
    drop(cluster);

    let second = Snapshot::take(&rig, "out");
    let summary = rig.sandbox.run(&format!("{job} --output out --json")).json(0);
    assert!(
        first.kept_in(&rig, "out") >= first.receipts
            && second.kept_in(&rig, "out") >= second.receipts
    );
    assert_same_as_calm(&rig, job, &summary);
}

#[test]
fn the_files_of_a_job_on_another_machine_are_used_and_never_removed() {
    const ELSEWHERE: &str = "unshare --pid --fork --mount-proc";
    if !succeeds(&format!("{ELSEWHERE} true")) {
        return skip("it needs the right to make a namespace of processes");
    }
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 2, 1000);
    let job = "shuffle in --on customer --partitions 64 --overwrite";
    let first = begin_slowly(&rig, ELSEWHERE, job);
    wait_until("parts to be finished", || hidden::receipts(&rig, "out") >= 16);
    first.signal(Signal::STOP);
    let before = Snapshot::take(&rig, "out");

    let second = rig.sandbox.run(&format!("{job} --output out --json --protocol tcp"));
    assert!(second.json(0)["partitions_resumed"].as_u64() >= Some(before.receipts as u64));
    assert!(second.stderr.contains("may still be running"), "{second:?}");
    rig.sandbox
        .run(&format!("{job} --output out --compression none --json --protocol tcp"))
        .json(0);

    first.signal(Signal::CONT);
    let ended = first.finish();
    assert!(ended.code == Some(0) && ended.stderr.is_empty(), "{ended:?}");
    assert!(
        before.kept_in(&rig, "out") >= before.receipts && hidden::folders(&rig, "out").is_empty()
    );
}

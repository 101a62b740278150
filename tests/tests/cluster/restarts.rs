//! A scheduler with a state directory, which is killed and started again.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use overhand_client::block_on;
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::{HANG, sample, scale, tables, wait_until};

use crate::hidden::{self, Snapshot};
use crate::trial::Trial;

const PARTS: usize = 32;

on_both_transports!(detached_jobs_survive_a_kill_at_any_moment);

/// Some moments last under a millisecond, so it does not pause between two looks.
fn spin_until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < HANG, "the moment never came");
        std::thread::yield_now();
    }
}

fn detached_jobs_survive_a_kill_at_any_moment(rig: &Rig) {
    sample::write(&rig.sandbox.path("in"), 12, 2000);
    let mut cluster = Cluster::lasting(rig, 2);
    let mut random = fastrand::Rng::with_seed(19);
    let out = rig.sandbox.path("troubled");
    for job in ["shuffle in --on customer", "merge in in --on row", "sort in --by day"] {
        let trial = Trial::new(rig, &cluster, job);
        let mut moments = BTreeMap::<&str, usize>::new();
        for kill in 0..scale(4, 100) {
            let _ = fs::remove_dir_all(&out);
            let observer = cluster.client();
            let id = cluster
                .run(&format!("{job} --partitions {PARTS} --output troubled --detach"))
                .json(0)["job"]
                .clone();
            let (progress, receipts) = (random.f64() / 2.0, random.usize(1..PARTS));
            spin_until(|| {
                let has_come = match kill % 4 {
                    0 => {
                        block_on(observer.status()).unwrap().jobs.last().unwrap().progress
                            >= progress
                    }
                    1 => hidden::receipts(rig, "troubled") >= receipts,
                    2 => !hidden::files(rig, "troubled", "gathered").is_empty(),
                    _ => false,
                };
                has_come || out.exists()
            });
            let (before, moment) = cluster.restart_scheduler(|| {
                let before = Snapshot::take(rig, "troubled");
                let moment = match (out.exists(), hidden::folders(rig, "troubled").is_empty()) {
                    (true, true) => "after the end",
                    (true, false) => "after the rename",
                    _ if before.receipts >= PARTS => "in the commit",
                    _ if before.receipts > 0 => "among the parts",
                    _ => "before any part",
                };
                (before, moment)
            });
            *moments.entry(moment).or_default() += 1;
            let summary = trial.finish(cluster.begin(&format!("wait {id}")));
            assert!(summary["job"] == id && summary["rows"] == trial.calm["rows"], "{summary}");
            assert!(
                before.kept_in(rig, "troubled") >= before.receipts,
                "{job}, kill {kill}: {before:?}"
            );
            assert!(hidden::folders(rig, "troubled").is_empty(), "{job}, kill {kill} {moment}");
        }
        println!("{job} on {:?}: {moments:?}", rig.carrier);
    }
}

#[test]
fn clients_come_back_and_the_history_survives_a_torn_write() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 2, 1000);
    let mut cluster = Cluster::lasting(&rig, 1);
    let first = cluster.run("shuffle in --on row --output first --name first").json(0);
    let late = "--on row --wait-for-workers 2 --output";
    cluster.run(&format!("shuffle in {late} detached --detach --name second")).json(0);
    let waiter = cluster.begin("wait second");
    let attached = cluster.begin(&format!("shuffle in {late} attached"));
    cluster.wait_for_job(|job| job["id"] == 3);
    let killed = cluster.begin(&format!("shuffle in {late} killed"));
    cluster.wait_for_job(|job| job["id"] == 4);

    let second = rig
        .sandbox
        .run("scheduler --port 0 --state-directory state --scheduler-file scheduler.json");
    assert!(
        second.code == Some(1) && second.stderr.contains("another scheduler is using it"),
        "{second:?}"
    );
    // Where each machine has its own locks, the second finds the file unlocked.
    let lock = rig.sandbox.path("state/lock");
    fs::copy(&lock, rig.sandbox.path("logs/lock")).unwrap();
    fs::rename(rig.sandbox.path("logs/lock"), &lock).unwrap();
    assert!(
        rig.sandbox
            .run("scheduler --port 0 --state-directory state")
            .stderr
            .contains("another scheduler")
    );

    cluster.restart_scheduler(|| {
        drop(killed);
        let path = rig.sandbox.path("state/jobs");
        let whole = fs::read(&path).unwrap();
        fs::write(path, [&whole[..], &whole[100..200]].concat()).unwrap();
    });
    cluster.scheduler.wait_for_log("torn or damaged");
    cluster.add_workers(1, "");
    assert_eq!([waiter, attached].map(|client| client.finish().json(0)["job"].clone()), [2, 3]);
    for output in ["detached", "attached"] {
        assert!(
            tables::files(&rig.sandbox.path(output)) == tables::files(&rig.sandbox.path("first"))
        );
    }
    assert_eq!(cluster.run("wait 4").json(1)["state"], "cancelled");
    wait_until("the killed client's files to go", || !rig.sandbox.has_trace_of("killed"));
    let again = cluster.run("wait first").json(0);
    assert!(again["rows"] == first["rows"] && again["output"] == first["output"], "{again}");
    assert_eq!(cluster.run("shuffle in --on row --output next").json(0)["job"], 5);
}

#[test]
fn a_job_goes_on_after_a_shutdown_and_an_upgrade() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 2, 1000);
    let mut cluster = Cluster::lasting(&rig, 0);
    cluster.run("sort in --by day:desc --output out --detach --name sorted").json(0);
    cluster.run("shutdown").json(0);
    wait_until("the scheduler to exit", || cluster.scheduler.has_ended());
    cluster.restart_scheduler(|| {
        // Another release's plan cannot be read, so the job is planned again from its request.
        let path = rig.sandbox.path("state/jobs");
        let lines = fs::read_to_string(&path).unwrap();
        let lines = lines.lines().map(|line| {
            let json = line[9..]
                .replace(r#""release":""#, r#""release":"0.0."#)
                .replace(r#""plan":""#, r#""plan":"AAAA"#);
            format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes()))
        });
        fs::write(path, String::from_iter(lines)).unwrap();
    });
    cluster.add_workers(1, "");
    cluster.run("wait sorted").json(0);
    cluster.run("sort in --by day:desc --output calm").json(0);
    assert!(tables::files(&rig.sandbox.path("out")) == tables::files(&rig.sandbox.path("calm")));
}

//! A job that loses a worker gives the same files.

use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::Signal;
use overhand_tests::{sample, tables};

const JOBS: [&str; 3] =
    ["shuffle in --on customer", "merge in in --on row --how outer", "sort in --by city,day:desc"];

#[test]
fn a_worker_that_is_killed_or_stopped_changes_no_file() {
    for (job, (carrier, signal)) in JOBS.into_iter().zip([
        (Carrier::SharedMemory, Signal::KILL),
        (Carrier::Tcp, Signal::KILL),
        (Carrier::SharedMemory, Signal::STOP),
    ]) {
        let rig = Rig::new(carrier);
        sample::write(&rig.sandbox.path("in"), 8, 500);
        let mut cluster = Cluster::new(&rig, "--worker-ttl 5s");
        cluster.add_workers(3, "");
        // So many parts that the victim still has some to write when its first appears.
        let job = format!("{job} --partitions 1500 --output");
        cluster.run(&format!("{job} calm")).assert_clean();
        let client = cluster.begin(&format!("{job} troubled"));
        overhand_tests::wait_until("a part", || {
            rig.sandbox
                .list(".")
                .iter()
                .any(|name| !rig.sandbox.list(&format!("{name}/attempts")).is_empty())
        });
        cluster.workers[2].signal(signal);
        let summary = client.finish().json(0);
        assert!(
            summary["workers_lost"] == 1 && summary["bytes_resent"].as_u64() > Some(0),
            "{summary}"
        );
        assert!(
            tables::files(&rig.sandbox.path("troubled"))
                == tables::files(&rig.sandbox.path("calm")),
            "{job}"
        );
    }
}

#[test]
fn others_take_over_from_a_worker_that_has_no_room_and_without_them_the_job_says_so() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 4, 500);
    let mut cluster = Cluster::new(&rig, "");
    cluster.add_workers(1, "--nthreads 2 --memory-limit 128MiB --spill-limit 1000");
    let job = format!("{} --partitions 8 --output out", JOBS[0]);
    let error = &cluster.run(&job).json(1)["error"];
    assert!(
        error["code"] == "no_room"
            && error["worker"] == "w0"
            && error["path"].is_string()
            && !rig.sandbox.has_trace_of("out"),
        "{error}"
    );
    cluster.add_workers(1, "");
    assert_eq!(cluster.run(&job).json(0)["workers_lost"], 1);
    tables::assert_shuffled(
        &tables::whole_sample(4, 500),
        "customer",
        &tables::parts(&rig.sandbox.path("out")),
    );
}

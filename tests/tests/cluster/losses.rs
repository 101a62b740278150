//! A job that loses workers gives the same files, and sends only the lost share again.

use std::sync::atomic::{AtomicBool, Ordering};

use overhand_tests::cluster::Cluster;
use overhand_tests::peer::Rig;
use overhand_tests::process::Signal;
use overhand_tests::{sample, scale, wait_until};

use crate::trial::{Brake, JOBS, Trial, brakeable, wait_for_last_split, wait_for_start};

on_both_transports!(
    a_kill_in_the_first_phase,
    a_kill_after_the_last_split_costs_only_the_lost_share,
    kept_shards_spare_the_input_where_they_have_room,
    two_kills_and_one_during_the_recovery,
    a_stalled_worker_is_evicted_and_changes_nothing_when_it_wakes,
    an_input_that_changes_between_attempts_fails_the_job,
    busy_workers_are_not_evicted,
);

fn a_kill_in_the_first_phase(rig: &Rig) {
    for job in [JOBS[0], JOBS[1], JOBS[2], "merge in in/sales.0.parquet --on row --layout any"] {
        let cluster = brakeable(rig, "", 2);
        let trial = Trial::new(rig, &cluster, job);
        let brakes = [0, 1].map(|worker| Brake::on(rig, &cluster, worker));
        let client = trial.begin(&cluster);
        wait_for_start(&cluster);
        cluster.workers[1].signal(Signal::KILL);
        drop(brakes);
        assert_eq!(trial.finish(client)["workers_lost"], 1, "{job}");
    }
}

fn a_kill_after_the_last_split_costs_only_the_lost_share(rig: &Rig) {
    for job in JOBS {
        let cluster = Cluster::with_workers(rig, 4);
        let trial = Trial::new(rig, &cluster, job);
        cluster.workers[3].doom_at_first_file();
        let summary = trial.finish(trial.begin(&cluster));
        let share =
            summary["bytes_resent"].as_f64().unwrap() / trial.calm["bytes_sent"].as_f64().unwrap();
        println!("{job}: {share:.3} of the bytes were sent again");
        assert!(summary["workers_lost"] == 1 && share > 0.1 && share <= 0.35, "{share}: {summary}");
    }
}

fn kept_shards_spare_the_input_where_they_have_room(rig: &Rig) {
    // In the last case only the braked worker has room for a copy, of its one piece.
    for (job, when, worker_flags, passes) in [
        (JOBS[0], "always", "", 1.05..1.5),
        (JOBS[1], "always", "", 1.05..1.5),
        (JOBS[2], "always", "", 1.05..1.5),
        (JOBS[0], "never", "", 2.0..2.3),
        (JOBS[0], "always", "--spill-limit 1KiB", 1.9..2.3),
    ] {
        let mut cluster = brakeable(rig, "", 1);
        cluster.add_workers(5, worker_flags);
        let trial = Trial::new(rig, &cluster, &format!("{job} --keep-shards {when}"));
        assert_eq!(trial.calm["input_passes"], 1.0);
        let brake = Brake::on(rig, &cluster, 0);
        let client = trial.begin(&cluster);
        wait_for_last_split(&cluster);
        cluster.workers[5].signal(Signal::KILL);
        cluster.wait_for_job(|job| job["workers_lost"] == 1);
        drop(brake);
        let found = trial.finish(client)["input_passes"].as_f64().unwrap();
        assert!(passes.contains(&found), "{job}, {when} {worker_flags}: {found} passes");
    }
}

fn two_kills_and_one_during_the_recovery(rig: &Rig) {
    for job in JOBS {
        let cluster = brakeable(rig, "", 5);
        let (trial, brake) = (Trial::new(rig, &cluster, job), Brake::on(rig, &cluster, 0));
        let client = trial.begin(&cluster);
        wait_for_last_split(&cluster);
        cluster.workers[1..3].iter().for_each(|worker| worker.signal(Signal::KILL));
        cluster
            .wait_for_job(|job| job["workers_lost"] == 2 && job["bytes_resent"].as_u64() > Some(0));
        cluster.workers[3].signal(Signal::KILL);
        drop(brake);
        assert_eq!(trial.finish(client)["workers_lost"], 3, "{job}");
    }
}

fn a_stalled_worker_is_evicted_and_changes_nothing_when_it_wakes(rig: &Rig) {
    for wakes_in_time in [true, false] {
        let cluster = brakeable(rig, "--worker-ttl 5s", 3);
        let (trial, brake) = (Trial::new(rig, &cluster, JOBS[0]), Brake::on(rig, &cluster, 0));
        let client = trial.begin(&cluster);
        wait_for_last_split(&cluster);
        // It wakes with a split in hand, whose shards come late.
        cluster.workers[0].signal(Signal::STOP);
        drop(brake);
        cluster.scheduler.wait_for_log("worker w0 left during a job: it was silent");
        if wakes_in_time {
            cluster.workers[0].signal(Signal::CONT);
        }
        assert_eq!(trial.finish(client)["workers_lost"], 1);
        cluster.workers[0].signal(Signal::CONT);
        wait_until("it to join again", || {
            cluster.workers[0].log().matches(" joined ").count() == 2
        });
        trial.assert_same_files();
        assert_eq!(trial.finish(trial.begin(&cluster))["workers"], 3);
        assert!(rig.sandbox.list(".").iter().all(|name| !name.starts_with(".troubled")));
    }
}

fn an_input_that_changes_between_attempts_fails_the_job(rig: &Rig) {
    let cluster = brakeable(rig, "", 3);
    let (trial, _brake) = (Trial::new(rig, &cluster, JOBS[0]), Brake::on(rig, &cluster, 0));
    let client = trial.begin(&cluster);
    wait_for_last_split(&cluster);
    sample::write(&rig.sandbox.path("in"), 24, 999);
    cluster.workers[1].signal(Signal::KILL);
    assert_eq!(client.finish().json(1)["error"]["code"], "input_changed");
    assert!(!rig.sandbox.has_trace_of("troubled"));
}

fn busy_workers_are_not_evicted(rig: &Rig) {
    sample::write(&rig.sandbox.path("in"), 8, 50_000);
    let mut cluster = Cluster::new(rig, "--worker-ttl 3s");
    cluster.add_workers(4, "--nthreads 4");
    let (started, done) = (std::time::Instant::now(), AtomicBool::new(false));
    let lost = std::thread::scope(|scope| {
        for _ in 0..overhand_process::cpus() {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) && started.elapsed() < overhand_tests::HANG {
                    std::hint::spin_loop();
                }
            });
        }
        let mut lost = Vec::new();
        while started.elapsed().as_secs() < scale(7, 60) {
            let jobs = (0..3).map(|job| {
                cluster
                    .begin(&format!("{} --partitions 16 --overwrite --output out{job}", JOBS[job]))
            });
            lost.extend(
                Vec::from_iter(jobs)
                    .into_iter()
                    .map(|job| job.finish().json(0)["workers_lost"].clone()),
            );
        }
        done.store(true, Ordering::Relaxed);
        lost
    });
    assert!(lost.iter().all(|lost| lost == 0) && !cluster.scheduler.log().contains(" left"));
}

//! Jobs that have several stages, or several files for a partition, under kills.

use std::fs;

use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::{sample, scale, wait_until};

use crate::hidden;
use crate::trial::{Brake, brakeable, wait_for_last_split};

/// The parts below a folder, by their paths in it.
fn parts(rig: &Rig, output: &str) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let root = rig.sandbox.path(output);
    let mut paths = hidden::find(&root, "part-");
    paths.sort();
    let read = |path: &std::path::PathBuf| {
        (path.strip_prefix(&root).unwrap().into(), fs::read(path).unwrap())
    };
    paths.iter().map(read).collect()
}

#[test]
fn a_killed_worker_changes_no_file() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 12, 1000);
    for flags in [
        "--random --seed 3 --partitions 8",
        "--on day --distinct --partitions 8",
        "--partition-by city",
    ] {
        let mut cluster = brakeable(&rig, "", 3);
        let job = format!("shuffle in {flags} --overwrite --output");
        let calm = cluster.run(&format!("{job} calm")).json(0);
        let brake = Brake::on(&rig, &cluster, 0);
        let client = cluster.begin(&format!("{job} troubled"));
        wait_for_last_split(&cluster);
        drop(cluster.workers.remove(1));
        drop(brake);
        let summary = client.finish().json(0);
        assert!(
            summary["workers_lost"] == 1
                && summary["duplicates_dropped"] == calm["duplicates_dropped"],
            "{summary}"
        );
        assert!(parts(&rig, "calm") == parts(&rig, "troubled"), "{flags}");
        cluster.shut_down();
    }
}

#[test]
fn a_killed_scheduler_changes_no_file_in_any_stage() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 4, 1000);
    let mut cluster = Cluster::lasting(&rig, 2);
    let mut random = fastrand::Rng::with_seed(20);
    let out = rig.sandbox.path("troubled");
    // The first has no seed, so it must keep the one that it has chosen.
    for (flags, receipts) in [
        ("--on customer --distinct --random --partitions 16", 17),
        ("--on customer --distinct --partition-by city --file-size 8KiB --append", 65),
    ] {
        for kill in 0..scale(3, 30) {
            for output in ["calm", "troubled"] {
                let _ = fs::remove_dir_all(rig.sandbox.path(output));
            }
            let id = cluster.run(&format!("shuffle in {flags} --output troubled --detach")).json(0)
                ["job"]
                .clone();
            let due = [1, random.usize(2..receipts), usize::MAX][kill % 3];
            wait_until("the moment", || hidden::receipts(&rig, "troubled") >= due || out.exists());
            let seeds = cluster.restart_scheduler(|| hidden::files(&rig, "troubled", "seed-"));
            let summary = cluster.run(&format!("wait {id}")).json(0);
            assert!(
                seeds.iter().all(|file| file.ends_with(format!("seed-{}", summary["seed"]))),
                "{summary}"
            );
            let seed =
                summary["seed"].as_u64().map(|seed| format!("--seed {seed}")).unwrap_or_default();
            let calm = cluster.run(&format!("shuffle in {flags} {seed} --output calm")).json(0);
            assert!(
                calm["rows"] == summary["rows"] && parts(&rig, "calm") == parts(&rig, "troubled"),
                "{flags}, kill {kill}"
            );
            assert!(hidden::folders(&rig, "troubled").is_empty(), "{flags}, kill {kill}");
        }
    }
}

//! Shards that go by reference between the workers of one host.

use std::collections::BTreeSet;

use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::Process;
use overhand_tests::{skip, wait_until};

use crate::trial::{Brake, Trial, wait_for_last_split, write_skewed};

const JOB: &str = "shuffle in --on data --partitions 6";

fn has_huge_shared_pages() -> bool {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let release = read("/proc/sys/kernel/osrelease");
    let numbers = Vec::from_iter(release.split('.').map_while(|number| number.parse::<u32>().ok()));
    let setting = read("/sys/kernel/mm/transparent_hugepage/shmem_enabled");
    let has_them = numbers >= vec![6, 1] && !setting.is_empty() && !setting.contains("[deny]");
    if !has_them {
        skip("this kernel gives shared memory no huge pages");
    }
    has_them
}

/// Each slab on this host: its number, and the process that has made it. UCX's own segments are smaller.
fn slabs() -> Vec<(u64, u64)> {
    let listed = std::fs::read_to_string("/proc/sysvipc/shm").unwrap();
    let field =
        |line: &str, place| -> u64 { line.split_whitespace().nth(place).unwrap().parse().unwrap() };
    let large = listed.lines().skip(1).filter(|line| field(line, 3) >= 32 << 20);
    large.map(|line| (field(line, 1), field(line, 4))).collect()
}

/// The numbers of the slabs that a worker has attached, of those that the `sender` has made.
fn attached_slabs(worker: &Process, sender: u32) -> BTreeSet<u64> {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", worker.pid())).unwrap();
    let segments = maps.lines().filter(|line| line.contains("/SYSV"));
    let numbers = segments.map(|line| line.split_whitespace().nth(4).unwrap().parse().unwrap());
    let slabs = slabs();
    numbers.filter(|number| slabs.contains(&(*number, sender.into()))).collect()
}

/// Workers that can each be held by a [`Brake`], with this memory limit.
fn cluster_of<'a>(rig: &'a Rig, workers: usize, limit_mib: u32) -> Cluster<'a> {
    let mut cluster = Cluster::new(rig, "--steal-after 1h");
    for number in 0..workers {
        let flags = format!("--resources w{number}=1 --memory-limit {limit_mib}MiB");
        cluster.add_workers_of("test-worker", 1, &flags);
    }
    cluster
}

#[test]
fn an_owner_keeps_the_shared_pages_of_a_sender_that_is_killed() {
    if !has_huge_shared_pages() {
        return;
    }
    let rig = Rig::new(Carrier::SharedMemory);
    write_skewed(&rig, 6);
    let mut cluster = cluster_of(&rig, 3, 2048);
    let trial = Trial::new(&rig, &cluster, JOB);
    let brake = Brake::on(&rig, &cluster, 0);
    let client = trial.begin(&cluster);
    wait_for_last_split(&cluster);

    let sender = cluster.workers[2].pid();
    let held = attached_slabs(&cluster.workers[0], sender);
    assert!(!held.is_empty(), "no frame went by reference");
    drop(cluster.workers.remove(2));
    cluster.wait_for_job(|job| job["workers_lost"] == 1);
    assert!(held.is_subset(&attached_slabs(&cluster.workers[0], sender)));
    drop(brake);
    assert_eq!(trial.finish(client)["workers_lost"], 1);
    wait_until("the dead sender's slabs to go", || {
        slabs().iter().all(|(number, _)| !held.contains(number))
    });
}

#[test]
fn slabs_are_used_again_with_the_same_files_and_a_worker_with_little_memory_takes_copies() {
    if !has_huge_shared_pages() {
        return;
    }
    let rig = Rig::new(Carrier::SharedMemory);
    write_skewed(&rig, 6);
    let mut cluster = cluster_of(&rig, 2, 4096);
    cluster.add_workers(1, "--memory-limit 256MiB");
    let trial = Trial::new(&rig, &cluster, JOB);
    let sender = cluster.workers[1].pid();
    let mut seen = BTreeSet::new();
    // An idle slab is freed after a while, which a slow machine may take between two jobs.
    let is_reused = (0..5).any(|_| {
        wait_until("the owner to let go", || {
            attached_slabs(&cluster.workers[0], sender).is_empty()
        });
        let brake = Brake::on(&rig, &cluster, 0);
        let client = trial.begin(&cluster);
        wait_for_last_split(&cluster);
        assert_eq!(attached_slabs(&cluster.workers[2], sender), BTreeSet::new());
        let held = attached_slabs(&cluster.workers[0], sender);
        drop(brake);
        trial.finish(client);
        let is_reused = !held.is_disjoint(&seen);
        seen.extend(held);
        is_reused
    });
    assert!(is_reused, "{seen:?}");
}

//! Seeded faults at random moments of real jobs. The seed fixes the faults, not the processes' timing.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use overhand_tests::cluster::Cluster;
use overhand_tests::network::Network;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::Signal;
use overhand_tests::{scale, skip};

use crate::trial::{JOBS, Trial, write_skewed};

const WORKERS: usize = 4;
const FLAGS: &str = "--comm-timeout 3s --drain-timeout 3s";
/// For one run in five, whose workers have so little memory that they spill and lend.
const SPILLING_JOBS: [&str; 3] = [
    "shuffle in --on key",
    "merge keys.parquet in --on key --how outer",
    "sort in --by key:desc --partitions 300",
];

/// Says whether the job lost a worker.
fn run(seed: u64, with_hosts: bool) -> bool {
    let random = &mut fastrand::Rng::with_seed(seed);
    let ucx = cfg!(feature = "ucx") && seed % 2 == 1;
    let rig = Rig::new(if ucx { Carrier::SharedMemory } else { Carrier::Tcp });
    let network = (with_hosts && seed % 4 >= 2).then(|| Network::new().unwrap());
    let mut cluster = Cluster::on(network, &rig, "--worker-ttl 4s");
    let spills = seed % 5 == 4;
    let (jobs, memory) = if spills { (SPILLING_JOBS, "--memory-limit 128MiB") } else { (JOBS, "") };
    let flags = &format!("{FLAGS} {memory}");
    if spills {
        write_skewed(&rig, 8);
    }
    cluster.add_workers(WORKERS, flags);
    let keep = ["auto", "always", "never"][random.usize(..3)];
    let job = format!("{} --keep-shards {keep}", jobs[seed as usize % 3]);
    let trial = Trial::new(&rig, &cluster, &job);
    assert_eq!(trial.calm["bytes_spilled"] != 0, spills, "{}", trial.calm);
    let (client, seconds) = (trial.begin(&cluster), trial.calm["seconds"].as_f64().unwrap());
    let mut victims = Vec::from_iter(0..WORKERS);
    random.shuffle(&mut victims);
    // A third death under one task would rightly fail the job.
    let (mut deaths, mut stopped) = (0, Vec::new());
    for &victim in &victims[..random.usize(1..=WORKERS)] {
        std::thread::sleep(Duration::from_secs_f64(seconds * random.f64() / 2.0));
        let fault = random.u8(if deaths < 2 { 0 } else { 4 }..9);
        deaths += usize::from(fault < 4);
        match (fault, &cluster.network) {
            (0, Some(network)) => network.set_plugged(victim, false),
            (0..=2, _) => cluster.workers[victim].signal(Signal::KILL),
            (3, _) => {
                cluster.workers[victim].signal(Signal::STOP);
                stopped.push(victim);
            }
            (4 | 5, Some(network)) => {
                network.cut(victim, (victim + random.usize(1..WORKERS)) % WORKERS)
            }
            (4..=6, _) => cluster.workers[victim].signal(Signal::TERM),
            _ => cluster.add_workers(1, flags),
        }
    }
    // The job may have no worker left.
    cluster.add_workers(1, flags);
    for victim in stopped.into_iter().filter(|_| random.bool()) {
        cluster.scheduler.wait_for_log(&format!("worker w{victim} left"));
        cluster.workers[victim].signal(Signal::CONT);
    }
    trial.finish(client)["workers_lost"] != 0
}

#[test]
fn jobs_give_the_same_files_whatever_happens_to_their_workers() {
    let with_hosts = Network::new().is_some();
    if !with_hosts {
        skip("cut links are left out: they need iproute2 and the right to make network namespaces");
    }
    let chosen = std::env::var("OVERHAND_TEST_SEED").ok().map(|seed| seed.parse().unwrap());
    let seeds = chosen.map_or(0..scale(16, 200), |seed| seed..seed + 1);
    let (next, troubled) = (AtomicU64::new(seeds.start), AtomicU64::new(0));
    std::thread::scope(|scope| {
        // Most of a run is spent waiting for deadlines.
        for _ in 0..3 {
            scope.spawn(|| {
                while let Some(seed) =
                    Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < seeds.end)
                {
                    let outcome = std::panic::catch_unwind(|| run(seed, with_hosts));
                    let lost = outcome
                        .unwrap_or_else(|_| panic!("repeat it with OVERHAND_TEST_SEED={seed}"));
                    troubled.fetch_add(lost.into(), Ordering::Relaxed);
                }
            });
        }
    });
    let (troubled, runs) = (troubled.into_inner(), seeds.end - seeds.start);
    println!("{troubled} of {runs} jobs lost a worker");
    assert!(troubled >= runs / 10, "the faults missed their jobs");
}

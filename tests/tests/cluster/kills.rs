//! Workers that are killed while large frames are under way, on each of UCX's local lanes.
//! `scripts/test-ucx` runs these on every release, since each aborts a transfer in its own way.

use overhand_client::block_on;
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::Signal;
use overhand_tests::{sample, scale, wait_until};

use crate::trial::Trial;

#[test]
fn in_mid_shuffle_over_shared_memory() {
    kill_in_mid_shuffle(&Rig::new(Carrier::SharedMemory));
}

#[test]
fn in_mid_shuffle_over_ucx_tcp() {
    kill_in_mid_shuffle(&Rig::new(Carrier::UcxTcp));
}

fn kill_in_mid_shuffle(rig: &Rig) {
    const WORKERS: usize = 3;
    // Each file gives each worker a frame that is far past any threshold for a rendezvous.
    sample::write(&rig.sandbox.path("in"), 12, 20_000);
    let mut cluster = Cluster::with_workers(rig, WORKERS);
    let trial = Trial::new(rig, &cluster, "shuffle in --on customer");
    let all_bytes = trial.calm["bytes_sent"].as_u64().unwrap();
    let observer = cluster.client();
    let mut random = fastrand::Rng::with_seed(14);
    let (wanted, mut hits) = (scale(3, 50), 0);
    for attempt in 0.. {
        assert!(attempt < 5 * wanted, "only {hits} of {attempt} kills hit their jobs");
        let (mut client, bytes) = (trial.begin(&cluster), random.u64(1..all_bytes / 2));
        wait_until("shards to move", || {
            let jobs = block_on(observer.status()).unwrap().jobs;
            let job = jobs.last().filter(|job| job.progress < 1.0);
            job.is_some_and(|job| job.traffic.bytes_sent >= bytes) || client.has_ended()
        });
        let victim = cluster.workers.swap_remove(random.usize(..WORKERS));
        // A victim that stops first leaves the others with more sends that it has not answered.
        if random.bool() {
            victim.signal(Signal::STOP);
        }
        drop(victim);
        let summary = trial.finish(client);
        assert_eq!(summary["transport"], "ucx", "{summary}");
        for other in cluster.workers.iter_mut().chain([&mut cluster.scheduler]) {
            assert!(!other.has_ended(), "kill {attempt} cost another process");
        }
        cluster.add_workers(1, "");
        hits += usize::from(summary["workers_lost"] == 1 && summary["bytes_resent"] != 0);
        if hits == wanted {
            break;
        }
    }
    println!("{hits} kills in mid-shuffle on {:?}", rig.carrier);
    for ended in cluster.shut_down() {
        assert_eq!(ended.code, Some(0), "{ended:?}");
    }
}

//! Shuffles from GPU memory to GPU memory give the CPU's bytes, and ask little of the driver.

use overhand_tests::cluster::Cluster;
use overhand_tests::double::{self, Counts};
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::Process;
use serde_json::Value;

const PARTS: u64 = 32;
const PART_BYTES: u64 = 64_000;
const BYTES: u64 = PARTS * PART_BYTES;
const PARTITIONS: u64 = 24;

fn carrier() -> Carrier {
    if cfg!(feature = "ucx") { Carrier::SharedMemory } else { Carrier::Tcp }
}

fn cluster<'a>(rig: &'a Rig, devices: usize, flags: &str) -> Cluster<'a> {
    let mut cluster = Cluster::new(rig, "");
    (0..devices).for_each(|device| cluster.add_workers(1, &format!("--devices {device} {flags}")));
    cluster
}

fn bench(cluster: &Cluster<'_>, job: &str, engine: &str) -> Value {
    let sizes =
        format!("--in-parts {PARTS} --partition-size {PART_BYTES} --runs 1 --warmup-runs 0");
    cluster.run(&format!("bench {job} {sizes} --engine {engine}")).json(0)
}

/// Gives the GPU engine's report, once its partitions have had the same bytes as the CPU's.
#[track_caller]
fn shuffle_as_on_cpu(cluster: &Cluster<'_>) -> Value {
    let job = format!("shuffle --partitions {PARTITIONS}");
    let [on_gpu, on_cpu] = ["gpu", "cpu"].map(|engine| bench(cluster, &job, engine));
    assert!(on_cpu["checksum"].is_string() && on_gpu["checksum"] == on_cpu["checksum"], "{on_gpu}");
    on_gpu
}

fn sum(rig: &Rig, count: impl Fn(&Counts) -> u64) -> u64 {
    double::counts(rig).iter().map(count).sum()
}

#[test]
fn eight_devices_shuffle_with_few_allocations_and_no_column_leaves_but_on_a_link() {
    let rig = double::rig(carrier(), 8);
    let cluster = cluster(&rig, 8, "");
    // The workers check their kernels in their first job.
    cluster.run("bench shuffle --in-parts 1 --partition-size 8 --runs 1 --engine gpu").json(0);
    let [downloaded, uploaded, syncs] = [
        sum(&rig, |counts| counts.downloaded_bytes),
        sum(&rig, |counts| counts.uploaded_bytes),
        sum(&rig, |counts| counts.syncs),
    ];
    let report = bench(&cluster, &format!("shuffle --partitions {PARTITIONS}"), "gpu");
    assert!(
        report["gpu_batches"] == PARTS
            && report["cpu_batches"] == 0
            && report["parts_on_gpu"] == PARTITIONS,
        "{report}"
    );

    // This UCX has no CUDA, so the links stage what they carry. The benchmark itself uploads the
    // input once, and downloads the result to check it. The engine moves only lists.
    let transfers = report["transfers"].as_array().unwrap();
    assert!(transfers.iter().any(|pair| pair["pinned"] == true), "{report}");
    let sent: u64 = transfers.iter().map(|pair| pair["bytes_sent"].as_u64().unwrap()).sum();
    let shards = PARTS * PARTITIONS;
    let downloaded = sum(&rig, |counts| counts.downloaded_bytes) - downloaded;
    let uploaded = sum(&rig, |counts| counts.uploaded_bytes) - uploaded;
    assert!(sent > BYTES / 2 && downloaded <= sent + BYTES + 4 * shards, "{downloaded} {sent}");
    assert!(uploaded <= sent + BYTES + 128 * shards, "{uploaded} {sent}");
    // A part is made, counted and cut, and a partition joined and checked. A frame is staged twice, and
    // one that is handed over is also put together.
    let frames = 8 * PARTS;
    let syncs = sum(&rig, |counts| counts.syncs) - syncs;
    assert!(syncs <= 3 * PARTS + 2 * PARTITIONS + 2 * frames + 3 * shards, "{syncs}");

    shuffle_as_on_cpu(&cluster);
    let counts = double::counts(&rig);
    assert_eq!(counts.len(), 8);
    for counts in counts {
        assert!(counts.allocations <= 2 && counts.streams <= 8, "{counts:?}");
        assert!(counts.pageable_bytes == 0 && counts.mappings == 0, "{counts:?}");
    }
    cluster.shut_down().iter().for_each(|ended| ended.assert_clean());
}

#[test]
fn one_device_downloads_only_counts_and_waits_twice_for_a_batch() {
    let rig = double::rig(Carrier::Tcp, 1);
    let cluster = cluster(&rig, 1, "");
    let counts = || {
        bench(&cluster, &format!("shuffle --partitions {PARTITIONS}"), "gpu");
        double::counts(&rig).remove(0)
    };
    let (first, second) = (counts(), counts());
    // The benchmark makes each part, and downloads each partition to check it.
    assert_eq!(second.downloaded_bytes - first.downloaded_bytes, BYTES + 4 * PARTS * PARTITIONS);
    assert_eq!(second.syncs - first.syncs, (1 + 2) * PARTS + (1 + 1) * PARTITIONS);
    assert_eq!((second.allocations, second.streams), (first.allocations, first.streams));
}

#[test]
fn it_is_the_same_when_device_memory_runs_out() {
    // With the pool's limit, and with a device that others have filled.
    for (limit, free) in [("200kB", 1 << 30), ("2MiB", 250_000), ("30kB", 1 << 30)] {
        let mut rig = double::rig(carrier(), 8);
        rig.variables.push(("DOUBLE_FREE", free.to_string()));
        let report =
            shuffle_as_on_cpu(&cluster(&rig, 8, &format!("--device-memory-limit {limit}")));
        assert!(report["cpu_batches"].as_u64() > Some(0), "{report}");
        assert!(report["parts_on_gpu"].as_u64() < Some(PARTITIONS), "{report}");
        assert!(double::counts(&rig).iter().all(|counts| counts.allocations <= 16));
    }
}

#[test]
fn it_is_the_same_when_a_worker_is_killed_as_it_cuts_or_joins() {
    for kernel in ["scatter", "copy"] {
        let mut rig = double::rig(carrier(), 8);
        rig.variables.push(("DOUBLE_DIES", kernel.to_owned()));
        let mut cluster = cluster(&rig, 8, "");
        let report = shuffle_as_on_cpu(&cluster);
        let killed = cluster.workers.iter_mut().map(Process::has_ended).filter(|has| *has).count();
        assert!(killed == 1 && report["parts_on_gpu"] == PARTITIONS, "{report}");
        assert!(double::counts(&rig).iter().all(|counts| counts.allocations <= 16));
    }
}

#[test]
fn a_merge_cuts_its_tables_on_the_gpus_and_joins_them_on_the_cpus() {
    let rig = double::rig(carrier(), 2);
    let cluster = cluster(&rig, 2, "");
    let [on_gpu, on_cpu] = ["gpu", "cpu"].map(|engine| bench(&cluster, "merge", engine));
    assert!(
        on_gpu["checksum"] == on_cpu["checksum"] && on_gpu["gpu_batches"] == 2 * PARTS,
        "{on_gpu}"
    );
}

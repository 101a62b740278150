//! Jobs on the GPU engine give the CPU's files.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, Int32Array, ListArray, RecordBatch};
use overhand_tests::cluster::Cluster;
use overhand_tests::double::{self, contexts};
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::{sample, skip, tables};
use serde_json::Value;

const SHUFFLE: &str = "shuffle in --on customer,city --partitions 12";

fn rig(carrier: Carrier) -> Rig {
    let rig = double::rig(carrier, 3);
    sample::write(&rig.sandbox.path("in"), 6, 2500);
    rig
}

fn carriers() -> impl Iterator<Item = Rig> {
    [Carrier::Tcp]
        .into_iter()
        .chain(cfg!(feature = "ucx").then_some(Carrier::SharedMemory))
        .map(rig)
}

fn cluster<'a>(rig: &'a Rig, flags: &str) -> Cluster<'a> {
    let mut cluster = Cluster::new(rig, "");
    (0..3).for_each(|device| cluster.add_workers(1, &format!("--devices {device} {flags}")));
    cluster
}

/// Gives the GPU engine's summary. `between` comes after the CPU's run.
#[track_caller]
fn assert_same(rig: &Rig, cluster: &Cluster<'_>, job: &str, between: impl FnOnce()) -> Value {
    let on_cpu = cluster.run(&format!("{job} --overwrite --output cpu")).json(0);
    assert!(on_cpu["engine"] == "cpu" && on_cpu["gpus_idle"] == 3, "{on_cpu}");
    between();
    let on_gpu = cluster.run(&format!("{job} --overwrite --output gpu --engine gpu")).json(0);
    assert!(
        tables::files(&rig.sandbox.path("gpu")) == tables::files(&rig.sandbox.path("cpu")),
        "{job}"
    );
    assert!(on_gpu["engine"] == "gpu" && on_gpu["transport"] == rig.scheme(), "{on_gpu}");
    on_gpu
}

#[test]
fn all_three_jobs_equal_the_cpus() {
    for rig in carriers() {
        let cluster = cluster(&rig, "");
        for job in [
            SHUFFLE,
            "merge in in --on row --how outer --partitions 5",
            "sort in --by note:desc --partitions 7",
        ] {
            let summary = assert_same(&rig, &cluster, job, || {});
            assert!(
                summary["gpu_batches"].as_u64() >= Some(6) && summary["gpus_idle"] == 0,
                "{summary}"
            );
            assert_eq!(summary["cpu_paths"], serde_json::json!([]));
        }
        for counts in double::counts(&rig) {
            assert!(counts.allocations <= 2 && counts.pageable_bytes == 0, "{counts:?}");
        }
        cluster.shut_down().iter().for_each(|ended| ended.assert_clean());
    }
}

#[test]
fn a_shuffle_is_the_same_when_device_memory_runs_out() {
    for mut rig in carriers() {
        // With the pool's limit, and with a device that others have filled.
        for (limit, free) in [("450KiB", 1 << 30), ("7MiB", 450 << 10)] {
            rig.variables.push(("DOUBLE_FREE", free.to_string()));
            let summary = assert_same(
                &rig,
                &cluster(&rig, &format!("--device-memory-limit {limit}")),
                &SHUFFLE.replace(" in ", " in in in "),
                || {},
            );
            assert_eq!(summary["cpu_paths"][0]["reason"], "device memory was full", "{summary}");
            assert!(
                summary["gpu_batches"].as_u64() > Some(0) && summary["workers_lost"] == 0,
                "{summary}"
            );
        }
    }
}

#[test]
fn shards_go_from_the_device_to_the_host_and_then_to_disk() {
    let rig = double::rig(Carrier::Tcp, 3);
    let mut random = fastrand::Rng::with_seed(1);
    for file in 0..24 {
        // Noise, so that spill files are as large as their shards.
        let mut noise = vec![0; 32 << 17];
        random.fill(&mut noise);
        let wide = arrow_array::BinaryArray::from_iter_values(noise.chunks(1 << 17));
        let keys = Int32Array::from_iter_values(0..32);
        let columns: [(_, ArrayRef); 2] = [("key", Arc::new(keys)), ("wide", Arc::new(wide))];
        tables::write(
            &rig.sandbox.path(&format!("in/{file}.parquet")),
            &RecordBatch::try_from_iter(columns).unwrap(),
            32,
        );
    }
    let cluster = cluster(&rig, "--device-memory-limit 16MiB --memory-limit 128MiB");
    let summary = assert_same(&rig, &cluster, "shuffle in --on key --partitions 1", || {});
    let spilled = summary["bytes_spilled"].as_u64().unwrap() >> 20;
    assert!(
        summary["gpu_batches"].as_u64() > Some(0) && (1..96 - 8).contains(&spilled),
        "{summary}"
    );
}

#[test]
fn a_shuffle_is_the_same_when_a_worker_is_killed() {
    for rig in carriers() {
        let cluster = cluster(&rig, "");
        let summary =
            assert_same(&rig, &cluster, SHUFFLE, || cluster.workers[1].doom_at_first_file());
        assert!(
            summary["workers_lost"] == 1 && summary["bytes_resent"].as_u64() > Some(0),
            "{summary}"
        );
    }
}

#[test]
fn the_summary_says_what_took_the_cpus_path_and_when_gpus_sat_idle() {
    let rig = rig(Carrier::Tcp);
    let lists =
        ListArray::from_iter_primitive::<Int32Type, _, _>((0..50).map(|row| Some([Some(row)])));
    let columns: [(_, ArrayRef); 2] =
        [("row", Arc::new(Int32Array::from_iter_values(0..50))), ("tags", Arc::new(lists))];
    tables::write(
        &rig.sandbox.path("nested/0.parquet"),
        &RecordBatch::try_from_iter(columns).unwrap(),
        100,
    );
    for (job, words, made) in [
        ("in", "engine     cpu, while 2 GPUs sat idle", 0),
        ("in --engine gpu", "engine     gpu\n", 2),
        ("nested --engine gpu", "1 of 1 batches, because the column \"tags\" is nested", 4),
    ] {
        let job = format!(
            "shuffle {job} --on row --overwrite --output out --devices 0,2 --workers 2 --protocol tcp"
        );
        let ended = rig.sandbox.spawn(&mut rig.command("overhand", &job)).finish();
        assert!(ended.stdout.contains(words) && contexts(&rig).len() == made, "{ended:?}");
    }
}

#[test]
fn a_worker_whose_kernels_are_wrong_refuses_gpu_work_and_does_the_rest() {
    let mut rig = rig(Carrier::Tcp);
    rig.variables.push(("DOUBLE_WRONG", String::new()));
    let cluster = cluster(&rig, "");
    let error = &cluster.run(&format!("{SHUFFLE} --output out --engine gpu")).json(1)["error"];
    assert!(
        error["code"] == "no_gpu" && error["message"].to_string().contains("differ from the CPU"),
        "{error}"
    );
    assert_eq!(cluster.run(&format!("{SHUFFLE} --output out")).json(0)["rows"], 15_000);
}

#[test]
fn with_no_driver_only_the_gpu_engine_fails() {
    let mut rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 1, 100);
    if !rig.sandbox.run("doctor --json").json(0)["gpus"].as_array().unwrap().is_empty() {
        return skip("this machine has a driver");
    }
    rig.variables.push(("CUDA_VISIBLE_DEVICES", "0,1".to_owned()));
    let (cluster, job) = (Cluster::with_workers(&rig, 1), format!("{SHUFFLE} --output out"));
    for ended in [
        cluster.run(&format!("{job} --engine gpu")),
        rig.sandbox.run(&format!("{job} --engine gpu --json")),
    ] {
        let error = &ended.json(1)["error"];
        assert!(
            error["code"] == "no_gpu" && error["message"].to_string().contains("no NVIDIA driver"),
            "{error}"
        );
    }
    assert!(!rig.sandbox.has_trace_of("out"));
    assert_eq!(cluster.run(&job).json(0)["gpus_idle"], 0);
}

#[test]
fn the_check_for_real_gpus_passes_on_the_double_and_fails_on_wrong_kernels() {
    let mut rig = double::rig(Carrier::Tcp, 1);
    rig.variables.push(("CUDA_VISIBLE_DEVICES", "0".to_owned()));
    let ended = rig.sandbox.spawn(&mut rig.command("gpu-check", "--small")).finish();
    assert!(ended.code == Some(0) && ended.stdout.contains("of a copy's bandwidth"), "{ended:?}");
    let ended =
        rig.sandbox.spawn(rig.command("gpu-check", "--small").env("DOUBLE_WRONG", "")).finish();
    assert!(ended.code != Some(0) && ended.stderr.contains("differ from the CPU"), "{ended:?}");
}

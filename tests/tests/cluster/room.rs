//! Jobs that outgrow a worker's memory, and disks that fill up.

use std::fs;
use std::path::{Path, PathBuf};

use overhand_client::{Task, block_on, code};
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::Rig;
use overhand_tests::process::{Process, Signal, memory, succeeds, wrapped};
use overhand_tests::{skip, tables, wait_until};

use crate::trial::{Brake, brakeable, spill_files, wait_for_last_split, write_skewed};

on_both_transports!(
    one_key_at_four_times_the_limit_spills_and_stays_within_it,
    a_cgroups_limit_is_kept,
    scattered_and_spilled_results_stay_within_the_limit,
    spilled_text_is_compressed,
    a_stalled_spill_disk_evicts_nobody,
    spill_files_go_with_their_client_or_at_the_next_start,
    others_take_over_from_a_full_spill_disk_and_a_full_output_disk_is_named,
);

/// Runs each job with ample memory, then on a cluster that must spill.
fn assert_same_despite_spilling(rig: &Rig, cluster: &Cluster<'_>, jobs: &[&str]) {
    for job in jobs {
        let job = format!("{job} --overwrite --output");
        assert_eq!(
            rig.sandbox.run(&format!("{job} ample --json --memory-limit 8GiB")).json(0)["bytes_spilled"],
            0
        );
        let summary = cluster.run(&format!("{job} tight")).json(0);
        assert!(
            summary["bytes_spilled"].as_u64() > Some(300 << 20) && summary["workers_lost"] == 0,
            "{summary}"
        );
        assert!(
            tables::files(&rig.sandbox.path("tight")) == tables::files(&rig.sandbox.path("ample")),
            "{job}"
        );
        wait_until("the spill files to go", || spill_files(rig, "spill") == 0);
    }
}

fn one_key_at_four_times_the_limit_spills_and_stays_within_it(rig: &Rig) {
    write_skewed(rig, 32);
    let mut cluster = Cluster::new(rig, "");
    cluster.add_workers(2, "--memory-limit 128MiB --nthreads 4");
    let jobs = [
        "shuffle in --on key",
        "merge keys.parquet in --on key --how outer",
        "sort in --by key:desc --partitions 1",
    ];
    assert_same_despite_spilling(rig, &cluster, &jobs);
    let peaks =
        Vec::from_iter(cluster.workers.iter().map(|worker| memory(worker.pid(), "VmHWM") >> 20));
    assert!(peaks.iter().all(|mib| *mib < 128), "the workers' peaks were {peaks:?} MiB");
}

fn scattered_and_spilled_results_stay_within_the_limit(rig: &Rig) {
    let mut cluster = Cluster::new(rig, "");
    for name in ["w0", "w1", "w2"] {
        cluster.add_workers_of(
            "test-worker",
            1,
            &format!("--memory-limit 128MiB --nthreads 4 --resources {name}=4"),
        );
    }
    let client = cluster.client();
    let mut noise = vec![0; 200 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let noise = overhand_worker::Bytes::from(noise);
    let checksum = |input, worker| {
        block_on(client.submit(Task::new("checksum", &()).input(input).resource(worker, 1)))
            .unwrap()
    };

    assert_eq!(block_on(client.scatter(noise.clone())).err().unwrap().code, code::NO_ROOM);
    let large = block_on(client.broadcast(noise.slice(..120 << 20))).unwrap();
    assert!(
        block_on(client.gather_bytes(std::slice::from_ref(&large))).unwrap()
            == [&noise[..120 << 20]]
    );
    assert_eq!(
        block_on(client.gather::<u32>(&[checksum(&large, "w0")])).unwrap_err().code,
        code::TOO_LARGE
    );

    // Each worker fetches the buffers that it lacks, and would load four at once.
    let buffers =
        Vec::from_iter((0..4).map(|number| noise.slice(number << 20..(40 + number) << 20)));
    let scattered = Vec::from_iter(
        buffers.iter().map(|buffer| block_on(client.scatter(buffer.clone())).unwrap()),
    );
    let sums = Vec::from_iter(
        ["w0", "w1"]
            .iter()
            .flat_map(|worker| scattered.iter().map(|input| checksum(input, worker))),
    );
    let due = Vec::from_iter(buffers.iter().map(|buffer| crc32fast::hash(buffer))).repeat(2);
    assert_eq!(block_on(client.gather::<u32>(&sums)).unwrap(), due);
    let peaks =
        Vec::from_iter(cluster.workers.iter().map(|worker| memory(worker.pid(), "VmHWM") >> 20));
    assert!(peaks.iter().all(|mib| *mib < 128), "the workers' peaks were {peaks:?} MiB");
}

fn spilled_text_is_compressed(rig: &Rig) {
    let lines = (0..100_000).map(|row| format!("{row},{}\n", format!("line {row} ").repeat(100)));
    fs::write(rig.sandbox.path("in.csv"), format!("key,text\n{}", String::from_iter(lines)))
        .unwrap();
    let mut cluster = Cluster::new(rig, "");
    cluster.add_workers(1, "--memory-limit 128MiB --spill-limit 16MiB");
    let summary = cluster.run("shuffle in.csv --on key --output tight").json(0);
    assert!(summary["bytes_spilled"].as_u64() > Some(0), "{summary}");
    rig.sandbox.run("shuffle in.csv --on key --output ample --json --memory-limit 8GiB").json(0);
    assert!(tables::files(&rig.sandbox.path("tight")) == tables::files(&rig.sandbox.path("ample")));
}

fn a_stalled_spill_disk_evicts_nobody(rig: &Rig) {
    write_skewed(rig, 4);
    let cluster = Cluster::new(rig, "--worker-ttl 4s");
    // Only spill files are written at an offset. The second write takes twice the time to live.
    let strace = "strace -f --seccomp-bpf -qq -o logs/writes -e trace=pwrite64 -e inject=pwrite64:delay_enter=8s:when=2";
    let flags = format!("{} --no-nanny --nthreads 1 --memory-limit 128MiB", cluster.address);
    let command = rig.command("overhand-worker", &flags);
    let worker = rig.sandbox.spawn(&mut wrapped(&Vec::from_iter(strace.split(' ')), &command));
    worker.wait_for_log(" joined ");
    let summary = cluster.run("shuffle in --on key --output out").json(0);
    assert!(summary["workers_lost"] == 0 && summary["rows"] == 4 * 4096, "{summary}");
    assert!(fs::read_to_string(rig.sandbox.path("logs/writes")).unwrap().contains("(DELAYED)"));
    cluster.shut_down();
    worker.finish();
}

/// A memory cgroup below the test's own.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(bytes: u64) -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let old = groups.lines().find_map(|line| {
            Some((
                "/sys/fs/cgroup/memory",
                line.split_once(":memory:/")?.1,
                "memory.limit_in_bytes",
            ))
        });
        let new = || {
            groups
                .lines()
                .find_map(|line| Some(("/sys/fs/cgroup", line.strip_prefix("0::/")?, "memory.max")))
        };
        let (root, own, limit) = old.or_else(new)?;
        let group =
            Self(Path::new(root).join(own).join(format!("overhand-test-{:x}", fastrand::u64(..))));
        fs::create_dir(&group.0).ok()?;
        group
            .0
            .join(limit)
            .exists()
            .then(|| fs::write(group.0.join(limit), bytes.to_string()).ok())??;
        Some(group)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// Starts a worker from a shell that has first run `setup`, in a mount namespace if it mounts.
fn start_after(rig: &Rig, cluster: &Cluster<'_>, setup: &str, flags: &str) -> Process {
    let script = format!("{setup} && exec \"$0\" \"$@\"");
    let shell = ["unshare", "--mount", "sh", "-c", &script];
    let command =
        rig.command("overhand-worker", &format!("{} --no-nanny {flags}", cluster.address));
    let worker = rig
        .sandbox
        .spawn(&mut wrapped(&shell[if setup.starts_with("mount") { 0 } else { 2 }..], &command));
    worker.wait_for_log(" joined ");
    worker
}

fn a_cgroups_limit_is_kept(rig: &Rig) {
    let Some(group) = Cgroup::new(200 << 20) else {
        return skip("it needs the right to make a memory cgroup");
    };
    write_skewed(rig, 50);
    let cluster = Cluster::new(rig, "");
    let _worker =
        start_after(rig, &cluster, &format!("echo $$ > {}/cgroup.procs", group.0.display()), "");
    assert_eq!(cluster.status()["workers"][0]["memory_limit"], 160 << 20);
    assert_same_despite_spilling(rig, &cluster, &["shuffle in --on key"]);
}

fn spill_files_go_with_their_client_or_at_the_next_start(rig: &Rig) {
    write_skewed(rig, 4);
    let mut cluster = brakeable(rig, "", 1);
    cluster.add_workers(1, "--memory-limit 128MiB");
    for kills_the_client in [true, false] {
        let _brake = Brake::on(rig, &cluster, 0);
        let client = cluster.begin("shuffle in in --on data --partitions 8 --output out");
        wait_for_last_split(&cluster);
        assert!(spill_files(rig, "spill") > 0);
        if kills_the_client {
            drop(client);
            wait_until("its files to go", || {
                spill_files(rig, "spill") == 0 && !rig.sandbox.has_trace_of("out")
            });
            wait_until("its memory to go", || {
                cluster.status()["workers"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|worker| worker["bytes_held"] == 0)
            });
        } else {
            cluster.workers[1].signal(Signal::KILL);
            cluster.workers.remove(1).finish();
            assert!(spill_files(rig, "spill") > 0);
            cluster.add_workers(1, "");
            assert!(rig.sandbox.list("spill").is_empty());
        }
    }
}

fn others_take_over_from_a_full_spill_disk_and_a_full_output_disk_is_named(rig: &Rig) {
    if !succeeds("unshare --mount true") {
        return skip("it needs the right to make a mount namespace");
    }
    write_skewed(rig, 6);
    let mut cluster = Cluster::new(rig, "");
    let _cramped = start_after(
        rig,
        &cluster,
        "mount -t tmpfs -o size=1m none spill",
        "--name cramped --nthreads 1 --memory-limit 128MiB",
    );
    let job = "shuffle in --on data --partitions 8 --output out";
    let error = &cluster.run(job).json(1)["error"];
    assert!(
        error["code"] == "no_room" && error["worker"] == "cramped" && error["path"].is_string(),
        "{error}"
    );
    assert!(
        error["message"].to_string().contains("No space left") && !rig.sandbox.has_trace_of("out")
    );
    cluster.add_workers(1, "");
    let summary = cluster.run(job).json(0);
    assert!(summary["workers_lost"] == 1 && summary["rows"] == 6 * 4096, "{summary}");

    // The client and its local cluster share the small disk, which the shell lists at the end.
    fs::create_dir(rig.sandbox.path("small")).unwrap();
    let script = "mount -t tmpfs -o size=1m none small && \"$0\" \"$@\"; status=$?; ls -A small; exit $status";
    let job = format!(
        "shuffle in --on key --compression none --output small/out --json --protocol {}",
        rig.scheme()
    );
    let ended = rig
        .sandbox
        .spawn(&mut wrapped(
            &["unshare", "--mount", "sh", "-c", script],
            &rig.command("overhand", &job),
        ))
        .finish();
    let error = &ended.json(1)["error"];
    assert!(
        error["code"] == "output_failed"
            && error["worker"].is_string()
            && error["path"].to_string().contains("small"),
        "{error}"
    );
    assert!(error["message"].to_string().contains("No space left"), "{error}");
}

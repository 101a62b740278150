//! Runs a job once in peace and again under faults, and holds it still for them.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Int64Array, RecordBatch};
use overhand_client::{Client, Remote, Task, block_on};
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::Rig;
use overhand_tests::process::Process;
use overhand_tests::{sample, tables, wait_until};
use serde_json::Value;

pub const JOBS: [&str; 3] =
    ["shuffle in --on customer", "merge in in --on row --how outer", "sort in --by city,day:desc"];

/// Files of 16 MiB that do not compress, in which 95% of the rows have the key 7. `keys.parquet` has
/// every key once.
pub fn write_skewed(rig: &Rig, files: i64) {
    const ROWS: i64 = 4096;
    let mut random = fastrand::Rng::with_seed(1);
    for file in 0..files {
        let rows = || file * ROWS..(file + 1) * ROWS;
        let keys = rows().map(|row| if row % 20 == 0 { row % 1000 } else { 7 });
        let mut noise = vec![0; 4096 * ROWS as usize];
        random.fill(&mut noise);
        let columns: [(_, ArrayRef); 2] = [
            ("key", Arc::new(Int64Array::from_iter_values(keys))),
            ("data", Arc::new(BinaryArray::from_iter_values(noise.chunks(4096)))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        tables::write(&rig.sandbox.path(&format!("in/{file}.parquet")), &batch, 4096);
    }
    let keys =
        RecordBatch::try_from_iter([("key", Arc::new(Int64Array::from_iter_values(0..500)) as _)]);
    tables::write(&rig.sandbox.path("keys.parquet"), &keys.unwrap(), 1000);
}

pub struct Trial<'a> {
    rig: &'a Rig,
    job: String,
    /// The summary of the run in peace.
    pub calm: Value,
}

impl<'a> Trial<'a> {
    pub fn new(rig: &'a Rig, cluster: &Cluster<'_>, job: &str) -> Self {
        if !rig.sandbox.path("in").exists() {
            sample::write(&rig.sandbox.path("in"), 24, 1000);
        }
        let partitions = if job.contains("--partitions") { "" } else { "--partitions 32" };
        let job = format!("{job} {partitions} --overwrite --output");
        Self { rig, calm: cluster.run(&format!("{job} calm")).json(0), job }
    }

    pub fn begin(&self, cluster: &Cluster<'_>) -> Process {
        cluster.begin(&format!("{} troubled", self.job))
    }

    /// Checks that the job gives the same files as in peace, and gives its summary.
    #[track_caller]
    pub fn finish(&self, client: Process) -> Value {
        let summary = client.finish().json(0);
        self.assert_same_files();
        summary
    }

    #[track_caller]
    pub fn assert_same_files(&self) {
        let [calm, troubled] =
            ["calm", "troubled"].map(|name| tables::files(&self.rig.sandbox.path(name)));
        assert!(calm == troubled, "{} gave other files", self.job);
    }
}

/// A cluster whose workers have the `gate` function, and a resource that is named after each. No
/// worker takes over what waits behind a [`Brake`].
pub fn brakeable<'a>(rig: &'a Rig, scheduler_flags: &str, workers: usize) -> Cluster<'a> {
    let mut cluster = Cluster::new(rig, &format!("--steal-after 1h {scheduler_flags}"));
    (0..workers).for_each(|number| {
        cluster.add_workers_of("test-worker", 1, &format!("--resources w{number}=1"))
    });
    cluster
}

/// Holds a worker's one thread. It still receives shards, and the first split that it is given waits.
pub struct Brake {
    path: PathBuf,
    _task: Vec<Remote>,
    _client: Client,
}

impl Brake {
    pub fn on(rig: &Rig, cluster: &Cluster<'_>, worker: usize) -> Self {
        let (client, path) =
            (cluster.client(), rig.sandbox.path(&format!("logs/brake-{}", fastrand::u64(..))));
        let task = Task::new("gate", &path).resource(&format!("w{worker}"), 1);
        let task = vec![block_on(client.submit(task)).unwrap()];
        wait_until("the brake to hold", || path.with_extension("began").exists());
        Self { path, _task: task, _client: client }
    }
}

impl Drop for Brake {
    fn drop(&mut self) {
        std::fs::write(self.path.with_extension("open"), "").unwrap();
    }
}

/// Waits until the running job has done all splits but the one that a brake holds.
pub fn wait_for_last_split(cluster: &Cluster<'_>) {
    cluster.wait_for_job(|job| {
        let split = job["phases"].as_array().unwrap().iter().find(|phase| phase["name"] == "split");
        job["state"] == "running"
            && split.is_some_and(|split| {
                split["done"].as_u64().map(|done| done + 1) == split["total"].as_u64()
            })
    });
}

/// Waits until a table job runs.
pub fn wait_for_start(cluster: &Cluster<'_>) {
    cluster.wait_for_job(|job| job["state"] == "running" && job["name"] != "tasks");
}

/// The spill files under a folder.
pub fn spill_files(rig: &Rig, folder: &str) -> usize {
    let folders = rig.sandbox.list(folder).into_iter();
    folders
        .flat_map(|name| rig.sandbox.list(&format!("{folder}/{name}")))
        .filter(|name| name.ends_with(".spill"))
        .count()
}

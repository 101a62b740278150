//! The cluster in OpenMetrics text, for Prometheus.

use std::collections::BTreeMap;
use std::fmt;

use overhand_protocol::overview::{JobView, Overview};
use overhand_protocol::{JobState, WorkerStatus};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Sample = (Vec<(&'static str, String)>, f64);
type Figure = (&'static str, &'static str, fn(&WorkerStatus) -> u64);

const OF_WORKERS: [Figure; 6] = [
    ("worker_threads", "Compute threads", |worker| worker.nthreads.into()),
    ("worker_tasks", "Unfinished tasks", |worker| worker.tasks as u64),
    ("worker_memory_limit_bytes", "The memory limit", |worker| worker.memory_limit),
    ("worker_held_bytes", "Shards and results in memory", |worker| worker.bytes_held),
    ("worker_disk_bytes", "Spill files", |worker| worker.bytes_on_disk),
    ("worker_device_bytes", "Buffers on the GPU", |worker| worker.bytes_on_device),
];

#[derive(Debug)]
struct Snapshot(Overview);

pub fn text(overview: Overview) -> String {
    let (mut registry, mut text) = (Registry::with_prefix("overhand"), String::new());
    registry.register_collector(Box::new(Snapshot(overview)));
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}

/// The library writes a label's value as it is.
fn label(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut gauge = |name, help, samples: Vec<Sample>| {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            samples.iter().try_for_each(|(labels, value)| match labels.is_empty() {
                true => metric.encode_gauge(value),
                false => metric.encode_family(labels)?.encode_gauge(value),
            })
        };
        let workers = Vec::from_iter(self.0.workers.iter().map(|worker| &worker.status));
        let jobs = Vec::from_iter(self.0.jobs.iter().map(|job| &job.status));
        gauge("workers", "Workers in the cluster", vec![(Vec::new(), workers.len() as f64)])?;
        for (name, help, figure) in OF_WORKERS {
            gauge(
                name,
                help,
                workers
                    .iter()
                    .map(|worker| (vec![("worker", label(&worker.name))], figure(worker) as f64))
                    .collect(),
            )?;
        }
        let states = [
            JobState::Waiting,
            JobState::Running,
            JobState::Done,
            JobState::Failed,
            JobState::Cancelled,
        ];
        let count = |state| {
            (
                vec![("state", format!("{state:?}").to_lowercase())],
                jobs.iter().filter(|job| job.state == state).count() as f64,
            )
        };
        gauge(
            "jobs",
            "Jobs that have not ended, and the latest that have",
            states.map(count).to_vec(),
        )?;
        let of_jobs = |figure: fn(&overhand_protocol::JobStatus) -> f64| {
            jobs.iter()
                .map(|job| {
                    (vec![("id", job.id.to_string()), ("name", label(&job.name))], figure(job))
                })
                .collect()
        };
        gauge("job_progress_ratio", "From 0 to 1", of_jobs(|job| job.progress))?;
        gauge(
            "job_sent_bytes",
            "Shards between workers",
            of_jobs(|job| job.traffic.bytes_sent as f64),
        )?;
        gauge(
            "job_resent_bytes",
            "Those sent because of a loss",
            of_jobs(|job| job.traffic.bytes_resent as f64),
        )?;
        gauge(
            "job_spilled_bytes",
            "Written to spill files",
            of_jobs(|job| job.traffic.bytes_spilled as f64),
        )?;
        gauge(
            "job_workers_lost",
            "Workers that the job has lost",
            of_jobs(|job| job.workers_lost.into()),
        )?;
        let of_views = |figure: fn(&JobView) -> f64| {
            let labels = |job: &JobView| {
                vec![("id", job.status.id.to_string()), ("name", label(&job.status.name))]
            };
            self.0.jobs.iter().map(|job| (labels(job), figure(job))).collect()
        };
        gauge(
            "job_written_rows",
            "Rows in parts, finished or not",
            of_views(|job| job.rows_written as f64),
        )?;
        gauge(
            "job_waits",
            "Causes that hold the job up",
            of_views(|job| job.waiting_for.len() as f64),
        )?;
        // A series for each pair of workers would be too many.
        let mut links = BTreeMap::new();
        self.0
            .links
            .iter()
            .for_each(|link| *links.entry((&link.transport, link.fell_back)).or_insert(0.0) += 1.0);
        let links = links.into_iter().map(|((transport, fell_back), count)| {
            (vec![("transport", label(transport)), ("fell_back", fell_back.to_string())], count)
        });
        gauge("links", "Links between workers that have moved data", links.collect())
    }
}

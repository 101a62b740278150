//! `status`: a cluster's workers and jobs, or all that is known of one job.

use overhand_client::{Error, JobState, WorkerStatus};
use overhand_process::{format_bytes, format_seconds};
use overhand_protocol::overview::{JobView, Overview, WorkerView};
use serde::Serialize;
use serde_json::json;

use crate::cluster::ClusterCommand;
use crate::output::{Report, count, table};

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Show only this job, in full
    #[arg(value_name = "JOB-OR-NAME")]
    job: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterCommand,
}

/// A job as `--json` prints it.
#[derive(Serialize)]
struct JobJson<'a> {
    #[serde(flatten)]
    view: &'a JobView,
    bytes_sent: u64,
    bytes_resent: u64,
}

fn job_json(view: &JobView) -> JobJson<'_> {
    let traffic = &view.status.traffic;
    JobJson { view, bytes_sent: traffic.bytes_sent, bytes_resent: traffic.bytes_resent }
}

/// The job with an id, or the latest with a name.
pub fn find_job<'a>(overview: &'a Overview, job: &str) -> Option<&'a JobView> {
    overview.jobs.iter().rfind(|view| view.status.id.to_string() == job || view.status.name == job)
}

pub async fn status(args: StatusArgs) -> Result<Report, Error> {
    let client = args.cluster.connect().await?;
    let overview = client.survey().await?;
    if let Some(job) = &args.job {
        let view = match find_job(&overview, job) {
            Some(view) => view.clone(),
            // It may be too old to be listed.
            None => client.find_table_job(job, Default::default()).await?.look().await?.view,
        };
        return Report::new(job_in_full(&view), &job_json(&view));
    }
    let Overview { workers, jobs, .. } = &overview;
    let comm = client.comm();
    let mut lines = vec![format!(
        "Scheduler {} over {}, {}",
        comm.peer,
        comm.path(),
        count(workers.len() as u64, "worker")
    )];
    let mut add = |paragraph: Vec<String>| {
        lines.extend((!paragraph.is_empty()).then(String::new));
        lines.extend(paragraph);
    };
    let heads = ["WORKER", "ADDRESS", "PID", "GPU", "THREADS", "TASKS", "MEMORY", "VERSION"];
    add(list(&heads, workers.iter().map(worker_row)));
    add(workers
        .iter()
        .flat_map(|worker| &worker.waiting_for)
        .map(|wait| format!("Waiting for {wait}"))
        .collect());
    let heads =
        ["JOB", "NAME", "STATE", "PROGRESS", "SENT", "USER", "AGE", "READ", "WRITTEN", "RUNNING"];
    add(list(&heads, jobs.iter().map(job_row)));
    for job in
        jobs.iter().filter(|job| matches!(job.status.state, JobState::Waiting | JobState::Running))
    {
        add([
            vec![format!("Job {} ({})", job.status.id, job.status.name)],
            indented(files_and_causes(job)),
        ]
        .concat());
    }
    Report::new(
        lines,
        &json!({ "workers": workers, "jobs": Vec::from_iter(jobs.iter().map(job_json)) }),
    )
}

/// A table with heads. It has no lines if it has no rows.
fn list(heads: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>) -> Vec<String> {
    let heads = (rows.len() > 0).then(|| heads.iter().map(ToString::to_string).collect());
    table(heads.into_iter().chain(rows).collect())
}

fn indented(facts: Vec<(&str, String)>) -> Vec<String> {
    table(
        facts.into_iter().map(|(name, fact)| vec![String::new(), name.to_owned(), fact]).collect(),
    )
}

fn worker_row(worker: &WorkerView) -> Vec<String> {
    let WorkerStatus {
        name, address, pid, device, nthreads, tasks, bytes_held, memory_limit, ..
    } = &worker.status;
    vec![
        name.clone(),
        address.to_string(),
        pid.to_string(),
        device.clone().unwrap_or("-".to_owned()),
        nthreads.to_string(),
        tasks.to_string(),
        format!("{} of {}", format_bytes(*bytes_held), format_bytes(*memory_limit)),
        worker.version.clone(),
    ]
}

fn state_of(job: &JobView) -> String {
    format!("{:?}", job.status.state).to_lowercase()
}

fn job_row(job: &JobView) -> Vec<String> {
    vec![
        job.status.id.to_string(),
        job.status.name.clone(),
        state_of(job),
        format!("{:.0}%", 100.0 * job.status.progress),
        format_bytes(job.status.traffic.bytes_sent),
        job.user.clone(),
        format_seconds(job.seconds),
        count(job.rows_read, "row"),
        count(job.rows_written, "row"),
        count(job.running_tasks, "task"),
    ]
}

/// What a job works on, and all that could explain why it is slow or has failed.
fn files_and_causes(job: &JobView) -> Vec<(&'static str, String)> {
    let mut facts = Vec::from_iter(job.inputs.iter().map(|input| ("input", input.clone())));
    facts.extend(job.output.clone().map(|output| ("output", output)));
    facts.extend(job.waiting_for.iter().map(|wait| ("waits for", wait.to_string())));
    facts.extend(
        job.notes
            .iter()
            .map(|note| (if note.is_warning { "warning" } else { "note" }, note.text.clone())),
    );
    facts.extend(job.status.error.clone().map(|error| ("error", error)));
    facts
}

fn job_in_full(job: &JobView) -> Vec<String> {
    let status = &job.status;
    let mut facts = vec![
        ("state", format!("{}, {:.0}%", state_of(job), 100.0 * status.progress)),
        ("kind", format!("{}{}", job.kind, if job.detached { ", detached" } else { "" })),
        ("user", job.user.clone()),
        ("age", format_seconds(job.seconds)),
        ("read", count(job.rows_read, "row")),
        ("written", count(job.rows_written, "row")),
        (
            "running",
            format!(
                "{} on {}",
                count(job.running_tasks, "task"),
                count(status.workers as u64, "worker")
            ),
        ),
        ("sent", format_bytes(status.traffic.bytes_sent)),
        ("spilled", format_bytes(status.traffic.bytes_spilled)),
    ];
    facts.extend(
        (status.workers_lost > 0).then(|| ("lost", count(status.workers_lost.into(), "worker"))),
    );
    facts.extend(status.phases.iter().map(|phase| {
        (
            "phase",
            format!(
                "{}: {} of {}, {}",
                phase.name,
                phase.done,
                phase.total,
                format_seconds(phase.seconds)
            ),
        )
    }));
    facts.extend(files_and_causes(job));
    [vec![format!("Job {} ({})", status.id, status.name)], indented(facts)].concat()
}

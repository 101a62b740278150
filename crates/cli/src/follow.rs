//! Follows a table job to its end, for the command that has started it and for `wait`.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_lite::future;
use overhand_client::{Client, Error, Following};
use overhand_process::parse_duration;

use crate::cluster::ClusterCommand;
use crate::output::{JOB, Report};
use crate::progress::Progress;
use crate::report::Recorder;
use crate::signal::{JOB_ENDED, on_signal_say};
use crate::summary::describe;

#[derive(clap::Args)]
pub struct WaitArgs {
    /// The job's id, or its name
    #[arg(value_name = "JOB-OR-NAME")]
    job: String,
    /// Save the dashboard's views in a file, however the job ends
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// How long to wait for a scheduler file, and for a scheduler that restarts
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, help_heading = "Cluster")]
    wait_timeout: Duration,
    #[command(flatten)]
    pub cluster: ClusterCommand,
}

pub async fn wait(args: WaitArgs) -> Result<Report, Error> {
    on_signal_say(|| "the job goes on".to_owned());
    let started = async {
        let client = args.cluster.connect_within(args.wait_timeout).await?;
        let job = client.find_table_job(&args.job, args.wait_timeout).await?;
        Ok((client, job))
    };
    follow(started, args.report.as_deref().map(Recorder::new).transpose()?).await
}

/// Shows a job's progress from before it has `started`, and gives its summary.
pub async fn follow(
    started: impl Future<Output = Result<(Client, Following), Error>>,
    mut recorder: Option<Recorder>,
) -> Result<Report, Error> {
    let progress = Progress::new();
    let mut kind = String::new();
    let work = async {
        let (client, job) = started.await?;
        let id = *JOB.get_or_init(|| job.ticket().job);
        if !job.is_own() {
            on_signal_say(move || format!("job {id} goes on"));
        }
        let running = job.finish(|view| {
            kind.clone_from(&view.kind);
            progress.update(view);
        });
        let Some(recorder) = &mut recorder else { return running.await };
        let summary = future::or(running, async { match recorder.follow(&client).await {} }).await;
        JOB_ENDED.store(true, Ordering::Relaxed);
        recorder.look_last(&client).await;
        summary
    };
    let summary = future::or(work, async { match progress.show().await {} }).await;
    let lines =
        summary.as_ref().map(|summary| describe(summary, &kind)).map_err(ToString::to_string);
    if let Some(recorder) = &mut recorder {
        recorder.outcome = lines.clone();
    }
    Report::new(lines.unwrap_or_default(), &summary?)
}

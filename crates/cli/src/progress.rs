//! A job's progress on standard error: a bar on a terminal, and a line now and then elsewhere.

use std::convert::Infallible;
use std::io::{IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use overhand_client::JobState;
use overhand_process::{format_bytes, printable};
use overhand_protocol::overview::JobView;

const LINE_INTERVAL: Duration = Duration::from_secs(30);
const FRAME_INTERVAL: Duration = Duration::from_millis(200);
const STEPS: u64 = 1000;

/// Whether the Python client runs this command. That one draws the bar, from a line of JSON for each change,
/// and holds the command's standard input.
pub fn is_for_python() -> bool {
    std::env::var_os("OVERHAND_FOR_PYTHON").is_some()
}

pub struct Progress {
    bar: Option<ProgressBar>,
    line: Mutex<String>,
}

impl Progress {
    pub fn new() -> Self {
        let bar = (std::io::stderr().is_terminal() && !overhand_process::logs_json()).then(|| {
            let style =
                ProgressStyle::with_template("{percent:>3}% {bar:30} {elapsed:>3}  {wide_msg}");
            let bar =
                ProgressBar::new(STEPS).with_style(style.unwrap_or(ProgressStyle::default_bar()));
            let for_log = bar.downgrade();
            overhand_process::route_log(move |write| match for_log.upgrade() {
                Some(bar) => bar.suspend(write),
                None => write(),
            });
            bar.with_finish(ProgressFinish::AndClear).with_message("starting")
        });
        Self { bar, line: Mutex::new("waiting for the cluster".to_owned()) }
    }

    pub fn update(&self, view: &JobView) {
        let job = &view.status;
        let phase = job.phases.iter().find(|phase| phase.done < phase.total);
        let mut doing = match phase {
            _ if job.state == JobState::Waiting => "starting".to_owned(),
            Some(phase) => {
                let sent = format_bytes(job.traffic.bytes_sent);
                format!("{} {} of {}, {sent} sent", printable(&phase.name), phase.done, phase.total)
            }
            None => "finishing".to_owned(),
        };
        if let Some(wait) = view.waiting_for.first() {
            doing += &printable(&format!("; waiting for {wait}"));
        }
        *self.line.lock().unwrap_or_else(PoisonError::into_inner) =
            format!("{:.0}%: {doing}", 100.0 * job.progress);
        if is_for_python() {
            let line = serde_json::json!({ "progress": job.progress, "message": doing });
            let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
        }
        if let Some(bar) = &self.bar {
            bar.set_position((job.progress * STEPS as f64) as u64);
            bar.set_message(doing);
        }
    }

    /// Keeps the clock going, also while the job does not move.
    pub async fn show(&self) -> Infallible {
        loop {
            match &self.bar {
                Some(bar) => {
                    overhand_rt::sleep(FRAME_INTERVAL).await;
                    bar.tick();
                }
                None => {
                    overhand_rt::sleep(LINE_INTERVAL).await;
                    tracing::info!("{}", self.line.lock().unwrap_or_else(PoisonError::into_inner));
                }
            }
        }
    }
}

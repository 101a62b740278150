//! The commands that look at a cluster's links, or stop something in it.

use overhand_client::{Error, JobId, code};
use overhand_process::format_bytes;
use serde_json::json;

use crate::cluster::ClusterCommand;
use crate::output::{Report, table};
use crate::overview::find_job;

#[derive(clap::Args)]
pub struct CancelArgs {
    /// The job's id or name, as `overhand status` lists them
    job: String,
    #[command(flatten)]
    pub cluster: ClusterCommand,
}

#[derive(clap::Args)]
pub struct RetireArgs {
    /// The worker's name or address, as `overhand status` lists them
    worker: String,
    #[command(flatten)]
    pub cluster: ClusterCommand,
}

pub async fn transfers(args: ClusterCommand) -> Result<Report, Error> {
    let transfers = args.connect().await?.transfers().await?;
    let rows = transfers.iter().map(|pair| {
        let rates = pair.bandwidth_quartiles.map_or(["-"; 3].map(String::from), |rates| {
            rates.map(|rate| format!("{}/s", format_bytes(rate as u64)))
        });
        let path = format!("{} {}", pair.transport, pair.lanes.join("+"));
        [
            &[
                pair.from.clone(),
                pair.to.clone(),
                format_bytes(pair.bytes_sent),
                format_bytes(pair.bytes_received),
            ],
            &rates[..],
            &[path],
        ]
        .concat()
    });
    let heads = ["FROM", "TO", "SENT", "RECEIVED", "25%", "50%", "75%", "TRANSPORT"]
        .map(String::from)
        .to_vec();
    let lines = if transfers.is_empty() {
        vec!["No worker has sent another anything".to_owned()]
    } else {
        table([heads].into_iter().chain(rows).collect())
    };
    Report::new(lines, &json!({ "transfers": transfers }))
}

pub async fn cancel(CancelArgs { job, cluster }: CancelArgs) -> Result<Report, Error> {
    let client = cluster.connect().await?;
    let job = match job.parse() {
        Ok(id) => JobId(id),
        Err(_) => {
            let unknown = format!("no job is named {job:?}; `overhand status` lists the jobs");
            find_job(&client.survey().await?, &job)
                .ok_or(Error::new(code::NOT_FOUND, unknown))?
                .status
                .id
        }
    };
    client.cancel_job(job).await?;
    Report::new(vec![format!("Cancelled job {job}")], &json!({ "state": "done", "job": job }))
}

pub async fn retire(RetireArgs { worker, cluster }: RetireArgs) -> Result<Report, Error> {
    let handed_over = cluster.connect().await?.retire(&worker).await?;
    let loss = if handed_over {
        ""
    } else {
        ", before it had handed all its data over; jobs redo that part"
    };
    Report::new(
        vec![format!("Retired worker {worker}{loss}")],
        &json!({ "state": "done", "worker": worker, "handed_over": handed_over }),
    )
}

pub async fn shutdown(args: ClusterCommand) -> Result<Report, Error> {
    let client = args.connect().await?;
    client.shutdown().await?;
    Report::new(
        vec![format!("Shut down the cluster at {}", client.comm().peer)],
        &json!({ "state": "done" }),
    )
}

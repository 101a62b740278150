//! The receiving half of an exchange: streams a partition's shards, in input order, to its part.

use std::sync::Arc;

use overhand_protocol::table::PartReceipt;
use overhand_protocol::worker::{ExchangeStep, Outcome};
use overhand_protocol::{Failure, code};
use overhand_table::limits::GATHER_BYTES;
use overhand_table::{PartWriter, gather};

use crate::job::table_failure;
use crate::node::{Cancellation, Node, Started};

pub async fn run(node: &Arc<Node>, started: Started) -> Result<Outcome, Failure> {
    let Some(ExchangeStep::Assemble { exchange, partition, pieces, epoch }) = started.run.exchange
    else {
        return Err(Failure::new(code::INTERNAL, "an assemble has no partition"));
    };
    let taken =
        started.job.inboxes.lock().entry(exchange).or_default().take(partition, pieces, epoch);
    let (shards, rows_in) = taken.map_err(|what| Failure::new(code::INTERNAL, what))?;
    let (plan, attempt, cancellation) =
        (started.job.plan()?, started.run.id.0, started.cancellation.clone());
    let encode = move || {
        let mut writer =
            PartWriter::create(&plan.output, partition, attempt).map_err(table_failure)?;
        let (mut shards, mut group, mut bytes) = (shards.into_iter().peekable(), Vec::new(), 0);
        while let Some(shard) = shards.next() {
            if cancellation.is_set() {
                return Err(Cancellation::failure());
            }
            bytes += shard.len();
            group.push(shard.load()?);
            if bytes >= GATHER_BYTES || shards.peek().is_none() {
                gather(plan.output.schema().plain(), &group)
                    .and_then(|batch| writer.write(&batch))
                    .map_err(table_failure)?;
                (bytes, _) = (0, group.drain(..));
            }
        }
        writer.finish().map_err(table_failure)
    };
    let sync = node.site.compute.run(encode).await?;
    let rows = overhand_rt::unblock(sync).await.map_err(table_failure)?;
    node.conclude(&started, overhand_comm::encode(&PartReceipt { rows_in, rows })?)
}

//! The step that reads text for the planner.

use bytes::Bytes;
use overhand_protocol::Failure;
use overhand_table::ScanTask;
use overhand_table::limits::SCAN_BYTES;

use super::context::{Context, Output};
use super::scratch::TaskScratch;
use crate::errors::table_failure;

/// Its findings go to the output's hidden folder, so its receipt is empty.
pub async fn scan(context: Context, task: ScanTask) -> Result<Output, Failure> {
    let plan = context.job.plan()?.clone();
    let memory = TaskScratch::reserve(&context, SCAN_BYTES, 0).await;
    let step = move |context: &Context, _: &TaskScratch| {
        let cancel = &context.cancel;
        plan.scan(&task, &|| cancel.is_cancelled()).map_err(table_failure)?;
        Ok(Bytes::new())
    };
    memory.compute(context, step).await
}

//! The steps of table jobs that are ordinary tasks: a sort's boundaries, and a broadcast merge.

use std::sync::Arc;

use bytes::Bytes;
use overhand_comm::{decode, encode};
use overhand_protocol::table::{BOUNDS, LOAD, PROBE, REPORT, SAMPLE, TALLY};
use overhand_protocol::{Failure, code};
use overhand_table::{Broadcast, PartReceipt, PartWriter, Piece, TablePlan};

use crate::job::table_failure;
use crate::node::Started;
use crate::store::Stored;

/// What a probe keeps: its receipt, and which broadcast rows it matched.
type Probed = (PartReceipt, Bytes);

/// Runs a step, on a compute thread.
pub fn run(plan: &TablePlan, started: &Started) -> Result<Bytes, Failure> {
    let (args, inputs) = (&started.run.args, &started.inputs);
    let load = |inputs: &[Stored]| inputs.iter().map(Stored::load).collect::<Result<Vec<_>, _>>();
    Ok(match &*started.run.function {
        SAMPLE => plan.sample(&decode(args)?).map_err(table_failure)?,
        BOUNDS => plan.bounds(&load(inputs)?),
        LOAD => encode(&plan.load(&decode(args)?).map_err(table_failure)?)?,
        PROBE => encode(
            &probe(plan, started, &*index(plan, started, inputs)?, decode(args)?)
                .map_err(table_failure)?,
        )?,
        REPORT => encode(&decode::<Probed>(load(inputs)?.first().unwrap_or(&Bytes::new()))?.0)?,
        TALLY => {
            let (loaded, probed) = inputs.split_at(inputs.len().min(decode(args)?));
            let probed = load(probed)?
                .iter()
                .map(|result| decode(result))
                .collect::<Result<Vec<Probed>, _>>()?;
            let counts = index(plan, started, loaded)?
                .count(&Vec::from_iter(probed.iter().map(|(_, bitmap)| &bitmap[..])));
            encode(&PartReceipt { counts, ..PartReceipt::default() })?
        }
        other => {
            return Err(Failure::new(
                code::BAD_GRAPH,
                format!("{other:?} is not a step of a table job"),
            ));
        }
    })
}

/// The broadcast side, which each worker indexes once.
fn index(
    plan: &TablePlan,
    started: &Started,
    loaded: &[Stored],
) -> Result<Arc<Broadcast>, Failure> {
    let mut built = started.job.broadcast.lock();
    if let Some(built) = &*built {
        return Ok(built.clone());
    }
    let pieces = loaded
        .iter()
        .map(|piece| Ok(decode(&piece.load()?)?))
        .collect::<Result<Vec<Vec<Bytes>>, Failure>>()?;
    let index =
        plan.index_broadcast(&mut pieces.into_iter().flatten().map(Ok)).map_err(table_failure)?;
    Ok(built.insert(Arc::new(index)).clone())
}

fn probe(
    plan: &TablePlan,
    started: &Started,
    built: &Broadcast,
    (part, pieces): (u32, Vec<Piece>),
) -> overhand_table::Result<Probed> {
    let (output, attempt) = (
        plan.output().ok_or(overhand_table::Error::internal("a probe has no output"))?,
        started.run.id.0,
    );
    let mut writer = PartWriter::create(output, part, attempt)?;
    let (counts, matched) = plan.probe(
        built,
        &pieces,
        &mut started.cancellation.checking(&mut |batch| writer.write(batch)),
    )?;
    Ok((PartReceipt { attempt, rows: writer.finish()?()?, counts }, matched))
}

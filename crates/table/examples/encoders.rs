//! Times Overhand's Parquet encoder beside the parquet crate's, on one table in memory.
//!
//! Usage: `encoders INPUT KEY`. Both use Snappy, keep statistics for each chunk, and write a file that is
//! not synced.

use std::error::Error;
use std::time::Instant;

use overhand_table::{Format, Input, PartWriter, Planned, Staging};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

const RUNS: u64 = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let [path, key] = Vec::from_iter(std::env::args().skip(1))
        .try_into()
        .map_err(|_| "usage: encoders INPUT KEY")?;
    let keys = [key];
    let input = Input::plan(&path.as_str().into(), &keys, Format::Parquet)?;
    let schema = input.source.schema.plain().clone();
    let mut batches = Vec::new();
    for piece in &input.pieces {
        let mut reader = input.source.read(piece, 1)?;
        while let Some(batch) = reader.next_batch()? {
            batches.push(batch);
        }
    }
    let mut plan = Planned::shuffle(input, &keys, Some(1))?.plan;
    let folder = tempfile::tempdir()?;
    let target = folder.path().join("out");
    let staging = Staging::begin(&target, Format::Parquet, None, false, plan.paths())?;
    plan.write_to(&staging)?;
    let output = plan.output().ok_or("the plan has no output")?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .build();

    let (mut own, mut library) = (Vec::new(), Vec::new());
    for run in 0..RUNS {
        let started = Instant::now();
        let mut writer = PartWriter::create(output, 0, run)?;
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        drop(writer.finish()?);
        own.push(started.elapsed());

        let started = Instant::now();
        let file = tempfile::tempfile_in(&folder)?;
        let mut writer = ArrowWriter::try_new(file, schema.clone(), Some(properties.clone()))?;
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.close()?;
        library.push(started.elapsed());
    }
    let [own, library] = [own, library].map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64()
    });
    println!("{path}: {own:.2} s, beside {library:.2} s: {:.2} times as quick", library / own);
    Ok(())
}

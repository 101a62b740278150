//! The steps that find a sort's bounds.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{LargeBinaryArray, RecordBatch};
use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, Field, Schema};
use bytes::{Buf, Bytes};

use super::TablePlan;
use crate::error::malformed;
use crate::limits::{GATHER_BYTES, MIN_BATCH_BYTES};
use crate::operator::Runs;
use crate::partitioner::{Partitioner, put_rank, ranks};
use crate::records::{Records, WriteRecords};
use crate::scratch::{OwnMemory, Scratch};
use crate::{Piece, Result, Workspace, workspace};

impl TablePlan {
    /// The ranks of some of a piece's rows. Which ones depends on the input alone.
    pub fn sample(&self, piece: &Piece) -> Result<Bytes> {
        let mut sample = Vec::new();
        self.sample_in(workspace::unlimited(), piece, &mut |ranks| {
            sample.extend_from_slice(ranks);
            Ok(())
        })?;
        Ok(sample.into())
    }

    /// [`sample`](Self::sample), within a workspace.
    #[doc(hidden)]
    pub fn sample_in(
        &self,
        workspace: Arc<dyn Workspace>,
        piece: &Piece,
        write: WriteRecords<'_>,
    ) -> Result<()> {
        let Partitioner::Range(ranges) = &self.stage.partitioner else { return Err(malformed()) };
        let keys = &self.stage.keys;
        let mut position = piece.first_row;
        for stretch in piece.stretches() {
            let mut batches =
                self.stage.side(0)?.read_keys(stretch, MIN_BATCH_BYTES, workspace.clone())?;
            while let Some(batch) = batches.next_batch()? {
                let mut sample = Vec::new();
                ranges.sample(keys, &keys.extract_all(&batch)?, position, &mut sample)?;
                write(&sample)?;
                position += batch.num_rows() as u64;
            }
        }
        Ok(())
    }

    /// The ranks at which the second and each later partition begin.
    pub fn bounds(&self, samples: &[Bytes]) -> Bytes {
        self.bounds_in(&OwnMemory, &mut samples.iter().cloned().map(Ok)).unwrap_or_default()
    }

    /// [`bounds`](Self::bounds), from samples that are cut anywhere. They are sorted as runs, like any rows.
    #[doc(hidden)]
    pub fn bounds_in(
        &self,
        scratch: &dyn Scratch,
        samples: &mut dyn Iterator<Item = Result<Bytes>>,
    ) -> Result<Bytes> {
        let schema =
            Arc::new(Schema::new([Arc::new(Field::new("", DataType::LargeBinary, false))]));
        let mut runs = Runs::new(schema.clone(), scratch);
        let mut samples = Records::new(samples);
        let mut count = 0;
        while samples.has_more()? {
            let mut run = Vec::new();
            while run.len() < scratch.memory_bytes() / 4 && samples.has_more()? {
                let len = samples.take(2)?.get_u16_le();
                put_rank(&mut run, &samples.take(len.into())?);
            }
            let mut sorted = Vec::from_iter(ranks(&run));
            sorted.sort_unstable();
            count += sorted.len();
            runs.add(|sink| {
                sorted.chunks((GATHER_BYTES * sorted.len() / run.len()).max(1)).try_for_each(
                    |ranks| {
                        let column = Arc::new(LargeBinaryArray::from_iter_values(ranks));
                        sink(&RecordBatch::try_new(schema.clone(), vec![column])?)
                    },
                )
            })?;
        }

        let partitions = self.partitions() as usize;
        let mut places = (1..partitions).map(|partition| partition * count / partitions).peekable();
        let mut passed = 0;
        let mut bounds = Vec::new();
        let converter = RowConverter::new(vec![SortField::new(DataType::LargeBinary)])?;
        runs.merge(&|batch| Ok(converter.convert_columns(batch.columns())?), &mut |batch| {
            while let Some(place) = places.next_if(|place| *place < passed + batch.num_rows()) {
                put_rank(&mut bounds, batch.column(0).as_binary::<i64>().value(place - passed));
            }
            passed += batch.num_rows();
            Ok(())
        })?;
        Ok(bounds.into())
    }
}

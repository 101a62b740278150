//! The plans whose rows can stay on GPUs: hashed tables that workers hold, under the GPU engine.

use super::stage::StageSource;
use super::{Engine, TablePlan};
use crate::operator::Operator;
use crate::partitioner::Partitioner;
use crate::{Piece, Result, Shape};

impl TablePlan {
    /// If a piece of a side can be cut where it lies: its shape, and its keys.
    #[doc(hidden)]
    pub fn cut_on_gpu(&self, side: usize, piece: &Piece) -> Result<Option<(Shape, Vec<usize>)>> {
        self.shape_on_gpu(side, piece.rows())
    }

    fn shape_on_gpu(&self, side: usize, rows: u64) -> Result<Option<(Shape, Vec<usize>)>> {
        let stage = &self.stage;
        let side = stage.side(side)?;
        let StageSource::Held(schema) = &side.source else { return Ok(None) };
        let schema = schema.plain();
        let key_types = side.key_columns.iter().map(|key| schema.field(*key).data_type());
        let is_plain = matches!(stage.partitioner, Partitioner::Hash)
            && side.added.is_empty()
            && !side.key_columns.is_empty()
            && key_types.eq(stage.keys.plain_types())
            && !stage.bins.need_dividing();
        if self.engine != Engine::Gpu || !is_plain {
            return Ok(None);
        }
        Ok(Some((Shape::new(schema.clone(), rows)?, side.key_columns.clone())))
    }

    /// If a partition's shards need only be put end to end: its shape, with no rows.
    #[doc(hidden)]
    pub fn joined_on_gpu(&self) -> Result<Option<Shape>> {
        let is_concatenated = matches!(self.stage.operator, Operator::Concatenate);
        Ok(self.shape_on_gpu(0, 0)?.filter(|_| is_concatenated).map(|(shape, _)| shape))
    }
}

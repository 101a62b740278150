//! The steps of a merge whose small side goes whole to every worker.

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::TablePlan;
use crate::error::malformed;
use crate::limits::MIN_BATCH_BYTES;
use crate::operator::Operator;
use crate::operator::join::{Indexed, Joiner};
use crate::records::{Records, WriteRecords};
use crate::scratch::{Block, Scratch, working_bytes};
use crate::{Counts, Piece, Result, Sink, Workspace, scatter, workspace};

/// The small side, ready for the other to be streamed against.
pub struct Broadcast {
    side: usize,
    indexed: Indexed,
}

impl TablePlan {
    fn joiner(&self) -> Result<Joiner<'_>> {
        let Operator::Join(columns) = &self.stage.operator else { return Err(malformed()) };
        Ok(Joiner { operands: self.stage.operands(), columns })
    }

    /// Reads a piece of the broadcast side: a shard for each batch, after its rows and its length.
    pub fn load(&self, piece: &Piece) -> Result<Bytes> {
        let mut loaded = Vec::new();
        self.load_in(workspace::unlimited(), piece, &mut |bytes| {
            loaded.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(loaded.into())
    }

    /// [`load`](Self::load), within a workspace.
    #[doc(hidden)]
    pub fn load_in(
        &self,
        workspace: Arc<dyn Workspace>,
        piece: &Piece,
        write: WriteRecords<'_>,
    ) -> Result<()> {
        let side = self.broadcast_side().ok_or_else(malformed)?;
        self.read_into(workspace, side, piece, &mut |batch| {
            for parcel in scatter(batch, vec![0; batch.num_rows()], &[0])? {
                write(&(batch.num_rows() as u32).to_le_bytes())?;
                write(&(parcel.frame.len() as u64).to_le_bytes())?;
                write(&parcel.frame)?;
            }
            Ok(())
        })
    }

    pub(super) fn read_into(
        &self,
        workspace: Arc<dyn Workspace>,
        side: usize,
        piece: &Piece,
        sink: Sink<'_>,
    ) -> Result<()> {
        let source = self.stage.side(side)?.source.files()?;
        let mut batches = source.read_columns(
            piece,
            source.schema.plain().clone(),
            MIN_BATCH_BYTES,
            workspace,
        )?;
        while let Some(batch) = batches.next_batch()? {
            sink(&batch)?;
        }
        Ok(())
    }

    /// Takes in all that [`load`](Self::load) gave. It is indexed now if `reserve` grants the
    /// bytes that this takes, and otherwise by each probe.
    pub fn broadcast(
        &self,
        loaded: &mut dyn Iterator<Item = Result<Bytes>>,
        scratch: &dyn Scratch,
        reserve: &mut dyn FnMut(usize) -> bool,
    ) -> Result<Broadcast> {
        let side = self.broadcast_side().ok_or_else(malformed)?;
        let mut blocks = Vec::new();
        let mut loaded = Records::new(loaded);
        while loaded.has_more()? {
            let rows = loaded.take(4)?.get_u32_le();
            let bytes = loaded.take(8)?.get_u64_le() as usize;
            let kept = scratch.keep(loaded.take(bytes)?, &[bytes])?;
            blocks.extend(kept.into_iter().map(|load| Block { rows, bytes, load }));
        }
        let granted = reserve(working_bytes(self.stage.operands().schema(side)?, &blocks));
        Ok(Broadcast {
            side,
            indexed: self.joiner()?.index(side, blocks, if granted { usize::MAX } else { 0 })?,
        })
    }

    /// Joins pieces of the other side with the broadcast one. Gives their counts, and a bitmap for
    /// [`tally`](Self::tally).
    pub fn probe(
        &self,
        small: &Broadcast,
        pieces: &[Piece],
        scratch: &dyn Scratch,
        sink: Sink<'_>,
    ) -> Result<(Counts, Bytes)> {
        self.probe_in(workspace::unlimited(), small, pieces, scratch, sink)
    }

    /// [`probe`](Self::probe), within a workspace.
    #[doc(hidden)]
    pub fn probe_in(
        &self,
        workspace: Arc<dyn Workspace>,
        small: &Broadcast,
        pieces: &[Piece],
        scratch: &dyn Scratch,
        sink: Sink<'_>,
    ) -> Result<(Counts, Bytes)> {
        let side = 1 - small.side;
        let read = |sink: Sink<'_>| {
            pieces.iter().try_for_each(|piece| self.read_into(workspace.clone(), side, piece, sink))
        };
        let indexed = match &small.indexed {
            Indexed::Blocks(blocks) => {
                &self.joiner()?.index(small.side, blocks.clone(), scratch.memory_bytes())?
            }
            shared => shared,
        };
        let joined = self.joiner()?.join(side, Box::new(read), indexed, scratch, sink)?;
        Ok((joined.counts, joined.matched.into()))
    }

    /// The counts of the broadcast side, from the bitmaps of all probes.
    pub fn tally(
        &self,
        small: &Broadcast,
        bitmaps: &mut dyn Iterator<Item = Result<Bytes>>,
    ) -> Result<Counts> {
        let mut matched = Vec::new();
        while let Some(bitmap) = bitmaps.next().transpose()? {
            matched.resize(matched.len().max(bitmap.len()), 0);
            for (any, byte) in matched.iter_mut().zip(bitmap) {
                *any |= byte;
            }
        }
        self.joiner()?.finish_indexed(small.side, &small.indexed, &matched, &mut |_| Ok(()))
    }
}

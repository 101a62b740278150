//! The steps of a merge whose small side goes whole to every worker.

use bytes::{Buf, BufMut, Bytes};

use super::TablePlan;
use crate::error::malformed;
use crate::operator::Operator;
use crate::operator::join::{Indexed, Joiner};
use crate::scratch::{Block, Scratch, working_bytes};
use crate::{Counts, Piece, Result, Sink, scatter};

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
        let side = self.stage.side(self.broadcast_side().ok_or_else(malformed)?)?;
        let mut batches = side.source.files()?.read(piece, 1)?;
        let mut loaded = Vec::new();
        while let Some(batch) = batches.next_batch()? {
            for parcel in scatter(&batch, vec![0; batch.num_rows()], &[0])? {
                loaded.put_u32_le(batch.num_rows() as u32);
                loaded.put_u64_le(parcel.frame.len() as u64);
                loaded.put_slice(&parcel.frame);
            }
        }
        loaded.shrink_to_fit();
        Ok(loaded.into())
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
        while let Some(mut piece) = loaded.next().transpose()? {
            while let Ok(rows) = piece.try_get_u32_le() {
                let bytes = piece.try_get_u64_le().ok().filter(|len| *len <= piece.len() as u64);
                let bytes = bytes.ok_or_else(malformed)? as usize;
                // A copy, or each shard would hold its whole piece.
                let kept =
                    scratch.keep(Bytes::copy_from_slice(&piece.split_to(bytes)), &[bytes])?;
                blocks.extend(kept.into_iter().map(|load| Block { rows, bytes, load }));
            }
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
        let side = 1 - small.side;
        let read = |sink: Sink<'_>| {
            for piece in pieces {
                let mut batches = self.stage.side(side)?.source.files()?.read(piece, 1)?;
                while let Some(batch) = batches.next_batch()? {
                    sink(&batch)?;
                }
            }
            Ok(())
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

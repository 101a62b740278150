//! The steps that a table job's tasks do.

use serde::{Deserialize, Serialize};

use crate::piece::total_bytes;
use crate::{Piece, ScanTask};

/// What one task of a table job does. It travels as the task's arguments.
#[doc(hidden)]
#[derive(Debug, Serialize, Deserialize)]
pub enum Step {
    /// Reads a piece, partitions it and sends the shards. Its input is the bounds of a range
    /// partitioner, or a piece that a worker holds.
    Split(Piece),
    /// Runs the operator on each partition of a bin, and writes their parts, but for those that are
    /// `finished`.
    Assemble { finished: Vec<u32> },
    /// Samples a piece's keys, for a range partitioner.
    Sample(Piece),
    /// Chooses that partitioner's bounds from all the samples.
    Bounds,
    /// Reads a piece of the side that is broadcast.
    Load(Piece),
    /// Joins some pieces of the other side with all the loads, and writes a part.
    Probe { part: u32, pieces: Vec<Piece> },
    /// Counts the broadcast rows that no probe has matched. Its inputs are the loads, then the probes
    /// that had yet to run.
    Tally { loads: usize },
    /// Joins a part's rows among the pieces of each bucketed side, and writes the part.
    Join { part: u32, pieces: [Vec<Piece>; 2] },
    /// Writes the rows of some pieces as a part, in their order.
    Copy { part: u32, pieces: Vec<Piece> },
    /// Reads text for the planner.
    Scan(Box<ScanTask>),
}

impl Step {
    /// The names that every worker offers as functions. They are also the phases that users see.
    pub const NAMES: [&str; 10] =
        ["split", "assemble", "sample", "bounds", "load", "probe", "tally", "join", "copy", "scan"];

    /// How much of the input it reads. A sort's sample of the keys does not count as a pass.
    pub fn input_bytes(&self) -> u64 {
        match self {
            Self::Split(piece) | Self::Load(piece) => piece.bytes(),
            Self::Probe { pieces, .. } | Self::Copy { pieces, .. } => total_bytes(pieces),
            Self::Join { pieces: [left, right], .. } => {
                total_bytes(left).saturating_add(total_bytes(right))
            }
            _ => 0,
        }
    }

    pub fn name(&self) -> &'static str {
        let [split, assemble, sample, bounds, load, probe, tally, join, copy, scan] = Self::NAMES;
        match self {
            Self::Split(_) => split,
            Self::Assemble { .. } => assemble,
            Self::Sample(_) => sample,
            Self::Bounds => bounds,
            Self::Load(_) => load,
            Self::Probe { .. } => probe,
            Self::Tally { .. } => tally,
            Self::Join { .. } => join,
            Self::Copy { .. } => copy,
            Self::Scan(_) => scan,
        }
    }
}

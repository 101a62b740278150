//! The shards that go to one place, and what is known of each from outside.

use bytes::Bytes;

/// The shards of one batch that go to one place, back to back in one buffer.
#[derive(Debug, Clone)]
pub struct Parcel<Frame = Bytes> {
    /// The group that the shards' partitions are in.
    pub group: u32,
    /// The shards' bytes.
    pub frame: Frame,
    /// What the frame holds, in order.
    pub shards: Vec<Shard>,
}

impl<Frame> Parcel<Frame> {
    /// The same shards, with the frame in another form.
    pub fn map<Other>(self, convert: impl FnOnce(Frame) -> Other) -> Parcel<Other> {
        Parcel { group: self.group, frame: convert(self.frame), shards: self.shards }
    }
}

/// One shard of a [`Parcel`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    /// Its partition.
    pub partition: u32,
    /// Its rows, of which there is at least one.
    pub rows: u32,
    /// Its length.
    pub bytes: u64,
}

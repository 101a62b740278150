//! A merge: its result's columns, and the join of a partition or against a broadcast side.

use std::collections::HashSet;
use std::str::FromStr;

use arrow_array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow_buffer::{NullBuffer, bit_util};
use arrow_schema::{Field, Schema};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::join::{Index, Keyed, NO_ROW};
use super::keys::Keys;
use super::{Counts, Shards, Sink, TablePlan, malformed};
use crate::limits::{GATHER_BYTES, MAX_BROADCAST_BYTES, output_rows};
use crate::schema::common_field;
use crate::{Error, ErrorKind, Piece, Result, TableSchema, scatter};

const SIDES: [&str; 2] = ["left", "right"];

/// Which rows with no partner a merge keeps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum How {
    /// None.
    #[default]
    Inner,
    /// The left side's.
    Left,
    /// The right side's.
    Right,
    /// Both sides'.
    Outer,
}

impl How {
    fn keeps(self, side: usize) -> bool {
        self == Self::Outer || self == [Self::Left, Self::Right][side]
    }
}

impl FromStr for How {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "inner" => Ok(Self::Inner),
            "left" => Ok(Self::Left),
            "right" => Ok(Self::Right),
            "outer" => Ok(Self::Outer),
            _ => {
                Err(ErrorKind::Unsupported
                    .says("the kinds of merge are inner, left, right and outer"))
            }
        }
    }
}

/// How two tables are merged.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct MergeOptions {
    /// Each key's column on the left, and on the right. One that has the same name appears once.
    pub on: Vec<(String, String)>,
    /// Inner by default.
    pub how: How,
    /// What is added to other names that both sides have. By default `_left` and `_right`.
    pub suffixes: [String; 2],
    /// Gives up the partitioning by key and the order of rows, so that a small side can be
    /// broadcast.
    pub any_layout: bool,
}

impl MergeOptions {
    /// An inner merge on columns that both sides have.
    pub fn on(keys: &[impl AsRef<str>]) -> Self {
        let on =
            keys.iter().map(|key| (key.as_ref().to_owned(), key.as_ref().to_owned())).collect();
        Self {
            on,
            how: How::Inner,
            suffixes: SIDES.map(|side| format!("_{side}")),
            any_layout: false,
        }
    }
}

/// Where a column of the result comes from.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Origin {
    /// A key, from whichever side has the row.
    Key(usize),
    /// A side, and its column.
    Column(usize, usize),
}

#[derive(Serialize, Deserialize)]
pub struct MergePlan {
    how: How,
    pub schema: TableSchema,
    origins: Vec<Origin>,
    pub broadcast: Option<usize>,
}

impl MergePlan {
    /// The plan, the keys' common types, and each side's key columns.
    pub fn new(
        schemas: [&TableSchema; 2],
        bytes: [u64; 2],
        options: &MergeOptions,
    ) -> Result<(Self, Keys, [Vec<usize>; 2])> {
        let (names, how): ((Vec<_>, Vec<_>), _) = (options.on.iter().cloned().unzip(), options.how);
        let find = |side: usize, names| {
            schemas[side]
                .keys(names)
                .map_err(|error| ErrorKind::Key.says(format!("on the {}, {error}", SIDES[side])))
        };
        let columns = [find(0, &names.0)?, find(1, &names.1)?];
        let keys = columns[0].iter().zip(&columns[1]).map(|(left, right)| {
            common_key(schemas[0].declared().field(*left), schemas[1].declared().field(*right))
        });
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let shared_key = |name: &String| {
            options.on.iter().position(|(left, right)| left == name && right == name)
        };
        let names = schemas.map(|schema| {
            HashSet::<&String>::from_iter(
                schema.declared().fields().iter().map(|field| field.name()),
            )
        });
        let (mut fields, mut origins, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
        for (side, schema) in schemas.iter().enumerate() {
            for (column, field) in schema.declared().fields().iter().enumerate() {
                let (mut field, origin) = match shared_key(field.name()) {
                    Some(_) if side == 1 => continue,
                    Some(key) => (keys[key].clone(), Origin::Key(key)),
                    None => {
                        let suffix = if names[1 - side].contains(field.name()) {
                            &options.suffixes[side]
                        } else {
                            ""
                        };
                        let renamed =
                            Field::clone(field).with_name(format!("{}{suffix}", field.name()));
                        (
                            renamed.with_nullable(field.is_nullable() || how.keeps(1 - side)),
                            Origin::Column(side, column),
                        )
                    }
                };
                if !taken.insert(field.name().clone()) {
                    return Err(ErrorKind::Schema.says(format!(
                        "the result would have two columns {:?}; choose other --suffixes",
                        field.name()
                    )));
                }
                // Both sides count their ids from the start.
                field.metadata_mut().remove(parquet::arrow::PARQUET_FIELD_ID_META_KEY);
                fields.push(field);
                origins.push(origin);
            }
        }
        // Each worker sees only some of the partners of a broadcast row, so none could keep it as unmatched.
        let small = usize::from(bytes[1] <= bytes[0]);
        let broadcast =
            (options.any_layout && !how.keeps(small) && bytes[small] <= MAX_BROADCAST_BYTES)
                .then_some(small);
        Ok((
            Self { how, schema: TableSchema::new(Schema::new(fields)), origins, broadcast },
            Keys::new(keys.into()),
            columns,
        ))
    }

    /// The result's rows for pairs of row numbers. `keyed` is a side that every pair has a row of.
    fn rows(
        &self,
        sides: [&Keyed; 2],
        pairs: &mut [Vec<u32>; 2],
        keyed: usize,
    ) -> Result<RecordBatch> {
        let indices = std::mem::take(pairs).map(|rows| {
            let present = rows
                .contains(&NO_ROW)
                .then(|| NullBuffer::from_iter(rows.iter().map(|row| *row != NO_ROW)));
            UInt32Array::new(
                rows.into_iter().map(|row| if row == NO_ROW { 0 } else { row }).collect(),
                present,
            )
        });
        let columns = self.origins.iter().map(|origin| -> Result<ArrayRef> {
            let (side, column) = match *origin {
                Origin::Key(key) => (keyed, sides[keyed].keys.get(key)),
                Origin::Column(side, column) => {
                    (side, sides.get(side).and_then(|side| side.batch.columns().get(column)))
                }
            };
            Ok(match column.ok_or_else(malformed)? {
                column if column.is_empty() => {
                    new_null_array(column.data_type(), indices[side].len())
                }
                column => arrow_select::take::take(column, &indices[side], None)?,
            })
        });
        Ok(RecordBatch::try_new(self.schema.plain().clone(), columns.collect::<Result<_>>()?)?)
    }
}

fn common_key(left: &Field, right: &Field) -> Result<Field> {
    let common = common_field(left, right).ok_or_else(|| {
        let [left, right] =
            [left, right].map(|key| format!("{:?} is {}", key.name(), key.data_type()));
        ErrorKind::Key
            .says(format!("the left key {left} and the right key {right}, and no type holds both"))
    })?;
    Ok(common.with_name(left.name()))
}

/// One side of a merge, indexed, for the other to be streamed against.
pub struct Broadcast {
    side: usize,
    index: Index,
}

/// A join in progress.
struct Probe<'a> {
    plan: &'a TablePlan,
    built: &'a Broadcast,
    /// A bit for each indexed row that has found a partner.
    matched: Vec<u8>,
    counts: Counts,
}

impl<'a> Probe<'a> {
    fn new(plan: &'a TablePlan, built: &'a Broadcast) -> Self {
        Self {
            plan,
            built,
            matched: vec![0; built.index.rows.batch.num_rows().div_ceil(8)],
            counts: Counts::default(),
        }
    }

    /// Joins rows of the streamed side, in their order.
    fn join(&mut self, batch: &RecordBatch, sink: Sink<'_>) -> Result<()> {
        let (merge, index, side) = (self.plan.merge()?, &self.built.index, 1 - self.built.side);
        let rows = self.plan.keyed(side, batch.clone())?;
        let sides = if side == 0 { [&rows, &index.rows] } else { [&index.rows, &rows] };
        let (mut pairs, most) =
            ([Vec::new(), Vec::new()], output_rows(&[batch, &index.rows.batch]));
        let mut long_bytes = 0;
        for row in 0..batch.num_rows() {
            let mut partners = index.matches(&rows, row).peekable();
            let alone = partners.peek().is_none();
            self.counts.unmatched[side] += u64::from(alone);
            for partner in partners
                .inspect(|partner| bit_util::set_bit(&mut self.matched, *partner as usize))
                .chain((alone && merge.how.keeps(side)).then_some(NO_ROW))
            {
                pairs[side].push(row as u32);
                pairs[1 - side].push(partner);
                // One long value with many partners would make a batch far larger than the average says.
                long_bytes += rows.long_bytes(row) + index.rows.long_bytes(partner as usize);
                if pairs[0].len() == most || long_bytes >= GATHER_BYTES {
                    long_bytes = 0;
                    sink(&merge.rows(sides, &mut pairs, side)?)?;
                }
            }
        }
        self.counts.rows[side] += batch.num_rows() as u64;
        self.counts.null_keys[side] += rows.null_keys();
        if pairs[0].is_empty() { Ok(()) } else { sink(&merge.rows(sides, &mut pairs, side)?) }
    }
}

impl Broadcast {
    /// The counts of this side, from the bitmaps of all that were joined with it.
    pub fn count(&self, bitmaps: &[&[u8]]) -> Counts {
        let mut counts = Counts::default();
        counts.rows[self.side] = self.index.rows.batch.num_rows() as u64;
        counts.null_keys[self.side] = self.index.rows.null_keys();
        counts.unmatched[self.side] = self.unmatched(bitmaps).count() as u64;
        counts
    }

    fn unmatched(&self, bitmaps: &[&[u8]]) -> impl Iterator<Item = u32> + use<> {
        let (rows, mut any) = (
            self.index.rows.batch.num_rows(),
            vec![0u8; self.index.rows.batch.num_rows().div_ceil(8)],
        );
        bitmaps
            .iter()
            .for_each(|bitmap| any.iter_mut().zip(*bitmap).for_each(|(any, byte)| *any |= byte));
        (0..rows).filter(move |row| !bit_util::get_bit(&any, *row)).map(|row| row as u32)
    }
}

impl TablePlan {
    fn keyed(&self, side: usize, batch: RecordBatch) -> Result<Keyed> {
        Keyed::new(batch, &self.side(side)?.keys, &self.keys)
    }

    fn index(&self, side: usize, shards: Shards<'_>) -> Result<Broadcast> {
        Ok(Broadcast {
            side,
            index: Index::new(self.keyed(side, self.side(side)?.whole(shards)?)?),
        })
    }

    /// Rows go by left position, then right, with the right's unmatched rows last.
    pub(super) fn merge_partition(
        &self,
        left: Shards<'_>,
        right: Shards<'_>,
        sink: Sink<'_>,
    ) -> Result<Counts> {
        let (merge, built) = (self.merge()?, self.index(1, right)?);
        let mut probe = Probe::new(self, &built);
        self.side(0)?.stream(left, &mut |batch| probe.join(batch, sink))?;
        if merge.how.keeps(1) {
            let no_left =
                self.keyed(0, RecordBatch::new_empty(self.side(0)?.source.schema.plain().clone()))?;
            for rows in Vec::from_iter(built.unmatched(&[&probe.matched]))
                .chunks(output_rows(&[&built.index.rows.batch]))
            {
                sink(&merge.rows(
                    [&no_left, &built.index.rows],
                    &mut [vec![NO_ROW; rows.len()], rows.to_vec()],
                    1,
                )?)?;
            }
        }
        Ok([probe.counts, built.count(&[&probe.matched])].into_iter().sum())
    }

    /// Reads a piece of the broadcast side, as one shard for each batch.
    pub fn load(&self, piece: &Piece) -> Result<Vec<Bytes>> {
        let mut batches =
            self.side(self.broadcast_side().ok_or_else(malformed)?)?.source.read(piece, 1)?;
        let mut shards = Vec::new();
        while let Some(batch) = batches.next_batch()? {
            shards.extend(
                scatter(&batch, vec![0; batch.num_rows()], &[0])?
                    .into_iter()
                    .map(|parcel| parcel.frame),
            );
        }
        Ok(shards)
    }

    /// Indexes all that [`load`](Self::load) gave.
    pub fn index_broadcast(&self, shards: Shards<'_>) -> Result<Broadcast> {
        self.index(self.broadcast_side().ok_or_else(malformed)?, shards)
    }

    /// Joins pieces of the other side with the broadcast one. Gives their counts, and a bitmap for
    /// [`Broadcast::count`].
    pub fn probe(
        &self,
        built: &Broadcast,
        pieces: &[Piece],
        sink: Sink<'_>,
    ) -> Result<(Counts, Bytes)> {
        let mut probe = Probe::new(self, built);
        for piece in pieces {
            let mut batches = self.side(1 - built.side)?.source.read(piece, 1)?;
            while let Some(batch) = batches.next_batch()? {
                probe.join(&batch, sink)?;
            }
        }
        Ok((probe.counts, probe.matched.into()))
    }
}

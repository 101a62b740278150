//! The steps that shuffle a *device dataset*, whose partitions are results in GPU memory.
//!
//! As with other datasets, a split's result has the shards of all partitions, and a small task picks each
//! out of that. Each result is a [`Head`] and an index, which stay in host memory, and then its columns
//! or shards. Python's `_columns.py` reads and writes the same.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use bytes::{Buf, BufMut, Bytes};
use overhand_buffer::Frame;
use overhand_protocol::device_dataset::{DeviceStep, FUNCTION, Fingerprint};
use overhand_protocol::{Failure, Traffic, code};
use overhand_table::Shape;
use serde::{Deserialize, Serialize};

use super::functions::{Call, Functions};
use super::held_table::HeldTable;
use crate::errors::table_failure;

/// For each partition, a split's index has where its shard starts and its rows, in 8 bytes each.
const INDEX_ENTRY_BYTES: usize = 16;

/// It is stored as its length in 8 bytes, and JSON that is filled with spaces to a multiple of 8.
#[derive(Clone, Serialize, Deserialize)]
struct Head {
    rows: u64,
    /// Each name, with its type as NumPy spells it.
    columns: Vec<(String, String)>,
    /// See [`Fingerprint::nonce`].
    nonce: u64,
    /// The entries in the index, which only a split's result has.
    #[serde(default)]
    partitions: usize,
}

struct Input {
    head: Head,
    index: Bytes,
    body: Frame,
}

fn damaged() -> Failure {
    Failure::new(code::INTERNAL, "a partition of a device dataset is damaged")
}

/// A type that is as wide and hashes the same.
fn arrow_type(numpy: &str) -> Option<DataType> {
    Some(match numpy {
        "|i1" => DataType::Int8,
        "<i2" => DataType::Int16,
        "<i4" => DataType::Int32,
        "<i8" => DataType::Int64,
        "|u1" | "|b1" => DataType::UInt8,
        "<u2" => DataType::UInt16,
        "<u4" => DataType::UInt32,
        "<u8" => DataType::UInt64,
        "<f2" => DataType::Float16,
        "<f4" => DataType::Float32,
        "<f8" => DataType::Float64,
        "<M8[s]" | "<m8[s]" => DataType::Duration(TimeUnit::Second),
        "<M8[ms]" | "<m8[ms]" => DataType::Duration(TimeUnit::Millisecond),
        "<M8[us]" | "<m8[us]" => DataType::Duration(TimeUnit::Microsecond),
        "<M8[ns]" | "<m8[ns]" => DataType::Duration(TimeUnit::Nanosecond),
        _ => return None,
    })
}

impl Head {
    fn shape(&self) -> Result<Shape, Failure> {
        let field =
            |(name, numpy): &(String, String)| Some(Field::new(name, arrow_type(numpy)?, false));
        let fields =
            self.columns.iter().map(field).collect::<Option<Vec<_>>>().ok_or_else(damaged)?;
        Shape::new(Arc::new(Schema::new(fields)), self.rows).map_err(table_failure)
    }

    fn to_bytes(&self) -> Result<Vec<u8>, Failure> {
        let mut json = serde_json::to_vec(self).map_err(|_| damaged())?;
        json.resize(json.len().next_multiple_of(8), b' ');
        Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
    }

    fn listed(&self) -> String {
        Vec::from_iter(self.columns.iter().map(|(name, numpy)| format!("{name:?} ({numpy})")))
            .join(", ")
    }
}

impl Input {
    fn of(call: &Call<'_>, place: usize) -> Option<Self> {
        let mut rest = call.inputs().get(place)?.clone();
        let len = usize::try_from(rest.try_get_u64_le().ok()?).ok()?;
        let head: Head = serde_json::from_slice(rest.get(..len)?).ok()?;
        rest.advance(len);
        let index_bytes = head.partitions.checked_mul(INDEX_ENTRY_BYTES)?;
        let index = (index_bytes <= rest.len()).then(|| rest.split_to(index_bytes))?;
        let body = call.end_on_device(place).cloned().map_or(rest.into(), Frame::Device);
        Some(Self { head, index, body })
    }
}

pub fn add_device_datasets(functions: &mut Functions) {
    functions.add_for_device(FUNCTION, |call| {
        let made = match call.args()? {
            DeviceStep::Describe => {
                return call.returning(&describe(call).map_err(|failure| call.fail_as(failure))?);
            }
            DeviceStep::Split { described, keys, partitions } => {
                split(call, described, &keys, partitions)
            }
            DeviceStep::Pick(partition) => pick(call, partition as usize),
            DeviceStep::Assemble => assemble(call),
        };
        let (start, end) = made.map_err(|failure| call.fail_as(failure))?;
        Ok(call.ending_with(start.into(), end))
    });
}

/// A result's head and index, and its body.
type Made = Result<(Vec<u8>, Frame), Failure>;

fn describe(call: &Call<'_>) -> Result<Fingerprint, Failure> {
    let Input { head, body, .. } = Input::of(call, 0).ok_or_else(damaged)?;
    let gpu = call.context.compute.accelerator.for_dataset()?;
    Ok(Fingerprint { nonce: head.nonce, digest: HeldTable::new(head.shape()?, body)?.digest(gpu)? })
}

fn split(call: &Call<'_>, described: Fingerprint, keys: &[String], partitions: u32) -> Made {
    let Input { mut head, body, .. } = Input::of(call, 0).ok_or_else(damaged)?;
    if head.nonce != described.nonce && describe(call)?.digest != described.digest {
        let what = "a partition was lost, and has been made again with other rows; functions must give the same rows each time, so seed any random numbers";
        return Err(Failure::new(overhand_table::ErrorKind::InputChanged.code(), what));
    }
    let find = |key: &String| {
        head.columns.iter().position(|(name, _)| name == key).ok_or_else(|| {
            let what = format!("there is no column {key:?}; the table has {}", head.listed());
            Failure::new(overhand_table::ErrorKind::Key.code(), what)
        })
    };
    let key_columns = keys.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    if keys.is_empty() || !(1..=overhand_table::limits::MAX_PARTITIONS).contains(&partitions) {
        return Err(Failure::new(code::BAD_GRAPH, "a shuffle has no keys, or no partitions"));
    }
    let gpu = call.context.compute.accelerator.for_dataset()?;
    let one_group = vec![0; partitions as usize];
    let parcel = HeldTable::new(head.shape()?, body)?
        .cut(gpu, 0..head.rows as usize, &key_columns, &one_group, &mut Traffic::default())?
        .pop();

    head.partitions = one_group.len();
    let mut start = head.to_bytes()?;
    let mut shards = parcel.iter().flat_map(|parcel| &parcel.shards).peekable();
    let mut offset = 0;
    for partition in 0..partitions {
        let shard = shards.next_if(|shard| shard.partition == partition);
        start.put_u64_le(offset);
        start.put_u64_le(shard.map_or(0, |shard| shard.rows.into()));
        offset += shard.map_or(0, |shard| shard.bytes);
    }
    Ok((start, parcel.map(|parcel| parcel.frame).unwrap_or_default()))
}

fn pick(call: &Call<'_>, partition: usize) -> Made {
    let Input { mut head, index, body } = Input::of(call, 0).ok_or_else(damaged)?;
    let mut entry = index.chunks(INDEX_ENTRY_BYTES).nth(partition).ok_or_else(damaged)?;
    let offset = entry.get_u64_le() as usize;
    (head.rows, head.partitions) = (entry.get_u64_le(), 0);
    if head.rows == 0 {
        return Ok((head.to_bytes()?, Frame::default()));
    }
    let shape = head.shape()?;
    let start = offset.saturating_add(shape.shard_head_bytes());
    let end = start.checked_add(shape.bytes()).filter(|end| *end <= body.len());
    let range = start..end.ok_or_else(damaged)?;
    let columns = match body {
        Frame::Device(shards) => Frame::Device(shards.slice(range)),
        // The store would count a slice as smaller than what it keeps in memory.
        Frame::Host(shards) => Bytes::copy_from_slice(&shards[range]).into(),
    };
    Ok((head.to_bytes()?, columns))
}

fn assemble(call: &Call<'_>) -> Made {
    let picks = (0..call.inputs().len()).map(|place| Input::of(call, place));
    let picks = picks.collect::<Option<Vec<_>>>().ok_or_else(damaged)?;
    let mut head = picks.first().ok_or_else(damaged)?.head.clone();
    if let Some(other) = picks.iter().position(|pick| pick.head.columns != head.columns) {
        let what = format!(
            "the partitions of a device dataset must have the same columns: the first has {}, and number {other} has {}",
            head.listed(),
            picks[other].head.listed()
        );
        return Err(Failure::new(overhand_table::ErrorKind::Schema.code(), what));
    }
    head.nonce = fastrand::u64(..);
    head.rows = picks.iter().fold(0, |rows, pick| rows.saturating_add(pick.head.rows));
    let tables = picks.into_iter().map(|pick| HeldTable::new(pick.head.shape()?, pick.body));
    let gpu = call.context.compute.accelerator.for_dataset()?;
    let joined = HeldTable::join(Some(gpu), head.shape()?, tables)?;
    Ok((head.to_bytes()?, joined.into_columns()))
}

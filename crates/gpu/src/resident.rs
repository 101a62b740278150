//! A batch in device memory: uploaded for the purpose, or part of a table that lies there.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;
use overhand_buffer::{DeviceBuffer, DeviceError};
use overhand_table::layout::{self, Layout};
use overhand_table::{Route, Routed, Shape};

use crate::Result;
use crate::key::{self, Form};
use crate::work::Work;

/// A column in device memory. What it does not have is at the address 0.
#[derive(Clone, Copy)]
pub struct Column {
    pub layout: Layout,
    /// Of a fixed value, or of a string's length.
    pub width: usize,
    pub validity: u64,
    pub values: u64,
    pub offsets: u64,
}

/// A column, and how the hash kernel reads it. See [`key::form`].
pub struct Key {
    pub column: Column,
    pub form: Form,
    pub scale: i64,
}

/// Its buffers live as long as the work that it was made for.
pub struct Resident {
    pub rows: usize,
    pub columns: Vec<Column>,
    /// If there are none, `hashes` holds the partitions.
    pub keys: Vec<Key>,
    pub hashes: u64,
}

impl Key {
    fn new(column: Column, plain: &DataType) -> Result<Self> {
        let (form, scale) =
            key::form(plain).ok_or_else(|| DeviceError(format!("a key is of type {plain}")))?;
        Ok(Self { column, form, scale })
    }
}

impl Column {
    fn upload(work: &mut Work, array: &ArrayRef) -> Result<Self> {
        let layout = Layout::of(array.data_type());
        let mut column = Self { layout, width: 0, validity: 0, values: 0, offsets: 0 };
        if let Some(nulls) = array.nulls().filter(|_| layout::has_validity(array)) {
            column.validity = work.upload(&nulls.inner().sliced())?;
        }
        match layout {
            Layout::Null | Layout::Nested => {}
            Layout::Bits => column.values = work.upload(&array.as_boolean().values().sliced())?,
            Layout::Fixed(width) => {
                let data = array.to_data();
                let values =
                    data.buffers()[0].slice_with_length(data.offset() * width, data.len() * width);
                (column.width, column.values) = (width, work.upload(&values)?);
            }
            Layout::Varying => {
                let (offsets, data) = layout::varying_parts(array);
                let (start, end) = (offsets[0] as usize, offsets[array.len()] as usize);
                if end - start > u32::MAX as usize {
                    return Err(DeviceError(
                        "a batch has over 4 GiB of strings in a column".to_owned(),
                    ));
                }
                column.width =
                    layout::length_width(offsets.lengths().fold(0, |all, len| all | len));
                column.offsets = work.upload(offsets)?;
                // Offsets count from before the part that is copied.
                column.values = work.upload(&data[start..end])?.wrapping_sub(start as u64);
            }
        }
        Ok(column)
    }
}

impl Resident {
    pub fn upload(work: &mut Work, Routed { batch, route }: &Routed) -> Result<Self> {
        let fields = batch.schema_ref().fields();
        if let Some(field) =
            fields.iter().find(|field| Layout::of(field.data_type()) == Layout::Nested)
        {
            return Err(DeviceError(format!("the column {:?} is nested", field.name())));
        }
        let rows = batch.num_rows();
        let columns = batch.columns().iter().map(|array| Column::upload(work, array));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let (key_arrays, hashes) = match route {
            Route::Partitions(partitions) => (&[][..], work.upload(partitions)?),
            Route::Keys(keys) if keys.is_empty() => (&[][..], work.upload(&vec![0u32; rows])?),
            Route::Keys(keys) => (&keys[..], work.allocate(4 * rows)?.address()),
        };
        let mut keys = Vec::new();
        for key in key_arrays {
            let column = match batch.columns().iter().position(|array| Arc::ptr_eq(array, key)) {
                Some(index) => columns[index],
                None => Column::upload(work, key)?,
            };
            keys.push(Key::new(column, key.data_type())?);
        }
        Ok(Self { rows, columns, keys, hashes })
    }

    /// Some rows of a held table, where they lie. It has at least one key.
    pub fn within(
        work: &mut Work,
        (shape, table): (&Shape, &DeviceBuffer),
        rows: Range<usize>,
        key_columns: &[usize],
    ) -> Result<Self> {
        let columns = Vec::from_iter(shape.columns().map(|(start, width)| Column {
            layout: Layout::Fixed(width),
            width,
            validity: 0,
            values: work.hold(&table.slice(start + width * rows.start..start + width * rows.end)),
            offsets: 0,
        }));
        let keys = key_columns
            .iter()
            .map(|&index| Key::new(columns[index], shape.schema().field(index).data_type()));
        let keys = keys.collect::<Result<_>>()?;
        let hashes = work.allocate(4 * rows.len())?.address();
        Ok(Self { rows: rows.len(), columns, keys, hashes })
    }
}

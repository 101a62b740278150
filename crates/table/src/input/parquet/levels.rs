//! Reads the repetition and definition levels, with which a data page starts.

use parquet::file::metadata::ColumnChunkMetaData;

use super::headers::{Header, PageKind, encoding};
use super::numbers::{Deltas, Runs};
use crate::error::Decoded;
use crate::storage::FileReader;

/// The greatest repetition and definition levels.
pub fn max_levels(chunk: &ColumnChunkMetaData) -> [u8; 2] {
    let column = chunk.column_descr();
    [column.max_rep_level() as u8, column.max_def_level() as u8]
}

/// Refuses a page that claims more lengths than it has values. The parquet crate allocates what is claimed.
pub fn check_length_counts(
    mut data: FileReader,
    header: &Header,
    max_levels: [u8; 2],
) -> Decoded<()> {
    for (place, max_level) in max_levels.into_iter().enumerate() {
        take_levels(&mut data, header, place, max_level)?;
    }
    // A page of nulls may end with its levels.
    if data.len() > 0 && header.encoding == encoding::DELTA_BYTE_ARRAY {
        data = Deltas::rest_of(&data, header.values)?;
    }
    if data.len() > 0 {
        Deltas::of_lengths(&data, header.values)?;
    }
    Ok(())
}

/// Takes the repetition levels, whose `place` is 0, or the definition levels off the start of a page.
pub fn take_levels(
    data: &mut FileReader,
    header: &Header,
    place: usize,
    max_level: u8,
) -> Decoded<Option<Runs>> {
    let width = u8::BITS - max_level.leading_zeros();
    let (start, len, is_packed) = match header.kind {
        PageKind::V2 { level_bytes, .. } => (0, level_bytes[place], false),
        PageKind::V1 { level_encodings } if width > 0 => match level_encodings[place] {
            encoding::RLE => (4, data.u32_at(0)?.into(), false),
            encoding::BIT_PACKED => (0, (header.values * u64::from(width)).div_ceil(8), true),
            _ => return Err("a page's levels have an unknown encoding".into()),
        },
        _ => return Ok(None),
    };
    let levels = data.part(start, len)?;
    *data = data.rest(start + len)?;
    Ok((width > 0)
        .then(|| if is_packed { Runs::packed(&levels, width) } else { Runs::new(&levels, width) }))
}

/// The values that are not null, in a page whose definition levels come next.
pub fn count_present(mut data: FileReader, header: &Header, max_level: u8) -> Decoded<u64> {
    let mut levels = take_levels(&mut data, header, 1, max_level)?;
    let mut present = 0;
    for _ in 0..header.values {
        present += u64::from(next_level(&mut levels)? == max_level);
    }
    Ok(present)
}

pub fn next_level(levels: &mut Option<Runs>) -> Decoded<u8> {
    levels.as_mut().map_or(Ok(0), |levels| Ok(levels.next()? as u8))
}

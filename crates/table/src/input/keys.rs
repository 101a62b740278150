//! Looks at the values of a key, where its type alone does not tell the planner enough.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_schema::DataType;

use super::source::{Footer, Kind, Source};
use super::text::{amount, shown};
use crate::limits::MIN_BATCH_BYTES;
use crate::{Batches, Piece, Result, workspace};

/// The pieces whose first rows show whether a key of text holds numbers.
const SAMPLED_PIECES: usize = 8;
const SAMPLED_ROWS: usize = 2048;

impl Source {
    /// Whether a column has an unsigned value that `int64` cannot hold.
    pub(crate) fn exceeds_int64(&self, pieces: &[Piece], column: usize) -> Result<bool> {
        let field = self.schema.plain().field(column);
        if *field.data_type() != DataType::UInt64 {
            return Ok(false);
        }
        // Its values cannot be looked at, so any may be that large.
        if self.is_in_memory() {
            return Ok(true);
        }
        let is_large = |value: u64| i64::try_from(value).is_err();
        for piece in pieces {
            if let Some(file) = self.files.get(piece.file)
                && file.kind == Kind::Parquet
                && let Footer::Parquet(footer) = self.footer(piece.file, file)?
                && let Some(greatest) = footer.greatest_unsigned(field.name(), &piece.unit.span)
            {
                if is_large(greatest) {
                    return Ok(true);
                }
                continue;
            }
            let mut batches = self.read_column(piece, column)?;
            while let Some(batch) = batches.next_batch()? {
                if batch.column(0).as_primitive::<UInt64Type>().iter().flatten().any(is_large) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Warns of a sort's key that would come out in another order than its user expects: categories, or
    /// text that holds numbers or dates.
    pub(crate) fn doubt_order(&self, pieces: &[Piece], column: usize) -> Result<()> {
        let declared = self.schema.declared().field(column);
        if declared.dict_is_ordered() == Some(true) {
            let name = declared.name();
            tracing::warn!(
                "{name:?} is sorted by its values, and not by the order of its categories"
            );
        }
        let field = self.schema.plain().field(column);
        if *field.data_type() != DataType::LargeUtf8
            || self.retyped.contains(field.name())
            || self.is_in_memory()
        {
            return Ok(());
        }
        let mut samples = Vec::<ArrayRef>::new();
        for piece in pieces.iter().step_by(pieces.len().div_ceil(SAMPLED_PIECES).max(1)) {
            let batch = self.read_column(piece, column)?.next_batch()?;
            samples.extend(batch.map(|batch| batch.column(0).clone()));
        }
        let texts =
            samples.iter().flat_map(|texts| texts.as_string::<i64>().iter().take(SAMPLED_ROWS));
        let texts = Vec::from_iter(texts.flatten());
        let Some([first, second]) =
            misordered(&texts, amount).or_else(|| misordered(&texts, numbers_of_time))
        else {
            return Ok(());
        };
        self.doubts.raise(format!(
            "the key {:?} looks like numbers, dates or times but is sorted as text, so {} comes before {}; give it a type with --types, which may be string",
            field.name(),
            shown(first),
            shown(second)
        ))
    }

    fn read_column(&self, piece: &Piece, column: usize) -> Result<Batches> {
        let schema = self.schema.plain().project(&[column])?;
        self.read_columns(piece, Arc::new(schema), MIN_BATCH_BYTES, workspace::unlimited())
    }
}

/// If most of the texts have a `value`, two of them whose order as text is not that of their values.
/// Codes of one length, such as 007 and 120, come out in the same order either way.
fn misordered<'a, T: PartialOrd>(
    texts: &[&'a str],
    value: impl Fn(&str) -> Option<T>,
) -> Option<[&'a str; 2]> {
    let mut values = Vec::from_iter(texts.iter().filter_map(|text| Some((*text, value(text)?))));
    if 2 * values.len() < texts.len() {
        return None;
    }
    values.sort_unstable_by_key(|(text, _)| *text);
    let pair = values.windows(2).find(|pair| pair[0].1 > pair[1].1)?;
    Some([pair[0].0, pair[1].0])
}

/// The numbers in a date or a time such as `1/5/24` or `9:30`, with a date's year first.
fn numbers_of_time(text: &str) -> Option<Vec<u32>> {
    let groups = Vec::from_iter(
        text.trim_end_matches([' ', 'A', 'P', 'M']).split(['/', '-', '.', ':', ' ']),
    );
    let mut numbers: Vec<u32> =
        groups.iter().map(|group| group.parse().ok()).collect::<Option<_>>()?;
    let is_date = numbers.len() >= 3 && !text[groups[0].len()..].starts_with(':');
    if is_date && groups[0].len() <= 2 {
        numbers[..3].rotate_right(1);
    }
    (is_date || text.contains(':')).then_some(numbers)
}

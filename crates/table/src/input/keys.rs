//! Looks at the values of a key, where its type alone does not tell the planner enough.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_schema::DataType;

use super::read::Footer;
use super::text::{amount, shown};
use super::{Batches, Input, Kind, Piece};
use crate::Result;

/// The pieces whose first rows show whether a key of text holds numbers.
const SAMPLED_PIECES: usize = 8;
const SAMPLED_ROWS: usize = 2048;

impl Input {
    /// Whether a column has an unsigned value that `int64` cannot hold.
    pub(crate) fn exceeds_int64(&self, column: usize) -> Result<bool> {
        let field = self.source.schema.plain().field(column);
        if *field.data_type() != DataType::UInt64 {
            return Ok(false);
        }
        let is_large = |value: u64| i64::try_from(value).is_err();
        for piece in &self.pieces {
            if let Some(file) = self.source.files.get(piece.file)
                && file.kind == Kind::Parquet
                && let Footer::Parquet(footer) = self.source.footer(piece.file, file)?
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

    /// Raises a doubt if a sort's key is text that holds numbers, which would come out of order.
    pub(crate) fn doubt_text_order(&self, column: usize) -> Result<()> {
        let field = self.source.schema.plain().field(column);
        if *field.data_type() != DataType::LargeUtf8 || self.source.retyped.contains(field.name()) {
            return Ok(());
        }
        let mut samples = Vec::<ArrayRef>::new();
        for piece in self.pieces.iter().step_by(self.pieces.len().div_ceil(SAMPLED_PIECES).max(1)) {
            let batch = self.read_column(piece, column)?.next_batch()?;
            samples.extend(batch.map(|batch| batch.column(0).clone()));
        }
        let texts =
            samples.iter().flat_map(|texts| texts.as_string::<i64>().iter().take(SAMPLED_ROWS));
        let texts = Vec::from_iter(texts.flatten());
        let mut numbers =
            Vec::from_iter(texts.iter().filter_map(|text| Some((*text, amount(text)?))));
        if 2 * numbers.len() < texts.len() {
            return Ok(());
        }
        // Codes of one length, such as 007 and 120, come out in the same order either way.
        numbers.sort_unstable_by_key(|(text, _)| *text);
        let Some(pair) = numbers.windows(2).find(|pair| pair[0].1 > pair[1].1) else {
            return Ok(());
        };
        self.source.doubts.raise(format!(
            "the key {:?} looks numeric but is sorted as text, so {} comes before {}; give it a type with --types, which may be string",
            field.name(),
            shown(pair[0].0),
            shown(pair[1].0)
        ))
    }

    fn read_column(&self, piece: &Piece, column: usize) -> Result<Batches> {
        let schema = self.source.schema.plain().project(&[column])?;
        self.source.read_columns(piece, Arc::new(schema), 1)
    }
}

//! What the planner checks of a lake's folders before any row moves.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_schema::FieldRef;

use crate::hash::digest;
use crate::input::{FolderColumn, fits_a_folder};
use crate::keys::Keys;
use crate::limits::{ESTIMATE_BATCH_BYTES, FOLDER_SAMPLE_PIECES, FOLDER_SAMPLE_ROWS, MAX_FOLDERS};
use crate::output::too_many_folders;
use crate::schema::folded;
use crate::{ErrorKind, Input, Result, TableSchema, workspace};

/// Fails if one of these columns has values that cannot be names.
pub fn folder_columns(schema: &TableSchema, columns: &[usize]) -> Result<Vec<FolderColumn>> {
    let describe = |column: &usize| {
        let field = schema.declared().field(*column);
        if field.name().is_empty() {
            return Err(ErrorKind::Key.says("a column with no name cannot name folders"));
        }
        let is_twin = |other: &&FieldRef| {
            other.name() != field.name() && folded(other.name()) == folded(field.name())
        };
        if let Some(twin) = schema.declared().fields().iter().find(is_twin) {
            return Err(ErrorKind::Key.says(format!(
                "readers would take the folders of {:?} for the column {:?}; leave that out with --columns",
                field.name(),
                twin.name()
            )));
        }
        if !fits_a_folder(schema.plain().field(*column).data_type()) {
            return Err(ErrorKind::Key.says(format!(
                "the column {:?} has the type {}; only text, numbers, booleans, dates and times can name folders",
                field.name(),
                field.data_type()
            )));
        }
        Ok(FolderColumn::of(field))
    };
    columns.iter().map(describe).collect()
}

impl Input {
    /// About how many folders these `columns` make. Fails if a sample has too many already.
    pub(super) fn sample_folders(&self, columns: &[usize]) -> Result<u64> {
        if columns.is_empty() {
            return Ok(0);
        }
        let keys = Keys::of(&self.source.schema, columns);
        let schema = Arc::new(self.source.schema.plain().project(columns)?);
        let pieces =
            self.pieces.iter().step_by(self.pieces.len().div_ceil(FOLDER_SAMPLE_PIECES).max(1));
        let share = FOLDER_SAMPLE_ROWS / pieces.len().max(1);
        let sampled = pieces.len().max(1);
        let mut seen = HashSet::new();
        let mut in_each_piece = 0;
        let workspace =
            self.source.with_starts(workspace::unlimited(), pieces.clone(), schema.clone());
        for piece in pieces {
            let mut batches = self.source.read_columns(
                piece,
                schema.clone(),
                ESTIMATE_BATCH_BYTES,
                workspace.clone(),
            )?;
            let mut wanted = share;
            let mut own = HashSet::new();
            while wanted > 0
                && let Some(batch) = batches.next_batch()?
            {
                let batch = batch.slice(0, batch.num_rows().min(wanted));
                wanted -= batch.num_rows();
                own.extend(
                    keys.encode(&keys.extract_all(&batch)?)?.iter().map(|key| digest(key.data())),
                );
            }
            in_each_piece += own.len();
            seen.extend(own);
            if seen.len() > MAX_FOLDERS {
                return Err(too_many_folders());
            }
        }
        // Where each piece has folders of its own, as in a log by day, so do those that were not read.
        let are_apart = 4 * in_each_piece <= 5 * seen.len();
        Ok(if are_apart { seen.len() * self.pieces.len() / sampled } else { seen.len() } as u64)
    }
}

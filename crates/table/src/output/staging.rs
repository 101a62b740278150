//! The client's side of an output: it claims the place, and makes the accepted parts appear there.

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use super::names::attempt_path;
use crate::format::METADATA_KEY;
use crate::storage::{self, AcceptedPart, Commit, OutputRules};
use crate::{Compression, ErrorKind, Format, Result};

/// An output that is being made. Dropping it removes all that was written.
pub struct Staging {
    commit: Box<dyn Commit>,
    pub(super) format: Format,
    pub(super) compression: Compression,
}

impl Staging {
    /// Checks that `target` can be had, clears up after dead jobs, and makes the hidden folder.
    pub fn begin<'a>(
        target: &Path,
        format: Format,
        compression: Option<Compression>,
        overwrite: bool,
        inputs: impl Iterator<Item = &'a Path>,
    ) -> Result<Self> {
        let storage = storage::of(target)?;
        let compression = format.compression(compression)?;
        let inputs = Vec::from_iter(inputs);
        let commit =
            storage.begin_output(target, OutputRules { overwrite, is_part, inputs: &inputs })?;
        Ok(Self { commit, format, compression })
    }

    /// The folder that workers write in.
    #[doc(hidden)]
    pub fn attempts(&self) -> PathBuf {
        self.commit.attempts()
    }

    /// Where the output will appear.
    pub fn target(&self) -> &Path {
        self.commit.target()
    }

    /// Where the bad rows will appear.
    #[doc(hidden)]
    pub fn bad_rows_path(&self) -> PathBuf {
        storage::bad_rows_path(self.target())
    }

    /// Has `write` save the bad rows, which appear with the output.
    pub(crate) fn save_bad_rows<'a>(
        &self,
        mut inputs: impl Iterator<Item = &'a Path>,
        write: impl FnOnce(&mut dyn io::Write) -> io::Result<()>,
    ) -> Result<()> {
        let path = self.bad_rows_path();
        let storage = storage::of(&path)?;
        let is_this_file = |input| storage.resolve(input).is_ok_and(|input| input == path);
        if storage::exists(&path) && inputs.any(is_this_file) {
            let what = "is an input, and is where the bad rows would go; choose another --output";
            return Err(ErrorKind::OutputExists.at(&path, what));
        }
        let save = || {
            let mut file = BufWriter::new(self.commit.create_bad_rows()?);
            write(&mut file)?;
            file.into_inner().map_err(io::IntoInnerError::into_error)?.finish()
        };
        save().map_err(|error| ErrorKind::Output.at(&path, format!("cannot be made: {error}")))
    }

    /// Gathers the accepted attempt of each part, and makes the output appear.
    pub fn commit(self, attempts: &[u64]) -> Result<()> {
        let folder = self.attempts();
        let digits = attempts.len().saturating_sub(1).to_string().len().max(5);
        let parts = (0..).zip(attempts).map(|(partition, attempt)| AcceptedPart {
            attempt: attempt_path(&folder, partition, *attempt),
            name: format!("part-{partition:0digits$}.{}", self.format.extension()),
        });
        let parts = Vec::from_iter(parts);
        self.commit.commit(&parts)
    }
}

fn is_part(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("part-"))
        && crate::input::stored_schema(path)
            .is_ok_and(|schema| schema.metadata().contains_key(METADATA_KEY))
}

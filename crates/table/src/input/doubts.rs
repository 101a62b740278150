//! What becomes of a skipped file, or of a guess that may be wrong.

use std::fmt::Display;

use crate::{ErrorKind, Result};

/// A *doubt* is a warning that names the flag that settles it. With `--strict` it is an error.
#[derive(Clone, Copy, Default)]
pub struct Doubts {
    pub strict: bool,
}

impl Doubts {
    pub fn raise(self, doubt: impl Display) -> Result<()> {
        if self.strict {
            return Err(ErrorKind::Ambiguous.says(format!("--strict allows no doubt: {doubt}")));
        }
        tracing::warn!("{doubt}");
        Ok(())
    }
}

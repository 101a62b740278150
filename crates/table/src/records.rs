//! A step's result as a stream of records, so that neither its writer nor its reader holds it whole.

use bytes::Bytes;

use crate::Result;
use crate::error::malformed;

/// Takes the next bytes of a result.
pub type WriteRecords<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// Reads results that come in parts, which may be cut anywhere.
pub struct Records<'a> {
    parts: &'a mut dyn Iterator<Item = Result<Bytes>>,
    part: Bytes,
}

impl<'a> Records<'a> {
    pub fn new(parts: &'a mut dyn Iterator<Item = Result<Bytes>>) -> Self {
        Self { parts, part: Bytes::new() }
    }

    pub fn has_more(&mut self) -> Result<bool> {
        while self.part.is_empty()
            && let Some(part) = self.parts.next()
        {
            self.part = part?;
        }
        Ok(!self.part.is_empty())
    }

    /// The next `len` bytes, as a copy that holds no part.
    pub fn take(&mut self, len: usize) -> Result<Bytes> {
        let mut record = Vec::new();
        record.try_reserve_exact(len).map_err(|_| malformed())?;
        while record.len() < len {
            if !self.has_more()? {
                return Err(malformed());
            }
            record.extend_from_slice(&self.part.split_to(self.part.len().min(len - record.len())));
        }
        Ok(record.into())
    }
}

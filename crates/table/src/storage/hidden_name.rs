//! The name of the hidden folder beside an output, `.NAME.overhand-ID`, in which a job works.

use std::path::Path;
use std::time::Duration;

pub const INFIX: &str = ".overhand-";
/// Leaves room for the rest of the hidden folder's name within a file system's 255 bytes.
const MAX_STEM_CHARS: usize = 48;
/// A job whose owner cannot be seen is taken for dead once it has written nothing for this long. A
/// suspended job, or one whose scheduler is down for the weekend, comes back sooner.
pub const FORSAKEN_AFTER: Duration = Duration::from_secs(7 * 86_400);

/// The start of the names of an output's hidden folders. Its path must be UTF-8.
pub fn prefix_for(target: &Path) -> Option<String> {
    let name = target.to_str().and(target.file_name())?.to_str()?;
    let stem: String = name.chars().take(MAX_STEM_CHARS).collect();
    let rest = if stem == name {
        String::new()
    } else {
        format!("-{:08x}", crate::hash::murmur3(name.as_bytes()))
    };
    Some(format!(".{stem}{rest}{INFIX}"))
}

/// Whether this can follow the prefix.
pub fn is_id(id: &str) -> bool {
    id.len() == 16 && id.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// The name of a new one.
pub fn with_new_id(prefix: &str) -> String {
    format!("{prefix}{:016x}", fastrand::u64(..))
}

//! Sizes and times, as people type and read them.

use std::time::Duration;

use bytesize::ByteSize;

/// Reads `4GiB`, `500 MB`, `4e9` or a number of bytes.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let number = text
        .parse::<f64>()
        .ok()
        .filter(|bytes| (0.0..1e19).contains(bytes))
        .map(|bytes| bytes as u64);
    let size = number.or_else(|| text.parse::<ByteSize>().ok().map(|size| size.as_u64()));
    size.ok_or_else(|| "expected a size such as 512MiB or 4GB".to_owned())
}

/// Below this, a worker's program and one task's buffers do not fit.
pub const MIN_MEMORY_BYTES: u64 = 128 << 20;

/// Reads a size that is enough for a worker.
pub fn parse_memory_limit(text: &str) -> Result<u64, String> {
    Some(parse_bytes(text)?)
        .filter(|bytes| *bytes >= MIN_MEMORY_BYTES)
        .ok_or_else(|| "a worker needs at least 128MiB".to_owned())
}

/// Reads `60s`, `2m`, `500ms` or a number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    /// Longer than any job, and short enough to add to a clock.
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    duration
        .map(|duration| duration.min(LONGEST))
        .ok_or_else(|| "expected a time such as 30s or 5m".to_owned())
}

/// Writes a size such as `1.5 GiB`.
pub fn format_bytes(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// Writes a time such as `0.5 s`, `42 s` or `3 h 5 min`.
#[doc(hidden)]
pub fn format_seconds(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        0..10 => format!("{} s", (seconds * 10.0).round() / 10.0),
        10..120 => format!("{whole} s"),
        120..3600 => format!("{} min", whole / 60),
        3600..86_400 => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
        _ => format!("{} d {} h", whole / 86_400, whole % 86_400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_are_read_as_dask_spells_them() {
        assert_eq!(
            ["4GiB", "4 GB", "4e9", "17"].map(parse_bytes),
            [4 << 30, 4_000_000_000, 4_000_000_000, 17].map(Ok)
        );
        assert_eq!(
            ["90", "1m 30s", "0.5"].map(parse_duration),
            [90_000, 90_000, 500].map(|ms| Ok(Duration::from_millis(ms)))
        );
        assert!(
            parse_bytes("-1").is_err()
                && parse_bytes("lots").is_err()
                && parse_duration("nan").is_err()
        );
    }
}

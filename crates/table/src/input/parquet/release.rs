//! The release of a file's writer, which tells what it got wrong or meant otherwise.

use parquet::basic::{Encoding, Type as Physical};
use parquet::file::metadata::ColumnChunkMetaData;

/// The numbers of a release such as `3.5.1` or `1.2.8-cdh5 (build 0)`. Those that are missing are 0.
pub fn release(text: &str) -> [u32; 3] {
    let mut numbers =
        text.split(|letter: char| !letter.is_ascii_digit()).map_while(|n| n.parse().ok());
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}

/// The release of parquet-mr that wrote a file. Trino and Photon also start their names so.
pub fn parquet_mr_release(writer: &str) -> Option<[u32; 3]> {
    match writer.strip_prefix("parquet-mr")? {
        "" => Some([0; 3]),
        rest => rest.strip_prefix(" version ").map(release),
    }
}

/// Whether a chunk has a slip of its writer that the parquet crate takes for damage, or misreads.
pub fn needs_own_decoder(writer: &str, chunk: &ColumnChunkMetaData) -> bool {
    // fastparquet pads its pages, which then seem to hold values of another width.
    let is_padded =
        writer.starts_with("fastparquet") && chunk.column_type() == Physical::FIXED_LEN_BYTE_ARRAY;
    // A page's first string could repeat the start of the last one in the page before.
    let shares_prefixes = parquet_mr_release(writer).is_some_and(|release| release < [1, 8, 0])
        && chunk.encodings().any(|encoding| encoding == Encoding::DELTA_BYTE_ARRAY);
    is_padded || shares_prefixes
}

#[cfg(test)]
mod tests {
    use super::parquet_mr_release;

    #[test]
    fn only_parquet_mr_itself_has_its_releases() {
        assert_eq!(parquet_mr_release("parquet-mr version 1.2.8-cdh5 (build 0)"), Some([1, 2, 8]));
        assert_eq!(parquet_mr_release("parquet-mr"), Some([0, 0, 0]));
        for other in ["parquet-mr-trino version 435", "parquet-mr compatible Photon version 0.2"] {
            assert_eq!(parquet_mr_release(other), None);
        }
    }
}

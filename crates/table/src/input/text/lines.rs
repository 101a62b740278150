//! Lines of text, whatever their endings.

/// The length of the first line, with its ending.
pub fn line_len(bytes: &[u8]) -> usize {
    memchr::memchr2(b'\n', b'\r', bytes)
        .map_or(bytes.len(), |end| end + 1 + usize::from(bytes[end..].starts_with(b"\r\n")))
}

/// Each line, with its ending.
pub fn lines_of(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..line_len(bytes)).filter(|line| !line.is_empty()))
}

pub fn is_blank(cell: &str) -> bool {
    is_blank_bytes(cell.as_bytes())
}

/// Old programs end a file with Ctrl-Z, or fill its last block with NUL.
pub fn is_blank_bytes(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| byte.is_ascii_whitespace() || [0, 0x1a].contains(byte))
}

/// Whether a line has no value. Spreadsheets end a sheet with rows of only delimiters.
pub fn has_no_value(line: &[u8]) -> bool {
    line.split(|byte| b",;|".contains(byte)).all(is_blank_bytes)
}

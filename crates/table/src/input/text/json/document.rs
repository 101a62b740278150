//! Reads a JSON *document*, which is an array of objects or objects that take several lines each,
//! as if it were JSON Lines.

use std::io::{self, Read};

use crate::input::text::lines::lines_of;

/// Whether JSON that starts so is a document.
pub fn is_document(start: &[u8]) -> bool {
    let mut lines = lines_of(start.trim_ascii_start());
    match lines.next().unwrap_or_default().trim_ascii_end() {
        [b'[', ..] | [b'{'] => true,
        // If the next line starts an object too, this one is a row that was cut.
        [b'{', .., b',' | b'{' | b'['] => lines.next().is_some_and(|next| !next.starts_with(b"{")),
        _ => false,
    }
}

/// Puts each object on a line of its own. It only swaps one byte for another, so offsets stay
/// those of the file, and a reader can start after any line.
pub struct AsLines<R> {
    source: R,
    /// The source has the whole document, so an array that it opens must end.
    is_whole: bool,
    open_arrays: i64,
    /// The brackets that are open within the present object.
    depth: u64,
    in_string: bool,
    escaped: bool,
    /// A value has begun since the last line break.
    has_value: bool,
}

impl<R> AsLines<R> {
    pub fn new(source: R, is_whole: bool) -> Self {
        Self {
            source,
            is_whole,
            open_arrays: 0,
            depth: 0,
            in_string: false,
            escaped: false,
            has_value: false,
        }
    }

    fn swap(&mut self, byte: u8) -> u8 {
        match byte {
            // That is damage. The line ends, and fails to parse.
            b'\n' | b'\r' if self.in_string => return self.end_line(),
            _ if self.in_string => {
                self.in_string = byte != b'"' || self.escaped;
                self.escaped = byte == b'\\' && !self.escaped;
            }
            b'[' | b']' | b',' | b'\n' | b'\r' if self.depth == 0 => {
                self.open_arrays += i64::from(byte == b'[') - i64::from(byte == b']');
                return if self.has_value { self.end_line() } else { b' ' };
            }
            b'\n' | b'\r' | b' ' | b'\t' => return if byte == b'\t' { byte } else { b' ' },
            b'"' => self.in_string = true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.has_value = true;
        byte
    }

    fn end_line(&mut self) -> u8 {
        self.depth = 0;
        self.in_string = false;
        self.escaped = false;
        self.has_value = false;
        b'\n'
    }
}

impl<R: Read> Read for AsLines<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.source.read(into)?;
        if len == 0 && !into.is_empty() && self.is_whole && self.open_arrays != 0 {
            return Err(io::Error::other(
                "its JSON array is never closed, so it was cut, or has a stray quote",
            ));
        }
        for byte in &mut into[..len] {
            *byte = self.swap(*byte);
        }
        Ok(len)
    }
}

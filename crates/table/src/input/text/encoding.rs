//! Turns bytes into text. `encoding_rs` decodes, and `chardetng` guesses at what is not UTF-8.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::unpack::Stream;
use crate::{ErrorKind, Result};

/// The bytes that are decoded at a time, and the most that a guess looks at.
const BLOCK_BYTES: usize = 256 << 10;

/// The encoding that `--encoding` names, in the web's spelling or in Python's.
pub fn named(name: &str) -> Result<&'static Encoding> {
    let labels = [
        name.replace('_', "-"),
        name.replace(['-', '_'], ""),
        name.to_lowercase().replace("-sig", "").replace("utf16", "utf-16"),
        name.to_lowercase().replace("16-", "16").replace("cp932", "shift_jis"),
    ];
    let found =
        labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| {
        ErrorKind::Unsupported
            .says(format!("{name:?} is not an encoding such as utf-8, utf-16le or windows-1252"))
    })
}

/// Guesses from the first lines that are not ASCII.
pub fn guess(bytes: Stream) -> io::Result<&'static Encoding> {
    let mut bytes = BufReader::new(bytes);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    let (mut line, mut fed, mut lines, mut utf8_lines) = (Vec::new(), 0, 0, 0);
    while fed < BLOCK_BYTES
        && (&mut bytes).take(BLOCK_BYTES as u64).read_until(b'\n', &mut line)? > 0
    {
        if !line.is_ascii() {
            detector.feed(&line, false);
            fed += line.len();
            lines += 1;
            utf8_lines += usize::from(str::from_utf8(&line).is_ok());
        }
        line.clear();
    }
    // That is UTF-8 with some damage. Any other reading would garble the lines that are whole.
    Ok(if 2 * utf8_lines >= lines { UTF_8 } else { detector.guess(None, Utf8Detection::Deny) })
}

/// Whether rows can be found in the raw bytes, and each chunk decoded on its own.
pub fn is_simple(encoding: &'static Encoding) -> bool {
    encoding == UTF_8 || encoding.is_single_byte()
}

/// A chunk as text, and whether any of its bytes were wrong. Unless the encoding is simple, the
/// chunk has been through [`as_utf8`].
pub fn decode<'a>(chunk: &'a [u8], encoding: &'static Encoding) -> (Cow<'a, str>, bool) {
    if is_simple(encoding) { encoding } else { UTF_8 }.decode_without_bom_handling(chunk)
}

/// The same text in UTF-8. What is wrong in it stays wrong, so that its row can be named.
pub fn as_utf8(source: Stream, encoding: &'static Encoding) -> Stream {
    let decoder = Some(encoding.new_decoder_without_bom_handling());
    Box::new(Transcoder { source, decoder, ready: io::Cursor::default() })
}

struct Transcoder {
    source: Stream,
    /// `None` after the end.
    decoder: Option<Decoder>,
    ready: io::Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        const NEVER_IN_UTF8: u8 = 0xff;
        while self.ready.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let mut raw = Vec::new();
            let is_last = (&mut self.source).take(BLOCK_BYTES as u64).read_to_end(&mut raw)? == 0;
            let (mut rest, mut text, mut buffer) = (&raw[..], Vec::new(), [0; 4096]);
            loop {
                let (outcome, read, written) =
                    decoder.decode_to_utf8_without_replacement(rest, &mut buffer, is_last);
                rest = &rest[read..];
                text.extend_from_slice(&buffer[..written]);
                match outcome {
                    DecoderResult::InputEmpty => break,
                    DecoderResult::OutputFull => {}
                    DecoderResult::Malformed(..) => text.push(NEVER_IN_UTF8),
                }
            }
            self.ready = io::Cursor::new(text);
            self.decoder.take_if(|_| is_last);
        }
        self.ready.read(into)
    }
}

//! Fuzzes the cutting of CSV into values, rows and chunks, against the csv crate.
#![no_main]

use overhand_table::{Dialect, InputFormat, Quotes};

/// The rows that are not empty lines, and where each line or row ends. It stops at a fault.
fn cut(dialect: &Dialect, text: &str) -> (Vec<Vec<String>>, Vec<usize>) {
    let (mut rows, mut ends, mut at) = (Vec::new(), Vec::new(), 0);
    while at < text.len() {
        let (start, mut cells) = (at, Vec::new());
        let is_comment = dialect.comment == Some(text.as_bytes()[at]);
        let reading =
            if is_comment { &Dialect { quotes: Quotes::None, ..*dialect } } else { dialect };
        let Ok(end) = reading.row(text, at, &mut cells) else { break };
        at = end;
        ends.push(end);
        if !text[start..].starts_with(['\r', '\n']) {
            rows.push(cells.into_iter().map(String::from).collect());
        }
    }
    (rows, ends)
}

fn as_the_csv_crate_does(dialect: &Dialect, text: &str) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(dialect.delimiter)
        .quoting(dialect.quotes == Quotes::Double)
        .from_reader(text.as_bytes());
    reader.records().map(|row| row.unwrap().iter().map(String::from).collect()).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [form, flags, bytes @ ..] = bytes else { return };
    let dialect = Dialect {
        delimiter: b",;\t "[usize::from(form & 3)],
        quotes: [Quotes::Double, Quotes::None, Quotes::Backslash][usize::from(form >> 3) % 3],
        spaced: false,
        comment: (form & 4 != 0).then_some(b'#'),
    };
    let text = String::from_utf8_lossy(bytes);
    let (rows, ends) = cut(&dialect, &text);
    let readable = &text[..ends.last().copied().unwrap_or(0)];

    // On purpose, we drop spaces around quotes, and keep a backslash that escapes nothing.
    let differs = [" \"", "\" ", "\u{feff}"].iter().any(|part| readable.contains(part));
    if !differs && dialect.comment.is_none() && dialect.quotes != Quotes::Backslash {
        assert_eq!(rows, as_the_csv_crate_does(&dialect, readable));
    }

    // A reader never offers a chunk that ends between the two bytes of a line's ending.
    for len in (0..=readable.len()).step_by(1 + readable.len() / 16) {
        let chunk = &readable.as_bytes()[..len];
        if !chunk.ends_with(b"\r") {
            let due =
                ends.iter().rfind(|end| **end <= len && text[..**end].ends_with(['\r', '\n']));
            assert_eq!(dialect.last_row_end(chunk), due.copied());
        }
    }

    if flags & 1 != 0 {
        overhand_fuzz::read(bytes, InputFormat::Csv, |table| {
            table.comment = dialect.comment;
            table.skip_bad_rows = flags & 2 != 0;
            table.keep_empty_rows = flags & 4 != 0;
            table.pad_rows = flags & 8 != 0;
            table.no_header = flags & 16 != 0;
            table.skip_footer = u64::from(flags >> 6);
        });
    }
});

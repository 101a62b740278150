//! Values get the type that loses nothing, and rows are found wherever chunks are cut.

use fastrand::Rng;

use super::dialect::Dialect;
use crate::{Quotes, Table, preview};

/// The type and the values of a column, in a file with this delimiter.
fn read(values: &[&str], delimiter: char) -> (String, Vec<String>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rows = values.iter().map(|value| format!("k{delimiter}\"{value}\"\n"));
    std::fs::write(&file, format!("key{delimiter}value\n{}", String::from_iter(rows))).unwrap();
    let mut found = preview(&Table::from(file.path()), 100).unwrap();
    let values = found.rows.iter().map(|row| row[1].clone().unwrap_or("null".to_owned()));
    (found.columns.remove(1).1, values.collect())
}

#[test]
fn values_are_typed_in_their_usual_spellings() {
    for (values, data_type, due) in [
        (&["1", " -20 ", "", "1,234,567"][..], "Int64", &["1", "-20", "null", "1234567"][..]),
        (
            &["1", "−2.50", "1e-3", "NaN", "1,234.5", ".5"],
            "Float64",
            &["1.0", "-2.5", "0.001", "NaN", "1234.5", "0.5"],
        ),
        (
            &["0.10000000000000001", "0.30000000000000004"],
            "Float64",
            &["0.1", "0.30000000000000004"],
        ),
        (&["1,5", "1.234,5", "1\u{a0}000"], "Float64", &["1.5", "1234.5", "1000.0"]),
        (&["9", "18446744073709551615"], "UInt64", &["9", "18446744073709551615"]),
        (&["TRUE", "false"], "Boolean", &["true", "false"]),
        (
            &["2024/2/1", "3 Feb 2024", "March 4, 2024"],
            "Date32",
            &["2024-02-01", "2024-02-03", "2024-03-04"],
        ),
        (&["01.02.2024", "31.01.2024"], "Date32", &["2024-02-01", "2024-01-31"]),
        (
            &["1/2/2024 1:05 PM", "1/31/2024"],
            "Timestamp(µs)",
            &["2024-01-02T13:05:00", "2024-01-31T00:00:00"],
        ),
        (&["2024-01-01T00:30:00+01:00"], "Timestamp(µs, \"UTC\")", &["2023-12-31T23:30:00Z"]),
        (&["2024-01-01 00:00:00.000000001"], "Timestamp(ns)", &["2024-01-01T00:00:00.000000001"]),
    ] {
        assert_eq!(
            read(values, ','),
            (data_type.to_owned(), due.iter().map(|due| due.to_string()).collect())
        );
    }
}

#[test]
fn values_stay_text_where_a_type_would_lose_something() {
    for values in [
        &["1", "007"][..],
        &["+4712345678"],
        &["123456789012345678901"],
        &["18446744073709551615", "-1"],
        &["4", "2,3", "1,10"],
        &["9007199254740993", "0.5"],
        &["0.1234567890123456789"],
        &["1e999", "0.5"],
        &["12E3", "45"],
        &["Nan"],
        &["1", "NA"],
        &["1,234"],
        &["1.5", "1,5"],
        &["192.168.100.200"],
        &["01/02/2024"],
        &["31/01/2024", "01/31/2024"],
        &["01/02/24"],
        &["2024-02-30"],
        &["2024-01-01T00:00:00Z", "2024-01-01T00:00:00"],
        &["true", "1"],
    ] {
        assert_eq!(
            read(values, ','),
            ("Utf8".to_owned(), values.iter().map(|value| value.to_string()).collect())
        );
    }
    assert_eq!([',', ';'].map(|delimiter| read(&["1.234"], delimiter).0), ["Float64", "Utf8"]);
}

#[test]
fn a_chunk_ends_only_where_a_row_does() {
    for seed in 0..4000 {
        let random = &mut Rng::with_seed(seed);
        let quotes = [Quotes::Double, Quotes::Backslash, Quotes::None][seed as usize % 3];
        let dialect = Dialect { delimiter: b',', quotes, spaced: random.bool(), comment: None };
        let parts =
            ["a", "é", ",", ",", "\n", " ", "\"", "\\", "\"x\ny\"", "\"\"\"\",", "\",\\\"\n\""];
        let text = String::from_iter((0..random.usize(..14)).filter_map(|_| random.choice(parts)));
        let mut ends = vec![0];
        while let Some(end) = ends
            .last()
            .filter(|at| **at < text.len())
            .and_then(|at| dialect.row(&text, *at, &mut Vec::new()).ok())
        {
            ends.push(end);
        }
        for len in 0..=*ends.last().unwrap() {
            let due = ends.iter().rfind(|end| **end <= len && text[..**end].ends_with('\n'));
            assert_eq!(
                dialect.last_row_end(&text.as_bytes()[..len]),
                due.copied(),
                "seed {seed}: {text:?} to {len}"
            );
        }
    }
}

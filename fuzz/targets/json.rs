//! Fuzzes JSON Lines and JSON arrays. What serde_json reads as lines must keep its rows and strings.
#![no_main]

use overhand_table::InputFormat;
use serde_json::{Map, Value};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [flags, bytes @ ..] = bytes else { return };
    let skips = flags & 1 != 0;
    let read =
        overhand_fuzz::read(bytes, InputFormat::JsonLines, |table| table.skip_bad_rows = skips);
    let Some(read) = read.filter(|_| !skips) else { return };
    let lines =
        bytes.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.trim_ascii().is_empty());
    let objects = lines.map(serde_json::from_slice).collect::<Result<Vec<Map<String, Value>>, _>>();
    let Ok(objects) = objects.or_else(|_| serde_json::from_slice(bytes)) else { return };
    assert_eq!(read.rows.len(), objects.len());
    for (row, object) in read.rows.iter().zip(objects) {
        for ((name, _), found) in read.columns.iter().zip(row) {
            match object.get(name) {
                Some(Value::String(due)) => assert_eq!(found.as_ref(), Some(due)),
                Some(Value::Null) | None => assert_eq!(*found, None),
                Some(_) => assert!(found.is_some()),
            }
        }
    }
});

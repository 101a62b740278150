//! What the fuzz targets for tables share.

use std::sync::{Arc, LazyLock};

use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::*;
use overhand_table::{ErrorKind, InputFormat, Preview, Table, preview};
use tempfile::NamedTempFile;

/// Rows with a column of each layout.
pub fn sample(with_dictionary: bool) -> RecordBatch {
    let texts = [Some("é"), None, Some(""), Some("some text")];
    let lists = [Some(vec![Some(1), None]), None, Some(vec![]), Some(vec![Some(4)])];
    let mut columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from(vec![Some(1), Some(-300), None, Some(4)])),
        Arc::new(Float64Array::from(vec![0.5, 1.5, 2.5, 3.5])),
        Arc::new(BooleanArray::from(vec![Some(true), None, Some(false), None])),
        Arc::new(LargeStringArray::from_iter(texts)),
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
        Arc::new(NullArray::new(4)),
    ];
    if with_dictionary {
        columns.push(Arc::new(DictionaryArray::<Int8Type>::from_iter(texts)));
    }
    let named = columns.into_iter().enumerate().map(|(at, column)| (at.to_string(), column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

/// Each three bytes of `changes` are a place and its new value. Two more say where to cut.
pub fn damaged(whole: &[u8], changes: &[u8]) -> Vec<u8> {
    let mut bytes = whole.to_vec();
    let place = |low, high| usize::from(u16::from_le_bytes([low, high])) % whole.len();
    let (changes, rest) = changes.as_chunks();
    for &[low, high, value] in changes {
        bytes[place(low, high)] = value;
    }
    if let &[low, high] = rest {
        bytes.truncate(place(low, high));
    }
    bytes
}

/// Plans and reads a file. It may be refused, but the reader must find the rows that the planner did.
pub fn read(bytes: &[u8], format: InputFormat, set: impl FnOnce(&mut Table)) -> Option<Preview> {
    static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());
    std::fs::write(FILE.path(), bytes).unwrap();
    let mut table = Table::from(FILE.path());
    table.format = Some(format);
    set(&mut table);
    let read = preview(&table, 10_000);
    if let Err(error) = &read {
        let disagrees = ["does not hold the number of rows", "does not fit"];
        let disagrees = disagrees.iter().any(|words| error.message.contains(words));
        assert!(error.kind != ErrorKind::Internal, "{error}");
        assert!(format == InputFormat::Arrow || !disagrees, "{error}");
    }
    read.ok()
}

/// Arrow's decoders panic on some damage, which Overhand catches. libFuzzer would stop at once.
/// A panic that is not caught still stops it.
pub fn let_decoders_panic() {
    let stop = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_ours = |file: &str| file.contains("crates/table") || file.starts_with("targets/");
        if panic.location().is_none_or(|at| is_ours(at.file())) {
            stop(panic);
        }
    }));
}

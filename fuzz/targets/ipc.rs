//! Fuzzes the framing of Arrow IPC files and streams, by damaging whole ones.
#![no_main]

use std::sync::LazyLock;

use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use overhand_fuzz::{damaged, sample};
use overhand_table::InputFormat;

static WHOLE: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let (batch, mut files) = (sample(true), Vec::new());
    for codec in [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)] {
        let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
        let schema = batch.schema_ref();
        let mut file =
            FileWriter::try_new_with_options(Vec::new(), schema, options.clone()).unwrap();
        let mut stream = StreamWriter::try_new_with_options(Vec::new(), schema, options).unwrap();
        for _ in 0..2 {
            file.write(&batch).unwrap();
            stream.write(&batch).unwrap();
        }
        files.extend([file.into_inner().unwrap(), stream.into_inner().unwrap()]);
    }
    files
});

libfuzzer_sys::fuzz_target!(init: overhand_fuzz::let_decoders_panic(), |bytes: &[u8]| {
    let [choice, changes @ ..] = bytes else { return };
    let file = damaged(&WHOLE[usize::from(*choice) % WHOLE.len()], changes);
    let read = overhand_fuzz::read(&file, InputFormat::Arrow, |_| {});
    assert!(read.is_some() || !changes.is_empty());
});

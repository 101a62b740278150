//! Fuzzes the decoding of every message. What decodes must survive being encoded again.
#![no_main]

use overhand_comm::{decode, encode};
use overhand_protocol::hello::Hello;
use overhand_protocol::{client, peer, worker};

fn round_trip<T: serde::Serialize + serde::de::DeserializeOwned>(bytes: &[u8]) {
    if let Ok(message) = decode::<T>(bytes) {
        let first = encode(&message).unwrap();
        assert_eq!(encode(&decode::<T>(&first).unwrap()).unwrap(), first);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((kind, bytes)) = bytes.split_first() else { return };
    match kind % 7 {
        0 => round_trip::<Hello>(bytes),
        1 => round_trip::<Vec<client::FromClient>>(bytes),
        2 => round_trip::<Vec<client::ToClient>>(bytes),
        3 => round_trip::<Vec<worker::FromWorker>>(bytes),
        4 => round_trip::<Vec<worker::ToWorker>>(bytes),
        5 => round_trip::<peer::Request>(bytes),
        _ => round_trip::<peer::Reply>(bytes),
    }
});

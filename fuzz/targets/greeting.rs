//! Fuzzes the handshake's records.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| overhand_comm::fuzz::greeting(bytes));

//! Fuzzes frame headers and statuses.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| overhand_comm::fuzz::frames(bytes));

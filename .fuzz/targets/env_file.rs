//! Fuzzes env files, their stand-ins and edits to those.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| toolgate_sandboxes::properties::env_file(bytes));

//! Fuzzes the journal's headers and lists.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| toolgate_sandboxes::properties::journal(bytes));

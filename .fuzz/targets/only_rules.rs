//! Fuzzes `only` patterns, and the requests that they are matched with.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| toolgate_sandboxes::properties::only_rules(bytes));

//! Fuzzes git's index.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| toolgate_sandboxes::properties::git_index(bytes));

//! Fuzzes git's configuration, without its credentials and with them again.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| toolgate_sandboxes::properties::git_config(bytes));

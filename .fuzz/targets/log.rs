//! Any bytes are read as a log: each line is a sound record or a named fault.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (records, _faults) = toolgate_engine::audit::inspect(bytes);
    assert!(records as usize <= bytes.split(|byte| *byte == b'\n').count());
});

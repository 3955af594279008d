//! Serves sessions to paired devices.
#![forbid(unsafe_code)]

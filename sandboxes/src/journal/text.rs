//! Paths in JSON. A name need not be UTF-8, so other bytes, and `%`, are percent-encoded.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serializer};

use crate::sys;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&percent_encode(sys::bytes(path), ESCAPED))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    let text = String::deserialize(deserializer)?;
    Ok(OsString::from_vec(percent_decode_str(&text).collect()).into())
}

pub fn is_empty(path: &Path) -> bool {
    path.as_os_str().is_empty()
}

pub fn is_false(value: &bool) -> bool {
    !value
}

/// The same for a file's content.
pub mod bytes {
    use std::os::unix::ffi::OsStringExt;

    pub fn serialize<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        super::serialize(crate::sys::as_path(bytes), serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<u8>, D::Error> {
        Ok(super::deserialize(deserializer)?
            .into_os_string()
            .into_vec())
    }
}

//! Patterns for network endpoints: `example.com`, `*.example.org:443`, `127.0.0.1:5432`, `*`.

use crate::grant::PatternError;

/// A name, wildcard or address, with one port or all of them. Displays as written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPattern;

impl HostPattern {
    /// Reads a pattern.
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        todo!()
    }

    /// Whether it covers this endpoint. `host` is a name, or an address without brackets.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        todo!()
    }

    /// Whether it covers every host.
    pub fn is_any(&self) -> bool {
        todo!()
    }
}

impl std::fmt::Display for HostPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        todo!()
    }
}

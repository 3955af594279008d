//! The policy language, through its public interface.

mod presets;
mod support;

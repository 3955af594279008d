//! A small coding agent on the toolgate engine.

//! Decides, confines, runs and records a coding agent's tool calls.

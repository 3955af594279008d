//! The engine.

pub mod audit;

//! WASI guests inside the same walls as commands.
